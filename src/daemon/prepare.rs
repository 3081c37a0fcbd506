//! The part of a start or a reload that can fail or take a long time. A running daemon continues meanwhile.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::Context;
use tokio::sync::{oneshot, watch};
use unstrand_controller::Engine;
use unstrand_controller::recording::WindowFill;
use unstrand_model::signal::SignalId;
use unstrand_store::{History, StoreError};

use super::ProcessResources;
use super::api::Server;
use super::control_loop::{ControlLoop, Message, Parts, STACK_BYTES};
use super::hall_lock::HallLock;
use super::policy_watch::PolicyWatch;
use crate::failure::Failure;
use crate::setup::Setup;
use crate::snapshot::Snapshot;

/// An engine whose windows have been filled from stored history.
pub(super) struct WarmEngine {
    pub engine: Engine,
    pub history: History,
    pub fill: WindowFill,
    pub site_text: Arc<str>,
    pub points: Arc<[SignalId]>,
    pub policy_watch: Option<PolicyWatch>,
}

type Snapshots = watch::Receiver<Arc<Snapshot>>;
type StartMessage = (Parts, mpsc::Receiver<Message>, oneshot::Sender<anyhow::Result<Snapshots>>);

pub struct Prepared {
    pub(super) setup: Setup,
    pub(super) server: Server,
    pub(super) thread: ControlThread,
    pub(super) hall_lock: HallLock,
}

/// The control loop's thread, waiting for its [`Parts`]. The thread ends if this is dropped before `start`.
pub(super) struct ControlThread(oneshot::Sender<StartMessage>, JoinHandle<()>);

impl Prepared {
    pub(super) async fn new(
        setup: Setup,
        server: Server,
        resources: &ProcessResources,
    ) -> Result<Self, Failure> {
        let hall_lock = if resources.is_dry_run {
            HallLock::default()
        } else {
            resources.hall_lock.renewed_for(&setup)?
        };
        let (site, policies, folder) =
            (setup.site.clone(), setup.policies.clone(), setup.policy_folder.clone());
        let (site_text, points) = (setup.site_text.clone(), setup.points());
        let (history, now) = (
            resources.store.history(site.clone()).with_optional(setup.sources.optional_points().collect()),
            resources.clock.now(),
        );
        let last_good = resources.store.last_good_policies()?;
        let store = resources.store.clone();
        let warm_up = move || -> Result<WarmEngine, StoreError> {
            let mut engine = Engine::new(site, &policies, &points);
            engine.restore_policies(last_good);
            let fill = engine.restore_state(|state| history.warm_up(state, now))?;
            let ledger = store.ledger_with_memory(now, now)?;
            engine.restore_state(|state| state.restore_cooling_model(&ledger));
            let policy_watch = folder.map(|folder| PolicyWatch::start(folder, policies)).transpose()?;
            Ok(WarmEngine { engine, history, fill, site_text, points, policy_watch })
        };
        let ((warmed_sender, warmed), (start, start_receiver)) = (oneshot::channel(), oneshot::channel());
        // The script engine cannot move between threads, so it is built on the one that runs it.
        let run = move || match warm_up() {
            Ok(warm) => {
                drop(warmed_sender.send(Ok(())));
                if let Ok(start) = start_receiver.blocking_recv() {
                    serve(warm, start);
                }
            }
            Err(error) => drop(warmed_sender.send(Err(error))),
        };
        let thread = std::thread::Builder::new().name("control".into()).stack_size(STACK_BYTES).spawn(run);
        let thread = ControlThread(start, thread.context("cannot start the control loop")?);
        warmed.await.context("the control loop did not start")??;
        Ok(Self { setup, server, thread, hall_lock })
    }
}

fn serve(warm: WarmEngine, (parts, queue, ready): StartMessage) {
    match ControlLoop::restore(warm, parts) {
        Ok(control) => {
            drop(ready.send(Ok(control.snapshots())));
            control.serve(queue);
        }
        Err(error) => drop(ready.send(Err(error))),
    }
}

impl ControlThread {
    /// Starts the control loop. Any previous control loop must have stopped writing to the store.
    pub async fn start(
        self,
        parts: Parts,
        queue: mpsc::Receiver<Message>,
    ) -> anyhow::Result<(Snapshots, JoinHandle<()>)> {
        let (ready, started) = oneshot::channel();
        drop(self.0.send((parts, queue, ready)));
        Ok((started.await.context("the control loop did not start")??, self.1))
    }
}
