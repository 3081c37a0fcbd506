//! Updates the [`Actuation`], which tells the solvers and the guard which actuators they can rely on.

use unstrand_model::entity::GpuId;

use super::actuator::Actuator;
use super::agent_links::AgentLinks;
use super::heartbeat::Heartbeats;
use super::order_book::OrderBook;
use super::points::Points;
use super::writes::{MAX_REPEAT_INTERVAL, Writes};
use crate::actuation::{Actuation, CapStatus, SetpointStatus};
use crate::solve::dead_band;
use crate::state::State;

pub(super) fn update_points(
    actuation: &mut Actuation,
    state: &State,
    orders: &OrderBook,
    points: &mut Points,
    agents: &AgentLinks,
    heartbeats: &Heartbeats,
) {
    (actuation.can_write, actuation.is_stopped) = (!points.is_empty(), orders.is_stopped());
    actuation.released.clone_from(&orders.released);
    actuation.hold_limits = orders.hold_limits(state.site(), state.now());
    actuation.setpoints.clear();
    // A report that may be an old one says nothing of the present cap.
    let unproven_cap = |gpu: GpuId| {
        let is_unproven = agents.is_unproven(state.site()[gpu].node, state.now());
        is_unproven.then(|| state.highest_cap(gpu)).flatten().map(|cap| cap.0)
    };
    for agent in &points.agents {
        let is_stuck = agents.fault(state, agent.node, orders.epoch()).is_some();
        let idle = agent.indices.clone().filter_map(|index| points.idle(index));
        for (gpu, _) in idle {
            actuation.caps[gpu.index()] =
                CapStatus { is_writable: true, is_stuck, unconfirmed: unproven_cap(gpu) };
        }
    }
    points.update_active(|point| {
        // A failure that has not come back for a while no longer raises an alert.
        point
            .failure
            .take_if(|_| point.pending.is_none() && point.retry_at + MAX_REPEAT_INTERVAL <= state.now());
        match point.actuator {
            Actuator::GpuCap(gpu) => {
                let is_stuck = agents.is_stuck(state, point, orders.epoch());
                let unconfirmed = unproven_cap(gpu).or(point.record.unconfirmed);
                actuation.caps[gpu.index()] =
                    CapStatus { is_writable: !point.is_implausible, is_stuck, unconfirmed };
            }
            Actuator::SupplyTemp(id) | Actuator::Flow(id) | Actuator::PumpPressure(id) => {
                let status =
                    SetpointStatus { is_ours: point.record.is_ours, has_heartbeat: heartbeats.has(id) };
                actuation.setpoints.extend(point.is_controlled().then_some(((point.kind(), id), status)));
            }
        }
    });
}

/// Keeps a value in `to_restore` until the device holds it again, someone overrides it, or an operator stops
/// or holds its target.
pub(super) fn update_values_to_restore(
    actuation: &mut Actuation,
    state: &State,
    orders: &OrderBook,
    writes: &mut Writes,
) {
    for (target, value) in writes.to_restore.drain(..) {
        actuation.to_restore.entry(target).or_insert(value);
    }
    actuation.to_restore.retain(|&(kind, target), &mut value| {
        let Some(index) = writes.points.index_of((kind, target)) else { return false };
        let point = &mut writes.points[index];
        let is_restored = point.pending.is_none()
            && point.present(state).is_some_and(|present| (present - value).abs() < dead_band(kind, value));
        // The restored value belongs to the operator, so it no longer counts as ours.
        point.is_dirty |= is_restored;
        point.record.is_ours &= !is_restored;
        !(is_restored || point.record.is_yielded || orders.stops(target) || state.hold_on(target).is_some())
    });
}
