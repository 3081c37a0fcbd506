//! Turns a meter's readings of energy into the mean power of each interval.
//!
//! Powers are in the meter's unit of energy per second, and each is dated at the start of its interval.

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::time::{Span, Time};

/// A counter's last digit makes the power over a short interval jump up and down. Intervals are therefore
/// joined until the counter has advanced by this many of that digit, or until they span a meter's usual
/// demand interval.
const ENOUGH_DIGITS: f64 = 100.0;
const DEMAND_INTERVAL: Span = Span::seconds(15 * 60 - 30);
/// An interval that is this many times as long as those beside it is a gap in the log.
const GAP: f64 = 1.5;
/// A counter that stays too high for more readings than this is taken to have been reset afterwards.
const MAX_HIGH_READINGS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Energy {
    /// A running total.
    Counter,
    /// What was used in the interval that ends at the row's time.
    IntervalEnd,
    /// What was used in the interval that starts at the row's time.
    IntervalStart,
}

/// What the cells of a point hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CellContent {
    /// The signal itself.
    Readings,
    /// Energies, of this kind if the site file says so.
    Energies(Option<Energy>),
}

/// The energy of one interval. NaN if it is not known.
struct Interval {
    start: Time,
    length: Span,
    energy: f64,
}

impl Interval {
    fn power(&self) -> f64 {
        self.energy / self.length.as_seconds()
    }
}

impl Energy {
    /// What some readings in order of time show themselves to be. A counter nearly always rises, and the
    /// energy of an interval falls about as often as it rises.
    pub fn shown_by(cells: &[(Time, f64)]) -> Option<Self> {
        let values: Vec<_> = cells.iter().map(|cell| cell.1).filter(|value| !value.is_nan()).collect();
        let count = |holds: fn(&f64, &f64) -> bool| {
            values.windows(2).filter(|pair| holds(&pair[0], &pair[1])).count()
        };
        let (rises, falls) = (count(f64::lt), count(f64::gt));
        // A counter starts again near zero. Apart from a glitch, only a load falls by less.
        let slight_falls = count(|before, after| after < before && after * 2.0 > *before);
        if rises >= 3 && falls * 8 <= rises && slight_falls <= 1 + rises / 50 && rises * 2 >= values.len() {
            return Some(Self::Counter);
        }
        (falls >= 3 && falls * 3 >= rises).then_some(Self::IntervalEnd)
    }

    /// `cells` are in order of time, one for each time. Also returns the times at which a counter fell.
    pub(super) fn power(self, mut cells: Vec<(Time, f64)>) -> (Vec<(Time, f64)>, Vec<Time>) {
        if self != Self::Counter {
            return (self.power_of_intervals(&cells), Vec::new());
        }
        let mut falls = remove_glitches(&mut cells);
        let good: Vec<_> = cells.iter().copied().filter(|cell| !cell.1.is_nan()).collect();
        let interval = |pair: &[(Time, f64)]| {
            let energy = pair[1].1 - pair[0].1;
            falls.extend((energy < 0.0).then_some(pair[1].0));
            Interval {
                start: pair[0].0,
                length: pair[1].0 - pair[0].0,
                energy: if energy < 0.0 { f64::NAN } else { energy },
            }
        };
        let mut intervals: Vec<_> = good.windows(2).map(interval).collect();
        spread_catching_up(&mut intervals);
        smooth(&mut intervals, last_digit(&good) * ENOUGH_DIGITS);
        let powers = intervals.iter().map(|interval| (interval.start, interval.power()));
        let mut powers: Vec<_> = powers.chain(cells.into_iter().filter(|cell| cell.1.is_nan())).collect();
        powers.sort_by_key(|cell| cell.0);
        (powers, falls)
    }

    /// A row beside a gap in the log is taken to cover one usual interval. If that would make it the peak, it
    /// covers the whole gap.
    fn power_of_intervals(self, cells: &[(Time, f64)]) -> Vec<(Time, f64)> {
        let ends = self == Self::IntervalEnd;
        let gaps: Vec<_> = cells.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        let usual_in_runs = usual_lengths_in_runs(&gaps, |gap| cells[gap + usize::from(ends)].1);
        // Each row's length, and its shorter usual length if it is beside a gap.
        let lengths = |row: usize| {
            let index = row.saturating_sub(usize::from(ends)).min(gaps.len().checked_sub(1)?);
            let beside =
                [index.checked_sub(1), Some(index + 1)].into_iter().filter_map(|index| gaps.get(index?));
            Some((
                gaps[index],
                beside
                    .max()
                    .copied()
                    .filter(|usual| gaps[index].0 as f64 > usual.0 as f64 * GAP)
                    .or(usual_in_runs[index]),
            ))
        };
        let rows = || cells.iter().enumerate().filter_map(|(row, cell)| Some((row, *cell, lengths(row)?)));
        let regular = rows().filter(|row| row.2.1.is_none());
        let peak = regular.map(|(_, cell, (length, _))| cell.1 / length.as_seconds()).fold(0.0, f64::max);
        let power = |(row, (time, energy), (length, usual)): (usize, (Time, f64), (Span, Option<Span>))| {
            let is_outermost = row == if ends { 0 } else { gaps.len() };
            let length = usual
                .filter(|usual| is_outermost || energy / usual.as_seconds() <= peak * GAP)
                .unwrap_or(length);
            (if ends { time - length } else { time }, energy / length.as_seconds())
        };
        rows().map(power).collect()
    }
}

