//! Turns rows into readings. This runs on all cores, each with a parser of its own.

use unstrand_model::problem::FileError;
use unstrand_model::time::{Span, Time};

use super::columns::{Columns, Value};
use super::names::Names;
use super::sections::Sections;
use super::status::{Status, split_status};
use super::{Config, Mapping};
use crate::files::numbers::{LastUnit, NumberReader, flag, is_number};
use crate::files::survey;
use crate::files::table::{PerHeader, Row};
use crate::files::times::{LastTime, SKIPPED_HOUR, Stamp, TimeReader};
use crate::files::track::NO_NUMBER;
use crate::files::warnings::{WarningKind, WarningTally};

const NO_TIME: WarningKind =
    WarningKind { what: "rows with no time are left out", advice: "a row of totals does no harm" };
const NO_NAME: WarningKind =
    WarningKind { what: "rows that name no point are left out", advice: "repeat the name in every row" };
const OTHER_HEADER: WarningKind = WarningKind {
    what: "rows under a header that lacks a column are left out",
    advice: "if they are readings of these points, give the columns the same names in every header",
};
const NOT_GOOD: WarningKind = WarningKind {
    what: "readings whose status is not good count as bad",
    advice: "the source's `good` lists the statuses to trust",
};
const CUT_SHORT: WarningKind = WarningKind {
    what: "numbers that the end of the file may have cut short are left out",
    advice: "if the number is whole, end the file with a line break",
};
const UNKNOWN_STATUS: WarningKind = WarningKind {
    what: "readings with a status of unknown meaning count as good",
    advice: "list the statuses to trust as the source's `good`",
};

/// How one file spells its times and numbers.
pub(super) struct Spelling<'a> {
    pub times: TimeReader<'a>,
    pub numbers: NumberReader<'a>,
}

/// One cell's value. It is kept small, since millions pass from one thread to another.
pub(super) struct Reading {
    time: Time,
    pub raw: f64,
    pub track: u32,
    /// In the hour that a clock change repeats, the milliseconds until the same local time comes again.
    again_after: i32,
}

impl Reading {
    #[inline]
    pub fn stamp(&self) -> Stamp {
        let again = (self.again_after != 0).then(|| self.time + Span(self.again_after.into()));
        Stamp { again, ..Stamp::exactly(self.time) }
    }
}

/// What one block of rows held.
#[derive(Default)]
pub(super) struct Parsed {
    pub readings: Vec<Reading>,
    pub tally: WarningTally,
    /// For each mapping, whether the header of some row had its column. Empty if no row could be read.
    pub has_column: Vec<bool>,
    /// Whether any row had a time.
    pub has_rows: bool,
    /// Empty for a long file, whose rows name their points.
    pub sections: Sections,
}

pub(super) struct Parser<'a> {
    config: &'a Config,
    columns: PerHeader<Result<Columns, &'a str>>,
    names: Names<'a>,
    every_mapping: Vec<usize>,
    last_time: LastTime,
    last_unit: LastUnit,
    /// For each mapping, the last cell of a column of units that was found to fit.
    checked_units: Vec<String>,
}

impl<'a> Parser<'a> {
    pub fn new(config: &'a Config, names: Names<'a>) -> Self {
        let (columns, last_time, last_unit) = Default::default();
        let count = config.mappings.len();
        let (every_mapping, checked_units) = ((0..count).collect(), vec![String::new(); count]);
        Self { config, columns, names, every_mapping, last_time, last_unit, checked_units }
    }

