//! `kind: nvidia-smi`: one node's logs of `nvidia-smi --query-gpu=... --format=csv`.

pub(super) mod fields;
mod resolver;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{EntityKind, GpuId};
use unstrand_model::problem::{FileError, KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::yaml::{Scalar, Scalars, any_case};

use self::fields::{Columns, MEASURES, THROTTLES};
use self::resolver::GpuResolver;
use super::numbers::{Decimal, NumberReader, is_number};
use super::paths::Paths;
use super::table::{Row, Table};
use super::times::{SKIPPED_HOUR, TimeFile, TimeFormat, TimeReader};
use super::track::{NO_NUMBER, TrackBuilder};
use super::warnings::{WarningKind, WarningTally};
use super::{Contents, Export, Format, Request};
use crate::point::{CommonKeys, Point};

const SIGNALS: usize = MEASURES.len() + THROTTLES.len();

const CUT_SHORT: WarningKind = WarningKind {
    what: "rows that are cut short are left out",
    advice: "a logger that is stopped leaves one",
};
const SILENT_GPU: WarningKind = WarningKind { what: "GPUs without a row", advice: "check the node's `gpus`" };

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    path: Scalars,
    node: Scalar,
    gpu: Option<usize>,
    query: Option<Scalars>,
    #[serde(default)]
    time: TimeFile,
    #[serde(default, deserialize_with = "any_case")]
    decimal: Option<Decimal>,
    stale_after: Option<Span>,
}

#[derive(Clone, Debug)]
pub(super) struct Config {
    gpus: Vec<GpuId>,
    only: Option<usize>,
    /// For each GPU, one point for each entry of `MEASURES`, followed by one for each entry of `THROTTLES`.
    points: Vec<Point>,
    /// The fields of a log that was written with `noheader`.
    query: Option<Vec<String>>,
    time: TimeFormat,
    decimal: Option<Decimal>,
    stale_after: Option<Span>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Export, Problem> {
        let node = site.find(&self.node.0, &[EntityKind::Node]).map_err(|why| at.key("node").problem(why))?;
        let gpus = site.nodes[node.index()].gpus.clone();
        if self.gpu.unwrap_or(0) >= gpus.len() {
            let message = format!(
                "`{}` has {} GPUs, counted from 0; correct its `gpus`, or `gpu` here",
                self.node.0,
                gpus.len()
            );
            return Err(at.key("gpu").problem(message));
        }
        let units = MEASURES.map(|(signal, unit, _)| (signal, unit.parse().ok()));
        let units = units.into_iter().chain(THROTTLES.map(|(signal, ..)| (signal, None)));
        let points = gpus.iter().flat_map(|&gpu| {
            units.clone().map(move |(signal, unit)| {
                Point::new(
                    signal.of(gpu),
                    CommonKeys { scale: None, offset: None, unit, writable: false },
                    at,
                )
            })
        });
        let config = Config {
            points: points.collect::<Result<_, _>>()?,
            gpus,
            only: self.gpu,
            query: self
                .query
                .map(|query| query.0.iter().flat_map(|part| part.split(',')).map(Into::into).collect()),
            time: self.time.resolve(at)?,
            decimal: self.decimal,
            stale_after: self.stale_after,
        };
        Ok(Export::files(Paths::new(self.path, site_path, at)?, Format::NvidiaSmi(config)))
    }
}

struct Reader<'a> {
    config: &'a Config,
    /// One entry for each of the config's points, which is `None` until a row supplies that point.
    tracks: Vec<Option<TrackBuilder>>,
    gpu_resolver: GpuResolver,
    tally: WarningTally,
}

