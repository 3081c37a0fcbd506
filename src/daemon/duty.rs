//! Whether this controller is the active one of two, as the control loop has it.

use unstrand_adapters::kubernetes::{Election, Seat};
use unstrand_controller::Controller;
use unstrand_controller::act::Dispatcher;
use unstrand_model::journal::Recollection;
use unstrand_model::status::{Alert, ControlStatus, LeaseStatus};
use unstrand_model::wiring::Wiring;

pub(super) struct Duty {
    election: Election,
    wiring: Wiring,
    /// As last followed.
    seat: Seat,
    /// What this controller's own store held at its start.
    own: Recollection,
}

impl Duty {
    /// After a reload, the `term` from before it goes on.
    pub fn begin(
        election: Election,
        term: Option<u64>,
        controller: &mut Controller,
        wiring: Wiring,
        own: Recollection,
    ) -> (Self, Dispatcher) {
        let unwired = Wiring::default();
        let dispatcher =
            Dispatcher::new(controller, if term.is_some() { &wiring } else { &unwired }, own.clone());
        (Self { election, wiring, seat: Seat { term, ..Seat::default() }, own }, dispatcher)
    }

    pub fn term(&self) -> Option<u64> {
        self.seat.term
    }

    /// Makes the dispatcher what the Lease says.
    pub fn follow(&mut self, controller: &mut Controller, dispatcher: &mut Dispatcher) {
        let seat = self.election.seat.borrow().clone();
        let shared = || self.own.under(seat.shared.as_deref());
        if seat.term.is_some() && seat.term != self.seat.term {
            tracing::info!(identity = self.election.identity, "this controller is the active one");
            dispatcher.take_over(controller, &self.wiring, shared());
        } else if seat.term.is_none() && (self.seat.term.is_some() || seat.shared != self.seat.shared) {
            dispatcher.stand_by(controller, shared().orders);
        }
        if seat.term.is_none() && (self.seat.term.is_some() || seat.holder != self.seat.holder) {
            tracing::info!(
                identity = self.election.identity,
                holder = seat.holder,
                "this controller is the standby"
            );
        }
        self.seat = seat;
    }

    pub fn describe(&self, status: &mut ControlStatus) {
        status.lease =
            Some(LeaseStatus { identity: self.election.identity.clone(), holder: self.seat.holder.clone() });
        if self.seat.term.is_none() {
            status.mode = ControlStatus::STANDBY.into();
        }
        status.alerts.extend(self.seat.trouble.iter().map(|why| Alert {
            kind: "lease".into(),
            entities: vec!["site".into()],
            message: format!("no controller can act without the Lease: {why}"),
        }));
    }
}
