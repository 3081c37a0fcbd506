//! Reads the rows of a source's files into one track for each of its points.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use unstrand_model::problem::FileError;

use super::Config;
use super::names::Names;
use crate::files::numbers::{NumberReader, is_number};
use crate::files::table::{Row, Table};
use crate::files::times::{SKIPPED_HOUR, TimeReader};
use crate::files::track::{NO_NUMBER, TrackBuilder};
use crate::files::warnings::{WarningKind, WarningTally};
use crate::files::{Contents, Request};

/// 192 is OPC's code for a good reading.
const GOOD_QUALITIES: [&str; 4] = ["good", "ok", "true", "192"];

const NO_TIME: WarningKind =
    WarningKind { what: "rows with no time are left out", advice: "a row of totals does no harm" };
const NOT_GOOD: WarningKind = WarningKind {
    what: "readings whose quality is not good count as bad",
    advice: "`good` in `long` lists the qualities to trust",
};
const NO_ROWS: WarningKind = WarningKind { what: "files without readings", advice: "check the export" };

/// The indices, in one file, of the columns that the site file names.
struct Columns {
    time: usize,
    clock: Option<usize>,
    names: Vec<usize>,
    quality: Option<usize>,
    /// Each point's value column, if this file has it.
    values: Vec<Option<usize>>,
}

struct Reader<'a> {
    config: &'a Config,
    tracks: Vec<TrackBuilder>,
    names: Names<'a>,
    tally: WarningTally,
    /// For each point, whether any file has its column, and whether any row belongs to it.
    has_column: Vec<bool>,
    has_row: Vec<bool>,
}

impl Config {
    pub(in crate::files) fn read(&self, files: &[PathBuf], request: Request) -> Result<Contents, FileError> {
        let mut reader = Reader {
            config: self,
            tracks: self.points.iter().map(|mapping| TrackBuilder::new(mapping.point)).collect(),
            names: Names::new(&self.points),
            tally: WarningTally::default(),
            has_column: vec![false; self.points.len()],
            has_row: vec![false; self.points.len()],
        };
        let mut has_rows = false;
        for (index, file) in files.iter().enumerate() {
            let table = self.open(file)?;
            let columns = reader.columns(&table, index + 1 == files.len())?;
            let has_own_rows = reader.read_file(&table, &columns, request)?;
            reader.tally.note(NO_ROWS, usize::from(!has_own_rows), || table.file_error("this one"));
            has_rows |= has_own_rows;
        }
        let Reader { tracks, names, mut tally, has_row, .. } = reader;
        let about_files = |message| FileError::new(&files[0], None, message);
        if !has_rows {
            return Err(about_files(format!(
                "has no row with a time in `{}`; check the export",
                self.time_column
            )));
        }
        let absence = has_row.iter().position(|has_row| !has_row);
        let absence = absence.map(|point| about_files(names.absence(&self.points[point].name)));
        if let Some(absence) = absence.clone().filter(|_| !has_row.contains(&true)) {
            return Err(absence);
        }
        let finish = |track: TrackBuilder| track.finish(request, self.stale_after, &files[0], &mut tally);
        let tracks = tracks.into_iter().map(finish).collect();
        Ok(Contents {
            tracks,
            jobs: Vec::new(),
            warnings: absence.into_iter().chain(tally.into_warnings()).collect(),
        })
    }

    fn open(&self, file: &Path) -> Result<Table, FileError> {
        let names = self.long.iter().flat_map(|long| &long.point.0);
        let values = self.points.iter().map(|mapping| &mapping.column);
        let wanted = [&self.time_column].into_iter().chain(&self.clock_column).chain(names).chain(values);
        Table::with_columns(file, wanted.map(String::as_str))
    }

    fn is_good(&self, quality: &str) -> bool {
        match self.long.as_ref().and_then(|long| long.good.as_ref()) {
            Some(good) => good.0.iter().any(|good| good.eq_ignore_ascii_case(quality)),
            None => GOOD_QUALITIES.iter().any(|good| good.eq_ignore_ascii_case(quality)),
        }
    }
}

