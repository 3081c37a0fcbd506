//! A file of separated values or a sheet of a workbook: its separator, its header, and its rows.

mod cells;
mod header;
mod parallel;
mod text;
pub(super) mod workbook;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use unstrand_model::problem::FileError;

pub use self::cells::Cells;
pub(super) use self::cells::Separator;
use self::cells::Splitter;
pub use self::header::{Header, plain, readable};
pub(super) use self::parallel::read_in_parallel;
#[cfg(test)]
pub(super) use self::text::SIZE_LIMIT;
use self::text::{Block, MAX_ROW_BYTES, Text};
use super::Progress;
use super::survey::is_value;
use super::warnings::{WarningKind, WarningTally};

/// The header is first sought in this many rows, and only then up to the limit.
const USUAL_ROWS_ABOVE: usize = 100;
const MAX_ROWS_ABOVE: usize = 10_000;

const OTHER_SHEET: WarningKind = WarningKind {
    what: "sheets that have none of the source's columns are left out",
    advice: "if they hold its readings, give the columns the same names, and otherwise name the sheet in `path`",
};
const ABOVE_HEADER: WarningKind = WarningKind {
    what: "rows above the first header are left out",
    advice: "if they are data, put their header above them",
};

/// A row below a header.
#[derive(Clone, Debug)]
pub struct Row {
    pub(super) cells: Cells,
    /// The nearest header above the row.
    pub header: Arc<Header>,
    /// Whether a header comes directly before the row. Only [`Table::scan`] keeps track of this.
    pub(super) follows_header: bool,
    /// Set on the first row under a header, to the text of the titles above that header.
    pub(super) title: Option<String>,
}

impl Deref for Row {
    type Target = Cells;

    #[inline]
    fn deref(&self) -> &Cells {
        &self.cells
    }
}

impl Row {
    pub fn error(&self, message: impl Into<String>) -> FileError {
        self.header.error_at(self, message)
    }

    /// Whether the file may end in the middle of this cell's number. A whole number that has lost a digit is about a tenth
    /// of the one before it.
    pub(super) fn may_be_cut(&self, column: usize, number: f64, previous: f64) -> bool {
        self.is_unterminated
            && column + 1 == self.cells().len()
            && self.cell(column).bytes().all(|byte| byte.is_ascii_digit())
            && number > 0.0
            && previous >= 10.0
            && number * 5.0 < previous
    }

    /// Rejects a row whose cells may be misaligned with the header, or whose unclosed quote has swallowed
    /// other rows.
    #[inline]
    pub(super) fn check_shape(&self) -> Result<(), FileError> {
        let (cells, width) = (self.cells().len(), self.header.row.cells().len());
        if cells > width && self.width() > width {
            let advice =
                "quote cells that hold the separator, and end each of several joined files with a line break";
            return Err(self.error(format!("this row has {cells} cells and the header {width}; {advice}")));
        }
        if (cells < width || self.has_open_quote)
            && let last = self.untrimmed(cells.saturating_sub(1))
            && let Separator::Quoted(separator) = self.header.separator
            && last.contains('\n')
            && last.contains(char::from(separator))
        {
            return Err(self.error("a quote in this row is not closed; close or remove it"));
        }
        Ok(())
    }
}

/// Something that is worked out from a header, and kept until a row has another header.
pub struct PerHeader<T>(Option<(Arc<Header>, T)>);

impl<T> Default for PerHeader<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> PerHeader<T> {
    #[inline]
    pub fn of(
        &mut self,
        row: &Row,
        work_out: impl FnOnce(&Header) -> Result<T, FileError>,
    ) -> Result<&mut T, FileError> {
        if self.0.as_ref().is_some_and(|known| !Arc::ptr_eq(&known.0, &row.header)) {
            self.0 = None;
        }
        match &mut self.0 {
            Some(known) => Ok(&mut known.1),
            none => Ok(&mut none.insert((row.header.clone(), work_out(&row.header)?)).1),
        }
    }
}

/// How to tell the header from the other rows.
pub(super) struct Search<'a> {
    /// Gets a row and those after it. The row that scores highest is the header.
    pub score: &'a (dyn Fn(&[Cells]) -> usize + Sync),
    /// A row with this score is certainly a header.
    pub enough: usize,
    /// The name of a column that every header of the file has. By default it is the first column.
    pub key: &'a str,
}

#[derive(Clone, Debug)]
pub struct Table {
    /// The header that fits best. Rows above or below may have another.
    pub header: Arc<Header>,
    /// The line of the first header, or 0 if the file has none.
    start: usize,
    score: usize,
    /// The other sheets of its workbook that have the key column but none of the rest, and so are not read.
    sheets_left_out: Vec<Arc<Header>>,
}

