//! Writes history as a daemon does, derived signals included, without waiting for a clock.

use std::sync::Arc;

use anyhow::Result;
use unstrand_controller::recording::{DerivedValues, Recording};
use unstrand_controller::state::State;
use unstrand_model::message::Inputs;
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_store::{HistoryWriter, Store};

pub struct Recorder {
    state: State,
    writer: HistoryWriter,
}

impl Recorder {
    pub fn new(store: &Store, site: &Arc<Site>) -> Result<Self> {
        Ok(Self { state: State::new(site.clone()), writer: store.history(site.clone()).writer()? })
    }

    /// Records one tick, of ticks that are `every` apart.
    pub fn append(&mut self, inputs: &Inputs, now: Time, every: Span) -> Result<()> {
        self.state.observe(inputs, now);
        let mut derived = DerivedValues::of(&self.state, true, true);
        derived.fresh_for = every * GAPS_UNTIL_STALE;
        Ok(self.writer.append_with(
            inputs,
            &Recording { derived: Some(derived), ..Recording::default() },
            now,
        )?)
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.writer.finish()?)
    }
}
