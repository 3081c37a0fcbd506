//! All of unstrand's device I/O, and none of its decisions. Internal: its API may change in any release.
//!
//! Each protocol has a module with its own config type. A live source runs as its own task and
//! leaves samples in the [`Inbox`], so a dead device delays nothing else.

pub mod access;
mod address;
pub mod agent;
mod backoff;
mod clock;
mod command_router;
pub mod dsx;
pub mod files;
mod fleet;
mod inbox;
mod job_board;
pub mod job_message;
pub mod kubernetes;
mod latest_queue;
mod modbus;
mod mqtt;
mod nvml;
mod point;
mod polling;
mod prometheus;
mod publisher;
mod redfish;
pub mod slurm;
pub mod source;
mod sources;
mod template;
mod values;
pub mod web;

#[cfg(test)]
mod testing;

pub use clock::{Clock, ClockHand};
pub use command_router::CommandRouter;
pub use inbox::{Inbox, SampleSender, SourceStatus};
pub use latest_queue::Fence;
pub use mqtt::session::Broker;
pub use point::Point;
pub use publisher::Publisher;
pub use sources::{PointDiscovery, SourceEntry, SourceKind, Sources, source_kinds, sources_schema};
