//! How one GPU's present work responds to its cap: what it draws, and how fast it runs.

use unstrand_model::entity::{GpuId, JobId};
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;
use unstrand_model::units::Watts;

use crate::state::{IDLE_UTIL, State};

/// An idle GPU's draw, as a fraction of the maximum cap. `TRAINING_DRAW` is the least that a training GPU
/// draws, on the same scale.
const IDLE_DRAW: f64 = 0.10;
const TRAINING_DRAW: f64 = 0.18;
/// The draw fraction assumed for a job that has not yet been seen working. It is near the top of the usual
/// range.
const DEFAULT_DRAW_FRACTION: f64 = 0.85;
/// The fraction of paused training jobs that resume before a new cap could take effect.
const RESUMING: f64 = 0.2;
/// The averaging time of the recent draw, in seconds. It is about the longest step of a training job.
const RECENT: f64 = 5.0;
/// The longest averaging period, counted in samples, which arrive about once a second.
const MAX_AVERAGING_SECONDS: f64 = 90.0;
const INITIAL_SAMPLES: f64 = 3.0;
/// When a cap has changed by this fraction, the old average no longer applies and averaging restarts.
const LARGE_MOVE: f64 = 0.15;
/// An inference server is kept below this utilisation. At or above `SATURATED`, its true demand cannot be
/// measured.
const SERVING_UTIL: f64 = 0.94;
const SATURATED: f64 = 0.985;
/// The time, in seconds, over which a demand peak and the curve's prediction error decay.
const MEMORY: f64 = 240.0;
/// The curve is trusted while it predicts the clock to within this share of the top clock.
const TRUSTED_ERROR: f64 = 0.03;

/// Speed against the cap's share of the maximum: `1 - exp(-(share - STALL) / knee)`, scaled to 1 at the
/// maximum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SpeedCurve {
    pub knee: f64,
}

impl SpeedCurve {
    pub const DEFAULT: Self = Self { knee: 0.3 };
    const STALL: f64 = 0.19;

    fn unscaled(self, share: f64) -> f64 {
        1.0 - ((Self::STALL - share) / self.knee).exp()
    }

    pub fn speed(self, share: f64) -> f64 {
        self.unscaled(share) / self.unscaled(1.0)
    }

    fn share_for(self, speed: f64) -> f64 {
        Self::STALL - self.knee * (1.0 - speed.min(1.0) * self.unscaled(1.0)).ln()
    }

