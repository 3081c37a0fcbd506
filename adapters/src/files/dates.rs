//! Parses the date formats found in exports. A large file has a date on every row, so nothing here allocates.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::Deserialize;

use super::zones;

/// In English, German, Dutch, French, Spanish, Italian and Portuguese. Accented letters are left out, as they
/// are from the word that is looked up.
const MONTHS: [&[&str]; 12] = [
    &["january", "januari", "jnner", "janvier", "enero", "gennaio", "janeiro"],
    &["february", "februari", "fvrier", "febrero", "febbraio", "fevereiro"],
    &["march", "mrz", "maart", "mrt", "mars", "marzo", "maro"],
    &["april", "avril", "abril", "aprile"],
    &["may", "mai", "mei", "mayo", "maggio", "maio"],
    &["june", "juni", "juin", "junio", "giugno", "junho"],
    &["july", "juli", "juillet", "julio", "luglio", "julho"],
    &["august", "augustus", "aot", "agosto"],
    &["september", "septembre", "septiembre", "settembre", "setembro"],
    &["october", "oktober", "octobre", "octubre", "ottobre", "outubro"],
    &["november", "novembre", "noviembre", "novembro"],
    &["december", "dezember", "dcembre", "diciembre", "dicembre", "dezembro"],
];
/// The words for before and after noon in Chinese, Japanese and Korean, which precede the time.
const HALVES_OF_DAY: [(&str, i8); 6] =
    [("上午", 0), ("午前", 0), ("오전", 0), ("下午", 12), ("午後", 12), ("오후", 12)];
const IGNORED_WORDS: [&str; 15] = [
    "t",
    "de",
    "uhr",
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
    /// If the date abbreviates its zone, the offsets in minutes that are known to be abbreviated so.
    pub abbreviated: Option<&'static [i16]>,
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

    /// Letters, which may have accents or have lost them.
    fn word(&mut self) -> &'a [u8] {
        let start = self.0;
        loop {
            self.run(u8::is_ascii_alphabetic);
            if let [0xc3, _, rest @ ..] | [0xef, 0xbf, 0xbd, rest @ ..] = self.0 {
                self.0 = rest;
            } else {
                return &start[..start.len() - self.0.len()];
            }
        }
    }

    /// Skips `AM`, `a.m.` or `a. m.`, or the like with another first letter.
    fn skip_half_of_day(&mut self, letter: &str) -> bool {
        let mut rest = Rest(self.0);
        if !rest.skip(letter) {
            return false;
        }
        if rest.skip(".") {
            rest.skip_spaces();
        }
        let is_found = rest.skip("m");
        self.0 = if is_found { rest.0 } else { self.0 };
        is_found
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
    #[inline]
    pub fn parse(cell: &str) -> Option<Self> {
        Self::parse_usual(cell.as_bytes()).or_else(|| Self::parse_any(cell))
    }

    fn parse_any(cell: &str) -> Option<Self> {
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
                month = parts.read_word(rest.word())?.or(month);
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
        if let Some((hour, ..)) = parts.clock.as_mut().filter(|_| !cell.is_ascii()) {
            *hour = HALVES_OF_DAY
                .iter()
                .find(|half| cell.contains(half.0))
                .map_or(*hour, |half| *hour % 12 + half.1);
        }
        Some(parts)
    }

    /// Reads `2026-03-01 12:00:00`, with or without `T` and `Z`. Most large files have this form.
    #[inline]
    fn parse_usual(cell: &[u8]) -> Option<Self> {
        let (
            [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _],
            zone @ ([] | [b'Z']),
        ) = cell.split_first_chunk::<19>()?
        else {
            return None;
        };
        let pair = |at: usize| {
            let (tens, ones) = (cell[at].wrapping_sub(b'0'), cell[at + 1].wrapping_sub(b'0'));
            (tens < 10 && ones < 10).then(|| (tens * 10 + ones) as i8)
        };
        Some(Self {
            numbers: [i16::from(pair(0)?) * 100 + i16::from(pair(2)?), pair(5)?.into(), pair(8)?.into()],
            order: Some(DateOrder::Ymd),
            clock: Some((pair(11)?, pair(14)?, pair(17)?, 0)),
            offset: (!zone.is_empty()).then_some(Offset::UTC),
            ..Self::default()
        })
    }

    /// Returns the month that a word names, if any. The outer `None` means that the word cannot be part of a
    /// date.
    fn read_word(&mut self, word: &[u8]) -> Option<Option<i16>> {
        let letters = word.iter().filter(|byte| byte.is_ascii()).map(u8::to_ascii_lowercase);
        let length = letters.clone().count();
        let abbreviates = |name: &&str| {
            (word.len() >= 3 || word.len() == name.len()) && letters.clone().eq(name.bytes().take(length))
        };
        if length == word.len() && IGNORED_WORDS.iter().any(abbreviates) {
            return Some(None);
        }
        let mut months = (1..).zip(MONTHS).filter(|month| month.1.iter().any(abbreviates));
        if let Some((month, _)) = months.next() {
            return months.next().is_none().then_some(Some(month));
        }
        if ["utc", "gmt"].iter().any(abbreviates) {
            self.offset = self.offset.or(Some(Offset::UTC));
            return Some(None);
        }
        self.abbreviated = Some(zones::offsets_of(word));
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
        let is_morning = rest.skip_half_of_day("a");
        if is_morning || rest.skip_half_of_day("p") {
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
