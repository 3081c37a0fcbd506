//! `site.power_limit` as it is followed: down at once, and up gently.

use crate::time::Span;
use crate::units::Watts;

/// The share of itself by which the limit may rise in a minute.
const RAMP: f64 = 0.02;
/// So that a limit of nothing can rise too, as a share of the one that is asked.
const LEAST_BASE: f64 = 0.1;

/// A limit that goes silent stands: missing data lifts nothing.
pub(super) fn follow(followed: Option<Watts>, asked: Option<Watts>, elapsed: Span) -> Option<Watts> {
    let Some((followed, asked)) = followed.zip(asked) else { return asked.or(followed) };
    // A gap in the readings earns no more than a minute's rise.
    let minutes = (elapsed.as_seconds() / 60.0).min(1.0);
    Some(asked.min(followed + followed.max(asked * LEAST_BASE) * RAMP * minutes))
}
