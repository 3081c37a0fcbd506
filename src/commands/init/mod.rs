//! `unstrand init`: a draft of the site file, from the headers and rows of exported files.

mod draft;
mod jobs;
mod meaning;
mod nodes;
mod sample;
mod sensors;

use std::path::PathBuf;

use serde::Serialize;
use unstrand_model::problem::{FileError, FileErrors};

use self::draft::Draft;
use self::sample::Sample;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::yaml_lines::Drafted;

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    drafted: Drafted,
    files: Vec<Recognised>,
}

#[derive(Serialize)]
struct Recognised {
    path: String,
    format: &'static str,
}

pub fn init(files: &[PathBuf], output: Output) -> Result<(), Failure> {
    let (mut samples, mut errors) = (Vec::new(), Vec::new());
    for path in files {
        match Sample::of(path) {
            Ok(sample) => samples.push(sample),
            Err(error) => errors.push(error),
        }
    }
    // Node lists are read first, because they take precedence over anything guessed from other files.
    samples.sort_by_key(|sample| !nodes::is_list(sample));
    let (mut draft, mut recognised) = (Draft::default(), Vec::new());
    for sample in &samples {
        match add(sample, &mut draft) {
            Ok(format) => recognised.push(Recognised { path: sample.path.clone(), format }),
            Err(error) => errors.push(error),
        }
    }
    if !errors.is_empty() {
        return Err(FileErrors(errors).into());
    }

    let outcome = Outcome { drafted: Drafted::of(&draft.lines()), files: recognised };
    output.result(&outcome, || outcome.drafted.site_file.clone())?;
    output::note(outcome.drafted.next_steps());
    Ok(())
}

/// Adds a file to the draft, and returns the name of its format.
fn add(sample: &Sample, draft: &mut Draft) -> Result<&'static str, FileError> {
    if nodes::is_list(sample) {
        return nodes::add_list(sample, draft).map(|()| "nodes");
    }
    for add in [nodes::add_gpu_log, jobs::add_sacct, jobs::add_mapped, sensors::add] {
        if let Some(format) = add(sample, draft)? {
            return Ok(format);
        }
    }
    Err(sample.table.error(
        &sample.table.header,
        "this is no header with a column of times, nor that of a job history or a node list; export the file with its header and times, or leave it out",
    ))
}
