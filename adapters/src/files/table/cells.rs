//! Splits a block of text into rows of cells.

use std::ops::Range;

use super::text::Block;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::files) enum Separator {
    /// As in CSV, where a cell in quotes may hold the separator or a line break.
    Quoted(u8),
    /// Quotes are ordinary characters.
    Literal(String),
    /// Any number of spaces, as between the aligned columns of a program's output.
    Spaces,
}

/// The cells of one row.
#[derive(Clone, Debug, Default)]
pub struct Cells {
    text: String,
    bounds: Vec<Range<usize>>,
    pub(super) line: usize,
    /// Whether the file ends in this row without a line break.
    pub(in crate::files) is_unterminated: bool,
    /// Whether the file ends in this row within quotes.
    pub(super) has_open_quote: bool,
}

impl Cells {
    /// The cell's trimmed text, which is empty if the row is too short.
    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        let cell = self.untrimmed(column);
        match cell.as_bytes() {
            [first, .., last] | [first @ last]
                if (b'('..=b'z').contains(first) && (b'('..=b'z').contains(last) =>
            {
                cell
            }
            _ => trimmed(cell),
        }
    }

    #[inline]
    pub(super) fn untrimmed(&self, column: usize) -> &str {
        self.bounds.get(column).and_then(|bounds| self.text.get(bounds.clone())).unwrap_or_default()
    }

    pub fn cells(&self) -> impl ExactSizeIterator<Item = &str> + DoubleEndedIterator + Clone {
        (0..self.bounds.len()).map(|column| self.cell(column))
    }

    /// The cells that are not blank.
    pub fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells().filter(|cell| !cell.is_empty())
    }

    /// The number of cells up to the last that is not blank.
    pub(in crate::files) fn width(&self) -> usize {
        self.cells().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Makes one cell of that at `column` and the `extra` ones after it.
    pub(in crate::files) fn join(&mut self, column: usize, extra: usize) {
        if let Some(last) = self.bounds.get(column + extra) {
            self.bounds[column].end = last.end;
            self.bounds.drain(column + 1..=column + extra);
        }
    }

    /// Adds the next line, whose first cell is the rest of this row's last.
    pub(in crate::files) fn continue_with(&mut self, next: &Self) {
        self.text.push('\n');
        let offset = self.text.len();
        self.text.push_str(&next.text);
        let mut bounds = next.bounds.iter().map(|bounds| bounds.start + offset..bounds.end + offset);
        if let (Some(last), Some(rest)) = (self.bounds.last_mut(), bounds.next()) {
            last.end = rest.end;
        }
        self.bounds.extend(bounds);
    }

    /// Gives each blank cell its column's default, unless the whole row is blank.
    #[inline]
    pub(super) fn fill_blanks(&mut self, defaults: &[(usize, String)]) {
        for (column, default) in defaults {
            if *column < self.bounds.len() && self.cell(*column).is_empty() && self.width() > 1 {
                let start = self.text.len();
                self.text.push_str(default);
                self.bounds[*column] = start..self.text.len();
            }
        }
    }

    pub(super) fn fill<'a>(&mut self, cells: impl IntoIterator<Item = &'a str>) {
        self.text.clear();
        self.bounds.clear();
        for cell in cells {
            let start = self.text.len();
            self.text.push_str(cell);
            self.bounds.push(start..self.text.len());
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len() + self.bounds.len()
    }
}

/// The CSV reader keeps quotes that follow a space, and spreadsheets prefix text with `'`. Each of several joined
/// files may begin with a byte-order mark.
fn trimmed(cell: &str) -> &str {
    cell.trim_start_matches('\u{feff}').trim().trim_matches('"').trim_start_matches('\'').trim()
}

impl Separator {
    /// A separator of several characters, such as `^|^`, if it stands between all the words of a line.
    pub(super) fn between_words_of(line: &str) -> Option<Self> {
        let mut runs = line.split(|c: char| c.is_alphanumeric() || c == '_').filter(|run| !run.is_empty());
        let first = runs.next().filter(|run| !run.contains([' ', '"']) && !",;\t|".contains(run))?;
        (runs.clone().count() >= 2 && runs.all(|run| run == first)).then(|| Self::Literal(first.into()))
    }

