//! Fills a state's windows from history, in a way that a replay can repeat.

use serde::{Deserialize, Serialize};

use super::{Bookmark, History, Record, StoreError};
use crate::input::Inputs;
use crate::state::State;
use crate::time::{Span, Time};

/// A fill starts this much before the longest window, so that averages have settled by then.
pub(crate) const LEAD_IN: Span = Span::minutes(10);

/// The records that went into a state. It is stored in postcard.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    start: i64,
    end: i64,
    records: u64,
    pub samples: u64,
    reached: Bookmark,
    /// Then it cannot be repeated to the last bit.
    is_from_checkpoint: bool,
}

impl Fill {
    fn blank(state: &State, now: Time) -> Self {
        let longest = state.windows().iter().map(|window| window.span).max().unwrap_or(Span::ZERO);
        let start = (now - longest - LEAD_IN).0;
        Self {
            start,
            end: start,
            records: 0,
            samples: 0,
            reached: Bookmark::default(),
            is_from_checkpoint: false,
        }
    }
}

impl History {
    /// Replays enough history to fill the state's windows, for the points that it expects.
    pub fn fill_windows(&self, state: &mut State, now: Time) -> Result<Fill, StoreError> {
        self.catch_up(state, Fill::blank(state, now), now)
    }

    /// The same for a new state, from the checkpoint on if that suits it.
    pub fn warm_up(&self, state: &mut State, now: Time) -> Result<Fill, StoreError> {
        let mut fill = Fill::blank(state, now);
        if let Some(place) = self.resume(state, Time(fill.start), now) {
            (fill.reached, fill.is_from_checkpoint) = (place, true);
        }
        self.catch_up(state, fill, now)
    }

    /// Adds what has been recorded since an earlier fill of the same state.
    pub fn catch_up(&self, state: &mut State, mut fill: Fill, now: Time) -> Result<Fill, StoreError> {
        if fill.records == 0 {
            self.optional.iter().for_each(|&point| state.allow(point));
        }
        self.between(fill.reached, Bookmark::END).records(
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
        Ok(Fill { end: now.0, ..fill })
    }

    /// Repeats a fill, and returns whether all of its records are still there.
    pub(crate) fn refill(&self, state: &mut State, fill: Fill) -> Result<bool, StoreError> {
        let blank =
            Fill { records: 0, samples: 0, reached: Bookmark::default(), is_from_checkpoint: false, ..fill };
        Ok(self.between(blank.reached, fill.reached).catch_up(state, blank, Time(fill.end))? == fill)
    }
}
