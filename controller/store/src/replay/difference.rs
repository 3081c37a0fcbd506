//! Collects the differences between two controllers' decisions over many ticks. These field names are public
//! JSON: add, but never rename.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::Engine;
use unstrand_controller::plan::Move;
use unstrand_controller::policy::Outcome;
use unstrand_model::report::{Finding, PolicyError};
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;

/// Two wattages count as equal if they differ by no more than this fraction.
const WATTS_TOLERANCE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct When {
    pub first: Time,
    pub last: Time,
    /// How much of the time between them.
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FindingChangeKind {
    Added,
    Dropped,
    Resized,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FindingChange {
    pub change: FindingChangeKind,
    pub pattern: String,
    pub entity: String,
    pub policy: String,
    #[serde(flatten)]
    pub when: When,
    /// These three are as of `last`. The watts are stranded, or else wasted.
    pub message: String,
    pub recorded_watts: Option<f64>,
    pub edited_watts: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecommendationChange {
    pub kind: ActionKind,
    pub targets: Vec<String>,
    #[serde(flatten)]
    pub when: When,
    /// The values recommended as of `last`, if any.
    pub recorded: Option<f64>,
    pub edited: Option<f64>,
}

#[derive(Default)]
pub(super) struct Differences {
    last_tick: Option<Time>,
    findings: IndexMap<(String, FindingChangeKind), FindingChange>,
    /// Holds one entry for each action kind and target.
    recommendations: IndexMap<(ActionKind, String), RecommendationChange>,
    failures: IndexMap<(String, Option<usize>), PolicyError>,
}

impl When {
    fn after(self, earlier: Option<Self>) -> Self {
        earlier.map_or(self, |earlier| Self {
            first: earlier.first,
            seconds: earlier.seconds + self.seconds,
            ..self
        })
    }
}

impl Differences {
    /// Marks a break in the replay, so that the time until the next tick is not counted.
    pub fn mark_break(&mut self) {
        self.last_tick = None;
    }

    /// Adds a tick. `pair` holds the recorded and the edited engine if they differ in this tick.
    pub fn add(&mut self, now: Time, pair: Option<[&Engine; 2]>) {
        let seconds = self.last_tick.replace(now).map_or(0.0, |last| (now - last).as_seconds());
        if let Some(pair) = pair {
            let when = When { first: now, last: now, seconds };
            self.add_findings(when, pair);
            self.add_recommendations(when, pair);
        }
    }

    pub fn add_failures(&mut self, edited: &Engine) {
        let state = edited.state();
        let failed = edited
            .policies()
            .verdicts()
            .filter(|(.., verdict)| matches!(verdict.outcome, Outcome::Failed(_)));
        let outcomes =
            failed.map(|(policy, entity, verdict)| (&**policy, state.name_of(entity), &verdict.outcome));
        let failures = unstrand_controller::policy::group_outcomes(outcomes)
            .1
            .into_iter()
            .chain(edited.policies().load_errors());
        self.failures.extend(failures.map(|each| ((each.policy.clone(), each.error.line), each)));
    }

    fn add_findings(&mut self, when: When, pair: [&Engine; 2]) {
        let [recorded, edited] =
            pair.map(|each| each.policies().findings().map(|its| (&its.id, its)).collect::<BTreeMap<_, _>>());
        let watts =
            |finding: Option<&&Finding>| finding.and_then(|each| each.stranded_watts.or(each.wasted_watts));
        for (&id, finding) in edited.iter().chain(recorded.iter().filter(|(id, _)| !edited.contains_key(*id)))
        {
            let (recorded_watts, edited_watts) = (watts(recorded.get(id)), watts(edited.get(id)));
            let change = match (recorded_watts, edited_watts) {
                _ if !recorded.contains_key(id) => FindingChangeKind::Added,
                _ if !edited.contains_key(id) => FindingChangeKind::Dropped,
                (None, None) => continue,
                (Some(a), Some(b)) if (a - b).abs() <= WATTS_TOLERANCE * a.abs() => continue,
                _ => FindingChangeKind::Resized,
            };
            let key = (id.clone(), change);
            let when = when.after(self.findings.get(&key).map(|earlier| earlier.when));
            let Finding { pattern, entity, policy, message, .. } = (*finding).clone();
            let change = FindingChange {
                change,
                pattern,
                entity,
                policy,
                when,
                message,
                recorded_watts,
                edited_watts,
            };
            self.findings.insert(key, change);
        }
    }

    fn add_recommendations(&mut self, when: When, pair: [&Engine; 2]) {
        let keys: BTreeSet<_> =
            pair.iter().flat_map(|each| each.plan().moves.iter().map(|(target, _)| target)).collect();
        for (kind, target) in keys {
            let [recorded, edited] = pair.map(|each| each.plan().get(kind, target).and_then(Move::change));
            if recorded.map(|value| kind.show(value)) != edited.map(|value| kind.show(value)) {
                let key = (kind, pair[0].state().name_of(target).to_owned());
                let when = when.after(self.recommendations.get(&key).map(|earlier| earlier.when));
                self.recommendations
                    .insert(key, RecommendationChange { kind, targets: Vec::new(), when, recorded, edited });
            }
        }
    }

    /// Returns the differences. Targets with identical recommendation changes are merged into one entry.
    pub fn finish(self) -> (Vec<FindingChange>, Vec<RecommendationChange>, Vec<PolicyError>) {
        let mut alike = IndexMap::new();
        for ((kind, target), change) in self.recommendations {
            let values = [change.recorded, change.edited].map(|value| value.map(f64::to_bits));
            let key = (kind, values, change.when.first, change.when.last, change.when.seconds.to_bits());
            alike.entry(key).or_insert(change).targets.push(target);
        }
        (
            self.findings.into_values().collect(),
            alike.into_values().collect(),
            self.failures.into_values().collect(),
        )
    }
}
