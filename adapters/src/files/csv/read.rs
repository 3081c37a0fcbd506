//! Reads a source's files into one track for each of its points.

use std::path::PathBuf;

use unstrand_model::problem::FileError;

use super::columns::Columns;
use super::names::{self, Names};
use super::rows::{Parsed, Parser, Spelling};
use super::sections::Sections;
use super::{Config, Mapping};
use crate::files::labels::words;
use crate::files::numbers::NumberReader;
use crate::files::table::{Table, read_in_parallel};
use crate::files::times::TimeReader;
use crate::files::track::{Gathered, TrackBuilder};
use crate::files::warnings::{WarningKind, WarningTally};
use crate::files::{Contents, Request};

const NO_ROWS: WarningKind = WarningKind { what: "files without readings", advice: "check the export" };

/// The readings of the blocks so far.
struct Merged<'a> {
    tables: &'a [Table],
    /// One for each point, and then one for each point's maxima.
    tracks: Vec<TrackBuilder>,
    tally: WarningTally,
    has_column: Vec<bool>,
    /// For each table, whether any row had a time.
    has_rows: Vec<bool>,
    table: usize,
    /// The sections of the table that is being read.
    sections: Sections,
}

impl Config {
    pub(in crate::files) fn read(&self, files: &[PathBuf], request: Request) -> Result<Contents, FileError> {
        let names = self.long.iter().flat_map(|long| &long.point.0);
        let wanted = self.mappings.iter().map(|mapping| &mapping.column).chain(names);
        let tables = &Table::with_columns(files, &self.time_column, wanted.map(String::as_str))?;
        let spellings: Vec<_> = tables.iter().map(|table| self.spelling(table)).collect::<Result<_, _>>()?;
        let mut merged = Merged {
            tables,
            tracks: (0..self.points.len() * 2).map(|_| TrackBuilder::default()).collect(),
            tally: WarningTally::default(),
            has_column: vec![false; self.mappings.len()],
            has_rows: vec![false; tables.len()],
            table: 0,
            sections: Sections::default(),
        };
        let by_name = &names::index(self);
        read_in_parallel(
            tables,
            request.on_progress,
            || Parser::new(self, Names::new(&self.mappings, by_name)),
            |parser, table, row, parsed| parser.parse(&spellings[table], row, parsed),
            |table, parsed| merged.add(table, parsed),
        )?;
        merged.end_table()?;
        self.check_columns(&mut merged)?;

        let Merged { mut tracks, mut tally, .. } = merged;
        let absent = |mapping: &&Mapping| tracks[mapping.track].is_empty();
        let absence =
            self.mappings.iter().find(absent).and_then(|mapping| names::absence(self, tables, mapping));
        if let Some(absence) = absence.clone().filter(|_| tracks.iter().all(TrackBuilder::is_empty)) {
            return Err(absence);
        }
        let logs_changes =
            words(&self.time_column).iter().any(|word| ["changed", "change", "cov"].contains(&&**word));
        let maxima = tracks.split_off(self.points.len());
        let gathered = (self.points.iter().zip(&self.mappings).zip(tracks).zip(maxima)).map(
            |(((&point, mapping), values), maxima)| Gathered {
                point,
                values,
                maxima,
                content: mapping.content,
                logs_changes,
            },
        );
        let tracks = Gathered::finish_all(
            gathered.collect(),
            request,
            self.stale_after,
            tables[0].path(),
            &mut tally,
        )?;
        Ok(Contents {
            tracks,
            jobs: Vec::new(),
            warnings: absence.into_iter().chain(tally.into_warnings()).collect(),
        })
    }

    fn spelling<'a>(&'a self, table: &'a Table) -> Result<Spelling<'a>, FileError> {
        let time = table.header.column(&self.time_column)?;
        let numeric = Columns::of(self, &table.header)?.map_or(Vec::new(), |columns| columns.numeric);
        Ok(Spelling {
            times: TimeReader::new(&self.time, table, vec![time], self.decimal),
            numbers: NumberReader::new(table, numeric, self.decimal),
        })
    }

    /// A file may lack some points' columns, as long as it has at least one and other files have the rest.
    fn check_columns(&self, merged: &mut Merged) -> Result<(), FileError> {
        for (table, &has_rows) in merged.tables.iter().zip(&merged.has_rows) {
            if !has_rows {
                Columns::of(self, &table.header)?.map_err(|name| table.header.lacks(name))?;
            }
            table.note_what_is_left_out(&mut merged.tally);
            merged.tally.note(NO_ROWS, usize::from(!has_rows), || table.file_error("this one"));
        }
        if !merged.has_rows.contains(&true) {
            let message = format!("has no row with a time in `{}`; check the export", self.time_column);
            return Err(merged.tables[0].file_error(message));
        }
        let last = &merged.tables[merged.tables.len() - 1].header;
        for (mapping, &has_column) in self.mappings.iter().zip(&merged.has_column) {
            if !has_column {
                return Err(last.lacks(&mapping.column));
            }
            if let Some(name) = &mapping.max_column
                && merged.tracks[mapping.track + self.points.len()].is_empty()
            {
                last.column(name)?;
            }
        }
        Ok(())
    }
}

impl Merged<'_> {
    fn add(&mut self, table: usize, parsed: Parsed) -> Result<(), FileError> {
        if table != self.table {
            self.end_table()?;
            self.table = table;
        }
        parsed
            .readings
            .iter()
            .for_each(|reading| self.tracks[reading.track as usize].push(reading.stamp(), reading.raw));
        self.has_column.iter_mut().zip(parsed.has_column).for_each(|(has, in_block)| *has |= in_block);
        self.has_rows[table] |= parsed.has_rows;
        self.tally.append(parsed.tally);
        self.sections.append(parsed.sections);
        Ok(())
    }

    fn end_table(&mut self) -> Result<(), FileError> {
        let file = self.tables[self.table].path().into();
        self.tracks.iter_mut().for_each(|track| track.end_file(&file));
        std::mem::take(&mut self.sections).check()
    }
}
