//! All of unstrand's device I/O, and none of its decisions. Internal: its API may change in any release.
//!
//! Each protocol has a module with its own config type. A live source runs as its own task and
//! leaves samples in the [`Inbox`], so a dead device delays nothing else.

// Each module imports only those that are listed before it.
mod address;
mod backoff;
mod clock;
mod polling;
pub mod access;
mod kept_socket;
pub mod web;
mod template;
mod point;
mod profile_file;
mod latest_queue;
mod command_router;
mod job_board;
mod inbox;
mod fleet;
mod values;
pub mod source;
mod sink;
pub mod slurm;
pub mod job_message;
pub mod kubernetes;
mod modbus;
pub mod snmp;
pub mod bacnet;
mod mqtt;
mod nvml;
pub mod agent;
pub mod dsx;
mod prometheus;
mod redfish;
pub mod files;
mod publisher;
mod notify;
mod sinks;
mod sources;

#[cfg(test)]
mod testing;

pub use clock::{Clock, ClockSetter};
pub use command_router::{CommandRouter, MeterHook};
pub use inbox::{Inbox, SampleSender, SourceStatus};
pub use latest_queue::Fence;
pub use mqtt::session::Broker;
pub use point::Point;
pub use sink::Sink;
pub use sinks::{SinkKind, sink_kinds};
pub use sources::{
    OfferedPoint, PointDiscovery, SourceEntry, SourceKind, Sources, source_kinds, sources_schema,
};
