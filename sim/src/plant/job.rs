//! A job, and what it makes its GPUs do.

use std::f64::consts::TAU;

use unstrand_controller::entity::GpuId;
use unstrand_controller::input::{self, JobState};

use super::dice::Dice;
use super::gpu::{Curve, Flat, Gpu, Sink};
use crate::scenario::Workload;

/// A GPU that waits for its peers draws this share of its maximum cap.
const WAITING_DRAW: f64 = 0.35;

pub struct Job {
    id: String,
    pub gpus_wanted: usize,
    pub gpus: Vec<GpuId>,
    /// Seconds at full speed for training, and seconds on the clock for inference.
    pub remaining: f64,
    curve: Curve,
    kind: Kind,
    age: f64,
}

enum Kind {
    /// All GPUs compute together, then wait together, and stop now and then for a checkpoint.
    Training {
        step: Pulse,
        checkpoint: Pulse,
    },
    Inference {
        offered: f64,
        phase: f64,
    },
}

/// Something that takes up the end of every period.
#[derive(Clone, Copy)]
struct Pulse {
    period: f64,
    length: f64,
}

impl Pulse {
    /// The share of the time from `from` to `to` that it takes up.
    fn share(self, from: f64, to: f64) -> f64 {
        let so_far = |time: f64| {
            (time / self.period).floor() * self.length
                + (time % self.period - (self.period - self.length)).max(0.0)
        };
        ((so_far(to) - so_far(from)) / (to - from)).clamp(0.0, 1.0)
    }
}

impl Job {
    /// `node_size` is the GPUs of one node, and `node_count` how many such nodes there are.
    pub fn draw(
        id: String,
        workload: &Workload,
        node_size: usize,
        node_count: usize,
        dice: &mut Dice,
    ) -> Self {
        let remaining = workload.job_length.as_seconds() * dice.between(0.5, 1.5);
        let (gpus_wanted, curve, kind) = if dice.chance(workload.inference) {
            let kind = Kind::Inference { offered: dice.between(0.8, 1.0), phase: dice.between(0.0, TAU) };
            (if dice.chance(0.5) { node_size } else { node_size.div_ceil(2) }, Curve::inference(), kind)
        } else {
            let period = dice.between(0.5, 5.0);
            let step = Pulse { period, length: period * dice.between(0.1, 0.3) };
            let checkpoint = Pulse { period: dice.between(900.0, 3600.0), length: dice.between(10.0, 60.0) };
            let nodes =
                1 + dice.between(0.0, usize::from(workload.largest_job).min(node_count) as f64) as usize;
            let curve = if dice.chance(0.7) { Curve::pre_training() } else { Curve::fine_tuning() };
            (nodes * node_size, curve, Kind::Training { step, checkpoint })
        };
        Self { id, gpus_wanted, gpus: Vec::new(), remaining, curve, kind, age: 0.0 }
    }

    /// The job as a scheduler would report it.
    pub fn describe(&self, state: JobState) -> input::Job {
        input::Job {
            synchronous: matches!(self.kind, Kind::Training { .. }),
            gpus: self.gpus.clone(),
            ..input::Job::new(&self.id, state, self.gpus_wanted as u32)
        }
    }

    /// Runs for one step, and returns the work done, in GPU-seconds at full speed.
    pub fn run(&mut self, gpus: &mut [Gpu], sink_of: impl Fn(GpuId) -> Sink, seconds: f64) -> f64 {
        let flats: Vec<Flat> =
            self.gpus.iter().map(|&id| gpus[id.index()].flat_out(self.curve, sink_of(id), seconds)).collect();
        let slowest = flats.iter().map(|flat| flat.speed).fold(1.0, f64::min);
        let (from, to) = (self.age, self.age + seconds);
        self.age = to;

        // The share of the step spent on the job at all, the share of that spent computing, and the speed asked for.
        let (active, computing, pace) = match self.kind {
            Kind::Training { step, checkpoint } => {
                (1.0 - checkpoint.share(from, to), 1.0 - step.share(from, to), slowest)
            }
            Kind::Inference { offered, phase } => {
                (1.0, 1.0, offered + 0.1 * (phase + TAU * from / 600.0).sin())
            }
        };
        let is_training = matches!(self.kind, Kind::Training { .. });
        self.remaining -= if is_training { active * slowest * seconds } else { seconds };

        let mut work = 0.0;
        for (&id, flat) in self.gpus.iter().zip(flats) {
            let gpu = &mut gpus[id.index()];
            let (speed, idle) = (pace.min(flat.speed), gpu.idle_draw());
            let busy = computing * speed / flat.speed;
            let resting = if is_training { (WAITING_DRAW * gpu.max_cap).min(flat.draw) } else { idle };
            gpu.draw_for(
                idle + active * (resting + busy * (flat.draw - resting) - idle),
                sink_of(id),
                seconds,
            );
            // Waiting in a collective is a kernel too, so it shows as utilisation.
            gpu.activity = Some((if is_training { active } else { busy }, flat));
            work += active * speed * seconds;
        }
        work
    }
}
