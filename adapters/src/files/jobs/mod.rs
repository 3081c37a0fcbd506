//! Job histories: `kind: sacct` for Slurm's accounting, and `kind: jobs` for any CSV with a row for each job.

pub(super) mod events;
mod gather;
pub(crate) mod mapped;
pub(crate) mod sacct;
pub(super) mod sacct_columns;
pub(super) mod sacct_json;

use std::path::PathBuf;

use unstrand_model::message::{Job, Phases};
use unstrand_model::problem::FileError;
use unstrand_model::time::Time;

use self::gather::Gatherer;
use super::timeline::Period;
use super::{Contents, Request};

#[derive(Clone, Debug)]
pub(super) enum Config {
    Sacct(sacct::Config),
    Mapped(Box<mapped::Config>),
}

/// One attempt of a job. A job that was requeued has several, with the same id.
#[derive(Clone, Debug)]
pub struct JobRecord {
    /// The job, including the GPUs that it held if it ran.
    pub job: Job,
    /// When the job joined the queue. This is its start if it did not wait, and after its submission if it
    /// was held.
    pub queued: Time,
    pub ended: Option<Time>,
    pub account: Option<Box<RunAccount>>,
}

/// How a job spent its whole run.
#[derive(Clone, Debug)]
pub struct RunAccount {
    pub phases: Phases,
    pub checkpoints: u32,
    pub restarts: u32,
}

impl JobRecord {
    /// From the first to the last time that any of `records` names.
    pub fn period(records: &[Self]) -> Option<Period> {
        let last = |record: &Self| record.ended.or(record.job.started).unwrap_or(record.queued);
        Period::covering(records.iter().map(|record| Period { start: record.queued, end: last(record) }))
    }
}

impl Config {
    pub fn read(&self, files: &[PathBuf], request: Request) -> Result<Contents, FileError> {
        let mut gatherer = Gatherer::default();
        match self {
            Self::Sacct(config) => config.read(files, request, &mut gatherer)?,
            Self::Mapped(config) => config.read(files, request, &mut gatherer)?,
        }
        gatherer.finish(&files[0])
    }
}
