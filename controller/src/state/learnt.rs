//! What a state has gathered from history, as a checkpoint keeps it.

use std::mem::{swap, take};

use serde::{Deserialize, Serialize};

use super::table::Table;
use super::{Jobs, State, heating};
use crate::signal::{Signal, SignalId};
use crate::time::Time;
use crate::units::Watts;

/// All else settles within minutes, or within the records that follow.
#[derive(Serialize, Deserialize)]
pub struct Learnt {
    now: Time,
    table: Table,
    jobs: Jobs,
    fits: Vec<heating::Fit>,
    imbalance: Vec<f64>,
    power_limit: Option<f64>,
}

impl State {
    /// It is lent and not copied, as it may take hundreds of megabytes.
    pub(crate) fn lend_learnt<T>(&mut self, borrower: impl FnOnce(&Learnt) -> T) -> T {
        let mut learnt = Learnt {
            now: self.now,
            table: take(&mut self.table),
            jobs: take(&mut self.jobs),
            fits: take(&mut self.heating.fits),
            imbalance: self.imbalance.clone(),
            power_limit: self.learning.power_limit.map(|limit| limit.0),
        };
        let result = borrower(&learnt);
        self.swap_learnt(&mut learnt);
        result
    }

    /// For a new state of the same site file. Returns whether it had every window that is wanted.
    pub(crate) fn adopt_learnt(&mut self, mut learnt: Learnt) -> bool {
        let wanted = self.windows().to_vec();
        if !wanted.iter().all(|window| learnt.table.windows().contains(window)) {
            return false;
        }
        self.swap_learnt(&mut learnt);
        (self.now, self.derived, self.imbalance) = (learnt.now, learnt.now, learnt.imbalance);
        self.learning.power_limit = learnt.power_limit.map(Watts);
        self.set_windows(wanted);
        let points = self.table.iter().filter(|(id, series)| series.is_mapped && !id.signal.is_derived());
        let is_measured = |id: &SignalId| id.signal != Signal::DewPoint;
        points
            .map(|(id, _)| id)
            .filter(is_measured)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.note_point(id));
        self.table.unmute(self.now);
        true
    }

    fn swap_learnt(&mut self, learnt: &mut Learnt) {
        swap(&mut self.table, &mut learnt.table);
        swap(&mut self.jobs, &mut learnt.jobs);
        swap(&mut self.heating.fits, &mut learnt.fits);
    }
}
