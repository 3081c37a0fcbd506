//! Keeps a second daemon on this machine from writing to the same devices. One on another machine is noticed by its
//! heartbeats and by the agents' reports.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use indexmap::IndexMap;
use unstrand_model::version::{self, Version};

use crate::setup::Setup;

/// A name in the abstract socket namespace for each source that writes. Unlike a lock file, such a name is the same for
/// every user and service, and the system releases it however the process ends. Nothing is ever read from the sockets.
#[derive(Clone, Default)]
pub(super) struct HallLock(IndexMap<Version, Arc<UnixDatagram>>);

impl HallLock {
    /// The lock for `setup`. It shares what this one already holds, as at a reload.
    pub fn renewed_for(&self, setup: &Setup) -> anyhow::Result<Self> {
        let writes = setup.sources.wiring().permitted_targets(&setup.site).any(|(.., point)| point.is_some());
        // A Lease already lets only one of two controllers write.
        let writers = setup.sources.device_writers().filter(|_| writes && setup.standby.is_none());
        let take = |source: &Version| {
            let name = version::of(format!("{}\n{source}", setup.site.name));
            let bind = || {
                UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("unstrand/{name}"))?)
                    .map(Arc::new)
            };
            match self.0.get(&name).cloned().map_or_else(bind, Ok) {
                Err(cause) if cause.kind() == ErrorKind::AddrInUse => Err(anyhow!(
                    "another unstrand on this machine already acts on {}; stop that one, or add --dry-run to this one",
                    setup.site.name
                )),
                socket => Ok((name, socket.context("cannot check for another daemon")?)),
            }
        };
        writers.map(take).collect::<anyhow::Result<_>>().map(Self)
    }
}
