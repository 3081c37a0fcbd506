//! A queue of arriving jobs, and a scheduler for one set of nodes. It places jobs first-fit, unless it is
//! told to use the placement service.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use unstrand_model::entity::{GpuId, NodeId};
use unstrand_model::message::{Inputs, JobState};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::advice::Advisor;
use super::gpu::Curves;
use super::job::{Job, Kind};
use super::rng::Rng;
use super::{Hall, Plant};
use crate::scenario::Workload;

/// Jobs that find the queue this long are turned away, which bounds an overloaded run.
const MAX_QUEUE_LENGTH: usize = 200;

pub struct Scheduler {
    index: usize,
    workload: Workload,
    curves: Curves,
    /// The partition of the scheduler's first node.
    partition: Option<String>,
    rng: Rng,
    /// Each node with its free GPUs, in the order in which they are tried.
    pub nodes: Vec<(NodeId, Vec<GpuId>)>,
    pub node_size: usize,
    gpu_count: usize,
    arrivals: u64,
    /// GPU-seconds of work that are due but have not yet arrived as jobs.
    pending_work: f64,
    pub queue: VecDeque<Job>,
    pub running: Vec<Job>,
    pub(super) advisor: Option<Advisor>,
    /// Counted from the end of the settling period, like `seconds_waited`.
    jobs_started: usize,
    seconds_waited: f64,
}

impl Scheduler {
    /// Starts as if it had been running for a while, with jobs at every stage.
    pub fn new(
        index: usize,
        hall: &Hall,
        nodes: &[NodeId],
        workload: Workload,
        rng: Rng,
        now: Time,
        updates: &mut Inputs,
    ) -> Self {
        let site = &hall.site;
        let sizes = nodes.iter().map(|&node| site[node].gpus.len());
        let mut scheduler = Self {
            index,
            workload,
            curves: hall.constants.curves,
            partition: nodes.first().and_then(|&node| site[site[node].rack].partition.clone()),
            rng,
            nodes: nodes.iter().map(|&node| (node, site[node].gpus.clone())).collect(),
            node_size: sizes.clone().min().unwrap_or(1),
            gpu_count: sizes.sum(),
            arrivals: 0,
            pending_work: 0.0,
            queue: VecDeque::new(),
            running: Vec::new(),
            advisor: None,
            jobs_started: 0,
            seconds_waited: 0.0,
        };
        let mut wanted = scheduler.workload.load * scheduler.gpu_count as f64;
        while wanted >= 1.0 {
            let mut job = scheduler.next_job(now);
            job.remaining *= scheduler.rng.between(0.05, 1.0);
            wanted -= job.gpus_wanted as f64;
            updates.jobs.push(job.describe(JobState::Waiting));
            scheduler.queue.push_back(job);
        }
        scheduler.start_jobs(now, updates);
        scheduler
    }

    fn next_job(&mut self, now: Time) -> Job {
        self.arrivals += 1;
        let id = format!("job-{}-{}", self.index + 1, self.arrivals);
        let mut job = Job::draw(
            id,
            &self.workload,
            &self.curves,
            (self.node_size, self.nodes.len()),
            now,
            &mut self.rng,
        );
        job.partition.clone_from(&self.partition);
        job
    }

    /// Ends finished jobs, admits new ones and starts those that fit. Each change is added to `updates`.
    pub fn step(&mut self, site: &Site, now: Time, elapsed: f64, seconds: f64, updates: &mut Inputs) {
        for job in &mut self.running {
            if let Kind::Training(training) = &mut job.kind {
                updates.progress.extend(training.report(&job.id, now, job.remaining <= 0.0));
            }
        }
        let updates_before = updates.jobs.len();
        for job in self.running.extract_if(.., |job| job.remaining <= 0.0) {
            for (node, free) in &mut self.nodes {
                free.extend(job.gpus.iter().filter(|&&gpu| site[gpu].node == *node));
                free.sort_unstable();
            }
            updates.jobs.push(job.describe(JobState::Ended));
        }
        let Workload { load, swing, period, .. } = self.workload;
        let offered = match &self.workload.recorded.load {
            Some(trace) => load * trace.at(elapsed),
            None => load + swing * (TAU * elapsed / period.as_seconds()).sin(),
        };
        self.pending_work += offered.max(0.0) * self.gpu_count as f64 * seconds;
        while self.pending_work > 0.0 {
            let job = self.next_job(now);
            self.pending_work -= job.remaining * job.gpus_wanted as f64;
            if self.queue.len() < MAX_QUEUE_LENGTH {
                updates.jobs.push(job.describe(JobState::Waiting));
                self.queue.push_back(job);
            }
        }
        let queued = self.queue.len();
        if updates.jobs.len() > updates_before {
            self.start_jobs(now, updates);
        }
        if elapsed > 0.0 {
            self.jobs_started += queued - self.queue.len();
            self.seconds_waited += self.queue.len() as f64 * seconds;
        }
    }

    /// Starts queued jobs, oldest first. Smaller jobs may overtake one that does not fit.
    fn start_jobs(&mut self, now: Time, updates: &mut Inputs) {
        for mut job in std::mem::take(&mut self.queue) {
            let Some(gpus) = self.find_gpus(&job) else {
                self.queue.push_back(job);
                continue;
            };
            self.nodes.iter_mut().for_each(|(_, free)| free.retain(|gpu| !gpus.contains(gpu)));
            (job.gpus, job.started) = (gpus, Some(now));
            updates.jobs.push(job.describe(JobState::Running));
            self.running.push(job);
        }
    }

    fn find_gpus(&mut self, job: &Job) -> Option<Vec<GpuId>> {
        let (per_node, node_count) =
            (job.gpus_wanted.min(self.node_size), job.gpus_wanted.div_ceil(self.node_size));
        let fitting: Vec<_> =
            self.nodes.iter().filter(|(_, free)| free.len() >= per_node).take(node_count).collect();
        match &mut self.advisor {
            _ if fitting.len() < node_count => None,
            Some(advisor) => advisor.place(job, node_count, &self.nodes),
            None => Some(fitting.into_iter().flat_map(|(_, free)| &free[..per_node]).copied().collect()),
        }
    }
}

impl Plant {
    /// The total time spent in queues since the start, divided by the number of jobs that queued. Jobs that
    /// are still waiting count too, so never starting a job cannot lower the mean.
    pub(super) fn mean_wait(&self) -> f64 {
        let sum = |part: fn(&Scheduler) -> f64| self.schedulers.iter().map(part).sum::<f64>();
        sum(|each| each.seconds_waited) / sum(|each| (each.jobs_started + each.queue.len()) as f64).max(1.0)
    }
}
