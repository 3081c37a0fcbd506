//! The status of each loaded policy, and what a shadow policy would change. These field names are public
//! JSON: add, but never rename.

use std::collections::HashSet;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_model::report::{Abstention, Finding, PolicyError};
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;
use unstrand_model::version::Version;

use super::{Outcome, Policies, Policy, source};
use crate::state::State;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyStatus {
    pub name: String,
    /// Of the text that runs, if any does.
    pub version: Option<Version>,
    pub last_run: Option<Time>,
    /// These four count entities.
    pub judged: usize,
    pub abstained: usize,
    pub failed: usize,
    pub found: usize,
    pub shadow: Option<Shadow>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Shadow {
    pub findings: Vec<Finding>,
    /// The ids of those that the active policy of its name does not raise.
    pub added: Vec<String>,
    /// That policy's findings that it does not raise.
    pub dropped: Vec<Finding>,
    /// As it makes them, before the solvers and the guard.
    pub proposals: Vec<ShadowProposal>,
    pub abstained: Vec<Abstention>,
    pub policy_errors: Vec<PolicyError>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShadowProposal {
    pub kind: ActionKind,
    pub value: f64,
    pub targets: Vec<String>,
}

impl Policies {
    pub fn statuses(&self) -> Vec<PolicyStatus> {
        let state = self.context.state.borrow();
        let status = |(name, policy): (&str, &Policy)| {
            let verdicts = policy.verdicts.by_entity.values();
            let count =
                |is_so: fn(&Outcome) -> bool| verdicts.clone().filter(|each| is_so(&each.outcome)).count();
            PolicyStatus {
                name: name.into(),
                version: policy.script.as_ref().map(|script| script.version.clone()),
                last_run: policy.last_run,
                judged: count(|outcome| *outcome == Outcome::Judged),
                abstained: count(|outcome| matches!(outcome, Outcome::Abstained(_))),
                failed: count(|outcome| matches!(outcome, Outcome::Failed(_))),
                found: verdicts.clone().filter(|each| !each.open.is_empty()).count(),
                shadow: source::is_shadow(name).then(|| self.shadow(name, policy, &state)),
            }
        };
        self.all()
            .filter(|(_, policy)| !policy.is_removed())
            .map(|(name, policy)| status((name, policy)))
            .collect()
    }

    fn shadow(&self, name: &str, policy: &Policy, state: &State) -> Shadow {
        let open = |policy: &Policy| -> Vec<_> {
            policy.verdicts.by_entity.values().flat_map(|verdict| verdict.open.clone()).collect()
        };
        let (findings, active) =
            (open(policy), self.by_name.get(source::active_name(name)).map(open).unwrap_or_default());
        let only_in = |these: &[Finding], others: &[Finding]| -> Vec<_> {
            let others: HashSet<_> = others.iter().map(|each| (&each.pattern, &each.entity)).collect();
            these.iter().filter(|each| !others.contains(&(&each.pattern, &each.entity))).cloned().collect()
        };
        let mut proposals = IndexMap::new();
        for (kind, target, proposal) in policy.verdicts.proposals.iter() {
            let Some(value) = proposal.value else { continue };
            let alike = proposals.entry((kind, value.to_bits()));
            let targets = &mut alike.or_insert(ShadowProposal { kind, value, targets: Vec::new() }).targets;
            if targets.last().is_none_or(|last| last != state.name_of(target)) {
                targets.push(state.name_of(target).into());
            }
        }
        let verdicts = policy.verdicts.by_entity.iter();
        let (abstained, failures) = crate::policy::group_outcomes(
            verdicts.map(|(&entity, verdict)| (name, state.name_of(entity), &verdict.outcome)),
        );
        Shadow {
            added: only_in(&findings, &active).into_iter().map(|each| each.id).collect(),
            dropped: only_in(&active, &findings),
            findings,
            proposals: proposals.into_values().collect(),
            abstained,
            policy_errors: policy.load_error_reports(name).chain(failures).collect(),
        }
    }
}
