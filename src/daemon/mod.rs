//! The daemon's wiring. Sources and HTTP are tasks on a runtime each; the controller, the journal and the history's writer
//! have a thread each, so that neither a slow client nor a slow disk delays a tick or a write.

mod announce;
mod api;
mod backfill;
mod changes;
mod control_loop;
mod courses;
mod duty;
mod intake;
mod journal;
mod metrics;
mod policy_watch;
mod prepare;
mod recent_indices;
mod recorder;
mod reload;
mod review;
mod signals;
mod snapshot;
mod weigher;

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use unstrand_adapters::kubernetes::{Election, USUAL_RESOURCE};
use unstrand_adapters::{Clock, Inbox};
use unstrand_model::wiring::Wiring;
use unstrand_store::Store;

use self::api::Server;
pub use self::api::{Settings as HttpSettings, Trial, openapi};
use self::control_loop::{Message, Parts};
pub use self::courses::Course;
pub use self::metrics::Metrics;
pub use self::prepare::Prepared;
use self::recent_indices::RecentIndices;
use self::review::Reviewer;
pub use self::signals::{StopSignal, listen_for_hangups};
pub use self::snapshot::{Snapshot, SourceView};
use self::weigher::{Weigher, Weighing};
use crate::failure::Failure;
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

/// What a reload leaves as it is.
#[derive(Clone)]
struct Lasting {
    address: SocketAddr,
    listener: Arc<TcpListener>,
    store: Store,
    clock: Clock,
    metrics: Metrics,
    is_dry_run: bool,
    source_runtime: Handle,
    election: Option<Election>,
}

/// A running daemon. It keeps no time of its own: whoever owns it sends the pulses.
pub struct Daemon {
    pub address: SocketAddr,
    pub setup: Setup,
    lasting: Lasting,
    pub inbox: Inbox,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    pub can_write: bool,
    messages: mpsc::Sender<Message>,
    control: JoinHandle<()>,
    tasks: JoinSet<()>,
    weighing: Option<Weighing>,
}

impl Daemon {
    /// Returns once it has its windows and findings back from the store, and serves HTTP.
    pub async fn start(
        setup: Setup,
        store: Store,
        listen: SocketAddr,
        clock: Clock,
        is_dry_run: bool,
    ) -> Result<Self, Failure> {
        let server = Server::new(listen, &setup.http)?;
        let ((address, listener), metrics) =
            (api::bind(listen).await?, Metrics::new().context("cannot set up the metrics")?);
        let source_runtime = start_source_runtime().context("cannot start the sources' runtime")?;
        let mut lasting = Lasting {
            address,
            listener: Arc::new(listener),
            store,
            clock,
            metrics,
            is_dry_run,
            source_runtime,
            election: None,
        };
        let prepared = Prepared::new(setup, server, &lasting).await?;
        // Only now is it fit to act. A dry run must not take the place of one that is.
        lasting.election = prepared.setup.standby.clone().filter(|_| !is_dry_run).map(|standby| {
            let _entered = lasting.source_runtime.enter();
            Election::start(standby, &gethostname::gethostname().to_string_lossy())
        });
        Self::launch(prepared, lasting, None, None).await
    }

