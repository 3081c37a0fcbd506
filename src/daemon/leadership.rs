//! Whether this controller is the active one of two, as the control loop has it.

use unstrand_adapters::kubernetes::{Election, LeaseRole};
use unstrand_controller::Controller;
use unstrand_controller::dispatch::Dispatcher;
use unstrand_model::journal::DispatcherState;
use unstrand_model::status::{Alert, ControlStatus, LeaseStatus};
use unstrand_model::wiring::Wiring;

pub(super) struct Leadership {
    election: Election,
    wiring: Wiring,
    /// As last followed.
    role: LeaseRole,
    /// What this controller's own store held at its start.
    own: DispatcherState,
}

impl Leadership {
    /// After a reload, the `term` from before it goes on.
    pub fn begin(
        election: Election,
        term: Option<u64>,
        controller: &mut Controller,
        wiring: Wiring,
        own: DispatcherState,
    ) -> (Self, Dispatcher) {
        let unwired = Wiring::default();
        let dispatcher =
            Dispatcher::new(controller, if term.is_some() { &wiring } else { &unwired }, own.clone());
        (Self { election, wiring, role: LeaseRole { term, ..LeaseRole::default() }, own }, dispatcher)
    }

    pub fn term(&self) -> Option<u64> {
        self.role.term
    }

    /// Makes the dispatcher what the Lease says.
    pub fn follow(&mut self, controller: &mut Controller, dispatcher: &mut Dispatcher) {
        let role = self.election.role.borrow().clone();
        let shared = || self.own.under(role.shared.as_deref());
        if role.term.is_some() && role.term != self.role.term {
            tracing::info!(identity = self.election.identity, "this controller is the active one");
            dispatcher.take_over(controller, &self.wiring, shared());
        } else if role.term.is_none() && (self.role.term.is_some() || role.shared != self.role.shared) {
            dispatcher.stand_by(controller, shared().orders);
        }
        if role.term.is_none() && (self.role.term.is_some() || role.holder != self.role.holder) {
            tracing::info!(
                identity = self.election.identity,
                holder = role.holder,
                "this controller is the standby"
            );
        }
        self.role = role;
    }

    pub fn describe(&self, status: &mut ControlStatus) {
        status.lease =
            Some(LeaseStatus { identity: self.election.identity.clone(), holder: self.role.holder.clone() });
        if self.role.term.is_none() {
            status.mode = ControlStatus::STANDBY.into();
        }
        status.alerts.extend(self.role.trouble.iter().map(|why| Alert {
            kind: "lease".into(),
            entities: vec!["site".into()],
            message: format!("no controller can act without the Lease: {why}"),
        }));
    }
}
