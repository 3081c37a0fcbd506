//! Converts time cells to instants, handling units, time zones and daylight-saving changes.

use std::sync::OnceLock;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::{Scalars, any_case};

use super::dates::{DateOrder, DateParts};
use super::numbers::{Decimal, NumberReader, is_number};
use super::table::Table;
use super::warnings::WarningKind;
use super::zones;

pub(super) const SKIPPED_HOUR: WarningKind = WarningKind {
    what: "times in the hour that a clock change skipped count as the next hour's",
    advice: "if that clock keeps no summer time, give `zone` as an offset such as \"+01:00\"",
};

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
    /// A spreadsheet's days since 1899-12-30, on the local clock.
    Excel,
}

/// A source's `time`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TimeFile {
    pub column: Option<Scalars>,
    #[serde(default, deserialize_with = "any_case")]
    unit: Option<TimeUnit>,
    zone: Option<String>,
    #[serde(default, deserialize_with = "any_case")]
    order: Option<DateOrder>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct TimeFormat {
    unit: Option<TimeUnit>,
    zone: Option<TimeZone>,
    order: Option<DateOrder>,
}

impl TimeFile {
    /// A source that supports `column` must take it out before calling this.
    pub fn resolve(self, source: &KeyPath) -> Result<TimeFormat, Problem> {
        if self.column.is_some() {
            return Err(source
                .key("time")
                .key("column")
                .problem("this kind of source takes no `column` here; remove it"));
        }
        let zone = self.zone.map(|name| {
            unstrand_model::site::time_zone(&name).map_err(|why| source.key("time").key("zone").problem(why))
        });
        Ok(TimeFormat { unit: self.unit, zone: zone.transpose()?, order: self.order })
    }
}

/// The instant that a row's time refers to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub time: Time,
    /// In the hour that a clock change repeats, the second instant with the same local time.
    pub again: Option<Time>,
    /// Whether this local time never occurred, because a clock change skipped the hour.
    pub is_skipped: bool,
}

impl Stamp {
    pub fn exactly(time: Time) -> Self {
        Self { time, again: None, is_skipped: false }
    }

    fn on_clock(civil: DateTime, zone: Option<&TimeZone>) -> Option<Self> {
        let at = |offset: Offset| Some(Time::from(offset.to_timestamp(civil).ok()?));
        let Some(zone) = zone else { return at(Offset::UTC).map(Self::exactly) };
        Some(match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => Self::exactly(at(offset)?),
            AmbiguousOffset::Gap { before, .. } => Self { is_skipped: true, ..Self::exactly(at(before)?) },
            AmbiguousOffset::Fold { before, after } => {
                Self { again: at(after), ..Self::exactly(at(before)?) }
            }
        })
    }
}

/// Reads the times in some columns of a file, and infers the order of day and month from any row that shows
/// it.
pub(super) struct TimeReader<'a> {
    format: &'a TimeFormat,
    table: &'a Table,
    columns: Vec<usize>,
    numbers: NumberReader<'a>,
    /// The zone of dates that state none, or why the file and the site file disagree about it.
    zone: Result<Option<TimeZone>, String>,
    is_zone_in_header: bool,
    /// Set when a date first needs it. `None` if the file does not show it.
    order: OnceLock<Option<DateOrder>>,
}

impl<'a> TimeReader<'a> {
    pub fn new(
        format: &'a TimeFormat,
        table: &'a Table,
        columns: Vec<usize>,
        decimal: Option<Decimal>,
    ) -> Self {
        let stated = zones::stated(&table.header, &columns);
        let is_zone_in_header = stated.is_some();
        let zone = match (stated, &format.zone) {
            (Some((stated, text)), Some(given)) if !zones::agree(&stated, given) => Err(format!(
                "is in another zone than the source's, as `{text}` says; correct or remove its `zone`"
            )),
            (Some((stated, _)), given) if given.is_none() || stated == TimeZone::UTC => Ok(Some(stated)),
            (_, given) => Ok(given.clone()),
        };
        let numbers = NumberReader::new(table, columns.clone(), decimal);
        let order = if format.order.is_some() { format.order.into() } else { OnceLock::new() };
        Self { format, table, columns, numbers, zone, is_zone_in_header, order }
    }

    /// Reads a time from one cell, or from a date and a time of day. `None` if a cell has no digit.
    pub fn read(&self, date: &str, clock: Option<&str>) -> Result<Option<Stamp>, String> {
        self.read_in(date, clock, self.zone.as_ref().map(Option::as_ref).map_err(String::as_str))
    }

