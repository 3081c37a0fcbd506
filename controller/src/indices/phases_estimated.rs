//! Estimates a job's phases from its GPUs' telemetry.
//!
//! Time without computing is first booked by `util`: as a wait for data if no kernel ran, and else as synchronisation. When
//! a dip in computing ends, its shape decides whether it is moved to start-up or checkpoints. Memory use shows a restart.

use unstrand_model::message::Phases;

use super::ett::Tally;
use super::usage::Usage;

/// In a dip, the job computes less than its median by this share.
const MIN_DIP: f64 = 0.15;
/// Below this share of the time, a job does not compute at all.
const STOPPED: f64 = 0.02;
const MIN_CHECKPOINT_SECONDS: f64 = 3.0;
const MAX_CHECKPOINT_SECONDS: f64 = 900.0;
const MIN_CHECKPOINT_GAP_SECONDS: f64 = 60.0;
/// A checkpoint is this many times longer than the job's usual wait, and follows this many times its own length of work
/// since the last dip like it.
const STANDS_OUT: f64 = 3.0;
/// A checkpoint stops this share of the computing. Only a dip of three readings or more is sure to show its full depth.
const CHECKPOINT_DEPTH: f64 = 0.8;
/// A job that has shown no checkpoint in this time writes them asynchronously, or between two readings.
const MAX_UNSAVED_SECONDS: f64 = 3600.0;
/// A job that holds less than this share of its usual memory has lost its processes.
const RESTART_MEMORY_SHARE: f64 = 0.1;
/// For this many seconds, a new job's readings may still come from the previous job.
const READINGS_LAG: f64 = 20.0;
const BINS: usize = 100;

#[derive(Clone, Copy, Debug, Default)]
struct Dip {
    is_startup: bool,
    readings: u32,
    /// The largest share of the usual computing that one reading lacked.
    depth: f64,
    /// The wall-clock time that it cost.
    seconds: f64,
    /// The GPU-seconds that it cost, as they were first booked.
    booked: Phases,
}

#[derive(Clone, Debug)]
pub(super) struct Estimator {
    /// A histogram, in seconds, of the share of time spent computing.
    computing: [f32; BINS + 1],
    dip: Option<Dip>,
    age: f64,
    /// The seconds of the last dip that was long enough to be a checkpoint, and the age at which it ended.
    long_dip: f64,
    long_dip_end: f64,
    /// The number of the dips that were waits, and the sum of the logarithms of their seconds. Their geometric mean is
    /// little moved by a few long ones.
    waits: (usize, f64),
    /// The dips that look like checkpoints. They are booked at the end, when the job's usual wait is known.
    checkpoints: Vec<Dip>,
    /// The share of its GPUs that the job has been seen to use.
    used_share: f64,
    /// The GPU-seconds by which `util` has fallen short of the computing, to be taken from later readings.
    util_owed: f64,
    peak_memory: f64,
    /// The GPU-seconds of computing since the last checkpoint, and the most that there were between two.
    unsaved: f64,
    most_unsaved: Option<f64>,
    /// The GPU-seconds of computing that restarts have lost, and that are not yet redone.
    to_redo: f64,
}

impl Estimator {
    pub fn new(is_starting: bool) -> Self {
        Self {
            computing: [0.0; BINS + 1],
            dip: is_starting.then_some(Dip { is_startup: true, ..Dip::default() }),
            age: 0.0,
            long_dip: 0.0,
            long_dip_end: 0.0,
            waits: (0, 0.0),
            checkpoints: Vec::new(),
            used_share: 0.0,
            util_owed: 0.0,
            peak_memory: 0.0,
            unsaved: 0.0,
            most_unsaved: None,
            to_redo: 0.0,
        }
    }

    /// Adds an interval with the usage of `all` the job's GPUs and the share of them that is busy. Returns the
    /// interval's phases as estimated so far.
    pub fn advance(
        &mut self,
        tally: &mut Tally,
        all: Usage,
        busy_share: f64,
        seconds: f64,
        memory: Option<f64>,
    ) -> Phases {
        let computing = all.computing / all.measured;
        let stalled = self.stalled_share(computing, seconds);
        self.detect_restart(tally, memory, seconds);
        if stalled == 0.0 && self.age >= READINGS_LAG {
            self.end_dip(tally);
        }
        let mut phases = self.by_util(all, busy_share);
        tally.phases += phases;
        tally.seconds += seconds;
        self.age += seconds;
        if stalled > 0.0 {
            let waiting = Phases { compute: 0.0, redone: 0.0, ..phases };
            let lost = waiting * (stalled / (1.0 - computing)).min(1.0);
            let mut dip = self.dip.unwrap_or_default();
            dip.booked += lost;
            dip.readings += 1;
            (dip.depth, dip.seconds) = (dip.depth.max(stalled), dip.seconds + stalled * seconds);
            self.dip = Some(dip);
            if dip.is_startup {
                rebook(&mut phases, lost, |phases| &mut phases.startup);
            } else if self.looks_like_checkpoint(dip) {
                rebook(&mut phases, lost, |phases| &mut phases.checkpoint);
            }
        }
        phases
    }

