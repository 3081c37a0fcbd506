//! Numbers as spreadsheets write them.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use unstrand_model::units::Unit;

use super::table::{Separator, Table};

/// After this many numbers such as `1.234` in a file without semicolons, the point is taken as the decimal
/// mark.
const ENOUGH_POINTS: usize = 100_000;
/// This many rows are searched for the decimal mark in any case, to see whether a file has both.
const MIN_ROWS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub(super) enum Decimal {
    #[serde(rename = "point", alias = ".")]
    Point,
    #[serde(rename = "comma", alias = ",")]
    Comma,
}

/// What one cell shows of the file's decimal mark.
enum Clue {
    None,
    Is(Decimal),
    /// Like `1.234`: this mark may be a decimal one, or may group thousands.
    Either(Decimal),
}

impl Decimal {
    fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }

    fn mark(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    /// The cell's number, and any unit written after it.
    #[inline]
    pub fn read(self, cell: &str) -> Option<(f64, &str)> {
        match self.read_digits(cell) {
            Some((number, _)) => Some((number, "")),
            None => self.read_spelt(cell),
        }
    }

    /// Reads the few digits that most cells hold. The digits and the power of ten are both exact, so their
    /// quotient is the nearest number, as from `parse`. Also returns whether there is a decimal mark.
    #[inline]
    fn read_digits(self, cell: &str) -> Option<(f64, bool)> {
        const POWERS: [f64; 15] =
            [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
        if !(1..=POWERS.len()).contains(&cell.len()) {
            return None;
        }
        let (mut digits, mut decimals) = (0_i64, 0);
        for (place, byte) in cell.bytes().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
                _ if byte == self.mark() as u8 && decimals == 0 && place + 1 < cell.len() => {
                    decimals = cell.len() - place - 1
                }
                _ => return None,
            }
        }
        Some(if decimals == 0 { (digits as f64, false) } else { (digits as f64 / POWERS[decimals], true) })
    }

    fn read_spelt(self, cell: &str) -> Option<(f64, &str)> {
        if self == Self::Point
            && let Ok(number) = cell.parse::<f64>()
        {
            return number.is_finite().then_some((number, ""));
        }
        if cell.starts_with(|c| ('０'..='９').contains(&c)) {
            return self
                .read(&cell.nfkc().collect::<String>())
                .filter(|read| read.1.is_empty())
                .map(|read| (read.0, ""));
        }
        let (number, unit) = split(cell)?;
        if let Some((number, _)) = self.read_digits(number) {
            return Some((number, unit));
        }
        let mut plain = String::with_capacity(number.len());
        plain.extend(number.chars().map(|c| match c {
            '−' => '-',
            c if c == self.mark() => '.',
            c if c.is_ascii_alphanumeric() || c == '-' || c == '+' => c,
            _ => '_',
        }));
        let mut separators =
            number.chars().zip(plain.chars()).filter(|pair| pair.1 == '_').map(|pair| pair.0);
        if separators.next().is_some_and(|first| separators.all(|other| other == first)) && is_grouped(&plain)
        {
            plain.retain(|c| c != '_');
        }
        Some((plain.parse().ok().filter(|number: &f64| number.is_finite())?, unit))
    }
}

/// Whether every `_` is a valid group separator in the integer part, for thousands or for lakhs and crores.
fn is_grouped(number: &str) -> bool {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let Some((first, rest)) = whole.trim_start_matches(['-', '+']).split_once('_') else { return false };
    let mut groups = rest.rsplit('_').map(str::len);
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.next() == Some(3)
        && groups.all(|digits| digits == 2 || digits == 3)
        && !fraction.contains('_')
}

/// The part of a cell that could be a number, and what follows it.
fn split(cell: &str) -> Option<(&str, &str)> {
    let unsigned = cell.strip_prefix(['-', '+', '−']).unwrap_or(cell);
    let is_part = |c: char| c.is_ascii_digit() || c.is_whitespace() || matches!(c, '.' | ',' | '\'' | '’');
    let digits = &unsigned[..unsigned.find(|c| !is_part(c)).unwrap_or(unsigned.len())];
    let rest = &unsigned[digits.rfind(|c: char| c.is_ascii_digit())? + 1..];
    let rest = rest.strip_prefix('.').unwrap_or(rest);
    let exponent = rest.strip_prefix(['e', 'E']).map(|power| power.strip_prefix(['-', '+']).unwrap_or(power));
    let rest = match exponent.filter(|power| power.starts_with(|c: char| c.is_ascii_digit())) {
        Some(power) => power.trim_start_matches(|c: char| c.is_ascii_digit()),
        None => rest,
    };
    Some((&cell[..cell.len() - rest.len()], rest.trim()))
}

fn clue(cell: &str) -> Clue {
    let Some(mark) = cell.bytes().rfind(|byte| matches!(byte, b'.' | b',')) else { return Clue::None };
    let decimal = if mark == b'.' { Decimal::Point } else { Decimal::Comma };
    match (decimal.read(cell), decimal.other().read(cell)) {
        (Some(_), Some(_)) => Clue::Either(decimal),
        (Some(_), None) => Clue::Is(decimal),
        (None, Some(_)) => Clue::Is(decimal.other()),
        (None, None) => Clue::None,
    }
}

