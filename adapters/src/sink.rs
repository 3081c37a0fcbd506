//! What a module implements to pass the daemon's results on.

use unstrand_model::change::Update;

use crate::clock::Clock;
use crate::inbox::Inbox;
use crate::source::Task;

pub trait Sink: Send + Sync {
    /// Is called on the control thread after each step, so it must not wait for anything.
    fn send(&self, update: &Update);

    /// Returns the task that does its I/O, if it needs one. It reports its health to the inbox, as sources do.
    fn start(&self, _inbox: &Inbox, _clock: &Clock) -> Option<Task> {
        None
    }

    /// What `check` should say about its secrets and certificates.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}
