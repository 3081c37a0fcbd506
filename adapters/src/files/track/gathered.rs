//! Checks what was gathered for a point, and makes its track.

use std::path::Path;

use rayon::prelude::*;
use unstrand_model::problem::FileError;
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::time::{Span, Time};

use super::{Cell, Track, TrackBuilder};
use crate::files::Request;
use crate::files::energy::{CellContent, Energy};
use crate::files::packed::Packed;
use crate::files::timeline::Period;
use crate::files::warnings::{WarningKind, WarningTally};
use crate::point::Point;

const NO_READING: WarningKind =
    WarningKind { what: "points without any reading", advice: "check the export" };
const CONFLICT: WarningKind = WarningKind {
    what: "readings that repeat a time with another value",
    advice: "the higher stands; check the `zone`, and that the rows are those of one point",
};
const IMPOSSIBLE: WarningKind =
    WarningKind { what: "impossible values count as bad readings", advice: "check its unit" };

const NO_MEAN: WarningKind = WarningKind {
    what: "maxima without a mean count as the reading",
    advice: "the mean is then a little too high",
};
const COUNTER_FELL: WarningKind = WarningKind {
    what: "intervals in which an energy counter fell count as bad readings",
    advice: "a reset or a roll-over does no harm",
};

const LONG_GAPS: WarningKind = WarningKind {
    what: "points whose readings are stale for over a fifth of their period",
    advice: "if the log records a value only when it changes, give the source a `stale_after` as long as its longest gap",
};

/// All that was gathered for one point.
pub(in crate::files) struct Gathered {
    pub point: Point,
    pub values: TrackBuilder,
    pub maxima: TrackBuilder,
    pub content: CellContent,
    /// Whether the file says that it has a row only where a value changed.
    pub logs_changes: bool,
}

impl Gathered {
    pub fn new(point: Point, values: TrackBuilder) -> Self {
        Self {
            point,
            values,
            maxima: TrackBuilder::default(),
            content: CellContent::Readings,
            logs_changes: false,
        }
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
        let Self { point, values, maxima, content, logs_changes } = self;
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
        if let CellContent::Energies(given) = content
            && cells.iter().any(|cell| !cell.1.is_nan())
        {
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
            None => tally.note(LONG_GAPS, usize::from(is_often_stale(&cells, &intervals)), || at(name())),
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
        let mut highest = maxima.sorted().0;
        highest.retain(|cell| wanted.contains(&cell.0) && !cell.1.is_nan() && check(cell.1));
        let maxima = (!maxima.is_empty()).then(|| {
            for time in stand_in_for_missing_means(&mut cells, &highest) {
                tally.note(NO_MEAN, 1, || at(format!("{} at {time}", name())));
            }
            beside_means(&cells, &highest)
        });
        let is_unchanged = was_in_order
            && cells.len() == values.cells.len()
            && content == CellContent::Readings
            && maxima.is_none();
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

fn is_often_stale(cells: &[Cell], intervals: &[(Time, Span)]) -> bool {
    let fresh_for = intervals.iter().map(|entry| entry.1 * GAPS_UNTIL_STALE).max().unwrap_or(Span::ZERO);
    let stale: i64 =
        cells.windows(2).map(|pair| (pair[1].0 - pair[0].0).0.saturating_sub(fresh_for.0).max(0)).sum();
    cells
        .first()
        .zip(cells.last())
        .is_some_and(|(first, last)| stale.saturating_mul(5) > (last.0 - first.0).0)
}

/// Takes each maximum that has no mean as the reading itself, so that no peak is lost. Returns their times.
fn stand_in_for_missing_means(means: &mut Vec<Cell>, maxima: &[Cell]) -> Vec<Time> {
    let lacks_mean = |maximum: &&Cell| {
        let last = means[..means.partition_point(|mean| mean.0 <= maximum.0)].last();
        last.is_none_or(|mean| mean.0 != maximum.0 || mean.1.is_nan())
    };
    let alone: Vec<Cell> = maxima.iter().filter(lacks_mean).copied().collect();
    means.retain(|mean| alone.binary_search_by_key(&mean.0, |cell| cell.0).is_err());
    means.extend(&alone);
    means.sort_by_key(|cell| cell.0);
    alone.into_iter().map(|cell| cell.0).collect()
}

/// Gives each mean its maximum, which is the mean itself where there is none.
fn beside_means(means: &[Cell], maxima: &[Cell]) -> Packed {
    let maximum = |&(time, mean): &(Time, f64)| {
        let last = maxima[..maxima.partition_point(|cell| cell.0 <= time)].last();
        (time, last.filter(|cell| cell.0 == time).map_or(mean, |cell| cell.1.max(mean)))
    };
    means.iter().map(maximum).collect()
}
