//! One writable point: what it holds, and the write that is on its way.

use std::rc::Rc;

use unstrand_model::agent::ROUNDING;
use unstrand_model::entity::{Entity, GpuId, NodeId};
use unstrand_model::journal::{AuditEntry, AuditEvent, PointRecord};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::{ActionKind, Consent, Range, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Route;

const DAY: Span = Span::minutes(24 * 60);

pub(super) struct Point {
    pub kind: ActionKind,
    pub signal: SignalId,
    pub route: Route,
    pub consent: Rc<Consent>,
    /// In the unit of `signal`, as all values here are.
    pub range: Range<f64>,
    pub record: PointRecord,
    /// Whether the record has changed since it was last stored.
    pub is_dirty: bool,
    /// When it was last seen to hold what is known.
    pub last_read: Time,
    pub pending: Option<Pending>,
    pub trouble: Option<Trouble>,
    /// After a failure, nothing is loosened before this.
    pub rests_until: Time,
    /// The value of a write that was given up, in case the device takes it after all.
    pub given_up: Option<f64>,
    /// The same of a write that the controller before a takeover had on its way.
    pub inherited: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pending {
    pub value: f64,
    pub purpose: Purpose,
    pub stage: Stage,
    pub has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Relax,
    Protect,
    /// From before a restart. It is looked for, and not sent again.
    Recover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Waits for this batch to be stored.
    Journalling(u64, Time),
    Due,
    /// `sequence` is that of the first order to an agent that carried it.
    Sent {
        first: Time,
        last: Time,
        sequence: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Trouble {
    pub event: AuditEvent,
    pub why: String,
}

impl Point {
    pub fn new(
        site: &Site,
        consent: &Rc<Consent>,
        signal: SignalId,
        route: Route,
        record: PointRecord,
        now: Time,
    ) -> Self {
        let range = match signal.entity {
            Entity::CoolingLoop(id) if signal.signal == Signal::DpSetpoint => site[id].dp.plain(),
            target => site.range(consent.kind, target),
        };
        // A record from the future was made before the clock was set back.
        let record = PointRecord {
            last_write: record.last_write.map(|time| time.min(now)),
            day: record.day.map(|(start, writes)| (start.min(now), writes)),
            ..record
        };
        let stage = Stage::Sent { first: now, last: now, sequence: 1 };
        Self {
            kind: consent.kind,
            signal,
            route,
            consent: consent.clone(),
            range,
            pending: record.unconfirmed.map(|value| Pending {
                value,
                purpose: Purpose::Recover,
                stage,
                has_failed: false,
            }),
            record,
            is_dirty: false,
            last_read: Time::LONG_AGO,
            trouble: None,
            rests_until: Time::LONG_AGO,
            given_up: None,
            inherited: None,
        }
    }

    #[inline]
    pub fn gpu(&self) -> Option<GpuId> {
        if let Entity::Gpu(gpu) = self.signal.entity { Some(gpu) } else { None }
    }

    /// The node whose agent writes it, if one does.
    #[inline]
    pub fn agent(&self, site: &Site) -> Option<NodeId> {
        self.gpu().filter(|_| self.route == Route::Agent).map(|gpu| site[gpu].node)
    }

    /// Whether two values are the same, as far as a device's rounding lets anyone tell.
    #[inline]
    pub fn is_same(&self, a: f64, b: f64) -> bool {
        let tolerance = match self.kind {
            ActionKind::PowerCap => ROUNDING,
            ActionKind::SupplyTemp => 0.06,
            _ => 0.006 * a.abs(),
        };
        (a - b).abs() <= tolerance
    }

    /// The value that it holds, or is on its way to.
    pub fn aim(&self) -> Option<f64> {
        self.pending
            .filter(|pending| pending.purpose != Purpose::Recover)
            .map(|pending| pending.value)
            .or(self.record.known)
    }

    /// The cap to write so that it ends no higher than `ceiling`, if one is needed. A raise that is on its way is
    /// undone, but nothing rises to the ceiling.
    pub fn lowered_to(&self, ceiling: f64) -> Option<f64> {
        let highest =
            self.aim().into_iter().chain(self.pending.map(|pending| pending.value)).reduce(f64::max)?;
        (highest > ceiling + ROUNDING).then(|| self.record.known.map_or(ceiling, |known| known.min(ceiling)))
    }

    pub fn writes_today(&self, now: Time) -> u32 {
        self.record.day.filter(|&(start, _)| now - start < DAY).map_or(0, |(_, writes)| writes)
    }

    pub fn begin(&mut self, value: f64, purpose: Purpose, stage: Stage, now: Time) {
        // A GPU that has not followed one lower cap is not trusted to follow the next.
        let has_failed = self.pending.is_some_and(|earlier| earlier.has_failed);
        self.pending = Some(Pending { value, purpose, stage, has_failed });
        let start = self.record.day.map(|day| day.0).filter(|&start| now - start < DAY).unwrap_or(now);
        let earlier = self.record.unconfirmed.filter(|_| self.gpu().is_some());
        self.record = PointRecord {
            unconfirmed: Some(earlier.map_or(value, |earlier| earlier.max(value))),
            is_ours: true,
            last_write: Some(now),
            day: Some((start, self.writes_today(now) + 1)),
            ..self.record
        };
        self.is_dirty = true;
    }

    /// Takes `value` as what the device holds, with nothing on its way.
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

    /// An entry that goes from what it is known to hold.
    pub fn entry(
        &self,
        site: &Site,
        now: Time,
        event: AuditEvent,
        to: Option<f64>,
        by: &str,
        why: &str,
    ) -> AuditEntry {
        AuditEntry {
            kind: Some(self.kind),
            from: self.record.known,
            to,
            unit: Some(self.signal.signal.dimension().symbol().into()),
            ..AuditEntry::new(now, event, by, vec![site.name_of(self.signal.entity).into()], why)
        }
    }
}
