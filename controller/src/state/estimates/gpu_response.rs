//! How one GPU's present work responds to its cap: what it draws, and how fast it runs.

use unstrand_model::entity::{GpuId, JobId};
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;
use unstrand_model::units::Watts;

use crate::state::{IDLE_UTIL, State};

/// Shares of the maximum cap: what an idle GPU draws, and the least that a training one does.
pub(crate) const IDLE_DRAW: f64 = 0.10;
const TRAINING_DRAW: f64 = 0.18;
/// A job that has not yet been seen to work is taken to be about as hungry as any.
const DEFAULT_DUTY: f64 = 0.85;
/// The share of paused training jobs that resume before a new cap could hold.
const RESUMING: f64 = 0.2;
/// In seconds: about the longest step of a training job.
const RECENT: f64 = 5.0;
/// In samples, which come about once a second.
const MAX_AVERAGING_SECONDS: f64 = 90.0;
const FRESH_AVERAGE: f64 = 3.0;
/// After a cap has moved by this share, the old average says little.
const LARGE_MOVE: f64 = 0.15;
/// A server is kept below this utilisation. From `SATURATED` on, its demand cannot be seen.
const SERVING_UTIL: f64 = 0.94;
const SATURATED: f64 = 0.985;
/// In seconds: how long a peak of demand is remembered, and a curve's misses.
const MEMORY: f64 = 240.0;
/// The curve is trusted while it predicts the clock to within this share of the top clock.
const TRUSTED_ERROR: f64 = 0.03;

/// Speed against the cap's share of the maximum: `1 - exp(-(share - STALL) / knee)`, scaled to 1 at the maximum.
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

    /// The share at which a further watt buys as much as it does on the usual curve at `usual_share`.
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
    /// The share of the room between its idle draw and its cap that it uses while it works.
    duty: f64,
    /// Whether its training job is starting up or writing a checkpoint.
    is_paused: bool,
    samples: f64,
    /// The cap that `duty` was mostly seen at.
    cap: f64,
    /// Its draw over the last few seconds, with when that was last added to.
    recent: Option<(f64, Time)>,
    curve: SpeedCurve,
    error: f64,
    /// For a server, the recent peak of its load, as a share of full speed.
    demand: Option<f64>,
}

impl Default for GpuResponseModel {
    fn default() -> Self {
        let (curve, error) = (SpeedCurve::DEFAULT, 0.0);
        Self {
            job: None,
            duty: DEFAULT_DUTY,
            is_paused: false,
            samples: FRESH_AVERAGE,
            cap: 0.0,
            recent: None,
            curve,
            error,
            demand: None,
        }
    }
}

impl GpuResponseModel {
    /// Its mean draw is the first value, plus the second for each watt of its cap.
    pub fn draw(&self, highest_cap: Watts) -> (Watts, f64) {
        at_duty(highest_cap, self.duty)
    }

    /// The same until the next tick has had its effect, by when few pauses will have ended.
    pub fn next_draw(&self, highest_cap: Watts) -> (Watts, f64) {
        at_duty(highest_cap, self.duty * if self.is_paused { RESUMING } else { 1.0 })
    }

    pub fn recent_draw(&self) -> Option<f64> {
        self.recent.map(|recent| recent.0)
    }

    pub fn curve(&self) -> Option<SpeedCurve> {
        (self.error < TRUSTED_ERROR).then_some(self.curve)
    }

    /// The share of the maximum cap beyond which it would do no more work, where that is known.
    pub fn enough(&self) -> Option<f64> {
        Some(self.curve()?.share_for(self.demand? / SERVING_UTIL))
    }

    /// Takes one reading of the power.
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
        let (cap, highest) = (state.enforced_cap(gpu)?, state.highest_cap(gpu)?.0);
        // A start-up or a checkpoint says nothing of what the job draws at work.
        self.is_paused = self.is_training(state) && power < TRAINING_DRAW * highest;
        if self.is_paused {
            return None;
        }
        if (cap - self.cap).abs() > LARGE_MOVE * cap {
            (self.samples, self.cap) = (FRESH_AVERAGE, cap);
        }
        self.samples = (self.samples + 1.0).min(MAX_AVERAGING_SECONDS);
        let idle = IDLE_DRAW * highest;
        self.duty += (((power - idle) / (cap - idle).max(1.0)).clamp(0.0, 1.0) - self.duty) / self.samples;
        self.cap += (cap - self.cap) / self.samples;
        Some(())
    }

    /// Takes one reading of the clock and the utilisation. The cap must be the one that they were read under.
    pub fn follow_speed(&mut self, state: &State, gpu: GpuId, seconds: f64) -> Option<()> {
        let read = |signal: Signal| state.value(signal.of(gpu));
        let demand = self.demand.take();
        let (cap, util) = (state.enforced_cap(gpu)?, read(Signal::Util).filter(|&util| util >= IDLE_UTIL)?);
        let share = cap / state.highest_cap(gpu)?.0;
        let speed = read(Signal::Clock)? / state.site().node_of(gpu).gpu_clock?.0;
        let is_steady = (cap - self.cap).abs() < 0.05 * cap && self.samples > 3.0 * FRESH_AVERAGE;
        let fading = (seconds / MEMORY).min(1.0);
        // A curve that is not trusted may leave the cap too high for it ever to be tried again.
        self.error *= 1.0 - fading;
        if is_steady && share < 0.95 && read(Signal::PowerThrottle) == Some(1.0) {
            let miss = speed - self.curve.speed(share);
            let slope =
                (SpeedCurve { knee: self.curve.knee + 0.01 }.speed(share) - self.curve.speed(share)) / 0.01;
            self.curve.knee = (self.curve.knee + 0.5 * miss / slope.min(-0.1)).clamp(0.1, 1.0);
            self.error += 0.3 * (miss.abs() - self.error);
        }
        let is_server = self.job.is_some() && !self.is_training(state);
        if is_server {
            let served = if util < SATURATED { util * speed } else { speed / SERVING_UTIL };
            self.demand = Some(demand.map_or(served, |peak| served.max(peak - fading * (peak - served))));
        }
        Some(())
    }

    fn is_training(&self, state: &State) -> bool {
        self.job.and_then(|(id, _)| state.jobs().get(id)).is_some_and(|job| job.synchronous)
    }
}

fn at_duty(highest_cap: Watts, duty: f64) -> (Watts, f64) {
    (highest_cap * IDLE_DRAW * (1.0 - duty), duty)
}