    /// The share of its usual computing that the job lacks, or 0 outside a dip. Dips do not move the median.
    fn stalled_share(&mut self, computing: f64, seconds: f64) -> f64 {
        if computing < STOPPED {
            return 1.0;
        }
        self.computing[((computing * BINS as f64) as usize).min(BINS)] += seconds as f32;
        let (half, mut below) = (self.computing.iter().sum::<f32>() / 2.0, 0.0);
        let median = self.computing.iter().position(|seconds| {
            below += seconds;
            below >= half
        });
        let lacking = 1.0 - computing * BINS as f64 / median.unwrap_or(0) as f64;
        if lacking > MIN_DIP { lacking } else { 0.0 }
    }

    fn by_util(&mut self, all: Usage, busy_share: f64) -> Phases {
        let earlier = if self.age < READINGS_LAG { 0.0 } else { self.used_share };
        self.used_share = earlier.max(busy_share);
        let unused = if self.used_share > 0.0 { (1.0 - self.used_share) * all.measured } else { 0.0 };
        let in_kernels = all.util - all.computing - self.util_owed;
        self.util_owed = (-in_kernels).clamp(0.0, 2.0 * all.measured);
        let waiting = (all.measured - all.computing).max(0.0);
        let sync = (in_kernels.max(0.0) + unused).min(waiting);
        // With `util` alone the result is an upper bound, from which no guess may be subtracted.
        let redone = if all.profiled > 0.0 { all.computing.min(self.to_redo) } else { 0.0 };
        self.to_redo -= redone;
        self.unsaved += all.computing;
        Phases {
            compute: all.computing - redone,
            redone,
            data_loading: waiting - sync,
            sync,
            ..Phases::default()
        }
    }

    fn detect_restart(&mut self, tally: &mut Tally, memory: Option<f64>, seconds: f64) {
        let Some(memory) = memory else { return };
        if memory < RESTART_MEMORY_SHARE * self.peak_memory {
            tally.restarts += 1;
            let would_have_shown = seconds <= 2.0 * MIN_CHECKPOINT_SECONDS && self.age < MAX_UNSAVED_SECONDS;
            // Longer work than between any two checkpoints means that one was missed.
            let most = self.most_unsaved.unwrap_or(if would_have_shown { f64::INFINITY } else { 0.0 });
            self.to_redo += std::mem::take(&mut self.unsaved).min(most);
            self.peak_memory = 0.0;
            self.dip.get_or_insert_default().is_startup = true;
        } else if self.dip.is_none() {
            self.peak_memory = self.peak_memory.max(memory);
        }
    }

    /// Waits are usual only in a job that has more of them than checkpoints.
    fn stands_out(&self, dip: Dip) -> bool {
        let (count, logarithms) = self.waits;
        count <= self.checkpoints.len().max(1)
            || dip.seconds >= STANDS_OUT * (logarithms / count as f64).exp()
    }

    fn looks_like_checkpoint(&self, dip: Dip) -> bool {
        (MIN_CHECKPOINT_SECONDS..=MAX_CHECKPOINT_SECONDS).contains(&dip.seconds)
            && self.stands_out(dip)
            && (dip.seconds >= STANDS_OUT * self.long_dip
                || self.age - dip.seconds - self.long_dip_end
                    >= MIN_CHECKPOINT_GAP_SECONDS.max(STANDS_OUT * dip.seconds))
            && (dip.readings < 3 || dip.depth >= CHECKPOINT_DEPTH)
    }

    fn end_dip(&mut self, tally: &mut Tally) {
        let Some(dip) = self.dip.take() else { return };
        if dip.is_startup {
            rebook(&mut tally.phases, dip.booked, |phases| &mut phases.startup);
        } else if self.looks_like_checkpoint(dip) {
            self.checkpoints.push(dip);
            self.most_unsaved = Some(self.most_unsaved.unwrap_or(0.0).max(std::mem::take(&mut self.unsaved)));
        } else if dip.seconds > MAX_CHECKPOINT_SECONDS {
            rebook(&mut tally.phases, dip.booked, |phases| &mut phases.sync);
        } else {
            self.waits = (self.waits.0 + 1, self.waits.1 + dip.seconds.ln());
        }
        if dip.is_startup {
            self.long_dip = 0.0;
        } else if dip.seconds >= MIN_CHECKPOINT_SECONDS && self.stands_out(dip) {
            (self.long_dip, self.long_dip_end) = (dip.seconds, self.age);
        }
    }

    /// Ends the estimate. A job releases its memory when it ends, which must not count as a restart.
    pub fn finish(&mut self, tally: &mut Tally) {
        if let Some(dip) = self.dip.take_if(|dip| dip.is_startup && tally.restarts > 0) {
            rebook(&mut tally.phases, dip.booked, |phases| &mut phases.sync);
            tally.restarts -= 1;
        }
        self.end_dip(tally);
        for dip in self.checkpoints.iter().filter(|&&dip| self.stands_out(dip)) {
            rebook(&mut tally.phases, dip.booked, |phases| &mut phases.checkpoint);
            tally.checkpoints += 1;
            tally.checkpoint_seconds += dip.seconds;
        }
    }
}

/// Moves time that was booked as waiting to another phase.
fn rebook(phases: &mut Phases, booked: Phases, to: fn(&mut Phases) -> &mut f64) {
    phases.data_loading = (phases.data_loading - booked.data_loading).max(0.0);
    phases.sync = (phases.sync - booked.sync).max(0.0);
    *to(phases) += booked.total();
}
