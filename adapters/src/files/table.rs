//! A file of separated values, read row by row: its separator, its header, and the line of each row.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use csv::{ReaderBuilder, StringRecord};
use unicode_normalization::UnicodeNormalization;
use unstrand_model::problem::{FileError, suggest};
use unstrand_model::text_file::{self, MIB};

pub(super) const SIZE_LIMIT: u64 = 32 * 1024 * MIB;
const MAX_ROW_BYTES: u64 = 16 * MIB;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_TITLE_ROWS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Row(StringRecord);

impl Row {
    /// The cell's trimmed text, which is empty if the row is too short.
    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        let cell = self.0.get(column).unwrap_or_default();
        let has_nothing_listed = |byte: &u8| byte.is_ascii_alphanumeric();
        if cell.as_bytes().first().is_some_and(has_nothing_listed)
            && cell.as_bytes().last().is_some_and(has_nothing_listed)
        {
            return cell;
        }
        // The CSV reader keeps quotes that follow a space, and spreadsheets prefix text with `'`.
        cell.trim().trim_matches('"').trim_start_matches('\'').trim()
    }

    pub fn cells(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.0.len()).map(|column| self.cell(column))
    }

    /// The row's byte offset in the decoded text.
    fn offset(&self) -> u64 {
        self.0.position().map_or(0, csv::Position::byte)
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub(super) path: PathBuf,
    pub(super) separator: u8,
    /// Whether quotes are treated as ordinary characters.
    pub(super) ignores_quotes: bool,
    pub header: Row,
    /// The number of rows up to and including the header.
    heading_rows: usize,
    /// The column indices, by name as normalised by [`plain`].
    columns: HashMap<String, Vec<usize>>,
}

impl Table {
    /// Opens a file, choosing as its header the row that contains the most of `names`.
    pub(super) fn with_columns<'a>(
        path: &Path,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, FileError> {
        let names: HashSet<_> = names.into_iter().map(plain).collect();
        Self::open(path, |rows| {
            rows[0].cells().map(plain).collect::<HashSet<_>>().intersection(&names).count()
        })
    }

    /// Opens a file, choosing as its header the row that scores highest. `score` gets a row and those after
    /// it.
    pub(super) fn open(path: &Path, score: impl Fn(&[Row]) -> usize) -> Result<Self, FileError> {
        let mut table = Self {
            path: path.into(),
            separator: b',',
            ignores_quotes: false,
            header: Row::default(),
            heading_rows: 0,
            columns: HashMap::new(),
        };
        let (mut best, mut failure) = (None::<(_, u8, Row)>, None);
        for separator in SEPARATORS {
            table.separator = separator;
            let mut rows = Vec::new();
            let read = table.scan(|row| {
                rows.push(row.clone());
                Ok(rows.len() <= MAX_TITLE_ROWS && row.offset() < MAX_ROW_BYTES)
            });
            failure = failure.or(read.err());
            for (index, row) in rows.iter().enumerate() {
                let rank = (
                    score(&rows[index..]),
                    row.cells().filter(|cell| !cell.is_empty()).count(),
                    Reverse(index),
                );
                if best.as_ref().is_none_or(|(best, ..)| rank > *best) {
                    best = Some((rank, separator, row.clone()));
                }
            }
        }
        let Some(((.., Reverse(index)), separator, header)) = best else {
            return Err(failure.unwrap_or_else(|| table.file_error("is empty; export it again")));
        };
        if header.0.as_slice().contains('\0') {
            return Err(table.file_error("is not plain text; unpack it, or save it as CSV in UTF-8"));
        }
        (table.separator, table.heading_rows) = (separator, index + 1);
        Ok(table.headed(header))
    }

    /// Supplies the column names for a file that was written without a header.
    pub(super) fn named(mut self, names: &[String]) -> Self {
        self.heading_rows = 0;
        self.headed(Row(names.iter().collect()))
    }

    fn headed(mut self, header: Row) -> Self {
        self.columns.clear();
        for (column, name) in header.cells().enumerate() {
            self.columns.entry(plain(name)).or_default().push(column);
        }
        Self { header, ..self }
    }

    /// Finds a column by name. An exact match wins among names that differ only in case or spacing.
    pub(super) fn find(&self, name: &str) -> Result<Option<usize>, FileError> {
        let Some(alike) = self.columns.get(&plain(name)) else { return Ok(None) };
        let exact: Vec<_> = alike.iter().filter(|&&column| self.header.cell(column) == name.trim()).collect();
        match (&alike[..], &exact[..]) {
            (&[column], _) | (_, &[&column]) => Ok(Some(column)),
            _ => Err(self.error(
                &self.header,
                format!("{} columns are called `{name}`; rename all but one", alike.len()),
            )),
        }
    }

    pub(super) fn column(&self, name: &str) -> Result<usize, FileError> {
        self.find(name)?.ok_or_else(|| {
            let fix = match self.columns.len() {
                1 => format!(
                    "this looks like a title, and the header must follow within {MAX_TITLE_ROWS} rows"
                ),
                _ => suggest(name, self.header.cells()),
            };
            self.error(&self.header, format!("there is no column `{name}`; {fix}"))
        })
    }

