//! One writable point: the value that its device holds, and the write that is under way.

use std::rc::Rc;

use unstrand_model::agent::ROUNDING;
use unstrand_model::entity::{Entity, NodeId};
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent, PointRecord};
use unstrand_model::message::Priorities;
use unstrand_model::signal::SignalId;
use unstrand_model::site::{ActionKind, Consent, Range, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Route;

use super::actuator::Actuator;
use crate::state::State;

const DAY: Span = Span::days(1);
const RELINQUISH_TIMEOUT: Span = Span::seconds(10);

pub(super) struct Point {
    pub actuator: Actuator,
    pub route: Route,
    pub consent: Rc<Consent>,
    /// In the unit of the actuator's signal, as are all values here.
    pub range: Range<f64>,
    pub record: PointRecord,
    /// Whether the record has changed since it was last stored.
    pub is_dirty: bool,
    /// When a reading last showed the known value.
    pub last_read: Time,
    pub pending: Option<PendingWrite>,
    pub failure: Option<Failure>,
    /// After a failure, no relaxing write is made before this time.
    pub retry_at: Time,
    /// The value of a write that was abandoned, in case the device takes it after all.
    pub abandoned: Option<f64>,
    /// The value of a write that the previous controller had pending at a takeover, in case the device still
    /// applies it.
    pub inherited: Option<f64>,
    /// Whether its last answer was a value that it cannot hold. Then our values would not mean what we intend either.
    pub is_implausible: bool,
    /// Whether it has given a good reading since the start. Before that, nothing shows that its unit is right.
    pub was_read: bool,
    /// Whether another controller is sending heartbeats to its loop.
    pub has_rival: bool,
    pub slot: Slot,
    is_condenser_supply: bool,
}

/// Our place in a BACnet setpoint's priority array. Any other point keeps the default.
#[derive(Default)]
pub(super) struct Slot {
    pub shown: Option<Priorities>,
    /// Whether a value there is one that we no longer control, since it is from an earlier run or was outranked.
    pub is_leftover: bool,
    /// Whether the dew point or a leak rules out the building system's own value.
    pub must_keep_our_value: bool,
    pub must_stay_empty: bool,
    /// Set until the device shows our priority empty.
    pub relinquishing: Option<PendingRelinquish>,
}

#[derive(Clone, Copy)]
pub(super) struct PendingRelinquish {
    pub since: Time,
    pub last_sent: Time,
}

impl Slot {
    pub fn outranked_at(&self) -> Option<u8> {
        self.shown?.outranked_at
    }

    /// Whether the device still shows our value, although it has had time to take the relinquish.
    pub fn is_stuck(&self) -> bool {
        self.relinquishing
            .zip(self.shown)
            .is_some_and(|(pending, shown)| shown.time - pending.since >= RELINQUISH_TIMEOUT)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PendingWrite {
    pub value: f64,
    pub purpose: Purpose,
    pub stage: Stage,
    pub has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The write reduces the safety margin.
    Relax,
    /// The write restores safety margin.
    Protect,
    /// The write was pending before a restart. The read-back looks for it on the device, and it is not sent
    /// again.
    Recover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The write waits for this batch of the journal to be stored.
    Journalling { batch: u64, since: Time },
    /// The write is ready to be sent.
    Due,
    /// For a write through an agent, `sequence` is the number of the first order that carried it.
    Sent { first: Time, last: Time, sequence: u64 },
}

/// What went wrong with the last write, for the alert.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub event: AuditEvent,
    pub why: String,
}

impl Point {
    pub fn new(
        site: &Site,
        consent: &Rc<Consent>,
        actuator: Actuator,
        route: Route,
        record: PointRecord,
        now: Time,
    ) -> Self {
        // A record from the future was made before the clock was set back.
        let record = PointRecord {
            last_write: record.last_write.map(|time| time.min(now)),
            day: record.day.map(|(start, writes)| (start.min(now), writes)),
            ..record
        };
        let stage = Stage::Sent { first: now, last: now, sequence: 1 };
        let recover = |value| PendingWrite { value, purpose: Purpose::Recover, stage, has_failed: false };
        Self {
            actuator,
            route,
            consent: consent.clone(),
            range: actuator.range(site),
            pending: record.unconfirmed.map(recover),
            record,
            is_dirty: false,
            last_read: Time::LONG_AGO,
            failure: None,
            retry_at: Time::LONG_AGO,
            abandoned: None,
            inherited: None,
            is_implausible: false,
            was_read: route == Route::Agent,
            has_rival: false,
            slot: Slot::default(),
            is_condenser_supply: matches!(actuator, Actuator::SupplyTemp(id) if site[id].is_condenser),
        }
    }

    #[inline]
    pub fn kind(&self) -> ActionKind {
        self.actuator.kind()
    }

    #[inline]
    pub fn signal(&self) -> SignalId {
        self.actuator.signal()
    }

    #[inline]
    pub fn target(&self) -> Entity {
        self.signal().entity
    }

    #[inline]
    pub fn is_cap(&self) -> bool {
        self.actuator.capped_gpu().is_some()
    }

    /// The node whose agent writes this point, if an agent does.
    #[inline]
    pub fn agent(&self, site: &Site) -> Option<NodeId> {
        self.actuator.capped_gpu().filter(|_| self.route == Route::Agent).map(|gpu| site[gpu].node)
    }

    /// The present value in the unit of the action, which for a pump's pressure is a flow.
    #[inline]
    pub fn present(&self, state: &State) -> Option<f64> {
        state.present(self.kind(), self.target())
    }

    /// Whether two values differ by no more than the device's rounding.
    #[inline]
    pub fn is_same(&self, a: f64, b: f64) -> bool {
        (a - b).abs() <= self.actuator.tolerance(a)
    }

    /// An entry about a change from the known value to `to`.
    pub fn audit_entry(
        &self,
        state: &State,
        event: AuditEvent,
        to: Option<f64>,
        by: Actor,
        why: &str,
    ) -> AuditEntry {
        let targets = vec![state.site().name_of(self.target()).into()];
        AuditEntry {
            kind: Some(self.kind()),
            from: self.record.known,
            to,
            unit: Some(self.signal().signal.dimension().symbol().into()),
            ..AuditEntry::new(state.now(), event, by, targets, why)
        }
    }

    /// Whether a plan may move this point.
    pub fn is_controlled(&self) -> bool {
        !(self.record.is_yielded || self.is_implausible || self.slot.must_stay_empty)
    }

    /// Whether its last write failed, and has been neither confirmed since nor left long enough to try again.
    pub fn has_failed(&self, now: Time) -> bool {
        self.pending.is_some_and(|pending| pending.has_failed) || now < self.retry_at
    }

    /// The last check of every write and of every repeat, whatever its reason. Nothing goes to an unread or implausible point,
    /// and nothing raises the flow or the pressure of a loop that leaks.
    pub fn may_write(&self, state: &State, value: f64) -> bool {
        let feeds_leak = match self.actuator {
            Actuator::GpuCap(_) | Actuator::SupplyTemp(_) => false,
            Actuator::Flow(id) | Actuator::PumpPressure(id) => {
                state.leak_on(id).is_some() && self.last_value(state).is_none_or(|present| value > present)
            }
        };
        let is_outranked = self.slot.outranked_at().is_some();
        self.was_read && !(self.is_implausible || feeds_leak || self.slot.must_stay_empty || is_outranked)
    }

    /// What the device shows now, or else what it was last known to hold.
    pub fn last_value(&self, state: &State) -> Option<f64> {
        state.value(self.signal()).filter(|_| !self.is_implausible).or(self.record.known)
    }

    /// The site file's safe value, or for a supply the next whole degree above the dew point's floor if that is warmer.
    pub fn safe_value(&self, state: &State) -> Option<f64> {
        let safe = self.range.safe?;
        match (self.actuator, state.dew_floor()) {
            (Actuator::SupplyTemp(id), Some(floor)) if state.site()[id].can_condense() && floor.0 > safe => {
                Some(floor.0.ceil().min(self.range.max.unwrap_or(f64::MAX)))
            }
            _ => Some(safe),
        }
    }

    /// Whether `value` leaves less margin than `other`, by more than the device's rounding.
    pub fn is_looser(&self, value: f64, other: f64) -> bool {
        let has_less_margin = match self.range.safe {
            // A chiller suffers from condenser water that is too cold, as from water that is too warm.
            Some(safe) if self.is_condenser_supply => (value - safe).abs() > (other - safe).abs(),
            _ => self.kind().relaxes(other, value),
        };
        has_less_margin && !self.is_same(other, value)
    }

    /// Whether the device holds a value that is looser than its safe one, or may soon hold one.
    pub fn is_loosened(&self, state: &State) -> bool {
        let mut values = self.last_value(state).into_iter().chain(self.record.unconfirmed);
        self.safe_value(state).is_some_and(|safe| values.any(|value| self.is_looser(value, safe)))
    }

    /// The value that the device will hold once the pending write, if any, has been carried out.
    pub fn intended(&self) -> Option<f64> {
        let pending = self.pending.filter(|pending| pending.purpose != Purpose::Recover);
        pending.map(|pending| pending.value).or(self.record.known)
    }

    /// The value to write so that the cap ends no higher than `ceiling`, if a write is needed. A pending
    /// raise is undone, but a lower cap is not raised to the ceiling.
    pub fn lowered_to(&self, ceiling: f64) -> Option<f64> {
        let highest =
            self.intended().into_iter().chain(self.pending.map(|pending| pending.value)).reduce(f64::max)?;
        (highest > ceiling + ROUNDING && !self.is_implausible)
            .then(|| self.record.known.map_or(ceiling, |known| known.min(ceiling)))
    }

    /// The value to write to move the action's value from `from` to `to`, rounded toward `side`.
    pub fn device_value(&self, site: &Site, from: Option<f64>, to: f64, side: f64) -> Option<f64> {
        let (value, side) = match self.actuator {
            Actuator::GpuCap(_) | Actuator::SupplyTemp(_) | Actuator::Flow(_) => (to, side),
            Actuator::PumpPressure(id) if Some(to) == site[id].flow.to_f64().safe => {
                (self.range.safe?, f64::MAX)
            }
            Actuator::PumpPressure(_) => {
                // Pressure grows at least as fast as flow and at most with its square. Take whichever gives
                // more flow.
                let ratio = to / from?.max(f64::MIN_POSITIVE);
                let pressure = self.record.known? * ratio.max(ratio * ratio);
                (pressure.clamp(self.range.min?, self.range.max?), f64::MAX)
            }
        };
        let rounded = self.route.round(value, side);
        let is_outside = self.range.min.is_some_and(|min| rounded < min)
            || self.range.max.is_some_and(|max| rounded > max);
        Some(if is_outside { self.route.round(value, 2.0 * value - rounded) } else { rounded })
    }

    fn writes_today(&self, now: Time) -> u32 {
        self.record.day.filter(|&(start, _)| now - start < DAY).map_or(0, |(_, writes)| writes)
    }

    pub fn is_out_of_writes(&self, now: Time) -> bool {
        self.writes_today(now) >= self.consent.writes_per_day
    }

    pub fn begin_write(&mut self, value: f64, purpose: Purpose, stage: Stage, now: Time) {
        // A GPU that has not followed one lower cap is not trusted to follow the next.
        let has_failed = self.pending.is_some_and(|earlier| earlier.has_failed);
        self.pending = Some(PendingWrite { value, purpose, stage, has_failed });
        let start = self.record.day.map(|day| day.0).filter(|&start| now - start < DAY).unwrap_or(now);
        // An earlier, higher cap may still take effect, and the power budget must allow for it.
        let earlier = self.record.unconfirmed.filter(|_| self.is_cap());
        self.record = PointRecord {
            unconfirmed: Some(earlier.map_or(value, |earlier| earlier.max(value))),
            is_ours: true,
            last_write: Some(now),
            day: Some((start, self.writes_today(now) + 1)),
            ..self.record
        };
        self.is_dirty = true;
    }

    /// Clears the pending write, and records `value` as what the device holds.
    pub fn settle(&mut self, value: Option<f64>) {
        let is_safe = value.zip(self.range.safe).is_some_and(|(value, safe)| self.is_same(value, safe));
        self.record = PointRecord {
            known: value,
            unconfirmed: None,
            is_ours: self.record.is_ours && !is_safe,
            ..self.record
        };
        (self.pending, self.is_dirty) = (None, true);
    }
}
