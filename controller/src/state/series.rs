//! One signal's latest reading, and the windows kept of it.

use serde::{Deserialize, Serialize};
use unstrand_model::message::{Fault, Sample};
use unstrand_model::reading::{GAPS_UNTIL_STALE, Reading};
use unstrand_model::time::{Span, Time};

use super::totals::Totals;
use super::window::{Stretch, Window};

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
    pub keeps_totals: bool,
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
    /// Only an assessment keeps totals, and it makes no checkpoint.
    #[serde(skip)]
    totals: Option<Totals>,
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
            keeps_totals: false,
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

    pub fn add_window(&mut self, window: Window) {
        self.kept().windows.reserve_exact(1);
        self.kept().windows.push(window);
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
                if self.keeps_totals {
                    self.kept().totals.get_or_insert_default().samples += 1;
                }
                Reading::Good { value, time, until }
            }
            Err(fault) => Reading::Faulty { fault, time },
        };
    }

    /// Records a derived value, unless that would change nothing.
    #[inline(always)]
    pub fn derive(&mut self, value: Option<f64>, now: Time, fresh_until: Time) {
        match (value, self.latest) {
            (None, _) => self.expire(now),
            (Some(new), Reading::Good { value, until, .. }) if (new, fresh_until) == (value, until) => {}
            (Some(new), _) => self.record(Ok(new), now, fresh_until),
        }
    }

    /// Raises the peak and the maxima, if the latest reading is of this time. Means are not changed.
    pub fn record_maximum(&mut self, value: f64, at: Time) {
        if matches!(self.latest, Reading::Good { value: mean, time, .. } if time == at && value > mean) {
            self.peak = self.peak.max(value);
            self.fold(Stretch { value, from: at, to: at });
        }
    }

    #[inline]
    pub fn fresh_until(&self) -> Option<Time> {
        if let Reading::Good { until, .. } = self.latest { Some(until) } else { None }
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
    fn expire(&mut self, now: Time) {
        if let (Reading::Good { value, time, .. }, false) = (self.latest, self.is_pinned) {
            self.close(now);
            self.latest = Reading::Stale { last: value, time };
        }
    }

    /// Adds the latest value to the windows, for the time until `end` or until it went stale.
    #[inline]
    fn close(&mut self, end: Time) {
        if self.kept.is_some()
            && let Some(stretch) = self.open_stretch(end)
        {
            self.fold(stretch);
        }
    }

    #[inline]
    fn fold(&mut self, stretch: Stretch) {
        let Some(kept) = &mut self.kept else { return };
        if !self.is_muted {
            kept.windows.iter_mut().for_each(|window| window.add(stretch));
            kept.totals.iter_mut().for_each(|totals| totals.add(stretch));
        }
        kept.folded_to = stretch.to;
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

    /// How long the latest reading counts for if it is the last of a period: as long as the shortest before it. A
    /// longer guess would skew a signal that is logged only when it changes.
    pub fn last_interval(&self) -> Span {
        let Reading::Good { time, until, .. } = self.latest else { return Span::ZERO };
        let shortest = self.kept.iter().flat_map(|kept| &kept.totals).map(|totals| totals.shortest);
        shortest.fold(Span((until - time).0 / GAPS_UNTIL_STALE), Span::min)
    }

    /// Takes the totals up to `now`, and starts new ones.
    pub fn take_totals(&mut self, now: Time) -> Option<Totals> {
        self.close(now);
        self.kept.as_mut()?.totals.as_mut().map(std::mem::take)
    }

    /// The totals of a period whose last readings came at `end`.
    pub fn totals(&self, end: Time) -> Option<Totals> {
        let mut totals = self.kept.as_ref()?.totals?;
        if let Reading::Good { time, .. } = self.latest {
            totals.add(self.open_stretch(end.max(time + self.last_interval()))?);
        }
        Some(totals)
    }
}
