//! Reads a node's logs into one track for each signal of each GPU.

use std::path::PathBuf;

use unstrand_model::problem::FileError;
use unstrand_model::time::Time;

use super::fields::{Columns, MEASURES};
use super::resolver::GpuResolver;
use super::rounds::gpus_by_position;
use super::{Config, SIGNALS};
use crate::files::numbers::{LastUnit, NumberReader, is_number};
use crate::files::table::{Cells, PerHeader, Row, Search, Table};
use crate::files::times::{SKIPPED_HOUR, Stamp, TimeReader};
use crate::files::track::{Gathered, NO_NUMBER, TrackBuilder};
use crate::files::warnings::{WarningKind, WarningTally};
use crate::files::{Contents, Progress, Request};

const CUT_SHORT: WarningKind = WarningKind {
    what: "rows that are cut short are left out",
    advice: "a logger that is stopped leaves one",
};
const MESSAGE: WarningKind = WarningKind {
    what: "rows that hold no time are left out",
    advice: "the driver writes its errors between the readings",
};
const SHORT_ROUND: WarningKind = WarningKind {
    what: "rows of rounds that lack a GPU are left out",
    advice: "log `index` too, to tell which GPUs they are of",
};
const SILENT_GPU: WarningKind = WarningKind { what: "GPUs without a row", advice: "check the node's `gpus`" };

struct Reader<'a> {
    config: &'a Config,
    /// One entry for each of the config's points.
    tracks: Vec<TrackBuilder>,
    gpu_resolver: GpuResolver,
    tally: WarningTally,
}

impl Config {
    pub(in crate::files) fn read(&self, files: &[PathBuf], request: Request) -> Result<Contents, FileError> {
        let mut reader = Reader {
            config: self,
            tracks: self.points.iter().map(|_| TrackBuilder::default()).collect(),
            gpu_resolver: GpuResolver {
                gpus: self.gpus.len(),
                only: self.only,
                identities: Default::default(),
                host: None,
            },
            tally: WarningTally::default(),
        };
        let score = &|rows: &[Cells]| Columns::of(&rows[0]).signals();
        let enough = usize::from(self.query.is_none());
        for table in Table::open_all(files, &Search { score, enough, key: "timestamp" })? {
            reader.read_file(
                &if let Some(query) = &self.query { table.named(query) } else { table },
                request,
            )?;
        }
        let Reader { tracks, mut tally, .. } = reader;
        let about_files = |message: &str| FileError::new(&files[0], None, message);
        if tracks.iter().all(TrackBuilder::is_empty) {
            let cause = tally.into_warnings().into_iter().next();
            return Err(cause
                .unwrap_or_else(|| about_files("has no row with a timestamp and a reading; check the log")));
        }
        for (&gpu, tracks) in self.gpus.iter().zip(tracks.chunks(SIGNALS)).filter(|_| self.only.is_none()) {
            let is_silent = tracks.iter().all(TrackBuilder::is_empty);
            tally.note(SILENT_GPU, usize::from(is_silent), || about_files(request.site.name_of(gpu)));
        }
        let logged = self.points.iter().zip(tracks).filter(|(_, track)| !track.is_empty());
        let gathered = logged.map(|(&point, track)| Gathered::new(point, track)).collect();
        let tracks = Gathered::finish_all(gathered, request, self.stale_after, &files[0], &mut tally)?;
        Ok(Contents { tracks, jobs: Vec::new(), warnings: tally.into_warnings() })
    }

    /// Visits the rows that are whole and have a time, and counts the others. `visit` is also told whether the
    /// logger has started anew since the last one.
    fn whole_rows(
        &self,
        table: &Table,
        on_progress: Progress,
        tally: &mut WarningTally,
        mut visit: impl FnMut(&Row, &Columns, Stamp, bool, &mut WarningTally) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        let times =
            TimeReader::new(&self.time, table, vec![Columns::with_time(&table.header)?.1], self.decimal);
        let (mut per_header, mut is_new_run, mut ended_in_unit) = (PerHeader::default(), true, false);
        let mut last_number = f64::NAN;
        table.read(on_progress, |row| {
            let (columns, time) = per_header.of(row, Columns::with_time)?;
            let (width, last_name) = (columns.width, row.header.row.cell(columns.width - 1));
            // A logger that is started again writes its header straight after the row that was cut.
            let has_header = row.cells().next_back() == Some(last_name);
            is_new_run |= row.follows_header || has_header;
            let ends_in_unit = row.cell(width - 1).ends_with(|c: char| !c.is_ascii_digit() && c != '.');
            let number = row.cell(width - 1).parse().unwrap_or(f64::NAN);
            let is_cut = row.cells().len() < width
                || row.may_be_cut(width - 1, number, std::mem::replace(&mut last_number, number))
                || has_header
                || (row.is_unterminated && ended_in_unit && !ends_in_unit);
            let has_numbers = || columns.measures.iter().flatten().any(|&column| is_number(row.cell(column)));
            let kind = match times.read(row.cell(*time), columns.clock.map(|column| row.cell(column))) {
                Ok(Some(stamp)) if !is_cut => {
                    row.check_shape()?;
                    ended_in_unit = ends_in_unit;
                    return visit(row, columns, stamp, std::mem::take(&mut is_new_run), tally);
                }
                Err(why) if !is_cut && has_numbers() => return Err(row.error(why)),
                // A blank row, or a row of units.
                _ if !row.cells().any(|cell| cell.contains(|c: char| c.is_ascii_digit())) => return Ok(()),
                _ if is_cut && row.cell(0).starts_with(|c: char| c.is_ascii_digit()) => CUT_SHORT,
                _ => MESSAGE,
            };
            tally.note(kind, 1, || row.error("this one"));
            Ok(())
        })
    }

