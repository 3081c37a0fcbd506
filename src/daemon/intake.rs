//! Hands arrivals to the controller, and gathers exactly those into the records of history.

use std::collections::HashMap;
use std::sync::Arc;

use unstrand_controller::Controller;
use unstrand_model::entity::JobId;
use unstrand_model::message::{Inputs, Job, Sample};
use unstrand_model::time::{Span, Time};

/// So that a replay that starts anywhere soon knows every job.
pub(super) const JOBS_LISTED_EVERY: Span = Span::minutes(5);

#[derive(Default)]
pub(super) struct Intake {
    /// What glances have taken in since the last record.
    glanced: Vec<Sample>,
    /// News of jobs, which protection does not need.
    waiting: Inputs,
    jobs_listed: Option<Time>,
    pub jobs: Arc<[Job]>,
    pub job_slots: Arc<HashMap<String, JobId>>,
    has_jobs: bool,
}

impl Intake {
    pub fn glance(&mut self, controller: &mut Controller, mut inputs: Inputs, now: Time) {
        let mut seen = Inputs { samples: std::mem::take(&mut inputs.samples), ..Inputs::default() };
        controller.glance(&seen, now);
        self.glanced.append(&mut seen.samples);
        self.waiting.append(inputs);
    }

    /// Returns the record that this completes.
    pub fn observe(&mut self, controller: &mut Controller, arrived: Inputs, now: Time) -> Inputs {
        let mut inputs = std::mem::take(&mut self.waiting);
        inputs.append(arrived);
        controller.observe(&inputs, now);
        let room = self.glanced.len();
        self.glanced.append(&mut inputs.samples);
        inputs.samples = std::mem::replace(&mut self.glanced, Vec::with_capacity(room + room / 2));

        let state = controller.state();
        let open = || state.jobs().iter().map(|(_, job)| job.clone());
        if state.jobs().is_fed() && (!self.has_jobs || inputs.has_every_job || !inputs.jobs.is_empty()) {
            (self.jobs, self.has_jobs) = (open().collect(), true);
            self.job_slots =
                Arc::new(state.jobs().iter().map(|(slot, job)| (job.id.clone(), slot)).collect());
        }
        if state.jobs().is_fed() && self.jobs_listed.is_none_or(|listed| now - listed >= JOBS_LISTED_EVERY) {
            self.jobs_listed = Some(now);
            self.waiting = Inputs { jobs: open().collect(), has_every_job: true, ..Inputs::default() };
        }
        inputs
    }
}
