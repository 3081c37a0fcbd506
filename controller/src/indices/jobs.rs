//! Each job's account over the period, and how the site's GPUs were divided among jobs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::message::{Inputs, Job, JobState, Phases};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::charts::Steps;
use super::ett::{Source, Tally};
use super::fragmentation::{FreeGpus, Shape};
use super::phases_estimated::Estimator;
use super::phases_reported::Reports;
use super::pools::Pools;
use super::ratio;
use super::timeline::Timeline;
use super::usage::Usage;
use crate::state::State;

/// When no job is waiting, this many of the most recently started jobs represent the demand.
const RECENT_JOBS: usize = 32;
/// A job that is first seen within this time of its start is assumed to be still starting up.
const MAX_STARTUP_AGE: Span = Span::minutes(10);

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct JobTotals {
    pub count: usize,
    pub requested_gpus: f64,
    pub gpu_hours: f64,
    pub mean_wait_seconds: Option<f64>,
}

#[derive(Default)]
pub(super) struct Account {
    pub tenant: Option<String>,
    pub request: f64,
    /// The GPUs that it last held.
    pub gpus: f64,
    shape: Shape,
    /// Whether it held whole nodes, if that is known.
    pub is_whole: Option<bool>,
    waited: Option<f64>,
    held_seconds: f64,
    pub usage: Usage,
    /// The seconds in which the job was part of the demand, weighted by its share of the demand. `unusable`
    /// is the same sum multiplied by the free GPUs that the job could not use.
    pub demand: f64,
    pub unusable: f64,
    estimated: Tally,
    reports: Option<Reports>,
    /// How many times a fault ended the job.
    pub failures: u64,
    is_running: bool,
    run: Option<Box<Run>>,
}

/// What is kept of a job only while it runs.
struct Run {
    estimator: Estimator,
    /// The estimated phases, and the reported phases.
    timelines: [Timeline<120>; 2],
}

impl Account {
    pub fn training(&self) -> Option<(Tally, Source)> {
        let estimate =
            (self.estimated, if self.usage.profiled > 0.0 { Source::Estimated } else { Source::UpperBound });
        let (tally, source) =
            self.reports.as_ref().map_or(estimate, |reports| (reports.tally, Source::Reported));
        (tally.phases.total() > 0.0).then_some((tally, source))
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

#[derive(Default)]
pub(super) struct JobAccounts {
    pub accounts: IndexMap<String, Account>,
    pub gpu_time: GpuTimeSplit,
    /// By the number of tenants with a running job.
    pub by_tenant_count: BTreeMap<usize, Usage>,
    /// The accounts with a [`Run`] whose job the scheduler lists as running.
    running: BTreeSet<usize>,
    recent: VecDeque<usize>,
    /// The job that lost the most GPU-seconds.
    featured: Option<(f64, Steps)>,
    has_source: bool,
}

impl JobAccounts {
    pub fn observe(&mut self, state: &State, inputs: &Inputs) {
        let site = state.site();
        self.has_source |= state.jobs().has_source();
        inputs.jobs.iter().for_each(|job| self.update_account(site, job));
        for report in &inputs.progress {
            let account = self.accounts.entry(report.job.clone()).or_default();
            account.gpus = account.gpus.max(report.gpus.map_or(0.0, f64::from));
            let reports = account.reports.get_or_insert_default();
            if let Some(phases) = reports.add(report, account.gpus, account.held_seconds) {
                let from = report.time - Span((report.phases.total() * 1000.0) as i64);
                add_to_timeline(&mut account.run(false).timelines[1], from, report.time, phases);
            }
        }
        for job in inputs
            .jobs
            .iter()
            .filter(|job| job.state == JobState::Ended && state.jobs().find(&job.id).is_none())
        {
            self.accounts.get_index_of(&job.id).into_iter().for_each(|index| self.close(index));
        }
    }

    fn update_account(&mut self, site: &Site, job: &Job) {
        let is_bare_end = job.state == JobState::Ended
            && job.gpus_requested == 0
            && job.submitted.or(job.started).is_none();
        if is_bare_end && !self.accounts.contains_key(&job.id) {
            return;
        }
        let account = self.accounts.entry(job.id.clone()).or_default();
        account.tenant = job.tenant.clone().or(account.tenant.take());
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
    }

    pub fn advance(&mut self, state: &State, usages: &[Usage], seconds: f64) {
        let listed =
            state.jobs().iter().filter_map(|(_, job)| Some((self.accounts.get_index_of(&job.id)?, job)));
        let (running, waiting): (Vec<_>, Vec<_>) =
            listed.partition(|(_, job)| job.state == JobState::Running);
        let before = std::mem::replace(&mut self.running, running.iter().map(|job| job.0).collect());
        for index in before.difference(&self.running).copied().collect::<Vec<_>>() {
            self.close(index);
        }
        self.recent.extend(self.running.difference(&before));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_JOBS));
        if !state.jobs().has_source() {
            return;
        }

        let (pools, mut allocated) = (Pools::new(state, usages, &running), Usage::default());
        for &(index, job) in &running {
            let usage = pools.usage_of(state.site(), job, usages, seconds);
            let account = &mut self.accounts[index];
            account.usage += usage;
            account.held_seconds += seconds;
            allocated += usage;
            estimate_phases(account, job, state, usages);
        }
        let tenants: BTreeSet<_> = running.iter().filter_map(|(_, job)| job.tenant.as_ref()).collect();
        if !tenants.is_empty() {
            *self.by_tenant_count.entry(tenants.len()).or_default() += allocated;
        }
        let site = state.site();
        self.gpu_time.all += site.gpus.len() as f64 * seconds;
        self.gpu_time.allocated += allocated.total;
        self.gpu_time.unscheduled += pools.unscheduled.iter().sum::<f64>() * seconds;
        if running.iter().all(|(_, job)| job.is_located()) {
            self.gpu_time.padding += running.iter().map(|(_, job)| padding(site, job)).sum::<f64>() * seconds;
            let taken: Vec<_> =
                pools.held.iter().zip(&pools.unscheduled).map(|(held, busy)| held + busy).collect();
            self.count_fragments(site, &taken, waiting.iter().map(|job| job.0), seconds);
        }
    }

