//! The jobs that are waiting or running. Their slots are reused as they come and go.

use std::collections::HashMap;

use crate::entity::{GpuId, JobId};
use crate::input::{Job, JobState};

/// Jobs past this many are ignored, so that a scheduler cannot exhaust memory.
const MOST_JOBS: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Jobs {
    slots: Vec<Option<Job>>,
    free: Vec<JobId>,
    by_name: HashMap<String, JobId>,
    on_gpu: Vec<Option<JobId>>,
    is_fed: bool,
}

impl Jobs {
    pub(super) fn new(gpus: usize) -> Self {
        Self { on_gpu: vec![None; gpus], ..Self::default() }
    }

    /// Whether any source reports jobs. Without one, a GPU with no job may well be busy.
    pub fn is_fed(&self) -> bool {
        self.is_fed
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.slots.get(id.index())?.as_ref()
    }

    pub fn on_gpu(&self, gpu: GpuId) -> Option<JobId> {
        self.on_gpu[gpu.index()]
    }

    pub fn iter(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.slots.iter().enumerate().filter_map(|(index, job)| Some((JobId::new(index), job.as_ref()?)))
    }

    /// Takes a job's latest description, and returns its slot if that has just been given up.
    pub(super) fn update(&mut self, job: &Job) -> Option<JobId> {
        self.is_fed = true;
        let known = self.by_name.get(&job.id).copied();
        if let Some(earlier) = known.and_then(|id| self.slots[id.index()].take()) {
            for gpu in earlier.gpus {
                self.on_gpu[gpu.index()].take_if(|holder| Some(*holder) == known);
            }
        }
        if job.state == JobState::Ended {
            self.by_name.remove(&job.id);
            self.free.extend(known);
            return known;
        }
        let id = known.or_else(|| self.new_slot())?;
        self.by_name.insert(job.id.clone(), id);
        job.gpus.iter().for_each(|gpu| self.on_gpu[gpu.index()] = Some(id));
        self.slots[id.index()] = Some(job.clone());
        None
    }

    fn new_slot(&mut self) -> Option<JobId> {
        self.free.pop().or_else(|| {
            (self.slots.len() < MOST_JOBS).then(|| {
                self.slots.push(None);
                JobId::new(self.slots.len() - 1)
            })
        })
    }
}
