//! Effective training time: the share of training jobs' GPU time that advances their models.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::message::Phases;

use super::jobs::JobAccounts;
use super::{Gaps, ratio};

/// With fewer failures than this, the time between them is uncertain by more than a factor of two.
const MIN_FAILURES: u64 = 5;

/// By phase, in the order of [`Phases::NAMES`].
const REMEDIES: [&str; 6] = [
    "",
    "Start faster: cache images and compiled kernels on the nodes, and load checkpoints in parallel",
    "Prefetch batches with more loader workers, and cache the data near the GPUs",
    "Write checkpoints asynchronously, and no more often than advised",
    "Mend stragglers and slow paths, release unused GPUs, and overlap communication with computing",
    "Checkpoint as often as advised, and drain the nodes that fail",
];

/// The GPU-seconds of one or more jobs, and what interrupted them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub phases: Phases,
    /// Wall-clock seconds, as is `checkpoint_seconds`.
    pub seconds: f64,
    pub checkpoints: u64,
    pub checkpoint_seconds: f64,
    pub restarts: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.phases += other.phases;
        self.seconds += other.seconds;
        self.checkpoints += other.checkpoints;
        self.checkpoint_seconds += other.checkpoint_seconds;
        self.restarts += other.restarts;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Reported,
    Estimated,
    /// Estimated from `util` alone, which counts synchronisation and redone work as computing.
    UpperBound,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Ett {
    pub fleet: Option<TrainingTime>,
    /// The share of the fleet's GPU time that jobs reported themselves.
    pub reported_share: Option<f64>,
    pub failures: Option<u64>,
    pub gpu_hours_per_failure: Option<f64>,
    /// Those that lost the most come first.
    pub jobs: Vec<JobEtt>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JobEtt {
    pub id: String,
    pub tenant: Option<String>,
    #[serde(flatten)]
    pub time: TrainingTime,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TrainingTime {
    pub ett: f64,
    pub source: Source,
    /// For the fleet, of the mean job.
    pub gpus: f64,
    pub gpu_hours: f64,
    pub shares: Phases,
    pub largest_loss: Option<&'static str>,
    pub remedy: Option<&'static str>,
    pub checkpoint: Option<CheckpointAdvice>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct CheckpointAdvice {
    pub cost_seconds: f64,
    pub interval_seconds: f64,
    /// Young's rule: the square root of twice the cost times the mean time between the job's failures.
    pub advised_interval_seconds: Option<f64>,
}

impl Ett {
    pub(super) fn of(job_accounts: &JobAccounts, gaps: &mut Gaps) -> Self {
        let jobs: Vec<_> = job_accounts
            .accounts
            .iter()
            .filter_map(|(id, account)| Some((id, account, account.training()?)))
            .collect();
        // An estimate may be too low, so a sum that includes one is no bound.
        let is_used = |wanted: &Source| jobs.iter().any(|(.., (_, source))| source == wanted);
        let source = [Source::Estimated, Source::UpperBound, Source::Reported].into_iter().find(is_used);
        let needs = "jobs that report their phases, or training jobs with known GPUs and those GPUs' util";
        let Some(source) = gaps.note("ETT", source.ok_or(needs)) else { return Self::default() };

        let (mut fleet, mut reported, mut failures) = (Tally::default(), 0.0, 0);
        for &(_, account, (tally, source)) in &jobs {
            fleet += tally;
            reported += if source == Source::Reported { tally.phases.total() } else { 0.0 };
            // A fault that ends a job may also show as the restart that follows it.
            failures += tally.restarts.max(account.failures);
        }
        // Any GPU's fault stops its whole job, so the rate is by GPU time, and shared by all jobs.
        let per_failure = ratio(fleet.phases.total(), failures as f64);
        let for_advice = per_failure.filter(|_| failures >= MIN_FAILURES);
        let mut jobs: Vec<_> = (jobs.into_iter())
            .map(|(id, account, (tally, source))| JobEtt {
                id: id.clone(),
                tenant: account.tenant.clone(),
                time: TrainingTime::of(tally, source, for_advice),
            })
            .collect();
        jobs.sort_by(|a, b| b.time.lost_gpu_hours().total_cmp(&a.time.lost_gpu_hours()));

        let time = TrainingTime::of(fleet, source, for_advice);
        let advice = time.checkpoint.and_then(|advice| advice.advised_interval_seconds);
        gaps.note(
            "checkpoint interval",
            advice.ok_or(format!("a period with at least one checkpoint and {MIN_FAILURES} failures")),
        );
        Self {
            fleet: Some(time),
            reported_share: ratio(reported, fleet.phases.total()),
            failures: Some(failures),
            gpu_hours_per_failure: per_failure.map(|seconds| seconds / 3600.0),
            jobs,
        }
    }
}

impl TrainingTime {
    fn of(tally: Tally, source: Source, gpu_seconds_per_failure: Option<f64>) -> Self {
        let (total, shares) = (tally.phases.total(), tally.phases * tally.phases.total().recip());
        let losses = shares.parts().into_iter().enumerate().skip(1).filter(|(_, share)| *share > 0.0);
        let largest = losses.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(phase, _)| phase);
        let gpus = total / tally.seconds;
        let checkpoint =
            ratio(tally.checkpoint_seconds, tally.checkpoints as f64).map(|cost| CheckpointAdvice {
                cost_seconds: cost,
                interval_seconds: tally.seconds / tally.checkpoints as f64,
                advised_interval_seconds: gpu_seconds_per_failure
                    .map(|between| (2.0 * cost * between / gpus).sqrt()),
            });
        Self {
            ett: shares.compute,
            source,
            gpus,
            gpu_hours: total / 3600.0,
            shares,
            largest_loss: largest.map(|phase| Phases::NAMES[phase]),
            remedy: largest.map(|phase| REMEDIES[phase]),
            checkpoint,
        }
    }

    pub fn lost_gpu_hours(&self) -> f64 {
        self.gpu_hours * (1.0 - self.ett)
    }
}
