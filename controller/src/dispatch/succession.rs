//! From one controller to another: the standby follows the orders, and takes over with what the active one shared.

use unstrand_model::journal::{AuditEntry, AuditEvent, DispatcherState, Orders};
use unstrand_model::wiring::Wiring;

use super::point::{Point, Purpose};
use super::{Dispatcher, UNSTRAND};
use crate::Controller;
use crate::state::{Control, State};

const PREDECESSOR: &str = "the controller before";

impl Dispatcher {
    /// From now on it can write nothing, and has no say in the orders.
    pub fn stand_by(&mut self, controller: &mut Controller, orders: Orders) {
        if self.can_write() || self.helm.can_steer() {
            self.begin_anew(
                controller,
                &Wiring::default(),
                DispatcherState::default(),
                "this controller is now the standby",
            );
        }
        let (mut state, lifted) =
            (controller.state_mut(), super::orders::lifted_holds(&self.orders, &orders));
        (self.orders, self.has_new_orders) = (orders, true);
        self.orders.holds.extend(lifted);
        self.index_rejections(state.site());
        self.tell(&mut state);
    }

    pub fn take_over(&mut self, controller: &mut Controller, wiring: &Wiring, mut shared: DispatcherState) {
        shared.orders.holds.extend(super::orders::lifted_holds(&self.orders, &shared.orders));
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
        dispatcher_state: DispatcherState,
        why: &str,
    ) {
        let (blank, now) = (Control::new(controller.state().site()), controller.state().now());
        controller.state_mut().control = blank;
        let before = std::mem::replace(self, Self::new(controller, wiring, dispatcher_state));
        let noted = std::mem::replace(&mut self.journal, before.journal);
        self.journal.adopt(noted);
        self.journal.note(AuditEntry::new(now, AuditEvent::Loaded, UNSTRAND, vec!["site".into()], why));
        self.agents = before.agents;
        self.orders.epoch = self.orders.epoch.max(self.agents.highest_epoch().saturating_add(1));
    }

    /// Nobody has taken the setpoint over, so we do not yield. If the late write spent margin, that is restored.
    pub(super) fn undo_inherited(&mut self, state: &State, index: usize, late: f64) {
        self.audit(
            state,
            index,
            AuditEvent::Confirmed,
            Some(late),
            PREDECESSOR,
            "its write arrived after the takeover",
        );
        let point = &mut self.points[index];
        let protective = point.pending.filter(|pending| pending.purpose == Purpose::Protect);
        let meant = protective.map(|pending| pending.value).or(point.record.known);
        (point.inherited, point.record.is_ours) = (None, true);
        point.settle(Some(late));
        if let Some(meant) = meant.filter(|&meant| point.kind.relaxes(meant, late)) {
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
