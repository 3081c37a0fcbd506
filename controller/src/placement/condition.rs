//! A node's condition, independent of the job, and the share of a GPU's work that this condition is expected
//! to lose.

use unstrand_model::entity::{Entity, FeedId, NodeId};
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind::Placement;

use crate::plan::{NEUTRAL_SCORE, Plan};
use crate::state::State;

/// A thermal margin larger than this, in kelvin, gives no further benefit.
const AMPLE_MARGIN: f64 = 10.0;
/// The loss when no thermal or power margin is left. It also applies when the margin is unknown, so such a
/// node ranks below a known good node and above a known bad one.
const LOSS_AT_LIMIT: f64 = 0.02;
/// Each kelvin past the temperature limit costs about this share of a GPU's power.
const LOSS_PER_KELVIN: f64 = 0.02;
/// A feed causes no loss while at least this share of its limit stays free.
const AMPLE_HEADROOM: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Condition {
    pub closure: Option<ClosedReason>,
    /// The lowest score that policies give the node or its rack.
    pub score: f64,
    /// What one of its GPUs adds to its feeds when it goes from idle to its cap.
    pub watts_per_gpu: Option<f64>,
}

/// Why a node may take no work at all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClosedReason {
    Alarm(Entity),
    Hold(Entity),
    /// The scheduler has drained the node.
    Drained,
}

/// What a feed can still take, with a redundant partner lost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Headroom {
    pub watts: f64,
    limit: f64,
}

/// Why the node may take no work, or `None` if it may take work.
fn closure(state: &State, node: NodeId) -> Option<ClosedReason> {
    let rack = state.site()[node].rack;
    let sources = [Some(rack.into()), state.site()[rack].gpu_loop().map(Entity::from)];
    let alarm = sources.into_iter().flatten().find(|&source| state.has_alarm(source));
    // A hold on a feed or a loop limits its nodes, but does not close them to work.
    let hold = state.hold_on(node).filter(|held| matches!(held, Entity::Rack(_) | Entity::Node(_)));
    let is_drained = state.value(Signal::Drained.of(node)).is_some_and(|flag| flag != 0.0);
    alarm
        .map(ClosedReason::Alarm)
        .or(hold.map(ClosedReason::Hold))
        .or(is_drained.then_some(ClosedReason::Drained))
}

impl Condition {
    pub(super) const UNKNOWN: Self = Self { closure: None, score: NEUTRAL_SCORE, watts_per_gpu: None };

    pub(crate) fn of(state: &State, plan: &Plan, id: NodeId) -> Self {
        let scores = [plan.planned(Placement, id), plan.planned(Placement, state.site()[id].rack)];
        Self {
            closure: closure(state, id),
            score: scores.into_iter().flatten().reduce(f64::min).unwrap_or(NEUTRAL_SCORE),
            watts_per_gpu: watts_per_gpu(state, id),
        }
    }

    /// Negative where policies prefer the node.
    pub(crate) fn policy_loss(self) -> f64 {
        NEUTRAL_SCORE - self.score
    }
}

/// An upper estimate. A GPU's share of the node's overhead counts in full, and a GPU without a power reading
/// is assumed to draw nothing yet.
fn watts_per_gpu(state: &State, id: NodeId) -> Option<f64> {
    let node = &state.site()[id];
    let rise = |&gpu: &_| Some(state.worst_cap(gpu)?.0 - state.value(Signal::Power.of(gpu)).unwrap_or(0.0));
    let most = node.gpus.iter().try_fold(0.0, |most: f64, gpu| Some(most.max(rise(gpu)?)))?;
    Some(most + node.overhead.map_or(0.0, |overhead| overhead.0 / node.gpus.len().max(1) as f64))
}

impl Headroom {
    /// A feed's headroom. A meter that fails the cross-checks is trusted only if it shows an overload.
    pub fn of(state: &State, feed: FeedId) -> Option<Self> {
        // Only meters that pass the cross-checks give `spare`.
        let is_doubted = state.value(Signal::Spare.of(feed)).is_none();
        let watts = state.value(Signal::Headroom.of(feed)).filter(|&watts| !is_doubted || watts < 0.0)?;
        Some(Self { watts, limit: state.site()[feed].limit.0 })
    }

    pub fn less(self, watts: f64) -> Self {
        Self { watts: self.watts - watts, ..self }
    }
}

/// The share of a GPU's work that is lost to heat. `margin` is how far below its limit the GPU would run at
/// its cap, in kelvin.
pub(crate) fn heat_loss(margin: Option<f64>) -> f64 {
    match margin {
        None => LOSS_AT_LIMIT,
        Some(margin) if margin >= 0.0 => LOSS_AT_LIMIT * (1.0 - margin / AMPLE_MARGIN).max(0.0),
        Some(margin) => (LOSS_AT_LIMIT - LOSS_PER_KELVIN * margin).min(1.0),
    }
}

/// The share of work that is lost on the tightest of the feeds that would carry `watts` more. Power that a
/// feed cannot carry must be removed by capping.
pub(crate) fn power_loss(feeds: impl Iterator<Item = Option<Headroom>>, watts: Option<f64>) -> f64 {
    let loss = |headroom: Option<Headroom>| match headroom.zip(watts) {
        Some((headroom, watts)) if headroom.watts >= watts => {
            LOSS_AT_LIMIT * (1.0 - (headroom.watts - watts) / (AMPLE_HEADROOM * headroom.limit)).max(0.0)
        }
        Some((headroom, watts)) => LOSS_AT_LIMIT + ((watts - headroom.watts) / watts).min(1.0),
        None if headroom.is_some_and(|headroom| headroom.watts < 0.0) => LOSS_AT_LIMIT + 1.0,
        None => LOSS_AT_LIMIT,
    };
    feeds.map(loss).reduce(f64::max).unwrap_or(LOSS_AT_LIMIT)
}
