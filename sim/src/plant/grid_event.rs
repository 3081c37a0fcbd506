//! A cut of the site's power limit, and how closely the hall's true draw kept to it.

use serde::Serialize;
use unstrand_model::time::Span;

use crate::scenario::GridEvent;

/// The reduced limit is a fraction of the mean draw over this many seconds before the event.
const BASELINE_SECONDS: usize = 600;
const RECOVERED_SHARE: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct GridOutcome {
    pub limit_watts: f64,
    /// The time until the draw first fell within the limit. The next four fields cover the rest of the event.
    pub met_after_seconds: Option<usize>,
    pub share_of_seconds_over: f64,
    pub longest_seconds_over: usize,
    /// The highest one-minute mean draw, as a fraction of the limit. `mean` is on the same scale.
    pub worst_minute: f64,
    pub mean: f64,
    /// The time from the end of the cut until a one-minute mean was back at 95% of the draw before the cut.
    pub back_after_minutes: Option<usize>,
}

pub(super) struct GridTruth {
    event: GridEvent,
    /// The IT power for each second of the run.
    draws: Vec<f64>,
    limit: Option<f64>,
}

impl GridTruth {
    pub fn new(event: GridEvent) -> Self {
        Self { event, draws: Vec::new(), limit: None }
    }

    pub fn record(&mut self, draw: f64, elapsed: Span) {
        self.draws.push(draw);
        if elapsed >= self.event.at && self.limit.is_none() {
            self.limit = Some(
                self.event.share * mean(&self.draws[self.draws.len().saturating_sub(BASELINE_SECONDS)..]),
            );
        }
    }

    pub fn limit(&self, elapsed: Span) -> Option<f64> {
        self.limit.filter(|_| self.event.is_on(elapsed))
    }

    pub fn outcome(&self) -> Option<GridOutcome> {
        let (limit, start) = (self.limit?, self.event.at.as_seconds() as usize);
        let end = (start + self.event.lasts.as_seconds() as usize).min(self.draws.len());
        let met_after_seconds = self.draws[start..end].iter().position(|&draw| draw <= limit);
        let held = &self.draws[start + met_after_seconds.unwrap_or(0)..end];
        let overload_durations = held.split(|&draw| draw <= limit).map(<[f64]>::len);
        let has_recovered = |minute: &[f64]| mean(minute) * self.event.share >= RECOVERED_SHARE * limit;
        Some(GridOutcome {
            limit_watts: limit,
            met_after_seconds,
            share_of_seconds_over: overload_durations.clone().sum::<usize>() as f64
                / held.len().max(1) as f64,
            longest_seconds_over: overload_durations.max().unwrap_or(0),
            worst_minute: held.windows(60).map(mean).fold(0.0, f64::max) / limit,
            mean: mean(held) / limit,
            back_after_minutes: self.draws[end..]
                .chunks_exact(60)
                .position(has_recovered)
                .map(|before| before + 1),
        })
    }
}

fn mean(draws: &[f64]) -> f64 {
    draws.iter().sum::<f64>() / draws.len().max(1) as f64
}
