//! Inspects a file of unknown format, to help draft a site file.

use std::path::Path;

use jiff::tz::Offset;
use unstrand_model::problem::FileError;
use unstrand_model::time::Time;
use unstrand_model::units::Unit;

pub use super::csv::{status_columns, unit_column};
use super::dates::{DateOrder, DateParts};
pub use super::energy::Energy;
pub use super::jobs::sacct_columns::{Columns as SacctColumns, Joiner};
pub use super::labels::{Statistic, bare_unit, maxima, split_unit, words};
use super::numbers::{NumberReader, read_either};
pub use super::nvidia_smi::fields::Columns as GpuLog;
pub use super::nvidia_smi::rounds::gpus_by_position;
use super::table::Search;
pub use super::table::{Cells, Header, PerHeader, Row, Table, plain, readable};
use super::zones;
pub use super::zones::column as zone_column;
pub use crate::slurm::resources::Resources;

/// The usual names of a column of times, normalised by [`plain`].
pub const TIME_NAMES: &str = "timestamp time datetime date ts t epoch unixtime times timems clock";
/// A candidate header is scored on this many rows below it.
const ROWS_COMPARED: usize = 5;
/// Added to the score of a header above times, and twice to that of a header whose fields are known.
const CERTAIN: usize = 1 << 24;

/// Opens a file, or the sheets of a workbook. The header is the row with the most names directly above rows
/// that hold numbers or dates.
pub fn open(path: &Path) -> Result<Vec<Table>, FileError> {
    Table::sheets(path, &Search { score: &score, enough: CERTAIN, key: "" })
}

fn score(rows: &[Cells]) -> usize {
    let header = &rows[0];
    if header.filled().nth(1).is_none() || header.cells().any(|cell| date(cell).is_some()) {
        return 0;
    }
    let is_of_jobs = header.cells().any(|cell| ["jobid", "jobidraw"].contains(&&*plain(cell)));
    if is_of_jobs || GpuLog::of(header).signals() > 0 {
        return 2 * CERTAIN;
    }
    let is_blank = |row: &&Cells| !row.cells().any(|cell| cell.contains(char::is_alphanumeric));
    let below = rows[1..]
        .iter()
        .take(4 * ROWS_COMPARED)
        .filter(|row| !is_blank(row))
        .skip_while(|row| is_of_units(row));
    let data: Vec<_> = below.take(ROWS_COMPARED).take_while(|row| row.cells().any(is_value)).collect();
    let weight = |(column, name): (usize, &str)| match name {
        _ if name.is_empty() || is_value(name) || data.iter().all(|row| row.cell(column).is_empty()) => 0,
        _ if bare_unit(name).is_none() && data.iter().any(|row| is_value(row.cell(column))) => 2,
        _ => 1,
    };
    let names: usize = header.cells().enumerate().map(weight).sum();
    let has_dates = data.iter().any(|row| row.cells().any(|cell| date(cell).is_some()));
    let is_above_times = data.len() > 1 && !header.cells().any(is_value) && (has_dates || names_time(header));
    names * data.len() + if is_above_times && names > 0 { CERTAIN } else { 0 }
}

fn names_time(row: &Cells) -> bool {
    row.filled().any(|cell| TIME_NAMES.split(' ').any(|name| name == plain(cell)))
}

/// Whether a row gives the units of the columns above it, and is not itself a header such as `time,kW`.
pub fn is_of_units(row: &Cells) -> bool {
    let units = row.filled().filter(|cell| bare_unit(cell).is_some()).count();
    units > 0 && units * 3 >= row.filled().count() && !row.cells().any(is_value) && !names_time(row)
}

pub fn is_value(cell: &str) -> bool {
    number(cell).is_some() || date(cell).is_some()
}

/// A cell's number, under whichever decimal mark fits, and its unit. `None` if the suffix is not a known
/// unit.
pub fn number(cell: &str) -> Option<(f64, &str)> {
    read_either(super::csv::split_status(cell).0)
        .filter(|(_, unit)| unit.is_empty() || unit.parse::<Unit>().is_ok())
}

/// Whether some of `cells` could have a decimal mark or a thousands separator, and no row of the file tells.
pub fn needs_decimal<'a>(
    table: &Table,
    columns: Vec<usize>,
    mut cells: impl Iterator<Item = &'a str>,
) -> bool {
    let numbers = NumberReader::new(table, columns, None);
    cells.any(|cell| numbers.read(cell).is_err())
}

/// Whether the file states the zone of these columns in or above its header.
pub fn states_zone(header: &Header, columns: &[usize]) -> bool {
    zones::stated(header, columns).is_some()
}

/// Whether a row has a known zone in a column of zones.
pub fn row_states_zone(row: &Row) -> bool {
    zones::column(&row.header)
        .is_some_and(|column| zones::in_cell(row.header.row.cell(column), row.cell(column)).is_some())
}

/// What can be inferred from a single date cell.
#[derive(Clone, Copy)]
pub struct Date {
    /// The time, read as if it were UTC.
    pub time: Time,
    pub has_clock: bool,
    /// Whether it has an offset, or an abbreviation that stands for only one.
    pub has_zone: bool,
    /// The most usual meaning of an abbreviation that has several.
    pub likely_offset: Option<Offset>,
    /// Whether the date changes if day and month are swapped.
    pub needs_order: bool,
    /// Whether this date determines the order of day and month for its whole file.
    pub settles_order: bool,
}

pub fn date(cell: &str) -> Option<Date> {
    let is_whole_number = cell.bytes().all(|byte| byte.is_ascii_digit());
    let parts = DateParts::parse(cell).filter(|_| !is_whole_number || cell.starts_with("20"))?;
    let civil = parts.civil(parts.implied_order().unwrap_or(DateOrder::Dmy))?;
    let meanings = parts.abbreviated.unwrap_or_default();
    Some(Date {
        time: Offset::UTC.to_timestamp(civil).ok()?.into(),
        has_clock: parts.clock.is_some(),
        has_zone: parts.offset.is_some() || meanings.len() == 1,
        likely_offset: meanings
            .first()
            .filter(|_| meanings.len() > 1)
            .and_then(|&minutes| zones::offset(minutes)),
        needs_order: parts.needs_order(),
        settles_order: parts.implied_order().is_some(),
    })
}
