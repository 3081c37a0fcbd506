//! The names of a table's columns: those in the header, in rows of groups above it, and in a legend.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use unicode_normalization::UnicodeNormalization;
use unstrand_model::problem::{FileError, suggest};

use super::MAX_ROWS_ABOVE;
use super::cells::{Cells, Separator};
use super::text::Text;
use crate::files::survey::{is_of_units, is_value};
use crate::files::zones;

const MAX_ROWS_OF_GROUPS: usize = 4;
const SHORTEST_DATE_AND_TIME: usize = "1 May 26 0:00".len();
/// In annotated CSV, the first cell of the row that says what each column's blank cells stand for.
const DEFAULTS: &str = "#default";

#[derive(Debug)]
pub struct Header {
    pub(super) text: Arc<Text>,
    pub(in crate::files) separator: Separator,
    pub row: Cells,
    /// The rows above the header: titles, details of the export, a legend and groups.
    pub above: Vec<Cells>,
    /// A column that every header of the file has, such as the time.
    key: usize,
    groups: Vec<Vec<String>>,
    /// What the legend calls a column, by the column's name as normalised by [`plain`].
    legend: HashMap<String, String>,
    /// The columns whose blank cells stand for some text, with that text.
    pub(super) defaults: Vec<(usize, String)>,
    /// The columns by their own names, and by their longer names. Both are normalised by [`plain`].
    by_name: HashMap<String, Vec<usize>>,
    by_longer_name: HashMap<String, Vec<usize>>,
}

impl Header {
    pub(super) fn new(
        text: Arc<Text>,
        separator: Separator,
        row: Cells,
        above: Vec<Cells>,
        key: &str,
    ) -> Self {
        let key = (row.cells().position(|cell| !cell.is_empty() && plain(cell) == plain(key)))
            .or_else(|| row.cells().position(|cell| !cell.is_empty()))
            .unwrap_or(0);
        let legend = above.iter().filter(|row| !row.cell(1).is_empty() && !is_value(row.cell(1)));
        let legend = legend
            .filter_map(|row| Some((plain(row.cell(0).strip_suffix(':')?), readable(row.cell(1)).into())));
        let names: HashSet<_> = row.cells().map(plain).collect();
        let legend = legend.filter(|(name, _)| names.contains(name)).collect();
        let (groups, defaults) = (groups(&row, &above), defaults(&above));
        let (by_name, by_longer_name) = Default::default();
        let mut header =
            Self { text, separator, row, above, key, groups, legend, defaults, by_name, by_longer_name };
        for column in 0..header.row.cells().len() {
            header.by_name.entry(plain(header.row.cell(column))).or_default().push(column);
            for name in header.longer_names(column) {
                header.by_longer_name.entry(plain(&name)).or_default().push(column);
            }
        }
        header
    }

    /// Another header of the same file.
    pub(super) fn followed_by(&self, row: &Cells, above: Vec<Cells>) -> Self {
        Self::new(self.text.clone(), self.separator.clone(), row.clone(), above, self.row.cell(self.key))
    }

