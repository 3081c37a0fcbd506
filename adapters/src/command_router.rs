//! Routes the controller's commands to the sources that write them. A dry run has no router.

use std::sync::Arc;

use foldhash::HashMap;
use unstrand_model::message::{Command, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;

use crate::latest_queue::LatestQueue;

/// The queues by point. An agent's queue is keyed by its node's `power_cap`.
#[derive(Default)]
pub(crate) struct CommandQueues(pub HashMap<SignalId, LatestQueue<Command>>);

impl CommandQueues {
    pub fn put(&self, command: Command, is_urgent: bool) {
        let key = match command {
            Command::Set { point, .. } | Command::Relinquish { point } => point,
            Command::Agent { node, .. } => Signal::PowerCap.of(node),
        };
        match self.0.get(&key) {
            Some(queue) if is_urgent => queue.put_first(key, command),
            Some(queue) => queue.put(key, command),
            None => {}
        }
    }
}

/// Called on the source's thread with each feed power reading, the time, and a function to send urgent
/// commands.
pub type MeterHook = Box<dyn Fn(Sample, Time, &mut dyn FnMut(Command)) + Send + Sync>;

/// Clones share the same queues. No method waits for a device.
#[derive(Clone)]
pub struct CommandRouter(Arc<(CommandQueues, MeterHook)>);

impl CommandRouter {
    pub(crate) fn new(queues: CommandQueues, hook: MeterHook) -> Self {
        Self(Arc::new((queues, hook)))
    }

    pub fn send(&self, command: Command) {
        self.0.0.put(command, false);
    }

    pub(crate) fn on_feed_power(&self, sample: Sample, now: Time) {
        let (queues, hook) = &*self.0;
        hook(sample, now, &mut |cut| queues.put(cut, true));
    }
}
