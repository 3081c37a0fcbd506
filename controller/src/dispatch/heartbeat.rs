//! Sends a heartbeat to each loop's local controller, which falls back to its safe setpoints when the
//! heartbeat stops.

use std::collections::BTreeMap;

use unstrand_model::entity::LoopId;
use unstrand_model::message::Command;
use unstrand_model::signal::Signal;
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Wiring;

use super::points::Points;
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

pub(super) struct Heartbeats(BTreeMap<LoopId, Heartbeat>);

struct Heartbeat {
    count: u16,
    sent: Time,
    /// The last value read back, and when that value last changed.
    seen: (Option<f64>, Time),
    lapsed: Time,
}

impl Heartbeats {
    /// Creates a heartbeat for each loop that has both a setpoint that we write and a writable heartbeat
    /// point.
    pub fn new(points: &Points, wiring: &Wiring, now: Time) -> Self {
        let loops = points.iter().filter_map(|point| point.actuator.cooling_loop());
        let beating = loops.filter(|&id| wiring.route(Signal::Heartbeat.of(id)).is_some());
        Self(
            beating
                .map(|id| (id, Heartbeat { count: 0, sent: Time::LONG_AGO, seen: (None, now), lapsed: now }))
                .collect(),
        )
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

    pub fn send(&mut self, state: &State, is_stopped: bool, send: &mut dyn FnMut(Command)) {
        let now = state.now();
        for (&id, beat) in &mut self.0 {
            // Without our heartbeat the plant returns to its safe supply temperature. If that is too cold for
            // the dew point, the heartbeat continues even during a stop or a hold.
            let cooling = &state.site()[id];
            let would_condense = cooling.can_condense()
                && cooling.supply_temp.safe.zip(state.dew_floor()).is_some_and(|(safe, floor)| safe < floor);
            let is_in_control = (!is_stopped && state.hold_on(id).is_none()) || would_condense;
            let point = Signal::Heartbeat.of(id);
            let value = state.value(point);
            if !is_in_control || now - beat.seen.1 > LAPSE_TIMEOUT {
                beat.lapsed = now;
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
