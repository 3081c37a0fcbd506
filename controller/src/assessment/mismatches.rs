//! Each reading that failed a cross-check in a period, with for how long it did.

use indexmap::IndexMap;
use unstrand_model::entity::Entity;
use unstrand_model::report::{MeterMismatch, MismatchKind};

use crate::state::State;

#[derive(Default)]
pub(super) struct MismatchLog {
    all: IndexMap<(Entity, MismatchKind), MeterMismatch>,
    /// The places of those that stand now.
    standing: Vec<usize>,
}

impl MismatchLog {
    pub fn observe(&mut self, state: &State) {
        self.standing.clear();
        for mismatch in state.mismatches() {
            let entry = self.all.entry((mismatch.entity, mismatch.kind));
            self.standing.push(entry.index());
            let kept = entry.or_insert_with(|| {
                let first = mismatch.reported(state);
                let message = format!("at {}, {}", state.now(), first.message);
                MeterMismatch { message, since: Some(state.now()), seconds: Some(0.0), ..first }
            });
            kept.until = Some(state.now());
        }
        self.standing.sort_unstable();
        self.standing.dedup();
    }

    pub fn stood_for(&mut self, seconds: f64) {
        self.standing.iter().for_each(|&place| *self.all[place].seconds.get_or_insert(0.0) += seconds);
    }

    pub fn list(&self) -> Vec<MeterMismatch> {
        self.all.values().cloned().collect()
    }
}
