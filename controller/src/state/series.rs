//! One signal's latest reading, and the windows kept of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_model::message::{Fault, Sample};
use unstrand_model::reading::{GAPS_UNTIL_STALE, Reading};
use unstrand_model::time::{Span, Time};

use super::window::{Moments, Stretch, Window};

/// A signal's good readings over a whole assessment. The mean weighs them by time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Summary {
    pub samples: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

/// There can be a million series, so each is sized to fit one CPU cache line.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[repr(align(64))]
pub(super) struct Series {
    latest: Reading,
    /// The time of the newest good reading. Older ones that arrive later are dropped.
    newest_good: Time,
    /// The highest good value since [`Self::forget_peak`].
    peak: f64,
    pub is_mapped: bool,
    pub is_allowed: bool,
    /// While this is set, readings are not added to windows or totals.
    pub is_muted: bool,
    /// While set, only [`Self::pin`] changes it.
    is_pinned: bool,
    kept: Option<Box<Kept>>,
}

/// The data that only some series need. It is boxed to keep `Series` small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Kept {
    /// The windows contain all readings up to this time.
    folded_to: Time,
    /// For a roll-up, the share of its GPUs that reported.
    coverage: f64,
    pub windows: Vec<Window>,
    pub totals: Option<(u64, Moments)>,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            latest: Reading::NeverSeen,
            newest_good: Time::LONG_AGO,
            peak: f64::NEG_INFINITY,
            is_mapped: false,
            is_allowed: false,
            is_muted: false,
            is_pinned: false,
            kept: None,
        }
    }
}

impl Series {
    pub fn kept(&mut self) -> &mut Kept {
        self.kept.get_or_insert_with(|| {
            Kept { folded_to: Time::LONG_AGO, coverage: 1.0, windows: Vec::new(), totals: None }.into()
        })
    }

    pub fn windows(&self) -> &[Window] {
        self.kept.as_ref().map_or(&[], |kept| &kept.windows)
    }

    pub fn coverage(&self) -> f64 {
        self.kept.as_ref().map_or(1.0, |kept| kept.coverage)
    }

    pub fn set_coverage(&mut self, share: f64) {
        if share != self.coverage() {
            self.kept().coverage = share;
        }
    }

    #[inline]
    pub fn reading(&self, now: Time) -> Reading {
        match self.latest {
            Reading::Good { value, time, until } if now > until => Reading::Stale { last: value, time },
            latest => latest,
        }
    }

    #[inline(always)]
    pub fn record(&mut self, value: Result<f64, Fault>, time: Time, until: Time) {
        let outdated = match value {
            // A retained message that a broker replays must not invalidate a reading that is still fresh.
            Err(Fault::UnknownAge) => self.reading(time).value().is_some(),
            Err(_) => false,
            Ok(_) => time < self.newest_good,
        };
        if outdated || self.is_pinned {
            return;
        }
        self.close(time);
        self.is_mapped = true;
        self.latest = match value {
            Ok(value) => {
                self.newest_good = time;
                self.peak = self.peak.max(value);
                self.kept.iter_mut().flat_map(|kept| &mut kept.totals).for_each(|totals| totals.0 += 1);
                Reading::Good { value, time, until }
            }
            Err(fault) => Reading::Faulty { fault, time },
        };
    }

    /// The latest reading, if it had a value.
    pub fn last_good(&self) -> Option<(f64, Time)> {
        match self.latest {
            Reading::Good { value, time, .. } | Reading::Stale { last: value, time } => Some((value, time)),
            Reading::Faulty { .. } | Reading::NeverSeen => None,
        }
    }

    pub fn restore(&mut self, last: f64, time: Time) {
        if self.is_mapped && self.latest == Reading::NeverSeen {
            self.latest = Reading::Stale { last, time };
        }
    }

    pub fn pin(&mut self, Sample { time, value, fresh_for, .. }: Sample) {
        self.is_pinned = false;
        self.record(value, time, time + fresh_for);
        self.is_pinned = true;
        self.set_coverage(1.0);
    }

    /// Marks a derived value as stale because its inputs are missing.
    pub fn expire(&mut self, now: Time) {
        if let (Reading::Good { value, time, .. }, false) = (self.latest, self.is_pinned) {
            self.close(now);
            self.latest = Reading::Stale { last: value, time };
        }
    }

    /// Adds the latest value to the windows, for the time until `end` or until it went stale.
    #[inline]
    fn close(&mut self, end: Time) {
        if self.kept.is_some()
            && let Some((stretch, kept)) = self.open_stretch(end).zip(self.kept.as_mut())
        {
            if !self.is_muted {
                kept.windows.iter_mut().for_each(|window| window.add(stretch));
                kept.totals.iter_mut().for_each(|totals| totals.1.merge(Moments::of(stretch)));
            }
            kept.folded_to = stretch.to;
        }
    }

    pub fn mute(&mut self, is_muted: bool, now: Time) {
        self.close(now);
        self.is_muted = is_muted;
    }

    #[inline]
    pub fn open_stretch(&self, end: Time) -> Option<Stretch> {
        let Reading::Good { value, time, until } = self.latest else { return None };
        let from = self.kept.as_ref().map_or(time, |kept| time.max(kept.folded_to));
        Some(Stretch { value, from, to: end.min(until).max(from) })
    }

    /// The present value, or a higher one that was recorded since [`Self::forget_peak`].
    pub fn peak(&self, now: Time) -> Option<f64> {
        self.reading(now).value().map(|value| value.max(self.peak))
    }

    pub fn forget_peak(&mut self) {
        self.peak = f64::NEG_INFINITY;
    }

    pub fn summary(&self) -> Option<Summary> {
        let (samples, mut moments) = self.kept.as_ref()?.totals?;
        if let Reading::Good { time, until, .. } = self.latest {
            moments.merge(Moments::of(self.open_stretch(time + last_gap(time, until))?));
        }
        (samples > 0).then_some(Summary { samples, min: moments.min, mean: moments.mean, max: moments.max })
    }
}

/// The time weight of a period's last reading: one normal sampling interval, like the readings before it.
pub(crate) fn last_gap(time: Time, until: Time) -> Span {
    Span((until - time).0 / GAPS_UNTIL_STALE)
}
