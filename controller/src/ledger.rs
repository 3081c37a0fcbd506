//! Gives recommendations an identity that lasts, so that a steady plant makes a quiet log.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::format_smolstr;

use crate::by_target::ByTarget;
use crate::entity::Entity;
use crate::plan::{Bound, Move, Plan};
use crate::report::{Held, Name, Recommendation};
use crate::site::ActionKind;
use crate::solve::dead_band;
use crate::state::State;
use crate::time::Time;
use crate::units::Dimension;

#[derive(Default)]
pub(crate) struct Ledger {
    standing: ByTarget<Entry>,
}

struct Entry {
    id: Name,
    since: Time,
    to: f64,
}

impl Ledger {
    /// Keeps a standing value where the new one is only a little bolder.
    pub fn steady(&self, plan: &mut Plan) {
        for (key, entry) in self.standing.iter() {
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
        self.standing.retain(|target| plan.moves.get(target).is_some_and(|step| step.change().is_some()));
        for (serial, (target, step)) in plan.moves.iter().enumerate() {
            let Some(to) = step.change() else { continue };
            match self.standing.get_mut(target).filter(|entry| entry.is_near(step.kind, to)) {
                Some(entry) => entry.to = to,
                None => self
                    .standing
                    .insert(target, Entry { id: format_smolstr!("{:x}-{serial}", now.0), since: now, to }),
            }
        }
    }

    pub fn restore(&mut self, target: Entity, stored: &Recommendation) {
        self.standing.insert(
            (stored.kind, target),
            Entry { id: stored.id.clone(), since: stored.since, to: stored.to },
        );
    }

    pub fn recommendations(&self, plan: &Plan, state: &State) -> Vec<Recommendation> {
        let (site, mut ranks) = (state.site(), ByTarget::default());
        for (place, &(node, _)) in plan.ranking.iter().enumerate().rev() {
            ranks.insert((ActionKind::Placement, node.into()), place + 1);
            ranks.insert((ActionKind::Placement, site[node].rack.into()), place + 1);
        }
        let (mut all, mut last) =
            (Vec::<Recommendation>::with_capacity(self.standing.values().count()), None);
        for ((kind, target), entry) in self.standing.iter() {
            let Some(step) = plan.get(kind, target) else { continue };
            let gain_watts = gain_watts(step, entry.to);
            let is_alike =
                last.replace((step, target)).is_some_and(|last| step.reads_like(target, last, state));
            let (reason, gain) = match all.last().filter(|_| is_alike) {
                Some(last) => (last.reason.clone(), last.gain.clone()),
                None => {
                    (reason(step, entry.to, target, state).into(), describe_gain(step, gain_watts).into())
                }
            };
            all.push(Recommendation {
                id: entry.id.clone(),
                kind,
                target: state.name_of(target).into(),
                from: step.from,
                to: entry.to,
                unit: Name::new_static(kind.setpoint().map_or("score", |signal| signal.dimension().symbol())),
                status: Name::new_static("proposed"),
                policy: Name::new(&step.proposal.policy),
                policy_version: step.proposal.version.clone(),
                site_version: site.version.clone(),
                reason,
                gain,
                gain_watts,
                rank: ranks.get((kind, target)).copied(),
                since: entry.since,
                rejected: None,
            });
        }
        all
    }
}

impl Plan {
    pub(crate) fn held(&self, state: &State) -> Vec<Held> {
        // A value that stands at the edge of its range has nothing left to win.
        let is_held = |step: &Move| step.change().is_none() && step.bound != Some(Bound::Range);
        let moves: Vec<_> = self
            .moves
            .iter()
            .filter(|(_, step)| is_held(step))
            .map(|((_, target), step)| (step, target))
            .collect();
        let mut held: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for alike in moves.chunk_by(|&(step, target), &next| step.reads_like(target, next, state)) {
            let (step, target) = alike[0];
            let Some(bound) = step.bound else { continue };
            let names = alike.iter().map(|&(_, target)| state.name_of(target).into());
            held.entry((step.kind, bound.describe(state, target))).or_default().extend(names);
        }
        held.into_iter().map(|((kind, by), targets)| Held { kind, targets, by }).collect()
    }

    /// What each of its changes to the cooling would save, by policy. The solver has given them one thermal
    /// margin to share.
    pub(crate) fn cooling_gains(&self) -> impl Iterator<Item = (&Arc<str>, f64)> {
        let cooling = self.moves.values().filter(|step| step.kind.is_cooling());
        cooling
            .filter(|step| step.loosens())
            .filter_map(|step| Some((&step.proposal.policy, gain_watts(step, step.to?)?)))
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
