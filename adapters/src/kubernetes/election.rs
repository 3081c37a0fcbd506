//! Elects the active controller with a Kubernetes Lease, which also carries the state that a successor needs.
//!
//! The controllers' clocks are never compared. The holder measures from just before it requested a renewal,
//! and stops writing early. The standby measures from when it saw that renewal, and waits for the full
//! duration.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use unstrand_model::journal::{Batch, DispatcherState, Orders, Stop};

use super::lease::{Lease, Standby};
use crate::latest_queue::Fence;

/// This constant and the next are fractions of the Lease's duration. The time left after the holder stops
/// writing lets writes in flight finish.
const WRITE_FRACTION: f64 = 0.7;
const RENEWAL_FRACTION: f64 = 0.1;
/// With this fraction left in which to write, the holder sends safe values.
const SAFE_VALUES_FRACTION: f64 = 0.35;
/// Kubernetes allows 256 KiB of annotations.
const MAX_SHARED_BYTES: usize = 240 * 1024;

#[derive(Clone, Default, PartialEq)]
pub struct LeaseRole {
    /// `Some` while this controller is active. The number rises each time that it becomes active.
    pub term: Option<u64>,
    pub holder: Option<String>,
    /// The state shared through the Lease. `None` until the Lease has been seen to carry any.
    pub shared: Option<Arc<DispatcherState>>,
    /// Why the API server cannot be used.
    pub error: Option<String>,
}

enum Request {
    Share(u64, Box<Batch>),
    Resign,
}

type PendingRequest = (Request, oneshot::Sender<Result<(), String>>);

/// A handle to the election task, which ends when the last clone is dropped.
#[derive(Clone)]
pub struct Election {
    pub identity: String,
    pub fence: Fence,
    pub role: watch::Receiver<LeaseRole>,
    requests: mpsc::UnboundedSender<PendingRequest>,
    duration: Duration,
}

impl Election {
    /// `host` only helps people to tell the controllers apart.
    pub fn start(standby: Standby, host: &str) -> Self {
        let identity = format!("{host}_{:08x}", RandomState::new().hash_one(()) >> 32);
        let (fence, (role, role_receiver), (requests, asked)) =
            (Fence::default(), watch::channel(LeaseRole::default()), mpsc::unbounded_channel());
        fence.close_at(Instant::now());
        let duration = standby.duration;
        let candidate = Candidate {
            standby,
            identity: identity.clone(),
            fence: fence.clone(),
            role,
            terms: 0,
            held: None,
            seen: None,
            is_unshared: false,
        };
        tokio::spawn(candidate.run(asked));
        Self { identity, fence, role: role_receiver, requests, duration }
    }

    /// Whether renewals have failed for so long that the holder must send safe values while it still may.
    pub fn is_running_out(&self) -> bool {
        !self.fence.is_open_at(Instant::now() + self.duration.mul_f64(SAFE_VALUES_FRACTION))
    }

    /// Blocks until the Lease stores the part of `batch` that a successor needs. Fails if `term` has ended.
    pub fn share(&self, term: u64, batch: &Batch) -> Result<(), String> {
        let (reply, answer) = oneshot::channel();
        drop(self.requests.send((Request::Share(term, DispatcherState::shared_part(batch).into()), reply)));
        answer.blocking_recv().unwrap_or(Err(NOT_ACTIVE.into()))
    }

    /// Lets the standby take over at once. The caller must ensure that no write is in flight.
    pub async fn resign(&self) {
        let (reply, answer) = oneshot::channel();
        drop(self.requests.send((Request::Resign, reply)));
        if let Ok(Err(why)) = answer.await {
            tracing::warn!("the standby must wait for the Lease to run out: {why}");
        }
    }
}

const NOT_ACTIVE: &str = "this controller is no longer the active one";

struct Candidate {
    standby: Standby,
    identity: String,
    fence: Fence,
    role: watch::Sender<LeaseRole>,
    terms: u64,
    /// The Lease as we last wrote it.
    held: Option<Lease>,
    /// The Lease's spec under another holder, and the time since which it has not changed.
    seen: Option<(Value, Instant)>,
    is_unshared: bool,
}

impl Candidate {
    async fn run(mut self, mut asked: mpsc::UnboundedReceiver<PendingRequest>) {
        let mut next_round = Instant::now();
        loop {
            let request = match tokio::time::timeout_at(next_round.into(), asked.recv()).await {
                Ok(Some(request)) => Some(request),
                Ok(None) => return,
                Err(_) => None,
            };
            match request {
                Some((Request::Resign, reply)) => return drop(reply.send(self.resign().await)),
                Some((Request::Share(term, batch), reply)) => {
                    drop(reply.send(self.share(term, *batch).await))
                }
                None => {}
            }
            if Instant::now() >= next_round {
                next_round = Instant::now() + self.standby.duration.mul_f64(RENEWAL_FRACTION);
                _ = self.round().await;
            }
        }
    }

