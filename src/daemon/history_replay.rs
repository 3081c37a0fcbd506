//! Feeds the daemon's stored history to an assessor, and can go on later from where it stopped.

use anyhow::ensure;
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::recording::JOB_LIST_INTERVAL;
use unstrand_model::message::{Inputs, JobState};
use unstrand_model::time::{Span, Time};
use unstrand_store::History;

use super::review::Request;

/// After a longer time without a record, any job may have ended unnoticed.
const MAX_GAP: Span = Span(2 * JOB_LIST_INTERVAL.0);

pub(super) struct HistoryReplay {
    assessor: Assessor,
    history: History,
    start: Time,
    /// The jobs of the records just before `start`. `None` once the period has begun.
    earlier_jobs: Option<Inputs>,
    /// The time of the last record that was taken, and how many records of that time have been.
    last_record: Option<(Time, usize)>,
}

impl HistoryReplay {
    pub fn new(assessor: Assessor, history: History, start: Time) -> Self {
        Self { assessor, history, start, earlier_jobs: Some(Inputs::default()), last_record: None }
    }

    /// Takes the records up to the end of the request, and returns the assessment so far. If `should_continue` stops it, that
    /// is an error, and a later call goes on from there.
    pub fn assess(
        &mut self,
        request: &Request,
        should_continue: &dyn Fn() -> bool,
    ) -> anyhow::Result<Assessment> {
        let (from, mut already_taken) = self.last_record.unwrap_or((self.start - MAX_GAP, 0));
        self.history.clone().replay_while(from, request.end, |inputs, now| {
            if now == from && already_taken > 0 {
                already_taken -= 1;
            } else {
                self.take(inputs, now, request.end);
            }
            should_continue()
        })?;
        ensure!(should_continue(), "the request was abandoned");
        // Jobs keep running after the last record.
        let end = self.is_unbroken_until(request.end).then_some(request.end);
        end.into_iter().for_each(|end| self.begin(end, end));
        let mut assessment = self.assessor.so_far(end, &request.closed_feeds);
        assessment.report.recommendations.clone_from(&request.live.recommendations);
        Ok(assessment)
    }

    fn is_unbroken_until(&self, now: Time) -> bool {
        self.last_record.is_some_and(|(last, _)| now - last <= MAX_GAP)
    }

    fn take(&mut self, inputs: &mut Inputs, now: Time, end: Time) {
        match &mut self.earlier_jobs {
            Some(earlier) if now < self.start => {
                let jobs = std::mem::take(&mut inputs.jobs);
                earlier.append(Inputs { jobs, has_every_job: inputs.has_every_job, ..Inputs::default() });
            }
            _ => {
                self.begin(now, end);
                if !self.is_unbroken_until(now) {
                    self.assessor.forget_jobs();
                }
                self.assessor.observe(inputs, now);
            }
        }
        let of_same_time = self.last_record.filter(|last| last.0 == now).map_or(0, |last| last.1);
        self.last_record = Some((now, of_same_time + 1));
    }

    /// Begins the period with the jobs from before it, unless it has begun already.
    fn begin(&mut self, now: Time, end: Time) {
        let Some(earlier) = self.earlier_jobs.take() else { return };
        // The last record may be a little older than the request.
        self.assessor.expect_period(now, end - MAX_GAP);
        if self.is_unbroken_until(now) && earlier != Inputs::default() {
            self.assessor.observe(&still_open(earlier), self.start);
        }
    }
}

/// Keeps each job's latest state, and drops the jobs that ended before the period.
fn still_open(mut inputs: Inputs) -> Inputs {
    let latest: indexmap::IndexMap<_, _> = inputs.jobs.drain(..).map(|job| (job.id.clone(), job)).collect();
    inputs.jobs.extend(latest.into_values().filter(|job| job.state != JobState::Ended));
    inputs
}
