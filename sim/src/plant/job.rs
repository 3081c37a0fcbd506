//! A job, and what it makes its GPUs do.

use std::f64::consts::TAU;

use unstrand_model::entity::{GpuId, RackId};
use unstrand_model::message::{self, JobState};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::gpu::{Activity, Counters, Curve, Curves, FullLoad, Gpu, Sink, USUAL_MEMORY_ACTIVE};
use super::rng::Rng;
use super::training::Training;
use crate::scenario::{RackSettings, Trace, Workload};

/// Jobs that share a node contend for its memory and buses, and keep this much of their throughput.
const ON_SHARED_NODE: f64 = 0.82;
/// How busy serving keeps the memory. It is a mix of prompts, like matrix products, and of decoding.
pub const SERVING_MEMORY_ACTIVE: f64 = 0.55;

pub struct Job {
    pub id: String,
    tenant: String,
    pub partition: Option<String>,
    pub priority: i32,
    pub gpus_wanted: usize,
    pub gpus: Vec<GpuId>,
    pub submitted: Time,
    pub started: Option<Time>,
    /// The time left: seconds at full speed for training, and wall-clock seconds for inference.
    pub remaining: f64,
    pub profile: Profile,
    pub kind: Kind,
    age: f64,
}

#[derive(Clone, Copy)]
pub struct Profile {
    pub curve: Curve,
    /// The share of its computing cycles in which the tensor cores work.
    pub intensity: f64,
}

pub enum Kind {
    Training(Box<Training>),
    Inference(Demand),
}

/// An inference server's load.
pub struct Demand {
    /// The usual load, as a fraction of what it could serve at full speed.
    offered: f64,
    /// Where in its cycle, or in the recording, it starts, from 0 to 1.
    phase: f64,
    recorded: Option<Trace>,
}

/// The conditions in which a job runs during one step of the plant.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub site: &'a Site,
    /// Indexed by rack, like `racks`.
    pub sinks: &'a [Sink],
    pub racks: &'a [RackSettings],
    pub seconds: f64,
}

