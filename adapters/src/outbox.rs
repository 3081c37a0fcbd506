//! The way from the controller to the sources that write. A dry run has none.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use unstrand_controller::act::{Arming, Reflex};
use unstrand_model::entity::FeedId;
use unstrand_model::message::{Command, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;

use crate::mailbox::Mailbox;

/// By point, or for an agent by its node's `power_cap`.
#[derive(Default)]
pub(crate) struct Mailboxes(pub HashMap<SignalId, Mailbox<Command>>);

impl Mailboxes {
    pub fn put(&self, command: Command, is_urgent: bool) {
        let key = match command {
            Command::Set { point, .. } => point,
            Command::Agent { node, .. } => Signal::PowerCap.of(node),
        };
        match self.0.get(&key) {
            Some(mailbox) if is_urgent => mailbox.put_first(key, command),
            Some(mailbox) => mailbox.put(key, command),
            None => {}
        }
    }
}

/// Clones share it. Nothing here waits for a device.
#[derive(Clone)]
pub struct Outbox(Arc<(Mailboxes, Mutex<Reflex>)>);

impl Outbox {
    pub(crate) fn new(mailboxes: Mailboxes, reflex: Reflex) -> Self {
        Self(Arc::new((mailboxes, reflex.into())))
    }

    fn reflex(&self) -> MutexGuard<'_, Reflex> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, command: Command) {
        // It stays locked, or a cut could slip in between and be overwritten.
        let mut reflex = self.reflex();
        if reflex.lets_pass(&command) {
            self.0.0.put(command, false);
        }
    }

    pub fn arm(&self, arming: Arming) {
        let before = self.reflex().arm(arming);
        drop(before);
    }

    /// The feeds whose overload has been answered since the last call.
    pub fn take_overloads(&self) -> Vec<FeedId> {
        self.reflex().take_overloads()
    }

    pub(crate) fn hear(&self, meter: Sample, now: Time) {
        self.reflex().hear(meter, now, &mut |cut| self.0.0.put(cut, true));
    }
}
