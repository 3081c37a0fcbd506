//! Compares each point with what was written to it, and notices what was refused, ignored or overridden.

use unstrand_model::entity::Entity;
use unstrand_model::journal::AuditEvent;
use unstrand_model::reading::Reading;
use unstrand_model::signal::SignalId;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Span;
use unstrand_model::wiring::Route;

use super::point::{Pending, Point, Purpose, Stage, Trouble};
use super::{Dispatcher, UNSTRAND};
use crate::state::State;

/// A device that still shows another value this long after a write has ignored it.
const PATIENCE: Span = Span::seconds(10);
/// A building system may publish a setpoint only every 100 s.
const PATIENCE_WITHOUT_READING: Span = Span::minutes(3);
const CAP_REST: Span = Span::seconds(30);
const COOLING_REST: Span = Span::minutes(2);
const DEVICE: &str = "the device";

impl Dispatcher {
    pub(super) fn read_back(&mut self, state: &State, refusals: &[(SignalId, String)]) {
        for (signal, why) in refusals {
            if let Some(index) = self.index_of_signal(*signal) {
                self.fail(state, index, AuditEvent::Refused, why);
            }
        }
        for index in 0..self.points.len() {
            let is_as_known = |(gpu, known)| state.enforced_cap(gpu).is_none_or(|cap| cap == known);
            if self.points.calm(index).is_some_and(is_as_known) {
                continue;
            }
            let point = &self.points[index];
            let reading = match state.reading(point.signal) {
                Reading::Good { value, time, .. } => Some((value, time)),
                _ => None,
            };
            if let Some(late) = point
                .inherited
                .filter(|&late| reading.is_some_and(|(value, _)| point.shows_late(late, value)))
            {
                self.undo_inherited(state, index, late);
                continue;
            }
            let Some(pending) = point.pending else {
                let changed = reading.filter(|&(value, time)| {
                    time >= self.started
                        && point.record.known.is_none_or(|known| !point.is_same(known, value))
                });
                changed.into_iter().for_each(|(value, _)| self.note_change(state, index, value));
                reading.into_iter().for_each(|(_, time)| self.points[index].last_read = time);
                continue;
            };
            let Stage::Sent { first, sequence, .. } = pending.stage else { continue };
            let has_arrived = match point.agent(state.site()) {
                Some(node) => self.agents.has_carried_out(node, self.orders.epoch, sequence),
                None => true,
            };
            let answer = reading.filter(|&(_, time)| has_arrived && time >= first);
            let is_overdue = match point.gpu() {
                Some(_) => state.now() - first >= PATIENCE,
                None => {
                    answer.is_some_and(|(_, time)| time - first >= PATIENCE)
                        || state.now() - first >= PATIENCE_WITHOUT_READING
                }
            };
            match answer.map(|(value, _)| value) {
                Some(value) if point.has_taken(pending, value) => self.confirm(state, index, value),
                Some(value)
                    if pending.purpose == Purpose::Recover && (is_overdue || point.route == Route::Agent) =>
                {
                    self.audit(
                        state,
                        index,
                        AuditEvent::Cancelled,
                        Some(pending.value),
                        UNSTRAND,
                        "not found on the device after a restart",
                    );
                    // What it holds instead is judged like any other reading.
                    let point = &mut self.points[index];
                    point.settle(point.record.known.or(Some(value)));
                }
                _ if !is_overdue || pending.has_failed || pending.purpose == Purpose::Recover => {}
                Some(value) => {
                    let why = format!("it still holds {}", point.signal.signal.dimension().show(value));
                    self.points[index].record.known = Some(value);
                    self.fail(state, index, AuditEvent::Ignored, &why);
                }
                None => self.fail(state, index, AuditEvent::Ignored, "no answer came"),
            }
        }
    }

    fn index_of_signal(&self, signal: SignalId) -> Option<usize> {
        let mut indices = ActionKind::ALL.into_iter().filter_map(|kind| self.index_of(kind, signal.entity));
        indices.find(|&index| self.points[index].signal == signal)
    }

