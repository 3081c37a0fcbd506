//! One point's readings over time: gathered in the order of the files' rows, and then put in order of time.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use unstrand_model::message::{Fault, Sample};
use unstrand_model::problem::FileError;
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Unit;

use super::Request;
use super::numbers::{NumberReader, flag};
use super::packed::Packed;
use super::timeline::Period;
use super::times::Stamp;
use super::warnings::{WarningKind, WarningTally};
use crate::point::Point;

/// The sampling interval that is assumed for a point with a single reading.
const DEFAULT_INTERVAL: Span = Span::minutes(1);
/// A file needs this many readings of a point to show its sampling interval.
const MIN_READINGS_FOR_INTERVAL: usize = 4;
const ONE_DAY: Span = Span::minutes(24 * 60);

pub(super) const NO_NUMBER: WarningKind =
    WarningKind { what: "cells that hold no number count as bad readings", advice: "none is taken for zero" };
const NO_READING: WarningKind =
    WarningKind { what: "points without any reading", advice: "check the export" };
const CONFLICT: WarningKind = WarningKind {
    what: "readings that repeat a time with another value",
    advice: "the higher stands; check the `zone`, and that the rows are those of one point",
};
const IMPOSSIBLE: WarningKind =
    WarningKind { what: "impossible values count as bad readings", advice: "check its unit" };

#[derive(Debug)]
pub struct Track {
    point: Point,
    /// The raw values, sorted by time. NaN marks a cell that holds no number.
    cells: Packed,
    /// One entry for each of `cells`.
    maxima: Option<Packed>,
    period: Option<Period>,
    /// The sampling interval from each time onwards, since files may differ in it. Never empty.
    intervals: Vec<(Time, Span)>,
    stale_after: Option<Span>,
}

impl Track {
    pub fn signal(&self) -> SignalId {
        self.point.signal
    }

    /// The period from the first reading to the last.
    pub fn period(&self) -> Option<Period> {
        self.period
    }

    pub(super) fn shortest_gap(&self) -> Option<Span> {
        self.intervals.iter().map(|entry| entry.1).min()
    }

    /// The readings in order of time. Where each row sums up an interval, these are its means.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        self.samples_of(&self.cells)
    }

    /// The highest value within the interval of each of [`Self::samples`], if the export has a column of them.
    pub fn maxima(&self) -> Option<impl Iterator<Item = Sample>> {
        Some(self.samples_of(self.maxima.as_ref()?))
    }

    fn samples_of(&self, cells: &Packed) -> impl Iterator<Item = Sample> {
        let mut intervals = &self.intervals[..];
        cells.iter().map(move |(time, raw)| {
            while intervals.get(1).is_some_and(|next| next.0 <= time) {
                intervals = &intervals[1..];
            }
            Sample {
                signal: self.point.signal,
                time,
                value: if raw.is_nan() { Err(Fault::Unreadable) } else { Ok(self.point.value(raw)) },
                fresh_for: self.stale_after.unwrap_or(intervals[0].1 * GAPS_UNTIL_STALE),
            }
        })
    }
}

pub(super) struct TrackBuilder {
    pub point: Point,
    cells: Packed,
    /// The files that have the point, each with the total number of cells once that file had been read.
    files: Vec<(Rc<PathBuf>, usize)>,
    /// This file's readings in an hour that a clock change repeats, each with its two possible instants.
    undecided: Vec<([Time; 2], f64)>,
    previous: Option<Time>,
    /// How many more of this file's rows step forward in time than back.
    forward_steps: i64,
    /// The last unit text seen in a cell, cached so that it need not be parsed again.
    known_unit: String,
}

impl TrackBuilder {
    pub fn new(point: Point) -> Self {
        let (cells, files, undecided, known_unit) = Default::default();
        Self { point, cells, files, undecided, previous: None, forward_steps: 0, known_unit }
    }

    /// The raw number in a cell that is not blank, or NaN for text such as `N/A`.
    #[inline]
    pub fn number_in(&mut self, cell: &str, numbers: &mut NumberReader) -> Result<f64, String> {
        match numbers.read(cell)? {
            Some((raw, unit)) if unit.is_empty() || unit == self.known_unit => Ok(raw),
            Some((raw, unit)) => match unit.parse::<Unit>() {
                Ok(parsed) if parsed == self.point.unit => {
                    unit.clone_into(&mut self.known_unit);
                    Ok(raw)
                }
                Ok(_) => Err(format!(
                    "`{cell}` is not in the unit that its point is read in; correct the one or the other"
                )),
                Err(_) => Ok(f64::NAN),
            },
            None => Ok(flag(cell).filter(|_| self.point.is_flag()).map_or(f64::NAN, f64::from)),
        }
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
    pub fn end_file(&mut self, file: &Rc<PathBuf>) {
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

    /// `fallback` is the file to name in warnings if no file had a reading.
    pub fn finish(
        self,
        request: Request,
        stale_after: Option<Span>,
        fallback: &Path,
        tally: &mut WarningTally,
    ) -> Track {
        let Self { point, cells: mut packed, files, .. } = self;
        let mut cells = Vec::with_capacity(packed.len());
        cells.extend(packed.iter());
        let was_in_order = cells.is_sorted_by(|a, b| a.0 < b.0);
        let mut intervals = intervals_of_files(&cells, files.iter().map(|file| file.1));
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
        let name = request.site.signal_name(point.signal);
        let at = |case| FileError::new(files.first().map_or(fallback, |file| &file.0), None, case);
        tally.note(NO_READING, usize::from(cells.is_empty()), || at(name.clone()));

        cells.retain(|cell| (request.from..request.to).contains(&cell.0));
        let mut conflicts = cells.windows(2).filter(|pair| pair[0].0 == pair[1].0 && !pair[0].1.is_nan());
        if let Some(first) = conflicts.next() {
            tally.note(CONFLICT, 1 + conflicts.count(), || at(format!("{name} at {}", first[0].0)));
        }
        let plausible = request.site.plausible(point.signal);
        let values = cells.iter().map(|cell| point.value(cell.1));
        let mut impossible = values.filter(|value| !value.is_nan() && !plausible.contains(value));
        if let Some(first) = impossible.next() {
            let unit = point.signal.signal.dimension().symbol();
            let shown = if unit == "1" { format!("{first:?}") } else { format!("{first:?} {unit}") };
            tally.note(IMPOSSIBLE, 1 + impossible.count(), || at(format!("{shown} for {name}")));
        }
        if !was_in_order || cells.len() != packed.len() {
            packed = Packed::default();
            cells.iter().for_each(|&(time, raw)| packed.push(time, raw));
        }
        let period =
            cells.first().zip(cells.last()).map(|(first, last)| Period { start: first.0, end: last.0 });
        Track { point, cells: packed, maxima: None, period, intervals, stale_after }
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
    let mut times: Vec<_> = cells.iter().map(|cell| cell.0).collect();
    times.sort_unstable();
    times.dedup();
    let mut gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let middle = gaps.len().checked_sub(1)? / 2;
    Some((Period { start: *times.first()?, end: *times.last()? }, *gaps.select_nth_unstable(middle).1))
}
