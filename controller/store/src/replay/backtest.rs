//! Replays a period twice: as it ran, and with edited policies. These field names are public JSON: add, but
//! never rename.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::policy::PolicyFile;
use unstrand_controller::recording::{HistoryPosition, RecordedEvent};
use unstrand_model::message::Inputs;
use unstrand_model::report::{Abstention, PolicyError};
use unstrand_model::site::Params;
use unstrand_model::time::Time;

use super::ReplayError;
use super::difference::{Differences, FindingChange, RecommendationChange};
use super::rerun::{Edit, Rerun};
use crate::history::{Record, ReplayStart};
use crate::store::Store;

pub struct Backtester<'a> {
    /// Any shadow policy in this list is run as if it were active.
    pub policies: &'a [PolicyFile],
    /// If set, these replace the parameters of the recorded site file.
    pub params: Option<&'a Params>,
    pub start: Time,
    pub end: Time,
    /// The replay stops early when this returns `false`.
    pub should_continue: &'a dyn Fn() -> bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Backtest {
    /// Of the first tick and the last.
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub ticks: u64,
    /// Those whose replay began where the daemon did, so that it must decide as the daemon did.
    pub checked_ticks: u64,
    /// Those of them in which it did.
    pub reproduced_ticks: u64,
    /// Those in which the edited policies lead to anything else, a finding's words included.
    pub differing_ticks: u64,
    /// Against the policies that ran last.
    pub policies: Vec<PolicyChange>,
    pub findings: Vec<FindingChange>,
    pub recommendations: Vec<RecommendationChange>,
    /// Of the changed policies, at the end.
    pub abstained: Vec<Abstention>,
    pub policy_errors: Vec<PolicyError>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyChange {
    pub policy: String,
    pub change: PolicyChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PolicyChangeKind {
    Added,
    Edited,
    Removed,
}

impl Backtester<'_> {
    pub fn run(&self, store: &Store) -> Result<Backtest, ReplayError> {
        let policies = promoted(self.policies);
        let (mut result, mut differences) = (Backtest::default(), Differences::default());
        let replay_starts = self.replay_starts(store.replay_starts()?);
        for (index, replay_start) in
            replay_starts.iter().enumerate().filter(|(_, replay_start)| replay_start.time <= self.end)
        {
            let Some(replay_header) = replay_start.replay_header()? else { continue };
            let edit = Edit { policies: &policies, params: self.params };
            let mut recorded = Rerun::begin(store, replay_start.place, &replay_header, None)?;
            let mut edited = Rerun::begin(store, replay_start.place, &replay_header, Some(edit))?;
            edited.fill_extra_windows(&recorded, replay_start.place)?;
            differences.mark_break();

            let exit = replay_starts.get(index + 1).map_or(HistoryPosition::END, |next| next.place);
            recorded.history.between(replay_start.place, exit).records(
                replay_start.time,
                self.end,
                |record| {
                    let (events, Record { inputs: mut record, now, place, .. }) = (record.events()?, record);
                    let mut samples = std::mem::take(&mut record.samples).into_iter();
                    for event in events {
                        let inputs = match event {
                            RecordedEvent::FastIngest { samples: count, .. } => Inputs {
                                samples: samples.by_ref().take(count).collect(),
                                ..Inputs::default()
                            },
                            RecordedEvent::FullIngest => {
                                Inputs { samples: samples.by_ref().collect(), ..std::mem::take(&mut record) }
                            }
                            _ => Inputs::default(),
                        };
                        recorded.play(&event, &inputs, now)?;
                        edited.play(&event, &inputs, now)?;
                        let RecordedEvent::Tick { fingerprint } = event else { continue };
                        edited.fill_extra_windows(&recorded, place)?;
                        if now >= self.start {
                            let differs = result.count(now, fingerprint, &recorded, &edited);
                            differences.add(now, differs.then_some([&recorded.engine, &edited.engine]));
                            differences.add_failures(&edited.engine);
                        }
                    }
                    Ok((self.should_continue)())
                },
            )?;
            result.policies = changes(&recorded, &policies);
            result.abstained = edited.engine.report().abstained;
        }
        if result.ticks == 0 {
            let why = "the daemon recorded no tick in that period; choose another, or let it run first";
            return Err(ReplayError::Refused(why.into()));
        }
        result.abstained.retain(|gap| result.policies.iter().any(|each| each.policy == gap.policy));
        (result.findings, result.recommendations, result.policy_errors) = differences.finish();
        Ok(result)
    }

    /// The position at which the replay begins, followed by each position at which it must restart.
    fn replay_starts(&self, mut all: Vec<ReplayStart>) -> Vec<ReplayStart> {
        let nearest = all.iter().rposition(|replay_start| replay_start.time <= self.start).unwrap_or(0);
        // Only a replay from the daemon's own startup can be checked against the recording. That is worth up
        // to twice the work.
        let earliest = self.start - (self.end - self.start);
        let start = all
            .iter()
            .take(nearest + 1)
            .rposition(|replay_start| replay_start.is_break && replay_start.time >= earliest);
        let mut rest = all.split_off(start.unwrap_or(nearest)).into_iter();
        rest.next().into_iter().chain(rest.filter(|replay_start| replay_start.is_break)).collect()
    }
}

impl Backtest {
    /// Counts one tick, and returns whether the recorded and the edited run differ in it.
    fn count(&mut self, now: Time, fingerprint: u64, recorded: &Rerun, edited: &Rerun) -> bool {
        let replayed = recorded.engine.fingerprint();
        let differs = edited.engine.fingerprint() != replayed;
        (self.start, self.end) = (self.start.or(Some(now)), Some(now));
        self.ticks += 1;
        self.checked_ticks += u64::from(recorded.is_exact);
        self.reproduced_ticks += u64::from(recorded.is_exact && replayed == fingerprint);
        self.differing_ticks += u64::from(differs);
        differs
    }
}

/// Returns the policies with each shadow replacing the active policy of the same name.
fn promoted(files: &[PolicyFile]) -> Vec<PolicyFile> {
    let (shadows, active): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_shadow());
    let by_name: IndexMap<_, _> =
        active.into_iter().chain(shadows).map(|file| (file.active_name(), file)).collect();
    by_name.into_iter().map(|(name, file)| PolicyFile { name: name.into(), ..file.clone() }).collect()
}

fn changes(recorded: &Rerun, edited: &[PolicyFile]) -> Vec<PolicyChange> {
    let ran = recorded.engine.policies().running();
    let version = |files: &[PolicyFile], name: &str| {
        files.iter().find(|file| file.name == name).map(PolicyFile::version)
    };
    let names: indexmap::IndexSet<_> =
        edited.iter().chain(&ran).filter(|file| !file.is_shadow()).map(|file| &file.name).collect();
    let change = |name: &String| {
        let change = match (version(&ran, name), version(edited, name)) {
            (before, after) if before == after => return None,
            (None, _) => PolicyChangeKind::Added,
            (_, None) => PolicyChangeKind::Removed,
            _ => PolicyChangeKind::Edited,
        };
        Some(PolicyChange { policy: name.clone(), change })
    };
    names.into_iter().filter_map(change).collect()
}
