//! Jobs and their progress as history keeps them: in postcard, so the order of fields is the format.

use serde::{Deserialize, Serialize};

use super::StoreError;
use crate::entity::Entity;
use crate::input::{Inputs, Job, JobState, Phases, Progress};
use crate::time::Time;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredJob {
    id: String,
    state: JobState,
    priority: i32,
    synchronous: bool,
    gpus_requested: u32,
    gpus: Vec<u32>,
}

/// Follows a part that has news of jobs. A part without it reads as if none of this were known.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct JobNews {
    has_every_job: bool,
    /// One for each of the part's jobs.
    details: Vec<JobDetails>,
    progress: Vec<StoredProgress>,
}

#[derive(Serialize, Deserialize)]
struct JobDetails {
    tenant: Option<String>,
    partition: Option<String>,
    gpu_share: f64,
    nodes_requested: Option<u32>,
    unnamed_gpus: Vec<(u32, u32)>,
    submitted: Option<i64>,
    started: Option<i64>,
    failed: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredProgress {
    job: String,
    time: i64,
    step: Option<u64>,
    gpus: Option<u32>,
    phases: [f64; 6],
    checkpoints: u32,
    restarts: u32,
}

/// `number` gives the number under which an entity's name is stored.
pub(super) fn encode(
    inputs: &Inputs,
    mut number: impl FnMut(Entity) -> Result<u32, StoreError>,
) -> Result<(Vec<StoredJob>, Option<JobNews>), StoreError> {
    let (mut jobs, mut details) = (Vec::new(), Vec::new());
    for job in &inputs.jobs {
        let Job { state, priority, synchronous, gpus_requested, gpu_share, nodes_requested, failed, .. } =
            *job;
        let gpus = job.gpus.iter().map(|&gpu| number(gpu.into())).collect::<Result<_, _>>()?;
        jobs.push(StoredJob { id: job.id.clone(), state, priority, synchronous, gpus_requested, gpus });
        let unnamed = job.unnamed_gpus.iter().map(|&(node, count)| Ok((number(node.into())?, count)));
        details.push(JobDetails {
            tenant: job.tenant.clone(),
            partition: job.partition.clone(),
            gpu_share,
            nodes_requested,
            unnamed_gpus: unnamed.collect::<Result<_, StoreError>>()?,
            submitted: job.submitted.map(|time| time.0),
            started: job.started.map(|time| time.0),
            failed,
        });
    }
    let progress = inputs.progress.iter().map(|report| {
        let Progress { step, gpus, checkpoints, restarts, .. } = *report;
        let (job, time, phases) = (report.job.clone(), report.time.0, report.phases.parts());
        StoredProgress { job, time, step, gpus, phases, checkpoints, restarts }
    });
    let news = JobNews { has_every_job: inputs.has_every_job, details, progress: progress.collect() };
    let has_news = news.has_every_job || !jobs.is_empty() || !news.progress.is_empty();
    Ok((jobs, has_news.then_some(news)))
}

/// `entity` finds what a stored number names, if the site still lists it.
pub(super) fn decode(jobs: Vec<StoredJob>, news: JobNews, entity: impl Fn(u32) -> Option<Entity>) -> Inputs {
    let gpu = |number| if let Entity::Gpu(gpu) = entity(number)? { Some(gpu) } else { None };
    let node =
        |(number, count)| if let Entity::Node(node) = entity(number)? { Some((node, count)) } else { None };
    let mut details = news.details.into_iter();
    let jobs =
        jobs.into_iter().map(|StoredJob { id, state, priority, synchronous, gpus_requested, gpus }| {
            let gpus = gpus.into_iter().filter_map(gpu).collect();
            let job = Job { priority, synchronous, gpus, ..Job::new(id, state, gpus_requested) };
            let Some(details) = details.next() else { return job };
            Job {
                tenant: details.tenant,
                partition: details.partition,
                gpu_share: details.gpu_share,
                nodes_requested: details.nodes_requested,
                unnamed_gpus: details.unnamed_gpus.into_iter().filter_map(node).collect(),
                submitted: details.submitted.map(Time),
                started: details.started.map(Time),
                failed: details.failed,
                ..job
            }
        });
    let progress = news.progress.into_iter().map(|stored| {
        let StoredProgress { job, time, step, gpus, phases, checkpoints, restarts } = stored;
        Progress {
            job,
            time: Time(time),
            step,
            gpus,
            phases: Phases::from_parts(phases),
            checkpoints,
            restarts,
        }
    });
    Inputs {
        samples: Vec::new(),
        jobs: jobs.collect(),
        has_every_job: news.has_every_job,
        progress: progress.collect(),
    }
}
