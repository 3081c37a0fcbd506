//! Turns one signal's readings and thinned steps into the rows of its history.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::state::HistoryBucket;
use unstrand_model::message::Fault;
use unstrand_model::reading::{Quality, Reading};
use unstrand_model::time::{Span, Time};

use crate::sample_coding::StoredSample;
use crate::validity::checked_value;

// These field names are public JSON: add, but never rename.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    /// Of a reading, of its going stale, or of the start of a step.
    pub time: Time,
    /// For a step, the mean of its good readings, weighted by time.
    pub value: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub quality: Quality,
}

pub(super) struct Rows {
    pub start: Time,
    pub end: Time,
    step: Option<Span>,
    /// The end of the thinned data. Raw readings count only from this time on.
    pub thinned_to: Time,
    /// The current value, with the start and the end of its validity.
    open: Option<(f64, Time, Time)>,
    newest_good: Time,
    done: Vec<Row>,
    /// For each step, the milliseconds that its mean covers.
    weights: Vec<f64>,
}

impl Rows {
    pub fn new(start: Time, end: Time, step: Option<Span>) -> Self {
        // Steps start on round times.
        let start = step.map_or(start, |step| start.floor(step));
        let starts = step
            .into_iter()
            .flat_map(|step| (0..).map(move |count| start + step * count).take_while(|&time| time < end));
        let done: Vec<_> = starts.map(|time| row(time, None, Quality::Missing)).collect();
        Self {
            start,
            end,
            step,
            thinned_to: start,
            open: None,
            newest_good: Time::LONG_AGO,
            weights: vec![0.0; done.len()],
            done,
        }
    }

    pub fn len(&self) -> usize {
        self.done.len()
    }

    /// Adds a good reading, unless it is the current one again.
    #[inline]
    pub fn add(&mut self, value: f64, time: Time, until: Time) {
        if time < self.end && self.open.is_none_or(|open| (open.0, open.1) != (value, time)) {
            self.close(time, false);
            self.open = Some((value, time, until));
            self.push_row(row(time, Some(value), Quality::Good));
        }
    }

    /// Adds a measured sample by the rules of the state, which ignores one that is older than the newest good one.
    #[inline]
    pub fn add_sample(&mut self, sample: StoredSample, plausible: &RangeInclusive<f64>) {
        let (time, until) = (sample.time - sample.ahead, sample.time + sample.fresh_for);
        match checked_value(sample.value, sample.ahead > Span::ZERO, |value| plausible.contains(&value)) {
            Ok(value) if time >= self.newest_good => {
                self.newest_good = time;
                self.add(value, time, until);
            }
            Err(Fault::UnknownAge) if self.open.is_some_and(|(.., until)| time <= until) => {}
            Err(fault) if time < self.end => {
                self.close(time, false);
                self.push_row(row(time, None, Reading::Faulty { fault, time }.quality()));
            }
            _ => {}
        }
    }

    /// Records that the signal has no value from `now` on.
    pub fn cut(&mut self, now: Time) {
        self.close(now, true);
    }

    #[inline]
    fn push_row(&mut self, row: Row) {
        if self.step.is_none() && (self.thinned_to..self.end).contains(&row.time) {
            self.done.push(row);
        }
    }

    #[inline]
    fn close(&mut self, now: Time, is_cut: bool) {
        let Some((value, from, until)) = self.open.take() else { return };
        let to = now.min(until).min(self.end);
        if is_cut || until < now {
            self.push_row(row(to, None, Quality::Stale));
        }
        self.add_to_steps(
            HistoryBucket { from: from.max(self.thinned_to), to, min: value, mean: value, max: value },
            1.0,
        );
    }

    pub fn add_thinned(&mut self, spread: HistoryBucket, good_for: Span) {
        let HistoryBucket { from, to, min, mean, max } = spread;
        self.push_row(Row { min: Some(min), max: Some(max), ..row(from, Some(mean), Quality::Good) });
        self.add_to_steps(spread, good_for.as_seconds() / (to - from).as_seconds());
        self.thinned_to = to;
    }

    /// Adds a spread to each step that it overlaps. `share` is the fraction of the spread's time for which
    /// the signal was good.
    fn add_to_steps(&mut self, HistoryBucket { from, to, min, mean, max }: HistoryBucket, share: f64) {
        let Some(step) = self.step else { return };
        let first = usize::try_from((from - self.start).0 / step.0).unwrap_or(0);
        for (row, weight) in
            self.done.iter_mut().zip(&mut self.weights).skip(first).take_while(|(row, _)| row.time < to)
        {
            let held = (to.min(row.time + step) - from.max(row.time)).0 as f64 * share;
            if held > 0.0 {
                *weight += held;
                let mean = row.value.map_or(mean, |so_far| so_far + (mean - so_far) * held / *weight);
                let (min, max) = (row.min.unwrap_or(min).min(min), row.max.unwrap_or(max).max(max));
                *row =
                    Row { value: Some(mean), min: Some(min), max: Some(max), quality: Quality::Good, ..*row };
            }
        }
    }

    pub fn finish(mut self) -> Vec<Row> {
        self.close(self.end, false);
        let first = self.done.iter().position(|row| row.quality != Quality::Missing);
        self.done.drain(..first.unwrap_or(self.done.len()));
        self.done
    }
}

fn row(time: Time, value: Option<f64>, quality: Quality) -> Row {
    Row { time, value, min: value, max: value, quality }
}
