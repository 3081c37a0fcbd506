//! The life of a write: it is wanted, perhaps approved, begun with an audit entry, journalled and sent.

use std::collections::{BTreeMap, BTreeSet};

use unstrand_model::journal::{Actor, AuditEvent, Batch};
use unstrand_model::message::Command;
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Route;

use super::gains::set_baseline;
use super::journal::Journal;
use super::order_book::OrderBook;
use super::point::{Purpose, Stage};
use super::points::Points;
use crate::by_target::Target;
use crate::plan::Move;
use crate::state::State;

/// An unconfirmed protective write is repeated at intervals that grow between these two, to spare the
/// device's flash.
const MIN_REPEAT_INTERVAL: Span = Span::seconds(3);
pub(super) const MAX_REPEAT_INTERVAL: Span = Span::minutes(5);
/// A write that has waited this long for the journal rests on readings that are no longer fresh.
const MAX_JOURNAL_DELAY: Span = Span::seconds(5);

/// An operator's consent to move one point as far as `to`.
pub(super) struct Approval {
    pub to: f64,
    /// Whether it approves a colder supply, or a cut that would otherwise wait for the raise that it pays for.
    pub is_cut: bool,
    pub by: String,
    pub expires: Time,
}

pub(super) struct Writes {
    /// In a dry run there are none, so nothing can be written.
    pub points: Points,
    pub journal: Journal,
    /// By point, the latest plan's relaxing moves that have not been written yet.
    pub wanted: BTreeMap<usize, Move>,
    /// The points whose cut in the latest plan waits, because no limit needs it yet.
    pub waiting_cuts: BTreeSet<usize>,
    /// By point.
    pub approvals: BTreeMap<usize, Approval>,
    /// The values that protective writes have just replaced, kept until they are moved to the `Actuation`.
    pub to_restore: Vec<(Target, f64)>,
}

impl Writes {
    pub fn new(points: Points, journal: Journal) -> Self {
        Self {
            points,
            journal,
            wanted: BTreeMap::new(),
            waiting_cuts: BTreeSet::new(),
            approvals: BTreeMap::new(),
            to_restore: Vec::new(),
        }
    }

    /// Adds an entry about a change from the point's known value to `to`.
    pub fn audit(&mut self, state: &State, index: usize, event: AuditEvent, to: f64, by: Actor, why: &str) {
        self.journal.add(self.points[index].audit_entry(state, event, Some(to), by, why));
    }

    /// Begins a write that waits for no journal, approval, step limit or write budget. It cancels any
    /// relaxing move.
    pub fn begin_protective(&mut self, state: &State, index: usize, value: f64, by: Actor, why: &str) {
        if !self.points[index].may_write(state, value) {
            return;
        }
        set_baseline(state, &mut self.points[index], None);
        let point = &self.points[index];
        let is_undoing = point.pending.is_some() && point.record.known == Some(value);
        let why = if is_undoing { &format!("undoes an unconfirmed write; {why}") } else { why };
        self.audit(state, index, AuditEvent::ProtectiveWrite, value, by, why);
        self.points[index].begin_write(value, Purpose::Protect, Stage::Due, state.now());
        self.approvals.remove(&index);
        self.wanted.remove(&index);
    }

    /// Begins a write that is sent only once its audit entry has been stored.
    pub fn begin_relaxing(&mut self, state: &State, index: usize, value: f64, step: &Move, why: &str) {
        let approver = self.approvals.get(&index).map(|approval| approval.by.clone());
        self.audit(state, index, AuditEvent::Write, value, step.proposal.actor(approver.as_deref()), why);
        set_baseline(state, &mut self.points[index], Some(step));
        let stage = Stage::Journalling { batch: self.journal.next_number(), since: state.now() };
        self.points[index].begin_write(value, Purpose::Relax, stage, state.now());
    }

    /// Notes the point's present value, so that it is restored once the danger has passed.
    pub fn restore_later(&mut self, state: &State, index: usize) {
        let point = &self.points[index];
        self.to_restore.extend(point.present(state).map(|value| ((point.kind(), point.target()), value)));
    }

