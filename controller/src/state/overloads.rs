//! What a feed's overloads teach: how much unlisted load to expect, and how far to trust the expected draw.

use unstrand_model::time::{Span, Time};

/// Readings that are over the limit within this time of each other belong to one overload. It also gives the GPUs'
/// reports time to catch up with the meter.
const SAME_OVERLOAD: Span = Span::seconds(3);
/// The room that an overload calls for is kept this long, and twice as long each time that the overload returns.
/// After that, it fades with the same time constant.
const FIRST_KEPT_FOR: Span = Span::seconds(60);
const MAX_KEPT_FOR: Span = Span::days(1);
/// An overload has returned if it follows the last one within this time, or within [`RETURN_FACTOR`] times as long as
/// the room was kept.
const MIN_RETURN_TIME: Span = Span::minutes(5);
const RETURN_FACTOR: i64 = 5;

/// An overload that returns doubles the caution, and adds at least this. So the caution is complete after its second return.
const RETURN_CAUTION: f64 = 1.0 / 3.0;
/// After a pause, GPUs briefly draw more than their caps, by up to this share.
const MAX_OVERSHOOT: f64 = 0.04;

/// One reading of a constraint, in watts.
#[derive(Clone, Copy)]
pub(super) struct LoadReading {
    pub load: f64,
    /// The part of the load that the GPUs' readings and the site file explain.
    pub listed: f64,
    pub limit: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OverloadHistory {
    /// When the load was last over the limit.
    pub last_over: Option<Time>,
    /// Whether the latest overload followed soon after another.
    pub has_returned: bool,
    /// The latest overload's highest excess, as a share of the limit.
    pub excess_share: f64,
    kept_for: Span,
    peak_load: f64,
    peak_listed: f64,
    /// The load with every GPU at the cap that it had when the latest overload began.
    load_at_caps: f64,
    /// The most by which the load has passed that, where bursts can explain it. GPUs will do so again, so it does not fade.
    overshoot: f64,
    /// What was still in force from earlier overloads when the latest began.
    earlier: Reserve,
    latest: Reserve,
}

/// The room that is left because of overloads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reserve {
    /// The unlisted load to allow for, in watts.
    pub unlisted: f64,
    /// How far to count the worst-case draw instead of the expected draw, from 0 to 1.
    pub caution: f64,
}

impl OverloadHistory {
    /// `load_at_caps` is called only when an overload begins.
    pub(super) fn follow(&mut self, reading: LoadReading, now: Time, load_at_caps: impl FnOnce() -> f64) {
        let LoadReading { load, listed, limit } = reading;
        let quiet_for = self.last_over.map(|last| now - last);
        let is_open = quiet_for.is_some_and(|quiet| quiet <= SAME_OVERLOAD);
        if load > limit && !is_open {
            let has_returned =
                quiet_for.is_some_and(|quiet| quiet <= MIN_RETURN_TIME.max(self.kept_for * RETURN_FACTOR));
            *self = Self {
                has_returned,
                kept_for: if has_returned { MAX_KEPT_FOR.min(self.kept_for * 2) } else { FIRST_KEPT_FOR },
                load_at_caps: load_at_caps(),
                overshoot: self.overshoot(now),
                earlier: if has_returned { self.latest } else { Reserve::default() },
                ..Self::default()
            };
        } else if !is_open {
            return;
        }
        self.last_over = if load > limit { Some(now) } else { self.last_over };
        // A meter that lags still shows the old load after caps have fallen, so the two peaks are compared.
        (self.peak_load, self.peak_listed) = (self.peak_load.max(load), self.peak_listed.max(listed));
        self.excess_share = (self.peak_load - limit) / limit;
        let oversubscribed = (self.load_at_caps - limit).max(f64::MIN_POSITIVE);
        let drawn_share = (self.peak_listed - limit).max(0.0) / oversubscribed;
        // A lost report can hide a GPU's peak. So load is unlisted only if it is still there, or the caps rule GPUs out.
        let still_unlisted = (self.peak_load - self.peak_listed).min(load - listed);
        let above_caps = self.peak_load - self.load_at_caps;
        if above_caps <= MAX_OVERSHOOT * limit {
            self.overshoot = self.overshoot.max(above_caps);
        }
        let caution =
            2.0 * self.earlier.caution + drawn_share + if self.has_returned { RETURN_CAUTION } else { 0.0 };
        self.latest = Reserve {
            unlisted: self.earlier.unlisted.max(still_unlisted).max(above_caps),
            caution: caution.min(1.0),
        };
    }

    fn overshoot(&self, now: Time) -> f64 {
        if self.last_over.is_some_and(|last| now - last <= MAX_KEPT_FOR) { self.overshoot } else { 0.0 }
    }

    pub fn reserve(&self, now: Time) -> Reserve {
        let Some(last_over) = self.last_over else { return Reserve::default() };
        let faded_for = (now - last_over - self.kept_for).max(Span::ZERO);
        let share = (-faded_for.as_seconds() / self.kept_for.as_seconds()).exp();
        let share = if share < 0.01 { 0.0 } else { share };
        Reserve {
            unlisted: self.overshoot(now).max(share * self.latest.unlisted),
            caution: share * self.latest.caution,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_for_bursts_above_the_caps_is_kept_for_a_day_and_room_for_more_load_fades() {
        for (load, kept) in [(102e3, 2e3), (120e3, 0.0)] {
            let (mut history, start) = (OverloadHistory::default(), Time(0));
            history.follow(LoadReading { load, listed: 99e3, limit: 100e3 }, start, || 100e3);
            let room = [60, 25 * 60].map(|minutes| history.reserve(start + Span::minutes(minutes)).unlisted);
            assert_eq!(room, [kept, 0.0]);
        }
    }
}