/// Several long gaps in a row mean either that rows are missing or that the interval has changed. Where rows are missing, the
/// energy of a row stays about as it was. For each gap of such a run, this returns the usual length.
fn usual_lengths_in_runs(gaps: &[Span], energy_of_gap: impl Fn(usize) -> f64) -> Vec<Option<Span>> {
    let mut sorted = gaps.to_vec();
    sorted.sort_unstable();
    let usual = sorted.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or_default();
    let times_usual = |gap: &Span| gap.0 as f64 / usual.0 as f64;
    let mut lengths = Vec::with_capacity(gaps.len());
    for run in gaps.chunk_by(|a, b| (times_usual(a) > GAP) == (times_usual(b) > GAP)) {
        let start = lengths.len();
        let (own, beside) = if start > 0 { (start, start - 1) } else { (run.len() - 1, run.len()) };
        let lacks_rows = run.len() > 1
            && times_usual(&run[0]) > GAP
            && energy_of_gap(own) < energy_of_gap(beside) * times_usual(&gaps[own]).sqrt();
        lengths.extend(run.iter().map(|_| lacks_rows.then_some(usual)));
    }
    lengths
}

/// Marks as bad the readings after which a counter is back on its course: a few high ones, or a run of low
/// ones such as the zeros of a meter that does not answer. Returns the time at which each run began.
fn remove_glitches(cells: &mut [(Time, f64)]) -> Vec<Time> {
    let good: Vec<_> = (0..cells.len()).filter(|&index| !cells[index].1.is_nan()).collect();
    let values: Vec<_> = good.iter().map(|&index| cells[index].1).collect();
    let (mut glitches, mut fall) = (Vec::new(), None::<usize>);
    // The log may also begin with such zeros.
    if let Some(first @ 1..) = values.iter().position(|&value| value != 0.0) {
        let largest_step = values[first..].windows(2).map(|pair| pair[1] - pair[0]).reduce(f64::max);
        glitches.extend(
            largest_step.is_some_and(|step| values[first] > step * GAP * first as f64).then_some(0..first),
        );
    }
    for next in 1..values.len() {
        let (before, value) = (values[next - 1], values[next]);
        match fall {
            // After a reset the counter may also pass its old value, but in ordinary steps.
            Some(first) if value >= values[first - 1] => {
                glitches.extend(
                    (value - before >= (values[first - 1] - values[first]) / 2.0).then_some(first..next),
                );
                fall = None;
            }
            _ if value >= before => {}
            _ => {
                let last_lower =
                    (next.saturating_sub(MAX_HIGH_READINGS + 1)..next).rfind(|&index| values[index] < value);
                match last_lower.filter(|&index| values[index + 1] - values[index] >= before - value) {
                    Some(index) => glitches.push(index + 1..next),
                    None => fall = Some(next),
                }
            }
        }
    }
    glitches.iter().flat_map(|run| &good[run.clone()]).for_each(|&index| cells[index].1 = f64::NAN);
    glitches.iter().map(|run| cells[good[run.start]].0).collect()
}

/// A logger that has lost its meter repeats the last value, and then catches up in one step. If that step
/// would be the peak, it belongs to the whole time in which the counter stood still.
fn spread_catching_up(intervals: &mut [Interval]) {
    let after_movement = intervals.windows(2).filter(|pair| pair[0].energy != 0.0);
    let peak = after_movement.map(|pair| pair[1].power()).fold(0.0, f64::max);
    for run in intervals.split_inclusive_mut(|interval| interval.energy != 0.0) {
        if run.last().is_some_and(|last| last.power() > peak * GAP) {
            share_evenly(run);
        }
    }
}

fn smooth(intervals: &mut [Interval], enough: f64) {
    for mut rest in intervals.split_mut(|interval| interval.energy.is_nan()) {
        let count_needed = |intervals: &[Interval]| {
            let (mut energy, mut length) = (0.0, 0);
            let last = intervals.iter().position(|interval| {
                (energy, length) = (energy + interval.energy, length + interval.length.0);
                energy >= enough || length >= DEMAND_INTERVAL.0
            });
            last.map(|last| last + 1)
        };
        while !rest.is_empty() {
            // Too short a remainder joins the intervals before it.
            let count = count_needed(rest)
                .filter(|&count| count_needed(&rest[count..]).is_some())
                .unwrap_or(rest.len());
            let joined;
            (joined, rest) = rest.split_at_mut(count);
            share_evenly(joined);
        }
    }
}

fn share_evenly(intervals: &mut [Interval]) {
    if intervals.len() > 1 {
        let seconds: f64 = intervals.iter().map(|interval| interval.length.as_seconds()).sum();
        let power = intervals.iter().map(|interval| interval.energy).sum::<f64>() / seconds;
        intervals.iter_mut().for_each(|interval| interval.energy = power * interval.length.as_seconds());
    }
}

/// The value of the last decimal place that the readings use, or 0 if they have more than four.
fn last_digit(cells: &[(Time, f64)]) -> f64 {
    let is_step =
        |step: &f64| cells.iter().all(|cell| ((cell.1 / step).round() - cell.1 / step).abs() < 1e-3);
    [1.0, 0.1, 0.01, 0.001, 0.0001].into_iter().find(is_step).unwrap_or(0.0)
}