    fn confirm(&mut self, state: &State, index: usize, value: f64) {
        self.audit(state, index, AuditEvent::Confirmed, Some(value), DEVICE, "read back");
        let point = &mut self.points[index];
        // Taking a failed raise back does not show that the next would work.
        point.trouble.take_if(|_| point.rests_until <= state.now());
        (point.given_up, point.last_read) = (None, state.now());
        point.settle(Some(value));
    }

    /// A protective write stays on its way and is repeated. A raised cap is taken back, lest it take effect later.
    fn fail(&mut self, state: &State, index: usize, event: AuditEvent, why: &str) {
        let is_sent = |pending: &Pending| matches!(pending.stage, Stage::Sent { .. }) && !pending.has_failed;
        let Some(pending) = self.points[index].pending.filter(is_sent) else { return };
        self.audit(state, index, event, Some(pending.value), DEVICE, why);
        let point = &mut self.points[index];
        point.trouble = Some(Trouble { event, why: why.into() });
        if pending.purpose == Purpose::Protect {
            point.pending = Some(Pending { has_failed: true, ..pending });
            return;
        }
        point.rests_until = state.now() + if point.gpu().is_some() { CAP_REST } else { COOLING_REST };
        point.given_up = Some(pending.value);
        match point.record.known.filter(|_| point.gpu().is_some()) {
            Some(known) => self.protect(state, index, known, UNSTRAND, "it could still take effect"),
            None => point.settle(point.record.known),
        }
    }

    /// A value has changed with no write of ours on its way.
    fn note_change(&mut self, state: &State, index: usize, value: f64) {
        let point = &self.points[index];
        let is = |other: Option<f64>| other.is_some_and(|other| point.is_same(other, value));
        let Some(known) = point.record.known else { return self.points[index].settle(Some(value)) };
        let (event, by, why) = match point.signal.entity {
            _ if is(point.given_up) => return self.confirm(state, index, value),
            Entity::CoolingLoop(id)
                if is(point.range.safe) && self.heartbeats.has_lapsed(id, point.last_read) =>
            {
                (AuditEvent::FellBack, DEVICE, "it missed our heartbeat")
            }
            Entity::Gpu(_) if value < known && point.route == Route::Agent => (
                AuditEvent::FellBack,
                "its agent",
                "a lease ended, the node restarted, or another limit is lower",
            ),
            Entity::Gpu(_) => {
                (AuditEvent::Overridden, "someone else", "its cap was changed, or its driver reloaded")
            }
            _ => (
                AuditEvent::Overridden,
                "someone else",
                "unstrand leaves it alone until `unstrand resume` names its loop",
            ),
        };
        self.audit(state, index, event, Some(value), by, why);
        let point = &mut self.points[index];
        point.record.is_ours = false;
        point.record.origin.take_if(|_| event == AuditEvent::Overridden);
        point.settle(Some(value));
        if event != AuditEvent::Overridden {
            return;
        }
        point.record.is_yielded = point.gpu().is_none();
        if point.gpu().is_some() {
            (point.trouble, point.rests_until) =
                (Some(Trouble { event, why: why.into() }), state.now() + CAP_REST);
            // A reboot undoes a cap, and where no agent puts it back, we do.
            if let Some(safe) = point.range.safe.filter(|&safe| value > known.max(safe)) {
                self.protect(
                    state,
                    index,
                    known.min(safe),
                    UNSTRAND,
                    "its cap rose above the safe one unasked",
                );
            }
        }
    }
}

impl Point {
    fn has_taken(&self, pending: Pending, value: f64) -> bool {
        // Another limiter may hold a GPU lower still, which serves a lowering as well.
        let is_low_enough =
            self.gpu().is_some() && pending.purpose == Purpose::Protect && value < pending.value;
        is_low_enough || self.is_same(pending.value, value)
    }
}
