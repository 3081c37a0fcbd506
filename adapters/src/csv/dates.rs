//! Dates and times as exports spell them.

use std::sync::LazyLock;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use serde::Deserialize;
use unstrand_controller::pattern;
use unstrand_controller::time::Time;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const IGNORED_WORDS: [&str; 13] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
    "t",
    "at",
    "st",
    "nd",
    "rd",
    "th",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
    /// A spreadsheet's days since 1899-12-30, on the local clock.
    Excel,
}

impl TimeUnit {
    /// The moment that lies `count` of this unit after 1970, if that is before the year 3000.
    pub fn time(self, count: f64, zone: &TimeZone) -> Option<Time> {
        let millis = match self {
            Self::S => count * 1e3,
            Self::Ms => count,
            Self::Us => count / 1e3,
            Self::Ns => count / 1e6,
            Self::Excel => {
                let seconds = ((count - 25_569.0) * 86_400.0).round() as i64;
                let local = Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
                zone.to_timestamp(local).ok()?.as_millisecond() as f64
            }
        };
        (millis.abs() < 3.25e13).then(|| Time(millis.round() as i64))
    }
}

/// A date taken apart, before the order of its three numbers is known.
pub(super) struct Spelling {
    numbers: [i16; 3],
    /// The order, where the spelling itself settles it.
    order: Option<DateOrder>,
    /// Hour, minute, second and nanosecond.
    clock: (i8, i8, i8, i32),
    offset: Option<Offset>,
    /// Whether it names a zone, such as CST, that could be any of several.
    pub has_unknown_zone: bool,
}

impl Spelling {
    pub fn parse(cell: &str) -> Option<Self> {
        static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?i)([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]+))?)?\s*(?:([ap])\.?m\.?)?\s*(z\b|utc|gmt)?(?:([+-])([0-9]{1,2}):?([0-9]{2})?\b)?",
            )
        });
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9]+|\p{L}+"));

        let mut spelling =
            Self { numbers: [0; 3], order: None, clock: (0, 0, 0, 0), offset: None, has_unknown_zone: false };
        let date = match CLOCK.captures(cell) {
            Some(clock) => {
                spelling.read_clock(&clock)?;
                let whole = clock.get(0)?;
                format!("{} {}", &cell[..whole.start()], &cell[whole.end()..])
            }
            None => cell.into(),
        };
        let (mut numbers, mut month) = (Vec::new(), None);
        for token in TOKEN.find_iter(&date).map(|token| token.as_str()) {
            let word = token.to_lowercase();
            let abbreviates = |name: &&str| *name == word || (word.len() >= 3 && name.starts_with(&word));
            if token.len() == 8 && token.bytes().all(|byte| byte.is_ascii_digit()) {
                numbers.extend([&token[..4], &token[4..6], &token[6..]]);
            } else if token.starts_with(|c: char| c.is_ascii_digit()) {
                numbers.push(token);
            } else if let Some(index) = MONTHS.iter().position(abbreviates) {
                month = Some(index as i16 + 1);
            } else if !IGNORED_WORDS.iter().any(abbreviates) && !matches!(&*word, "utc" | "gmt") {
                (token.len() <= 5 && token.bytes().all(|byte| byte.is_ascii_uppercase())).then_some(())?;
                spelling.has_unknown_zone = spelling.offset.is_none();
            }
        }
        let number = |text: &str| text.parse::<i16>().ok();
        (spelling.numbers, spelling.order) = match (&numbers[..], month) {
            (&[year, day], Some(month)) if year.len() == 4 => {
                ([number(year)?, month, number(day)?], Some(DateOrder::Ymd))
            }
            (&[day, year], Some(month)) => ([number(year)?, month, number(day)?], Some(DateOrder::Ymd)),
            (&[a, b, c], None) => {
                ([number(a)?, number(b)?, number(c)?], (a.len() == 4).then_some(DateOrder::Ymd))
            }
            _ => return None,
        };
        Some(spelling)
    }

    fn read_clock(&mut self, clock: &regex::Captures) -> Option<()> {
        let part = |index| clock.get(index).map_or(Some(0), |part| part.as_str().parse::<i8>().ok());
        let nanos =
            clock.get(4).map_or(Some(0), |digits| format!("{:0<9.9}", digits.as_str()).parse().ok())?;
        let hour = match clock.get(5) {
            Some(half) => part(1)? % 12 + if half.as_str().eq_ignore_ascii_case("p") { 12 } else { 0 },
            None => part(1)?,
        };
        self.clock = (hour, part(2)?, part(3)?, nanos);
        if clock.get(6).or(clock.get(7)).is_some() {
            let sign = if clock.get(7).is_some_and(|sign| sign.as_str() == "-") { -1 } else { 1 };
            self.offset = Some(
                Offset::from_seconds(sign * (i32::from(part(8)?) * 3600 + i32::from(part(9)?) * 60)).ok()?,
            );
        }
        Some(())
    }

    /// The order that this date shows its whole file to have.
    pub fn implied_order(&self) -> Option<DateOrder> {
        match self.numbers {
            _ if self.order.is_some() => None,
            [13..=31, ..] => Some(DateOrder::Dmy),
            [_, 13..=31, _] => Some(DateOrder::Mdy),
            _ => None,
        }
    }

    /// Whether it is another day under another order.
    pub fn needs_order(&self) -> bool {
        self.order.is_none() && self.numbers[0] != self.numbers[1]
    }

    /// An hour that a clock change repeats is taken the second time once the rows have gone past the first.
    pub fn time(&self, order: DateOrder, zone: &TimeZone, previous: Option<Time>) -> Option<Time> {
        let [a, b, c] = self.numbers;
        let (year, month, day) = match self.order.unwrap_or(order) {
            DateOrder::Dmy => (c, b, a),
            DateOrder::Mdy => (c, a, b),
            DateOrder::Ymd => (a, b, c),
        };
        let (year, (hour, minute, second, nanos)) = (if year < 100 { 2000 + year } else { year }, self.clock);
        // Some building systems call midnight 24:00.
        let civil = DateTime::new(
            year,
            month.try_into().ok()?,
            day.try_into().ok()?,
            if hour == 24 { 0 } else { hour },
            minute,
            second,
            nanos,
        )
        .ok()?;
        let civil = if hour == 24 { civil.tomorrow().ok()? } else { civil };
        if let Some(offset) = self.offset {
            return Some(offset.to_timestamp(civil).ok()?.into());
        }
        let candidates = zone.to_ambiguous_timestamp(civil);
        let first: Time = candidates.compatible().ok()?.into();
        if previous.is_some_and(|previous| first <= previous) {
            Some(candidates.later().ok()?.into())
        } else {
            Some(first)
        }
    }
}