/// What one block leaves to the next.
struct Place {
    row: Row,
    unfinished: Option<Block>,
    /// The rows since the last row of data. They are not visited yet, since they may belong to a header below them.
    held: Vec<Cells>,
}

impl Table {
    /// Opens files, choosing as each one's header the row that contains `key` and the most of `names`.
    pub(super) fn with_columns<'a>(
        files: &[PathBuf],
        key: &str,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<Self>, FileError> {
        let in_header = |name: &str| -> Vec<_> {
            let without_groups = name.match_indices('/').map(|slash| &name[slash.0 + 1..]);
            let without_number = name.rsplit_once('#').map(|parts| parts.0);
            without_groups
                .chain(without_number)
                .chain([name])
                .map(plain)
                .filter(|name| !name.is_empty())
                .collect()
        };
        let wanted: HashSet<_> = names.into_iter().collect();
        let (keys, names): (_, HashSet<_>) =
            (in_header(key), wanted.iter().copied().flat_map(in_header).collect());
        let key_score = names.len() + 1;
        let score = |rows: &[Cells]| {
            let cells: HashSet<_> = rows[0].filled().map(plain).collect();
            let has_key = cells.len() > 1 && keys.iter().any(|key| cells.contains(key));
            cells.intersection(&names).count() + if has_key { key_score } else { 0 }
        };
        let tables = Self::open_all(files, &Search { score: &score, enough: key_score + 1, key })?;
        let found = |header: &Header| {
            wanted.iter().chain([&key]).filter(|name| !matches!(header.find(name), Ok(None))).count()
        };
        tables.into_iter().map(|table| table.with_lower_header(found)).collect()
    }

    /// The key may be named among the groups, as in a cell that is merged with the one below. The next row is then the
    /// header, which shows in that more columns are `found` under it.
    fn with_lower_header(mut self, found: impl Fn(&Header) -> usize) -> Result<Self, FileError> {
        let (upper, mut lower) = (&self.header, None);
        self.scan(|row| {
            if row.line == upper.row.line + 1 && !row.cells().any(is_value) {
                lower = Some(
                    upper.followed_by(row, [&upper.above[..], std::slice::from_ref(&upper.row)].concat()),
                );
            }
            Ok(row.line < upper.row.line)
        })?;
        if let Some(lower) = lower.filter(|lower| found(lower) > found(upper)) {
            self.header = Arc::new(lower);
        }
        Ok(self)
    }

