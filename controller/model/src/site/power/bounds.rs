//! Lower and upper bounds on a load, with the times of the readings that they are based on.

use std::iter::Sum;
use std::ops::Add;

use crate::time::{Span, Time};

/// Readings taken no further apart than this count as simultaneous.
const SIMULTANEOUS: Span = Span::seconds(30);

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub least: f64,
    pub most: f64,
    /// When the first of the readings was taken.
    pub oldest: Time,
    newest: Time,
    /// When the first of the readings goes stale.
    pub until: Time,
}

impl Bounds {
    pub const NOTHING: Self = Self::up_to(0.0);
    pub const UNKNOWN: Self = Self::up_to(f64::INFINITY);

    pub const fn up_to(most: f64) -> Self {
        Self { least: 0.0, most, oldest: Time::FAR_AHEAD, newest: Time::LONG_AGO, until: Time::FAR_AHEAD }
    }

    pub fn read(value: f64, time: Time, until: Time) -> Self {
        Self { least: value, most: value, oldest: time, newest: time, until }
    }

    /// Returns new bounds that keep the same reading times.
    pub fn with(self, least: f64, most: f64) -> Self {
        Self { least, most, ..self }
    }

    #[inline]
    pub fn times(self, factor: f64) -> Self {
        // Zero times an unknown load is zero.
        if factor == 0.0 { Self::NOTHING } else { self.with(self.least * factor, self.most * factor) }
    }

    /// Whether the newest reading in `self` is clearly later than every reading in `other`.
    pub fn is_newer_than(self, other: Self) -> bool {
        self.newest > Time::LONG_AGO
            && other.newest > Time::LONG_AGO
            && self.newest - other.newest > SIMULTANEOUS
    }

    /// How far apart the readings were taken, if that is far enough for the load to have changed between them.
    #[inline]
    pub fn lag(self) -> Option<Span> {
        Some(self.newest - self.oldest).filter(|&lag| lag > SIMULTANEOUS)
    }
}

impl Add for Bounds {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            least: self.least + other.least,
            most: self.most + other.most,
            oldest: self.oldest.min(other.oldest),
            newest: self.newest.max(other.newest),
            until: self.until.min(other.until),
        }
    }
}

impl Sum for Bounds {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::NOTHING, Add::add)
    }
}
