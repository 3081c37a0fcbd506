//! Jobs and their progress as stored in history. They are encoded with postcard, so the order of fields is
//! part of the format.

use serde::{Deserialize, Serialize};
use unstrand_model::entity::Entity;
use unstrand_model::message::{Inputs, Job, JobState, Phases, Progress};
use unstrand_model::time::Time;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredJobs {
    has_every_job: bool,
    jobs: Vec<StoredJob>,
    progress: Vec<StoredProgress>,
}

#[derive(Serialize, Deserialize)]
struct StoredJob {
    id: String,
    state: JobState,
    priority: i32,
    synchronous: bool,
    gpus_requested: u32,
    gpus: Vec<u32>,
    tenant: Option<String>,
    partition: Option<String>,
    gpu_share: f64,
    nodes_requested: Option<u32>,
    unnamed_gpus: Vec<(u32, u32)>,
    submitted: Option<Time>,
    started: Option<Time>,
    failed: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredProgress {
    job: String,
    time: Time,
    step: Option<u64>,
    gpus: Option<u32>,
    phases: [f64; 6],
    checkpoints: u32,
    restarts: u32,
}

impl StoredJobs {
    /// `number` returns an entity's index in the file's legend.
    pub fn encode(inputs: &Inputs, number: impl Fn(Entity) -> u32) -> Self {
        let job = |job: &Job| StoredJob {
            id: job.id.clone(),
            state: job.state,
            priority: job.priority,
            synchronous: job.synchronous,
            gpus_requested: job.gpus_requested,
            gpus: job.gpus.iter().map(|&gpu| number(gpu.into())).collect(),
            tenant: job.tenant.clone(),
            partition: job.partition.clone(),
            gpu_share: job.gpu_share,
            nodes_requested: job.nodes_requested,
            unnamed_gpus: job
                .unnamed_gpus
                .iter()
                .map(|&(node, count)| (number(node.into()), count))
                .collect(),
            submitted: job.submitted,
            started: job.started,
            failed: job.failed,
        };
        let report = |report: &Progress| {
            let Progress { time, step, gpus, checkpoints, restarts, .. } = *report;
            StoredProgress {
                job: report.job.clone(),
                time,
                step,
                gpus,
                phases: report.phases.parts(),
                checkpoints,
                restarts,
            }
        };
        Self {
            has_every_job: inputs.has_every_job,
            jobs: inputs.jobs.iter().map(job).collect(),
            progress: inputs.progress.iter().map(report).collect(),
        }
    }

    /// `entity` maps a stored number back to its entity, if the site still lists that entity.
    pub fn decode(self, entity: impl Fn(u32) -> Option<Entity>) -> Inputs {
        let gpu = |number| if let Entity::Gpu(gpu) = entity(number)? { Some(gpu) } else { None };
        let node = |(number, count)| {
            if let Entity::Node(node) = entity(number)? { Some((node, count)) } else { None }
        };
        let job = |stored: StoredJob| Job {
            id: stored.id,
            state: stored.state,
            priority: stored.priority,
            synchronous: stored.synchronous,
            gpus_requested: stored.gpus_requested,
            gpus: stored.gpus.into_iter().filter_map(gpu).collect(),
            tenant: stored.tenant,
            partition: stored.partition,
            gpu_share: stored.gpu_share,
            nodes_requested: stored.nodes_requested,
            unnamed_gpus: stored.unnamed_gpus.into_iter().filter_map(node).collect(),
            submitted: stored.submitted,
            started: stored.started,
            failed: stored.failed,
        };
        let report = |StoredProgress { job, time, step, gpus, phases, checkpoints, restarts }| Progress {
            job,
            time,
            step,
            gpus,
            phases: Phases::from_parts(phases),
            checkpoints,
            restarts,
        };
        Inputs {
            samples: Vec::new(),
            jobs: self.jobs.into_iter().map(job).collect(),
            has_every_job: self.has_every_job,
            progress: self.progress.into_iter().map(report).collect(),
        }
    }
}
