//! The one connection that all units at an address share, and how a silent unit is kept from holding it up.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};
use tokio_modbus::client::Context;

use crate::address::Address;

/// Silent units together get one part in this many of the connection's time.
const PROBING_SHARE: u32 = 10;
const MIN_PROBE_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) type Gateways = HashMap<Address, Arc<Gateway>>;

#[derive(Default)]
pub(crate) struct Gateway {
    /// Taken in turn, for one request each.
    pub(super) connection: Mutex<Option<Context>>,
    /// Reads queue here first, so that a write waits for only one of them.
    pub(super) readers: Mutex<()>,
    /// The earliest that a silent unit may be tried again. Held while one is.
    next_probe: Arc<Mutex<Option<Instant>>>,
    slowest_reply_ms: AtomicU64,
}

impl Gateway {
    pub(super) fn note_reply(&self, took: Duration) {
        self.slowest_reply_ms.fetch_max(took.as_millis() as u64, Ordering::Relaxed);
    }

    /// Ample for a unit that is as quick as its neighbours.
    pub(super) fn probe_timeout(&self) -> Duration {
        MIN_PROBE_TIMEOUT.max(Duration::from_millis(self.slowest_reply_ms.load(Ordering::Relaxed)) * 3)
    }

    pub(super) async fn probe(&self) -> Probe {
        let next = self.next_probe.clone().lock_owned().await;
        sleep_until(next.unwrap_or_else(Instant::now)).await;
        Probe { next, started: Instant::now() }
    }
}

/// A silent unit's turn.
pub(super) struct Probe {
    next: OwnedMutexGuard<Option<Instant>>,
    started: Instant,
}

impl Probe {
    pub fn fail(mut self) {
        *self.next = Some(Instant::now() + self.started.elapsed() * (PROBING_SHARE - 1));
    }
}
