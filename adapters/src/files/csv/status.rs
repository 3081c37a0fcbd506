//! Columns that say whether a reading can be trusted.

use foldhash::HashMap;

use crate::files::labels::words;
use crate::files::table::Header;

const NAMES: [&str; 5] = ["status", "quality", "statuscode", "qualitycode", "statusflags"];
/// 192 is OPC's code for a good reading. A value that is in alarm or overridden was still measured, and the
/// peaks are among those.
const GOOD: &str = "good ok true 192 normal valid online alarm unacked unackedalarm in overridden";
const BAD: &str = "bad down stale fault faulty disabled null invalid uncertain unreliable questionable offline fail failed failure error timeout lost loss unavailable missing disconnected nodata outofservice";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Good,
    Bad,
    Unknown,
}

impl Status {
    /// `good` is the site file's list of good statuses, which makes every other one bad.
    #[inline]
    pub fn of(cell: &str, good: Option<&[String]>) -> Self {
        let bare = cell.trim_matches(['{', '}', ' ']);
        if let Some(good) = good {
            let is_listed =
                good.iter().any(|good| good.eq_ignore_ascii_case(cell) || good.eq_ignore_ascii_case(bare));
            return if is_listed { Self::Good } else { Self::Bad };
        }
        let is_among =
            |word: &str, list: &str| list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word));
        if is_among(bare, GOOD) {
            return Self::Good;
        }
        let words = words(cell);
        if words.iter().all(|word| is_among(word, GOOD)) && !cell.is_empty() {
            Self::Good
        } else if words.iter().chain([&words.concat()]).any(|word| is_among(word, BAD)) {
            // "No fault" is good, and "not disabled" is not known to be bad.
            if words.iter().any(|word| is_among(word, "no not")) && words.concat() != "nodata" {
                Self::Unknown
            } else {
                Self::Bad
            }
        } else {
            Self::Unknown
        }
    }
}

/// For each column, the one that holds its status: one that is named after it, or else the nearest that is called `Status`
/// or `Quality`.
pub fn status_columns(header: &Header) -> Vec<Option<usize>> {
    let names: Vec<_> = (0..header.row.cells().len()).map(|column| words(&header.name(column))).collect();
    let mut bare: Vec<_> =
        (0..names.len()).filter(|&column| NAMES.contains(&&*names[column].concat())).collect();
    // Beside a `Quality`, a `Status` is that of the equipment.
    if bare.iter().any(|&column| names[column][0] == "quality") {
        bare.retain(|&column| names[column][0] == "quality");
    }
    let subject_of = |column: usize| {
        let (last, subject) = names.get(column)?.split_last()?;
        (NAMES.contains(&last.as_str()) && !subject.is_empty()).then_some(subject)
    };
    let by_subject: HashMap<_, _> =
        (0..names.len()).filter_map(|column| Some((subject_of(column)?, column))).collect();
    // Each status stands before its readings if the first follows the time and the last has readings after it.
    let are_before = bare.first().is_some_and(|&first| first <= 1) && bare.last() < Some(&(names.len() - 1));
    let status_of = |column: usize| {
        let name = &names[column];
        let next = subject_of(column + 1).filter(|subject| name.starts_with(subject)).map(|_| column + 1);
        let named = || (1..=name.len()).rev().find_map(|words| by_subject.get(&name[..words]).copied());
        let after = bare.partition_point(|&status| status < column);
        let nearest = bare.get(if are_before { after.saturating_sub(1) } else { after }).or(bare.last());
        next.or_else(named).or(nearest.copied())
    };
    (0..names.len()).map(status_of).collect()
}

/// Splits a cell such as `70.3 kW {ok}` into its value and its status.
#[inline]
pub fn split_status(cell: &str) -> (&str, Option<&str>) {
    match cell.strip_suffix('}').and_then(|open| open.find('{')) {
        Some(brace) => (cell[..brace].trim_end(), Some(&cell[brace..])),
        None => (cell, None),
    }
}
