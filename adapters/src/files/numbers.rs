//! Numbers as spreadsheets write them.

use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use super::table::Table;

/// After this many numbers such as `1.234` in a file without semicolons, the point is taken as the decimal
/// mark.
const ENOUGH_POINTS: usize = 100_000;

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
        if self == Self::Point
            && let Ok(number) = cell.parse::<f64>()
        {
            return number.is_finite().then_some((number, ""));
        }
        self.read_spelt(cell)
    }

    fn read_spelt(self, cell: &str) -> Option<(f64, &str)> {
        if cell.starts_with(|c| ('０'..='９').contains(&c)) {
            return self
                .read(&cell.nfkc().collect::<String>())
                .filter(|read| read.1.is_empty())
                .map(|read| (read.0, ""));
        }
        let (number, unit) = split(cell)?;
        let mut plain = String::with_capacity(number.len());
        plain.extend(number.chars().map(|c| match c {
            '−' => '-',
            c if c == self.mark() => '.',
            c if c.is_ascii_alphanumeric() || c == '-' || c == '+' => c,
            _ => '_',
        }));
        if is_grouped(&plain) {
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
    decimal: Option<Decimal>,
    /// Whether the whole file was searched without determining the decimal mark.
    is_undecidable: bool,
}

impl<'a> NumberReader<'a> {
    pub fn new(table: &'a Table, mut columns: Vec<usize>, decimal: Option<Decimal>) -> Self {
        columns.sort_unstable();
        columns.dedup();
        Self { table, columns, decimal, is_undecidable: false }
    }

    /// The cell's number and unit, if it holds a number. Fails if the decimal mark is ambiguous.
    #[inline]
    pub fn read<'c>(&mut self, cell: &'c str) -> Result<Option<(f64, &'c str)>, String> {
        if self.decimal.is_none() {
            self.decimal = match clue(cell) {
                Clue::None => None,
                Clue::Is(decimal) => Some(decimal),
                Clue::Either(mark) => Some(self.look_ahead(mark).ok_or_else(|| {
                    format!("`{cell}` may have a decimal mark or a thousands separator; add `decimal: point` or `decimal: comma` to the source")
                })?),
            };
        }
        Ok(self.decimal.unwrap_or(Decimal::Point).read(cell))
    }

    fn look_ahead(&mut self, mark: Decimal) -> Option<Decimal> {
        if self.is_undecidable {
            return None;
        }
        // A point is assumed to group thousands only in files that are separated by semicolons.
        let mut presumed = (mark == Decimal::Point && self.table.separator != b';').then_some(mark);
        let (mut known, mut points) = (None, 0);
        // A read error is ignored here, because the main pass over the file reports it.
        _ = self.table.scan(|row| {
            for &column in &self.columns {
                match clue(row.cell(column)) {
                    Clue::Is(decimal) => known = known.or(Some(decimal)),
                    Clue::Either(Decimal::Comma) => presumed = None,
                    Clue::Either(Decimal::Point) => points += 1,
                    Clue::None => {}
                }
            }
            Ok(known.is_none() && (presumed.is_none() || points < ENOUGH_POINTS))
        });
        self.is_undecidable = known.or(presumed).is_none();
        known.or(presumed)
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
