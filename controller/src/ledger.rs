//! Gives recommendations an identity that lasts, so that a steady plant makes a quiet log.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::entity::Entity;
use crate::plan::{Bound, Move, Plan};
use crate::report::Recommendation;
use crate::site::ActionKind;
use crate::solve::dead_band;
use crate::state::State;
use crate::time::Time;
use crate::units::Dimension;

#[derive(Default)]
pub(crate) struct Ledger {
    standing: BTreeMap<(ActionKind, Entity), Entry>,
}

struct Entry {
    since: Time,
    /// Its place among those made at the same moment.
    serial: usize,
    to: f64,
}

impl Ledger {
    /// Keeps a standing value where the new one is only a little bolder.
    pub fn steady(&self, plan: &mut Plan) {
        for (key, entry) in &self.standing {
            let Some((step, to)) =
                plan.moves.get_mut(key).and_then(|step| step.change().map(|to| (step, to)))
            else {
                continue;
            };
            if step.kind.loosens(entry.to, to) && entry.is_near(step.kind, to) && step.from != Some(entry.to)
            {
                step.to = Some(entry.to);
            }
        }
    }

    pub fn commit(&mut self, plan: &Plan, now: Time) {
        let mut before = std::mem::take(&mut self.standing);
        for (serial, (key, step)) in plan.moves.iter().enumerate() {
            let Some(to) = step.change() else { continue };
            let entry = before.remove(key).filter(|entry| entry.is_near(step.kind, to));
            self.standing
                .insert(*key, entry.map_or(Entry { since: now, serial, to }, |entry| Entry { to, ..entry }));
        }
    }

    pub fn restore(&mut self, target: Entity, stored: &Recommendation) {
        let serial = stored.id.rsplit('-').next().and_then(|serial| serial.parse().ok()).unwrap_or_default();
        self.standing.insert((stored.kind, target), Entry { since: stored.since, serial, to: stored.to });
    }

    pub fn recommendations(&self, plan: &Plan, state: &State) -> Vec<Recommendation> {
        let describe = |(&(kind, target), entry): (&(ActionKind, Entity), &Entry)| {
            let step = plan.get(kind, target)?;
            let gain_watts = gain_watts(step, entry.to);
            let site = state.site();
            let is_target =
                |&node: &_| target == Entity::Node(node) || target == Entity::Rack(site[node].rack);
            Some(Recommendation {
                id: format!("{:x}-{}", entry.since.0, entry.serial),
                kind,
                target: state.name_of(target).into(),
                from: step.from,
                to: entry.to,
                unit: kind.setpoint().map_or("score", |signal| signal.dimension().symbol()).into(),
                status: "proposed".into(),
                policy: step.policy.to_string(),
                policy_version: step.proposal.version.clone(),
                site_version: site.version.clone(),
                reason: reason(step, entry.to, target, state),
                gain: describe_gain(step, gain_watts),
                gain_watts,
                rank: (kind == ActionKind::Placement)
                    .then(|| plan.ranking.iter().position(|(node, _)| is_target(node)))
                    .flatten()
                    .map(|place| place + 1),
                since: entry.since,
                rejected: None,
            })
        };
        self.standing.iter().filter_map(describe).collect()
    }
}

impl Plan {
    /// What each of its changes to the cooling would save, by policy. The solver has given them one thermal
    /// margin to share.
    pub(crate) fn cooling_gains(&self) -> impl Iterator<Item = (&Arc<str>, f64)> {
        let cooling = self.moves.values().filter(|step| step.kind.is_cooling());
        cooling
            .filter(|step| step.loosens())
            .filter_map(|step| Some((&step.policy, gain_watts(step, step.to?)?)))
    }
}

impl Entry {
    fn is_near(&self, kind: ActionKind, value: f64) -> bool {
        (value - self.to).abs() < dead_band(kind, self.to)
    }
}

pub(crate) fn reason(step: &Move, to: f64, target: Entity, state: &State) -> String {
    let motive = &step.proposal.reason;
    // A limit may send the value the other way than the policy asked, and then the policy's words would mislead.
    let is_reversed =
        step.proposal.value.zip(step.from).is_some_and(|(asked, from)| (to - from) * (asked - from) <= 0.0);
    match step.bound {
        Some(bound) if is_reversed => format!("needed for {}", bound.describe(state, target)),
        Some(Bound::Range) | None => motive.to_string(),
        Some(bound) => format!("{motive}; set by {}", bound.describe(state, target)),
    }
}

/// A cap's gain is its change. Any other is the policy's estimate, for the share of the way that is granted.
fn gain_watts(step: &Move, to: f64) -> Option<f64> {
    let change = to - step.from?;
    if step.kind == ActionKind::PowerCap {
        return Some(change);
    }
    let share = change / (step.proposal.value? - step.from?);
    (share > 0.0 && share.is_finite()).then_some(step.proposal.gain? * share.min(1.0))
}

fn describe_gain(step: &Move, watts: Option<f64>) -> String {
    let show = |watts: f64| Dimension::Power.show(watts.abs());
    match (step.kind, watts) {
        (ActionKind::PowerCap, Some(watts)) if watts > 0.0 => format!("{} more for computing", show(watts)),
        (ActionKind::PowerCap, Some(watts)) => format!("frees {} on its feeds", show(watts)),
        (ActionKind::Placement, Some(watts)) if watts > 0.0 => {
            format!("regains up to {} of computing", show(watts))
        }
        (ActionKind::SupplyTemp | ActionKind::Flow, _) if !step.loosens() => "restores cooling margin".into(),
        (ActionKind::SupplyTemp | ActionKind::Flow, Some(watts)) if watts > 0.0 => {
            format!("saves about {}", show(watts))
        }
        _ if step.bound == Some(Bound::DewPoint) => "prevents condensation".into(),
        _ => "not estimated".into(),
    }
}
