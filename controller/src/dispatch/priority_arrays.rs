//! Decides when a BACnet setpoint is handed back to the building system. A value at our priority would otherwise stay in
//! force for ever.

use std::collections::BTreeMap;

use unstrand_model::entity::Entity;
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent};
use unstrand_model::message::{Command, Priorities};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Route;

use super::actuator::Actuator;
use super::order_book::OrderBook;
use super::point::{PendingRelinquish, Point};
use super::writes::Writes;
use crate::state::State;

const REPEAT_INTERVAL: Span = Span::seconds(3);
/// After a start, a value of an earlier run waits this long for the dew point and the leak detectors to report.
const SENSOR_WAIT: Span = Span::seconds(30);

/// Marks the values that an earlier run may have left. After a reload, a value that the journal explains is still ours.
pub(super) fn mark_leftovers(writes: &mut Writes, was_interrupted: bool) {
    writes.points.update_active(|point| {
        point.slot.is_leftover = was_interrupted || !point.record.is_ours || point.record.is_yielded
    });
}

/// Takes in what the devices show, and begins to relinquish where that is due.
pub(super) fn update(
    state: &State,
    orders: &OrderBook,
    reported: &BTreeMap<SignalId, Priorities>,
    started: Time,
    writes: &mut Writes,
) {
    let setpoints = state.site().loop_ids().flat_map(|id| writes.points.of_loop(id));
    for index in Vec::from_iter(setpoints.filter(|&index| writes.points[index].route == Route::PriorityArray))
    {
        let point = &mut writes.points[index];
        point.slot.shown = reported.get(&point.signal()).copied().or(point.slot.shown);
        let Some(shown) = point.slot.shown else { continue };
        let (must_keep, is_filled) = (must_keep_our_value(state, point, shown), shown.ours.is_some());
        let slot = &mut point.slot;
        slot.is_leftover = shown.outranked_at.is_some()
            || (slot.is_leftover && is_filled && (point.record.is_yielded || !must_keep));
        // Once begun, it goes on until the device shows our priority empty, even if its reason has passed.
        slot.relinquishing.take_if(|pending| shown.time >= pending.since && !is_filled);
        if must_keep && slot.relinquishing.take().is_some() {
            (point.record.is_ours, point.is_dirty) = (true, true);
        }
        let why = reason_to_relinquish(state, orders, point, shown).filter(|_| !must_keep);
        point.slot.must_keep_our_value = must_keep;
        point.slot.must_stay_empty = why.is_some() || point.slot.relinquishing.is_some();

        let may_be_filled =
            is_filled || point.pending.is_some() || point.record.last_write > Some(shown.time);
        let waits =
            point.slot.is_leftover && state.now() - started < SENSOR_WAIT && lacks_sensor(state, point);
        let is_due = may_be_filled && !waits && point.slot.relinquishing.is_none();
        if let Some(priority) = shown.outranked_at.filter(|_| !point.record.is_yielded) {
            yield_to(state, priority, index, writes);
        }
        if let Some(why) = why.filter(|_| is_due) {
            let point = &mut writes.points[index];
            let in_force =
                if shown.outranked_at.is_some() { point.last_value(state) } else { shown.without_ours };
            let entry = point.audit_entry(state, AuditEvent::Relinquished, in_force, Actor::Unstrand, why);
            let from = shown.ours.filter(|ours| ours.is_finite()).or(entry.from);
            writes.journal.add(AuditEntry { from, ..entry });
            (point.record.is_ours, point.record.origin, point.failure) = (false, None, None);
            point.settle(point.record.known);
            point.slot.relinquishing =
                Some(PendingRelinquish { since: state.now(), last_sent: Time::LONG_AGO });
        }
    }
}

fn reason_to_relinquish(
    state: &State,
    orders: &OrderBook,
    point: &Point,
    shown: Priorities,
) -> Option<&'static str> {
    let target = point.target();
    if shown.outranked_at.is_some() {
        Some("a higher priority is in force")
    } else if orders.stops(target) {
        orders.release_reason(target).or(Some("ordered by `unstrand stop`"))
    } else if state.hold_on(target).is_some() {
        Some("its loop is on hold")
    } else if point.slot.is_leftover && point.record.is_yielded {
        Some("someone else has taken it over")
    } else {
        point.slot.is_leftover.then_some("an earlier run left a value at our priority")
    }
}

fn yield_to(state: &State, priority: u8, index: usize, writes: &mut Writes) {
    let point = &mut writes.points[index];
    (point.record.is_yielded, point.record.origin) = (true, None);
    let value = point.last_value(state);
    if let Some(value) = value {
        let why = format!(
            "priority {priority} outranks ours; unstrand leaves it alone until `unstrand resume` names its loop"
        );
        writes.audit(state, index, AuditEvent::Overridden, value, Actor::SomeoneElse, &why);
    }
    writes.points[index].settle(value);
}

/// Whether the building system's own value would let water condense, or would feed a leak.
fn must_keep_our_value(state: &State, point: &Point, shown: Priorities) -> bool {
    let own = shown.without_ours.or(point.range.safe);
    match point.actuator {
        Actuator::SupplyTemp(id) => {
            state.site()[id].can_condense() && state.dew_floor().is_some_and(|floor| own < Some(floor.0))
        }
        Actuator::Flow(id) | Actuator::PumpPressure(id) => {
            state.leak_on(id).is_some() && own > shown.ours.or(point.last_value(state))
        }
        Actuator::GpuCap(_) => false,
    }
}

/// Whether a sensor that [`must_keep_our_value`] rests on has no reading.
fn lacks_sensor(state: &State, point: &Point) -> bool {
    let site = state.site();
    match point.actuator {
        Actuator::SupplyTemp(id) => {
            site[id].can_condense() && state.is_silent(Signal::DewPoint.of(Entity::Site))
        }
        Actuator::Flow(id) | Actuator::PumpPressure(id) => {
            site.with_dependants(id.into()).into_iter().any(|entity| state.is_silent(Signal::Leak.of(entity)))
        }
        Actuator::GpuCap(_) => false,
    }
}

/// Sends each relinquish, and repeats it until the device shows our priority empty.
pub(super) fn send(now: Time, writes: &mut Writes, send: &mut dyn FnMut(Command)) {
    writes.points.update_active(|point| {
        let signal = point.signal();
        if let Some(pending) =
            point.slot.relinquishing.as_mut().filter(|pending| now - pending.last_sent >= REPEAT_INTERVAL)
        {
            pending.last_sent = now;
            send(Command::Relinquish { point: signal });
        }
    });
}
