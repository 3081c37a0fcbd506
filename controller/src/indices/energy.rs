//! PUE by energy.

use unstrand_model::reading::Reading;
use unstrand_model::time::{Span, Time};

/// The site's and the IT load's energy, over the time in which both were measured.
#[derive(Clone, Default)]
pub(super) struct Energy {
    joules: [f64; 2],
    /// The latest site power and IT power, and the start and end of the time in which they are valid.
    latest: Option<([f64; 2], Time, Time)>,
}

impl Energy {
    pub fn advance(&mut self, now: Time, readings: [Reading; 2]) {
        if let Some((watts, from, until)) = self.latest.take() {
            let seconds = (now.min(until) - from).as_seconds();
            self.joules = [0, 1].map(|which| self.joules[which] + watts[which] * seconds);
        }
        if let [
            Reading::Good { value: site, until: first, .. },
            Reading::Good { value: it, until: second, .. },
        ] = readings
        {
            self.latest = Some(([site, it], now, first.min(second)));
        }
    }

    /// The last readings count until `end`, and at least for `last_interval`.
    pub fn pue(mut self, end: Time, last_interval: Span) -> Option<f64> {
        if let Some((_, from, _)) = self.latest {
            self.advance(end.max(from + last_interval), [Reading::NeverSeen; 2]);
        }
        (self.joules[1] > 0.0).then(|| self.joules[0] / self.joules[1])
    }
}
