//! `unstrand init`: a draft of the site file, from the headers and rows of exported files.

mod blanks;
mod check;
mod draft;
mod jobs;
mod layout;
mod meaning;
mod nodes;
mod points;
mod sample;
mod sensors;
mod series;

use std::path::PathBuf;

use serde::Serialize;
use unstrand_model::problem::{FileError, FileErrors, printable};

use self::draft::Draft;
use self::sample::Sample;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::show::count;
use crate::yaml_lines::Drafted;

/// The summary names this many of the things that it leaves out of a file. The draft lists them all.
const MAX_LEFT_SHOWN: usize = 5;

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    drafted: Drafted,
    files: Vec<Recognised>,
}

/// What the draft makes of one file or sheet.
#[derive(Default, Serialize)]
struct Recognised {
    path: String,
    format: &'static str,
    /// The points that the draft names for it.
    mapped: Vec<String>,
    left: Vec<LeftOut>,
}

/// A column, a point of a long file or a sheet that the draft does not read.
#[derive(Clone, Serialize)]
struct LeftOut {
    name: String,
    why: String,
}

impl Recognised {
    fn as_format(format: &'static str) -> Self {
        Self { format, ..Self::default() }
    }

    fn summary(&self) -> String {
        let mut text = format!("{}: {}", printable(&self.path), self.format);
        if !self.mapped.is_empty() {
            text += &format!(", {} mapped", count(self.mapped.len(), "point", "points"));
        }
        for LeftOut { name, why } in self.left.iter().take(MAX_LEFT_SHOWN) {
            text += &format!("\n  {}", printable(&format!("left out `{name:.100}`: {why}")));
        }
        if let Some(more @ 1..) = self.left.len().checked_sub(MAX_LEFT_SHOWN) {
            text += &format!("\n  left out {more} more, which the draft lists");
        }
        text
    }
}

pub fn init(files: &[PathBuf], output: Output) -> Result<(), Failure> {
    let (mut samples, mut errors) = (Vec::new(), Vec::new());
    for (file, path) in files.iter().enumerate() {
        match Sample::all_in(path) {
            Ok(sheets) => samples.extend(sheets.into_iter().map(|sample| (file, sample))),
            Err(error) => errors.push(error),
        }
    }
    // Node lists are read first, because they take precedence over anything guessed from other files.
    samples.sort_by_key(|(_, sample)| !nodes::is_list(sample));
    let mut draft = Draft::default();
    let results: Vec<_> = samples.iter().map(|(_, sample)| add(sample, &mut draft)).collect();
    let mut is_usable = vec![false; files.len()];
    samples.iter().zip(&results).for_each(|((file, _), result)| is_usable[*file] |= result.is_ok());
    let mut recognised = Vec::new();
    for ((file, sample), result) in samples.iter().zip(results) {
        match result {
            Ok(found) => recognised.push(Recognised { path: sample.path.clone(), ..found }),
            // A workbook may have sheets of notes beside those of data.
            Err(error) if is_usable[*file] => {
                let left = vec![LeftOut { name: sample.stem.clone(), why: error.message }];
                recognised.push(Recognised {
                    path: sample.path.clone(),
                    left,
                    ..Recognised::as_format("unknown")
                });
            }
            Err(error) => errors.push(error),
        }
    }
    if !errors.is_empty() {
        return Err(FileErrors(errors).into());
    }

    let lines = draft.lines();
    let checked = check::read_with(&lines);
    let outcome = Outcome { drafted: Drafted::of(&blanks::to_fill_in(lines)), files: recognised };
    // A draft that fails is printed too, since the key that an error asks for has to be added to it.
    output.result(&outcome, || outcome.drafted.site_file.clone())?;
    outcome.files.iter().for_each(|file| output::note(file.summary()));
    checked?.iter().for_each(output::note);
    output::note(outcome.drafted.next_steps());
    Ok(())
}

fn add(sample: &Sample, draft: &mut Draft) -> Result<Recognised, FileError> {
    if nodes::is_list(sample) {
        return nodes::add_list(sample, draft).map(|()| Recognised::as_format("nodes"));
    }
    for add in [nodes::add_gpu_log, jobs::add_sacct, jobs::add_mapped] {
        if let Some(format) = add(sample, draft)? {
            return Ok(Recognised::as_format(format));
        }
    }
    sensors::add(sample, draft)?.ok_or_else(|| {
        sample.table.header.error(
            "this is no header with a column of times, nor that of a job history or a node list; export the file with its header and times, and from sacct with --parsable2, or leave it out",
        )
    })
}
