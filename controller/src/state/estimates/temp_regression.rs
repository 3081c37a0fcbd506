//! A GPU's rise per watt, learnt from how its temperature follows its power. It needs no coolant temperature.
//!
//! The slope is `variance(temp) / covariance(temp, power)`, the inverse of a regression of power on temperature. The
//! usual regression would take a heat sink's lag, and the lag of the power reading, for a small slope. This one is exact
//! for a first-order lag, and whatever else moves the temperature makes it err high.

use serde::{Deserialize, Serialize};
use unstrand_model::time::Span;

/// Both signals are smoothed over this many seconds, which hides the steps of a training job.
const SMOOTHING: f64 = 10.0;
/// The smoothed power must have a standard deviation of this share of its mean.
const MIN_VARIATION: f64 = 0.1;
/// The smoothed temperature must have this standard deviation, in kelvin, since sensors count whole degrees.
const MIN_TEMP_DEVIATION: f64 = 0.5;
const MIN_CORRELATION: f64 = 0.6;
/// A brief change of load does not reach the slowest parts of a heat sink, so the slope is raised by this factor.
const SLOW_PARTS: f64 = 1.25;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TempRegression {
    /// Each pair is the power and the rise.
    smooth: Option<[f64; 2]>,
    mean: [f64; 2],
    variance: [f64; 2],
    covariance: f64,
    /// The slope and the intercept, from when the power last varied enough.
    line: Option<(f64, f64)>,
}

impl TempRegression {
    /// `weight` is this reading's share of the averages. It is 1 for the first.
    pub fn add(&mut self, power: f64, rise: f64, elapsed: Span, weight: f64) {
        let smooth = self.smooth.get_or_insert([power, rise]);
        let mut deviation = [0.0; 2];
        for (index, value) in [power, rise].into_iter().enumerate() {
            smooth[index] += (elapsed.as_seconds() / SMOOTHING).min(1.0) * (value - smooth[index]);
            deviation[index] = smooth[index] - self.mean[index];
            self.mean[index] += weight * deviation[index];
            self.variance[index] =
                (1.0 - weight) * (self.variance[index] + weight * deviation[index].powi(2));
        }
        self.covariance = (1.0 - weight) * (self.covariance + weight * deviation[0] * deviation[1]);
        let ([mean_power, mean_rise], [of_power, of_rise]) = (self.mean, self.variance);
        if of_power > (MIN_VARIATION * mean_power).powi(2)
            && of_rise > MIN_TEMP_DEVIATION.powi(2)
            && self.covariance > MIN_CORRELATION * (of_power * of_rise).sqrt()
        {
            let slope = SLOW_PARTS * of_rise / self.covariance;
            self.line = Some((slope, mean_rise - slope * mean_power));
        }
    }

    pub fn has_varied(&self) -> bool {
        self.line.is_some()
    }

    /// The rise per watt of a GPU with this mean power and mean rise. Until the power has varied, all of the rise is put
    /// down to power. So is any rise that has been added since it last varied, as by a fouled cold plate.
    pub fn slope_at(&self, power: f64, rise: f64) -> f64 {
        let steepest = rise / power;
        self.line.map_or(steepest, |(slope, intercept)| slope.max((rise - intercept) / power).min(steepest))
    }
}
