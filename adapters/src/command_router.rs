//! The way from the controller to the sources that write. A dry run has none.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use unstrand_controller::dispatch::{OverloadTrip, TripTable};
use unstrand_model::entity::FeedId;
use unstrand_model::message::{Command, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;

use crate::latest_queue::LatestQueue;

/// By point, or for an agent by its node's `power_cap`.
#[derive(Default)]
pub(crate) struct CommandQueues(pub HashMap<SignalId, LatestQueue<Command>>);

impl CommandQueues {
    pub fn put(&self, command: Command, is_urgent: bool) {
        let key = match command {
            Command::Set { point, .. } => point,
            Command::Agent { node, .. } => Signal::PowerCap.of(node),
        };
        match self.0.get(&key) {
            Some(queue) if is_urgent => queue.put_first(key, command),
            Some(queue) => queue.put(key, command),
            None => {}
        }
    }
}

/// Clones share it. Nothing here waits for a device.
#[derive(Clone)]
pub struct CommandRouter(Arc<(CommandQueues, Mutex<OverloadTrip>)>);

impl CommandRouter {
    pub(crate) fn new(queues: CommandQueues, reflex: OverloadTrip) -> Self {
        Self(Arc::new((queues, reflex.into())))
    }

    fn reflex(&self) -> MutexGuard<'_, OverloadTrip> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, command: Command) {
        // It stays locked, or a cut could slip in between and be overwritten.
        let mut reflex = self.reflex();
        if reflex.lets_pass(&command) {
            self.0.0.put(command, false);
        }
    }

    pub fn arm(&self, arming: TripTable) {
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
