//! Turns what `sacct --json` prints into the rows that `sacct --parsable2` would print.

use std::io::{BufReader, Read};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use unstrand_model::message::JobState;
use unstrand_model::problem::FileError;

use super::sacct::FIELDS;
use crate::slurm::states;

/// Slurm's marks for an unset and for an infinite number are this and the next.
const NO_VALUE: u64 = 0xffff_fffe;

#[derive(Deserialize)]
struct Accounting {
    jobs: Vec<Line>,
}

/// A job's cells, in the order of [`FIELDS`]. Each job becomes one as it is read, which keeps memory low.
#[derive(Deserialize)]
#[serde(from = "Job")]
struct Line([Box<str>; 14]);

/// The types of most values differ between Slurm's versions.
#[derive(Deserialize)]
struct Job {
    job_id: Value,
    time: Times,
    state: State,
    tres: Option<Tres>,
    array: Option<Array>,
    account: Option<String>,
    user: Option<String>,
    partition: Option<String>,
    qos: Option<Value>,
    priority: Option<Value>,
    nodes: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Times {
    submission: Value,
    eligible: Value,
    start: Value,
    end: Value,
    elapsed: Value,
}

#[derive(Deserialize)]
struct State {
    current: Value,
}

#[derive(Default, Deserialize)]
struct Tres {
    requested: Option<Vec<Resource>>,
    allocated: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
struct Resource {
    r#type: String,
    name: Option<String>,
    count: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Array {
    job_id: Value,
    task_id: Value,
    /// The tasks that still wait.
    task: Value,
}

/// A number is written bare, or since Slurm 23.02 often as `{ "set": true, "number": 5 }`.
fn number(value: &Value) -> Option<u64> {
    let is_unset = value["set"] == false || value["infinite"] == true;
    let value = value.get("number").unwrap_or(value);
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (!is_unset && (0.0..NO_VALUE as f64).contains(&number)).then_some(number as u64)
}

fn date(seconds: Option<u64>) -> String {
    let time = seconds.and_then(|seconds| Timestamp::from_second(seconds as i64).ok());
    time.map_or("Unknown".into(), |time| time.to_string())
}

fn resource_list(resources: Option<Vec<Resource>>) -> String {
    let item = |resource: Resource| {
        let name =
            resource.name.filter(|name| !name.is_empty()).map_or(String::new(), |name| format!("/{name}"));
        // A count of GPUs that is no number is passed on, to be refused as it is in a text file.
        let unreadable = || (resource.r#type == "gres").then(|| resource.count.to_string());
        let count = number(&resource.count).map(|count| count.to_string()).or_else(unreadable)?;
        Some(format!("{}{name}={count}", resource.r#type))
    };
    resources.into_iter().flatten().filter_map(item).collect::<Vec<_>>().join(",")
}

impl From<Job> for Line {
    fn from(job: Job) -> Self {
        let (array, tres, times) = (job.array.unwrap_or_default(), job.tres.unwrap_or_default(), job.time);
        let id = match (number(&array.job_id), number(&array.task_id), array.task.as_str()) {
            (Some(array @ 1..), Some(task), _) => format!("{array}_{task}"),
            (Some(array @ 1..), None, Some(tasks)) if !tasks.is_empty() => format!("{array}_[{tasks}]"),
            _ => number(&job.job_id).map_or(String::new(), |id| id.to_string()),
        };
        // Since Slurm 23.11 the state is a list, in which flags follow the state itself.
        let state = job.state.current.get(0).unwrap_or(&job.state.current).as_str().unwrap_or_default();
        let set = |value| number(value).filter(|&seconds| seconds > 0);
        // The end of a job that still runs, if it is given, is that of its time limit.
        let end = set(&times.end).filter(|_| states::state(state) != Some(JobState::Running));
        let start = set(&times.start).or_else(|| end?.checked_sub(set(&times.elapsed)?));
        let cells = [
            id,
            job.account.unwrap_or_default(),
            job.user.unwrap_or_default(),
            job.partition.unwrap_or_default(),
            job.qos.as_ref().and_then(Value::as_str).unwrap_or_default().into(),
            job.priority.as_ref().and_then(number).map_or(String::new(), |priority| priority.to_string()),
            state.into(),
            date(set(&times.submission)),
            if times.eligible.is_null() { String::new() } else { date(set(&times.eligible)) },
            date(start),
            date(end),
            resource_list(tres.requested),
            resource_list(tres.allocated),
            job.nodes.unwrap_or_default(),
        ];
        Self(cells.map(Into::into))
    }
}

pub(in crate::files) fn as_csv(file: &Path, text: impl Read) -> Result<Vec<u8>, FileError> {
    let accounting: Accounting = serde_json::from_reader(BufReader::new(text)).map_err(|cause| {
        let message = match cause.is_eof() {
            true => "this JSON is cut short; export it again".into(),
            false => {
                format!("this JSON is not what `sacct --json` prints: {cause}; list several outputs in `path` instead of joining them, and export anything else as CSV")
            }
        };
        FileError::new(file, Some(cause.line().max(1)), message)
    })?;
    let mut rows = csv::Writer::from_writer(format!("{FIELDS}\n").into_bytes());
    let written =
        accounting.jobs.into_iter().try_for_each(|line| rows.write_record(line.0.iter().map(|cell| &**cell)));
    let text = written.ok().and_then(|()| rows.into_inner().ok());
    text.ok_or_else(|| FileError::new(file, None, "cannot be held in memory; export a shorter period"))
}
