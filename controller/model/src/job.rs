//! Jobs as their scheduler describes them, and the progress reports that jobs send themselves.

use std::ops::{AddAssign, Mul};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::entity::{GpuId, NodeId};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Waiting,
    Running,
    Ended,
}

/// A job as its scheduler last described it. Each description replaces the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub state: JobState,
    pub tenant: Option<String>,
    /// The partitions that the job may run in, separated by commas.
    pub partition: Option<String>,
    /// Jobs with a higher priority get power first when it is scarce.
    pub priority: i32,
    /// Whether this is a synchronous training job, whose GPUs advance together at the pace of the slowest.
    pub synchronous: bool,
    pub gpus_requested: u32,
    /// The fraction of each GPU that the job requests, if GPUs are shared.
    pub gpu_share: f64,
    pub nodes_requested: Option<u32>,
    pub gpus: Vec<GpuId>,
    /// Further GPUs that the job holds, on nodes for which the scheduler reports only a count.
    pub unnamed_gpus: Vec<(NodeId, u32)>,
    pub submitted: Option<Time>,
    pub started: Option<Time>,
    /// Whether a hardware fault ended the job.
    pub failed: bool,
}

impl Job {
    /// Creates a training job with no GPUs allocated and every other field at its default.
    pub fn new(id: impl Into<String>, state: JobState, gpus_requested: u32) -> Self {
        Self {
            id: id.into(),
            state,
            tenant: None,
            partition: None,
            priority: 0,
            synchronous: true,
            gpus_requested,
            gpu_share: 1.0,
            nodes_requested: None,
            gpus: Vec::new(),
            unnamed_gpus: Vec::new(),
            submitted: None,
            started: None,
            failed: false,
        }
    }

    pub fn may_run_in(&self, partition: Option<&str>) -> bool {
        may_run_in(self.partition.as_deref(), partition)
    }

    /// The size of the request, in whole-GPU equivalents.
    pub fn request(&self) -> f64 {
        f64::from(self.gpus_requested) * self.gpu_share
    }

    /// Whether the job's nodes are known.
    pub fn is_located(&self) -> bool {
        !self.gpus.is_empty() || !self.unnamed_gpus.is_empty()
    }

    /// The GPUs that the job holds, in whole-GPU equivalents. If its nodes are unknown, a running job is
    /// assumed to hold what it requested.
    pub fn held(&self) -> f64 {
        let unnamed: f64 = self.unnamed_gpus.iter().map(|&(_, count)| f64::from(count)).sum();
        match self.state {
            JobState::Running if self.is_located() => (self.gpus.len() as f64 + unnamed) * self.gpu_share,
            JobState::Running => self.request(),
            _ => 0.0,
        }
    }
}

/// Whether `partition` is in the comma-separated list `allowed`. Returns `true` if either is `None`.
pub fn may_run_in(allowed: Option<&str>, partition: Option<&str>) -> bool {
    let both = allowed.zip(partition);
    both.is_none_or(|(allowed, partition)| allowed.split(',').any(|each| each.trim() == partition))
}

/// A job's own report of how it spent the time since its previous report.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub job: String,
    /// The end of the period that the report covers.
    pub time: Time,
    /// The training step reached. A decrease shows a restart, and how much work is then repeated.
    pub step: Option<u64>,
    /// The GPUs that take part, if not all that the job holds.
    pub gpus: Option<u32>,
    /// The wall-clock seconds spent in each phase.
    pub phases: Phases,
    pub checkpoints: u32,
    /// The number of restarts that `step` does not reveal.
    pub restarts: u32,
}

/// Time by what it was spent on. The store keeps the fields by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Phases {
    /// What advances the model.
    pub compute: f64,
    pub startup: f64,
    pub data_loading: f64,
    pub checkpoint: f64,
    /// Synchronisation, and any other overhead.
    pub sync: f64,
    pub redone: f64,
}

impl Phases {
    pub const NAMES: [&str; 6] = ["compute", "startup", "data_loading", "checkpoint", "sync", "redone"];

    /// In the order of [`Self::NAMES`].
    pub fn parts(self) -> [f64; 6] {
        [self.compute, self.startup, self.data_loading, self.checkpoint, self.sync, self.redone]
    }

    pub fn from_parts([compute, startup, data_loading, checkpoint, sync, redone]: [f64; 6]) -> Self {
        Self { compute, startup, data_loading, checkpoint, sync, redone }
    }

    pub fn total(self) -> f64 {
        self.parts().iter().sum()
    }
}

impl AddAssign for Phases {
    fn add_assign(&mut self, other: Self) {
        let (ours, theirs) = (self.parts(), other.parts());
        *self = Self::from_parts(std::array::from_fn(|index| ours[index] + theirs[index]));
    }
}

impl Mul<f64> for Phases {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self::from_parts(self.parts().map(|part| part * factor))
    }
}