    /// The zone of a row that has `text` in the column of zones, which has this `name`.
    fn zone_of_row(&self, name: &str, text: &str) -> Result<Option<TimeZone>, String> {
        if text.is_empty() || self.is_zone_in_header {
            return self.zone.clone();
        }
        match (zones::in_cell(name, text), &self.format.zone) {
            (Some(stated), Some(given)) if !zones::agree(&stated, given) => Err(format!(
                "is in another zone than the source's, as `{text}` under `{name}` says; correct or remove its `zone`, or rename that column if it does not apply"
            )),
            (None, None) => Err(format!(
                "is in the unknown zone `{text}`; add a `zone`, such as America/Chicago, to the source's `time`"
            )),
            // An offset holds for its own row, and so settles the hour that a clock change repeats.
            (stated, given) => Ok(stated.or(given.clone())),
        }
    }

    fn read_in(
        &self,
        date: &str,
        clock: Option<&str>,
        zone: Result<Option<&TimeZone>, &str>,
    ) -> Result<Option<Stamp>, String> {
        if ![Some(date), clock]
            .into_iter()
            .flatten()
            .all(|cell| cell.bytes().any(|byte| byte.is_ascii_digit()))
        {
            return Ok(None);
        }
        let refuse =
            |why: &str| format!("the time `{}` {why}", [date, clock.unwrap_or_default()].join(" ").trim());
        if let Some(unit) = self.format.unit {
            // A spreadsheet may store the day as a number, and the time of day as text.
            let on_clock = clock.filter(|_| matches!(unit, TimeUnit::Excel)).and_then(share_of_day);
            let mut count = on_clock.unwrap_or(0.0);
            for cell in [Some(date), clock.filter(|_| on_clock.is_none())].into_iter().flatten() {
                let Some((number, "")) = self.numbers.read(cell)? else {
                    return Err(refuse("is not a number; for dates, remove `unit` from the source's `time`"));
                };
                count += number;
            }
            let zone = if matches!(unit, TimeUnit::Excel) { zone.map_err(refuse)? } else { None };
            let stamp = Self::counted(count, unit, zone);
            return stamp
                .map(Some)
                .ok_or_else(|| refuse("is out of range; check the `unit` of the source's `time`"));
        }
        let parts = match clock {
            // A spreadsheet adds midnight to a date.
            Some(clock) => DateParts::parse(&[without_midnight(date), clock].join(" "))
                .filter(|both| both.clock.is_some()),
            None => DateParts::parse(date),
        };
        let as_number = "is a number; add `unit: s`, `ms`, `us`, or `excel` for a spreadsheet's days, to the source's `time`";
        let is_bare_number =
            || date.bytes().all(|byte| b"0123456789.,eE+".contains(&byte)) && is_number(date);
        let Some(parts) = parts else {
            return Err(refuse(if is_bare_number() {
                as_number
            } else {
                "is not a date; write it as 2026-03-01 12:00:00"
            }));
        };
        let order = self.order_of(&parts).ok_or_else(|| {
            refuse("may have the day or the month first; add `order: dmy` or `order: mdy` to the source's `time`")
        })?;
        let stamp = match parts.civil(order) {
            Some(civil) => Self::stamp(civil, &parts, zone).map_err(refuse)?,
            None => None,
        };
        let invalid = "is no valid date; correct it, or set the `order` of the source's `time`";
        stamp.map(Some).ok_or_else(|| refuse(if is_bare_number() { as_number } else { invalid }))
    }

    /// The instant `count` units after the unit's epoch. A Unix time must be before the year 3000.
    fn counted(count: f64, unit: TimeUnit, zone: Option<&TimeZone>) -> Option<Stamp> {
        let millis = match unit {
            TimeUnit::S => count * 1e3,
            TimeUnit::Ms => count,
            TimeUnit::Us => count / 1e3,
            TimeUnit::Ns => count / 1e6,
            TimeUnit::Excel => {
                let seconds = ((count - 25_569.0) * 86_400.0).round() as i64;
                let civil = Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
                return Stamp::on_clock(civil, zone);
            }
        };
        (millis.abs() < 3.25e13).then(|| Stamp::exactly(Time(millis.round() as i64)))
    }

