//! Instants and lengths of time, in milliseconds. Nothing here reads a clock.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::yaml::Scalar;

/// Milliseconds since 1970, UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(description = "A time in RFC 3339.", extend("format" = "date-time"))]
pub struct Time(#[schemars(with = "String")] pub i64);

impl Time {
    /// Earlier than any sample, yet safe to subtract from.
    pub const LONG_AGO: Self = Self(i64::MIN / 4);
    /// Later than any sample, yet safe to add to.
    pub const FAR_AHEAD: Self = Self(i64::MAX / 4);

    /// Rounds down to a multiple of `step`.
    pub fn floor(self, step: Span) -> Self {
        Self(self.0 - self.0.rem_euclid(step.0))
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Timestamp::from_millisecond(self.0) {
            Ok(timestamp) => write!(f, "{timestamp}"),
            Err(_) => write!(f, "{} ms", self.0),
        }
    }
}

/// RFC 3339, or a date or a date and time in UTC.
impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let in_utc = |_| jiff::tz::Offset::UTC.to_timestamp(text.parse()?);
        (text.parse::<Timestamp>().or_else(in_utc).map(Self::from)).map_err(|_| {
            format!("`{text}` is not a time; write one such as 2026-03-01 or 2026-03-01T12:00:00Z")
        })
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return i64::deserialize(deserializer).map(Self);
        }
        String::deserialize(deserializer)?
            .parse::<Timestamp>()
            .map(Self::from)
            .map_err(serde::de::Error::custom)
    }
}

/// A length of time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub i64);

impl Span {
    pub const ZERO: Self = Self(0);
    const MAX: Self = Self::days(3660);

    pub const fn seconds(count: i64) -> Self {
        Self(count * 1000)
    }

    pub const fn days(count: i64) -> Self {
        Self::minutes(count * 24 * 60)
    }

    pub const fn minutes(count: i64) -> Self {
        Self::seconds(count * 60)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0.max(0).unsigned_abs())
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Lower case, or `15M` would mean fifteen months.
        let duration = humantime::parse_duration(text.to_ascii_lowercase().trim())
            .map_err(|_| format!("`{text}` is not a length of time; write one such as 90s, 15m, 4h or 7d"))?;
        match i64::try_from(duration.as_millis()).map(Self) {
            Ok(span) if span > Self::ZERO && span <= Self::MAX => Ok(span),
            _ => Err(format!("`{text}` must lie between 1ms and ten years")),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return i64::deserialize(deserializer).map(Self);
        }
        Scalar::deserialize(deserializer)?.try_into().map_err(serde::de::Error::custom)
    }
}

impl TryFrom<Scalar> for Span {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.0.parse()
    }
}

/// The largest unit that gives a whole number, so `90s` and `1h` read as they were written.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (size, unit) = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")]
            .into_iter()
            .find(|(size, _)| self.0 != 0 && self.0 % size == 0)
            .unwrap_or((1, "ms"));
        write!(f, "{}{unit}", self.0 / size)
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<i64> for Span {
    type Output = Self;
    fn mul(self, times: i64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_and_print_alike() {
        for text in ["250ms", "90s", "15m", "1h", "7d"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
        assert_eq!("15M".parse(), Ok(Span::minutes(15)));
        assert_eq!("1h 30min".parse(), Ok(Span::minutes(90)));
    }

    #[test]
    fn a_span_needs_a_unit_and_a_length() {
        for text in ["5", "0s", "-1m", "soon", "99999999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
