//! Each job's account over the period.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::JobId;
use unstrand_model::message::{Job, JobState, Progress};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::charts::{PhaseLog, Steps};
use super::ett::{Source, Tally};
use super::fragmentation::{DemandTime, Shape};
use super::gpus::Activity;
use super::phases_estimated::Estimator;
use super::phases_reported::Reports;
use super::ratio;
use super::usage::Usage;

/// A job that is first seen within this time of its start is assumed to be still starting up.
const MAX_STARTUP_AGE: Span = Span::minutes(10);

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct JobTotals {
    pub count: usize,
    pub requested_gpus: f64,
    pub gpu_hours: f64,
    pub mean_wait_seconds: Option<f64>,
}

#[derive(Clone, Default)]
pub(super) struct Account {
    pub tenant: Option<String>,
    pub request: f64,
    /// The GPUs that it last held.
    pub gpus: f64,
    pub shape: Shape,
    /// Whether it held whole nodes, if that is known.
    pub is_whole: Option<bool>,
    waited: Option<f64>,
    pub held_seconds: f64,
    pub usage: Usage,
    pub demand: DemandTime,
    estimated: Tally,
    reports: Option<Box<Reports>>,
    /// How many times a fault ended the job.
    pub failures: u64,
    is_running: bool,
    /// Its slot in the state, while the scheduler lists it.
    pub slot: Option<JobId>,
    run: Option<Box<Run>>,
}

/// What is kept of a job only while it runs.
#[derive(Clone)]
struct Run {
    estimator: Estimator,
    /// The estimated phases, and the reported phases.
    timelines: [PhaseLog; 2],
}

impl Account {
    pub fn training(&self) -> Option<(Tally, Source)> {
        let estimate =
            (self.estimated, if self.usage.profiled > 0.0 { Source::Estimated } else { Source::UpperBound });
        let (tally, source) =
            self.reports.as_ref().map_or(estimate, |reports| (reports.tally, Source::Reported));
        (tally.phases.total() > 0.0).then_some((tally, source))
    }

    /// Adds `seconds` from `from` on to the estimated phases. `own` is one second of the GPUs that the job names.
    pub fn estimate_phases(&mut self, job: &Job, own: Activity, from: Time, seconds: f64) {
        if !job.synchronous || job.gpu_share < 1.0 || own.usage.measured == 0.0 {
            return;
        }
        let mut tally = self.estimated;
        let run = self.run(job.started.is_none_or(|started| from - started < MAX_STARTUP_AGE));
        let busy_share = own.busy / own.usage.measured;
        let phases = run.estimator.advance(&mut tally, own.usage * seconds, busy_share, seconds, own.memory);
        run.timelines[0].add(from, from + Span((seconds * 1000.0) as i64), phases);
        self.estimated = tally;
    }

    fn run(&mut self, is_starting: bool) -> &mut Run {
        self.run.get_or_insert_with(|| {
            Box::new(Run { estimator: Estimator::new(is_starting), timelines: Default::default() })
        })
    }
}

/// How the site's GPU time was divided, in GPU-seconds, over the time in which the site's jobs were known.
#[derive(Clone, Copy, Default)]
pub(super) struct GpuTimeSplit {
    pub all: f64,
    pub allocated: f64,
    /// The time of GPUs that computed although no known job held them.
    pub unscheduled: f64,
    /// The part of `all` in which every running job's nodes were known. `fragmented` and `padding` cover only
    /// that time.
    pub located: f64,
    pub fragmented: f64,
    /// What jobs on part of a node would leave idle if each had whole nodes.
    pub padding: f64,
}

#[derive(Clone, Default)]
pub(super) struct JobAccounts {
    pub accounts: IndexMap<String, Account, RandomState>,
    pub gpu_time: GpuTimeSplit,
    /// By the number of tenants with a running job.
    pub by_tenant_count: BTreeMap<usize, Usage>,
    /// The job that lost the most GPU-seconds.
    featured: Option<(f64, Steps)>,
    pub has_source: bool,
}