    /// What a date states of its own zone comes first. The source's zone only picks among the meanings of an
    /// abbreviation, and may be an hour off, since not every clock keeps summer time.
    fn stamp<'z>(
        civil: DateTime,
        parts: &DateParts,
        zone: Result<Option<&TimeZone>, &'z str>,
    ) -> Result<Option<Stamp>, &'z str> {
        let at = |offset: Offset| Some(Stamp::exactly(offset.to_timestamp(civil).ok()?.into()));
        if let Some(offset) = parts.offset {
            return Ok(at(offset));
        }
        match (parts.abbreviated, zone?) {
            (Some(&[minutes]), None) => Ok(zones::offset(minutes).and_then(at)),
            (Some(_), None) => Err(
                "names its zone by an abbreviation; add a `zone`, such as America/Chicago, to the source's `time`",
            ),
            (None | Some([]), zone) => Ok(Stamp::on_clock(civil, zone)),
            (Some(meanings), Some(zone)) => {
                let Some(by_zone) = Stamp::on_clock(civil, Some(zone)) else { return Ok(None) };
                let distance = |stamp: &Stamp| (stamp.time - by_zone.time).0.abs();
                let stamps = meanings.iter().filter_map(|&minutes| at(zones::offset(minutes)?));
                let nearest =
                    stamps.min_by_key(distance).filter(|stamp| distance(stamp) <= Span::minutes(60).0);
                nearest.map(Some).ok_or("is in another zone than the source's; correct or remove its `zone`")
            }
        }
    }

    fn order_of(&self, parts: &DateParts) -> Option<DateOrder> {
        if !parts.needs_order() {
            return Some(self.format.order.unwrap_or(DateOrder::Dmy));
        }
        *self.order.get_or_init(|| {
            let mut order = None;
            // A read error is ignored here, because the main pass over the file reports it.
            _ = self.table.scan_columns(&self.columns, |cells| {
                order = cells.filter_map(DateParts::parse).find_map(|date| date.implied_order());
                order.is_none()
            });
            order
        })
    }
}

/// The last time that was parsed. The long layout repeats each time for every point, and a fast meter's times
/// mostly differ from the last in their seconds alone.
#[derive(Default)]
pub(super) struct LastTime {
    date: String,
    clock: String,
    stamp: Option<Stamp>,
    /// The last cell of a column of zones, and the zone that it stands for.
    zone: Option<(String, Result<Option<TimeZone>, String>)>,
}

impl LastTime {
    /// Sets the zone of the next times, from a cell of the column with this `name`.
    pub fn set_zone(&mut self, times: &TimeReader, name: &str, cell: &str) {
        if self.zone.as_ref().is_none_or(|last| last.0 != cell) {
            *self = Self { zone: Some((cell.into(), times.zone_of_row(name, cell))), ..Self::default() };
        }
    }

    #[inline]
    pub fn read(
        &mut self,
        times: &TimeReader,
        date: &str,
        clock: Option<&str>,
    ) -> Result<Option<Stamp>, String> {
        if date == self.date && clock.is_none_or(|clock| clock == self.clock) {
            return Ok(self.stamp);
        }
        if let (Some(stamp), None, Some(last), Some(next)) =
            (self.stamp, clock, split_seconds(&self.date), split_seconds(date))
            && last.0 == next.0
            && date.len() == self.date.len()
        {
            let later = |time| time + Span::seconds(next.1 - last.1);
            return Ok(Some(Stamp { time: later(stamp.time), again: stamp.again.map(later), ..stamp }));
        }
        let zone = self.zone.as_ref().map_or(&times.zone, |last| &last.1);
        self.stamp = times.read_in(date, clock, zone.as_ref().map(Option::as_ref).map_err(String::as_str))?;
        date.clone_into(&mut self.date);
        clock.unwrap_or_default().clone_into(&mut self.clock);
        Ok(self.stamp)
    }
}

/// Splits a date of ten characters and a time such as `12:00:05` or `12:00:05Z` into the minute and the seconds.
#[inline]
fn split_seconds(cell: &str) -> Option<(&[u8; 17], i64)> {
    let (minute, seconds) = cell.as_bytes().split_first_chunk::<17>()?;
    match (minute, seconds.strip_suffix(b"Z").unwrap_or(seconds)) {
        ([.., b' ' | b'T', _, _, b':', _, _, b':'], &[tens @ b'0'..=b'5', ones @ b'0'..=b'9']) => {
            Some((minute, i64::from((tens - b'0') * 10 + (ones - b'0'))))
        }
        _ => None,
    }
}

fn share_of_day(clock: &str) -> Option<f64> {
    let (hour, minute, second, _) =
        DateParts::parse(&format!("2000-01-01 {clock}")).filter(|_| clock.contains(':'))?.clock?;
    Some((f64::from(hour) + f64::from(minute) / 60.0 + f64::from(second) / 3600.0) / 24.0)
}

fn without_midnight(date: &str) -> &str {
    let midnights = [" 00:00:00", "T00:00:00", " 00:00", " 0:00", " 12:00:00 AM"];
    midnights.iter().find_map(|midnight| date.strip_suffix(midnight)).unwrap_or(date)
}
