//! A training job: it starts up, then loads, computes and synchronises in step, saves checkpoints, and may
//! fail.

use unstrand_model::entity::{GpuId, NodeId, RackId};
use unstrand_model::message::{Phases, Progress};
use unstrand_model::time::Time;

use super::gpu::{Activity, Counters, Curve, FullLoad, Gpu, USUAL_MEMORY_ACTIVE};
use super::job::{Environment, Profile};
use super::replay::Replay;
use super::rng::Rng;
use crate::scenario::Workload;

const REPORT_EVERY: f64 = 60.0;

/// The state of a training job. Times are in seconds.
pub struct Training {
    /// The job uses only this many of its GPUs, counted from the first.
    pub gpus_used: usize,
    period: f64,
    /// Replaces the regular steps of `period`.
    replay: Option<Replay>,
    /// The fraction of a full-speed step spent in collectives. `data_wait` is on the same scale, but adds to
    /// the step's length.
    collective: f64,
    data_wait: f64,
    /// The utilisation of healthy links during a collective.
    link_use: f64,
    startup: f64,
    checkpoint_every: f64,
    checkpoint_length: f64,
    fails_at: f64,
    stage: Stage,
    /// The job's progress in seconds at full speed. `saved` is the progress at the last checkpoint, and
    /// `furthest` is the highest progress so far.
    position: f64,
    saved: f64,
    furthest: f64,
    /// The phase times and checkpoints counted since the training script's last report. `None` if the script
    /// does not report.
    unreported: Option<(Phases, u32)>,
    pub last: StepTruth,
}

/// Each variant holds the seconds left in that stage.
#[derive(Clone, Copy)]
enum Stage {
    Startup(f64),
    Steps(f64),
    Checkpoint(f64),
}

/// What truly happened in one step of the plant.
#[derive(Clone, Copy, Default)]
pub struct StepTruth {
    /// In GPU-seconds.
    pub phases: Phases,
    /// The node that made the job wait, and the watts of cap that the waiting left unused, without GPUs that
    /// were thermally throttled anyway. `bottleneck` gives the same for a rack's uplinks.
    pub straggler: Option<(NodeId, f64)>,
    pub bottleneck: Option<(RackId, f64)>,
    /// Whether a start-up or a checkpoint has just ended, which makes the training script report.
    is_milestone: bool,
}

/// The fractions of a training step spent in each activity.
#[derive(Clone, Copy, Default)]
struct Split {
    computing: f64,
    collective: f64,
    data_wait: f64,
    /// The part of `collective` that healthy links would take.
    transfer: f64,
    /// The rate of progress, as a fraction of full speed.
    pace: f64,
}

impl Training {
    pub fn draw(workload: &Workload, nodes: usize, node_size: usize, rng: &mut Rng) -> Self {
        let (gpus, [least_used, most_used]) = (nodes * node_size, workload.share_used);
        let (share_used, startup) = (rng.between(least_used, most_used), rng.between(30.0, 120.0));
        let between_failures = workload.gpu_hours_per_failure * 3600.0 / gpus as f64;
        let mut training = Self {
            gpus_used: if rng.chance(workload.over_asking) {
                (share_used * gpus as f64).ceil() as usize
            } else {
                gpus
            },
            period: rng.between(0.5, 5.0),
            collective: rng.between(0.1, 0.3),
            data_wait: workload.data_wait * rng.between(0.0, 2.0),
            link_use: rng.between(0.72, 0.88),
            startup,
            checkpoint_every: rng.between(600.0, 1800.0),
            checkpoint_length: rng.between(10.0, 60.0),
            fails_at: -between_failures * rng.between(f64::MIN_POSITIVE, 1.0).ln(),
            stage: Stage::Startup(startup),
            position: 0.0,
            saved: 0.0,
            furthest: 0.0,
            unreported: rng.chance(workload.reporting).then(Default::default),
            last: StepTruth::default(),
            replay: Replay::draw(&workload.recorded.training_nodes, nodes, node_size, rng),
        };
        // A recording has all of the job's waits in it.
        if let Some(replay) = &training.replay {
            (training.collective, training.data_wait) = (1.0 - replay.mean(), 0.0);
        }
        training
    }

