//! When an edited policy needs a new window, fills it from stored history, so that the policy does not have
//! to wait for live data to fill it.

use std::sync::Arc;
use std::thread::JoinHandle;

use unstrand_controller::Engine;
use unstrand_controller::recording::WindowFill;
use unstrand_controller::state::{State, WindowSpec};
use unstrand_model::signal::SignalId;
use unstrand_store::{History, StoreError};

pub(super) struct Backfill {
    history: History,
    points: Arc<[SignalId]>,
    /// The windows that are filled, or being filled.
    known: Vec<WindowSpec>,
    replay: Option<JoinHandle<Result<(State, WindowFill), StoreError>>>,
}

impl Backfill {
    pub fn new(history: History, points: Arc<[SignalId]>, restored: &State) -> Self {
        Self { history, points, known: restored.windows().to_vec(), replay: None }
    }

    /// Never waits: the replay runs on its own thread, and a later call picks up its result.
    pub fn advance(&mut self, engine: &mut Engine) {
        match self.replay.take_if(|replay| replay.is_finished()).map(JoinHandle::join) {
            Some(Ok(Ok((replayed, fill)))) => engine.adopt_windows(replayed, fill),
            Some(Ok(Err(error))) => tracing::warn!("new windows start empty: {error}"),
            _ => {}
        }
        let state = engine.state();
        if self.replay.is_some() || state.windows() == self.known {
            return;
        }
        let new: Vec<_> =
            state.windows().iter().copied().filter(|window| !self.known.contains(window)).collect();
        self.known = state.windows().to_vec();
        if new.is_empty() {
            return;
        }
        let (history, now) = (self.history.clone(), state.now());
        let mut replayed = state.for_backfill(&self.points, new);
        let replay = move || history.fill_windows(&mut replayed, now).map(|fill| (replayed, fill));
        self.replay = std::thread::Builder::new().name("backfill".into()).spawn(replay).ok();
    }
}
