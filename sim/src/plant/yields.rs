//! PSCI, the funnel and ETT from the plant's true values. It shares their definitions with the controller,
//! and no code.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;
use unstrand_model::message::Phases;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::Hall;
use super::constants::Server;
use super::job::Job;
use super::scheduler::Scheduler;

const RECENT_JOBS: usize = 32;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Yields {
    pub psci: Option<f64>,
    pub psci_facility: Option<f64>,
    pub psci_workload: Option<f64>,
    pub psci_it: Option<f64>,
    pub mfu: f64,
    pub ftr: f64,
    pub udc: f64,
    pub etr: f64,
    pub effective_gpus: f64,
    /// Shares of training jobs' GPU time, of which `compute` is the ETT.
    pub training: Phases,
}

#[derive(Default)]
pub struct YieldTruth {
    seconds: f64,
    peak_watts: f64,
    computing_joules: f64,
    /// In GPU-seconds.
    allocated: f64,
    fragmented: f64,
    computing: f64,
    achieved: f64,
    training: Phases,
    /// For each recently started job, its number of nodes and its GPUs per node.
    recent: VecDeque<(usize, usize)>,
    latest_start: Option<Time>,
}

impl YieldTruth {
    pub(super) fn record(&mut self, hall: &Hall, schedulers: &[Scheduler], seconds: f64) {
        self.seconds += seconds;
        self.peak_watts = self.peak_watts.max(hall.it_power());
        for rack in hall.site.rack_ids() {
            let Server { base, slope } = hall.server(rack);
            for gpu in hall.site.gpus_in(rack).map(|gpu| &hall.gpus[gpu.index()]) {
                let Some(activity) = gpu.activity else { continue };
                self.computing += activity.shares.computing * seconds;
                self.achieved += activity.shares.tensor * activity.full_load.speed.min(1.0) * seconds;
                self.computing_joules +=
                    activity.shares.computing * (base / 8.0 + slope * gpu.power) * seconds;
            }
        }
        let known_until = self.latest_start;
        for scheduler in schedulers {
            for job in &scheduler.running {
                self.allocated += job.gpus.len() as f64 * seconds;
                job.training().into_iter().for_each(|training| self.training += training.last.phases);
                if job.started > known_until {
                    self.recent.push_back(shape(job, scheduler));
                    self.latest_start = self.latest_start.max(job.started);
                }
            }
        }
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_JOBS));
        self.fragmented += self.fragments(schedulers) * seconds;
    }

    /// The free GPUs that jobs cannot use, weighted by demand. Only a job's shape is considered, as if it
    /// could run on any node of the hall.
    fn fragments(&self, schedulers: &[Scheduler]) -> f64 {
        let mut demand: BTreeMap<(usize, usize), usize> = BTreeMap::new();
        let waiting =
            schedulers.iter().flat_map(|scheduler| scheduler.queue.iter().map(|job| shape(job, scheduler)));
        waiting.for_each(|shape| *demand.entry(shape).or_default() += shape.0 * shape.1);
        if demand.is_empty() {
            self.recent.iter().for_each(|&shape| *demand.entry(shape).or_default() += shape.0 * shape.1);
        }
        let free = || schedulers.iter().flat_map(|scheduler| &scheduler.nodes).map(|(_, free)| free.len());
        let unusable = |(nodes, per_node): (usize, usize)| -> usize {
            let fits = free().filter(|&free| free >= per_node).count() >= nodes;
            free().filter(|&free| !fits || free < per_node).sum()
        };
        let weighted: usize = demand.iter().map(|(&shape, gpus)| unusable(shape) * gpus).sum();
        weighted as f64 / demand.values().sum::<usize>().max(1) as f64
    }

    pub(super) fn summarise(&self, site: &Site) -> Yields {
        let (all, etr) = (site.gpus.len() as f64 * self.seconds, self.achieved / self.computing);
        let f = site.contracted_power.map(|contracted| (self.peak_watts / contracted.0).min(1.0));
        let w = self.computing_joules / self.seconds / self.peak_watts;
        Yields {
            psci: f.map(|f| 1.0 - f * w * etr),
            psci_facility: f.map(|f| 1.0 - f),
            psci_workload: f.map(|f| f * (1.0 - w)),
            psci_it: f.map(|f| f * w * (1.0 - etr)),
            mfu: self.achieved / all,
            ftr: self.fragmented / all,
            udc: self.computing / self.allocated,
            etr,
            effective_gpus: self.achieved / self.seconds,
            training: self.training * self.training.total().recip(),
        }
    }
}

fn shape(job: &Job, scheduler: &Scheduler) -> (usize, usize) {
    (job.gpus_wanted.div_ceil(scheduler.node_size), job.gpus_wanted.min(scheduler.node_size))
}
