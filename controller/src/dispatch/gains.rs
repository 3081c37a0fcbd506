//! What our standing changes were expected to win, and what the meters show. These field names are stored and public:
//! add, but never rename.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, GpuId};
use unstrand_model::journal::Baseline;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;

use super::Dispatcher;
use crate::Controller;
use crate::plan::Move;
use crate::state::{PINNED_DRAW, State};

const AVERAGING_SECONDS: f64 = 300.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gains {
    /// Expected: what the caps have risen by. Measured: what the GPUs now draw beyond their former caps.
    pub computing: Option<GainTotal>,
    /// Expected: the policies' estimates. Measured: the fall of `site.cooling_power` for each watt of `site.it_power`.
    pub cooling: Option<GainTotal>,
    /// One for each rack's caps, and for each loop's setpoint.
    pub changes: Vec<Gain>,
}

/// Either is `None` where a reading or an estimate is missing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GainTotal {
    pub expected_watts: Option<f64>,
    pub measured_watts: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gain {
    pub kind: ActionKind,
    pub entity: String,
    /// For caps, the GPUs that `from` and `to` are the means of.
    pub targets: usize,
    pub since: Time,
    pub from: f64,
    pub to: Option<f64>,
    #[serde(flatten)]
    pub total: GainTotal,
}

/// The site's cooling power and IT power, averaged while both are good.
#[derive(Default)]
pub(super) struct Overhead(Option<(Time, [f64; 2])>);

impl Overhead {
    fn follow(&mut self, state: &State) {
        let read = |signal: Signal| state.value(signal.of(Entity::Site));
        self.0 = read(Signal::CoolingPower).zip(read(Signal::ItPower)).map(|(cooling, it)| {
            let (time, [was_cooling, was_it]) = self.0.unwrap_or((state.now(), [cooling, it]));
            let weight = ((state.now() - time).as_seconds() / AVERAGING_SECONDS).min(1.0);
            (state.now(), [was_cooling + weight * (cooling - was_cooling), was_it + weight * (it - was_it)])
        });
    }

    fn share(&self) -> Option<f64> {
        self.0.map(|(_, [cooling, it])| cooling / it).filter(|share| share.is_finite())
    }

    fn saving(&self, former_share: Option<f64>) -> Option<f64> {
        let (_, [cooling, it]) = self.0?;
        Some(former_share? * it - cooling)
    }
}

impl GainTotal {
    fn of(parts: impl Iterator<Item = Self> + Clone) -> Option<Self> {
        parts.clone().next().map(|_| Self {
            expected_watts: parts.clone().map(|part| part.expected_watts).sum(),
            measured_watts: parts.map(|part| part.measured_watts).sum(),
        })
    }
}

impl Dispatcher {
    /// Before a write. One that loosens comes with its `step`.
    pub(super) fn note_origin(&mut self, state: &State, index: usize, step: Option<&Move>) {
        let point = &mut self.points[index];
        let Some(value) = state.present(point.kind, point.signal.entity) else { return };
        let origin =
            Baseline { time: state.now(), value, watts_per_unit: None, cooling_share: self.overhead.share() };
        let origin = point.record.origin.get_or_insert(origin);
        let estimate = step.and_then(|step| Some(step.proposal.gain? / (step.proposal.value? - value)));
        origin.watts_per_unit = origin.watts_per_unit.or(estimate.filter(|watts| watts.is_finite()));
    }

    /// Forgets the origin of what is back at it.
    pub(super) fn review_gains(&mut self, state: &State) {
        self.overhead.follow(state);
        for index in self.points.stirred() {
            let point = &mut self.points[index];
            let present =
                || state.present(point.kind, point.signal.entity).filter(|_| point.pending.is_none());
            if point
                .record
                .origin
                .is_some_and(|origin| present().is_some_and(|value| point.is_same(origin.value, value)))
            {
                (point.record.origin, point.is_dirty) = (None, true);
            }
        }
    }

    pub fn gains(&self, controller: &Controller) -> Gains {
        let state = controller.state();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (point, origin) in self.points.iter().filter_map(|point| Some((point, point.record.origin?))) {
            let present = state.present(point.kind, point.signal.entity);
            let change = present.map(|value| value - origin.value);
            let (entity, expected_watts, measured_watts) = match point.gpu() {
                Some(gpu) => (
                    state.site().rack_of(gpu).into(),
                    change,
                    drawn_beyond(&state, gpu, origin.value, present),
                ),
                None => (
                    point.signal.entity,
                    change.zip(origin.watts_per_unit).map(|(change, watts)| change * watts),
                    None,
                ),
            };
            groups.entry((point.kind, entity)).or_default().push((
                origin,
                present,
                GainTotal { expected_watts, measured_watts },
            ));
        }
        let cooling = groups.iter().filter(|(key, _)| key.0.is_cooling()).flat_map(|(_, members)| members);
        let earliest = cooling.map(|member| member.0).min_by_key(|origin| origin.time);
        let gain = |((kind, entity), members): (_, Vec<(Baseline, Option<f64>, GainTotal)>)| {
            let count = members.len() as f64;
            Some(Gain {
                kind,
                entity: state.name_of(entity).into(),
                targets: members.len(),
                since: members.iter().map(|member| member.0.time).min()?,
                from: members.iter().map(|member| member.0.value).sum::<f64>() / count,
                to: members.iter().map(|member| member.1).sum::<Option<f64>>().map(|sum| sum / count),
                total: GainTotal::of(members.iter().map(|member| member.2))?,
            })
        };
        let changes: Vec<_> = groups.into_iter().filter_map(gain).collect();
        let total = |is_cooling| {
            GainTotal::of(
                changes
                    .iter()
                    .filter(move |each| each.kind.is_cooling() == is_cooling)
                    .map(|each| each.total),
            )
        };
        let measured_watts = earliest.and_then(|origin| self.overhead.saving(origin.cooling_share));
        Gains {
            computing: total(false),
            cooling: total(true).map(|total| GainTotal { measured_watts, ..total }),
            changes,
        }
    }
}

/// Where a lowered cap holds a GPU back, all of the cut counts as lost.
fn drawn_beyond(state: &State, gpu: GpuId, former_cap: f64, cap: Option<f64>) -> Option<f64> {
    let (draw, cap) = (state.steady_power(gpu)?, cap?);
    Some(if cap < former_cap && draw >= PINNED_DRAW * cap {
        cap - former_cap
    } else {
        (draw.min(cap) - former_cap).max(0.0)
    })
}