    /// The GPU of each whole row, for a log that does not name them.
    fn gpus_by_position(&self, table: &Table) -> Result<Vec<Option<usize>>, FileError> {
        let mut runs = Vec::<(FileError, Vec<Time>)>::new();
        self.whole_rows(table, &|_| (), &mut WarningTally::default(), |row, _, stamp, is_new_run, _| {
            match runs.last_mut() {
                Some(run) if !is_new_run => run.1.push(stamp.time),
                _ => {
                    let message = format!(
                        "the log has no `index`, and its rows do not come in rounds of the node's {} GPUs; log `index` too, or add `gpu: 0` to the source if the log is of that GPU alone",
                        self.gpus.len()
                    );
                    runs.push((row.error(message), vec![stamp.time]));
                }
            }
            Ok(())
        })?;
        let runs =
            runs.into_iter().map(|(refusal, times)| gpus_by_position(&times, self.gpus.len()).ok_or(refusal));
        Ok(runs.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

impl Reader<'_> {
    fn read_file(&mut self, table: &Table, request: Request) -> Result<(), FileError> {
        let Self { config, tracks, gpu_resolver, tally } = self;
        table.note_what_is_left_out(tally);
        let numbers =
            NumberReader::new(table, Columns::of(&table.header.row).measures.concat(), config.decimal);
        let mut last_units = vec![LastUnit::default(); MEASURES.len()];
        let (mut by_position, mut rows) = (None, 0);

        config.whole_rows(table, request.on_progress, tally, |row, columns, stamp, _, tally| {
            rows += 1;
            let gpu =
                match (gpu_resolver.gpu_of(row, columns).map_err(|why| row.error(why))?, &mut by_position) {
                    (Some(gpu), _) => Some(gpu),
                    (None, Some(gpus)) => Vec::as_slice(gpus).get(rows - 1).copied().flatten(),
                    (None, none) => {
                        none.insert(config.gpus_by_position(table)?).get(rows - 1).copied().flatten()
                    }
                };
            tally.note(SHORT_ROUND, usize::from(gpu.is_none()), || row.error("this one"));
            let Some(gpu) = gpu.filter(|&gpu| config.only.is_none_or(|only| only == gpu)) else {
                return Ok(());
            };
            tally.note(SKIPPED_HOUR, usize::from(stamp.is_skipped), || row.error("this one"));
            for signal in 0..SIGNALS {
                let point = &config.points[gpu * SIGNALS + signal];
                let mut raw = None;
                if let Some(throttle) = signal.checked_sub(MEASURES.len()) {
                    raw = columns
                        .has_throttle(throttle)
                        .then(|| columns.throttled(row, throttle).unwrap_or(f64::NAN));
                }
                for &column in columns.measures.get(signal).into_iter().flatten() {
                    // `dmon` prints a dash for a sensor that the GPU lacks.
                    if raw.is_none_or(f64::is_nan) && row.cell(column) != "-" {
                        let read =
                            numbers.read_in(row.cell(column), point.unit, false, &mut last_units[signal]);
                        raw = Some(read.map_err(|why| row.error(why))?);
                    }
                }
                let Some(raw) = raw else { continue };
                tally.note(NO_NUMBER, usize::from(raw.is_nan()), || {
                    row.error(request.site.signal_name(point.signal))
                });
                tracks[gpu * SIGNALS + signal].push(stamp, raw);
            }
            Ok(())
        })?;
        let file = table.path().into();
        tracks.iter_mut().for_each(|track| track.end_file(&file));
        Ok(())
    }
}
