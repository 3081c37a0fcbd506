//! The columns of `sacct`'s output, and the repair of rows in which a user's text holds the separator or a line break.

use std::borrow::Cow;
use std::collections::VecDeque;

use unstrand_model::problem::FileError;

use super::sacct::FIELDS;
use crate::files::dates::DateParts;
use crate::files::numbers::is_number;
use crate::files::table::{Header, Row, Separator, plain};
use crate::slurm::states;

/// The fields that hold what a user or an administrator typed. `sacct` escapes nothing in them.
const FREE_TEXT: &str = "jobname comment admincomment systemcomment constraints extra workdir submitline wckey container stdin stdout stderr licenses";
/// A row with more surplus cells than this is not repaired, which bounds the search.
const MAX_SURPLUS: usize = 200;
/// The most lines that are joined into one row.
const MAX_LINES: usize = 500;

pub struct Columns {
    pub id: usize,
    pub start: usize,
    pub end: usize,
    pub submit: Option<usize>,
    pub eligible: Option<usize>,
    pub state: Option<usize>,
    pub requested: Option<usize>,
    pub allocated: Option<usize>,
    pub nodes: Option<usize>,
    pub priority: Option<usize>,
    pub partition: Option<usize>,
    /// The first of these columns that is not blank names the tenant.
    pub tenants: Vec<usize>,
    pub queues: Vec<usize>,
    free_text: Vec<usize>,
}

impl Columns {
    pub fn of(header: &Header, tenant: Option<&str>) -> Result<Self, FileError> {
        let lacking = |what: &str| {
            header.error(format!("this is no header with {what}; export with `sacct -P -o {FIELDS}`"))
        };
        let any_of = |names: &[&str]| -> Result<Vec<usize>, FileError> {
            names.iter().filter_map(|name| header.find(name).transpose()).collect()
        };
        let is_free_text =
            |&column: &usize| FREE_TEXT.split(' ').any(|name| name == plain(header.row.cell(column)));
        let columns = Self {
            id: *any_of(&["JobID", "JobIDRaw"])?.first().ok_or_else(|| lacking("JobID"))?,
            start: header.find("Start")?.ok_or_else(|| lacking("Start"))?,
            end: header.find("End")?.ok_or_else(|| lacking("End"))?,
            submit: header.find("Submit")?,
            eligible: header.find("Eligible")?,
            state: header.find("State")?,
            requested: header.find("ReqTRES")?,
            allocated: header.find("AllocTRES")?,
            nodes: header.find("NodeList")?,
            priority: header.find("Priority")?,
            partition: header.find("Partition")?,
            tenants: tenant
                .map_or_else(|| any_of(&["Account", "User"]), |name| Ok(vec![header.column(name)?]))?,
            queues: any_of(&["Partition", "QOS"])?,
            free_text: (0..header.row.cells().len()).filter(is_free_text).take(16).collect(),
        };
        columns.allocated.or(columns.requested).ok_or_else(|| lacking("AllocTRES"))?;
        Ok(columns)
    }

    pub fn times(&self) -> [Option<usize>; 4] {
        [self.submit, self.eligible, Some(self.start), Some(self.end)]
    }

    pub fn has_id(&self, row: &Row) -> bool {
        let id = row.cell(self.id);
        id.starts_with(|c: char| c.is_ascii_digit()) && !id.contains(' ')
    }

