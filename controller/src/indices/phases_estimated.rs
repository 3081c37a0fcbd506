//! Estimates a job's phases from its GPUs' telemetry. Dips in `util` are stalls, and memory use distinguishes
//! a restart from a checkpoint.

use unstrand_model::message::Phases;

use super::ett::Tally;
use super::usage::Usage;

/// A dip is at least this much below the job's usual utilisation.
const MIN_DIP: f64 = 0.1;
/// Dips that are closer together than this are stalls on input data. A dip longer than
/// `MAX_CHECKPOINT_SECONDS` is not a checkpoint.
const MIN_CHECKPOINT_GAP_SECONDS: f64 = 180.0;
const MAX_CHECKPOINT_SECONDS: f64 = 900.0;
/// A job that holds less than this share of its usual memory has lost its processes.
const RESTART_MEMORY_SHARE: f64 = 0.1;
/// For this many seconds, a new job's readings may still come from the previous job.
const READINGS_LAG: f64 = 20.0;
const BINS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stall {
    Startup,
    Checkpoint,
    Data,
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Estimator {
    /// A histogram, in seconds, of the share of time in which no kernel ran.
    gaps: [f32; BINS + 1],
    /// The current dip, with its wall-clock seconds and its GPU-seconds. Its kind may still change.
    dip: Option<(Stall, f64, f64)>,
    age: f64,
    since_dip: f64,
    peak_memory: f64,
    /// The GPU-seconds of computing since the last checkpoint. `to_redo` holds those that restarts have lost
    /// and that are not yet redone.
    unsaved: f64,
    to_redo: f64,
}

impl Estimator {
    pub fn new(is_starting: bool) -> Self {
        Self {
            gaps: [0.0; BINS + 1],
            dip: is_starting.then_some((Stall::Startup, 0.0, 0.0)),
            age: 0.0,
            since_dip: f64::INFINITY,
            peak_memory: 0.0,
            unsaved: 0.0,
            to_redo: 0.0,
        }
    }

    /// Adds an interval with the usage of `all` the job's GPUs and of the `active` ones. Returns the
    /// interval's phases as estimated so far.
    pub fn advance(
        &mut self,
        tally: &mut Tally,
        all: Usage,
        active: Usage,
        seconds: f64,
        memory: Option<f64>,
    ) -> Phases {
        let gap = if active.measured > 0.0 { 1.0 - active.kernel / active.measured } else { 1.0 };
        let usual = self.usual_gap();
        let stalled = match gap {
            1.0 => 1.0,
            _ if gap > usual + MIN_DIP => (gap - usual) / (1.0 - usual),
            _ => 0.0,
        };
        if gap < 1.0 {
            self.gaps[(gap * BINS as f64).round() as usize] += seconds as f32;
        }
        self.detect_restart(tally, memory);
        if stalled == 0.0 && self.age >= READINGS_LAG {
            self.end_dip(tally);
            self.since_dip += seconds;
        }

        let redone = active.computing.min(self.to_redo);
        self.to_redo -= redone;
        self.unsaved += active.computing;
        let data_loading = (active.measured * (gap - stalled)).max(0.0);
        let unused = (all.measured - active.measured) * (1.0 - stalled);
        let sync = active.kernel - active.computing + unused;
        let mut phases =
            Phases { compute: active.computing - redone, redone, data_loading, sync, ..Phases::default() };
        tally.phases += phases;
        tally.seconds += seconds;

        if stalled > 0.0 {
            let kind =
                if self.since_dip < MIN_CHECKPOINT_GAP_SECONDS { Stall::Data } else { Stall::Checkpoint };
            let dip = self.dip.get_or_insert((kind, 0.0, 0.0));
            (dip.1, dip.2) = (dip.1 + stalled * seconds, dip.2 + stalled * all.measured);
            if dip.0 != Stall::Startup && dip.1 > MAX_CHECKPOINT_SECONDS {
                dip.0 = Stall::Other;
            }
            *dip.0.part_of(&mut phases) += stalled * all.measured;
        }
        self.age += seconds;
        phases
    }

    /// The median share of time without a kernel. Dips do not move the median.
    fn usual_gap(&self) -> f64 {
        let (half, mut below) = (self.gaps.iter().sum::<f32>() / 2.0, 0.0);
        let median = self.gaps.iter().position(|seconds| {
            below += seconds;
            below >= half
        });
        median.unwrap_or(0) as f64 / BINS as f64
    }

    fn detect_restart(&mut self, tally: &mut Tally, memory: Option<f64>) {
        let Some(memory) = memory else { return };
        if memory < RESTART_MEMORY_SHARE * self.peak_memory {
            tally.restarts += 1;
            self.to_redo += std::mem::take(&mut self.unsaved);
            self.peak_memory = 0.0;
            self.dip.get_or_insert((Stall::Startup, 0.0, 0.0)).0 = Stall::Startup;
        } else if self.dip.is_none() {
            self.peak_memory = self.peak_memory.max(memory);
        }
    }

    fn end_dip(&mut self, tally: &mut Tally) {
        let Some((kind, seconds, gpu_seconds)) = self.dip.take() else { return };
        *kind.part_of(&mut tally.phases) += gpu_seconds;
        if kind == Stall::Checkpoint {
            tally.checkpoints += 1;
            tally.checkpoint_seconds += seconds;
            self.unsaved = 0.0;
        }
        self.since_dip = if kind == Stall::Startup { f64::INFINITY } else { 0.0 };
    }

    /// Ends the estimate. A job releases its memory when it ends, which must not count as a restart.
    pub fn finish(&mut self, tally: &mut Tally) {
        if let Some((kind @ Stall::Startup, ..)) = self.dip.as_mut().filter(|_| tally.restarts > 0) {
            *kind = Stall::Other;
            tally.restarts -= 1;
        }
        self.end_dip(tally);
    }
}

impl Stall {
    fn part_of(self, phases: &mut Phases) -> &mut f64 {
        match self {
            Self::Startup => &mut phases.startup,
            Self::Checkpoint => &mut phases.checkpoint,
            Self::Data => &mut phases.data_loading,
            Self::Other => &mut phases.sync,
        }
    }
}