impl Environment<'_> {
    pub fn sink(self, gpu: GpuId) -> Sink {
        self.sinks[self.site.rack_of(gpu).index()]
    }

    pub fn at_full_load(self, gpus: &[Gpu], id: GpuId, curve: Curve) -> FullLoad {
        gpus[id.index()].at_full_load(curve, self.sink(id), self.seconds)
    }

    /// The rack with the weakest uplinks and their bandwidth share, or `None` if the GPUs are all in one
    /// rack.
    pub fn bottleneck(self, gpus: &[GpuId]) -> Option<(RackId, f64)> {
        let first = self.site.rack_of(*gpus.first()?);
        let racks = gpus.iter().map(|&gpu| self.site.rack_of(gpu));
        racks.clone().find(|&rack| rack != first)?;
        racks.map(|rack| (rack, self.racks[rack.index()].uplink_share)).min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl Job {
    /// `node_size` is the GPUs of one node, and `node_count` how many such nodes there are.
    pub fn draw(
        id: String,
        workload: &Workload,
        curves: &Curves,
        (node_size, node_count): (usize, usize),
        now: Time,
        rng: &mut Rng,
    ) -> Self {
        let remaining = workload.job_length.as_seconds() * rng.between(0.5, 1.5);
        let tenant = format!("team-{}", 1 + rng.below(workload.tenants.into()));
        let (gpus_wanted, curve, kind) = if rng.chance(workload.inference) {
            let kind = Kind::Inference(Demand {
                offered: rng.between(workload.offered[0], workload.offered[1]),
                phase: rng.between(0.0, 1.0),
                recorded: workload.recorded.requests.clone(),
            });
            (if rng.chance(0.5) { node_size } else { node_size.div_ceil(2) }, curves.inference, kind)
        } else {
            let nodes = 1 + rng.below(usize::from(workload.largest_job).min(node_count));
            let curve = if rng.chance(0.7) { curves.pre_training } else { curves.fine_tuning };
            (
                nodes * node_size,
                curve,
                Kind::Training(Box::new(Training::draw(workload, nodes, node_size, rng))),
            )
        };
        let intensity = rng.between(0.45, 0.65) * if gpus_wanted < node_size { ON_SHARED_NODE } else { 1.0 };
        let profile = Profile { curve, intensity };
        Self {
            id,
            tenant,
            partition: None,
            priority: workload.priority,
            gpus_wanted,
            gpus: Vec::new(),
            submitted: now,
            started: None,
            remaining,
            profile,
            kind,
            age: 0.0,
        }
    }

    pub fn training(&self) -> Option<&Training> {
        if let Kind::Training(training) = &self.kind { Some(training) } else { None }
    }

    /// Its GPUs, without those that it holds and never uses.
    pub fn gpus_at_work(&self) -> &[GpuId] {
        &self.gpus[..self.training().map_or(self.gpus.len(), |training| training.gpus_used)]
    }

    /// How busy it keeps the memory while it computes.
    pub fn memory_active(&self) -> f64 {
        if self.training().is_some() { USUAL_MEMORY_ACTIVE } else { SERVING_MEMORY_ACTIVE }
    }

    /// False while a training job is starting up or saving a checkpoint.
    pub fn is_working(&self) -> bool {
        self.training().is_none_or(Training::is_stepping)
    }

    /// The job as a scheduler would report it.
    pub fn describe(&self, state: JobState) -> message::Job {
        message::Job {
            tenant: Some(self.tenant.clone()),
            partition: self.partition.clone(),
            priority: self.priority,
            synchronous: self.training().is_some(),
            gpus: self.gpus.clone(),
            submitted: Some(self.submitted),
            started: self.started,
            ..message::Job::new(&self.id, state, self.gpus_wanted as u32)
        }
    }

    /// Runs for one step, and returns the work done, in GPU-seconds at full speed.
    pub fn run(&mut self, gpus: &mut [Gpu], environment: Environment) -> f64 {
        let age = self.age;
        self.age += environment.seconds;
        match &mut self.kind {
            Kind::Training(training) => {
                let advance = training.run(&self.gpus, gpus, self.profile, environment, age);
                self.remaining -= advance;
                advance * training.gpus_used as f64
            }
            Kind::Inference(demand) => {
                self.remaining -= environment.seconds;
                let demand = demand.at(age);
                self.gpus.iter().map(|&id| self.serve(id, gpus, demand, environment)).sum()
            }
        }
    }

    /// The job's work per second and its GPUs' mean total draw under the caps from `cap_of`, ignoring pauses
    /// and thermal throttling.
    pub fn expected_under(&self, gpus: &[Gpu], cap_of: impl Fn(GpuId) -> f64) -> (f64, f64) {
        let demand = match self.kind {
            Kind::Training(ref training) => {
                return training.expected_under(&self.gpus, gpus, self.profile.curve, cap_of);
            }
            Kind::Inference(ref demand) => demand.at(self.age),
        };
        self.gpus.iter().fold((0.0, 0.0), |(work, watts), &id| {
            let gpu = &gpus[id.index()];
            let (speed, draw) = gpu.expected_under(cap_of(id), self.profile.curve);
            (
                work + demand.min(speed),
                watts + gpu.held_draw() + (demand / speed).min(1.0) * (draw - gpu.held_draw()),
            )
        })
    }

    fn serve(&self, id: GpuId, gpus: &mut [Gpu], demand: f64, environment: Environment) -> f64 {
        let (full_load, gpu) =
            (environment.at_full_load(gpus, id, self.profile.curve), &mut gpus[id.index()]);
        let (busy, idle) = ((demand / (full_load.speed * gpu.health)).min(1.0), gpu.held_draw());
        let shares = Counters {
            kernel: busy,
            computing: busy,
            tensor: busy * self.profile.intensity * gpu.health,
            memory: busy * SERVING_MEMORY_ACTIVE,
            link: 0.0,
        };
        gpu.draw_for(
            idle + busy * (full_load.draw - idle),
            shares,
            environment.sink(id),
            environment.seconds,
        );
        gpu.activity = Some(Activity { full_load, shares, holds_memory: true });
        busy * full_load.speed * gpu.health * environment.seconds
    }
}

impl Demand {
    fn at(&self, age: f64) -> f64 {
        match &self.recorded {
            Some(trace) => self.offered * trace.at(self.phase * trace.seconds() + age),
            None => self.offered + 0.1 * (TAU * (self.phase + age / 600.0)).sin(),
        }
    }
}
