//! Parses the date formats found in exports. A large file has a date on every row, so nothing here allocates.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::Deserialize;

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
    "t",
    "at",
    "st",
    "nd",
    "rd",
    "th",
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// The fields of a date, before the order of day, month and year is known.
#[derive(Default)]
pub(super) struct DateParts {
    numbers: [i16; 3],
    /// The order, if the format itself determines it.
    order: Option<DateOrder>,
    is_dotted: bool,
    /// Hour, minute, second and nanosecond.
    pub clock: Option<(i8, i8, i8, i32)>,
    pub offset: Option<Offset>,
    /// Whether the date has an ambiguous zone abbreviation, such as CST.
    pub has_unknown_zone: bool,
}

/// The part of a text that has not been parsed yet.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    fn run(&mut self, is_part: impl Fn(&u8) -> bool) -> &'a [u8] {
        let length = self.0.iter().position(|byte| !is_part(byte)).unwrap_or(self.0.len());
        let run;
        (run, self.0) = self.0.split_at(length);
        run
    }

    fn skip(&mut self, text: &str) -> bool {
        let is_next = self.0.get(..text.len()).is_some_and(|next| next.eq_ignore_ascii_case(text.as_bytes()));
        self.0 = &self.0[if is_next { text.len() } else { 0 }..];
        is_next
    }

    /// The digits after `mark`, if both come next.
    fn digits_after(&mut self, mark: u8) -> Option<&'a [u8]> {
        let [first, digit, ..] = self.0 else { return None };
        (*first == mark && digit.is_ascii_digit()).then(|| {
            self.0 = &self.0[1..];
            self.run(u8::is_ascii_digit)
        })
    }

    /// Spreadsheets put a narrow no-break space before AM and PM.
    fn skip_spaces(&mut self) {
        while self.skip(" ") || self.skip("\u{202f}") || self.skip("\u{a0}") {}
    }
}

fn number(digits: &[u8]) -> Option<i16> {
    (digits.len() <= 4).then(|| digits.iter().fold(0, |sum, digit| sum * 10 + i16::from(digit - b'0')))
}

fn small(digits: &[u8]) -> Option<i8> {
    number(digits)?.try_into().ok()
}

impl DateParts {
    pub fn parse(cell: &str) -> Option<Self> {
        let (mut parts, mut rest) = (Self::default(), Rest(cell.as_bytes()));
        let (mut numbers, mut count, mut month): ([&[u8]; 3], _, _) = ([&[]; 3], 0, None);
        while let Some(&first) = rest.0.first() {
            if first.is_ascii_digit() {
                let digits = rest.run(u8::is_ascii_digit);
                if parts.clock.is_none() && (count == 3 || (digits.len() <= 2 && rest.0.starts_with(b":"))) {
                    parts.read_clock(digits, &mut rest)?;
                } else if count == 0 && matches!(digits.len(), 8 | 12 | 14) {
                    (numbers, count) = ([&digits[..4], &digits[4..6], &digits[6..8]], 3);
                    if digits.len() > 8 {
                        parts.read_clock(&digits[8..], &mut rest)?;
                    }
                } else {
                    *numbers.get_mut(count)? = digits;
                    parts.is_dotted |= count == 0 && rest.0.starts_with(b".");
                    count += 1;
                }
            } else if first.is_ascii_alphabetic() {
                month = parts.read_word(rest.run(u8::is_ascii_alphabetic))?.or(month);
            } else if first == b'[' && parts.offset.is_some() {
                // A zone's name adds nothing to the offset before it.
                break;
            } else {
                rest.0 = &rest.0[1..];
            }
        }
        (parts.numbers, parts.order) = match (&numbers[..count], month) {
            (&[year, day], Some(month)) if year.len() == 4 => {
                ([number(year)?, month, number(day)?], Some(DateOrder::Ymd))
            }
            (&[day, year], Some(month)) => ([number(year)?, month, number(day)?], Some(DateOrder::Ymd)),
            (&[a, b, c], None) => {
                ([number(a)?, number(b)?, number(c)?], (a.len() == 4).then_some(DateOrder::Ymd))
            }
            _ => return None,
        };
        Some(parts)
    }

