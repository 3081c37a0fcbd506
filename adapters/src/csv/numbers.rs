//! Numbers as spreadsheets write them.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use unstrand_controller::pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) enum Decimal {
    #[serde(rename = "point", alias = ".")]
    Point,
    #[serde(rename = "comma", alias = ",")]
    Comma,
}

/// What one cell shows of the file's decimal mark.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Clue {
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
    pub fn read(self, cell: &str) -> Option<(f64, &str)> {
        static GROUPED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[-+]?[1-9]\d{0,2}(_\d{3})+(\.\d*)?$"));
        if let Some(number) = cell.parse::<f64>().ok().filter(|_| self == Self::Point) {
            return number.is_finite().then_some((number, ""));
        }
        let (number, unit) = split(cell)?;
        let plain: String = (number.chars())
            .map(|c| match c {
                '−' => '-',
                c if c == self.mark() => '.',
                c if c.is_ascii_alphanumeric() || c == '-' || c == '+' => c,
                _ => '_',
            })
            .collect();
        let plain = if GROUPED.is_match(&plain) { plain.replace('_', "") } else { plain };
        Some((plain.parse().ok().filter(|number: &f64| number.is_finite())?, unit))
    }
}

fn split(cell: &str) -> Option<(&str, &str)> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[-+−]?[0-9.,'’\s]*[0-9]\.?([eE][-+]?[0-9]+)?"));
    let number = NUMBER.find(cell)?;
    Some((number.as_str(), cell[number.end()..].trim()))
}

pub(super) fn clue(cell: &str) -> Clue {
    let Some(mark) = cell.chars().rev().find(|c| matches!(c, '.' | ',')) else { return Clue::None };
    let decimal = if mark == '.' { Decimal::Point } else { Decimal::Comma };
    match (decimal.read(cell), decimal.other().read(cell)) {
        (Some(_), Some(_)) => Clue::Either(decimal),
        (Some(_), None) => Clue::Is(decimal),
        (None, Some(_)) => Clue::Is(decimal.other()),
        (None, None) => Clue::None,
    }
}
