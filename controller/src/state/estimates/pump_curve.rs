//! How a loop's pressure depends on its flow.

use super::regression::Regression;

/// The error of a reading of the pressure, and of the site's stated share of it that is fixed.
const PRESSURE_ERROR: f64 = 0.03;
const SHARE_ERROR: f64 = 0.3;
/// The correlation that the curve keeps from one reading to the next, since valves open and close.
const PERSISTENCE: f64 = 0.9999;

/// The pressure is a fixed part, and a part that grows with the square of the flow.
#[derive(Clone, Debug)]
pub(crate) struct PumpCurve {
    /// The flow and the pressure of the first reading, and the stated share of that pressure that is fixed.
    first: (f64, f64),
    fixed_share: f64,
    correction: Regression,
}

impl PumpCurve {
    /// `flow` and `pressure` must be above zero.
    pub fn through(flow: f64, pressure: f64, fixed_share: f64) -> Self {
        Self { first: (flow, pressure), fixed_share, correction: Regression::new(2, 0) }
    }

    pub fn learn(&mut self, flow: f64, pressure: f64) {
        let (stated, terms) = self.stated_and_terms(flow);
        (0..terms.len()).for_each(|index| self.correction.drift(index, PERSISTENCE));
        self.correction.observe(&terms, pressure / self.first.1 - stated, PRESSURE_ERROR.powi(2));
    }

    pub fn pressure(&self, flow: f64) -> f64 {
        let (stated, terms) = self.stated_and_terms(flow);
        self.first.1 * (stated + self.correction.mean(&terms)).max(0.0)
    }

    fn stated_and_terms(&self, flow: f64) -> (f64, [f64; 2]) {
        let square = (flow / self.first.0).powi(2);
        (self.fixed_share + (1.0 - self.fixed_share) * square, [square, SHARE_ERROR * (1.0 - square)])
    }
}
