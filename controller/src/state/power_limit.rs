//! Rate-limits `site.power_limit`: a decrease applies at once, and an increase is ramped.

use unstrand_model::time::Span;
use unstrand_model::units::Watts;

/// The fraction by which the limit may rise in a minute.
const RAMP: f64 = 0.02;

/// Returns the limit to apply now. A limit that was too low to be met ramps up from `least`, the draw at the lowest caps.
pub(super) fn follow(followed: Option<Watts>, asked: Watts, least: Watts, elapsed: Span) -> Watts {
    let Some(followed) = followed else { return asked };
    // After a gap in the readings, the limit rises by at most one minute's worth.
    let minutes = (elapsed.as_seconds() / 60.0).min(1.0);
    asked.min(followed.max(least) * (1.0 + RAMP * minutes))
}
