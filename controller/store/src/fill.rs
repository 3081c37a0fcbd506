//! Fills a state's windows from history, in a way that a replay can repeat.

use unstrand_controller::recording::{HistoryPosition, WindowFill};
use unstrand_controller::state::State;
use unstrand_model::message::Inputs;
use unstrand_model::time::{Span, Time};

use crate::error::StoreError;
use crate::history::{History, Record};

/// A fill starts this much before the longest window, so that averages have settled by then.
pub(crate) const LEAD_IN: Span = Span::minutes(10);

fn empty_fill(state: &State, now: Time) -> WindowFill {
    let longest = state.windows().iter().map(|window| window.span).max().unwrap_or(Span::ZERO);
    let start = (now - longest - LEAD_IN).0;
    WindowFill {
        start,
        end: start,
        records: 0,
        samples: 0,
        reached: HistoryPosition::default(),
        is_from_checkpoint: false,
    }
}

impl History {
    /// Replays enough history to fill the state's windows, for the points that it expects.
    pub fn fill_windows(&self, state: &mut State, now: Time) -> Result<WindowFill, StoreError> {
        self.catch_up(state, empty_fill(state, now), now)
    }

    /// Like [`Self::fill_windows`] for a new state, but starts from the checkpoint if that matches the state.
    pub fn warm_up(&self, state: &mut State, now: Time) -> Result<WindowFill, StoreError> {
        let mut fill = empty_fill(state, now);
        if let Some(place) = self.resume(state, Time(fill.start), now) {
            (fill.reached, fill.is_from_checkpoint) = (place, true);
        }
        self.catch_up(state, fill, now)
    }

    /// Adds what has been recorded since an earlier fill of the same state.
    pub fn catch_up(
        &self,
        state: &mut State,
        mut fill: WindowFill,
        now: Time,
    ) -> Result<WindowFill, StoreError> {
        if fill.records == 0 {
            self.optional.iter().for_each(|&point| state.allow(point));
        }
        self.between(fill.reached, HistoryPosition::END).records(
            Time(fill.start),
            now,
            |Record { mut inputs, now, place, .. }| {
                (fill.records, fill.reached) = (fill.records + 1, place);
                inputs.samples.retain(|sample| state.may_have(sample.signal));
                fill.samples += inputs.samples.len() as u64;
                if inputs != Inputs::default() {
                    state.observe(&inputs, now);
                }
                Ok(true)
            },
        )?;
        Ok(WindowFill { end: now.0, ..fill })
    }

    /// Repeats a fill, and returns whether all of its records are still there.
    pub(crate) fn refill(&self, state: &mut State, fill: WindowFill) -> Result<bool, StoreError> {
        let blank = WindowFill {
            records: 0,
            samples: 0,
            reached: HistoryPosition::default(),
            is_from_checkpoint: false,
            ..fill
        };
        Ok(self.between(blank.reached, fill.reached).catch_up(state, blank, Time(fill.end))? == fill)
    }
}
