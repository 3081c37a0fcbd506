//! How one GPU's present work responds to its cap: what it draws, and how fast it runs.

use unstrand_model::entity::{GpuId, JobId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;
use unstrand_model::units::Watts;

use super::pauses::Pauses;
use super::speed_curve::{SpeedCurve, SpeedFit};
use crate::state::{IDLE_UTIL, State};

/// An idle GPU's draw, as a fraction of the maximum cap. It only sets how a measured draw is scaled to another cap.
const IDLE_DRAW: f64 = 0.10;
/// The draw fraction assumed for a job that has not yet been seen working, which is near the top of the usual
/// range, and its standard deviation.
const DEFAULT_DRAW_FRACTION: f64 = 0.85;
const DEFAULT_SWING: f64 = 0.2;
/// The fraction of paused training jobs that resume before a new cap could take effect.
const RESUMING: f64 = 0.2;
/// The averaging time of the recent draw, in seconds. It is about the longest step of a training job.
const RECENT: f64 = 5.0;
/// The longest averaging period, counted in samples, which arrive about once a second.
const MAX_AVERAGING_SECONDS: f64 = 90.0;
const INITIAL_SAMPLES: f64 = 3.0;
/// When a cap has changed by this fraction, the old average no longer applies and averaging restarts.
const LARGE_MOVE: f64 = 0.15;
/// A clock or a throttle flag may be older than the power. It belongs to the present cap once that has stood for this many samples.
const STEADY_SAMPLES: u8 = 3;
/// The samples of work after which a job has its cap back from a pause, has shown what it draws uncapped, and has warmed its GPU.
const RESUMED_SAMPLES: u8 = 12;
const TRIAL_SAMPLES: u8 = 20;
const WARM_SAMPLES: u8 = 60;
/// A new job is tried without a cap only if it is due this share of the maximum anyway.
const TRIAL_SHARE: f64 = 0.7;
/// Above this utilisation, a throttle flag that is off means that the cap is high enough, and not that the job rests.
const WORKING_UTIL: f64 = 0.7;
/// An inference server is kept below this utilisation.
const SERVING_UTIL: f64 = 0.94;
/// An inference server this busy has work waiting, so its true demand cannot be measured.
pub(crate) const SATURATED_UTIL: f64 = 0.985;
/// The times, in seconds, over which a demand peak and the curve's prediction error decay.
const DEMAND_MEMORY: f64 = 120.0;
const ERROR_MEMORY: f64 = 240.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct GpuResponseModel {
    job: Option<(JobId, Option<Time>)>,
    /// The fraction of the range from idle draw to cap that the GPU uses while it works, and its variance from one sample to
    /// the next. The range ends at the saturation, where that is below the cap.
    draw_fraction: f64,
    variance: f64,
    samples: f64,
    /// The average end of the range over which `draw_fraction` was measured.
    cap: f64,
    pauses: Pauses,
    /// The number and the sum of the draw fractions in a rest that may yet turn out to be a pause.
    in_rest: (u8, f64),
    /// The latest cap, and for how many samples it has stood.
    standing: (f64, u8),
    /// For how many samples the job has been at work since its latest pause.
    worked: u8,
    /// The highest of its draws, and of the caps that held it back.
    peak: f64,
    /// Whether its training job has been seen at work without its cap holding it back.
    has_run_free: bool,
    /// The mean draw over the last few seconds, and when it was last updated.
    recent: Option<(f64, Time)>,
    speed: SpeedFit,
    /// For an inference server, the recent peak load as a fraction of full speed.
    demand: Option<f64>,
}

impl Default for GpuResponseModel {
    fn default() -> Self {
        Self {
            job: None,
            draw_fraction: DEFAULT_DRAW_FRACTION,
            variance: DEFAULT_SWING.powi(2),
            samples: INITIAL_SAMPLES,
            cap: 0.0,
            pauses: Pauses::default(),
            in_rest: (0, 0.0),
            standing: (0.0, 0),
            worked: 0,
            peak: 0.0,
            has_run_free: false,
            recent: None,
            speed: SpeedFit::default(),
            demand: None,
        }
    }
}

impl GpuResponseModel {
    /// Returns `(base, slope)`, where the GPU's mean draw is `base + slope * cap` at and near its present cap.
    pub fn draw(&self, highest_cap: Watts) -> (Watts, f64) {
        let (idle, cap) = (IDLE_DRAW * highest_cap.0, self.standing.0);
        let used = self.saturation().map_or(1.0, |most| share_of_range(most.0, idle, cap));
        at_draw_fraction(highest_cap, self.draw_fraction * used)
    }

    /// Like [`Self::draw`], but for any cap up to the saturation, and for the time until the next tick takes effect. Few
    /// paused jobs will resume by then.
    pub fn next_draw(&self, highest_cap: Watts) -> (Watts, f64) {
        at_draw_fraction(
            highest_cap,
            self.draw_fraction * if self.pauses.is_paused() { RESUMING } else { 1.0 },
        )
    }

    /// The standard deviation of that draw under the present cap. In a pause, it comes from the chance of resuming.
    pub fn swing(&self, highest_cap: Watts) -> f64 {
        let of_resuming = RESUMING * (1.0 - RESUMING) * self.draw_fraction.powi(2);
        let range = (self.usable(self.standing.0) - IDLE_DRAW * highest_cap.0).max(0.0);
        range * if self.pauses.is_paused() { of_resuming } else { self.variance }.sqrt()
    }

    /// The watts that a further watt of cap adds to the mean draw while the GPU works below its saturation.
    pub fn draw_fraction(&self) -> f64 {
        self.draw_fraction
    }

    /// The cap above which its training job draws no more, if that has been seen.
    pub fn saturation(&self) -> Option<Watts> {
        self.has_run_free.then_some(Watts(self.peak))
    }

    /// The cap from which its training job might as well have none, where only the mean draw counts. That is because it
    /// would draw little more, or in order to see whether it would.
    pub fn cap_to_lift_from(&self, highest_cap: Watts) -> Option<Watts> {
        match (self.saturation(), self.curve().filter(|_| self.speed.is_fitted())) {
            (Some(most), Some(curve)) => {
                Some(highest_cap * curve.share_to_lift_from(most / highest_cap, self.steepness()))
            }
            (Some(most), None) => Some(most),
            (None, _) => (self.worked < TRIAL_SAMPLES).then_some(highest_cap * TRIAL_SHARE),
        }
    }

    /// Whether its training job is in a start-up or a checkpoint that is long enough to lend its watts.
    pub fn can_lend(&self) -> bool {
        self.pauses.is_worth_lending()
    }

    pub fn recent_draw(&self) -> Option<f64> {
        self.recent.map(|recent| recent.0)
    }

    pub fn curve(&self) -> Option<SpeedCurve> {
        self.speed.curve()
    }

    /// The measured slope of its speed against its cap, as a multiple of the curve's.
    pub fn steepness(&self) -> f64 {
        self.curve().map_or(1.0, |_| self.speed.steepness)
    }

    /// The fraction of the maximum cap above which the GPU would do no more work, if that is known.
    pub fn enough(&self) -> Option<f64> {
        Some(self.curve()?.share_for(self.demand? / SERVING_UTIL))
    }

    /// Updates the model from one power reading.
    pub fn follow_draw(&mut self, state: &State, gpu: GpuId) -> Option<()> {
        let jobs = state.jobs();
        let job = jobs.on_gpu(gpu).map(|id| (id, jobs.seen_running(id)));
        if job != self.job {
            *self = Self { job, recent: self.recent, ..Self::default() };
        }
        let Reading::Good { value: power, time: taken, .. } = state.reading(Signal::Power.of(gpu)) else {
            return None;
        };
        let now = state.now();
        let blend =
            |(mean, then): (f64, Time)| mean + ((now - then).as_seconds() / RECENT).min(1.0) * (power - mean);
        self.recent = Some((self.recent.map_or(power, blend), now));
        let (cap, highest) = (cap_to_learn_at(state, gpu)?, state.highest_cap(gpu)?.0);
        self.standing = (cap, if cap == self.standing.0 { self.standing.1.saturating_add(1) } else { 0 });
        self.peak = self.peak.max(power);
        if self.is_training(state) {
            let is_idle = || state.value(Signal::Util.of(gpu)).is_some_and(|util| util < IDLE_UTIL);
            self.pauses.follow(power, taken, cap, highest, is_idle);
        }
        let (end, (rested, sum)) = (self.usable(cap), std::mem::take(&mut self.in_rest));
        let fraction = share_of_range(power, IDLE_DRAW * highest, end);
        // A start-up or a checkpoint says nothing of what the job draws at work, but a rest within a step does.
        if self.pauses.is_paused() {
            self.worked = 0;
        } else if self.pauses.is_resting() {
            self.in_rest = (rested.saturating_add(1), sum + fraction);
        } else {
            if (end - self.cap).abs() > LARGE_MOVE * end {
                (self.samples, self.cap) = (INITIAL_SAMPLES, end);
            }
            (0..rested).for_each(|_| self.average_in(sum / f64::from(rested), end));
            self.average_in(fraction, end);
            self.worked = self.worked.saturating_add(1);
        }
        Some(())
    }

    /// Updates the model from one reading of the clock and the utilisation. They must have been measured
    /// under the present cap.
    pub fn follow_speed(&mut self, state: &State, gpu: GpuId, seconds: f64) -> Option<()> {
        let read = |signal: Signal| state.value(signal.of(gpu));
        let demand = self.demand.take();
        let (cap, util) =
            (cap_to_learn_at(state, gpu)?, read(Signal::Util).filter(|&util| util >= IDLE_UTIL)?);
        let highest = state.highest_cap(gpu)?.0;
        let (share, speed) = (cap / highest, read(Signal::Clock)? / state.site().node_of(gpu).gpu_clock?.0);
        self.speed.fade_error((seconds / ERROR_MEMORY).min(1.0));
        // Nothing is learnt, and no server's cap is trimmed, unless the GPU says when its cap slows it.
        let held = read(Signal::PowerThrottle)?;
        let is_steady =
            self.standing.0 == cap && self.standing.1 >= STEADY_SAMPLES && self.worked >= RESUMED_SAMPLES;
        // Between a job's bursts the clock is back at its top, which says nothing of the curve.
        if is_steady && share < 0.95 && (held == 1.0 || (held > 0.0 && speed < 0.99)) {
            self.speed.fit_curve(share, speed);
            // A GPU that is still warming up slows as its leakage grows, which would be put down to its cap.
            if self.worked > WARM_SAMPLES {
                self.speed.fit_slope(share, speed);
            }
        }
        if self.is_training(state) {
            if is_steady && util > WORKING_UTIL {
                self.follow_saturation(held > 0.0, cap, IDLE_DRAW * highest);
            }
        } else if self.job.is_some() {
            let served = if util < SATURATED_UTIL { util * speed } else { speed / SERVING_UTIL };
            let fading = (seconds / DEMAND_MEMORY).min(1.0);
            self.demand = Some(demand.map_or(served, |peak| served.max(peak - fading * (peak - served))));
        }
        Some(())
    }

    fn average_in(&mut self, fraction: f64, end: f64) {
        self.samples = (self.samples + 1.0).min(MAX_AVERAGING_SECONDS);
        self.variance += ((fraction - self.draw_fraction).powi(2) - self.variance) / self.samples;
        self.draw_fraction += (fraction - self.draw_fraction) / self.samples;
        self.cap += (end - self.cap) / self.samples;
    }

    fn follow_saturation(&mut self, is_held: bool, cap: f64, idle: f64) {
        if is_held {
            self.peak = self.peak.max(cap);
        } else if !self.has_run_free {
            // The same mean draw is now a larger fraction of a shorter range.
            let (mean, end) = (idle + self.draw_fraction * (self.cap - idle), self.cap.min(self.peak));
            (self.has_run_free, self.draw_fraction, self.cap) = (true, share_of_range(mean, idle, end), end);
        }
    }

    /// The part of a cap that the GPU can draw.
    fn usable(&self, cap: f64) -> f64 {
        self.saturation().map_or(cap, |most| most.0.min(cap))
    }

    fn is_training(&self, state: &State) -> bool {
        self.job.and_then(|(id, _)| state.jobs().get(id)).is_some_and(|job| job.synchronous)
    }
}

/// The GPU's cap, unless it is on hold. What it does during maintenance says nothing about its usual work.
fn cap_to_learn_at(state: &State, gpu: GpuId) -> Option<f64> {
    state.enforced_cap(gpu).filter(|_| state.hold_on(gpu).is_none())
}

fn share_of_range(watts: f64, idle: f64, end: f64) -> f64 {
    ((watts - idle) / (end - idle).max(1.0)).clamp(0.0, 1.0)
}

fn at_draw_fraction(highest_cap: Watts, draw_fraction: f64) -> (Watts, f64) {
    (highest_cap * IDLE_DRAW * (1.0 - draw_fraction), draw_fraction)
}
