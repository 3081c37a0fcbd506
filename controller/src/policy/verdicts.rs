//! What one policy has concluded: its findings and its proposals, which outlive the calls that made them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::FileError;
use unstrand_model::report::Finding;
use unstrand_model::time::Time;
use unstrand_model::version::{self, Version};

use super::call::{Call, MissingInput, Read};
use super::proposals::{Origin, Proposal, Proposals};
use super::script::CallOutcome;
use crate::state::State;

/// Each consecutive runaway call doubles the number of runs that skip the entity, up to two to this power.
const MAX_BACKOFF_EXPONENT: u32 = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Outcome {
    /// The hook has not been called yet, or it returned without reading, raising or proposing anything.
    #[default]
    NoResult,
    Judged,
    Abstained(MissingInput),
    Failed(FileError),
}

/// A policy's current conclusion about one entity.
#[derive(Debug, Default)]
pub struct Verdict {
    pub outcome: Outcome,
    /// When the hook was last called.
    pub called: Option<Time>,
    /// The signals that the last finished call read.
    pub reads: Vec<Read>,
    pub open: Vec<Finding>,
    /// The part of a feed's room that the last finished call reported as stranded, even if it was too small
    /// to open a finding.
    pub room_claim: Option<RoomClaim>,
    /// The patterns that have not yet persisted for their `hold` time, each with its start time.
    pub(super) pending: Vec<(String, Time)>,
    runaways: u32,
    runs_to_skip: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct RoomClaim {
    pub stranded: f64,
    pub held_back: f64,
    pub margin: f64,
}

#[derive(Debug, Default)]
pub struct Verdicts {
    pub by_entity: BTreeMap<Entity, Verdict>,
    pub proposals: Proposals,
    pub(super) has_judged: bool,
}

impl Verdicts {
    /// Whether to call the hook for this entity now. After a runaway call, counts down the runs to skip.
    pub(super) fn is_due(&mut self, entity: Entity) -> bool {
        let Some(verdict) = self.by_entity.get_mut(&entity) else { return true };
        let is_skipped = verdict.runs_to_skip > 0;
        verdict.runs_to_skip -= u32::from(is_skipped);
        !is_skipped
    }

    pub(super) fn clear_runaways(&mut self) {
        self.by_entity.values_mut().for_each(|verdict| (verdict.runaways, verdict.runs_to_skip) = (0, 0));
    }

    pub(super) fn record(
        &mut self,
        (policy, version): (&Arc<str>, &Version),
        state: &State,
        outcomes: Vec<(Entity, CallOutcome)>,
    ) {
        let mut fresh = Proposals::default();
        for (entity, call_outcome) in outcomes {
            let verdict = self.by_entity.entry(entity).or_default();
            verdict.called = Some(state.now());
            match call_outcome {
                CallOutcome::Finished(call) => {
                    collect_proposals(&mut fresh, (policy, version), entity, &call, state);
                    verdict.conclude((policy, version), entity, call, state);
                    self.has_judged |= verdict.outcome == Outcome::Judged;
                }
                CallOutcome::Abstained(need) => verdict.suspend(Outcome::Abstained(need)),
                CallOutcome::Failed { error, ran_away } => {
                    verdict.suspend(Outcome::Failed(error));
                    if ran_away {
                        verdict.runs_to_skip = 1 << verdict.runaways.min(MAX_BACKOFF_EXPONENT);
                        verdict.runaways += 1;
                    }
                }
            }
        }
        let cannot_judge =
            |verdict: &Verdict| matches!(verdict.outcome, Outcome::Abstained(_) | Outcome::Failed(_));
        self.proposals.renew(fresh, |author| self.by_entity.get(&author).is_some_and(cannot_judge));
    }

    /// Drops what was concluded about jobs that have ended.
    pub(super) fn forget_jobs(&mut self, ended: &BTreeSet<Entity>) {
        ended.iter().for_each(|job| _ = self.by_entity.remove(job));
        self.proposals.orphan(|entity| ended.contains(&entity));
    }

