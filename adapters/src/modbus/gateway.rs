//! The connection that all units at one address share, and the limits that keep a silent unit from blocking
//! it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};
use tokio_modbus::client::Context;

use super::Framing;
use crate::address::Address;

/// All silent units together get at most the fraction `1 / PROBING_SHARE` of the connection's time.
const PROBING_SHARE: u32 = 10;
const MIN_PROBE_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) type Gateways = HashMap<Address, Arc<Gateway>>;

#[derive(Default)]
pub(super) struct Connection {
    pub open: Option<(Context, Framing)>,
    /// Until when the reply to a request that was given up may still come from a serial line.
    pub late_reply_until: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Gateway {
    /// The units take turns to lock this, for one request each.
    pub(super) connection: Mutex<Connection>,
    /// Reads lock this first, so that a write waits for at most one read.
    pub(super) readers: Mutex<()>,
    /// The earliest time at which a silent unit may be retried. The lock is held during a retry.
    next_probe: Arc<Mutex<Option<Instant>>>,
    slowest_reply_ms: AtomicU64,
}

impl Gateway {
    pub(super) fn note_reply(&self, took: Duration) {
        self.slowest_reply_ms.fetch_max(took.as_millis() as u64, Ordering::Relaxed);
    }

    /// A timeout that is ample for a unit as fast as the others on this gateway.
    pub(super) fn probe_timeout(&self) -> Duration {
        MIN_PROBE_TIMEOUT.max(Duration::from_millis(self.slowest_reply_ms.load(Ordering::Relaxed)) * 3)
    }

    pub(super) async fn probe(&self) -> Probe {
        let next = self.next_probe.clone().lock_owned().await;
        sleep_until(next.unwrap_or_else(Instant::now)).await;
        Probe { next, started: Instant::now() }
    }
}

/// Permission to retry one silent unit.
pub(super) struct Probe {
    next: OwnedMutexGuard<Option<Instant>>,
    started: Instant,
}

impl Probe {
    pub fn fail(mut self) {
        *self.next = Some(Instant::now() + self.started.elapsed() * (PROBING_SHARE - 1));
    }
}