impl Reader<'_> {
    /// A file may lack some points' columns, as long as it has at least one and other files have the rest.
    fn columns(&mut self, table: &Table, is_last: bool) -> Result<Columns, FileError> {
        let (config, long) = (self.config, self.config.long.as_ref());
        let names = long.iter().flat_map(|long| &long.point.0);
        let columns = Columns {
            time: table.column(&config.time_column)?,
            clock: config.clock_column.as_ref().map(|name| table.column(name)).transpose()?,
            names: names.map(|name| table.column(name)).collect::<Result<_, _>>()?,
            quality: long
                .and_then(|long| long.quality.as_ref())
                .map(|name| table.column(&name.0))
                .transpose()?,
            values: config
                .points
                .iter()
                .map(|mapping| table.find(&mapping.column))
                .collect::<Result<_, _>>()?,
        };
        let has_none = columns.values.iter().all(Option::is_none);
        for ((mapping, column), is_found) in
            config.points.iter().zip(&columns.values).zip(&mut self.has_column)
        {
            *is_found |= column.is_some();
            if has_none || (is_last && !*is_found) {
                table.column(&mapping.column)?;
            }
        }
        Ok(columns)
    }

    /// Returns whether any row had a time.
    fn read_file(&mut self, table: &Table, columns: &Columns, request: Request) -> Result<bool, FileError> {
        let Self { config, tracks, names, tally, has_row, .. } = self;
        let mut times = TimeReader::new(&config.time, table, vec![columns.time], config.decimal);
        let mut numbers =
            NumberReader::new(table, columns.values.iter().flatten().copied().collect(), config.decimal);
        let every_point: Vec<_> = (0..tracks.len()).collect();
        let has_numbers =
            |row: &Row| columns.values.iter().flatten().any(|&column| is_number(row.cell(column)));
        let mut has_rows = false;

        table.read(request.on_progress, |row| {
            let stamp = match times.read(row, columns.time, columns.clock) {
                Ok(Some(stamp)) => stamp,
                // A repeated header, a blank row, a row of units or a footer.
                _ if table.is_header(row, columns.time)? || !has_numbers(row) => return Ok(()),
                Ok(None) => {
                    tally.note(NO_TIME, 1, || table.error(row, "this one"));
                    return Ok(());
                }
                Err(why) => return Err(table.error(row, why)),
            };
            table.check_shape(row)?;
            has_rows = true;
            let points =
                if config.long.is_some() { names.points_of(row, &columns.names) } else { &every_point };
            let bad_quality =
                columns.quality.map(|column| row.cell(column)).filter(|quality| !config.is_good(quality));
            for &point in points {
                has_row[point] = true;
                // A blank cell means that there is no reading, whereas text means a bad reading.
                let Some(cell) =
                    columns.values[point].map(|column| row.cell(column)).filter(|cell| !cell.is_empty())
                else {
                    continue;
                };
                let mut raw =
                    tracks[point].number_in(cell, &mut numbers).map_err(|why| table.error(row, why))?;
                let case = |text: &str| {
                    table.error(
                        row,
                        format!(
                            "`{text}` for {}",
                            request.site.signal_name(config.points[point].point.signal)
                        ),
                    )
                };
                if let Some(quality) = bad_quality {
                    tally.note(NOT_GOOD, 1, || case(quality));
                    raw = f64::NAN;
                } else if raw.is_nan() {
                    tally.note(NO_NUMBER, 1, || case(cell));
                } else if stamp.is_skipped {
                    tally.note(SKIPPED_HOUR, 1, || case(row.cell(columns.time)));
                }
                // Some systems fill the skipped hour with `N/A`, which must not mark the next hour's readings
                // as bad.
                if !(stamp.is_skipped && raw.is_nan()) {
                    tracks[point].push(stamp, raw);
                }
            }
            Ok(())
        })?;
        let file = Rc::new(table.path.clone());
        tracks.iter_mut().for_each(|track| track.end_file(&file));
        Ok(has_rows)
    }
}
