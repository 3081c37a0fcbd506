//! The jobs that are waiting or running. Their slots are reused as they come and go.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use unstrand_model::entity::{GpuId, JobId};
use unstrand_model::job::may_run_in;
use unstrand_model::message::{Inputs, Job, JobState};
use unstrand_model::time::Time;

use super::changes::Changes;

/// Jobs past this many are ignored, so that a scheduler cannot exhaust memory.
const MAX_JOBS: usize = 1_000_000;
/// The queue is counted in whole numbers of this part of a GPU, so that it returns to exactly zero.
const PARTS_OF_A_GPU: f64 = 1e6;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Jobs {
    slots: Vec<Option<Job>>,
    /// Per slot, when its job was first seen running.
    seen_running: Vec<Option<Time>>,
    free: Vec<JobId>,
    by_name: HashMap<String, JobId>,
    on_gpu: Vec<Option<JobId>>,
    /// By the list of partitions that they may run in, the parts of GPUs that the waiting jobs ask for.
    queued: BTreeMap<Option<String>, i128>,
    has_source: bool,
    ever_had_source: bool,
}

impl Jobs {
    pub(super) fn new(gpus: usize) -> Self {
        Self { on_gpu: vec![None; gpus], ..Self::default() }
    }

    /// Whether any source reports jobs. Without one, a GPU with no job may well be busy.
    pub fn has_source(&self) -> bool {
        self.has_source
    }

    pub(super) fn ever_had_source(&self) -> bool {
        self.ever_had_source
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.slots.get(id.index())?.as_ref()
    }

    pub fn find(&self, name: &str) -> Option<&Job> {
        self.get(self.slot_of(name)?)
    }

    pub fn slot_of(&self, name: &str) -> Option<JobId> {
        self.by_name.get(name).copied()
    }

    pub fn on_gpu(&self, gpu: GpuId) -> Option<JobId> {
        self.on_gpu[gpu.index()]
    }

    pub fn iter(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.slots.iter().enumerate().filter_map(|(index, job)| Some((JobId::new(index), job.as_ref()?)))
    }

    /// The GPUs that waiting jobs ask for. With a partition, only the jobs that may run in it count.
    pub(super) fn queued_gpus(&self, partition: Option<&str>) -> f64 {
        let lists = self.queued.iter().filter(|(allowed, _)| may_run_in(allowed.as_deref(), partition));
        lists.map(|(_, parts)| parts).sum::<i128>() as f64 / PARTS_OF_A_GPU
    }

    pub fn seen_running(&self, id: JobId) -> Option<Time> {
        *self.seen_running.get(id.index())?
    }

    /// Applies the latest job updates, and returns the slots that were freed.
    pub(super) fn update(&mut self, inputs: &Inputs, now: Time, changes: &mut Changes) -> Vec<JobId> {
        if !self.has_source && (inputs.has_every_job || !inputs.jobs.is_empty()) {
            (self.has_source, changes.queue) = (true, true);
        }
        self.ever_had_source |= self.has_source;
        let mut ended = Vec::new();
        if inputs.has_every_job {
            let listed: HashSet<_> = inputs.jobs.iter().map(|job| job.id.as_str()).collect();
            ended.extend(self.iter().filter(|(_, job)| !listed.contains(job.id.as_str())).map(|(id, _)| id));
            ended.iter().for_each(|&id| self.end(id, changes));
        }
        for job in &inputs.jobs {
            match (job.state, self.by_name.get(&job.id).copied()) {
                (JobState::Ended, known) => ended.extend(known.inspect(|&id| self.end(id, changes))),
                (_, Some(known)) if self.get(known) == Some(job) => {}
                (_, known) => known
                    .or_else(|| self.new_slot())
                    .into_iter()
                    .for_each(|id| self.put(id, job, now, changes)),
            }
        }
        ended
    }

    pub(super) fn forget(&mut self, changes: &mut Changes) -> Vec<JobId> {
        let all: Vec<_> = self.iter().map(|(id, _)| id).collect();
        all.iter().for_each(|&id| self.end(id, changes));
        (self.has_source, changes.queue) = (false, true);
        all
    }

    fn put(&mut self, id: JobId, job: &Job, now: Time, changes: &mut Changes) {
        if self.vacate(id, changes).is_none() {
            self.by_name.insert(job.id.clone(), id);
        }
        changes.job(id, &job.gpus);
        self.count_in_queue(job, 1);
        let seen = &mut self.seen_running[id.index()];
        *seen = seen.or(Some(now)).filter(|_| job.state == JobState::Running);
        job.gpus.iter().for_each(|gpu| self.on_gpu[gpu.index()] = Some(id));
        self.slots[id.index()] = Some(job.clone());
    }

    fn end(&mut self, id: JobId, changes: &mut Changes) {
        if let Some(job) = self.vacate(id, changes) {
            self.by_name.remove(&job.id);
            self.seen_running[id.index()] = None;
            self.free.push(id);
        }
    }

    fn vacate(&mut self, id: JobId, changes: &mut Changes) -> Option<Job> {
        let job = self.slots[id.index()].take()?;
        changes.job(id, &job.gpus);
        self.count_in_queue(&job, -1);
        for gpu in &job.gpus {
            self.on_gpu[gpu.index()].take_if(|holder| *holder == id);
        }
        Some(job)
    }

    fn count_in_queue(&mut self, job: &Job, sign: i128) {
        if job.state == JobState::Waiting {
            let parts = self.queued.entry(job.partition.clone()).or_default();
            *parts += sign * i128::from((job.request() * PARTS_OF_A_GPU).round() as i64);
            if *parts == 0 {
                self.queued.remove(&job.partition);
            }
        }
    }

    fn new_slot(&mut self) -> Option<JobId> {
        self.free.pop().or_else(|| {
            (self.slots.len() < MAX_JOBS).then(|| {
                self.slots.push(None);
                self.seen_running.push(None);
                JobId::new(self.slots.len() - 1)
            })
        })
    }
}
