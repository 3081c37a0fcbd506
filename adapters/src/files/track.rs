//! One point's readings over time: gathered in the order of the files' rows, and then put in order of time.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use unstrand_model::message::{Fault, Sample};
use unstrand_model::problem::FileError;
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};

use super::Request;
use super::energy::Energy;
use super::packed::Packed;
use super::timeline::Period;
use super::times::Stamp;
use super::warnings::{WarningKind, WarningTally};
use crate::point::Point;

/// A time and its raw value.
type Cell = (Time, f64);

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

const COUNTER_FELL: WarningKind = WarningKind {
    what: "intervals in which an energy counter fell count as bad readings",
    advice: "a reset or a roll-over does no harm",
};

const MOSTLY_GAPS: WarningKind = WarningKind {
    what: "points whose readings are stale for most of their period",
    advice: "if the log records a value only when it changes, give the source a `stale_after` as long as its longest gap",
};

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

#[derive(Default)]
pub(super) struct TrackBuilder {
    cells: Packed,
    /// The files that have the point, each with the total number of cells once that file had been read.
    files: Vec<(Arc<Path>, usize)>,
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
    fn sorted(&self) -> (Vec<Cell>, Vec<(Time, Span)>, bool) {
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

/// All that was gathered for one point.
pub(super) struct Gathered {
    pub point: Point,
    pub values: TrackBuilder,
    pub maxima: TrackBuilder,
    /// Whether the values are energies, and of which kind if the site file says so.
    pub energy: Option<Option<Energy>>,
    /// Whether the file says that it has a row only where a value changed.
    pub logs_changes: bool,
}

impl Gathered {
    pub fn new(point: Point, values: TrackBuilder) -> Self {
        Self { point, values, maxima: TrackBuilder::default(), energy: None, logs_changes: false }
    }

    /// Makes a track of each. `fallback` is the file to name in warnings if no file had a reading.
    pub fn finish_all(
        all: Vec<Self>,
        request: Request,
        stale_after: Option<Span>,
        fallback: &Path,
        tally: &mut WarningTally,
    ) -> Result<Vec<Track>, FileError> {
        let finish = |gathered: Self| {
            let mut tally = WarningTally::default();
            Ok((gathered.finish(request, stale_after, fallback, &mut tally)?, tally))
        };
        let finished: Vec<Result<_, FileError>> = all.into_par_iter().map(finish).collect();
        let keep = |(track, own)| {
            tally.append(own);
            track
        };
        Ok(finished.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().map(keep).collect())
    }

    fn finish(
        self,
        request: Request,
        stale_after: Option<Span>,
        fallback: &Path,
        tally: &mut WarningTally,
    ) -> Result<Track, FileError> {
        let Self { point, values, maxima, energy, logs_changes } = self;
        let (mut cells, mut intervals, was_in_order) = values.sorted();
        let name = || request.site.signal_name(point.signal);
        let at = |case| FileError::new(values.files.first().map_or(fallback, |file| &file.0), None, case);
        let wanted = request.from..request.to;
        if !was_in_order {
            let conflicts = cells.windows(2).filter(|pair| pair[0].0 == pair[1].0 && !pair[0].1.is_nan());
            for pair in conflicts.filter(|pair| wanted.contains(&pair[0].0)) {
                tally.note(CONFLICT, 1, || at(format!("{} at {}", name(), pair[0].0)));
            }
        }
        if let Some(given) = energy.filter(|_| cells.iter().any(|cell| !cell.1.is_nan())) {
            cells = cells.chunk_by(|a, b| a.0 == b.0).filter_map(|alike| alike.last().copied()).collect();
            let energy = given.or_else(|| Energy::shown_by(&cells)).ok_or_else(|| {
                let keys = "`energy: counter` or `energy: interval_end`";
                at(format!("the readings of {} may be a running total or each interval's energy; give the point {keys}", name()))
            })?;
            let falls;
            (cells, falls) = energy.power(cells);
            for time in falls.iter().filter(|time| wanted.contains(time)) {
                tally.note(COUNTER_FELL, 1, || at(format!("{} at {time}", name())));
            }
        }
        tally.note(NO_READING, usize::from(cells.is_empty()), || at(name()));

        match stale_after {
            Some(_) => {}
            None if logs_changes => intervals = until_next_change(&cells, &intervals),
            None => tally.note(MOSTLY_GAPS, usize::from(is_mostly_stale(&cells, &intervals)), || at(name())),
        }

        cells.truncate(cells.partition_point(|cell| cell.0 < wanted.end));
        cells.drain(..cells.partition_point(|cell| cell.0 < wanted.start));
        let plausible = request.site.plausible(point.signal);
        let mut check = |raw: f64| {
            let value = point.value(raw);
            let is_impossible = !plausible.contains(&value) && !value.is_nan();
            tally.note(IMPOSSIBLE, usize::from(is_impossible), || {
                let unit = point.signal.signal.dimension().symbol();
                let shown = if unit == "1" { format!("{value:?}") } else { format!("{value:?} {unit}") };
                at(format!("{shown} for {}", name()))
            });
            !is_impossible
        };
        // If the extremes are possible, so is everything between them.
        let (lowest, highest) = cells.iter().fold((f64::MAX, f64::MIN), |(lowest, highest), &(_, raw)| {
            (if raw < lowest { raw } else { lowest }, if raw > highest { raw } else { highest })
        });
        if ![lowest, highest].iter().all(|&raw| plausible.contains(&point.value(raw))) {
            cells.iter().for_each(|cell| _ = check(cell.1));
        }
        let maxima = (!maxima.is_empty()).then(|| {
            let mut highest = maxima.sorted().0;
            highest.retain(|cell| wanted.contains(&cell.0) && !cell.1.is_nan() && check(cell.1));
            beside_means(&mut cells, &highest)
        });
        let is_unchanged =
            was_in_order && cells.len() == values.cells.len() && energy.is_none() && maxima.is_none();
        let period =
            cells.first().zip(cells.last()).map(|(first, last)| Period { start: first.0, end: last.0 });
        let cells = if is_unchanged { values.cells } else { cells.into_iter().collect() };
        Ok(Track { point, cells, maxima, period, intervals, stale_after })
    }
}

/// The sampling intervals with which each reading stands until the next, and the last one for the usual time.
fn until_next_change(cells: &[Cell], usual: &[(Time, Span)]) -> Vec<(Time, Span)> {
    let usual = usual[0].1;
    let interval = |pair: &[Cell]| (pair[0].0, usual.max(pair[1].0 - pair[0].0));
    let last = cells.last().map_or(Time::LONG_AGO, |cell| cell.0);
    let mut intervals: Vec<_> = cells.windows(2).map(interval).chain([(last, usual)]).collect();
    intervals.dedup_by_key(|entry| entry.1);
    intervals
}

fn is_mostly_stale(cells: &[Cell], intervals: &[(Time, Span)]) -> bool {
    let fresh_for = intervals.iter().map(|entry| entry.1 * GAPS_UNTIL_STALE).max().unwrap_or(Span::ZERO);
    let stale: i64 =
        cells.windows(2).map(|pair| (pair[1].0 - pair[0].0).0.saturating_sub(fresh_for.0).max(0)).sum();
    cells.first().zip(cells.last()).is_some_and(|(first, last)| stale * 2 > (last.0 - first.0).0)
}

/// Gives each mean its maximum, which is the mean itself where there is none. A maximum without a mean gets a
/// bad one, so that no peak is lost.
fn beside_means(means: &mut Vec<(Time, f64)>, maxima: &[(Time, f64)]) -> Packed {
    let alone = maxima.iter().filter(|cell| means.binary_search_by_key(&cell.0, |mean| mean.0).is_err());
    means.extend(alone.map(|cell| (cell.0, f64::NAN)).collect::<Vec<_>>());
    means.sort_by_key(|cell| cell.0);
    let maximum = |&(time, mean): &(Time, f64)| {
        let last = maxima[..maxima.partition_point(|cell| cell.0 <= time)].last();
        (time, last.filter(|cell| cell.0 == time).map_or(mean, |cell| cell.1.max(mean)))
    };
    means.iter().map(maximum).collect()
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