    /// The row with its cells in their columns, or `None` if the line may be only part of a row. Such lines are for a
    /// [`Joiner`].
    pub fn whole<'a>(&self, line: &'a Row) -> Option<Cow<'a, Row>> {
        let row = self.aligned(line);
        let is_short = row.cells().len() < row.header.row.cells().len();
        (self.has_id(&row) && (!is_short || (self.fits(&row) && !self.is_cut_short(&row)))).then_some(row)
    }

    /// Whether a line ends before a column that is read. `sacct` prints blank cells too, whereas a spreadsheet may not.
    fn is_cut_short(&self, row: &Row) -> bool {
        let others = [self.state, self.requested, self.allocated, self.nodes, self.priority];
        let read = self.times().into_iter().chain(others).flatten();
        let mut read = read.chain(self.tenants.iter().chain(&self.queues).copied());
        matches!(row.header.separator, Separator::Literal(_))
            && read.any(|column| column >= row.cells().len())
    }

    /// Whether a line may be the first of a row that has a line break in a field of free text.
    fn may_begin_row(&self, line: &Row) -> bool {
        self.free_text
            .first()
            .is_some_and(|&first| first < line.cells().len() && (first < self.id || self.has_id(line)))
    }

    /// The row with one cell for each column. Surplus cells are given to one or two fields of free text, in
    /// such a way that the other fields hold what they should.
    fn aligned<'a>(&self, row: &'a Row) -> Cow<'a, Row> {
        let surplus = row.cells().len().saturating_sub(row.header.row.cells().len());
        if !(1..=MAX_SURPLUS).contains(&surplus) || !matches!(row.header.separator, Separator::Literal(_)) {
            return Cow::Borrowed(row);
        }
        let pairs = self.free_text.iter().flat_map(|&first| {
            self.free_text.iter().filter(move |&&second| second >= first).map(move |&second| (first, second))
        });
        let shares = (1..=surplus).rev().flat_map(|share| pairs.clone().map(move |pair| (pair, share)));
        let mut repairs = shares.map(|((first, second), share)| {
            let mut repaired = row.clone();
            repaired.cells.join(first, share);
            repaired.cells.join(second, surplus - share);
            repaired
        });
        repairs.find(|repaired| self.fits(repaired)).map_or(Cow::Borrowed(row), Cow::Owned)
    }

    fn fits(&self, row: &Row) -> bool {
        let cell = |column: Option<usize>| column.map(|column| row.cell(column));
        let is_time = |cell: &str| {
            matches!(cell, "Unknown" | "None") || DateParts::parse(cell).is_some() || is_number(cell)
        };
        let is_state = |cell: &str| cell.split(' ').next().and_then(states::state).is_some();
        row.cell(self.id).starts_with(|c: char| c.is_ascii_digit())
            && self.times().into_iter().filter_map(cell).all(is_time)
            && cell(self.state).is_none_or(is_state)
            && [self.requested, self.allocated].into_iter().filter_map(cell).all(|list| {
                list.is_empty() || list.contains("node=") || list.contains("cpu=") || list.contains("gres/")
            })
    }
}

/// Joins the lines of rows in which a user's text holds a line break.
#[derive(Default)]
pub struct Joiner {
    lines: VecDeque<Row>,
}

impl Joiner {
    /// Takes the next line that is not [`Columns::whole`]. Returns the row that it completes, if any, after the earlier lines
    /// that belong to no row.
    pub fn add(&mut self, line: &Row, columns: &Columns) -> Result<Vec<Row>, FileError> {
        let is_new_header =
            self.lines.back().is_some_and(|last| !last.header.row.cells().eq(line.header.row.cells()));
        let mut rows = if is_new_header { self.finish()? } else { Vec::new() };
        self.lines.push_back(line.clone());
        if let Some((first, row)) = self.last_row(columns) {
            self.lines.truncate(first);
            rows.extend(self.finish()?);
            rows.push(row);
        } else if self.lines.len() > MAX_LINES {
            rows.extend(self.lines.pop_front().map(left_over).transpose()?.flatten());
        }
        Ok(rows)
    }

    /// Returns the lines that belong to no row. Fails if one of them is part of a job's row.
    pub fn finish(&mut self) -> Result<Vec<Row>, FileError> {
        self.lines.drain(..).filter_map(|line| left_over(line).transpose()).collect()
    }

    /// The row that the last few lines make, and the index of the first of them.
    fn last_row(&self, columns: &Columns) -> Option<(usize, Row)> {
        let mut cells = 1;
        let first = self.lines.iter().rposition(|line| {
            cells += line.cells().len().saturating_sub(1);
            cells >= line.header.row.cells().len() && columns.may_begin_row(line)
        })?;
        let mut row = self.lines[first].clone();
        self.lines.range(first + 1..).for_each(|line| row.cells.continue_with(line));
        let row = columns.aligned(&row);
        (row.cells().len() == row.header.row.cells().len() && columns.fits(&row))
            .then(|| (first, row.into_owned()))
    }
}

/// `None` for a line that is only part of a text in the first or the last field.
fn left_over(line: Row) -> Result<Option<Row>, FileError> {
    let columns = Columns::of(&line.header, None)?;
    let (cells, width) = (line.cells().len(), line.header.row.cells().len());
    if cells == 1 && !columns.free_text.is_empty() {
        return Ok(None);
    }
    let is_text_inside =
        |text: &[usize]| !text.is_empty() && !text.contains(&0) && !text.contains(&(width - 1));
    let is_end_of_row = cells < width && line.filled().nth(1).is_some() && is_text_inside(&columns.free_text);
    if columns.is_cut_short(&line) && (columns.has_id(&line) || is_end_of_row) {
        return Err(line.error(
            "this row is cut short, and the lines beside it do not complete it; if a job's name or comment holds a line break, export without that field",
        ));
    }
    Ok(Some(line))
}
