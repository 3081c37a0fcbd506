//! A file's header and first rows, and what they show of its columns.

use std::path::Path;

use unstrand_adapters::files::survey::{self, Row, Table, plain};
use unstrand_model::problem::FileError;
use unstrand_model::yaml::PLACEHOLDER;

use crate::yaml_lines::Line;

const MAX_ROWS: usize = 200;

pub(super) struct Sample {
    pub path: String,
    /// The file's name without its extension.
    pub stem: String,
    pub table: Table,
    pub rows: Vec<Row>,
}

impl Sample {
    pub fn of(path: &Path) -> Result<Self, FileError> {
        let (table, mut rows) = (survey::open(path)?, Vec::new());
        table.scan(|row| {
            // Skip rows of units, blank rows and repeated headers, which hold no data.
            rows.extend(
                row.cells()
                    .any(|cell| survey::number(cell).is_some() || survey::date(cell).is_some())
                    .then(|| row.clone()),
            );
            Ok(rows.len() < MAX_ROWS)
        })?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into();
        Ok(Self { path: path.to_string_lossy().into(), stem, table, rows })
    }

    pub fn name(&self, column: usize) -> &str {
        self.table.header.cell(column)
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.table.header.cells().len()).filter(|&column| !self.name(column).is_empty())
    }

    /// Finds the column that matches the earliest of `names`, a space-separated list normalised as by
    /// `plain`.
    pub fn find(&self, names: &str) -> Option<usize> {
        let bare =
            |column| plain(self.name(column).split(['(', '[']).next().unwrap_or_default()).replace('-', "");
        names.split(' ').find_map(|name| self.columns().find(|&column| bare(column) == name))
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
    pub fn time_line(&self, columns: &[usize], mut keys: Vec<String>) -> Result<Line, FileError> {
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
            keys.push(format!("order: {PLACEHOLDER}"));
            line = line.need("dmy if the day comes first, mdy if the month does");
        }
        if is_on_local_clock || dates.iter().any(|date| !date.has_offset) {
            keys.push("zone: UTC".into());
            line = line.guess("the zone; write the clock's own, such as Europe/Berlin");
        }
        Ok(Line { yaml: format!("time: {{ {} }}", keys.join(", ")), ..line })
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
