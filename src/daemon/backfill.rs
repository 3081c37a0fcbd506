//! Fills a window that an edited policy newly asks for from stored history, so that it need not wait that long.

use std::thread::JoinHandle;

use unstrand_controller::signal::SignalId;
use unstrand_controller::state::{State, WindowSpec};
use unstrand_controller::store::{History, StoreError};

pub(super) struct Backfill {
    history: History,
    points: Vec<SignalId>,
    /// The windows that are filled, or being filled.
    known: Vec<WindowSpec>,
    replay: Option<JoinHandle<Result<State, StoreError>>>,
}

impl Backfill {
    pub fn new(history: History, points: Vec<SignalId>, restored: &State) -> Self {
        Self { history, points, known: restored.windows().to_vec(), replay: None }
    }

    /// Never waits: the replay runs on its own thread, and a later call picks up its result.
    pub fn advance(&mut self, state: &mut State) {
        match self.replay.take_if(|replay| replay.is_finished()).map(JoinHandle::join) {
            Some(Ok(Ok(replayed))) => state.adopt_windows(replayed),
            Some(Ok(Err(error))) => tracing::warn!("new windows start empty: {error}"),
            _ => {}
        }
        if self.replay.is_some() || state.windows() == self.known {
            return;
        }
        let new: Vec<_> =
            state.windows().iter().copied().filter(|window| !self.known.contains(window)).collect();
        self.known = state.windows().to_vec();
        if new.is_empty() {
            return;
        }
        let (history, now, mut replayed) =
            (self.history.clone(), state.now(), State::new(state.site().clone()));
        self.points.iter().for_each(|&point| replayed.expect(point));
        replayed.set_windows(new);
        let replay = move || history.fill_windows(&mut replayed, now).map(|()| replayed);
        self.replay = std::thread::Builder::new().name("backfill".into()).spawn(replay).ok();
    }
}