    /// Removes the approvals whose change has been made or whose time has run out. An approval covers only
    /// one change.
    pub fn expire_approvals(&mut self, state: &State) {
        for (index, approval) in std::mem::take(&mut self.approvals) {
            let point = &self.points[index];
            let is_reached = |present| {
                point.is_same(present, approval.to)
                    || point.kind().relaxes(present, approval.to) == approval.is_cut
            };
            if point.present(state).is_some_and(is_reached) {
                continue;
            } else if state.now() < approval.expires {
                self.approvals.insert(index, approval);
            } else {
                self.audit(
                    state,
                    index,
                    AuditEvent::Cancelled,
                    approval.to,
                    Actor::Unstrand,
                    "its approval expired",
                );
            }
        }
    }

    /// Sends what is due to the devices that are written to without an agent, and repeats unconfirmed
    /// protective writes.
    pub fn send_direct(&mut self, state: &State, send: &mut dyn FnMut(Command)) {
        let now = state.now();
        self.points.update_active(|point| {
            if let Some(pending) = point.pending.filter(|pending| !point.may_write(state, pending.value)) {
                if pending.stage == Stage::Due {
                    point.settle(point.record.known);
                }
                return;
            }
            let signal = point.signal();
            let Some(pending) = point.pending.as_mut().filter(|_| point.route != Route::Agent) else {
                return;
            };
            let first = match pending.stage {
                Stage::Due => now,
                Stage::Sent { first, last, .. }
                    if pending.purpose == Purpose::Protect
                        && now - last >= (last - first).clamp(MIN_REPEAT_INTERVAL, MAX_REPEAT_INTERVAL) =>
                {
                    first
                }
                Stage::Sent { .. } | Stage::Journalling { .. } => return,
            };
            pending.stage = Stage::Sent { first, last: now, sequence: 0 };
            send(Command::Set { point: signal, value: pending.value });
        });
    }

    /// Returns all changes since the last batch, unless the journal cannot accept a batch now.
    pub fn take_batch(&mut self, state: &State, orders: &mut OrderBook, is_tick: bool) -> Option<Batch> {
        // A journal that fails is tried again only once a tick.
        if !self.journal.has_room() || (self.journal.failure.is_some() && !is_tick) {
            self.journal.trim();
            return None;
        }
        let mut changed = Vec::new();
        self.points.update_active(|point| {
            if std::mem::take(&mut point.is_dirty) {
                changed.push((state.site().signal_name(point.signal()), point.record));
            }
        });
        self.points.mark_idle(state.now());
        self.journal.take_batch(changed, orders.take_if_changed(state.now()))
    }

    /// Releases the writes that waited for a batch, or cancels them if it was not stored or they are no
    /// longer allowed.
    pub fn on_journalled(&mut self, state: &State, orders: &OrderBook, number: u64, failure: Option<String>) {
        // After a failure every record is stored again, since the batch may have held any of them.
        for index in if failure.is_some() { (0..self.points.len()).collect() } else { self.points.active() } {
            let point = &mut self.points[index];
            point.is_dirty |= failure.is_some();
            let target = (point.kind(), point.target());
            let Some(pending) = &mut point.pending else { continue };
            let since = match pending.stage {
                Stage::Journalling { batch, since } if batch == number => since,
                _ => continue,
            };
            if failure.is_some() {
                point.settle(point.record.known);
            } else if orders.forbids(target, state.now()) || state.now() - since > MAX_JOURNAL_DELAY {
                let (value, why) = (pending.value, "overtaken while it was being journalled");
                point.settle(point.record.known);
                self.audit(state, index, AuditEvent::Cancelled, value, Actor::Unstrand, why);
            } else {
                pending.stage = Stage::Due;
            }
        }
        self.journal.acknowledge(number, failure);
    }

    /// Whether every write has been confirmed, or has failed.
    pub fn is_settled(&self) -> bool {
        self.points.active_points().all(|point| {
            point.pending.is_none_or(|pending| pending.has_failed) && point.slot.relinquishing.is_none()
        })
    }
}
