//! The part of a start or a reload that can be refused or take long. A running daemon goes on meanwhile.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::Context;
use tokio::sync::{oneshot, watch};
use unstrand_controller::Engine;
use unstrand_controller::recording::WindowFill;
use unstrand_model::signal::SignalId;
use unstrand_store::{History, StoreError};

use super::Lasting;
use super::api::Server;
use super::control_loop::{ControlLoop, Message, Parts, STACK_BYTES};
use super::policy_watch::PolicyWatch;
use crate::failure::Failure;
use crate::setup::Setup;
use crate::snapshot::Snapshot;

/// A controller whose windows are filled.
pub(super) struct Warm {
    pub engine: Engine,
    pub history: History,
    pub fill: WindowFill,
    pub site_text: Arc<str>,
    pub points: Arc<[SignalId]>,
    pub policy_watch: Option<PolicyWatch>,
}

type Snapshots = watch::Receiver<Arc<Snapshot>>;
type Go = (Parts, mpsc::Receiver<Message>, oneshot::Sender<anyhow::Result<Snapshots>>);

pub struct Prepared {
    pub(super) setup: Setup,
    pub(super) server: Server,
    pub(super) thread: ControlThread,
}

/// It waits for its parts, and ends if it is dropped first.
pub(super) struct ControlThread(oneshot::Sender<Go>, JoinHandle<()>);

impl Prepared {
    pub(super) async fn new(setup: Setup, server: Server, lasting: &Lasting) -> Result<Self, Failure> {
        let (site, policies, folder) =
            (setup.site.clone(), setup.policies.clone(), setup.policy_folder.clone());
        let (site_text, points) = (setup.site_text.clone(), setup.points());
        let (history, now) = (
            lasting.store.history(site.clone()).with_optional(setup.sources.optional_points().collect()),
            lasting.clock.now(),
        );
        let warm_up = move || -> Result<Warm, StoreError> {
            let mut engine = Engine::new(site, &policies, &points);
            let fill = engine.restore_state(|state| history.warm_up(state, now))?;
            let policy_watch = folder.map(|folder| PolicyWatch::start(folder, policies)).transpose()?;
            Ok(Warm { engine, history, fill, site_text, points, policy_watch })
        };
        let ((tell, warmed), (go, wait)) = (oneshot::channel(), oneshot::channel());
        // The script engine cannot move between threads, so it is built on the one that runs it.
        let run = move || match warm_up() {
            Ok(warm) => {
                drop(tell.send(Ok(())));
                if let Ok(go) = wait.blocking_recv() {
                    serve(warm, go);
                }
            }
            Err(error) => drop(tell.send(Err(error))),
        };
        let thread = std::thread::Builder::new().name("control".into()).stack_size(STACK_BYTES).spawn(run);
        let thread = ControlThread(go, thread.context("cannot start the control loop")?);
        warmed.await.context("the control loop did not start")??;
        Ok(Self { setup, server, thread })
    }
}

fn serve(warm: Warm, (parts, queue, ready): Go) {
    match ControlLoop::restore(warm, parts) {
        Ok(control) => {
            drop(ready.send(Ok(control.snapshots())));
            control.serve(queue);
        }
        Err(error) => drop(ready.send(Err(error))),
    }
}

impl ControlThread {
    /// No other may be writing to the store by now.
    pub async fn go(
        self,
        parts: Parts,
        queue: mpsc::Receiver<Message>,
    ) -> anyhow::Result<(Snapshots, JoinHandle<()>)> {
        let (ready, started) = oneshot::channel();
        drop(self.0.send((parts, queue, ready)));
        Ok((started.await.context("the control loop did not start")??, self.1))
    }
}