    fn count_fragments(
        &mut self,
        site: &Site,
        held: &[f64],
        waiting: impl Iterator<Item = usize>,
        seconds: f64,
    ) {
        let (free, gpus) = (FreeGpus::new(site, held), site.gpus.len() as f64);
        // A job that the whole site could not hold waits for some other reason.
        let mut demand: Vec<_> = waiting.filter(|&index| self.accounts[index].request <= gpus).collect();
        if demand.is_empty() {
            demand.extend(&self.recent);
        }
        let asked: f64 = demand.iter().map(|&index| self.accounts[index].request).sum();
        for index in demand {
            let account = &mut self.accounts[index];
            let weight = ratio(account.request, asked).unwrap_or(0.0) * seconds;
            let unusable = weight * free.unusable(account.shape);
            (account.demand, account.unusable) = (account.demand + weight, account.unusable + unusable);
            self.gpu_time.fragmented += unusable;
        }
        self.gpu_time.located += gpus * seconds;
    }

    fn close(&mut self, index: usize) {
        let Some((id, account)) = self.accounts.get_index_mut(index) else { return };
        let Some(mut run) = account.run.take() else { return };
        run.estimator.finish(&mut account.estimated);
        let Some((tally, source)) = account.training() else { return };
        let lost = tally.phases.total() - tally.phases.compute;
        if self.featured.as_ref().is_none_or(|(most, _)| lost > *most) {
            let series = run.timelines[usize::from(source == Source::Reported)].series(Phases::NAMES.len());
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

fn estimate_phases(account: &mut Account, job: &Job, state: &State, usages: &[Usage]) {
    let own = || job.gpus.iter().map(|gpu| usages[gpu.index()]);
    let seconds = own().map(|usage| usage.measured).fold(0.0, f64::max);
    if !job.synchronous || job.gpu_share < 1.0 || seconds == 0.0 {
        return;
    }
    let (all, active) = (own().sum(), own().filter(Usage::is_active).sum());
    let memory = job.gpus.iter().filter_map(|&gpu| state.value(Signal::MemoryUsed.of(gpu))).reduce(f64::max);
    let (now, mut tally) = (state.now(), account.estimated);
    let run = account.run(job.started.is_none_or(|started| now - started < MAX_STARTUP_AGE));
    let phases = run.estimator.advance(&mut tally, all, active, seconds, memory);
    add_to_timeline(&mut run.timelines[0], now, now + Span((seconds * 1000.0) as i64), phases);
    account.estimated = tally;
}

fn add_to_timeline(timeline: &mut Timeline<120>, from: Time, to: Time, phases: Phases) {
    for (row, part) in phases.parts().into_iter().enumerate() {
        ratio(part, phases.total()).into_iter().for_each(|share| timeline.add(row, from, to, share));
    }
}

/// The GPUs of a job's nodes that it does not hold.
fn padding(site: &Site, job: &Job) -> f64 {
    (site.nodes_of(job).into_iter().map(|node| site[node].gpus.len() as f64).sum::<f64>() - job.held())
        .max(0.0)
}