    async fn launch(
        Prepared { setup, server, thread }: Prepared,
        lasting: Lasting,
        earlier: Option<Weighing>,
        term: Option<u64>,
    ) -> Result<Self, Failure> {
        let Lasting { address, listener, store, clock, metrics, is_dry_run, source_runtime, election } =
            lasting.clone();
        let (site, inbox, scheme) = (setup.site.clone(), Inbox::default(), server.scheme());
        let wiring = if is_dry_run { Wiring::default() } else { setup.sources.wiring() };
        let can_write = wiring.consented(&site).any(|(.., point)| point.is_some());
        let fence =
            can_write.then(|| election.as_ref().map(|election| election.fence.clone()).unwrap_or_default());
        let (mut tasks, outbox) = {
            let _entered = source_runtime.enter();
            setup.sources.start_with(fence.as_ref(), &site, &inbox, &clock)
        };
        let (messages, queue) = mpsc::channel();
        let reviewer = Reviewer::new(&setup, store.clone());
        let (records, is_steering) = (store.weights()?, wiring.steered(&site).next().is_some());
        let slurm = setup.sources.slurm().filter(|_| is_steering).cloned();
        if slurm.is_none() && earlier.is_none() && !records.is_empty() {
            tracing::warn!(
                "Slurm may still have the weights of an earlier run; `scontrol reconfigure` gives it the site's own"
            );
        }
        let weigher = slurm.map(|slurm| Weigher {
            slurm,
            site: site.clone(),
            store: store.clone(),
            records,
            clock: clock.clone(),
            messages: messages.clone(),
        });
        let gpu_resource =
            setup.sources.kubernetes().map_or(USUAL_RESOURCE, |cluster| &cluster.gpu_resource).into();
        let publisher = setup.publisher.clone();
        let parts = Parts {
            store: store.clone(),
            inbox: inbox.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
            wiring,
            outbox,
            election: election.map(|election| (election, term)),
            messages: messages.clone(),
        };
        let (snapshots, control) = thread.go(parts, queue).await?;

        let weighing = Weighing::start(weigher, earlier, snapshots.clone(), &messages);
        if let Some(publisher) = publisher {
            tasks.spawn(announce::run(publisher, snapshots.clone(), inbox.clone(), clock.clone()));
        }
        tasks.spawn(server.serve(
            listener,
            api::Shared {
                site: site.clone(),
                snapshots: snapshots.clone(),
                store,
                inbox: inbox.clone(),
                indices: RecentIndices::new(reviewer.clone(), clock.clone()),
                reviewer,
                messages: messages.clone(),
                placer: Arc::default(),
                asking: Arc::default(),
                courses: Default::default(),
                gpu_resource,
                metrics,
                clock,
            },
        ));
        let mode = snapshots.borrow().control.mode.clone();
        tracing::info!(
            site = site.name,
            version = site.version.as_deref(),
            mode,
            "listening on {scheme}://{address}"
        );
        Ok(Self { address, setup, lasting, inbox, snapshots, can_write, messages, control, tasks, weighing })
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

    pub fn metrics(&self) -> &Metrics {
        &self.lasting.metrics
    }

    /// Repeats a pulse until no write is on its way.
    async fn settle(&self, pulse: Pulse) -> anyhow::Result<()> {
        let (deadline, mut arrivals) = (Instant::now() + LEAVING, self.inbox.changes());
        while Instant::now() < deadline {
            self.pulse(pulse).await?;
            if self.snapshot().is_settled {
                return Ok(());
            }
            _ = tokio::time::timeout_at(deadline.into(), arrivals.changed()).await;
        }
        tracing::warn!("not every safe value was confirmed");
        Ok(())
    }

    /// Returns the plant to its safe values, stops the sources, and returns once all that they read is in the store.
    pub async fn stop(self) -> anyhow::Result<()> {
        if self.can_write {
            self.settle(Pulse::Leave).await?;
        }
        let election = self.lasting.election.clone();
        self.shut_down().await?;
        if let Some(election) = election {
            election.resign().await;
        }
        tracing::info!("stopped");
        Ok(())
    }

    async fn shut_down(mut self) -> anyhow::Result<()> {
        if let Some(weighing) = self.weighing.take() {
            weighing.finish().await?;
        }
        self.tasks.shutdown().await;
        self.pulse(Pulse::Intake).await?;
        drop(self.messages.send(Message::Exit));
        let joined = tokio::task::spawn_blocking(|| self.control.join()).await?;
        joined.map_err(|_| anyhow!("the control loop did not stop cleanly"))
    }
}

/// It lasts as long as the process.
fn start_source_runtime() -> std::io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("sources").enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}