    /// Runs for one step, and returns the new progress in seconds at full speed. Work that is redone after a
    /// failure does not count.
    pub fn run(
        &mut self,
        held: &[GpuId],
        gpus: &mut [Gpu],
        profile: Profile,
        environment: Environment,
        age: f64,
    ) -> f64 {
        if age >= self.fails_at {
            self.fail();
        }
        let (used, seconds) = (&held[..self.gpus_used], environment.seconds);
        let full_loads: Vec<FullLoad> =
            used.iter().map(|&id| environment.at_full_load(gpus, id, profile.curve)).collect();
        let speeds: Vec<f64> = used
            .iter()
            .zip(&full_loads)
            .map(|(id, full_load)| full_load.speed * gpus[id.index()].health)
            .collect();
        let (&straggler, &slowest) =
            used.iter().zip(&speeds).min_by(|a, b| a.1.total_cmp(b.1)).unwrap_or((&held[0], &1.0));
        let bottleneck = environment.bottleneck(used);
        let split = self.split(slowest, bottleneck.map_or(1.0, |(_, share)| share));
        let spans_nodes = environment.site[used[0]].node != environment.site[used[used.len() - 1]].node;
        // The counters are averages, but the power swings with every step.
        let swing = if split.pace > 0.0 {
            1.0 - self.share_at_end_of_steps(1.0 - split.computing, age, seconds)
        } else {
            0.0
        };

        let (mut computed, mut behind_straggler, mut caps) = (0.0, 0.0, 0.0);
        for (index, ((&id, full_load), speed)) in used.iter().zip(full_loads).zip(speeds).enumerate() {
            let replay = self.replay.as_ref().filter(|_| split.pace > 0.0);
            let swing = replay.map_or(swing, |replay| replay.computing(index, age));
            let gpu = &mut gpus[id.index()];
            let computing = split.computing * slowest / speed;
            let shares = Counters {
                // A GPU that waits in a collective still runs a kernel.
                kernel: split.computing + split.collective,
                computing,
                tensor: computing * profile.intensity * gpu.health,
                memory: computing * USUAL_MEMORY_ACTIVE,
                link: if spans_nodes { split.transfer * self.link_use } else { 0.0 },
            };
            let resting = gpu.held_draw().min(full_load.draw);
            let power = resting + swing * slowest / speed * (full_load.draw - resting);
            gpu.draw_for(power, shares, environment.sink(id), seconds);
            let full_load = FullLoad {
                is_hot: full_load.is_hot && split.pace > 0.0,
                is_capped: full_load.is_capped && split.pace > 0.0,
                ..full_load
            };
            gpu.activity =
                Some(Activity { full_load, shares, holds_memory: !matches!(self.stage, Stage::Startup(_)) });
            let cap = if full_load.is_hot { 0.0 } else { gpu.cap };
            computed += computing / used.len() as f64;
            behind_straggler += (split.computing - computing) * cap;
            caps += cap;
        }

        let furthest = self.furthest;
        self.last = StepTruth {
            phases: self.count(split, computed, held.len(), seconds),
            straggler: Some((environment.site[straggler].node, behind_straggler)),
            bottleneck: bottleneck.map(|(rack, _)| (rack, (split.collective - split.transfer) * caps)),
            is_milestone: self.advance(split.pace, seconds),
        };
        self.furthest - furthest
    }

    /// The job's work per second and its GPUs' mean total draw under the caps from `cap_of`, assuming that it
    /// is running training steps.
    pub fn expected_under(
        &self,
        held: &[GpuId],
        gpus: &[Gpu],
        curve: Curve,
        cap_of: impl Fn(GpuId) -> f64,
    ) -> (f64, f64) {
        let used = &held[..self.gpus_used];
        let each =
            || used.iter().map(|&id| (&gpus[id.index()], gpus[id.index()].expected_under(cap_of(id), curve)));
        let slowest = each().map(|(_, (speed, _))| speed).fold(f64::INFINITY, f64::min);
        let pace = (slowest.recip() + self.data_wait).recip();
        let draws = each().map(|(gpu, (speed, draw))| {
            let resting = gpu.held_draw().min(draw);
            resting + (1.0 - self.collective) * pace / speed * (draw - resting)
        });
        (pace * used.len() as f64, draws.sum())
    }

    /// The standard deviation of its draw from second to second, as a share of its mean draw above rest.
    pub fn relative_swing(&self) -> f64 {
        const PHASES: u32 = 32;
        let computing = (1.0 - self.collective) / (1.0 + self.data_wait);
        let in_phase = |phase: u32| {
            let age = self.period * f64::from(phase) / f64::from(PHASES);
            1.0 - self.share_at_end_of_steps(1.0 - computing, age, 1.0)
        };
        let shares: Vec<_> = match &self.replay {
            Some(replay) => replay.shares().collect(),
            None => (0..PHASES).map(in_phase).collect(),
        };
        let variance =
            shares.iter().map(|share| (share - computing).powi(2)).sum::<f64>() / shares.len() as f64;
        variance.sqrt() / computing
    }