    /// Visits each row after the header, until `visit` fails or says to stop.
    pub fn scan(&self, mut visit: impl FnMut(&Row) -> Result<bool, FileError>) -> Result<(), FileError> {
        let mut rows = ReaderBuilder::new()
            .delimiter(self.separator)
            .quoting(!self.ignores_quotes)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(64 * 1024)
            .from_reader(self.text()?.take(MAX_ROW_BYTES));
        let (mut row, mut count) = (Row::default(), 0);
        while rows
            .read_record(&mut row.0)
            .map_err(|cause| self.file_error(format!("cannot be read: {cause}")))?
        {
            // The read limit keeps a row from filling memory, but does not count bytes that were already
            // buffered. The second test catches those.
            if rows.get_ref().limit() == 0 || rows.position().byte() - row.offset() > MAX_ROW_BYTES {
                let message = format!(
                    "this row is longer than the limit of {} MiB; look for a quote that is not closed",
                    MAX_ROW_BYTES / MIB
                );
                return Err(self.error(&row, message));
            }
            rows.get_mut().set_limit(MAX_ROW_BYTES);
            count += 1;
            if count > self.heading_rows && !visit(&row)? {
                break;
            }
        }
        Ok(())
    }

    /// Visits every row after the header, and reports the bytes read.
    pub(super) fn read(
        &self,
        on_progress: &dyn Fn(u64),
        mut visit: impl FnMut(&Row) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        let (mut reported, mut reached) = (0, 0);
        self.scan(|row| {
            reached = row.offset();
            if reached - reported >= MIB {
                on_progress(reached - std::mem::replace(&mut reported, reached));
            }
            visit(row).map(|()| true)
        })?;
        on_progress(reached - reported);
        Ok(())
    }

    /// Rejects a row whose cells may be misaligned with the header, or whose unclosed quote has swallowed
    /// other rows.
    #[inline]
    pub(super) fn check_shape(&self, row: &Row) -> Result<(), FileError> {
        let (cells, width) = (row.0.len(), self.header.0.len());
        if cells > width && row.cells().skip(width).any(|extra| !extra.is_empty()) {
            let message = format!(
                "this row has {cells} cells and the header {width}; quote cells that hold the separator"
            );
            return Err(self.error(row, message));
        }
        let is_unclosed = |last: &str| last.contains('\n') && last.contains(char::from(self.separator));
        if row
            .0
            .iter()
            .next_back()
            .is_some_and(|last| (cells < width || last.ends_with('\n')) && is_unclosed(last))
        {
            return Err(self.error(row, "a quote in this row is not closed; close or remove it"));
        }
        Ok(())
    }

    /// Whether a row repeats the header, as where files were joined. `key` is a column that any header has.
    pub(super) fn is_header(&self, row: &Row, key: usize) -> Result<bool, FileError> {
        let names =
            |row: &Row| -> Vec<_> { row.cells().map(plain).filter(|name| !name.is_empty()).collect() };
        let theirs = names(row);
        if theirs.len() < 2 || !theirs.contains(&plain(self.header.cell(key))) {
            return Ok(false);
        }
        let ours = names(&self.header);
        if self.heading_rows > 0
            && theirs != ours
            && theirs.iter().filter(|name| ours.contains(name)).nth(1).is_some()
        {
            return Err(self
                .error(row, "another header begins here, with other columns; split the file at this line"));
        }
        Ok(true)
    }

    pub(super) fn file_error(&self, message: impl Into<String>) -> FileError {
        FileError::new(&self.path, None, message)
    }

    /// An error at the row's line. This rereads the file up to the row, since the CSV reader's line count
    /// ignores blank lines.
    pub fn error(&self, row: &Row, message: impl Into<String>) -> FileError {
        let locate = || {
            let mut text = BufReader::new(self.text().ok()?.take(row.offset() + 4096));
            let (mut line, mut reached) = (Vec::new(), 0);
            (1..).find_map(|number| {
                line.clear();
                reached += match text.read_until(b'\n', &mut line) {
                    Ok(0) | Err(_) => return Some(None),
                    Ok(length) => length as u64,
                };
                let content = line.trim_ascii_end();
                let end = reached - (line.len() - content.len()) as u64;
                (end > row.offset() && !content.is_empty())
                    .then(|| Some((number, String::from_utf8_lossy(content).into_owned())))
            })?
        };
        match locate() {
            Some((number, line)) => FileError::new(&self.path, Some(number), message).showing(&line),
            None => self.file_error(message),
        }
    }

    fn text(&self) -> Result<impl Read + use<>, FileError> {
        // The file is read more than once, which a pipe does not allow.
        if self.path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(self.file_error("is not a plain file; name one, or a pattern such as logs/*.csv"));
        }
        text_file::open(&self.path, SIZE_LIMIT)
    }
}

/// Normalises a name by removing what varies between exports: case, spacing, quotes, full-width letters, and
/// a degree sign, even a wrongly decoded one.
pub fn plain(name: &str) -> String {
    name.nfkc()
        .filter(|&c| {
            !c.is_whitespace() && !c.is_control() && !matches!(c, '_' | '"' | '°' | '\u{fffd}' | '\u{feff}')
        })
        .flat_map(char::to_lowercase)
        .collect()
}