    /// Drops what was concluded about entities that are gone, or that no hook covers any longer.
    pub(super) fn forget(&mut self, is_gone: impl Fn(Entity) -> bool) {
        self.by_entity.retain(|&entity, _| !is_gone(entity));
        self.proposals.orphan(is_gone);
    }
}

fn collect_proposals(
    run: &mut Proposals,
    (policy, version): (&Arc<str>, &Version),
    author: Entity,
    call: &Call,
    state: &State,
) {
    if call.proposals.is_empty() {
        return;
    }
    let reason: Arc<str> = match call.raised_findings.iter().find(|raised| !raised.is_too_small()) {
        Some(raised) => raised.message.as_str().into(),
        None if call.reads.is_empty() => "the policy asks for it".into(),
        None => call
            .reads
            .iter()
            .take(3)
            .map(|read| read.evidence(state).describe())
            .collect::<Vec<_>>()
            .join(", ")
            .into(),
    };
    for alike in
        call.proposals.chunk_by(|a, b| (a.value, a.gain, a.is_tuned) == (b.value, b.gain, b.is_tuned))
    {
        let proposal = Rc::new(Proposal {
            origin: Origin::Policy(policy.clone()),
            value: Some(alike[0].value),
            gain: alike[0].gain.map(|gain| gain.watts),
            gain_range: alike[0].gain.and_then(|gain| gain.range),
            is_tuned: alike[0].is_tuned,
            reason: reason.clone(),
            author: Some(author),
            version: Some(version.clone()),
        });
        alike.iter().for_each(|proposed| run.add(proposed.kind, proposed.target, proposal.clone()));
    }
}

impl Verdict {
    fn conclude(&mut self, (policy, version): (&str, &Version), entity: Entity, call: Call, state: &State) {
        let now = state.now();
        self.outcome = if call.is_empty() { Outcome::NoResult } else { Outcome::Judged };
        self.runaways = 0;
        let (was_open, was_pending) = (std::mem::take(&mut self.open), std::mem::take(&mut self.pending));
        self.room_claim = call.raised_findings.iter().find_map(|raised| {
            Some(RoomClaim {
                stranded: raised.stranded?,
                held_back: raised.held_back.unwrap_or(0.0),
                margin: raised.margin?,
            })
        });
        for raised in call.raised_findings.into_iter().filter(|raised| !raised.is_too_small()) {
            let opened = was_open
                .iter()
                .find(|finding| finding.pattern == raised.pattern)
                .map(|finding| finding.since);
            let began =
                was_pending.iter().find(|pending| pending.0 == raised.pattern).map(|pending| pending.1);
            let since = opened.or(began).unwrap_or(now);
            if opened.is_none() && now - since < raised.hold {
                self.pending.push((raised.pattern, since));
                continue;
            }
            self.open.push(Finding {
                id: version::of(
                    [policy, &raised.pattern, entity.kind().key(), state.name_of(entity)].join("\n"),
                )
                .to_string(),
                policy_version: Some(version.clone()),
                site_version: state.site().version.clone(),
                line: raised.line,
                acknowledged: None,
                silenced: None,
                pattern: raised.pattern,
                entity: state.name_of(entity).into(),
                entity_kind: entity.kind().key().into(),
                policy: policy.into(),
                message: raised.message,
                severity: raised.severity,
                remedy: raised.remedy,
                since,
                confirmed: now,
                stranded_watts: raised.stranded,
                wasted_watts: raised.wasted.map(|gain| gain.watts),
                wasted_range: raised.wasted.and_then(|gain| gain.range),
                counted_watts: None,
                held_back_watts: raised.held_back.filter(|&watts| watts > 0.0),
                margin: raised.margin.filter(|_| entity.kind() == EntityKind::Feed),
                cause: raised.cause,
                upper_bound: false,
                evidence: call.reads.iter().map(|read| read.evidence(state)).collect(),
                share_of_period: None,
                share_judged: None,
                mean_stranded_watts: None,
            });
        }
        self.reads = call.reads;
    }

    /// Records a call that abstained or failed. Open findings stay open. Pending patterns start again,
    /// because they were not observed for their whole `hold` time.
    fn suspend(&mut self, outcome: Outcome) {
        self.outcome = outcome;
        self.pending.clear();
    }
}
