//! A file's header and first rows, and what they show of its columns.

use std::path::Path;
use std::sync::Arc;

use unstrand_adapters::files::survey::{self, Header, Row, Table, plain};
use unstrand_model::problem::FileError;

use super::blanks::blank;
use crate::yaml_lines::Line;

const MAX_ROWS: usize = 200;

pub(super) struct Sample {
    pub path: String,
    /// The file's name without its extension, or the name of the sheet.
    pub stem: String,
    pub table: Table,
    pub rows: Vec<Row>,
    units: Option<Row>,
}

impl Sample {
    /// That of a file, or of each sheet of a workbook.
    pub fn all_in(path: &Path) -> Result<Vec<Self>, FileError> {
        survey::open(path)?.into_iter().map(|table| Self::of(path, table)).collect()
    }

    fn of(file: &Path, table: Table) -> Result<Self, FileError> {
        let (mut rows, mut units) = (Vec::new(), None);
        table.scan(|row| {
            if Arc::ptr_eq(&row.header, &table.header) {
                if row.cells().any(survey::is_value) {
                    rows.push(row.clone());
                } else if rows.is_empty() && survey::is_of_units(row) {
                    units = Some(row.clone());
                }
            }
            Ok(rows.len() < MAX_ROWS)
        })?;
        let path: String = table.path().to_string_lossy().into();
        let sheet = path.strip_prefix(&*file.to_string_lossy()).and_then(|rest| rest.strip_prefix('#'));
        let stem =
            sheet.map_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into(), Into::into);
        Ok(Self { path, stem, table, rows, units })
    }

    pub fn name(&self, column: usize) -> &str {
        self.table.header.row.cell(column)
    }

    /// The name of a point, where a file of one point has it on its first line, as in `history:Hall/PDU1_kW`.
    pub fn title(&self) -> Option<String> {
        let first = self.table.header.above.first().filter(|row| row.filled().count() == 1)?;
        let name = first.cell(0).rsplit_once([':', '/'])?.1.trim();
        name.starts_with(char::is_alphabetic).then(|| name.into())
    }

    /// What the row of units says of a column of `header`.
    pub fn unit_below(&self, header: &Arc<Header>, column: usize) -> Option<&str> {
        survey::bare_unit(self.units.as_ref().filter(|row| Arc::ptr_eq(&row.header, header))?.cell(column))
    }

    /// The columns that have a name, and any without one that holds the dates.
    pub fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        let all = 0..self.table.header.row.cells().len();
        all.filter(|&column| !self.name(column).is_empty() || self.holds_dates(column))
    }

    pub fn holds_dates(&self, column: usize) -> bool {
        // A counter such as 20260101 would pass for a date.
        let is_date = |cell: &str| survey::date(cell).is_some();
        self.cells(column).take(5).any(is_date)
            && self.mostly(column, is_date)
            && (column == 0
                || self.numbers(column).next().is_none()
                || self.is_named(column, survey::TIME_NAMES))
    }

    /// Whether a column has one of `names`, a space-separated list normalised as by `plain`.
    pub fn is_named(&self, column: usize, names: &str) -> bool {
        let bare = plain(self.name(column).split(['(', '[']).next().unwrap_or_default()).replace('-', "");
        names.split(' ').any(|name| name == bare)
    }

    /// Finds the column that has the earliest of `names`.
    pub fn find(&self, names: &str) -> Option<usize> {
        names.split(' ').find_map(|name| self.columns().find(|&column| self.is_named(column, name)))
    }

    /// The column's cells that are not blank.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty())
    }

    pub fn mostly(&self, column: usize, predicate: impl Fn(&str) -> bool) -> bool {
        self.cells(column).filter(|cell| predicate(cell)).count() * 2 > self.cells(column).count()
    }

    pub fn numbers(&self, column: usize) -> impl Iterator<Item = f64> {
        self.cells(column).filter_map(|cell| Some(survey::number(cell)?.0))
    }

    /// Drafts a source's `time` line from the times in `columns`. `keys` are the entries that the caller has
    /// already determined.
    pub fn time_line(&self, columns: &[usize], keys: Vec<String>) -> Result<Option<Line>, FileError> {
        self.time_line_unless_stated(columns, keys, false)
    }

    /// Like [`Self::time_line`], for a source that reads a column of zones.
    pub fn time_line_with_zones(
        &self,
        columns: &[usize],
        keys: Vec<String>,
    ) -> Result<Option<Line>, FileError> {
        self.time_line_unless_stated(columns, keys, self.rows.iter().all(survey::row_states_zone))
    }

    fn time_line_unless_stated(
        &self,
        columns: &[usize],
        mut keys: Vec<String>,
        has_zones: bool,
    ) -> Result<Option<Line>, FileError> {
        let mut line = Line::default();
        let mut is_on_local_clock = false;
        let dates: Vec<_> =
            columns.iter().flat_map(|&column| self.cells(column)).filter_map(survey::date).collect();
        if dates.is_empty() {
            let counts: Vec<_> = columns.iter().flat_map(|&column| self.numbers(column)).collect();
            let unit = time_unit(&counts);
            keys.push(format!("unit: {unit}"));
            is_on_local_clock = unit == "excel";
            line = line.guess("the unit, from the size of the numbers");
        } else if dates.iter().any(|date| date.needs_order) && !self.settles_order(columns)? {
            keys.push(format!("order: {}", blank("dmy")));
            line = line.need("dmy if the day comes first, mdy if the month does");
        }
        let likely_offset = dates.iter().find_map(|date| date.likely_offset);
        let is_stated = has_zones || survey::states_zone(&self.table.header, columns);
        if !is_stated && (is_on_local_clock || dates.iter().any(|date| !date.has_zone)) {
            let zone = likely_offset.map_or("UTC".into(), |offset| {
                let minutes = offset.seconds() / 60;
                format!("\"{:+03}:{:02}\"", minutes / 60, minutes.abs() % 60)
            });
            keys.push(format!("zone: {zone}"));
            line = line.guess("the zone; write the clock's own, such as Europe/Berlin");
        }
        Ok((!keys.is_empty()).then(|| Line { yaml: format!("time: {{ {} }}", keys.join(", ")), ..line }))
    }

    /// Asks for the decimal mark, if the numbers in `columns` do not show it.
    pub fn decimal_line(&self, columns: &[usize]) -> Option<Line> {
        let cells = columns.iter().flat_map(|&column| self.cells(column));
        survey::needs_decimal(&self.table, columns.into(), cells).then(|| {
            Line::new(format!("decimal: {}", blank("point")))
                .need("point if 1.234 is a little over one, or else comma")
        })
    }

    fn settles_order(&self, columns: &[usize]) -> Result<bool, FileError> {
        let mut is_settled = false;
        self.table.scan(|row| {
            is_settled = columns
                .iter()
                .filter_map(|&column| survey::date(row.cell(column)))
                .any(|date| date.settles_order);
            Ok(!is_settled)
        })?;
        Ok(is_settled)
    }
}

fn time_unit(counts: &[f64]) -> &'static str {
    let largest = counts.iter().copied().fold(0.0, f64::max);
    let steps = counts.windows(2).map(|pair| (pair[1] - pair[0]).abs()).filter(|&step| step > 0.0);
    let step = steps.reduce(f64::min).unwrap_or(0.0);
    match largest {
        1e17.. => "ns",
        1e14.. => "us",
        // These times count from the start of the recording, not from 1970.
        _ if step >= 1e6 && counts.iter().all(|count| count % 1e6 == 0.0) && largest < 1e12 => "us",
        1e11.. => "ms",
        36_526.0..73_051.0 if step < 1.0 && counts.iter().all(|&count| count > 36_526.0) => "excel",
        _ => "s",
    }
}
