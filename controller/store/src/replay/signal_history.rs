//! The history of one signal. These field names are public JSON: add, but never rename.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::state::{HistoryBucket, State};
use unstrand_model::entity::EntityKind;
use unstrand_model::message::Inputs;
use unstrand_model::reading::{Quality, Reading};
use unstrand_model::signal::{Signal, SignalId, split_job_signal};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::ReplayError;
use crate::error::StoreError;
use crate::fill::LEAD_IN;
use crate::history::{History, Record};
use crate::store::Store;
use crate::thinning::Tier;

const MAX_ROWS: usize = 1_000_000;
const MAX_REPLAY_SPAN: Span = Span::minutes(6 * 60);
const MIN_STEP: Span = Span::seconds(1);

pub struct SignalQuery<'a> {
    pub site: &'a Arc<Site>,
    pub points: &'a [SignalId],
    pub signal: &'a str,
    pub start: Time,
    pub end: Time,
    /// The interval to aggregate over. If `None`, every reading is a row.
    pub step: Option<Span>,
    /// The query stops early when this returns `false`.
    pub should_continue: &'a dyn Fn() -> bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SignalHistory {
    pub signal: String,
    pub unit: String,
    pub step_seconds: Option<f64>,
    pub rows: Vec<Row>,
}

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

impl SignalQuery<'_> {
    pub fn signal_of(site: &Site, name: &str) -> Result<Signal, String> {
        match split_job_signal(name) {
            Some((_, signal)) if site.point(name).is_none() => {
                site.signals.find(EntityKind::Job, signal, |_| true)
            }
            _ => site.find_signal(name).map(|id| id.signal),
        }
    }

    pub fn run(&self, store: &Store) -> Result<SignalHistory, ReplayError> {
        let signal = Self::signal_of(self.site, self.signal).map_err(ReplayError::Refused)?;
        if self.step.is_some_and(|step| step < MIN_STEP) {
            return Err(ReplayError::Refused(format!(
                "a step is at least {MIN_STEP}; without one, every reading is a row"
            )));
        } else if self.step.is_some_and(|step| (self.end - self.start).0 / step.0 >= MAX_ROWS as i64) {
            return Err(ReplayError::Refused(too_many()));
        }
        // A measured signal depends on no other signal, so the work of deriving signals is skipped.
        let measured = self
            .site
            .point(self.signal)
            .filter(|id| !signal.is_derived() && (signal != Signal::DewPoint || self.points.contains(id)));
        let mut state = State::with_windows(
            self.site.clone(),
            if measured.is_some() { &[] } else { self.points },
            Vec::new(),
        );
        let mut rows = Rows::new(self.start, self.end, self.step);
        let history = store.history(self.site.clone());
        self.add_thinned(&history, &mut rows)?;
        // A reading is stored some time after it was taken.
        history.of_signal(measured).records(
            rows.thinned_to - LEAD_IN,
            self.end + LEAD_IN,
            |Record { inputs, now, .. }| {
                if let Some(id) = measured {
                    for &sample in &inputs.samples {
                        state.take_samples(&Inputs { samples: vec![sample], ..Inputs::default() }, now);
                        rows.add(state.reading(id), sample.time + sample.fresh_for);
                    }
                } else {
                    state.observe(&inputs, now);
                    match state.signal_named(self.signal).map(|id| state.reading(id)) {
                        Some(reading @ Reading::Good { until, .. }) => rows.add(reading, until),
                        _ => rows.cut(now),
                    }
                }
                Ok((measured.is_some() || now < self.end)
                    && rows.done.len() <= MAX_ROWS
                    && (self.should_continue)())
            },
        )?;
        let rows = Some(rows.finish())
            .filter(|rows| rows.len() <= MAX_ROWS)
            .ok_or_else(|| ReplayError::Refused(too_many()))?;
        let unit = signal.symbol();
        Ok(SignalHistory {
            signal: self.signal.into(),
            unit: unit.into(),
            step_seconds: self.step.map(Span::as_seconds),
            rows,
        })
    }

    /// Adds rows from the thinned history. It is used for the time before full history begins, and for the
    /// whole of a long period if the requested step is a multiple of the thinned step.
    fn add_thinned(&self, history: &History, rows: &mut Rows) -> Result<(), StoreError> {
        let Some(id) = self.site.point(self.signal) else { return Ok(()) };
        let is_coarse = self.step.is_some_and(|step| step.0 % Tier::of(id.entity).step().0 == 0);
        let end = match history.cut_off()? {
            _ if is_coarse && self.end - self.start > MAX_REPLAY_SPAN => self.end,
            cut_off => self.end.min(cut_off.unwrap_or(Time::LONG_AGO)),
        };
        if rows.start >= end {
            return Ok(());
        }
        history.thinned(id, (rows.start, end), |spread, good_for| {
            rows.add_thinned(spread, good_for);
            rows.done.len() <= MAX_ROWS && (self.should_continue)()
        })
    }
}

fn too_many() -> String {
    format!("that is more than the limit of {MAX_ROWS} rows; take a longer step, or a shorter period")
}

struct Rows {
    start: Time,
    end: Time,
    step: Option<Span>,
    /// The end of the thinned data. Raw readings count only from this time on.
    thinned_to: Time,
    /// The current value, with the start and the end of its validity.
    open: Option<(f64, Time, Time)>,
    done: Vec<Row>,
    /// For each step, the milliseconds that its mean covers.
    weights: Vec<f64>,
}

impl Rows {
    fn new(start: Time, end: Time, step: Option<Span>) -> Self {
        // Steps start on round times.
        let start = step.map_or(start, |step| start.floor(step));
        let starts = step
            .into_iter()
            .flat_map(|step| (0..).map(move |count| start + step * count).take_while(|&time| time < end));
        let done: Vec<_> = starts.map(|time| row(time, None, Quality::Missing)).collect();
        Self { start, end, step, thinned_to: start, open: None, weights: vec![0.0; done.len()], done }
    }

    fn add(&mut self, reading: Reading, until: Time) {
        let (time, value) = match reading {
            Reading::Good { value, time, .. } | Reading::Stale { last: value, time } => (time, Some(value)),
            Reading::Faulty { time, .. } => (time, None),
            Reading::NeverSeen => return,
        };
        if time >= self.end
            || value.is_some() && self.open.is_some_and(|open| (Some(open.0), open.1) == (value, time))
        {
            return;
        }
        self.close(time, false);
        self.open = value.map(|value| (value, time, until));
        self.push_row(row(time, value, if value.is_some() { Quality::Good } else { reading.quality() }));
    }

    /// Records that the signal has no value from `now` on.
    fn cut(&mut self, now: Time) {
        self.close(now, true);
    }

    fn push_row(&mut self, row: Row) {
        if self.step.is_none() && (self.thinned_to..self.end).contains(&row.time) {
            self.done.push(row);
        }
    }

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

    fn add_thinned(&mut self, spread: HistoryBucket, good_for: Span) {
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

    fn finish(mut self) -> Vec<Row> {
        self.close(self.end, false);
        let first = self.done.iter().position(|row| row.quality != Quality::Missing);
        self.done.split_off(first.unwrap_or(self.done.len()))
    }
}

fn row(time: Time, value: Option<f64>, quality: Quality) -> Row {
    Row { time, value, min: value, max: value, quality }
}
