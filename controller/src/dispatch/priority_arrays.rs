//! Decides when a BACnet setpoint is handed back to the building system. A value at our priority would otherwise stay in
//! force for ever.

use std::collections::BTreeMap;

use unstrand_model::journal::{Actor, AuditEvent};
use unstrand_model::message::{Command, Priorities};
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Route;

use super::actuator::Actuator;
use super::order_book::OrderBook;
use super::point::Point;
use super::writes::Writes;
use crate::state::State;

const REPEAT_INTERVAL: Span = Span::seconds(3);

/// Marks the values that an earlier run may have left. After a reload, a value that the journal explains is still ours.
pub(super) fn mark_leftovers(writes: &mut Writes, was_interrupted: bool) {
    writes.points.update_active(|point| point.slot.is_leftover = was_interrupted || !point.record.is_ours);
}

/// Takes in what the devices show, and begins to relinquish where that is due.
pub(super) fn update(
    state: &State,
    orders: &OrderBook,
    reported: &BTreeMap<SignalId, Priorities>,
    writes: &mut Writes,
) {
    let setpoints = state.site().loop_ids().flat_map(|id| writes.points.of_loop(id));
    for index in Vec::from_iter(setpoints.filter(|&index| writes.points[index].route == Route::PriorityArray))
    {
        let point = &mut writes.points[index];
        point.slot.shown = reported.get(&point.signal()).copied().or(point.slot.shown);
        let Some(shown) = point.slot.shown else { continue };
        let is_needed = is_needed(state, point, shown.without_ours);
        let is_stopped = orders.stops(point.target());
        let may_be_filled = shown.is_ours_filled
            || point.pending.is_some()
            || point.record.last_write.is_some_and(|written| written > shown.time);

        let slot = &mut point.slot;
        slot.is_leftover &= shown.is_ours_filled && !is_needed;
        let why = match shown.outranked_at {
            _ if is_needed => None,
            Some(_) => Some("a higher priority is in force"),
            None if is_stopped => {
                orders.release_reason(point.target()).or(Some("ordered by `unstrand stop`"))
            }
            None => point.slot.is_leftover.then_some("an earlier run left a value at our priority"),
        };
        let slot = &mut point.slot;
        (slot.is_needed, slot.must_stay_empty) = (is_needed, why.is_some());
        slot.relinquishing
            .take_if(|&mut (since, _)| why.is_none() || (shown.time >= since && !shown.is_ours_filled));
        let is_due = why.filter(|_| may_be_filled && slot.relinquishing.is_none());

        if let Some(priority) = shown.outranked_at.filter(|_| !point.record.is_yielded) {
            let why = format!(
                "priority {priority} outranks ours; unstrand leaves it alone until `unstrand resume` names its loop"
            );
            let value = point.last_value(state);
            (point.record.is_yielded, point.record.origin) = (true, None);
            value.into_iter().for_each(|value| {
                writes.audit(state, index, AuditEvent::Overridden, value, Actor::SomeoneElse, &why);
            });
            writes.points[index].settle(value);
        }
        if let Some(why) = is_due {
            let own = shown.without_ours.or(writes.points[index].range.safe);
            own.into_iter().for_each(|own| {
                writes.audit(state, index, AuditEvent::Relinquished, own, Actor::Unstrand, why)
            });
            let point = &mut writes.points[index];
            (point.record.is_ours, point.record.origin, point.failure) = (false, None, None);
            point.settle(point.record.known);
            point.slot.relinquishing = Some((state.now(), Time::LONG_AGO));
        }
    }
}

/// Whether the building system's own value would let water condense, or would feed a leak.
fn is_needed(state: &State, point: &Point, without_ours: Option<f64>) -> bool {
    let own = without_ours.or(point.range.safe);
    match point.actuator {
        Actuator::SupplyTemp(id) => {
            state.site()[id].can_condense() && state.dew_floor().is_some_and(|floor| own < Some(floor.0))
        }
        Actuator::Flow(id) | Actuator::PumpPressure(id) => {
            state.leak_on(id).is_some() && own > point.last_value(state)
        }
        Actuator::GpuCap(_) => false,
    }
}

/// Sends each relinquish, and repeats it until the device shows our priority empty.
pub(super) fn send(now: Time, writes: &mut Writes, send: &mut dyn FnMut(Command)) {
    writes.points.update_active(|point| {
        let signal = point.signal();
        if let Some((_, sent)) =
            point.slot.relinquishing.as_mut().filter(|times| now - times.1 >= REPEAT_INTERVAL)
        {
            *sent = now;
            send(Command::Relinquish { point: signal });
        }
    });
}
