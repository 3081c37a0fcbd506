//! Sends a heartbeat to each loop's local controller, which falls back to its safe setpoints when the
//! heartbeat stops.

use std::collections::BTreeMap;

use unstrand_model::entity::LoopId;
use unstrand_model::message::Command;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Wiring;

use super::order_book::OrderBook;
use super::point::Point;
use super::points::Points;
use super::protection::is_ordered_to_safe;
use crate::state::State;

const INTERVAL: Span = Span::seconds(5);
/// The heartbeat counts from 1 to this value, which fits any register and is not a marker for "not
/// available".
const MAX_COUNT: u16 = 9999;
/// A beat that has not been read back for this long may have been missed.
const LAPSE_TIMEOUT: Span = Span::seconds(20);
/// No read-back for this long raises an alert. A building system may publish a value only every 100 s.
const ALERT_AFTER: Span = Span::minutes(3);
/// The time from a lapse until the plant's fall-back shows in a reading.
const FALLBACK_DELAY: Span = Span::seconds(10);

/// A count that is read back this far from ours is another controller's. Each controller starts at a count of its own.
const FOREIGN_DISTANCE: u16 = 100;
/// A controller that has seen another's heartbeat stays away from the loop until that has been still for this long.
const RIVAL_TIMEOUT: Span = Span::minutes(1);

pub(super) struct Heartbeats(BTreeMap<LoopId, Heartbeat>);

struct Heartbeat {
    count: u16,
    sent: Time,
    /// The last value read back, and when that value last changed.
    seen: (Option<f64>, Time),
    /// When one of our beats was last read back. Until the first, the plant's watchdog may be about to run out.
    answered: Time,
    lapsed: Time,
    /// When the value last changed to a foreign count, and the time before that.
    foreign: [Time; 2],
}

impl Heartbeats {
    /// Creates a heartbeat for each loop that has both a setpoint that we write and a writable heartbeat
    /// point.
    pub fn new(points: &Points, wiring: &Wiring, epoch: u64, now: Time) -> Self {
        let loops = points.iter().filter_map(|point| point.actuator.cooling_loop());
        let beating = loops.filter(|&id| wiring.route(Signal::Heartbeat.of(id)).is_some());
        // The prime factor sets controllers with adjacent epochs far apart.
        let count = (epoch.wrapping_mul(3571) % u64::from(MAX_COUNT)) as u16;
        let new = || Heartbeat {
            count,
            sent: Time::LONG_AGO,
            seen: (None, now),
            answered: Time::LONG_AGO,
            lapsed: now,
            foreign: [Time::LONG_AGO; 2],
        };
        Self(beating.map(|id| (id, new())).collect())
    }

    /// Whether another controller is sending heartbeats to the loop. One foreign count may be a predecessor's last.
    pub fn has_rival(&self, id: LoopId, now: Time) -> bool {
        self.0.get(&id).is_some_and(|beat| now - beat.foreign[1] < RIVAL_TIMEOUT)
    }

    pub fn has(&self, id: LoopId) -> bool {
        self.0.contains_key(&id)
    }

    /// Whether the plant may have missed beats recently enough for its fall-back to show after `since`.
    pub fn has_lapsed(&self, id: LoopId, since: Time) -> bool {
        self.0.get(&id).is_some_and(|beat| since - beat.lapsed < FALLBACK_DELAY)
    }

    /// The loops whose heartbeat is being sent but is not read back.
    pub fn unanswered(&self, now: Time) -> impl Iterator<Item = LoopId> {
        self.0
            .iter()
            .filter(move |(_, beat)| beat.sent - beat.seen.1 > ALERT_AFTER && now - beat.sent < LAPSE_TIMEOUT)
            .map(|(&id, _)| id)
    }

    pub fn send(
        &mut self,
        state: &State,
        points: &Points,
        orders: &OrderBook,
        send: &mut dyn FnMut(Command),
    ) {
        let now = state.now();
        for (&id, beat) in &mut self.0 {
            let is_in_control = should_beat(state, points, orders, id);
            let point = Signal::Heartbeat.of(id);
            let value = state.value(point);
            let is_foreign = |value: f64| {
                let distance = (value as u16).abs_diff(beat.count);
                (1.0..=MAX_COUNT.into()).contains(&value)
                    && distance.min(MAX_COUNT - distance) > FOREIGN_DISTANCE
            };
            if !is_in_control || now - beat.answered > LAPSE_TIMEOUT {
                beat.lapsed = now;
            }
            match value.filter(|&value| beat.seen.0.is_some_and(|seen| seen != value)) {
                Some(value) if is_foreign(value) => beat.foreign = [now, beat.foreign[0]],
                Some(_) => beat.answered = now,
                None => {}
            }
            if !is_in_control || (value.is_some() && value != beat.seen.0) {
                beat.seen = (value, now);
            }
            if is_in_control && now - beat.sent >= Span(INTERVAL.0 - 100).min(state.site().tick) {
                (beat.count, beat.sent) = (beat.count % MAX_COUNT + 1, now);
                send(Command::Set { point, value: beat.count.into() });
            }
        }
    }
}

/// Without our heartbeat the plant returns to its safe values. So the heartbeat stops where that is the better state, and
/// goes on, even during a stop, where it is the worse one.
fn should_beat(state: &State, points: &Points, orders: &OrderBook, id: LoopId) -> bool {
    let (cooling, setpoints) = (&state.site()[id], || points.of_loop(id).map(|index| &points[index]));
    let would_condense = cooling.can_condense()
        && cooling.supply_temp.safe.zip(state.dew_floor()).is_some_and(|(safe, floor)| safe < floor);
    let would_feed_leak = state.leak_on(id).is_some()
        && setpoints().any(|point| point.kind() == ActionKind::Flow && point.is_loosened(state));
    // A setpoint that cannot be trusted may be colder still, which only the measurement tells.
    let is_measured_colder = setpoints().any(|point| point.is_implausible)
        && state.value(Signal::SupplyTemp.of(id)) < cooling.supply_temp.to_f64().safe;
    let is_stuck_too_cold = cooling.can_condense()
        && setpoints()
            .filter(|point| point.kind() == ActionKind::SupplyTemp && point.has_failed(state.now()))
            .any(|point| {
                let needed = point.range.safe.zip(state.dew_floor()).map(|(safe, floor)| safe.min(floor.0));
                point.last_value(state).zip(needed).is_some_and(|(value, needed)| value < needed)
            });
    let must_keep_our_value = setpoints().any(|point| {
        point.slot.must_keep_our_value && point.slot.shown.is_some_and(|shown| shown.ours.is_some())
    });
    if ((would_condense || must_keep_our_value) && !is_measured_colder && !is_stuck_too_cold)
        || would_feed_leak
    {
        return true;
    }
    let has_loosened = setpoints().any(|point| point.record.is_ours && point.is_loosened(state));
    if is_stuck_too_cold
        || setpoints().any(|point| {
            point.is_implausible
                || point.has_rival
                || point.slot.is_stuck()
                || (point.has_failed(state.now()) && has_loosened)
        })
    {
        return false;
    }
    let has_extra_margin = |point: &Point| {
        point
            .range
            .safe
            .zip(point.last_value(state))
            .is_some_and(|(safe, value)| point.is_looser(safe, value))
    };
    !is_ordered_to_safe(state, orders, id.into()) || setpoints().any(has_extra_margin)
}
