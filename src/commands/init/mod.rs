//! `unstrand init`: a draft of the site file, from the headers and rows of exported files.

mod draft;
mod jobs;
mod meaning;
mod nodes;
mod sample;
mod sensors;
mod text;

use std::path::PathBuf;

use serde::Serialize;
use unstrand_controller::problem::{FileError, FileErrors};
use unstrand_controller::yaml::PLACEHOLDER;

use self::draft::Draft;
use self::sample::Sample;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::show::count;

#[derive(Serialize)]
struct Drafted {
    site_file: String,
    files: Vec<Recognised>,
    guesses: Vec<Remark>,
    fill_in: Vec<Remark>,
}

#[derive(Serialize)]
struct Recognised {
    path: String,
    format: &'static str,
}

/// A line of the draft, and what its comment says.
#[derive(Serialize)]
struct Remark {
    line: usize,
    message: String,
}

pub fn init(files: &[PathBuf], output: Output) -> Result<(), Failure> {
    let (mut samples, mut errors) = (Vec::new(), Vec::new());
    files.iter().for_each(|path| samples.extend(Sample::of(path).map_err(|error| errors.push(error))));
    // Node lists come first, since what they say stands against any guess.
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

    let lines = draft.lines();
    let drafted = Drafted {
        site_file: lines.iter().map(|line| format!("{line}\n")).collect(),
        files: recognised,
        guesses: remarks(&lines, |line| &line.guesses),
        fill_in: remarks(&lines, |line| &line.needs),
    };
    output.result(&drafted, || drafted.site_file.clone())?;
    output::note(format_args!(
        "Save this in the present folder. Check {} and replace {}, then run `unstrand check` on it.",
        count(drafted.guesses.len(), "guess", "guesses"),
        count(drafted.fill_in.len(), PLACEHOLDER, PLACEHOLDER),
    ));
    Ok(())
}

/// Returns the file's format.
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

fn remarks(lines: &[text::Line], of_line: impl Fn(&text::Line) -> &Vec<String>) -> Vec<Remark> {
    let each =
        (1..).zip(lines).flat_map(|(line, text)| of_line(text).iter().map(move |message| (line, message)));
    each.map(|(line, message)| Remark { line, message: message.clone() }).collect()
}