/// Reads the numbers in some columns of a file, and infers the decimal mark from any row that shows it.
pub(super) struct NumberReader<'a> {
    table: &'a Table,
    columns: Vec<usize>,
    /// Set when a cell first needs it. `None` if the file shows neither mark, or both.
    decimal: OnceLock<Option<Decimal>>,
}

impl<'a> NumberReader<'a> {
    pub fn new(table: &'a Table, mut columns: Vec<usize>, decimal: Option<Decimal>) -> Self {
        columns.sort_unstable();
        columns.dedup();
        Self { table, columns, decimal: if decimal.is_some() { decimal.into() } else { OnceLock::new() } }
    }

    /// The cell's number and unit, if it holds a number. Fails if the decimal mark is ambiguous.
    #[inline]
    pub fn read<'c>(&self, cell: &'c str) -> Result<Option<(f64, &'c str)>, String> {
        let decimal = match self.decimal.get() {
            Some(&Some(decimal)) => decimal,
            _ => self.decimal_for(cell)?,
        };
        Ok(decimal.read(cell))
    }

    /// The number in a cell that is not blank, or NaN for text such as `N/A`. A number that is written with
    /// another unit than `unit` is converted to that, unless the site file scales it, perhaps for that reason.
    #[inline]
    pub fn read_in(
        &self,
        cell: &str,
        unit: Unit,
        is_scaled: bool,
        last_unit: &mut LastUnit,
    ) -> Result<f64, String> {
        let decimal = self.decimal.get().copied().flatten();
        match decimal.unwrap_or(Decimal::Point).read_digits(cell) {
            Some((number, has_mark)) if decimal.is_some() || !has_mark => Ok(number),
            _ => self.convert(cell, unit, is_scaled, last_unit),
        }
    }

    fn convert(
        &self,
        cell: &str,
        unit: Unit,
        is_scaled: bool,
        last_unit: &mut LastUnit,
    ) -> Result<f64, String> {
        match self.read(cell)? {
            Some((number, "")) => Ok(number),
            Some((number, written)) => match last_unit.parse(written) {
                Some(written) if written == unit => Ok(number),
                Some(_) if is_scaled => Err(format!(
                    "`{cell}` is not in the unit that its point is read in; correct that, or remove the point's `scale` and `offset`"
                )),
                Some(written) if written.dimension == unit.dimension => {
                    Ok(unit.express(written.to_base(number)))
                }
                Some(written) => Err(format!(
                    "`{cell}` is a {}, but its point is read as a {}; check the column and the point's `unit`",
                    written.dimension.name(),
                    unit.dimension.name()
                )),
                None => Ok(f64::NAN),
            },
            None => Ok(f64::NAN),
        }
    }

    fn decimal_for(&self, cell: &str) -> Result<Decimal, String> {
        let of_file = || *self.decimal.get_or_init(|| self.look_ahead());
        match clue(cell) {
            Clue::None => Ok(Decimal::Point),
            Clue::Is(decimal) => Ok(of_file().unwrap_or(decimal)),
            Clue::Either(_) => of_file().ok_or_else(|| {
                format!("`{cell}` may have a decimal mark or a thousands separator; add `decimal: point` or `decimal: comma` to the source")
            }),
        }
    }

    fn look_ahead(&self) -> Option<Decimal> {
        // A point is assumed to group thousands only in files that are separated by semicolons.
        let mut presumed = (self.table.header.separator != Separator::Quoted(b';')).then_some(Decimal::Point);
        let (mut known, mut is_mixed, mut points, mut rows) = (None, false, 0, 0);
        // A read error is ignored here, because the main pass over the file reports it.
        _ = self.table.scan_columns(&self.columns, |cells| {
            for cell in cells {
                match clue(cell) {
                    Clue::Is(decimal) => is_mixed |= *known.get_or_insert(decimal) != decimal,
                    Clue::Either(Decimal::Comma) => presumed = None,
                    Clue::Either(Decimal::Point) => points += 1,
                    Clue::None => {}
                }
            }
            rows += 1;
            rows < MIN_ROWS || (known.is_none() && (presumed.is_none() || points < ENOUGH_POINTS))
        });
        known.or(presumed).filter(|_| !is_mixed)
    }
}

/// The last unit seen in a column's cells, kept so that it need not be parsed again.
#[derive(Clone, Default)]
pub(super) struct LastUnit(String, Option<Unit>);

impl LastUnit {
    fn parse(&mut self, text: &str) -> Option<Unit> {
        if self.0 != text {
            *self = Self(text.into(), text.parse().ok());
        }
        self.1
    }
}

/// The number that a cell begins with, under whichever decimal mark fits, and any unit after it.
pub(super) fn read_either(cell: &str) -> Option<(f64, &str)> {
    Decimal::Point.read(cell).or_else(|| Decimal::Comma.read(cell))
}

pub(super) fn is_number(cell: &str) -> bool {
    read_either(cell).is_some()
}

/// Parses a cell that holds a boolean.
pub(super) fn flag(cell: &str) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
    if is_any(&["not active", "false", "no", "n", "off", "0"]) {
        return Some(false);
    }
    is_any(&["active", "true", "yes", "y", "on", "1"]).then_some(true)
}
