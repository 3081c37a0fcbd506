//! A job's phases as the job reports them. Restarts and redone work are derived from its step numbers, so the
//! job needs to keep no state across a restart.

use unstrand_model::message::{Phases, Progress};
use unstrand_model::time::Time;

use super::ett::Tally;

#[derive(Clone, Debug, Default)]
pub(super) struct Reports {
    pub tally: Tally,
    last_time: Option<Time>,
    last_step: Option<u64>,
    highest_step: u64,
    /// How long the job had held its GPUs at the last report.
    held_seconds: f64,
}

impl Reports {
    /// Adds a report and returns its GPU-seconds by phase, or `None` if the report is a duplicate or out of
    /// order.
    pub fn add(&mut self, report: &Progress, gpus_held: f64, held_seconds: f64) -> Option<Phases> {
        let is_repeat =
            |last| report.time == last && report.step.is_none_or(|step| Some(step) == self.last_step);
        if self.last_time.is_some_and(|last| report.time < last || is_repeat(last)) {
            return None;
        }
        let is_first = self.last_time.replace(report.time).is_none();
        let mut clock = report.phases;
        let has_restarted = report.step.zip(self.last_step).is_some_and(|(step, last)| step < last)
            || (!is_first && clock.startup > 0.0 && report.step.is_some());
        if let Some((step, last)) = report.step.zip(self.last_step).filter(|(step, last)| step > last) {
            let redone_share = step.min(self.highest_step).saturating_sub(last) as f64 / (step - last) as f64;
            clock.redone += redone_share * clock.compute;
            clock.compute *= 1.0 - redone_share;
        }
        self.last_step = report.step.or(self.last_step);
        self.highest_step = self.highest_step.max(report.step.unwrap_or(0));
        // The job's script cannot measure the time before it starts, so the unreported time counts as
        // start-up.
        if has_restarted || (is_first && clock.startup > 0.0) {
            clock.startup += (held_seconds - self.held_seconds - clock.total()).max(0.0);
        }
        self.held_seconds = held_seconds;

        let used = report.gpus.map(f64::from).unwrap_or(if gpus_held > 0.0 { gpus_held } else { 1.0 });
        let unused = (gpus_held - used).max(0.0);
        let mut phases = clock * used;
        let working = clock.total() - clock.startup - clock.checkpoint;
        phases += Phases {
            startup: clock.startup,
            checkpoint: clock.checkpoint,
            sync: working,
            ..Phases::default()
        } * unused;

        self.tally += Tally {
            phases,
            seconds: clock.total(),
            checkpoints: u64::from(report.checkpoints),
            checkpoint_seconds: if report.checkpoints > 0 { clock.checkpoint } else { 0.0 },
            restarts: u64::from(report.restarts) + u64::from(has_restarted),
        };
        Some(phases)
    }
}
