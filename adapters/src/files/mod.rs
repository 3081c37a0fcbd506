//! History: exported sensor readings, `nvidia-smi` logs and job histories, or what a Prometheus server keeps.

pub(crate) mod csv;
mod dates;
mod energy;
mod warnings;
pub(crate) mod jobs;
mod labels;
mod merge;
mod numbers;
pub(crate) mod nvidia_smi;
mod packed;
mod paths;
pub(crate) mod prometheus;
pub mod survey;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod times;
mod track;
mod zones;

use std::collections::HashSet;

use rayon::prelude::*;
use unstrand_model::problem::FileError;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

pub use self::jobs::JobRecord;
use self::paths::Paths;
pub use self::timeline::{Period, Timeline};
pub use self::track::Track;
use crate::point::Point;

/// A source of historical data, as opposed to a live source.
#[derive(Clone, Debug)]
pub enum Export {
    Files(Files),
    Server(prometheus::Config),
}

#[derive(Clone, Debug)]
pub struct Files {
    paths: Paths,
    format: Format,
}

#[derive(Clone, Debug)]
enum Format {
    Csv(Box<csv::Config>),
    NvidiaSmi(nvidia_smi::Config),
    Jobs(jobs::Config),
}

/// The time range to read, and a progress callback.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub site: &'a Site,
    /// Readings before this are left out.
    pub from: Time,
    /// Readings at this time or later are left out.
    pub to: Time,
    pub on_progress: Progress<'a>,
}

/// Called with the bytes read since its last call.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

impl<'a> Request<'a> {
    pub fn everything(site: &'a Site) -> Self {
        Self { site, from: Time::LONG_AGO, to: Time::FAR_AHEAD, on_progress: &|_| () }
    }
}

/// The data read from a source's files.
#[derive(Debug, Default)]
pub struct Contents {
    pub tracks: Vec<Track>,
    pub jobs: Vec<JobRecord>,
    /// Data that was skipped or is questionable, for the user to check.
    pub warnings: Vec<FileError>,
}

impl Contents {
    /// Adds another source's contents. Two schedulers may use the same job ids, so a clashing id gets a `'`
    /// suffix.
    pub fn append(&mut self, mut other: Self) {
        let earlier = if other.jobs.is_empty() { &[] } else { &self.jobs[..] };
        let taken: HashSet<_> = earlier.iter().map(|record| &record.job.id).collect();
        for record in &mut other.jobs {
            while taken.contains(&record.job.id) {
                record.job.id.push('\'');
            }
        }
        self.tracks.append(&mut other.tracks);
        self.jobs.append(&mut other.jobs);
        self.warnings.append(&mut other.warnings);
    }
}

impl Export {
    fn files(paths: Paths, format: Format) -> Self {
        Self::Files(Files { paths, format })
    }

    /// The points that the site file names. An `nvidia-smi` log has none here, since its header defines its
    /// points.
    pub fn points(&self) -> Vec<Point> {
        match self {
            Self::Files(Files { format: Format::Csv(config), .. }) => config.points(),
            Self::Files(_) => Vec::new(),
            Self::Server(config) => config.points(),
        }
    }

    pub fn has_jobs(&self) -> bool {
        matches!(self, Self::Files(Files { format: Format::Jobs(_), .. }))
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        if let Self::Server(config) = self { config.warnings() } else { Vec::new() }
    }

    /// The source's files. The list is empty if a pattern is invalid; `read` reports that error.
    pub fn paths(&self) -> Vec<std::path::PathBuf> {
        let Self::Files(Files { paths, .. }) = self else { return Vec::new() };
        let files = paths.files().unwrap_or_default();
        files.iter().map(|path| table::workbook::file_and_sheet(path).0.into()).collect()
    }

    /// The total size in bytes of the source's files that exist.
    pub fn size(&self) -> u64 {
        self.paths().iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    /// Reads several sources at once. The results are in the order of the sources.
    pub fn read_all<'a>(
        exports: impl Iterator<Item = &'a Self>,
        request: Request,
    ) -> Vec<Result<Contents, FileError>> {
        exports.collect::<Vec<_>>().par_iter().map(|export| export.read(request)).collect()
    }

    pub fn read(&self, request: Request) -> Result<Contents, FileError> {
        match self {
            Self::Files(Files { paths, format }) => match format {
                Format::Csv(config) => config.read(&paths.files()?, request),
                Format::NvidiaSmi(config) => config.read(&paths.files()?, request),
                Format::Jobs(config) => config.read(&paths.files()?, request),
            },
            Self::Server(config) => config.read(request),
        }
    }
}