    #[inline]
    pub fn parse(&mut self, spelling: &Spelling, row: &Row, parsed: &mut Parsed) -> Result<(), FileError> {
        let Self { config, names, last_time, last_unit, checked_units, .. } = self;
        let mut is_new = false;
        let columns = self.columns.of(row, |header| {
            (is_new, *last_time) = (true, Default::default());
            Columns::of(config, header)
        });
        let columns = match columns? {
            Ok(columns) => columns,
            Err(name) => {
                let is_data = row.cells().any(|cell| survey::number(cell).is_some());
                parsed.tally.note(OTHER_HEADER, usize::from(is_data), || {
                    row.error(format!("this one, without `{name}`"))
                });
                return Ok(());
            }
        };
        if is_new || parsed.has_column.is_empty() {
            parsed.has_column.resize(columns.values.len(), false);
            parsed
                .has_column
                .iter_mut()
                .zip(&columns.values)
                .for_each(|(has, value)| *has |= value.is_some());
        }

        if config.long.is_none() {
            parsed.sections.note_row(row, columns);
        }
        if let Some(column) = columns.zone {
            last_time.set_zone(&spelling.times, row.header.row.cell(column), row.cell(column));
        }
        let (date, clock) = (row.cell(columns.time), columns.clock.map(|column| row.cell(column)));
        let stamp = match last_time.read(&spelling.times, date, clock) {
            Ok(Some(stamp)) => stamp,
            failed => return without_time(config, columns, row, failed.err(), &mut parsed.tally),
        };
        row.check_shape()?;
        parsed.has_rows = true;
        if config.long.is_none() {
            parsed.sections.note_time(stamp.time);
        }

        let again_after = stamp.again.map_or(0, |again| (again - stamp.time).0 as i32);
        let mappings =
            if config.long.is_some() { names.mappings_of(row, &columns.names) } else { &self.every_mapping };
        if mappings.is_empty() && columns.names.iter().all(|&column| row.cell(column).is_empty()) {
            parsed.tally.note(NO_NAME, 1, || row.error("this one"));
        }
        for &index in mappings {
            let Some(value) = &columns.values[index] else { continue };
            let mapping = &config.mappings[index];
            if let Some(unit) =
                value.unit.map(|column| row.cell(column)).filter(|unit| *unit != checked_units[index])
            {
                mapping.check_unit(unit).map_err(|why| row.error(why))?;
                unit.clone_into(&mut checked_units[index]);
            }
            let mut add = |column: usize, track: usize| {
                // A blank cell means that there is no reading, whereas text means a bad reading.
                let (cell, own_status) = split_status(row.cell(column));
                if cell.is_empty() && own_status.is_none() {
                    return Ok(());
                }
                let status = own_status.or(value.status.map(|column| row.cell(column)));
                let units = value.maximum_units.filter(|_| column != value.column);
                let unit = units.map_or(mapping.unit, |[own, _]| own);
                let mut raw = spelling
                    .numbers
                    .read_in(cell, unit, mapping.is_scaled, last_unit)
                    .map_err(|why| row.error(why))?;
                if let Some([own, of_mean]) = units {
                    raw = of_mean.express(own.to_base(raw));
                }
                let previous = || parsed.readings.iter().rfind(|reading| reading.track == track as u32);
                if row.is_unterminated
                    && previous().is_some_and(|previous| row.may_be_cut(column, raw, previous.raw))
                {
                    parsed.tally.note(CUT_SHORT, 1, || case(row, cell, mapping));
                    return Ok(());
                }
                if raw.is_nan() || stamp.is_skipped || status.is_some() {
                    raw = in_doubt(config, mapping, value, row, (cell, raw, status), &mut parsed.tally);
                    // Some systems fill the skipped hour with `N/A`, which must not mark the next hour's
                    // readings as bad.
                    if stamp.is_skipped && raw.is_nan() {
                        return Ok(());
                    }
                    parsed
                        .tally
                        .note(SKIPPED_HOUR, usize::from(stamp.is_skipped), || case(row, date, mapping));
                }
                parsed.readings.push(Reading { time: stamp.time, raw, track: track as u32, again_after });
                Ok::<_, FileError>(())
            };
            for (column, track) in
                [(Some(value.column), mapping.track), (value.maximum, mapping.track + config.points.len())]
            {
                if let Some(column) = column {
                    add(column, track)?;
                }
            }
        }
        Ok(())
    }
}

fn case(row: &Row, text: &str, mapping: &Mapping) -> FileError {
    row.error(format!("`{text}` for {}", mapping.label))
}

/// The value of a cell that has a status or holds no number. NaN marks a bad reading.
fn in_doubt(
    config: &Config,
    mapping: &Mapping,
    value: &Value,
    row: &Row,
    (cell, raw, status): (&str, f64, Option<&str>),
    tally: &mut WarningTally,
) -> f64 {
    if let Some(text) = status {
        match Status::of(text, config.good.as_deref()) {
            Status::Good => {}
            // A `Status` that the site file does not name may be that of the equipment.
            Status::Unknown if config.quality.is_none() && (!value.is_quality || text.is_empty()) => {
                tally.note(UNKNOWN_STATUS, usize::from(!text.is_empty()), || case(row, text, mapping))
            }
            Status::Unknown | Status::Bad => {
                tally.note(NOT_GOOD, 1, || case(row, text, mapping));
                return f64::NAN;
            }
        }
    }
    let raw = if raw.is_nan() && mapping.is_flag { flag(cell).map_or(raw, f64::from) } else { raw };
    tally.note(NO_NUMBER, usize::from(raw.is_nan()), || case(row, cell, mapping));
    raw
}

/// Deals with a row whose time cannot be read, for the reason `why` unless the cell has no digit. Without
/// numbers it is a blank row, a footer or a row of units.
fn without_time(
    config: &Config,
    columns: &Columns,
    row: &Row,
    why: Option<String>,
    tally: &mut WarningTally,
) -> Result<(), FileError> {
    if columns.numeric.iter().any(|&column| is_number(row.cell(column))) {
        tally.note(NO_TIME, 1, || row.error("this one"));
        return why.map_or(Ok(()), |why| Err(row.error(why)));
    }
    if row.filled().next().is_some() {
        for (mapping, value) in config.mappings.iter().zip(&columns.values) {
            let cell = value.map_or("", |value| row.cell(value.column));
            mapping.check_unit(cell).map_err(|why| row.error(why))?;
        }
    }
    Ok(())
}
