//! Collects one point's readings in the order of the files' rows, and puts them in order of time.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use unstrand_model::time::{Span, Time};

use super::Cell;
use crate::files::packed::Packed;
use crate::files::timeline::Period;
use crate::files::times::Stamp;

/// The sampling interval that is assumed for a point with a single reading.
const DEFAULT_INTERVAL: Span = Span::minutes(1);
/// A file needs this many readings of a point to show its sampling interval.
const MIN_READINGS_FOR_INTERVAL: usize = 4;
const ONE_DAY: Span = Span::days(1);

#[derive(Default)]
pub(in crate::files) struct TrackBuilder {
    pub(super) cells: Packed,
    /// The files that have the point, each with the total number of cells once that file had been read.
    pub(super) files: Vec<(Arc<Path>, usize)>,
    /// This file's readings in an hour that a clock change repeats, each with its two possible instants.
    undecided: Vec<([Time; 2], f64)>,
    previous: Option<Time>,
    /// How many more of this file's rows step forward in time than back.
    forward_steps: i64,
}

impl TrackBuilder {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    #[inline]
    pub fn push(&mut self, stamp: Stamp, raw: f64) {
        self.forward_steps +=
            self.previous.replace(stamp.time).map_or(0, |last| (stamp.time - last).0.signum());
        match stamp.again {
            Some(again) => self.undecided.push(([stamp.time, again], raw)),
            None => self.cells.push(stamp.time, raw),
        }
    }

    /// Resolves the hour that a clock change repeats. The second pass begins where the local time steps back.
    /// If the rows were sorted or shuffled, a time belongs to the second pass when it appears for the second
    /// time.
    pub fn end_file(&mut self, file: &Arc<Path>) {
        let mut undecided = std::mem::take(&mut self.undecided);
        if self.forward_steps < 0 {
            undecided.reverse();
        }
        for hour in undecided.chunk_by(|a, b| (a.0[0] - b.0[0]).0.abs() < ONE_DAY.0) {
            let steps_back: Vec<_> =
                (1..hour.len()).filter(|&next| hour[next].0 < hour[next - 1].0).collect();
            let mut seen = HashSet::new();
            for (index, &(moments, raw)) in hour.iter().enumerate() {
                let is_second =
                    if let [step] = steps_back[..] { index >= step } else { !seen.insert(moments) };
                self.cells.push(moments[usize::from(is_second)], raw);
            }
        }
        if self.previous.take().is_some() {
            self.files.push((file.clone(), self.cells.len()));
        }
        self.forward_steps = 0;
    }

    /// The cells in order of time without repeats, each file's sampling interval, and whether the cells came so.
    pub(super) fn sorted(&self) -> (Vec<Cell>, Vec<(Time, Span)>, bool) {
        let mut cells = Vec::with_capacity(self.cells.len());
        self.cells.iter().for_each(|cell| cells.push(cell));
        let was_in_order = cells.is_sorted_by(|a, b| a.0 < b.0);
        let mut intervals = intervals_of_files(&cells, self.files.iter().map(|file| file.1));
        if !was_in_order {
            // The last of several cells with one time takes effect, so sort text first and the highest number
            // last.
            cells.sort_by(|a, b| (a.0, !a.1.is_nan()).cmp(&(b.0, !b.1.is_nan())).then(a.1.total_cmp(&b.1)));
            cells.dedup_by(|a, b| a.0 == b.0 && a.1.total_cmp(&b.1).is_eq());
        }
        if intervals.is_empty() {
            intervals
                .push((Time::LONG_AGO, median_interval(&cells).map_or(DEFAULT_INTERVAL, |entry| entry.1)));
        }
        (cells, intervals, was_in_order)
    }
}

/// Each file's first time and sampling interval, sorted by time. A file within another's period is ignored.
fn intervals_of_files(cells: &[(Time, f64)], ends: impl Iterator<Item = usize>) -> Vec<(Time, Span)> {
    let mut start = 0;
    let files = ends.map(|end| &cells[std::mem::replace(&mut start, end)..end]);
    let mut intervals: Vec<_> =
        files.filter(|cells| cells.len() >= MIN_READINGS_FOR_INTERVAL).filter_map(median_interval).collect();
    intervals.sort_by_key(|entry| entry.0.start);
    intervals.dedup_by(|later, earlier| later.0.end <= earlier.0.end);
    intervals.into_iter().map(|(period, gap)| (period.start, gap)).collect()
}

/// The period of some readings, and the median gap between them.
fn median_interval(cells: &[(Time, f64)]) -> Option<(Period, Span)> {
    let mut cells = Cow::Borrowed(cells);
    if !cells.is_sorted_by(|a, b| a.0 < b.0) {
        cells.to_mut().sort_unstable_by_key(|cell| cell.0);
        cells.to_mut().dedup_by_key(|cell| cell.0);
    }
    let mut gaps: Vec<_> = cells.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    let middle = gaps.len().checked_sub(1)? / 2;
    let median = if gaps.is_sorted() { gaps[middle] } else { *gaps.select_nth_unstable(middle).1 };
    Some((Period { start: cells.first()?.0, end: cells.last()?.0 }, median))
}