    /// Settles nearly every row of readings quickly: its key is a number or a date in digits, or has a time of day.
    #[inline]
    pub(super) fn is_plainly_data(&self, row: &Cells) -> bool {
        let cell = row.untrimmed(self.key).as_bytes();
        let is_in_digits = cell.iter().any(u8::is_ascii_digit)
            && cell.iter().all(|&byte| byte < b'A' || matches!(byte, b'T' | b'Z'));
        let is_clock = |text: &[u8]| matches!(text, [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9']);
        (is_in_digits || (cell.len() >= SHORTEST_DATE_AND_TIME && cell.windows(4).any(is_clock)))
            && !is_labelled(row)
    }

    /// Whether a row is data, and so cannot be among the rows above a later header.
    pub(super) fn is_data(&self, row: &Cells) -> bool {
        !is_labelled(row)
            && (is_value(row.cell(self.key)) || row.filled().filter(|cell| is_value(cell)).nth(1).is_some())
    }

    /// Whether a row is a header too, as where files were joined. It has the key, or has two of this header's names in
    /// other columns.
    pub(super) fn is_followed_by(&self, row: &Cells) -> bool {
        let has_only_names =
            || row.filled().all(|cell| !is_value(cell) || self.by_name.contains_key(&plain(cell)));
        if self.is_plainly_data(row) || row.filled().nth(1).is_none() || !has_only_names() {
            return false;
        }
        let names = row.cells().map(plain).enumerate().filter(|(_, name)| !name.is_empty());
        let mut known = names.filter_map(|(column, name)| Some((column, self.by_name.get(&name)?)));
        let moved = known.clone().filter(|(column, here)| !here.contains(column));
        let moved: HashSet<_> = moved.map(|(_, here)| here[0]).collect();
        known.any(|(_, here)| here.contains(&self.key))
            || (moved.len() > 1 && !is_of_units(row) && !row.cells().any(is_value))
    }

    /// Whether a later header says nothing new. A report in pages may repeat the names without the rows above them.
    pub(super) fn is_repeated_by(&self, later: &Self) -> bool {
        self.row.cells().eq(later.row.cells())
            && (later.groups.iter().all(Vec::is_empty) || later.groups == self.groups)
            && (later.legend.is_empty() || later.legend == self.legend)
            && (later.defaults == self.defaults || !later.above.iter().any(|row| row.cell(0) == DEFAULTS))
    }

    /// Whether one of the rows above belongs to this header: a row of groups, of the legend or of defaults.
    pub(super) fn includes(&self, row: &Cells) -> bool {
        is_labelled(row) || rows_of_groups(&self.row, &self.above).any(|groups| groups.line == row.line)
    }

    /// Fails if the two headers state different zones, since a file is read in one.
    pub(super) fn check_same_zone(&self, later: &Self) -> Result<(), FileError> {
        match [self, later].map(|header| zones::stated(header, &[header.key])) {
            [Some((zone, text)), Some((later_zone, later_text))] if !zones::agree(&zone, &later_zone) => {
                Err(later.error(format!(
                    "this header comes with `{later_text}`, and another with `{text}`; list the exports in `path` instead of joining them"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether a row above the header says what the column's blank cells stand for.
    pub fn has_default(&self, column: usize) -> bool {
        self.defaults.iter().any(|default| default.0 == column)
    }

    /// The column's name in the legend or else in the header.
    pub fn name(&self, column: usize) -> Cow<'_, str> {
        let own = self.row.cell(column);
        self.legend.get(&plain(own)).map_or_else(|| readable(own), Cow::from)
    }

    /// The column's name after those of all its groups.
    pub fn full_name(&self, column: usize) -> String {
        [self.groups(column), &[self.name(column).into()]].concat().join(" ")
    }

    /// The groups that a column stands under, from the top down.
    pub fn groups(&self, column: usize) -> &[String] {
        self.groups.get(column).map_or(&[], Vec::as_slice)
    }

    /// The name from the legend, and then the column's own name after more and more of its groups.
    fn longer_names(&self, column: usize) -> Vec<String> {
        let own = self.row.cell(column);
        let mut names: Vec<_> = self.legend.get(&plain(own)).cloned().into_iter().collect();
        let mut name = readable(own).into_owned();
        for group in self.groups(column).iter().rev() {
            name = if name.is_empty() { group.clone() } else { format!("{group}/{name}") };
            names.push(name.clone());
        }
        names
    }

    /// The shortest name by which [`Self::find`] finds this column and no other.
    pub fn unique_name(&self, column: usize) -> String {
        let mut names = [self.name(column).into_owned()].into_iter().chain(self.longer_names(column));
        names.find(|name| !name.is_empty() && self.matches(name) == [column]).unwrap_or_else(|| {
            let own = self.row.cell(column);
            let alike = self.by_name.get(&plain(own)).map_or(&[][..], Vec::as_slice);
            format!("{}#{}", readable(own), alike.partition_point(|&other| other <= column))
        })
    }

    /// An exact match wins among names that differ only in case or spacing. `kW#2` is the second `kW`.
    fn matches(&self, name: &str) -> Vec<usize> {
        let numbered = || {
            let (name, number) = name.rsplit_once('#')?;
            self.by_name.get(&plain(name))?.get(number.trim().parse::<usize>().ok()?.checked_sub(1)?).copied()
        };
        let key = plain(name);
        let Some(alike) = self.by_name.get(&key).or_else(|| self.by_longer_name.get(&key)) else {
            return numbered().into_iter().collect();
        };
        let mut exact = alike.iter().filter(|&&column| self.row.cell(column) == name.trim());
        if let (Some(&column), None) = (exact.next(), exact.next()) { vec![column] } else { alike.clone() }
    }

    pub fn find(&self, name: &str) -> Result<Option<usize>, FileError> {
        match self.matches(name)[..] {
            ref several @ [first, second, ..] => {
                let [first, second] = [first, second].map(|column| self.unique_name(column));
                let count = several.len();
                Err(self.error(format!(
                    "{count} columns are called `{name}`; name one, as `{first}` or `{second}`"
                )))
            }
            ref found => Ok(found.first().copied()),
        }
    }

    pub(in crate::files) fn column(&self, name: &str) -> Result<usize, FileError> {
        self.find(name)?.ok_or_else(|| self.lacks(name))
    }

    pub(in crate::files) fn lacks(&self, name: &str) -> FileError {
        let fix = if self.row.filled().count() == 1 {
            format!("this looks like a title, and the header must follow within {MAX_ROWS_ABOVE} rows")
        } else if self.row.cells().any(is_value) || self.row.cell(0).ends_with(':') {
            format!(
                "this does not look like a header, and one must be within the first {MAX_ROWS_ABOVE} rows"
            )
        } else {
            suggest(name, self.row.filled())
        };
        self.error(format!("there is no column `{name}`; {fix}"))
    }

    /// An error at the header's own line.
    pub fn error(&self, message: impl Into<String>) -> FileError {
        self.error_at(&self.row, message)
    }

    pub(in crate::files) fn error_at(&self, row: &Cells, message: impl Into<String>) -> FileError {
        self.text.error(Some(row.line.max(1)), message).showing(&self.separator.joined(row))
    }
}

/// Whether a row's first cell says what the others are, as in a legend.
#[inline]
fn is_labelled(row: &Cells) -> bool {
    let label = row.cell(0);
    label.ends_with(':') || label == DEFAULTS
}

/// The text of the titles among the rows above a header. Rows with a number or a year are left out, since they differ
/// between two exports of one meter.
pub(super) fn title(above: &[Cells]) -> String {
    let has_year = |cell: &str| {
        cell.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() == 4 && digits.starts_with("20"))
    };
    let is_title = |row: &&Cells| {
        row.filled().count() <= 2 && !row.filled().any(|cell| is_value(cell) || has_year(cell))
    };
    above.iter().filter(is_title).flat_map(Cells::filled).collect::<Vec<_>>().join(" ")
}

fn defaults(above: &[Cells]) -> Vec<(usize, String)> {
    let mut annotations =
        above.iter().rev().take_while(|row| row.cell(0).starts_with('#') || row.width() == 0);
    let cells = annotations.find(|row| row.cell(0) == DEFAULTS).into_iter().flat_map(Cells::cells);
    cells.map(String::from).enumerate().skip(1).filter(|(_, cell)| !cell.is_empty()).collect()
}

/// The rows of text that directly precede the header, from the bottom up.
fn rows_of_groups<'a>(header: &Cells, above: &'a [Cells]) -> impl Iterator<Item = &'a Cells> {
    let is_of_groups = |&(row, distance): &(&Cells, usize)| {
        row.line + distance == header.line
            && row.width() > 1
            && !(row.cell(0).starts_with('#') || is_labelled(row) || row.cells().any(is_value))
    };
    above.iter().rev().zip(1..=MAX_ROWS_OF_GROUPS).take_while(is_of_groups).map(|(row, _)| row)
}

/// For each column, the text above it in the rows of groups. A group's name stands over its first column only, as in a
/// merged cell.
fn groups(header: &Cells, above: &[Cells]) -> Vec<Vec<String>> {
    let mut groups = vec![Vec::new(); header.cells().len()];
    for row in rows_of_groups(header, above) {
        let mut group = "";
        for (column, groups) in groups.iter_mut().enumerate() {
            if !row.cell(column).is_empty() || header.cell(column).is_empty() {
                group = row.cell(column);
            }
            if !group.is_empty() {
                groups.insert(0, readable(group).chars().take(200).collect());
            }
        }
    }
    groups
}

/// A name without the marks that stand for bytes that were not UTF-8. In a unit, the lost character is known.
pub fn readable(name: &str) -> Cow<'_, str> {
    if !name.contains('\u{fffd}') {
        return name.into();
    }
    let restored = name.replace("\u{fffd}C", "°C").replace("\u{fffd}F", "°F").replace("m\u{fffd}/", "m³/");
    restored.replace('\u{fffd}', "?").into()
}

/// Normalises a name by removing what varies between exports: case, spacing, quotes, full-width letters, and
/// the degree sign and accented letters, which are lost in a file that is not UTF-8.
pub fn plain(name: &str) -> String {
    let is_kept = |c: &char| {
        !c.is_whitespace() && !c.is_control() && !matches!(c, '_' | '"' | '?' | '°' | 'À'..='ÿ' | '\u{feff}')
    };
    if name.is_ascii() {
        return name.chars().filter(is_kept).map(|c| c.to_ascii_lowercase()).collect();
    }
    readable(name).nfkc().filter(is_kept).flat_map(char::to_lowercase).collect()
}
