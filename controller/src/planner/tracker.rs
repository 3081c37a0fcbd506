//! Keeps each recommendation's id from tick to tick, so that a steady plant does not fill the log with new
//! ones.

use smol_str::format_smolstr;
use unstrand_model::entity::Entity;
use unstrand_model::report::{Name, Recommendation, RecommendationStatus};
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;

use crate::by_target::ByTarget;
use crate::plan::{Plan, PlanningInput, describe_gain, gain_range, gain_watts, reason};
use crate::solve::dead_band;

#[derive(Default)]
pub(crate) struct RecommendationTracker {
    entries: ByTarget<Entry>,
}

struct Entry {
    id: Name,
    since: Time,
    to: f64,
    relaxes: bool,
}

/// An id has a stem, which lasts for as long as its target is to move in one direction, and the value that was
/// recommended. An order that names an earlier id can therefore still be carried out as far as that value.
pub(crate) fn split_id(id: &str) -> Option<(&str, f64)> {
    let (stem, hundredths) = id.split_once('_')?;
    Some((stem, f64::from(hundredths.parse::<i32>().ok()?) / 100.0))
}

impl RecommendationTracker {
    /// Keeps the previously recommended value if the new one is more relaxed by less than the dead band.
    pub fn apply_dead_band(&self, plan: &mut Plan) {
        for (key, entry) in self.entries.iter() {
            let Some((step, to)) =
                plan.moves.get_mut(key).and_then(|step| step.change().map(|to| (step, to)))
            else {
                continue;
            };
            if step.kind.relaxes(entry.to, to) && entry.is_near(step.kind, to) && step.from != Some(entry.to)
            {
                step.to = Some(entry.to);
            }
        }
    }

    pub fn update(&mut self, plan: &Plan, now: Time) {
        self.entries.retain(|target| plan.moves.get(target).is_some_and(|step| step.change().is_some()));
        for (serial, (target, step)) in plan.moves.iter().enumerate() {
            let Some(to) = step.change() else { continue };
            let (relaxes, hundredths) = (step.relaxes(), (to * 100.0).round() as i32);
            let id = match self.entries.get_mut(target).filter(|entry| entry.relaxes == relaxes) {
                Some(entry) => match split_id(&entry.id).unwrap_or((&entry.id, entry.to)) {
                    (_, named) if (to - named).abs() < dead_band(step.kind, named) => {
                        entry.to = to;
                        continue;
                    }
                    (stem, _) => format_smolstr!("{stem}_{hundredths}"),
                },
                None => format_smolstr!("{:x}-{serial:x}_{hundredths}", now.0),
            };
            self.entries.insert(target, Entry { id, since: now, to, relaxes });
        }
    }

    pub fn restore(&mut self, target: Entity, stored: &Recommendation) {
        let relaxes = stored.from.is_none_or(|from| stored.kind.relaxes(from, stored.to));
        self.entries.insert(
            (stored.kind, target),
            Entry { id: stored.id.clone(), since: stored.since, to: stored.to, relaxes },
        );
    }

    pub fn recommendations(&self, plan: &Plan, input: &PlanningInput) -> Vec<Recommendation> {
        let (site, mut ranks) = (input.site(), ByTarget::default());
        for (position, &(node, _)) in plan.ranking.iter().enumerate().rev() {
            ranks.insert((ActionKind::Placement, node.into()), position + 1);
            ranks.insert((ActionKind::Placement, site[node].rack.into()), position + 1);
        }
        let (mut all, mut last) = (Vec::<Recommendation>::with_capacity(self.entries.values().count()), None);
        for ((kind, target), entry) in self.entries.iter() {
            let Some(step) = plan.get(kind, target) else { continue };
            let (gain_watts, gain_range) = (gain_watts(step, entry.to), gain_range(step, entry.to));
            let is_alike =
                last.replace((step, target)).is_some_and(|last| step.reads_like(target, last, input));
            let (reason, gain) = match all.last().filter(|_| is_alike) {
                Some(last) => (last.reason.clone(), last.gain.clone()),
                None => (
                    reason(step, entry.to, target, input).into(),
                    describe_gain(step, gain_watts, gain_range).into(),
                ),
            };
            all.push(Recommendation {
                id: entry.id.clone(),
                kind,
                target: input.name_of(target).into(),
                from: step.from,
                to: entry.to,
                unit: Name::new_static(kind.setpoint().map_or("score", |signal| signal.dimension().symbol())),
                status: RecommendationStatus::Proposed,
                policy: Name::new(step.proposal.origin.name()),
                policy_version: step.proposal.version.clone(),
                site_version: site.version.clone(),
                reason,
                gain,
                gain_watts,
                gain_range,
                optional: step.is_optional,
                rank: ranks.get((kind, target)).copied(),
                since: entry.since,
                rejected: None,
            });
        }
        all
    }
}

impl Entry {
    fn is_near(&self, kind: ActionKind, value: f64) -> bool {
        (value - self.to).abs() < dead_band(kind, self.to)
    }
}
