//! A first look at a file of which nothing is known, for drafting a site file.

use std::path::Path;

use jiff::tz::Offset;
use unstrand_model::problem::FileError;
use unstrand_model::time::Time;
use unstrand_model::units::Unit;

use super::dates::{DateOrder, Spelling};
pub use super::jobs::sacct::FIELDS as SACCT_FIELDS;
use super::numbers::read_either;
use super::nvidia_smi::fields::Columns;
pub use super::table::{Row, Table, plain};
pub use crate::slurm::resources::Resources;

/// A header is judged by this many of the rows below it.
const ROWS_COMPARED: usize = 20;

/// Takes for the header the row with the most names that stand above cells with digits.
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

/// A cell's number, under whichever decimal mark fits, and the text after it if that is short enough for a unit.
pub fn number(cell: &str) -> Option<(f64, &str)> {
    read_either(cell).filter(|(_, unit)| unit.is_empty() || unit.parse::<Unit>().is_ok())
}

/// What a date shows of itself.
#[derive(Clone, Copy)]
pub struct Date {
    /// As if its clock were in UTC.
    pub time: Time,
    pub has_clock: bool,
    pub has_offset: bool,
    /// Whether it is another day if day and month change places.
    pub needs_order: bool,
    /// Whether it shows which comes first in its whole file.
    pub settles_order: bool,
}

pub fn date(cell: &str) -> Option<Date> {
    let is_whole_number = cell.bytes().all(|byte| byte.is_ascii_digit());
    let spelling = Spelling::parse(cell).filter(|_| !is_whole_number || cell.starts_with("20"))?;
    let civil = spelling.civil(spelling.implied_order().unwrap_or(DateOrder::Dmy))?;
    Some(Date {
        time: Offset::UTC.to_timestamp(civil).ok()?.into(),
        has_clock: spelling.clock.is_some(),
        has_offset: spelling.offset.is_some(),
        needs_order: spelling.needs_order(),
        settles_order: spelling.implied_order().is_some(),
    })
}

/// Of an `nvidia-smi` log's header: the column of its times, and any that tells its GPUs apart.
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
