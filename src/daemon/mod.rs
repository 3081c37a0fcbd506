//! The daemon's wiring. The sources and HTTP run on separate async runtimes. The control loop, the journal
//! and the store's writer each have a thread, so that neither a slow client nor a slow disk delays a tick or
//! a write.
//!
//! The control loop steps the engine on every tick. It also records what has arrived every second, or at a large
//! site up to every five, and looks at arrivals for protection at most every 20 ms. It publishes a snapshot, from
//! which HTTP draws pages and a task keeps Slurm's weights in step. What only the engine knows, such as a window's
//! contents, is asked of the loop between two steps. The overload trip sends its cuts from the meter's own task, on
//! a connection that carries nothing else.
//!
//! A reload builds a second control loop, which fills its windows while the first still runs, and takes over once
//! the first has stored its last record. The log, the reading of policy files and an assessment of the history have
//! a thread each. One list, `api/routes.rs`, makes the router, the check of roles and the OpenAPI description.

mod api;
mod backfill;
mod log_sink;
mod results;
mod control_loop;
mod hall_lock;
mod history_cache;
mod history_replay;
mod journal;
mod last_day;
mod leadership;
mod metrics;
mod policy_watch;
mod prepare;
mod recent_indices;
mod reload;
mod review;
#[cfg(test)]
mod test_history;
mod signals;
mod slurm_weights;
mod store_writer;

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use unstrand_adapters::kubernetes::{DEFAULT_RESOURCE, Election};
use unstrand_adapters::{Clock, Inbox, MeterHook, Sink};
use unstrand_controller::dispatch::OverloadTrip;
use unstrand_model::wiring::Wiring;
use unstrand_store::Store;

use self::api::Server;
pub use self::api::{Trial, openapi};
use self::control_loop::{Message, Parts};
use self::log_sink::LogSink;
pub use self::metrics::Metrics;
pub use self::prepare::Prepared;
use self::recent_indices::RecentIndices;
use self::review::Reviewer;
pub use self::signals::{StopSignal, listen_for_hangups};
use self::slurm_weights::{SlurmWeightSync, WeightSyncTask};
use crate::failure::Failure;
use crate::setup::Setup;
use crate::snapshot::Snapshot;

/// How long devices get to confirm their safe values before an exit or a reload.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cycle {
    /// Ingest new samples, only as far as protection needs them.
    Protect,
    /// Ingest new samples fully, and store them.
    Record,
    /// Ingest and store as `Record` does, and run the policies.
    Tick,
    /// A tick that sends every value to its safe one, before an exit.
    Exit,
}

/// The resources that are kept across a reload.
#[derive(Clone)]
struct ProcessResources {
    address: SocketAddr,
    listener: Arc<TcpListener>,
    store: Store,
    clock: Clock,
    metrics: Metrics,
    is_dry_run: bool,
    source_runtime: Handle,
    election: Option<Election>,
    hall_lock: hall_lock::HallLock,
}

/// A running daemon. It has no timer of its own: its owner triggers each cycle with [`Daemon::run_cycle`].
pub struct Daemon {
    pub address: SocketAddr,
    pub setup: Setup,
    resources: ProcessResources,
    pub inbox: Inbox,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    pub can_write: bool,
    messages: mpsc::Sender<Message>,
    control: JoinHandle<()>,
    tasks: JoinSet<()>,
    weight_sync_task: Option<WeightSyncTask>,
}