    /// The row as a line, to show with an error.
    pub(super) fn joined(&self, row: &Cells) -> String {
        let cells: Vec<_> = (0..row.bounds.len().min(200)).map(|column| row.untrimmed(column)).collect();
        match self {
            Self::Quoted(byte) => cells.join(&char::from(*byte).to_string()),
            Self::Literal(text) => cells.join(text),
            Self::Spaces => cells.join(" "),
        }
    }
}

pub(super) struct Splitter<'a> {
    block: &'a Block,
    separator: &'a Separator,
    /// The CSV reader is needed only for a block with quotes.
    quoted: Option<(csv::Reader<&'a [u8]>, csv::StringRecord)>,
    offset: usize,
    line: usize,
    /// The block's last row, if a quote in it is still open. It belongs in front of the next block.
    pub unfinished: Option<Block>,
}

impl<'a> Splitter<'a> {
    pub fn new(block: &'a Block, separator: &'a Separator) -> Self {
        let quoted = match *separator {
            Separator::Quoted(byte) if block.text.contains('"') => {
                let mut builder = csv::ReaderBuilder::new();
                builder.delimiter(byte).has_headers(false).flexible(true);
                Some((builder.from_reader(block.text.as_bytes()), csv::StringRecord::new()))
            }
            _ => None,
        };
        Self { block, separator, quoted, offset: 0, line: block.first_line, unfinished: None }
    }

    /// Puts the next row that is not an empty line into `row`. Returns whether there was one.
    #[inline]
    pub fn next(&mut self, row: &mut Cells) -> bool {
        let text = &self.block.text;
        while let Some(&byte @ (b'\n' | b'\r')) = text.as_bytes().get(self.offset) {
            self.line += usize::from(byte == b'\n');
            self.offset += 1;
        }
        let Some(rest) = text.get(self.offset..).filter(|rest| !rest.is_empty()) else { return false };
        row.line = self.line;
        if let Some((reader, record)) = &mut self.quoted {
            // Reading valid text from memory cannot fail.
            if !reader.read_record(record).unwrap_or(false) {
                return false;
            }
            self.offset = reader.position().byte() as usize;
            self.line = self.block.first_line + reader.position().line() as usize - 1;
            let may_be_open = self.offset == text.len() && record.as_slice().ends_with('\n');
            if may_be_open && !self.block.is_last {
                self.unfinished = Some(Block { text: rest.into(), first_line: row.line, is_last: false });
                return false;
            }
            row.has_open_quote = self.offset == text.len() && rest.matches('"').count() % 2 == 1;
            row.fill(record.iter());
        } else {
            let line = &rest[..memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len())];
            self.offset += line.len();
            self.split_line(line, row);
        }
        row.is_unterminated = self.offset == text.len() && !text.ends_with(['\n', '\r']);
        true
    }

    #[inline]
    fn split_line(&self, line: &str, row: &mut Cells) {
        match self.separator {
            Separator::Quoted(separator) => split_at_byte(line, *separator, row),
            Separator::Literal(text) if let &[separator] = text.as_bytes() => {
                split_at_byte(line, separator, row)
            }
            Separator::Literal(text) => row.fill(line.split(text.as_str())),
            Separator::Spaces => match line.strip_prefix('#') {
                Some(names) => row.fill(format!("#{}", names.trim_start()).split_whitespace()),
                None => row.fill(line.split_whitespace()),
            },
        }
    }
}

#[inline]
fn split_at_byte(line: &str, separator: u8, row: &mut Cells) {
    line.clone_into(&mut row.text);
    row.bounds.clear();
    let mut start = 0;
    for (end, &byte) in line.as_bytes().iter().enumerate() {
        if byte == separator {
            row.bounds.push(start..end);
            start = end + 1;
        }
    }
    row.bounds.push(start..line.len());
}
