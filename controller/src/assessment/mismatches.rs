//! Logs each reading that failed a cross-check during a period, and for how long it failed.

use indexmap::IndexMap;
use unstrand_model::entity::Entity;
use unstrand_model::report::{MeterMismatch, MismatchKind};

use crate::state::State;

#[derive(Clone, Default)]
pub(super) struct MismatchLog {
    all: IndexMap<(Entity, MismatchKind), MeterMismatch>,
    /// The indices in `all` of the mismatches that are active now.
    active: Vec<usize>,
}

impl MismatchLog {
    pub fn observe(&mut self, state: &State) {
        self.active.clear();
        for mismatch in state.mismatches() {
            let entry = self.all.entry((mismatch.entity, mismatch.kind));
            self.active.push(entry.index());
            let kept = entry.or_insert_with(|| {
                let first = mismatch.reported(state);
                let message = format!("at {}, {}", state.now(), first.message);
                MeterMismatch { message, since: Some(state.now()), seconds: Some(0.0), ..first }
            });
            kept.until = Some(state.now());
        }
        self.active.sort_unstable();
        self.active.dedup();
    }

    pub fn add_duration(&mut self, seconds: f64) {
        self.active.iter().for_each(|&index| *self.all[index].seconds.get_or_insert(0.0) += seconds);
    }

    pub fn list(&self) -> Vec<MeterMismatch> {
        self.all.values().cloned().collect()
    }
}