    async fn share(&mut self, term: u64, batch: Batch) -> Result<(), String> {
        let role = self.role.borrow().clone();
        if role.term != Some(term) {
            return Err(NOT_ACTIVE.into());
        }
        let mut shared = role.shared.as_deref().cloned().unwrap_or_default();
        shared.add_shared(batch);
        if text_of(&shared).len() > MAX_SHARED_BYTES {
            shared.orders.forget_findings();
        }
        if text_of(&shared).len() > MAX_SHARED_BYTES {
            return Err(
                "the orders and setpoints no longer fit the Lease; end some holds or rejections".into()
            );
        }
        self.is_unshared |= role.shared.as_deref() != Some(&shared);
        self.role.send_modify(|role| role.shared = Some(shared.into()));
        if self.is_unshared {
            self.round().await.map_err(|why| format!("the Lease cannot be written: {why}"))?;
        }
        if self.is_unshared || self.role.borrow().term != Some(term) {
            Err(NOT_ACTIVE.into())
        } else {
            Ok(())
        }
    }

    async fn round(&mut self) -> Result<(), String> {
        // After a pause of this process, another controller may have held the Lease in the meantime.
        self.step_down_if_fenced();
        let outcome = self.contend().await;
        self.step_down_if_fenced();
        self.role
            .send_if_modified(|role| std::mem::replace(&mut role.error, outcome.clone().err()) != role.error);
        outcome
    }

    fn step_down_if_fenced(&mut self) {
        if !self.fence.is_open() {
            self.role.send_if_modified(|role| role.term.take().is_some());
        }
    }

    async fn contend(&mut self) -> Result<(), String> {
        let (asked, is_active) = (Instant::now(), self.role.borrow().term.is_some());
        let mut lease = match self.held.take().filter(|_| is_active) {
            Some(lease) => lease,
            None => self.standby.read().await?,
        };
        let is_ours = lease.holder().as_ref() == Some(&self.identity) || (is_active && !lease.exists());
        if !is_ours {
            self.fence.close_at(asked);
            self.follow(&lease);
            if !self.is_free(&lease) {
                return Ok(());
            }
        }
        lease.hold(&self.identity, self.standby.duration);
        self.role.borrow().shared.iter().for_each(|shared| lease.share(text_of(shared)));
        self.held = self.standby.write(&lease).await?;
        if self.held.is_some() {
            self.fence.close_at(asked + self.standby.duration.mul_f64(WRITE_FRACTION));
            (self.is_unshared, self.terms) = (false, self.terms + u64::from(!(is_active && is_ours)));
            self.role.send_modify(|role| {
                (role.term, role.holder) = (Some(self.terms), Some(self.identity.clone()))
            });
        }
        Ok(())
    }

    fn follow(&mut self, lease: &Lease) {
        // Unreadable state may have contained a stop order, so assume that it did.
        let unreadable = |_| {
            let stopped = Some(Stop::automatic(
                jiff::Timestamp::now().into(),
                "unstrand, as the Lease's orders cannot be read",
            ));
            DispatcherState { orders: Orders::stopped(stopped), ..DispatcherState::default() }
        };
        let shared = lease.shared().map(|text| serde_json::from_str(text).unwrap_or_else(unreadable).into());
        self.role.send_modify(|role| {
            (role.term, role.holder, role.shared) = (None, lease.holder(), shared.or(role.shared.take()))
        });
    }

    /// Whether we may take the Lease. A Lease that was deleted while held must expire like one that is not
    /// renewed.
    fn is_free(&mut self, lease: &Lease) -> bool {
        if lease.holder().is_none() && (lease.exists() || self.seen.is_none()) {
            return true;
        }
        self.seen.take_if(|(spec, _)| spec != lease.spec());
        let (_, since) = self.seen.get_or_insert_with(|| (lease.spec().clone(), Instant::now()));
        since.elapsed() >= lease.duration().unwrap_or(Duration::ZERO).max(self.standby.duration)
    }

    async fn resign(&mut self) -> Result<(), String> {
        self.fence.close_at(Instant::now());
        let Some(mut lease) = self.held.take() else { return Ok(()) };
        lease.hold("", self.standby.duration);
        self.standby.write(&lease).await.map(drop)
    }
}

fn text_of(shared: &DispatcherState) -> String {
    // Serialising this state to JSON cannot fail.
    serde_json::to_string(shared).unwrap_or_default()
}
