//! From one controller to another: the standby follows the orders, and takes over with what the active one shared.

use super::journal::{AuditEntry, Batch, Event, Orders, Recollection, Stop};
use super::point::{Point, Purpose};
use super::{Dispatcher, UNSTRAND, Wiring};
use crate::Controller;
use crate::signal::Signal;
use crate::state::{Control, State};

const PREDECESSOR: &str = "the controller before";

impl Recollection {
    /// What another controller would need of a batch. Caps are too many to share, and need not be: they are read
    /// back, and agents refuse an older epoch.
    pub fn shared_part(batch: &Batch) -> Batch {
        let setpoints =
            batch.points.iter().filter(|(name, _)| Signal::ending(name) != Some(Signal::PowerCap));
        Batch { points: setpoints.cloned().collect(), orders: batch.orders.clone(), ..Batch::default() }
    }

    /// What counts, given what is `shared`. With the later epoch, this one's controller has run alone since.
    pub fn under(&self, shared: Option<&Self>) -> Self {
        let mut counted = shared.unwrap_or(self).clone();
        if self.orders.epoch > counted.orders.epoch {
            counted.orders.keep_restraints_of(self.orders.clone());
        }
        counted
    }

    pub fn add_shared(&mut self, batch: Batch) {
        self.add(batch);
        self.points.retain(|_, record| record.is_ours || record.is_yielded || record.unconfirmed.is_some());
    }
}

impl Orders {
    pub fn stopped(stopped: Option<Stop>) -> Self {
        Self { stopped, ..Self::default() }
    }

    /// Their marks are the only orders that hold nothing back.
    pub fn forget_findings(&mut self) {
        self.findings.clear();
    }

    /// Where two accounts differ, whatever either of them holds back stays held back.
    pub fn keep_restraints_of(&mut self, other: Self) {
        for mut hold in other.holds {
            for own in self.holds.extract_if(.., |own| own.entity == hold.entity) {
                hold.until = hold.until.max(own.until);
                hold.limit = hold.limit.into_iter().chain(own.limit).reduce(f64::min);
            }
            self.holds.push(hold);
        }
        self.rejections.retain(|rejection| !other.rejections.contains(rejection));
        self.rejections.extend(other.rejections);
        (self.stopped, self.epoch) = (other.stopped.or(self.stopped.take()), self.epoch.max(other.epoch));
    }
}

impl Dispatcher {
    /// From now on it can write nothing, and has no say in the orders.
    pub fn stand_by(&mut self, controller: &mut Controller, orders: Orders) {
        if self.can_write() || self.helm.can_steer() {
            self.begin_anew(
                controller,
                &Wiring::default(),
                Recollection::default(),
                "this controller is now the standby",
            );
        }
        let (mut state, lifted) = (controller.state_mut(), self.orders.lifted_in(&orders));
        (self.orders, self.has_new_orders) = (orders, true);
        self.orders.holds.extend(lifted);
        self.index_rejections(state.site());
        self.tell(&mut state);
    }

    pub fn take_over(&mut self, controller: &mut Controller, wiring: &Wiring, mut shared: Recollection) {
        shared.orders.holds.extend(self.orders.lifted_in(&shared.orders));
        self.begin_anew(controller, wiring, shared, "this controller is now the active one");
        (self.is_successor, self.has_new_orders) = (true, true);
        self.points.change_stirred(|point| {
            if point.gpu().is_none() {
                point.inherited = point.record.unconfirmed;
                // This also has the Lease told of it, should it have come from our own store.
                point.settle(point.record.known);
            }
        });
    }

    /// The journal stays, since batches may be on their way, and so do the agents' last words.
    fn begin_anew(
        &mut self,
        controller: &mut Controller,
        wiring: &Wiring,
        recollection: Recollection,
        why: &str,
    ) {
        let (blank, now) = (Control::new(controller.state().site()), controller.state().now());
        controller.state_mut().control = blank;
        let before = std::mem::replace(self, Self::new(controller, wiring, recollection));
        let noted = std::mem::replace(&mut self.journal, before.journal);
        self.journal.adopt(noted);
        self.journal.note(AuditEntry::new(now, Event::Loaded, UNSTRAND, vec!["site".into()], why));
        self.agents = before.agents;
        self.orders.epoch = self.orders.epoch.max(self.agents.highest_epoch().saturating_add(1));
    }

    /// Nobody has taken the setpoint over, so we do not yield. If the late write spent margin, that is restored.
    pub(super) fn undo_inherited(&mut self, state: &State, index: usize, late: f64) {
        self.audit(
            state,
            index,
            Event::Confirmed,
            Some(late),
            PREDECESSOR,
            "its write arrived after the takeover",
        );
        let point = &mut self.points[index];
        let protective = point.pending.filter(|pending| pending.purpose == Purpose::Protect);
        let meant = protective.map(|pending| pending.value).or(point.record.known);
        (point.inherited, point.record.is_ours) = (None, true);
        point.settle(Some(late));
        if let Some(meant) = meant.filter(|&meant| point.kind.loosens(meant, late)) {
            self.protect(state, index, meant, UNSTRAND, "undoes a late write of the controller before");
        }
    }
}

impl Point {
    /// Whether a reading is the `late` write, and none of ours.
    pub(super) fn shows_late(&self, late: f64, value: f64) -> bool {
        let mut ours = self.record.known.into_iter().chain(self.pending.map(|pending| pending.value));
        self.is_same(late, value) && !self.record.is_yielded && !ours.any(|own| self.is_same(own, value))
    }
}
