//! The columns of `sacct`'s output, and the repair of rows in which a user's text holds the separator.

use std::borrow::Cow;

use unstrand_model::problem::FileError;

use super::sacct::FIELDS;
use crate::files::dates::DateParts;
use crate::files::numbers::is_number;
use crate::files::table::{Header, Row, Separator, plain};
use crate::slurm::states;

/// The fields that hold what a user or an administrator typed. `sacct` does not escape its separator in them.
const FREE_TEXT: &str = "jobname comment admincomment systemcomment constraints extra workdir submitline wckey container stdin stdout stderr licenses";
/// A row with more surplus cells than this is not repaired, which bounds the search.
const MAX_SURPLUS: usize = 200;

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

    /// The row with one cell for each column. Surplus cells are given to one or two fields of free text, in
    /// such a way that the other fields hold what they should.
    pub fn aligned<'a>(&self, row: &'a Row) -> Cow<'a, Row> {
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
