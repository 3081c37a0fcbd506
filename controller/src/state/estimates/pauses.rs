//! Tells from a training GPU's power when its job is starting up or writing a checkpoint.

use unstrand_model::time::{Span, Time};

/// A GPU is resting while it draws less than both of these shares, of its maximum cap and of its present one.
const RESTING_DRAW: [f64; 2] = [0.25, 0.85];
/// Under this share of the maximum cap, work can draw as little as that. There, a GPU is at work once it draws `ABOVE_PAUSE`
/// times what it drew in its latest pause. Until it has had one, it is at work unless its utilisation says otherwise.
const LOW_CAP: f64 = 0.4;
const ABOVE_PAUSE: f64 = 1.08;
/// A rest is a pause once it has lasted for this many readings. A shorter one is part of a step.
const PAUSE_READINGS: u8 = 3;
/// A job gets its cap back about ten seconds after a pause, so lending pays only in pauses of this length, and only if its
/// power is read this often.
const LONG_PAUSE: Span = Span::seconds(25);
const MAX_READING_INTERVAL: Span = Span::seconds(5);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pauses {
    /// For how many readings in a row the GPU has rested, and when the first and the latest were taken.
    rest: Option<(u8, Time, Time)>,
    /// What it drew in its latest pause.
    draw: Option<f64>,
    was_short: bool,
}

impl Pauses {
    pub fn is_resting(&self) -> bool {
        self.rest.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.rest.is_some_and(|(readings, ..)| readings >= PAUSE_READINGS)
    }

    /// Whether it is in a pause that is likely to be long, since the last one was or this one has been.
    pub fn is_worth_lending(&self) -> bool {
        self.rest.filter(|_| self.is_paused()).is_some_and(|(readings, first, latest)| {
            let is_read_often =
                readings == u8::MAX || latest - first <= MAX_READING_INTERVAL * i64::from(readings);
            is_read_often && (!self.was_short || latest - first >= LONG_PAUSE)
        })
    }

    /// Takes a reading of the power. The same reading may come again. `is_idle` is what the utilisation says.
    pub fn follow(
        &mut self,
        power: f64,
        taken: Time,
        cap: f64,
        highest_cap: f64,
        is_idle: impl Fn() -> bool,
    ) {
        let is_cap_low = cap <= LOW_CAP * highest_cap;
        let is_resting = power < (RESTING_DRAW[0] * highest_cap).min(RESTING_DRAW[1] * cap)
            && (!is_cap_low || self.draw.map_or_else(is_idle, |draw| power < ABOVE_PAUSE * draw));
        let (readings, first, latest) = self.rest.unwrap_or((1, taken, taken));
        if !is_resting && self.is_paused() {
            self.was_short = taken - first < LONG_PAUSE;
        }
        self.rest = is_resting.then_some((readings.saturating_add(u8::from(taken > latest)), first, taken));
        if self.is_paused() && (self.draw.is_none() || !is_cap_low) {
            self.draw = Some(power);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the GPU would lend after each of these spells of seconds, watts and cap, with a reading every `every` seconds.
    fn lends<const N: usize>(every: i64, spells: [(i64, f64, f64); N]) -> [bool; N] {
        let (mut pauses, mut now) = (Pauses::default(), 0);
        spells.map(|(seconds, power, cap)| {
            for _ in 0..seconds {
                pauses.follow(power, Time(now / every * every * 1000), cap, 700.0, || false);
                now += 1;
            }
            pauses.is_worth_lending()
        })
    }

    #[test]
    fn work_under_the_lowest_cap_ends_a_pause() {
        let spells = [(2, 120.0, 520.0), (5, 120.0, 520.0), (40, 120.0, 200.0), (10, 160.0, 200.0)];
        assert_eq!(lends(1, spells), [false, true, true, false]);
    }

    #[test]
    fn a_job_that_is_first_seen_at_work_under_the_lowest_cap_is_not_paused() {
        assert_eq!(lends(1, [(60, 160.0, 200.0)]), [false]);
    }

    #[test]
    fn a_job_whose_pauses_are_short_lends_only_in_a_long_one() {
        let spells = [(6, 120.0, 520.0), (10, 500.0, 520.0), (6, 120.0, 520.0), (30, 120.0, 520.0)];
        assert_eq!(lends(1, spells), [true, false, false, true]);
    }

    #[test]
    fn one_reading_that_is_seen_again_is_no_pause_and_slow_readings_lend_nothing() {
        assert_eq!(lends(5, [(5, 120.0, 520.0), (10, 120.0, 520.0)]), [false, true]);
        assert_eq!(lends(30, [(120, 120.0, 520.0)]), [false]);
    }
}
