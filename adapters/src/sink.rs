//! The trait for outputs that pass the daemon's results on.

use unstrand_model::change::Update;

use crate::clock::Clock;
use crate::inbox::Inbox;
use crate::source::Task;
use crate::web::Url;

pub trait Sink: Send + Sync {
    /// Called on the control thread after each step, so it must not block.
    fn send(&self, update: &Update);

    /// Returns the task that does the sink's I/O, if any. The task reports its health to the inbox, as
    /// sources do. `console` is where this daemon listens.
    fn start(&self, _inbox: &Inbox, _clock: &Clock, _console: &Url) -> Option<Task> {
        None
    }

    /// Warnings for `check` to print about the sink's secrets and certificates.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}
