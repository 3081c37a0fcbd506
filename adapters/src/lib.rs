//! All of unstrand's device I/O, and none of its decisions. Internal: its API may change in any release.
//!
//! Each protocol has a module with its own config type. A live source runs as its own task and
//! leaves samples in the [`Inbox`], so a dead device delays nothing else.

mod address;
pub mod agent;
mod backoff;
mod clock;
pub mod files;
mod inbox;
pub mod job_message;
mod modbus;
mod mqtt;
mod nvml;
mod outbox;
mod point;
pub mod served;
mod simulated;
mod source;

#[cfg(test)]
mod testing;

pub use clock::{Clock, ClockHand};
pub use inbox::{Inbox, SourceStatus};
pub use outbox::Outbox;
pub use point::Point;
pub use source::{Source, Sources};