    /// Returns the month that a word names, if any. The outer `None` means that the word cannot be part of a
    /// date.
    fn read_word(&mut self, word: &[u8]) -> Option<Option<i16>> {
        let abbreviates = |name: &&str| {
            (word.len() >= 3 || word.len() == name.len())
                && name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        if IGNORED_WORDS.iter().any(abbreviates) {
            return Some(None);
        }
        if let Some(index) = MONTHS.iter().position(abbreviates) {
            return Some(Some(index as i16 + 1));
        }
        if ["utc", "gmt"].iter().any(abbreviates) {
            self.offset = self.offset.or(Some(Offset::UTC));
            return Some(None);
        }
        self.has_unknown_zone = self.offset.is_none();
        (word.len() <= 5 && word.iter().all(u8::is_ascii_uppercase)).then_some(None)
    }

    /// Parses a time of day. `first` is the hour, or a whole compact time such as 1205 or 120500.
    fn read_clock(&mut self, first: &[u8], rest: &mut Rest) -> Option<()> {
        let (hour, minute, second) = match first.len() {
            4 | 6 => (&first[..2], Some(&first[2..4]), Some(&first[4..])),
            _ => {
                let mark = if rest.0.starts_with(b".") { b'.' } else { b':' };
                (first, rest.digits_after(mark).filter(|minute| minute.len() == 2), rest.digits_after(mark))
            }
        };
        let fraction = second.and_then(|_| rest.digits_after(b'.').or_else(|| rest.digits_after(b',')));
        let nanos = fraction.map_or(0, |digits| {
            (0..9)
                .fold(0, |sum, place| sum * 10 + digits.get(place).map_or(0, |digit| i32::from(digit - b'0')))
        });
        let mut hour = small(hour)?;
        rest.skip_spaces();
        let is_morning = rest.skip("am") || rest.skip("a.m");
        if is_morning || rest.skip("pm") || rest.skip("p.m") {
            hour = hour % 12 + if is_morning { 0 } else { 12 };
            rest.skip(".");
            rest.skip_spaces();
        } else {
            minute?;
        }
        self.clock =
            Some((hour, small(minute.unwrap_or_default())?, small(second.unwrap_or_default())?, nanos));
        if rest.skip("z") || rest.skip("utc") || rest.skip("gmt") {
            self.offset = Some(Offset::UTC);
        }
        let sign = if rest.0.starts_with(b"-") { -1 } else { 1 };
        if let Some(digits) = rest.digits_after(b'+').or_else(|| rest.digits_after(b'-')) {
            let (hours, minutes) = match digits.len() {
                3 | 4 => digits.split_at(digits.len() - 2),
                _ => (digits, rest.digits_after(b':').unwrap_or_default()),
            };
            let seconds = i32::from(number(hours)?) * 3600 + i32::from(number(minutes)?) * 60;
            self.offset = Some(Offset::from_seconds(sign * seconds).ok()?);
        }
        Some(())
    }

    /// The order of day and month that this date implies for its whole file.
    pub fn implied_order(&self) -> Option<DateOrder> {
        match self.numbers {
            _ if self.order.is_some() => None,
            [13..=31, ..] => Some(DateOrder::Dmy),
            [_, 13..=31, _] => Some(DateOrder::Mdy),
            // Nobody writes the month first with dots.
            _ => self.is_dotted.then_some(DateOrder::Dmy),
        }
    }

    /// Whether the date changes if day and month are swapped.
    pub fn needs_order(&self) -> bool {
        self.order.is_none() && self.numbers[0] != self.numbers[1]
    }

    pub fn civil(&self, order: DateOrder) -> Option<DateTime> {
        let [a, b, c] = self.numbers;
        let (year, month, day) = match self.order.unwrap_or(order) {
            DateOrder::Dmy => (c, b, a),
            DateOrder::Mdy => (c, a, b),
            DateOrder::Ymd => (a, b, c),
        };
        let year = if year < 100 { 2000 + year } else { year };
        let (hour, minute, second, nanos) = self.clock.unwrap_or_default();
        let (month, day) = (month.try_into().ok()?, day.try_into().ok()?);
        // Some building systems call midnight 24:00.
        match hour {
            24 => DateTime::new(year, month, day, 0, minute, second, nanos).ok()?.tomorrow().ok(),
            _ => DateTime::new(year, month, day, hour, minute, second, nanos).ok(),
        }
    }
}