    /// The cap fraction at which a further watt gives as much speed as it does on the default curve at
    /// `usual_share`.
    pub fn share_worth(self, usual_share: f64) -> f64 {
        let scale = |curve: Self| curve.knee * curve.unscaled(1.0);
        let price =
            (usual_share - Self::STALL) / Self::DEFAULT.knee + (scale(Self::DEFAULT) / scale(self)).ln();
        Self::STALL + self.knee * price
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct GpuResponseModel {
    job: Option<(JobId, Option<Time>)>,
    /// The fraction of the range from idle draw to cap that the GPU uses while it works.
    draw_fraction: f64,
    /// Whether its training job is starting up or writing a checkpoint.
    is_paused: bool,
    samples: f64,
    /// The average cap at which `draw_fraction` was measured.
    cap: f64,
    /// The mean draw over the last few seconds, and when it was last updated.
    recent: Option<(f64, Time)>,
    curve: SpeedCurve,
    error: f64,
    /// For an inference server, the recent peak load as a fraction of full speed.
    demand: Option<f64>,
}

impl Default for GpuResponseModel {
    fn default() -> Self {
        let (curve, error) = (SpeedCurve::DEFAULT, 0.0);
        Self {
            job: None,
            draw_fraction: DEFAULT_DRAW_FRACTION,
            is_paused: false,
            samples: INITIAL_SAMPLES,
            cap: 0.0,
            recent: None,
            curve,
            error,
            demand: None,
        }
    }
}

impl GpuResponseModel {
    /// Returns `(base, slope)`, where the GPU's mean draw is `base + slope * cap`.
    pub fn draw(&self, highest_cap: Watts) -> (Watts, f64) {
        at_draw_fraction(highest_cap, self.draw_fraction)
    }

    /// Like [`Self::draw`], but for the time until the next tick takes effect. Few paused jobs will resume by
    /// then.
    pub fn next_draw(&self, highest_cap: Watts) -> (Watts, f64) {
        at_draw_fraction(highest_cap, self.draw_fraction * if self.is_paused { RESUMING } else { 1.0 })
    }

    pub fn recent_draw(&self) -> Option<f64> {
        self.recent.map(|recent| recent.0)
    }

    pub fn curve(&self) -> Option<SpeedCurve> {
        (self.error < TRUSTED_ERROR).then_some(self.curve)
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
        let (power, now) = (state.value(Signal::Power.of(gpu))?, state.now());
        let blend =
            |(mean, then): (f64, Time)| mean + ((now - then).as_seconds() / RECENT).min(1.0) * (power - mean);
        self.recent = Some((self.recent.map_or(power, blend), now));
        let (cap, highest) = (cap_to_learn_at(state, gpu)?, state.highest_cap(gpu)?.0);
        // A start-up or a checkpoint says nothing of what the job draws at work.
        self.is_paused = self.is_training(state) && power < TRAINING_DRAW * highest;
        if self.is_paused {
            return None;
        }
        if (cap - self.cap).abs() > LARGE_MOVE * cap {
            (self.samples, self.cap) = (INITIAL_SAMPLES, cap);
        }
        self.samples = (self.samples + 1.0).min(MAX_AVERAGING_SECONDS);
        let idle = IDLE_DRAW * highest;
        self.draw_fraction +=
            (((power - idle) / (cap - idle).max(1.0)).clamp(0.0, 1.0) - self.draw_fraction) / self.samples;
        self.cap += (cap - self.cap) / self.samples;
        Some(())
    }

    /// Updates the model from one reading of the clock and the utilisation. They must have been measured
    /// under the present cap.
    pub fn follow_speed(&mut self, state: &State, gpu: GpuId, seconds: f64) -> Option<()> {
        let read = |signal: Signal| state.value(signal.of(gpu));
        let demand = self.demand.take();
        let (cap, util) =
            (cap_to_learn_at(state, gpu)?, read(Signal::Util).filter(|&util| util >= IDLE_UTIL)?);
        let share = cap / state.highest_cap(gpu)?.0;
        let speed = read(Signal::Clock)? / state.site().node_of(gpu).gpu_clock?.0;
        let is_steady = (cap - self.cap).abs() < 0.05 * cap && self.samples > 3.0 * INITIAL_SAMPLES;
        let fading = (seconds / MEMORY).min(1.0);
        // The error decays with time. Otherwise an untrusted curve could leave the cap so high that the curve
        // is never tested again.
        self.error *= 1.0 - fading;
        // Between a job's bursts the clock is back at its top, which says nothing of the curve.
        let held = read(Signal::PowerThrottle);
        if is_steady && share < 0.95 && held.is_some_and(|held| held == 1.0 || (held > 0.0 && speed < 0.99)) {
            let residual = speed - self.curve.speed(share);
            let slope =
                (SpeedCurve { knee: self.curve.knee + 0.01 }.speed(share) - self.curve.speed(share)) / 0.01;
            self.curve.knee = (self.curve.knee + 0.5 * residual / slope.min(-0.1)).clamp(0.1, 1.0);
            self.error += 0.3 * (residual.abs() - self.error);
        }
        // A server's cap is trimmed to its demand only if the GPU says when that cap slows it.
        if self.job.is_some() && !self.is_training(state) && held.is_some() {
            let served = if util < SATURATED { util * speed } else { speed / SERVING_UTIL };
            self.demand = Some(demand.map_or(served, |peak| served.max(peak - fading * (peak - served))));
        }
        Some(())
    }

    fn is_training(&self, state: &State) -> bool {
        self.job.and_then(|(id, _)| state.jobs().get(id)).is_some_and(|job| job.synchronous)
    }
}

/// The GPU's cap, unless it is on hold. What it does during maintenance says nothing about its usual work.
fn cap_to_learn_at(state: &State, gpu: GpuId) -> Option<f64> {
    state.enforced_cap(gpu).filter(|_| state.hold_on(gpu).is_none())
}

fn at_draw_fraction(highest_cap: Watts, draw_fraction: f64) -> (Watts, f64) {
    (highest_cap * IDLE_DRAW * (1.0 - draw_fraction), draw_fraction)
}
