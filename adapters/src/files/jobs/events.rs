//! Turns job records into the events that a live scheduler would have reported.

use unstrand_model::message::{Inputs, Job, JobState, Progress};
use unstrand_model::time::Time;

use super::JobRecord;
use crate::files::timeline::Period;

/// Events with the same time are emitted in this order, so that GPUs are freed before they are reallocated.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Reports,
    Ends,
    Waits,
    Runs,
    /// The job ends at the same time as it started or was queued.
    EndsAtOnce,
}

pub(in crate::files) struct Events<'a> {
    records: &'a [JobRecord],
    period: Period,
    /// Sorted in reverse, so the next event is last.
    pending: Vec<(Time, Step, usize)>,
}

impl<'a> Events<'a> {
    /// Jobs that began before the period appear at its start, in the state that they had then.
    pub fn new(records: &'a [JobRecord], period: Period) -> Self {
        let mut pending = Vec::new();
        for (index, record) in records.iter().enumerate() {
            let (queued, started) =
                (record.queued.max(period.start), record.job.started.map(|start| start.max(period.start)));
            if record.ended.is_some_and(|end| end <= period.start && record.queued < period.start) {
                continue;
            }
            let is_at_once = record.ended == Some(started.unwrap_or(queued));
            let run_end = record.ended.map(|end| end.min(period.end));
            let steps = [
                (Some(queued).filter(|&queued| started.is_none_or(|start| queued < start)), Step::Waits),
                (started, Step::Runs),
                (
                    run_end
                        .filter(|&end| record.account.is_some() && started.is_some_and(|start| start < end)),
                    Step::Reports,
                ),
                (record.ended, if is_at_once { Step::EndsAtOnce } else { Step::Ends }),
            ];
            let steps = steps.into_iter().filter_map(|(time, step)| Some((time?, step, index)));
            pending.extend(steps.filter(|step| step.0 <= period.end));
        }
        pending.sort_unstable_by(|a, b| b.cmp(a));
        Self { records, period, pending }
    }

    pub fn next_time(&self) -> Option<Time> {
        self.pending.last().map(|event| event.0)
    }

    /// Adds the events up to `now` to `inputs`.
    pub fn emit_until(&mut self, now: Time, inputs: &mut Inputs) {
        while let Some((time, step, index)) = self.pending.pop_if(|event| event.0 <= now) {
            let record = &self.records[index];
            let job = || record.job.clone();
            match step {
                Step::Reports => inputs.progress.extend(self.progress(record, time)),
                Step::Waits => inputs.jobs.push(Job {
                    state: JobState::Waiting,
                    gpus: Vec::new(),
                    unnamed_gpus: Vec::new(),
                    started: None,
                    failed: false,
                    ..job()
                }),
                Step::Runs => inputs.jobs.push(Job { state: JobState::Running, failed: false, ..job() }),
                Step::Ends | Step::EndsAtOnce => inputs.jobs.push(Job { state: JobState::Ended, ..job() }),
            }
        }
    }

    /// A run that extends beyond the period is prorated to the share that lies within the period.
    fn progress(&self, record: &JobRecord, time: Time) -> Option<Progress> {
        let (account, start) = (record.account.as_ref()?, record.job.started?);
        let share = (time - start.max(self.period.start)).as_seconds() / (record.ended? - start).as_seconds();
        let part = |count: u32| (f64::from(count) * share).round() as u32;
        Some(Progress {
            job: record.job.id.clone(),
            time,
            step: None,
            gpus: None,
            phases: account.phases * share,
            checkpoints: part(account.checkpoints),
            restarts: part(account.restarts),
        })
    }
}
