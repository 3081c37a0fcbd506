//! The daemon's wiring. Sources and HTTP are tasks; the controller, the journal and the history's writer have a thread each,
//! so that neither a slow client nor a slow disk delays a tick.

mod backfill;
mod changes;
mod control_api;
mod control_loop;
mod http;
mod jobs_api;
mod journal;
mod json_body;
mod metrics;
mod placement_api;
mod placement_request;
mod policy_watch;
mod recorder;
mod review;
mod snapshot;
mod stop_signal;

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use unstrand_adapters::{Clock, Inbox, Outbox};
use unstrand_controller::act::Wiring;
use unstrand_controller::store::Store;

use self::control_loop::{ControlLoop, Message, Parts};
use self::metrics::Metrics;
use self::review::Reviewer;
pub use self::snapshot::{Snapshot, SourceView};
pub use self::stop_signal::StopSignal;
use crate::setup::Setup;

/// At an exit, how long devices get to confirm their safe values.
const LEAVING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulse {
    /// Look at what has arrived only as far as protection needs.
    Glance,
    /// Take in and store what has arrived.
    Intake,
    /// That, and decide.
    Tick,
    /// That, with every value sent to its safe one.
    Leave,
}

/// A running daemon. It keeps no time of its own: whoever owns it sends the pulses.
pub struct Daemon {
    pub address: SocketAddr,
    pub inbox: Inbox,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    pub can_write: bool,
    messages: mpsc::Sender<Message>,
    control: JoinHandle<()>,
    tasks: JoinSet<()>,
}

impl Daemon {
    /// Returns once it has its windows and findings back from the store, and serves HTTP.
    pub async fn start(
        setup: Setup,
        store: Store,
        listen: SocketAddr,
        clock: Clock,
        is_dry_run: bool,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(listen)
            .await
            .map_err(|cause| anyhow!("cannot listen on {listen}: {cause}; stop what uses that port, or choose another with --listen"))?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "anyone who can reach {address} can read the site's data and post jobs, as the API has no access control"
            );
        }

        let (site, inbox, metrics) = (setup.site.clone(), Inbox::default(), Metrics::new()?);
        let wiring = if is_dry_run { Wiring::default() } else { setup.sources.wiring() };
        let can_write = wiring.consented(&site).any(|(.., point)| point.is_some());
        let mut outbox = can_write.then(Outbox::default);
        let mut tasks = setup.sources.start_with(outbox.as_mut(), &site, &inbox, &clock);
        let (messages, queue) = mpsc::channel();
        let reviewer = Reviewer::new(&setup, store.clone());
        let parts = Parts {
            setup,
            store: store.clone(),
            inbox: inbox.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
            wiring,
            outbox,
            messages: messages.clone(),
        };
        let (ready, started) = oneshot::channel();
        // The script engine cannot move between threads, so it is built on the one that runs it.
        let control = std::thread::Builder::new()
            .name("control".into())
            .stack_size(control_loop::STACK_BYTES)
            .spawn(move || match ControlLoop::restore(parts) {
                Ok(control) => {
                    drop(ready.send(Ok(control.snapshots())));
                    control.serve(queue);
                }
                Err(error) => drop(ready.send(Err(error))),
            })?;
        let snapshots = started.await.context("the control loop did not start")??;

        let routes = http::routes(http::Shared {
            site: site.clone(),
            snapshots: snapshots.clone(),
            store,
            inbox: inbox.clone(),
            reviewer,
            messages: messages.clone(),
            placer: Arc::default(),
            metrics,
            clock,
        });
        tasks.spawn(async move {
            if let Err(cause) =
                axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
            {
                tracing::error!("HTTP has stopped: {cause}");
            }
        });
        let mode = snapshots.borrow().control.mode.clone();
        tracing::info!(site = site.name, mode, "listening on http://{address}");
        Ok(Self { address, inbox, snapshots, can_write, messages, control, tasks })
    }

    /// Returns when the pulse has been handled.
    pub async fn pulse(&self, pulse: Pulse) -> anyhow::Result<()> {
        let (done, handled) = oneshot::channel();
        drop(self.messages.send(Message::Pulse(pulse, done)));
        handled.await.context("the control loop has stopped")
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    async fn leave(&self) -> anyhow::Result<()> {
        let (deadline, mut arrivals) = (Instant::now() + LEAVING, self.inbox.changes());
        while Instant::now() < deadline {
            self.pulse(Pulse::Leave).await?;
            if self.snapshot().is_settled {
                return Ok(());
            }
            _ = tokio::time::timeout_at(deadline.into(), arrivals.changed()).await;
        }
        tracing::warn!("not every safe value was confirmed; heartbeats and leases now lapse");
        Ok(())
    }

    /// Returns the plant to its safe values, stops the sources, and returns once all that they read is in the store.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        if self.can_write {
            self.leave().await?;
        }
        self.tasks.shutdown().await;
        self.pulse(Pulse::Intake).await?;
        drop(self.messages.send(Message::Exit));
        let joined = tokio::task::spawn_blocking(|| self.control.join()).await?;
        joined.map_err(|_| anyhow!("the control loop did not stop cleanly"))?;
        tracing::info!("stopped");
        Ok(())
    }
}
