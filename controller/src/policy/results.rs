//! Read access to the policies' results, and saving and restoring them across a restart.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::report::{Abstention, Finding, Name, PolicyError, SavingRange};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::version::Version;

use super::{Origin, Policies, Proposal, Verdict, group_outcomes};

/// These field names are stored as JSON: add, but never rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredProposal {
    pub policy: Arc<str>,
    pub kind: ActionKind,
    pub targets: Vec<Name>,
    pub value: Option<f64>,
    pub gain: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gain_range: Option<SavingRange>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tuned: bool,
    pub reason: Arc<str>,
    pub author: Option<Name>,
    pub version: Option<Version>,
}

impl Policies {
    /// Every verdict, with its policy's name and its entity. All methods here leave out shadow policies.
    pub fn verdicts(&self) -> impl Iterator<Item = (&Arc<str>, Entity, &Verdict)> {
        self.by_name.iter().flat_map(|(name, policy)| {
            policy.verdicts.by_entity.iter().map(move |(&entity, verdict)| (name, entity, verdict))
        })
    }

    /// The verdicts of the policies whose latest run began at this tick.
    pub(crate) fn fresh_verdicts(&self) -> impl Iterator<Item = (&Arc<str>, &BTreeMap<Entity, Verdict>)> {
        let now = Some(self.context.state.borrow().now());
        let policies = self.by_name.iter().filter(move |(_, policy)| policy.last_run == now);
        policies.map(|(name, policy)| (name, &policy.verdicts.by_entity))
    }

    /// The open findings as the policies raised them, before their watts are limited.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.verdicts().flat_map(|(.., verdict)| &verdict.open)
    }

    /// The proposals as the policies made them, before the solvers adjust them.
    pub(crate) fn proposals(&self) -> impl Iterator<Item = (ActionKind, Entity, &Rc<Proposal>)> {
        self.by_name.values().flat_map(|policy| policy.verdicts.proposals.iter())
    }

    pub fn load_errors(&self) -> impl Iterator<Item = PolicyError> {
        self.by_name.iter().flat_map(|(name, policy)| policy.load_error_reports(name))
    }

    /// Returns the abstentions, and the errors from files that did not load and from calls that failed.
    pub(crate) fn abstentions_and_errors(&self) -> (Vec<Abstention>, Vec<PolicyError>) {
        let state = self.context.state.borrow();
        let outcomes = self
            .verdicts()
            .map(|(policy, entity, verdict)| (&**policy, state.name_of(entity), &verdict.outcome));
        let (abstained, failures) = group_outcomes(outcomes);
        (abstained, self.load_errors().chain(failures).collect())
    }

    /// The targets of the current proposals that the finding's policy made from the finding's entity.
    pub fn proposed_with(&self, finding: &Finding) -> Vec<(ActionKind, String)> {
        let (state, policy) = (self.context.state.borrow(), self.by_name.get(finding.policy.as_str()));
        let is_author =
            |author: Entity| finding.is_on(author.kind()) && state.name_of(author) == finding.entity;
        let proposals = policy.iter().flat_map(|policy| policy.verdicts.proposals.iter());
        let own = proposals.filter(|(.., proposal)| proposal.author.is_some_and(is_author));
        own.map(|(kind, target, _)| (kind, state.name_of(target).into())).collect()
    }

    /// Targets that share a proposal are stored together.
    pub(crate) fn stored_proposals(&self) -> Vec<StoredProposal> {
        let (state, all) = (self.context.state.borrow(), self.proposals().collect::<Vec<_>>());
        let stored = all.chunk_by(|a, b| a.0 == b.0 && Rc::ptr_eq(a.2, b.2)).map(|alike| {
            let (kind, _, proposal) = alike[0];
            let Proposal { origin, value, gain, gain_range, is_tuned, reason, author, version } =
                Proposal::clone(proposal);
            let author = author
                .filter(|author| author.kind() != EntityKind::Job)
                .map(|author| state.name_of(author).into());
            let targets = alike.iter().map(|&(_, target, _)| state.name_of(target).into()).collect();
            StoredProposal {
                policy: origin.name().into(),
                kind,
                targets,
                value,
                gain,
                gain_range,
                is_tuned,
                reason,
                author,
                version,
            }
        });
        stored.collect()
    }

    /// Restores saved findings and proposals. Those for an entity that no longer exists are dropped. A
    /// removed policy's findings are dropped and its proposals are withdrawn. Findings on jobs are not
    /// restored, because jobs are short-lived; the policies raise them again.
    pub(crate) fn restore(&mut self, site: &Site, findings: Vec<Finding>, proposals: Vec<StoredProposal>) {
        for finding in findings.into_iter().filter(|finding| !finding.is_on(EntityKind::Job)) {
            let subject = self.by_name.get_mut(finding.policy.as_str()).zip(site.entity(&finding.entity));
            if let Some((policy, entity)) = subject.filter(|(policy, entity)| policy.may_judge(*entity)) {
                policy.verdicts.by_entity.entry(entity).or_default().open.push(finding);
            }
        }
        for stored in proposals {
            let StoredProposal {
                policy: name,
                kind,
                targets,
                value,
                gain,
                gain_range,
                is_tuned,
                reason,
                author,
                version,
            } = stored;
            let targets = targets.iter().filter_map(|target| site.entity(target));
            let targets: Vec<_> = targets.filter(|&target| kind.applies_to(target)).collect();
            if targets.is_empty() {
                continue;
            }
            let policy = self.by_name.entry(name.clone()).or_default();
            let author = author.and_then(|author| site.entity(&author));
            let author = author.filter(|&author| policy.is_running() && policy.may_judge(author));
            let proposal = Proposal {
                origin: Origin::Policy(name),
                value,
                gain,
                gain_range,
                is_tuned,
                reason,
                author,
                version,
            };
            let proposal = Rc::new(if author.is_some() { proposal } else { proposal.withdrawn() });
            targets
                .into_iter()
                .for_each(|target| policy.verdicts.proposals.add(kind, target, proposal.clone()));
        }
    }
}
