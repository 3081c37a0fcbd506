//! Fills a state's windows from history, in a way that a replay can repeat.

use serde::{Deserialize, Serialize};

use super::{Bookmark, History, StoreError};
use crate::input::Inputs;
use crate::signal::Signal;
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
    reached: Bookmark,
}

impl History {
    /// Replays enough history to fill the state's windows, for the points that it expects.
    pub fn fill_windows(&self, state: &mut State, now: Time) -> Result<Fill, StoreError> {
        let longest = state.windows().iter().map(|window| window.span).max().unwrap_or(Span::ZERO);
        let start = (now - longest - LEAD_IN).0;
        self.catch_up(state, Fill { start, end: start, records: 0, reached: Bookmark::default() }, now)
    }

    /// Adds what has been recorded since an earlier fill of the same state.
    pub fn catch_up(&self, state: &mut State, mut fill: Fill, now: Time) -> Result<Fill, StoreError> {
        self.between(fill.reached, Bookmark::END).records(
            Time(fill.start),
            now,
            |mut inputs, time, place| {
                (fill.records, fill.reached) = (fill.records + 1, place);
                inputs.samples.retain(|sample| {
                    state.is_mapped(sample.signal) || sample.signal.signal == Signal::Maintenance
                });
                if inputs != Inputs::default() {
                    state.observe(&inputs, time);
                }
                Ok(true)
            },
        )?;
        Ok(Fill { end: now.0, ..fill })
    }

    /// Repeats a fill, and returns whether all of its records are still there.
    pub(crate) fn refill(&self, state: &mut State, fill: Fill) -> Result<bool, StoreError> {
        let blank = Fill { records: 0, reached: Bookmark::default(), ..fill };
        Ok(self.between(blank.reached, fill.reached).catch_up(state, blank, Time(fill.end))? == fill)
    }
}
