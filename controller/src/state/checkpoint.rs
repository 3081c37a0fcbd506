//! The part of the state that is built from history, in the form that a checkpoint stores.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{EntityKind, JobId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::power::{Corrections, LossEstimator};
use unstrand_model::time::Time;
use unstrand_model::units::Watts;

use super::series::Series;
use super::table::Table;
use super::{Jobs, State, WindowSpec, feed_states, heating};

/// Copying this many rows takes a few milliseconds.
const ROWS_AT_ONCE: usize = 512;

/// The checkpointed state without the series, which are stored after it in chunks of [`Rows`]. Everything
/// else in the state recovers within minutes, or from the records after the checkpoint.
#[derive(Serialize, Deserialize)]
pub struct StateCheckpoint {
    pub now: Time,
    pub windows: Vec<WindowSpec>,
    pub rows: Vec<Rows>,
    jobs: Jobs,
    fits: Vec<heating::Fit>,
    corrections: Corrections,
    losses: LossEstimator,
    feed_states: feed_states::Evidence,
    power_limit: Option<f64>,
}

/// A range of entities of one kind.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rows(EntityKind, Range<usize>);

/// The series of one chunk of [`Rows`], indexed by signal and then by entity.
#[derive(Deserialize)]
pub struct SeriesChunk(Vec<Vec<Series>>);

impl State {
    pub fn gathered(&self) -> StateCheckpoint {
        let of_kind = |kind| {
            let count = self.table.rows(kind);
            (0..count)
                .step_by(ROWS_AT_ONCE)
                .map(move |first| Rows(kind, first..count.min(first + ROWS_AT_ONCE)))
        };
        StateCheckpoint {
            now: self.now,
            windows: self.windows().to_vec(),
            rows: EntityKind::ALL.into_iter().flat_map(of_kind).collect(),
            jobs: self.jobs.clone(),
            fits: self.heating.fits.clone(),
            corrections: self.power.weights.corrections().clone(),
            losses: self.power.losses.clone(),
            feed_states: self.feed_states.evidence.clone(),
            power_limit: self.learning.power_limit.map(|limit| limit.0),
        }
    }

    /// The series of these rows. The serialised form deserialises as [`SeriesChunk`].
    pub fn series_in(&self, Rows(kind, rows): &Rows) -> impl Serialize {
        let columns = self.site.signals.of(*kind).iter().map(|&signal| self.table.of_all(*kind, signal));
        Vec::from_iter(
            columns.map(|column| column.get(rows.start..rows.end.min(column.len())).unwrap_or_default()),
        )
    }

    /// Restores a checkpoint into a new state of the same site file. Returns `None` and changes nothing if
    /// the checkpoint lacks a required window or any rows.
    pub fn restore_checkpoint(
        &mut self,
        gathered: StateCheckpoint,
        mut next: impl FnMut() -> Option<SeriesChunk>,
    ) -> Option<()> {
        let wanted = self.windows().to_vec();
        if !wanted.iter().all(|window| gathered.windows.contains(window)) {
            return None;
        }
        let mut table = Table::for_checkpoint(&self.site, gathered.windows);
        for Rows(kind, rows) in gathered.rows {
            for (&signal, series) in self.site.signals.of(kind).iter().zip(next()?.0) {
                table.restore(kind, signal, rows.start, series);
            }
        }
        // A job that started while the rows were being copied is cleared here, and is restored when its
        // record is replayed.
        let slots = (0..table.rows(EntityKind::Job)).map(JobId::new);
        slots.filter(|&slot| gathered.jobs.get(slot).is_none()).for_each(|slot| table.clear(slot.into()));

        (self.table, self.jobs, self.heating.fits) = (table, gathered.jobs, gathered.fits);
        (self.now, self.derived) = (gathered.now, gathered.now);
        self.power.weights.correct(&self.site, gathered.corrections);
        (self.power.losses, self.feed_states.evidence) = (gathered.losses, gathered.feed_states);
        self.learning.power_limit = gathered.power_limit.map(Watts);
        self.set_windows(wanted);
        let points = self.table.iter().filter(|(id, series)| series.is_mapped && !id.signal.is_derived());
        let is_measured = |id: &SignalId| id.signal != Signal::DewPoint;
        let measured: Vec<_> = points.map(|(id, _)| id).filter(is_measured).collect();
        measured.into_iter().for_each(|id| self.note_point(id));
        self.table.unmute(self.now);
        self.derivation.resume_at(self.now);
        self.heating.resume_at(self.now);
        self.changes.everything(&self.site);
        self.feed_states.may_have_changed = true;
        Some(())
    }
}
