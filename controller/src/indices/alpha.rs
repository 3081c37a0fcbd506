//! Fits how fast the duty cycle falls with the number of tenants: `UDC = U0 (1 - alpha log2 n)`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::usage::Usage;

/// The model's duty cycle with one tenant.
pub const UDC_ALONE: f64 = 0.9;
/// A tenant count that applied for less than this share of the time is only a transition between two other
/// counts, and is ignored.
const MIN_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Alpha {
    /// With the model's U0.
    pub value: f64,
    pub standard_error: f64,
    pub tenant_counts: usize,
    /// With U0 fitted too, so that a duty cycle that is low at any count is not laid on the tenants.
    pub own_u0: f64,
    pub own_value: f64,
    pub own_standard_error: f64,
}

impl Alpha {
    /// Least squares over each count's mean duty cycle, weighted by its GPU time.
    pub(super) fn fit(by_count: &BTreeMap<usize, Usage>) -> Option<Self> {
        let time: f64 = by_count.values().map(|usage| usage.measured).sum();
        let points: Vec<_> = (by_count.iter())
            .filter(|(_, usage)| usage.measured >= MIN_SHARE * time)
            .filter_map(|(&count, usage)| {
                Some(((count as f64).log2(), usage.duty_cycle().ok()?, usage.measured))
            })
            .collect();
        if points.len() < 3 {
            return None;
        }
        let sum = |term: &dyn Fn(f64, f64) -> f64| {
            points.iter().map(|&(x, y, weight)| weight * term(x, y)).sum::<f64>()
        };
        // The slope of the best line through a fixed point, and its standard error.
        let through = |(x0, y0): (f64, f64), fitted: usize| {
            let spread = sum(&|x, _| (x - x0).powi(2));
            let slope = sum(&|x, y| (x - x0) * (y - y0)) / spread;
            let residual = sum(&|x, y| (y - y0 - slope * (x - x0)).powi(2));
            (slope, (residual / (points.len() - fitted) as f64 / spread).sqrt())
        };
        let (slope, error) = through((0.0, UDC_ALONE), 1);
        let centre = (sum(&|x, _| x) / sum(&|_, _| 1.0), sum(&|_, y| y) / sum(&|_, _| 1.0));
        let (own_slope, own_error) = through(centre, 2);
        let own_u0 = centre.1 - own_slope * centre.0;
        (own_u0 > 0.0).then(|| Self {
            value: -slope / UDC_ALONE,
            standard_error: error / UDC_ALONE,
            tenant_counts: points.len(),
            own_u0,
            own_value: -own_slope / own_u0,
            own_standard_error: own_error / own_u0,
        })
    }
}
