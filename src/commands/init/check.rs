//! Reads the files with the draft, as `assess` will.

use std::path::Path;

use unstrand_adapters::files::{Contents, Export, JobRecord, Period, Request, Track};
use unstrand_model::problem::{FileError, FileErrors};
use unstrand_model::yaml::Document;

use super::blanks;
use crate::progress::Progress;
use crate::setup::Setup;
use crate::show::count;
use crate::yaml_lines::Line;

/// What errors call the draft. Paths are relative to it, and so to the present folder.
const NAME: &str = "the draft";

/// Returns what to tell the user: the warnings about the files, and how much was read.
pub(super) fn read_with(draft: &[Line]) -> Result<Vec<String>, FileErrors> {
    let refuse = |message: &str| Err(FileError::new(Path::new(NAME), None, message).into());
    let setup =
        Setup::from_document(&Document::parse(Path::new(NAME), blanks::with_stand_ins(draft))?, None)?;
    let progress = Progress::new("reading", setup.sources.files().map(Export::size).sum());
    let request =
        Request { on_progress: &|bytes| progress.advance(bytes), ..Request::everything(&setup.site) };
    let (mut all, mut errors) = (Contents::default(), Vec::new());
    for result in Export::read_all(setup.sources.files(), request) {
        result.map_or_else(|error| errors.push(error), |contents| all.append(contents));
    }
    if !errors.is_empty() {
        return Err(FileErrors(errors));
    }
    let Contents { tracks, jobs, warnings } = all;
    let Some(period) = Period::covering(tracks.iter().filter_map(Track::period)).or(JobRecord::period(&jobs))
    else {
        return refuse("has no history to assess; add a file with readings or jobs");
    };
    let readings = tracks.iter().map(|track| track.samples().count()).sum();
    let summary = format!(
        "With this draft, the files give {} of {} and {}, from {period}.",
        count(readings, "reading", "readings"),
        count(tracks.len(), "point", "points"),
        count(jobs.len(), "job", "jobs"),
    );
    Ok(warnings.iter().map(|warning| format!("warning: {}", warning.one_line())).chain([summary]).collect())
}
