//! `site.power_limit` as it is followed: down at once, and up gently.

use unstrand_model::time::Span;
use unstrand_model::units::Watts;

/// The share of itself by which the limit may rise in a minute.
const RAMP: f64 = 0.02;

/// A limit that goes silent stands: missing data lifts nothing. One that could not be met rises from the `least`
/// that the site can draw.
pub(super) fn follow(
    followed: Option<Watts>,
    asked: Option<Watts>,
    least: Watts,
    elapsed: Span,
) -> Option<Watts> {
    let Some((followed, asked)) = followed.zip(asked) else { return asked.or(followed) };
    // A gap in the readings earns no more than a minute's rise.
    let minutes = (elapsed.as_seconds() / 60.0).min(1.0);
    Some(asked.min(followed.max(least) * (1.0 + RAMP * minutes)))
}
