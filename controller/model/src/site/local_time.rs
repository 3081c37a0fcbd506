//! The site's time zone, and times on its clock.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::Site;
use crate::time::Time;

/// The zone's rules come from the program and not from the machine, so that a replay anywhere sees the same times.
pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    (DateTimeParser::new().parse_time_zone_with(&TimeZoneDatabase::bundled(), name.trim()))
        .map_err(|_| format!("`{name}` is not a known zone; write one such as Europe/Berlin or \"+01:00\""))
}

impl Site {
    /// What the site's clock shows, if the site file has a `time_zone`.
    pub fn local_time(&self, time: Time) -> Option<DateTime> {
        Some(self.time_zone.as_ref()?.to_datetime(Timestamp::from_millisecond(time.0).ok()?))
    }

    /// Reads a time with its offset, or a date or a date and time on the site's clock.
    pub fn parse_time(&self, text: &str) -> Result<Time, String> {
        if let Ok(timestamp) = text.trim().parse::<Timestamp>() {
            return Ok(timestamp.into());
        }
        let local: DateTime = (text.trim().parse()).map_err(|_| {
            format!(
                "`{text}` is not a time; write one such as \"2027-03-01 22:00\" or 2027-03-01T22:00+01:00"
            )
        })?;
        let zone = self.time_zone.as_ref().ok_or_else(|| {
            format!(
                "`{text}` could be in any zone; add an offset such as +01:00, or `time_zone` to the site file"
            )
        })?;
        zone.to_ambiguous_timestamp(local).unambiguous().map(Time::from).map_err(|_| {
            format!("the clocks change at `{text}`, so it is not one moment; add an offset such as +01:00")
        })
    }
}
