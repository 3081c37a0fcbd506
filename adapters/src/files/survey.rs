//! Inspects a file of unknown format, to help draft a site file.

use std::path::Path;

use jiff::tz::Offset;
use unstrand_model::problem::FileError;
use unstrand_model::time::Time;
use unstrand_model::units::Unit;

use super::dates::{DateOrder, DateParts};
pub use super::jobs::sacct::FIELDS as SACCT_FIELDS;
use super::numbers::read_either;
use super::nvidia_smi::fields::Columns;
pub use super::table::{Row, Table, plain};
pub use crate::slurm::resources::Resources;

/// A candidate header is scored on this many rows, including itself.
const ROWS_COMPARED: usize = 20;

/// Opens a file, choosing as its header the row with the most names above cells that hold numbers or dates.
pub fn open(path: &Path) -> Result<Table, FileError> {
    Table::open(path, |rows| {
        let below = &rows[1..rows.len().min(ROWS_COMPARED)];
        let is_value = |cell: &str| number(cell).is_some() || date(cell).is_some();
        if rows[0].cells().any(|cell| date(cell).is_some()) {
            return 0;
        }
        let is_name = |column: usize, name: &str| {
            !name.is_empty() && !is_value(name) && below.iter().any(|row| !row.cell(column).is_empty())
        };
        let names = rows[0].cells().enumerate().filter(|&(column, name)| is_name(column, name));
        names.map(|(column, _)| 1 + usize::from(below.iter().any(|row| is_value(row.cell(column))))).sum()
    })
}

/// A cell's number, under whichever decimal mark fits, and its unit. `None` if the suffix is not a known
/// unit.
pub fn number(cell: &str) -> Option<(f64, &str)> {
    read_either(cell).filter(|(_, unit)| unit.is_empty() || unit.parse::<Unit>().is_ok())
}

/// What can be inferred from a single date cell.
#[derive(Clone, Copy)]
pub struct Date {
    /// The time, read as if it were UTC.
    pub time: Time,
    pub has_clock: bool,
    pub has_offset: bool,
    /// Whether the date changes if day and month are swapped.
    pub needs_order: bool,
    /// Whether this date determines the order of day and month for its whole file.
    pub settles_order: bool,
}

pub fn date(cell: &str) -> Option<Date> {
    let is_whole_number = cell.bytes().all(|byte| byte.is_ascii_digit());
    let parts = DateParts::parse(cell).filter(|_| !is_whole_number || cell.starts_with("20"))?;
    let civil = parts.civil(parts.implied_order().unwrap_or(DateOrder::Dmy))?;
    Some(Date {
        time: Offset::UTC.to_timestamp(civil).ok()?.into(),
        has_clock: parts.clock.is_some(),
        has_offset: parts.offset.is_some(),
        needs_order: parts.needs_order(),
        settles_order: parts.implied_order().is_some(),
    })
}

/// The columns of an `nvidia-smi` log that hold the time and that identify the GPU.
pub struct GpuLog {
    pub time: Option<usize>,
    pub index: Option<usize>,
    pub identity: Option<usize>,
}

pub fn gpu_log(header: &Row) -> Option<GpuLog> {
    let columns = Columns::of(header);
    (columns.signals() > 0).then_some(GpuLog {
        time: columns.time,
        index: columns.index,
        identity: columns.identity,
    })
}
