//! What a restart needs beside history, by name.

use std::rc::Rc;

use unstrand_model::entity::EntityKind;
use unstrand_model::report::Report;

use crate::Controller;
use crate::policy::Proposal;
use crate::recording::{SavedResults, StoredProposal};

impl Controller {
    /// `report` is this tick's.
    pub fn saved_results(&self, report: &Report) -> SavedResults {
        let (state, all) = (self.state(), self.proposals().collect::<Vec<_>>());
        let proposals = all.chunk_by(|a, b| a.0 == b.0 && Rc::ptr_eq(a.2, b.2)).map(|alike| {
            let (kind, _, proposal) = alike[0];
            let Proposal { policy, value, gain, reason, author, version } = Proposal::clone(proposal);
            let author = author
                .filter(|author| author.kind() != EntityKind::Job)
                .map(|author| state.name_of(author).into());
            let targets = alike.iter().map(|&(_, target, _)| state.name_of(target).into()).collect();
            StoredProposal { policy, kind, targets, value, gain, reason, author, version }
        });
        SavedResults {
            findings: report.findings.clone(),
            recommendations: report.recommendations.clone(),
            proposals: proposals.collect(),
        }
    }

    /// Takes up where an earlier run stopped. What concerns entities or policies that are gone is dropped.
    pub fn recall(&mut self, saved_results: SavedResults) {
        let site = self.state().site().clone();
        // Jobs come and go, so their findings are made anew.
        for finding in saved_results.findings.into_iter().filter(|finding| !finding.is_on(EntityKind::Job)) {
            let policy = self.policies.by_name.get_mut(finding.policy.as_str());
            if let Some((policy, entity)) =
                policy.zip(site.entity(&finding.entity)).filter(|(policy, entity)| policy.may_judge(*entity))
            {
                policy.verdicts.by_entity.entry(entity).or_default().open.push(finding);
            }
        }
        for StoredProposal { policy: name, kind, targets, value, gain, reason, author, version } in
            saved_results.proposals
        {
            let targets = targets.iter().filter_map(|target| site.entity(target));
            let targets: Vec<_> = targets.filter(|&target| kind.applies_to(target)).collect();
            if targets.is_empty() {
                continue;
            }
            let policy = self.policies.by_name.entry(name.clone()).or_default();
            let author = author
                .and_then(|author| site.entity(&author))
                .filter(|&author| policy.is_running() && policy.may_judge(author));
            let proposal = Proposal { policy: name, value, gain, reason, author, version };
            let proposal = Rc::new(if author.is_some() { proposal } else { proposal.withdrawn() });
            targets
                .into_iter()
                .for_each(|target| policy.verdicts.proposals.add(kind, target, proposal.clone()));
        }
        for stored in saved_results.recommendations {
            if let Some(target) = site.entity(&stored.target) {
                self.ledger.restore(target, &stored);
                self.recalled.push(stored);
            }
        }
    }
}
