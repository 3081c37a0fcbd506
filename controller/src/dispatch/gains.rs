//! The expected and the measured gains of our changes that are in force. These field names are stored and
//! public: add, but never rename.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, GpuId};
use unstrand_model::journal::Baseline;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;

use super::actuator::Actuator;
use super::point::Point;
use super::points::Points;
use crate::plan::Move;
use crate::state::State;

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

/// Moving averages of the site's cooling power and IT power, kept while both readings are good.
#[derive(Default)]
pub(super) struct CoolingOverhead(Option<(Time, [f64; 2])>);

impl CoolingOverhead {
    pub fn update(&mut self, state: &State) {
        let read = |signal: Signal| state.value(signal.of(Entity::Site));
        self.0 = read(Signal::CoolingPower).zip(read(Signal::ItPower)).map(|(cooling, it)| {
            let (time, [was_cooling, was_it]) = self.0.unwrap_or((state.now(), [cooling, it]));
            let weight = ((state.now() - time).as_seconds() / AVERAGING_SECONDS).min(1.0);
            (state.now(), [was_cooling + weight * (cooling - was_cooling), was_it + weight * (it - was_it)])
        });
    }

    /// Records the point's state before our first write to it. Call this before every write, and pass `step`
    /// for a relaxing write.
    pub fn set_baseline(&self, state: &State, point: &mut Point, step: Option<&Move>) {
        let Some(value) = point.present(state) else { return };
        let new = Baseline { time: state.now(), value, watts_per_unit: None, cooling_share: self.share() };
        let baseline = point.record.origin.get_or_insert(new);
        let estimate = step.and_then(|step| Some(step.proposal.gain? / (step.proposal.value? - value)));
        baseline.watts_per_unit = baseline.watts_per_unit.or(estimate.filter(|watts| watts.is_finite()));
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

/// Clears the baseline of each point that has returned to its baseline value.
pub(super) fn clear_baselines(state: &State, points: &mut Points) {
    points.update_active(|point| {
        let Some(baseline) = point.record.origin.filter(|_| point.pending.is_none()) else { return };
        if point.present(state).is_some_and(|value| point.is_same(baseline.value, value)) {
            (point.record.origin, point.is_dirty) = (None, true);
        }
    });
}

impl Gains {
    pub(super) fn new(state: &State, points: &Points, overhead: &CoolingOverhead) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (point, baseline) in points.iter().filter_map(|point| Some((point, point.record.origin?))) {
            let present = point.present(state);
            let change = present.map(|value| value - baseline.value);
            let (entity, expected_watts, measured_watts) = match point.actuator {
                Actuator::GpuCap(gpu) => (
                    state.site().rack_of(gpu).into(),
                    change,
                    drawn_beyond(state, gpu, baseline.value, present),
                ),
                Actuator::SupplyTemp(id) | Actuator::Flow(id) | Actuator::PumpPressure(id) => (
                    id.into(),
                    change.zip(baseline.watts_per_unit).map(|(change, watts)| change * watts),
                    None,
                ),
            };
            groups.entry((point.kind(), entity)).or_default().push((
                baseline,
                present,
                GainTotal { expected_watts, measured_watts },
            ));
        }
        let cooling = groups.iter().filter(|(key, _)| key.0.is_cooling()).flat_map(|(_, members)| members);
        let earliest = cooling.map(|member| member.0).min_by_key(|baseline| baseline.time);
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
        let measured_watts = earliest.and_then(|baseline| overhead.saving(baseline.cooling_share));
        Gains {
            computing: total(false),
            cooling: total(true).map(|total| GainTotal { measured_watts, ..total }),
            changes,
        }
    }
}

/// How much more a GPU draws than its former cap allowed. If a lowered cap is limiting the GPU, the whole
/// reduction counts as a loss.
fn drawn_beyond(state: &State, gpu: GpuId, former_cap: f64, cap: Option<f64>) -> Option<f64> {
    let (draw, cap) = (state.steady_power(gpu)?, cap?);
    Some(if cap < former_cap && state.is_held_by_cap(gpu)? {
        cap - former_cap
    } else {
        (draw.min(cap) - former_cap).max(0.0)
    })
}
