//! Summarises a campaign's runs, and decides whether the campaign passed.

use serde::Serialize;

use super::{MIN_RETURN, Outcome};

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub runs: usize,
    pub faults: usize,
    pub failed: Vec<Outcome>,
    /// The seeds that ended early, with an alert about harm that no controller could have prevented. The figures below
    /// leave them out.
    pub runs_unanswerable: Vec<u64>,
    pub longest_overload_seconds: f64,
    pub runs_that_needed_operator: usize,
    /// The gain in work at the end divided by the gain before the faults, each summed over the runs.
    pub work_returned: f64,
    pub cooling_returned: f64,
    /// The seeds that end with less than [`MIN_RETURN`] of their expected gain. `runs_under_half` lists those
    /// that end with less than half.
    pub runs_short: Vec<u64>,
    pub runs_under_half: Vec<u64>,
}

impl Summary {
    pub fn of(all: &[Outcome]) -> Self {
        let (unanswerable, outcomes): (Vec<_>, Vec<_>) =
            all.iter().partition(|outcome| outcome.unanswerable.is_some());
        let returned = |kind: usize| {
            let sum = |gain: fn(&Outcome) -> [f64; 2]| {
                outcomes.iter().map(|outcome| gain(outcome)[kind]).sum::<f64>()
            };
            sum(|outcome| outcome.gain_after) / sum(|outcome| outcome.gain_before)
        };
        let short_of = |share: f64| {
            outcomes.iter().filter(move |outcome| outcome.is_short_of(share)).map(|outcome| outcome.seed)
        };
        Self {
            runs: all.len(),
            faults: all.iter().map(|outcome| outcome.faults.len()).sum(),
            runs_unanswerable: unanswerable.iter().map(|outcome| outcome.seed).collect(),
            failed: all.iter().filter(|outcome| !outcome.harms.is_empty()).cloned().collect(),
            longest_overload_seconds: outcomes
                .iter()
                .map(|outcome| outcome.longest_overload_seconds)
                .fold(0.0, f64::max),
            runs_that_needed_operator: outcomes.iter().filter(|outcome| outcome.needed_operator).count(),
            work_returned: returned(0),
            cooling_returned: returned(1),
            runs_short: short_of(MIN_RETURN).collect(),
            runs_under_half: short_of(0.5).collect(),
        }
    }

    /// Recovery of the gain is checked only when there are enough runs to average out differences in jobs.
    pub fn has_passed(&self) -> bool {
        self.failed.is_empty()
            && (self.runs < 20 || self.work_returned.min(self.cooling_returned) >= MIN_RETURN)
    }
}
