//! The expected and the measured gains of our changes that are in force. These field names are stored and
//! public: add, but never rename.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_model::entity::GpuId;
use unstrand_model::journal::Baseline;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;

use super::actuator::Actuator;
use super::ledger::undo_cooling;
use super::point::Point;
use super::points::Points;
use crate::plan::Move;
use crate::state::State;
use crate::state::estimates::Changes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gains {
    /// Expected: what the caps have risen by. Measured: what the GPUs now draw beyond their former caps.
    pub computing: Option<GainTotal>,
    /// Expected: the policies' estimates. Measured: what the cooling meter has shown, at the present load and weather.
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

/// Records the point's state before our first write to it. Call this before every write, and pass `step` for a relaxing
/// write.
pub(super) fn set_baseline(state: &State, point: &mut Point, step: Option<&Move>) {
    let Some(value) = point.present(state) else { return };
    let baseline =
        point.record.origin.get_or_insert(Baseline { time: state.now(), value, watts_per_unit: None });
    let by_policy = step.filter(|step| !step.proposal.is_tuned);
    let estimate = by_policy.and_then(|step| Some(step.proposal.gain? / (step.proposal.value? - value)));
    baseline.watts_per_unit = baseline.watts_per_unit.or(estimate.filter(|watts| watts.is_finite()));
}

/// What our changes save in the cooling plant now, once the meter has shown it.
fn cooling_saved(state: &State, points: &Points) -> Option<f64> {
    let model = state.metered_powers().and(state.cooling_model())?;
    let undoing = model.savings()(&model.undone(&undo_cooling(state, points)?, Changes::All));
    undoing.range().measured.then_some(0.0 - undoing.mean)
}

impl GainTotal {
    fn of(parts: impl Iterator<Item = Self> + Clone) -> Option<Self> {
        parts.clone().next().map(|_| Self {
            expected_watts: parts.clone().map(|part| part.expected_watts).sum(),
            measured_watts: parts.map(|part| part.measured_watts).sum(),
        })
    }
}

/// Clears the baseline of each point that has returned to its baseline value, or that someone else has set.
pub(super) fn clear_baselines(state: &State, points: &mut Points) {
    points.update_active(|point| {
        let Some(baseline) = point.record.origin.filter(|_| point.pending.is_none()) else { return };
        if point.record.is_yielded
            || point.present(state).is_some_and(|value| point.is_same(baseline.value, value))
        {
            (point.record.origin, point.is_dirty) = (None, true);
        }
    });
}

impl Gains {
    pub(super) fn new(state: &State, points: &Points) -> Self {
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
        Gains {
            computing: total(false),
            cooling: total(true)
                .map(|total| GainTotal { measured_watts: cooling_saved(state, points), ..total }),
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