impl Daemon {
    /// Returns once the daemon has restored its windows and findings from the store, and is serving HTTP.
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
        let mut resources = ProcessResources {
            address,
            listener: Arc::new(listener),
            store,
            clock,
            metrics,
            is_dry_run,
            source_runtime,
            election: None,
            hall_lock: Default::default(),
        };
        let prepared = Prepared::new(setup, server, &resources).await?;
        // The daemon joins the election only now that it is ready to act. A dry run never joins, because it
        // must not displace a controller that can act.
        resources.election = prepared.setup.standby.clone().filter(|_| !is_dry_run).map(|standby| {
            let _entered = resources.source_runtime.enter();
            Election::start(standby, &gethostname::gethostname().to_string_lossy())
        });
        Self::launch(prepared, resources, None, None).await
    }

    async fn launch(
        Prepared { setup, server, thread, hall_lock }: Prepared,
        mut resources: ProcessResources,
        previous_sync: Option<WeightSyncTask>,
        term: Option<u64>,
    ) -> Result<Self, Failure> {
        resources.hall_lock = hall_lock;
        let ProcessResources {
            address,
            listener,
            store,
            clock,
            metrics,
            is_dry_run,
            source_runtime,
            election,
            ..
        } = resources.clone();
        let (site, inbox, scheme) = (setup.site.clone(), Inbox::default(), server.scheme());
        let wiring = if is_dry_run { Wiring::default() } else { setup.sources.wiring() };
        let can_write = wiring.permitted_targets(&site).any(|(.., point)| point.is_some());
        let fence =
            can_write.then(|| election.as_ref().map(|election| election.fence.clone()).unwrap_or_default());
        let trip = OverloadTrip::new(site.clone());
        let sources_trip = trip.clone();
        let hook: MeterHook = Box::new(move |sample, now, send| sources_trip.on_sample(sample, now, send));
        let (mut tasks, router) = {
            let _entered = source_runtime.enter();
            setup.sources.start_with(fence.map(|fence| (fence, hook)), &site, &inbox, &clock)
        };
        let (messages, queue) = mpsc::channel();
        let reviewer =
            Reviewer::new(&setup, store.clone()).context("cannot start a thread for the indices")?;
        let (records, is_steering) = (store.weights()?, wiring.steered(&site).next().is_some());
        let slurm = setup.sources.slurm().filter(|_| is_steering).cloned();
        if slurm.is_none() && previous_sync.is_none() && !records.is_empty() {
            tracing::warn!(
                "Slurm may still have the weights of an earlier run; `scontrol reconfigure` gives it the site's own"
            );
        }
        let weight_sync = slurm.map(|slurm| SlurmWeightSync {
            slurm,
            site: site.clone(),
            store: store.clone(),
            records,
            clock: clock.clone(),
            messages: messages.clone(),
        });
        let gpu_resource =
            setup.sources.kubernetes().map_or(DEFAULT_RESOURCE, |cluster| &cluster.gpu_resource).into();
        let parts = Parts {
            store: store.clone(),
            inbox: inbox.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
            wiring,
            router,
            trip,
            sinks: [Arc::new(LogSink) as Arc<dyn Sink>].into_iter().chain(setup.sinks.clone()).collect(),
            election: election.map(|election| (election, term)),
            messages: messages.clone(),
        };
        let (snapshots, control) = thread.start(parts, queue).await?;

        let weight_sync_task =
            WeightSyncTask::start(weight_sync, previous_sync, snapshots.clone(), &messages);
        let host = match address.ip().is_unspecified() {
            true => format!("{}:{}", gethostname::gethostname().to_string_lossy(), address.port()),
            false => address.to_string(),
        };
        let console =
            format!("{scheme}://{host}").parse().or_else(|_| format!("{scheme}://localhost").parse());
        let console = console.context("cannot name the console's address")?;
        for task in setup.sinks.iter().filter_map(|sink| sink.start(&inbox, &clock, &console)) {
            tasks.spawn(task);
        }
        let (indices, keep_up) = RecentIndices::start(reviewer.clone(), clock.clone(), snapshots.clone());
        tasks.spawn(keep_up);
        tasks.spawn(server.serve(
            listener,
            api::Shared {
                site: site.clone(),
                snapshots: snapshots.clone(),
                store,
                inbox: inbox.clone(),
                indices,
                reviewer,
                messages: messages.clone(),
                placer: Arc::default(),
                query_lock: Arc::default(),
                stop_lock: Arc::default(),
                history_cache: Default::default(),
                gpu_resource,
                metrics,
                clock,
            },
        ));
        let mode = snapshots.borrow().control.mode.to_string();
        tracing::info!(
            site = site.name,
            version = site.version.as_deref(),
            mode,
            "listening on {scheme}://{address}"
        );
        Ok(Self {
            address,
            setup,
            resources,
            inbox,
            snapshots,
            can_write,
            messages,
            control,
            tasks,
            weight_sync_task,
        })
    }

    /// Runs one cycle on the control loop, and returns when the cycle has finished.
    pub async fn run_cycle(&self, cycle: Cycle) -> anyhow::Result<()> {
        let (done, handled) = oneshot::channel();
        drop(self.messages.send(Message::Cycle(cycle, done)));
        handled.await.context("the control loop has stopped")
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.resources.metrics
    }

    /// Repeats a cycle until no write is pending, or until [`SETTLE_TIMEOUT`] has passed.
    async fn settle(&self, cycle: Cycle) -> anyhow::Result<()> {
        let (deadline, mut arrivals) = (Instant::now() + SETTLE_TIMEOUT, self.inbox.changes());
        while Instant::now() < deadline {
            self.run_cycle(cycle).await?;
            if self.snapshot().is_settled {
                return Ok(());
            }
            _ = tokio::time::timeout_at(deadline.into(), arrivals.changed()).await;
        }
        tracing::warn!("not every safe value was confirmed");
        Ok(())
    }

    /// Returns the plant to its safe values and stops the sources. It returns once every sample is in the
    /// store.
    pub async fn stop(self) -> anyhow::Result<()> {
        if self.can_write {
            self.settle(Cycle::Exit).await?;
            let not_safe = self.snapshot().control.not_safe.join(", ");
            if !not_safe.is_empty() {
                tracing::error!(
                    "exiting although these are not safe yet: {not_safe}; check them at their devices"
                );
            }
        }
        let election = self.resources.election.clone();
        self.shut_down().await?;
        if let Some(election) = election {
            election.resign().await;
        }
        tracing::info!("stopped");
        Ok(())
    }

    async fn shut_down(mut self) -> anyhow::Result<()> {
        if let Some(weight_sync_task) = self.weight_sync_task.take() {
            weight_sync_task.finish().await?;
        }
        self.tasks.shutdown().await;
        drop(self.messages.send(Message::Close));
        self.run_cycle(Cycle::Record).await?;
        drop(self.messages.send(Message::Exit));
        let joined = tokio::task::spawn_blocking(|| self.control.join()).await?;
        joined.map_err(|_| anyhow!("the control loop did not stop cleanly"))
    }
}

/// The runtime is leaked, so that it lives as long as the process.
fn start_source_runtime() -> std::io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("sources").enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}
