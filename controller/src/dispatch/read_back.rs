//! Compares each point with what was written to it, and notices what was refused, ignored or overridden.

use unstrand_model::journal::{Actor, AuditEvent};
use unstrand_model::reading::Reading;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Route;

use super::actuator::Actuator;
use super::agent_links::AgentLinks;
use super::heartbeat::Heartbeats;
use super::point::{Failure, PendingWrite, Point, Purpose, Stage};
use super::writes::Writes;
use crate::state::State;

/// A device that still shows another value this long after a write has ignored it.
const CONFIRM_TIMEOUT: Span = Span::seconds(10);
/// How long to wait for any reading of a setpoint. A building system may publish one only every 100 s.
const SETPOINT_READING_TIMEOUT: Span = Span::minutes(3);

pub(super) struct ReadBack<'a> {
    pub state: &'a State,
    pub writes: &'a mut Writes,
    pub agents: &'a AgentLinks,
    pub heartbeats: &'a Heartbeats,
    pub epoch: u64,
    /// When the dispatcher started. Earlier readings are not evidence of an outside change.
    pub started: Time,
}

impl ReadBack<'_> {
    pub fn run(&mut self, refusals: &[(SignalId, String)]) {
        let state = self.state;
        for (signal, why) in refusals {
            if let Some(index) = self.writes.points.index_of_signal(*signal) {
                self.fail(index, AuditEvent::Refused, why);
            }
        }
        for index in 0..self.writes.points.len() {
            let is_as_known = |(gpu, known)| {
                state.enforced_cap(gpu).is_none_or(|cap| cap == known) && !state.is_cap_below_requested(gpu)
            };
            if self.writes.points.idle(index).is_some_and(is_as_known) {
                continue;
            }
            let point = &mut self.writes.points[index];
            let reading = match state.reading(point.signal()) {
                Reading::Good { value, time, .. } => Some((value, time)),
                _ => None,
            };
            // An agent reports watts, so no unit or address can be wrong.
            if point.route != Route::Agent {
                point.was_read |= reading.is_some();
                point.is_implausible =
                    state.is_implausible(point.signal()) || (point.is_implausible && reading.is_none());
            }
            point.has_rival =
                point.actuator.cooling_loop().is_some_and(|id| self.heartbeats.has_rival(id, state.now()));
            if point.is_implausible {
                continue;
            }
            if let Some(late) = reading.and_then(|(value, _)| inherited_write_shown(point, value)) {
                self.undo_inherited(index, late);
            } else if let Some(pending) = &mut point.pending {
                // A node that has restarted may hold a lower cap than our cut, which must not raise it again.
                if let (Some((value, time)), Stage::Sent { first, .. }, Actuator::GpuCap(_)) =
                    (reading, pending.stage, point.actuator)
                    && pending.purpose == Purpose::Protect
                    && time >= first
                {
                    pending.value = pending.value.min(value.max(point.range.min.unwrap_or(value)));
                }
                let pending = *pending;
                self.check_write(index, pending, reading);
            } else if let Some((value, time)) = reading {
                if time >= self.started && point.record.known.is_none_or(|known| !point.is_same(known, value))
                {
                    self.on_outside_change(index, value);
                }
                self.writes.points[index].last_read = time;
                self.lower_requested_cap(index, value);
            }
        }
    }

    /// Budgets count on the enforced cap. If another limiter is what holds it there, it would jump when that lets go.
    fn lower_requested_cap(&mut self, index: usize, enforced: f64) {
        let (state, point) = (self.state, &mut self.writes.points[index]);
        if point.actuator.capped_gpu().is_some_and(|gpu| state.is_cap_below_requested(gpu))
            && point.pending.is_none()
            && point.retry_at <= state.now()
        {
            point.retry_at = state.now() + point.actuator.retry_delay();
            let why = "another limiter holds it below the cap that its host asks for, and may let go";
            self.writes.begin_protective(state, index, enforced, Actor::Unstrand, why);
        }
    }

    fn check_write(&mut self, index: usize, pending: PendingWrite, reading: Option<(f64, Time)>) {
        let Stage::Sent { first, sequence, .. } = pending.stage else { return };
        let (state, point) = (self.state, &self.writes.points[index]);
        let has_arrived = point
            .agent(state.site())
            .is_none_or(|node| self.agents.has_carried_out(node, self.epoch, sequence));
        let answer = reading.filter(|&(_, time)| has_arrived && time >= first);
        let is_overdue = match point.actuator {
            Actuator::GpuCap(_) => state.now() - first >= CONFIRM_TIMEOUT,
            Actuator::SupplyTemp(_) | Actuator::Flow(_) | Actuator::PumpPressure(_) => {
                answer.is_some_and(|(_, time)| time - first >= CONFIRM_TIMEOUT)
                    || state.now() - first >= SETPOINT_READING_TIMEOUT
            }
        };
        let is_unreadable = reading.is_none() && state.now() - first >= CONFIRM_TIMEOUT;
        // Another limiter may hold the GPU's cap even lower, which also satisfies a protective cut.
        let is_low_enough =
            |value| point.is_cap() && pending.purpose == Purpose::Protect && value < pending.value;
        let is_overtaken = |value| point.record.known < Some(pending.value) && pending.value < value;
        match answer.map(|(value, _)| value) {
            Some(value) if is_low_enough(value) || point.is_same(pending.value, value) => {
                self.confirm(index, value)
            }
            Some(value)
                if pending.purpose == Purpose::Recover && (is_overdue || point.route == Route::Agent) =>
            {
                let why = "not found on the device after a restart";
                self.writes.audit(state, index, AuditEvent::Cancelled, pending.value, Actor::Unstrand, why);
                // The next step treats the value that the device holds instead like any other reading.
                let point = &mut self.writes.points[index];
                point.settle(point.record.known.or(Some(value)));
            }
            // Repeating the write would now undo some of the cooling, or of the distance from the dew point, that the
            // plant has restored by itself.
            Some(value)
                if self.has_fallen_back(point, value)
                    && (point.is_looser(pending.value, value) || is_overtaken(value)) =>
            {
                let point = &mut self.writes.points[index];
                (point.pending, point.abandoned) = (None, Some(pending.value));
                self.on_outside_change(index, value);
            }
            None if is_unreadable && let Some(safe) = safer_replacement(state, point, pending) => {
                let why = "the device cannot be read, and may have fallen back to its safe value";
                self.writes.begin_protective(state, index, safe, Actor::Unstrand, why);
            }
            _ if !is_overdue || pending.has_failed || pending.purpose == Purpose::Recover => {}
            Some(value) => {
                let why = format!("it still holds {}", point.signal().signal.dimension().show(value));
                self.writes.points[index].record.known = Some(value);
                self.fail(index, AuditEvent::Ignored, &why);
            }
            None => self.fail(index, AuditEvent::Ignored, "no answer came"),
        }
    }

    /// Whether a loop has moved to its safe `value` by itself, because it missed our heartbeat.
    fn has_fallen_back(&self, point: &Point, value: f64) -> bool {
        let is_safe = |other: Option<f64>| other.is_some_and(|other| point.is_same(other, value));
        is_safe(point.range.safe)
            && !is_safe(point.record.known)
            && point.actuator.cooling_loop().is_some_and(|id| self.heartbeats.has_lapsed(id, point.last_read))
    }

    fn confirm(&mut self, index: usize, value: f64) {
        self.writes.audit(self.state, index, AuditEvent::Confirmed, value, Actor::Device, "read back");
        let (point, now) = (&mut self.writes.points[index], self.state.now());
        // Undoing a failed raise does not show that the next raise would work, so the failure is kept until
        // `retry_at`.
        let has_moved = point.record.known.is_some_and(|known| !point.is_same(known, value));
        point.failure.take_if(|_| has_moved || point.retry_at <= now);
        (point.abandoned, point.last_read) = (None, now);
        point.settle(Some(value));
    }

    /// Records a failed write. A protective write stays pending and is repeated, and any other write is
    /// abandoned.
    fn fail(&mut self, index: usize, event: AuditEvent, why: &str) {
        let is_sent =
            |pending: &PendingWrite| matches!(pending.stage, Stage::Sent { .. }) && !pending.has_failed;
        let Some(pending) = self.writes.points[index].pending.filter(is_sent) else { return };
        let state = self.state;
        self.writes.audit(state, index, event, pending.value, Actor::Device, why);
        let point = &mut self.writes.points[index];
        point.failure = Some(Failure { event, why: why.into() });
        if pending.purpose == Purpose::Protect {
            point.pending = Some(PendingWrite { has_failed: true, ..pending });
            return;
        }
        (point.retry_at, point.abandoned) = (state.now() + point.actuator.retry_delay(), Some(pending.value));
        match point.record.known.filter(|_| point.is_cap()) {
            Some(cap) => {
                self.writes.begin_protective(state, index, cap, Actor::Unstrand, "it could still take effect")
            }
            None => point.settle(point.record.known),
        }
    }

    /// Handles a value that changed while no write of ours was pending.
    fn on_outside_change(&mut self, index: usize, value: f64) {
        let (state, point) = (self.state, &self.writes.points[index]);
        let equals = |other: Option<f64>| other.is_some_and(|other| point.is_same(other, value));
        let Some(known) = point.record.known else { return self.writes.points[index].settle(Some(value)) };
        if equals(point.abandoned) {
            self.writes.points[index].record.is_ours = true;
            return self.confirm(index, value);
        }
        let is_buildings_value =
            point.slot.shown.is_some_and(|shown| shown.ours.is_none() && shown.outranked_at.is_none());
        let (event, by, why) = match point.actuator {
            // The building system's programs move its own value at will, and we may outrank it at any time. A value that is
            // being relinquished is one of ours, even if a crash kept its confirmation from the journal.
            _ if (is_buildings_value && !point.record.is_ours) || point.slot.relinquishing.is_some() => {
                return self.writes.points[index].settle(Some(value));
            }
            _ if is_buildings_value => {
                (AuditEvent::FellBack, Actor::Device, "the building system emptied our priority")
            }
            Actuator::GpuCap(_) if value < known && point.route == Route::Agent => (
                AuditEvent::FellBack,
                Actor::Agent,
                "a lease ended, the node restarted, or another limit is lower",
            ),
            Actuator::GpuCap(_) => {
                (AuditEvent::Overridden, Actor::SomeoneElse, "its cap was changed, or its driver reloaded")
            }
            Actuator::SupplyTemp(_) | Actuator::Flow(_) | Actuator::PumpPressure(_) => {
                if self.has_fallen_back(point, value) {
                    (AuditEvent::FellBack, Actor::Device, "it missed our heartbeat")
                } else {
                    let why = "unstrand leaves it alone until `unstrand resume` names its loop";
                    (AuditEvent::Overridden, Actor::SomeoneElse, why)
                }
            }
        };
        self.writes.audit(state, index, event, value, by, why);
        let point = &mut self.writes.points[index];
        // A failure's message describes a value that the device no longer holds.
        point.failure.take_if(|failure| failure.event == AuditEvent::Ignored);
        point.record.is_ours = false;
        point.settle(Some(value));
        if event != AuditEvent::Overridden {
            return;
        }
        point.record.origin = None;
        match point.actuator {
            Actuator::SupplyTemp(_) | Actuator::Flow(_) | Actuator::PumpPressure(_) => {
                point.record.is_yielded = true
            }
            Actuator::GpuCap(_) => {
                point.failure = Some(Failure { event, why: why.into() });
                point.retry_at = state.now() + point.actuator.retry_delay();
                // A reboot resets a cap, and without an agent only we can put it back.
                if let Some(safe) = point.range.safe.filter(|&safe| value > known.max(safe)) {
                    let why = "its cap rose above the safe one unasked";
                    self.writes.begin_protective(state, index, known.min(safe), Actor::Unstrand, why);
                }
            }
        }
    }

    /// Handles a late write from the previous controller. It is not an operator's override, so we keep
    /// control of the point, and undo the write if it reduced the margin.
    fn undo_inherited(&mut self, index: usize, late: f64) {
        let (state, why) = (self.state, "its write arrived after the takeover");
        self.writes.audit(state, index, AuditEvent::Confirmed, late, Actor::PreviousController, why);
        let point = &mut self.writes.points[index];
        let protective = point.pending.filter(|pending| pending.purpose == Purpose::Protect);
        let intended = protective.map(|pending| pending.value).or(point.record.known);
        (point.inherited, point.record.is_ours) = (None, true);
        point.settle(Some(late));
        if let Some(intended) = intended.filter(|&intended| point.kind().relaxes(intended, late)) {
            let why = "undoes a late write of the controller before";
            self.writes.begin_protective(state, index, intended, Actor::Unstrand, why);
        }
    }
}

/// The value to send in place of an unconfirmed protective write to a loop that cannot be read. If the plant has fallen
/// back to its safe value meanwhile, repeating a write that stops short of that value would reduce the cooling.
fn safer_replacement(state: &State, point: &Point, pending: PendingWrite) -> Option<f64> {
    let safe = point.safe_value(state).filter(|_| !point.is_cap())?;
    // A protective write that warms the supply is for the dew point, and must stand.
    let adds_cooling = point.record.known.is_some_and(|known| point.kind().relaxes(pending.value, known));
    (pending.purpose == Purpose::Protect && adds_cooling && point.is_looser(pending.value, safe))
        .then_some(safe)
}

/// Returns the value of the previous controller's write, if the reading matches it and matches none of our
/// own values.
fn inherited_write_shown(point: &Point, value: f64) -> Option<f64> {
    let mut ours = point.record.known.into_iter().chain(point.pending.map(|pending| pending.value));
    let late = point.inherited.filter(|&late| point.is_same(late, value) && !point.record.is_yielded)?;
    (!ours.any(|own| point.is_same(own, value))).then_some(late)
}
