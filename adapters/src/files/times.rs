//! Converts time cells to instants, handling units, time zones and daylight-saving changes.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::time::Time;
use unstrand_model::yaml::{Scalars, any_case};

use super::dates::{DateOrder, DateParts};
use super::numbers::{Decimal, NumberReader, is_number};
use super::table::{Row, Table};
use super::warnings::WarningKind;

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
    order: Option<DateOrder>,
    has_looked_ahead: bool,
    /// Caches the last date, time of day and result, since the long layout repeats each time for every point.
    last: (String, String, Option<Stamp>),
}

impl<'a> TimeReader<'a> {
    pub fn new(
        format: &'a TimeFormat,
        table: &'a Table,
        columns: Vec<usize>,
        decimal: Option<Decimal>,
    ) -> Self {
        let numbers = NumberReader::new(table, columns.clone(), decimal);
        Self {
            format,
            table,
            columns,
            numbers,
            order: format.order,
            has_looked_ahead: false,
            last: Default::default(),
        }
    }

    /// Reads a time from one column, or from a date column and a time-of-day column. `None` if a cell has no
    /// digit.
    #[inline]
    pub fn read(
        &mut self,
        row: &Row,
        column: usize,
        clock_column: Option<usize>,
    ) -> Result<Option<Stamp>, String> {
        let (date, clock) = (row.cell(column), clock_column.map(|column| row.cell(column)));
        if date != self.last.0 || clock.is_some_and(|clock| clock != self.last.1) {
            let stamp = self.parse(date, clock)?;
            date.clone_into(&mut self.last.0);
            clock.unwrap_or_default().clone_into(&mut self.last.1);
            self.last.2 = stamp;
        }
        Ok(self.last.2)
    }

    fn parse(&mut self, date: &str, clock: Option<&str>) -> Result<Option<Stamp>, String> {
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
            let stamp = self.counted(count, unit);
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
        if parts.has_unknown_zone && self.format.zone.is_none() {
            return Err(refuse(
                "names its zone by an abbreviation; add a `zone`, such as Europe/Berlin, to the source's `time`",
            ));
        }
        let order = self.order_of(&parts).ok_or_else(|| {
            refuse("may have the day or the month first; add `order: dmy` or `order: mdy` to the source's `time`")
        })?;
        let stamp = parts.civil(order).and_then(|civil| match parts.offset {
            Some(offset) => Some(Stamp::exactly(offset.to_timestamp(civil).ok()?.into())),
            None => Stamp::on_clock(civil, self.format.zone.as_ref()),
        });
        let invalid = "is no valid date; correct it, or set the `order` of the source's `time`";
        stamp.map(Some).ok_or_else(|| refuse(if is_bare_number() { as_number } else { invalid }))
    }

    /// The instant `count` units after the unit's epoch. A Unix time must be before the year 3000.
    fn counted(&self, count: f64, unit: TimeUnit) -> Option<Stamp> {
        let millis = match unit {
            TimeUnit::S => count * 1e3,
            TimeUnit::Ms => count,
            TimeUnit::Us => count / 1e3,
            TimeUnit::Ns => count / 1e6,
            TimeUnit::Excel => {
                let seconds = ((count - 25_569.0) * 86_400.0).round() as i64;
                let civil = Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
                return Stamp::on_clock(civil, self.format.zone.as_ref());
            }
        };
        (millis.abs() < 3.25e13).then(|| Stamp::exactly(Time(millis.round() as i64)))
    }

    fn order_of(&mut self, parts: &DateParts) -> Option<DateOrder> {
        if !parts.needs_order() {
            return Some(self.order.unwrap_or(DateOrder::Dmy));
        }
        if self.order.is_none() && !std::mem::replace(&mut self.has_looked_ahead, true) {
            // A read error is ignored here, because the main pass over the file reports it.
            _ = self.table.scan(|row| {
                let mut dates = self.columns.iter().filter_map(|&column| DateParts::parse(row.cell(column)));
                self.order = dates.find_map(|date| date.implied_order());
                Ok(self.order.is_none())
            });
        }
        self.order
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