    pub fn is_stepping(&self) -> bool {
        matches!(self.stage, Stage::Steps(_))
    }

    fn split(&self, slowest: f64, uplink_share: f64) -> Split {
        if !self.is_stepping() {
            return Split::default();
        }
        // The speed curves were fitted to whole steps, so collectives slow down with the clock too.
        let (computing, transfer) = ((1.0 - self.collective) / slowest, self.collective / slowest);
        let pace = (computing + transfer / uplink_share + self.data_wait).recip();
        Split {
            computing: computing * pace,
            collective: transfer / uplink_share * pace,
            data_wait: self.data_wait * pace,
            transfer: transfer * pace,
            pace,
        }
    }

    /// Of the `seconds` from `age` on, the share that falls in the last `part` of a step.
    fn share_at_end_of_steps(&self, part: f64, age: f64, seconds: f64) -> f64 {
        let so_far = |time: f64| {
            let steps = time / self.period;
            (steps.floor() * part + (steps.fract() - (1.0 - part)).max(0.0)) * self.period
        };
        ((so_far(age + seconds) - so_far(age)) / seconds).clamp(0.0, 1.0)
    }

    /// Adds this step to the training script's unreported phases, and returns the true GPU-seconds per phase.
    fn count(&mut self, split: Split, compute: f64, held: usize, seconds: f64) -> Phases {
        let clock = match self.stage {
            Stage::Startup(_) => Phases { startup: 1.0, ..Phases::default() },
            Stage::Checkpoint(_) => Phases { checkpoint: 1.0, ..Phases::default() },
            Stage::Steps(_) => Phases {
                compute,
                data_loading: split.data_wait,
                sync: 1.0 - compute - split.data_wait,
                ..Phases::default()
            },
        } * seconds;
        self.unreported.iter_mut().for_each(|(phases, _)| *phases += clock);
        if split.pace == 0.0 {
            return clock * held as f64;
        }
        let mut phases = clock * self.gpus_used as f64;
        phases.sync += (held - self.gpus_used) as f64 * seconds;
        if self.position < self.furthest {
            phases.redone = std::mem::take(&mut phases.compute);
        }
        phases
    }

    /// Returns whether a start-up or a checkpoint has just ended.
    fn advance(&mut self, pace: f64, seconds: f64) -> bool {
        self.position += pace * seconds;
        self.furthest = self.furthest.max(self.position);
        let (Stage::Startup(left) | Stage::Steps(left) | Stage::Checkpoint(left)) = &mut self.stage;
        *left -= seconds;
        if *left > 0.0 {
            return false;
        }
        if let Stage::Checkpoint(_) = self.stage {
            self.saved = self.position;
            self.unreported.iter_mut().for_each(|(_, checkpoints)| *checkpoints += 1);
        }
        let was_stepping = self.is_stepping();
        self.stage = if was_stepping {
            Stage::Checkpoint(self.checkpoint_length)
        } else {
            Stage::Steps(self.checkpoint_every)
        };
        !was_stepping
    }

    /// Fails the job. It keeps its GPUs and restarts from its last checkpoint. Phase times that were not yet
    /// reported are lost.
    fn fail(&mut self) {
        (self.fails_at, self.position, self.stage) =
            (f64::INFINITY, self.saved, Stage::Startup(self.startup));
        self.unreported = self.unreported.map(|_| Default::default());
    }

    /// The training script's progress report, if one is due.
    pub fn report(&mut self, job: &str, now: Time, is_last: bool) -> Option<Progress> {
        let is_stepping = self.is_stepping();
        let is_due = |phases: Phases| {
            is_last || self.last.is_milestone || (is_stepping && phases.total() >= REPORT_EVERY)
        };
        let (phases, checkpoints) =
            std::mem::take(self.unreported.as_mut().filter(|(phases, _)| is_due(*phases))?);
        let (step, gpus) = (Some((self.position / self.period) as u64), Some(self.gpus_used as u32));
        Some(Progress { job: job.into(), time: now, step, gpus, phases, checkpoints, restarts: 0 })
    }
}
