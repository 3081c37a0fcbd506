//! The control loop's view of whether this controller is the active one of a pair.

use unstrand_adapters::kubernetes::{Election, LeaseRole};
use unstrand_controller::Engine;
use unstrand_controller::dispatch::Order;
use unstrand_model::journal::{DispatcherState, Stop};
use unstrand_model::status::{Alert, AlertKind, ControlMode, ControlStatus, LeaseStatus};
use unstrand_model::wiring::Wiring;

pub(super) struct Leadership {
    election: Election,
    wiring: Wiring,
    /// The role that was last applied to the engine.
    role: LeaseRole,
    /// The dispatcher state that this controller's own store held at start-up.
    local_state: DispatcherState,
    /// A stop that the Lease may lack, as it could not be written then. It holds if this one is the next.
    kept_stop: Option<Stop>,
}

impl Leadership {
    /// After a reload, `term` is the leadership term from before the reload, which continues.
    pub fn new(election: Election, term: Option<u64>, wiring: Wiring, local_state: DispatcherState) -> Self {
        Self {
            election,
            wiring,
            role: LeaseRole { term, ..LeaseRole::default() },
            local_state,
            kept_stop: None,
        }
    }

    pub fn term(&self) -> Option<u64> {
        self.role.term
    }

    /// Makes the engine active or the standby, as the Lease says.
    pub fn follow(&mut self, engine: &mut Engine) {
        let role = self.election.role.borrow().clone();
        if self.role.term.is_some() && role.term.is_none() {
            // A stop that was given in the term's last seconds may not have reached the Lease.
            self.kept_stop = engine.status().stopped;
        }
        let shared = || {
            let mut shared = self.local_state.merged_with_shared(role.shared.as_deref());
            shared.orders.revision =
                shared.orders.revision.max(self.kept_stop.as_ref().map_or(0, |stop| stop.revision));
            shared.orders.stopped = self.kept_stop.clone().or(shared.orders.stopped);
            shared
        };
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
        if self.is_any_active() {
            self.kept_stop = None;
        }
        let is_losing_lease = self.is_losing_lease();
        engine
            .dispatcher_mut()
            .into_iter()
            .for_each(|dispatcher| dispatcher.set_losing_lease(is_losing_lease));
    }

    fn is_any_active(&self) -> bool {
        let is_other = |holder: &String| *holder != self.election.identity;
        self.role.term.is_some()
            || (self.role.error.is_none() && self.role.holder.as_ref().is_some_and(is_other))
    }

    fn is_losing_lease(&self) -> bool {
        self.role.term.is_some() && self.election.is_running_out()
    }

    /// Takes a stop while no controller is known to be active, and returns whether it did.
    pub fn keep_stop(&mut self, engine: &mut Engine, by: &str, why: &str) -> bool {
        let is_kept = !self.is_any_active() && engine.order(&Order::Stop, by, why).is_ok();
        if is_kept {
            self.kept_stop = engine.status().stopped;
        }
        is_kept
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
        let is_late = self.is_losing_lease().then_some("the API server is slow to renew it");
        status.alerts.extend(self.role.error.as_deref().or(is_late).map(|why| Alert {
            kind: AlertKind::Lease,
            entities: vec!["site".into()],
            message: format!("no controller can act without the Lease, so the active one sends safe values before that runs out: {why}"),
        }));
    }
}
