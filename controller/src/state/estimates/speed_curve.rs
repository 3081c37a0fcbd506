//! A GPU's speed against its cap, and how that is learnt from its clock.

/// A curve must predict the speed at caps within this share of the maximum of where it was fitted.
const NEARBY: f64 = 0.03;
/// The curve is trusted while it predicts the clock to within this share of the top clock.
const TRUSTED_ERROR: f64 = 0.03;
/// The slope is measured over about this many readings.
const SLOPE_READINGS: f64 = 60.0;
/// The weight of the curve's own slope against the measured one, as a sum of squared differences in the cap's share. It
/// equals ten readings that are 2% of the maximum away from the mean.
const CURVE_WEIGHT: f64 = 0.004;

/// Speed against the cap's share of the maximum: `1 - exp(-(share - STALL) / knee)`, scaled to 1 at the
/// maximum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SpeedCurve {
    pub knee: f64,
}

impl SpeedCurve {
    pub const DEFAULT: Self = Self { knee: 0.3 };
    const STALL: f64 = 0.19;

    /// The curve that comes nearest to this speed at this share.
    fn through(share: f64, speed: f64) -> Self {
        (0..4).fold(Self::DEFAULT, |curve, _| curve.shifted(share, speed - curve.speed(share)))
    }

    /// The curve whose speed at this share is about `by` higher. This is one step of Newton's method.
    fn shifted(self, share: f64, by: f64) -> Self {
        let per_knee = (Self { knee: self.knee + 0.01 }.speed(share) - self.speed(share)) / 0.01;
        Self { knee: (self.knee + by / per_knee.min(-0.03)).clamp(0.1, 1.0) }
    }

    fn unscaled(self, share: f64) -> f64 {
        1.0 - ((Self::STALL - share) / self.knee).exp()
    }

    pub fn speed(self, share: f64) -> f64 {
        self.unscaled(share) / self.unscaled(1.0)
    }

    fn slope(self, share: f64) -> f64 {
        (1.0 - self.unscaled(share)) / (self.knee * self.unscaled(1.0))
    }

    pub(super) fn share_for(self, speed: f64) -> f64 {
        Self::STALL - self.knee * (1.0 - speed.min(1.0) * self.unscaled(1.0)).ln()
    }

    /// The cap fraction at which a further watt gives as much speed as it does on the default curve at
    /// `usual_share`, if this curve's slope is multiplied by `steepness`.
    pub fn share_worth(self, usual_share: f64, steepness: f64) -> f64 {
        let scale = |curve: Self| curve.knee * curve.unscaled(1.0);
        let price = (usual_share - Self::STALL) / Self::DEFAULT.knee
            + (steepness * scale(Self::DEFAULT) / scale(self)).ln();
        Self::STALL + self.knee * price
    }

    /// A job that draws no more above the share `saturation` gets its full speed for that draw. This is the lowest share from
    /// which lifting its cap gains as much for each watt as the next watt alone would.
    pub(super) fn share_to_lift_from(self, saturation: f64, steepness: f64) -> f64 {
        let (mut low, mut high) = (Self::STALL, saturation);
        for _ in 0..7 {
            let share = (low + high) / 2.0;
            let pays = 1.0 - self.speed(share) >= steepness * self.slope(share) * (saturation - share);
            *(if pays { &mut high } else { &mut low }) = share;
        }
        high
    }
}

/// What a job's clock has shown under the caps that held it back. Real curves have many forms, so the fit is a local one.
#[derive(Clone, Copy, Debug)]
pub(super) struct SpeedFit {
    curve: SpeedCurve,
    /// The share of the maximum cap at which the curve was last fitted.
    fitted_at: Option<f64>,
    error: f64,
    line: Line,
    /// The measured slope as a multiple of the curve's.
    pub steepness: f64,
}

/// A running regression of the speed on the cap's share.
#[derive(Clone, Copy, Debug, Default)]
struct Line {
    readings: f64,
    share: f64,
    speed: f64,
    variance: f64,
    covariance: f64,
}

impl Default for SpeedFit {
    fn default() -> Self {
        Self {
            curve: SpeedCurve::DEFAULT,
            fitted_at: None,
            error: 0.0,
            line: Line::default(),
            steepness: 1.0,
        }
    }
}

impl SpeedFit {
    pub fn curve(&self) -> Option<SpeedCurve> {
        (self.error < TRUSTED_ERROR).then_some(self.curve)
    }

    pub fn is_fitted(&self) -> bool {
        self.fitted_at.is_some()
    }

    /// The error decays with time. Otherwise an untrusted curve could leave the cap so high that the curve
    /// is never tested again.
    pub fn fade_error(&mut self, by: f64) {
        self.error *= 1.0 - by;
    }

    pub fn fit_curve(&mut self, share: f64, speed: f64) {
        if self.fitted_at.replace(share).is_none_or(|before| (share - before).abs() > NEARBY) {
            self.curve = SpeedCurve::through(share, speed);
        }
        let residual = speed - self.curve.speed(share);
        self.curve = self.curve.shifted(share, 0.5 * residual);
        self.error += 0.3 * (residual.abs() - self.error);
    }

    pub fn fit_slope(&mut self, share: f64, speed: f64) {
        let line = &mut self.line;
        line.readings = (line.readings + 1.0).min(SLOPE_READINGS);
        let from_mean = share - line.share;
        line.share += from_mean / line.readings;
        line.speed += (speed - line.speed) / line.readings;
        line.variance += (from_mean * (share - line.share) - line.variance) / line.readings;
        line.covariance += (from_mean * (speed - line.speed) - line.covariance) / line.readings;
        let of_curve =
            self.curve.shifted(line.share, line.speed - self.curve.speed(line.share)).slope(line.share);
        let measured = (line.readings * line.covariance + CURVE_WEIGHT * of_curve)
            / (line.readings * line.variance + CURVE_WEIGHT);
        self.steepness = (measured / of_curve).clamp(0.5, 2.0);
    }
}