    pub(super) fn open_all(files: &[PathBuf], search: &Search) -> Result<Vec<Self>, FileError> {
        let opened: Vec<_> = files.par_iter().map(|file| Self::open(file, search)).collect();
        Ok(opened.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The table in a file. Of a workbook's sheets, those that have the header, or else the nearest to that.
    fn open(path: &Path, search: &Search) -> Result<Vec<Self>, FileError> {
        let mut tables = Self::sheets(path, search)?;
        let best = tables.iter().map(|table| table.score).max().unwrap_or(0);
        let others = tables.extract_if(.., |table| table.score < best.min(search.enough));
        let left_out =
            others.filter(|table| table.score + 1 == search.enough).map(|table| table.header).collect();
        tables[0].sheets_left_out = left_out;
        Ok(tables)
    }

    /// The table in a file, or that in each sheet of a workbook. There is at least one.
    pub(super) fn sheets(path: &Path, search: &Search) -> Result<Vec<Self>, FileError> {
        let mut tables = Vec::new();
        for text in Text::all(path)?.into_iter().map(Arc::new) {
            let first = Self::find(&text, search, USUAL_ROWS_ABOVE)?;
            let is_settled = first.as_ref().is_some_and(|table| table.score >= search.enough);
            tables.extend(if is_settled { first } else { Self::find(&text, search, MAX_ROWS_ABOVE)? });
        }
        if tables.is_empty() {
            return Err(FileError::new(path, None, "is empty; export it again"));
        }
        Ok(tables)
    }

    /// Seeks the header among the first rows, under each separator. `None` if there is no row.
    fn find(text: &Arc<Text>, search: &Search, rows_above: usize) -> Result<Option<Self>, FileError> {
        let mut blocks = text.blocks();
        let Some(mut start) = blocks.next().transpose()? else { return Ok(None) };
        while start.text.len() < MAX_ROW_BYTES && start.text.lines().nth(rows_above).is_none() {
            let Some(next) = blocks.next().transpose()? else { break };
            start.text.push_str(&next.text);
        }
        start.is_last = true;
        let mut separators = vec![Separator::Quoted(b',')];
        if !text.is_converted() {
            separators.extend([b';', b'\t', b'|'].map(Separator::Quoted));
            separators.extend(start.text.lines().next().and_then(Separator::between_words_of));
            separators.extend(start.text.contains('#').then_some(Separator::Spaces));
        }
        let mut best = None::<(_, Separator, Vec<Cells>)>;
        for separator in separators {
            // Names and dates hold spaces too, so those are the last resort.
            if separator == Separator::Spaces
                && best.as_ref().is_some_and(|best: &((usize, _, _), _, _)| best.0.0 >= search.enough)
            {
                break;
            }
            let (mut splitter, mut rows, mut row) =
                (Splitter::new(&start, &separator), Vec::new(), Cells::default());
            while rows.len() <= rows_above && splitter.next(&mut row) {
                if row.bytes() > MAX_ROW_BYTES {
                    break;
                }
                rows.push(row.clone());
            }
            // Only a header that is marked as a comment has spaces between its names.
            let candidates = (0..rows.len())
                .filter(|&index| separator != Separator::Spaces || rows[index].cell(0).starts_with('#'));
            let rank = |index: usize| {
                let score = (search.score)(&rows[index..]);
                // Without any match, the first row that could be a header is the one to complain about.
                (
                    score,
                    rows[index].filled().count().min(if score > 0 { usize::MAX } else { 2 }),
                    Reverse(index),
                )
            };
            if let Some(rank) =
                candidates.map(rank).max().filter(|rank| best.as_ref().is_none_or(|best| *rank > best.0))
            {
                best = Some((rank, separator, rows));
            }
        }
        let Some(((score, 1.., Reverse(index)), mut separator, mut above)) = best else { return Ok(None) };
        above.truncate(index + 1);
        let row = above.pop().unwrap_or_default();
        // sacct quotes nothing, and a job's name may begin with a quote.
        if separator == Separator::Quoted(b'|') && row.cells().any(|cell| plain(cell).starts_with("jobid")) {
            separator = Separator::Literal("|".into());
        }
        let header = Header::new(text.clone(), separator, row, above, search.key);
        let start = header.above.iter().find(|row| header.is_followed_by(row)).unwrap_or(&header.row).line;
        Ok(Some(Self { header: Arc::new(header), start, score, sheets_left_out: Vec::new() }))
    }

    /// Supplies the column names for a file that was written without a header.
    pub(super) fn named(self, names: &[String]) -> Self {
        let mut row = Cells::default();
        row.fill(names.iter().map(String::as_str));
        Self { header: Arc::new(self.header.followed_by(&row, Vec::new())), start: 0, ..self }
    }

    /// The file's path, followed by `#` and the name of the sheet if a workbook has several.
    pub fn path(&self) -> &Path {
        &self.header.text.name
    }

    pub(super) fn file_error(&self, message: impl Into<String>) -> FileError {
        self.header.text.error(None, message)
    }

    /// Counts the sheets that are not read, and the rows above the first header that look like data, as when a file begins in
    /// the middle.
    pub(super) fn note_what_is_left_out(&self, tally: &mut WarningTally) {
        self.sheets_left_out
            .iter()
            .for_each(|header| tally.note(OTHER_SHEET, 1, || header.error("this one")));
        let rows = self.header.above.iter().filter(|row| row.line < self.start);
        for row in rows.filter(|row| row.cells().filter(|cell| is_value(cell)).nth(1).is_some()) {
            tally.note(ABOVE_HEADER, 1, || self.header.error_at(row, "this one"));
        }
    }

    /// Visits each row that is not a header or above the first, until `visit` fails or says to stop.
    pub fn scan(&self, visit: impl FnMut(&Row) -> Result<bool, FileError>) -> Result<(), FileError> {
        self.scan_with_progress(&|_| (), visit)
    }

    /// Like [`Self::scan`], but visits only the cells of some columns of [`Self::header`], wherever a row's own header has them.
    pub(super) fn scan_columns(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(&mut dyn Iterator<Item = &str>) -> bool,
    ) -> Result<(), FileError> {
        let mut per_header = PerHeader::default();
        self.scan(|row| {
            let columns = per_header.of(row, |header| {
                let find = |&column: &usize| header.find(&self.header.unique_name(column)).ok().flatten();
                Ok(Vec::from_iter(columns.iter().filter_map(find)))
            })?;
            Ok(visit(&mut columns.iter().map(|&column| row.cell(column))))
        })
    }

    /// Visits every row, and reports the bytes read.
    pub(super) fn read(
        &self,
        on_progress: Progress,
        mut visit: impl FnMut(&Row) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        self.scan_with_progress(on_progress, |row| visit(row).map(|()| true))
    }

    fn scan_with_progress(
        &self,
        on_progress: Progress,
        mut visit: impl FnMut(&Row) -> Result<bool, FileError>,
    ) -> Result<(), FileError> {
        let mut place = Place::under(&self.header);
        for block in self.header.text.blocks() {
            let block = block?;
            if !self.walk(&block, &mut place, &mut visit)? {
                break;
            }
            on_progress(block.text.len() as u64);
        }
        Ok(())
    }

    /// Visits the rows of one block. Returns whether `visit` wants more.
    fn walk(
        &self,
        block: &Block,
        place: &mut Place,
        mut visit: impl FnMut(&Row) -> Result<bool, FileError>,
    ) -> Result<bool, FileError> {
        let joined = place.unfinished.take().map(|start| Block {
            text: start.text + &block.text,
            is_last: block.is_last,
            ..start
        });
        let mut splitter = Splitter::new(joined.as_ref().unwrap_or(block), &self.header.separator);
        while splitter.next(&mut place.row.cells) {
            if !self.take_row(place, &mut visit)? {
                return Ok(false);
            }
        }
        place.unfinished = splitter.unfinished;
        match place.unfinished.as_ref().filter(|start| start.text.len() > MAX_ROW_BYTES) {
            Some(start) => Err(self.header.text.row_too_long(start.first_line)),
            None if block.is_last => self.visit_held(place, &mut visit),
            None => Ok(true),
        }
    }

    /// Visits the row at `place`, takes it as a header, or holds it back. Returns whether `visit` wants more.
    #[inline]
    fn take_row(
        &self,
        place: &mut Place,
        visit: &mut impl FnMut(&Row) -> Result<bool, FileError>,
    ) -> Result<bool, FileError> {
        let Row { cells, header, .. } = &place.row;
        let is_best_header = cells.line == self.header.row.line;
        if is_best_header || !header.is_plainly_data(cells) {
            if is_best_header || (cells.line >= self.start && header.is_followed_by(cells)) {
                return self.take_header(place, visit);
            }
            if !header.is_data(cells) && place.held.len() < MAX_ROWS_ABOVE {
                place.held.push(cells.clone());
                return Ok(true);
            }
        }
        Ok((place.held.is_empty() || self.visit_held(place, visit)?)
            && self.visit_row(&mut place.row, visit)?)
    }

    fn take_header(
        &self,
        place: &mut Place,
        visit: &mut impl FnMut(&Row) -> Result<bool, FileError>,
    ) -> Result<bool, FileError> {
        let Place { row, held, .. } = place;
        let (mut header, title) = (row.header.clone(), header::title(held));
        if !held.is_empty() || !header.row.cells().eq(row.cells()) {
            let later = self.header.followed_by(row, held.clone());
            self.header.check_same_zone(&later)?;
            held.retain(|above| !later.includes(above));
            if row.line == self.header.row.line {
                header = self.header.clone();
            } else if !header.is_repeated_by(&later) {
                header =
                    if self.header.is_repeated_by(&later) { self.header.clone() } else { Arc::new(later) };
            }
        }
        let wants_more = self.visit_held(place, visit)?;
        (place.row.header, place.row.follows_header, place.row.title) = (header, true, Some(title));
        Ok(wants_more)
    }

    fn visit_held(
        &self,
        Place { row, held, .. }: &mut Place,
        visit: &mut impl FnMut(&Row) -> Result<bool, FileError>,
    ) -> Result<bool, FileError> {
        for mut cells in held.drain(..) {
            std::mem::swap(&mut row.cells, &mut cells);
            let wants_more = self.visit_row(row, visit)?;
            row.cells = cells;
            if !wants_more {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn visit_row(
        &self,
        row: &mut Row,
        visit: &mut impl FnMut(&Row) -> Result<bool, FileError>,
    ) -> Result<bool, FileError> {
        if row.line < self.start {
            return Ok(true);
        }
        row.cells.fill_blanks(&row.header.defaults);
        let wants_more = visit(row)?;
        (row.follows_header, row.title) = (false, None);
        Ok(wants_more)
    }
}

impl Place {
    fn under(header: &Arc<Header>) -> Self {
        Self {
            row: Row { cells: Cells::default(), header: header.clone(), follows_header: true, title: None },
            unfinished: None,
            held: Vec::new(),
        }
    }

    /// Whether the next block can be read as if it began a table with this header.
    fn is_under(&self, header: &Arc<Header>) -> bool {
        self.unfinished.is_none()
            && self.held.is_empty()
            && self.row.title.is_none()
            && Arc::ptr_eq(&self.row.header, header)
    }
}