impl JobAccounts {
    /// Adds a job's report of its progress. The job's GPU time must have been booked up to now.
    pub fn add_report(&mut self, report: &Progress) {
        let account = self.accounts.entry(report.job.clone()).or_default();
        account.gpus = account.gpus.max(report.gpus.map_or(0.0, f64::from));
        let reports = account.reports.get_or_insert_default();
        if let Some(phases) = reports.add(report, account.gpus, account.held_seconds) {
            let from = report.time - Span((report.phases.total() * 1000.0) as i64);
            account.run(false).timelines[1].add(from, report.time, phases);
        }
    }

    /// Records the scheduler's latest report of a job, and returns the index of its account.
    pub fn update(&mut self, site: &Site, job: &Job) -> Option<usize> {
        let is_bare_end = job.state == JobState::Ended
            && job.gpus_requested == 0
            && job.submitted.or(job.started).is_none();
        let add =
            |accounts: &mut IndexMap<_, _, _>| accounts.insert_full(job.id.clone(), Account::default()).0;
        let index = self
            .accounts
            .get_index_of(&job.id)
            .or_else(|| (!is_bare_end).then(|| add(&mut self.accounts)))?;
        let account = &mut self.accounts[index];
        if job.tenant.is_some() {
            account.tenant.clone_from(&job.tenant);
        }
        // A scheduler may report the end of the same job many times.
        let was_running = std::mem::replace(&mut account.is_running, job.state == JobState::Running);
        account.failures += u64::from(was_running && job.state == JobState::Ended && job.failed);
        // The update that ends a job may contain only the job's id.
        if job.gpus_requested > 0 {
            account.request = job.request();
            account.shape = Shape::of(job, site.largest_node);
        }
        if job.state == JobState::Running {
            account.gpus = job.held();
            account.is_whole = job.is_located().then(|| padding(site, job) == 0.0);
            account.waited =
                job.started.zip(job.submitted).map(|(start, submit)| (start - submit).as_seconds().max(0.0));
        }
        Some(index)
    }

    /// Ends the estimate of a job that has stopped running.
    pub fn close(&mut self, index: usize) {
        let Some((id, account)) = self.accounts.get_index_mut(index) else { return };
        let Some(mut run) = account.run.take() else { return };
        run.estimator.finish(&mut account.estimated);
        let Some((tally, source)) = account.training() else { return };
        let lost = tally.phases.total() - tally.phases.compute;
        if self.featured.as_ref().is_none_or(|(most, _)| lost > *most) {
            let series = run.timelines[usize::from(source == Source::Reported)].series();
            self.featured = Some((lost, Steps { job: id.clone(), series }));
        }
    }

    pub fn close_all(&mut self) {
        (0..self.accounts.len()).for_each(|index| self.close(index));
    }

    pub fn featured(&self) -> Option<Steps> {
        self.featured.as_ref().map(|(_, steps)| steps.clone())
    }

    pub fn allocated(&self) -> Option<Usage> {
        self.has_source.then(|| self.accounts.values().map(|account| account.usage).sum())
    }

    pub fn totals(&self) -> Option<JobTotals> {
        let waits: Vec<_> = self.accounts.values().filter_map(|account| account.waited).collect();
        self.has_source.then(|| JobTotals {
            count: self.accounts.len(),
            requested_gpus: self.accounts.values().fold(0.0, |sum, account| sum + account.request),
            gpu_hours: self.gpu_time.allocated / 3600.0,
            mean_wait_seconds: ratio(waits.iter().sum(), waits.len() as f64),
        })
    }
}

/// The GPUs of a job's nodes that it does not hold.
pub(super) fn padding(site: &Site, job: &Job) -> f64 {
    (site.nodes_of(job).into_iter().map(|node| site[node].gpus.len() as f64).sum::<f64>() - job.held())
        .max(0.0)
}
