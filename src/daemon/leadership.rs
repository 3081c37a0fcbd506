//! The control loop's view of whether this controller is the active one of a pair.

use unstrand_adapters::kubernetes::{Election, LeaseRole};
use unstrand_controller::Engine;
use unstrand_model::journal::DispatcherState;
use unstrand_model::status::{Alert, AlertKind, ControlMode, ControlStatus, LeaseStatus};
use unstrand_model::wiring::Wiring;

pub(super) struct Leadership {
    election: Election,
    wiring: Wiring,
    /// The role that was last applied to the engine.
    role: LeaseRole,
    /// The dispatcher state that this controller's own store held at start-up.
    local_state: DispatcherState,
}

impl Leadership {
    /// After a reload, `term` is the leadership term from before the reload, which continues.
    pub fn new(election: Election, term: Option<u64>, wiring: Wiring, local_state: DispatcherState) -> Self {
        Self { election, wiring, role: LeaseRole { term, ..LeaseRole::default() }, local_state }
    }

    pub fn term(&self) -> Option<u64> {
        self.role.term
    }

    /// Makes the engine active or the standby, as the Lease says.
    pub fn follow(&mut self, engine: &mut Engine) {
        let role = self.election.role.borrow().clone();
        let shared = || self.local_state.merged_with_shared(role.shared.as_deref());
        if role.term.is_some() && role.term != self.role.term {
            tracing::info!(identity = self.election.identity, "this controller is the active one");
            engine.take_over(&self.wiring, shared());
        } else if role.term.is_none() && (self.role.term.is_some() || role.shared != self.role.shared) {
            engine.stand_by(shared().orders);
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

    pub fn standby_notice(&self) -> Option<String> {
        let mut status = ControlStatus::default();
        self.describe(&mut status);
        status.standby_notice()
    }

    pub fn describe(&self, status: &mut ControlStatus) {
        status.lease =
            Some(LeaseStatus { identity: self.election.identity.clone(), holder: self.role.holder.clone() });
        if self.role.term.is_none() {
            status.mode = ControlMode::Standby;
        }
        status.alerts.extend(self.role.error.iter().map(|why| Alert {
            kind: AlertKind::Lease,
            entities: vec!["site".into()],
            message: format!("no controller can act without the Lease: {why}"),
        }));
    }
}
