//! Tells each loop's own controller that we are in control, so that it falls back once we are not.

use std::collections::BTreeMap;

use unstrand_model::entity::LoopId;
use unstrand_model::message::Command;
use unstrand_model::signal::Signal;
use unstrand_model::time::{Span, Time};

use crate::state::State;

const EVERY: Span = Span::seconds(5);
/// It counts from 1 to this, which fits any register and is no mark for "not available".
const MAX_COUNT: u16 = 9999;
/// A beat that has not been read back for this long may have been missed.
const LAPSE: Span = Span::seconds(20);
/// A building system may publish a value only every 100 s.
const UNANSWERED: Span = Span::minutes(3);
/// From a lapse until its effect could be read.
const FALLING_BACK: Span = Span::seconds(10);

pub(super) struct Heartbeats(BTreeMap<LoopId, Heartbeat>);

struct Heartbeat {
    count: u16,
    sent: Time,
    /// The last value read back, and when it was new.
    seen: (Option<f64>, Time),
    lapsed: Time,
}

impl Heartbeats {
    pub fn new(loops: impl Iterator<Item = LoopId>, now: Time) -> Self {
        Self(
            loops
                .map(|id| (id, Heartbeat { count: 0, sent: Time::LONG_AGO, seen: (None, now), lapsed: now }))
                .collect(),
        )
    }

    pub fn has(&self, id: LoopId) -> bool {
        self.0.contains_key(&id)
    }

    /// Whether the plant may have missed beats, in time to fall back after `since`.
    pub fn has_lapsed(&self, id: LoopId, since: Time) -> bool {
        self.0.get(&id).is_some_and(|beat| since - beat.lapsed < FALLING_BACK)
    }

    /// The loops that are sent beats, and show none.
    pub fn unanswered(&self, now: Time) -> impl Iterator<Item = LoopId> {
        self.0
            .iter()
            .filter(move |(_, beat)| beat.sent - beat.seen.1 > UNANSWERED && now - beat.sent < LAPSE)
            .map(|(&id, _)| id)
    }

    pub fn beat(
        &mut self,
        state: &State,
        is_in_control: impl Fn(LoopId) -> bool,
        send: &mut impl FnMut(Command),
    ) {
        let now = state.now();
        for (&id, beat) in &mut self.0 {
            let (point, is_in_control) = (Signal::Heartbeat.of(id), is_in_control(id));
            let value = state.value(point);
            if !is_in_control || now - beat.seen.1 > LAPSE {
                beat.lapsed = now;
            }
            if !is_in_control || (value.is_some() && value != beat.seen.0) {
                beat.seen = (value, now);
            }
            if is_in_control && now - beat.sent >= Span(EVERY.0 - 100).min(state.site().tick) {
                (beat.count, beat.sent) = (beat.count % MAX_COUNT + 1, now);
                send(Command::Set { point, value: beat.count.into() });
            }
        }
    }
}
