//! The daemon's wiring. Sources and HTTP are tasks; the controller and the store's writer have a thread each,
//! so that neither a slow client nor a slow disk delays a tick.

mod backfill;
mod changes;
mod control_loop;
mod http;
mod jobs_api;
mod metrics;
mod policy_watch;
mod recorder;
mod review;
mod snapshot;
mod stop_signal;

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use unstrand_adapters::{Clock, Inbox};
use unstrand_controller::store::Store;

use self::control_loop::{ControlLoop, Parts};
use self::metrics::Metrics;
use self::review::Reviewer;
pub use self::snapshot::{Snapshot, SourceView};
pub use self::stop_signal::StopSignal;
use crate::setup::Setup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulse {
    /// Take in and store what has arrived.
    Intake,
    /// That, and decide.
    Tick,
}

/// A running daemon. It keeps no time of its own: whoever owns it sends the pulses.
pub struct Daemon {
    pub address: SocketAddr,
    pub inbox: Inbox,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    pulses: mpsc::Sender<(Pulse, oneshot::Sender<()>)>,
    control: JoinHandle<()>,
    tasks: JoinSet<()>,
}

impl Daemon {
    /// Returns once it has its windows and findings back from the store, and serves HTTP.
    pub async fn start(setup: Setup, store: Store, listen: SocketAddr, clock: Clock) -> anyhow::Result<Self> {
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
        let mut tasks = setup.sources.start(&site, &inbox, &clock);
        let reviewer = Reviewer::new(&setup, store.clone());
        let parts = Parts {
            setup,
            store: store.clone(),
            inbox: inbox.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
        };
        let (pulses, queue) = mpsc::channel();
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
            metrics,
            clock,
        });
        tasks.spawn(async move {
            if let Err(cause) = axum::serve(listener, routes).await {
                tracing::error!("HTTP has stopped: {cause}");
            }
        });
        tracing::info!(site = site.name, mode = "dry-run", "listening on http://{address}");
        Ok(Self { address, inbox, snapshots, pulses, control, tasks })
    }

    /// Returns when the pulse has been handled.
    pub async fn pulse(&self, pulse: Pulse) -> anyhow::Result<()> {
        let (done, handled) = oneshot::channel();
        drop(self.pulses.send((pulse, done)));
        handled.await.context("the control loop has stopped")
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Stops the sources, and returns once all that they read is in the store.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.tasks.shutdown().await;
        self.pulse(Pulse::Intake).await?;
        drop(self.pulses);
        let joined = tokio::task::spawn_blocking(|| self.control.join()).await?;
        joined.map_err(|_| anyhow!("the control loop did not stop cleanly"))?;
        tracing::info!("stopped");
        Ok(())
    }
}
