//! A rack's thermal resistance (GPU temperature rise over the supply, per watt), and how it grows as flow
//! falls.

use unstrand_model::entity::RackId;
use unstrand_model::signal::Signal;

use crate::state::State;

/// Times in seconds. `SMOOTHING` is longer than a die's thermal lag, `MEMORY` is the period that the fit
/// averages over, and `TRIAL` is how long the fit is tested before it is used.
const SMOOTHING: f64 = 45.0;
const MEMORY: f64 = 7200.0;
const TRIAL: f64 = 120.0;
/// The exponent that is assumed until the flow has varied. The fitted exponent dominates once the variance of
/// the logarithm of flow exceeds `DEFAULT_WEIGHT`.
const DEFAULT_EXPONENT: f64 = 0.35;
const DEFAULT_WEIGHT: f64 = 0.005;
/// The fit is trusted while it predicts the rise to within this share.
const TRUSTED_ERROR: f64 = 0.08;
/// Below this mean rise, in kelvin, sensors with a resolution of one degree are too coarse to use.
const MIN_RISE: f64 = 3.0;

/// A linear regression of the logarithm of rise per watt on the logarithm of flow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RackHeat {
    smooth: Option<[f64; 3]>,
    seconds: f64,
    log_flow: f64,
    log_rise: f64,
    flow_variance: f64,
    covariance: f64,
    error: f64,
}

impl RackHeat {
    /// The predicted rise per watt at this loop flow, or `None` while the fit is not trusted.
    pub fn kelvin_per_watt(&self, flow: f64) -> Option<f64> {
        (self.seconds >= TRIAL && self.error < TRUSTED_ERROR).then(|| self.predict(flow.ln()).exp())
    }

    fn predict(&self, log_flow: f64) -> f64 {
        let exponent =
            (DEFAULT_EXPONENT * DEFAULT_WEIGHT - self.covariance) / (DEFAULT_WEIGHT + self.flow_variance);
        self.log_rise - exponent.clamp(0.1, 1.0) * (log_flow - self.log_flow)
    }

    pub fn follow(&mut self, state: &State, rack: RackId, seconds: f64) -> Option<()> {
        let flow = state.value(Signal::Flow.of(state.site()[rack].gpu_loop()?)).filter(|&flow| flow > 0.0)?;
        let (mut rises, mut watts, mut count) = (0.0, 0.0, 0.0);
        for gpu in state.site().gpus_in(rack) {
            rises += state.value(Signal::Temp.of(gpu))? - state.heating(gpu)?.coolant.0;
            watts += state.steady_power(gpu)?;
            count += 1.0;
        }
        (count > 0.0).then(|| self.add(rises / count, watts / count, flow, seconds))
    }

    pub(super) fn add(&mut self, rise: f64, watts: f64, flow: f64, seconds: f64) {
        let seconds = seconds.min(SMOOTHING);
        let smooth = self.smooth.get_or_insert([rise, watts, flow]);
        for (mean, value) in smooth.iter_mut().zip([rise, watts, flow]) {
            *mean += seconds / SMOOTHING * (value - *mean);
        }
        let [rise, watts, flow] = *smooth;
        if rise < MIN_RISE || watts <= 0.0 || seconds <= 0.0 {
            return;
        }
        let (log_flow, log_rise) = (flow.ln(), (rise / watts).ln());
        if self.seconds > 0.0 {
            self.error += seconds / TRIAL * ((log_rise - self.predict(log_flow)).abs() - self.error);
        }
        self.seconds += seconds;
        let weight = seconds / self.seconds.min(MEMORY);
        let (flow_deviation, rise_deviation) = (log_flow - self.log_flow, log_rise - self.log_rise);
        self.log_flow += weight * flow_deviation;
        self.log_rise += weight * rise_deviation;
        self.flow_variance = (1.0 - weight) * (self.flow_variance + weight * flow_deviation * flow_deviation);
        self.covariance = (1.0 - weight) * (self.covariance + weight * flow_deviation * rise_deviation);
    }
}