impl Config {
    pub fn read(&self, files: &[PathBuf], request: Request) -> Result<Contents, FileError> {
        let mut reader = Reader {
            config: self,
            tracks: self.points.iter().map(|_| None).collect(),
            gpu_resolver: GpuResolver::new(self.gpus.len(), self.only),
            tally: WarningTally::default(),
        };
        for file in files {
            let table = Table::open(file, |rows| Columns::of(&rows[0]).signals())?;
            reader.read_file(
                &if let Some(query) = &self.query { table.named(query) } else { table },
                request,
            )?;
        }
        let Reader { tracks, mut tally, .. } = reader;
        let about_files = |message: &str| FileError::new(&files[0], None, message);
        if tracks.iter().all(Option::is_none) {
            return Err(about_files("has no row with a timestamp and a reading; check the log"));
        }
        for (&gpu, tracks) in self.gpus.iter().zip(tracks.chunks(SIGNALS)).filter(|_| self.only.is_none()) {
            let is_silent = tracks.iter().all(Option::is_none);
            tally.note(SILENT_GPU, usize::from(is_silent), || about_files(request.site.name_of(gpu)));
        }
        let finish = |track: TrackBuilder| track.finish(request, self.stale_after, &files[0], &mut tally);
        let tracks = tracks.into_iter().flatten().map(finish).collect();
        Ok(Contents { tracks, jobs: Vec::new(), warnings: tally.into_warnings() })
    }
}

impl Reader<'_> {
    fn read_file(&mut self, table: &Table, request: Request) -> Result<(), FileError> {
        let Self { config, tracks, gpu_resolver, tally } = self;
        let columns = Columns::of(&table.header);
        let Some(time_column) = columns.time.filter(|_| columns.signals() > 0) else {
            let message = "this is no header with `timestamp` and a field such as `power.draw`; log both, and for a log without a header give the source its `query`";
            return Err(table.error(&table.header, message));
        };
        let mut times = TimeReader::new(&config.time, table, vec![time_column], config.decimal);
        let mut numbers = NumberReader::new(table, columns.measures.concat(), config.decimal);
        let has_numbers =
            |row: &Row| columns.measures.iter().flatten().any(|&column| is_number(row.cell(column)));
        let width = table
            .header
            .cells()
            .enumerate()
            .filter(|(_, name)| !name.is_empty())
            .last()
            .map_or(0, |last| last.0 + 1);
        gpu_resolver.restart();

        table.read(request.on_progress, |row| {
            let stamp = match times.read(row, time_column, None) {
                Ok(Some(stamp)) if row.cells().len() >= width => stamp,
                Ok(Some(_)) => {
                    tally.note(CUT_SHORT, 1, || table.error(row, "this one"));
                    return Ok(());
                }
                _ if table.is_header(row, time_column)? => {
                    gpu_resolver.restart();
                    return Ok(());
                }
                Err(why) if has_numbers(row) => return Err(table.error(row, why)),
                // The driver's error messages appear between the rows.
                _ => return Ok(()),
            };
            table.check_shape(row)?;
            let refuse = |why| table.error(row, why);
            let Some(gpu) = gpu_resolver.gpu_of(row, &columns, stamp.time).map_err(refuse)? else {
                return Ok(());
            };
            tally.note(SKIPPED_HOUR, usize::from(stamp.is_skipped), || refuse("this one".into()));
            for signal in 0..SIGNALS {
                let throttle = signal.checked_sub(MEASURES.len());
                if !throttle.map_or_else(
                    || !columns.measures[signal].is_empty(),
                    |throttle| columns.has_throttle(throttle),
                ) {
                    continue;
                }
                let point = config.points[gpu * SIGNALS + signal];
                let track = tracks[gpu * SIGNALS + signal].get_or_insert_with(|| TrackBuilder::new(point));
                let mut raw = throttle
                    .and_then(|throttle| columns.is_throttled(row, throttle))
                    .map_or(f64::NAN, f64::from);
                for &column in columns.measures.get(signal).into_iter().flatten() {
                    if raw.is_nan() {
                        raw = track.number_in(row.cell(column), &mut numbers).map_err(refuse)?;
                    }
                }
                tally.note(NO_NUMBER, usize::from(raw.is_nan()), || {
                    refuse(request.site.signal_name(point.signal))
                });
                track.push(stamp, raw);
            }
            Ok(())
        })?;
        let file = Rc::new(table.path.clone());
        tracks.iter_mut().flatten().for_each(|track| track.end_file(&file));
        Ok(())
    }
}
