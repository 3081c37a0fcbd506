//! Jobs and their progress as JSON, the same over HTTP and MQTT. The keys are public: add, but never rename.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use unstrand_model::message::{Inputs, Job, JobState, Phases, Progress};
use unstrand_model::problem::{printable, suggest};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use crate::slurm::states;

pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;
/// The most node and GPU names in a message. A few bytes of ranges can expand to a great many names.
const MAX_NAMES: usize = 2_000_000;
const MAX_JOB_BYTES: usize = 4 * 1024 * 1024;
const MAX_NAME_LENGTH: usize = 200;
const MAX_GPUS: u32 = 10_000_000;
const MAX_PHASE_DURATION: Span = Span::days(366);
const CLOCK_SKEW: Span = Span::minutes(1);
/// Our own state names. Slurm's state names are accepted too.
const OWN_STATES: [(&str, JobState); 3] =
    [("waiting", JobState::Waiting), ("queued", JobState::Waiting), ("ended", JobState::Ended)];

#[derive(Debug, Default)]
pub struct JobMessage {
    pub job_inputs: Inputs,
    /// Nodes and GPUs that the site file does not list.
    pub unknown: BTreeSet<String>,
    names: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "JobList")]
pub struct Envelope<'a> {
    #[schemars(with = "Vec<Entry>")]
    #[serde(borrow)]
    jobs: Vec<&'a RawValue>,
    #[serde(default)]
    complete: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "JobDescription")]
pub struct Entry {
    id: Name,
    state: Option<String>,
    tenant: Option<Name>,
    partition: Option<Name>,
    priority: Option<i64>,
    training: Option<bool>,
    gpus: Option<u32>,
    gpu_share: Option<f64>,
    node_count: Option<u32>,
    nodes: Option<Nodes>,
    submitted: Option<Time>,
    started: Option<Time>,
    failed: Option<bool>,
    phases: Option<Phases>,
    time: Option<Time>,
    step: Option<u64>,
    checkpoints: Option<u32>,
    restarts: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an id, a tenant or a partition is text or a whole number")]
enum Name {
    Text(String),
    Number(u64),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`nodes` is a list of ids, or text such as n[01-04]")]
enum Nodes {
    Text(String),
    List(Vec<String>),
}

/// Tells an [`Envelope`] from a single job.
#[derive(Deserialize)]
struct HasJobs {
    jobs: IgnoredAny,
}

impl JobMessage {
    /// Parses one job, a list of jobs, or `{ "jobs": [...] }`. An error anywhere rejects the whole message.
    pub fn parse(bytes: &[u8], site: &Site, now: Time) -> Result<Self, String> {
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err("the message is past the limit of 16 MiB; send fewer jobs at a time".into());
        }
        // Jobs are parsed one at a time, since a tree of the whole message would take thirty times its size.
        let whole: &RawValue =
            serde_json::from_slice(bytes).map_err(|cause| format!("the message is not JSON: {cause}"))?;
        let envelope = match serde_json::from_str(whole.get()) {
            _ if whole.get().starts_with('[') => {
                serde_json::from_str(whole.get()).map(|jobs| Envelope { jobs, complete: false })
            }
            Ok(HasJobs { jobs: IgnoredAny }) => serde_json::from_str(whole.get()),
            Err(_) => Ok(Envelope { jobs: vec![whole], complete: false }),
        };
        let envelope = envelope.map_err(|cause| printable(&format!("{:.500}", cause.to_string())))?;
        let (mut message, count) = (Self::default(), envelope.jobs.len());
        message.job_inputs.has_every_job = envelope.complete;
        for (index, entry) in envelope.jobs.into_iter().enumerate() {
            // A job's reports are identified by their times, so reports that arrive together get distinct
            // times.
            let arrival = now - Span((count - 1 - index) as i64);
            let entry = match entry.get() {
                json if json.len() > MAX_JOB_BYTES => {
                    Err("it is past the limit of 4 MiB; write its nodes as ranges".into())
                }
                json => serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
                    .map_err(|cause| cause.to_string()),
            };
            (entry.and_then(|entry| message.add(&entry, site, arrival))).map_err(|why| {
                printable(&format!("job {}: {why}", index + 1)).chars().take(500).collect::<String>()
            })?;
        }
        Ok(message)
    }

    fn add(&mut self, entry: &Entry, site: &Site, now: Time) -> Result<(), String> {
        if entry.gpus > Some(MAX_GPUS) {
            return Err(format!("gpus: must be at most {MAX_GPUS}"));
        } else if entry.state.is_none() && entry.phases.is_none() {
            return Err("give its `state` (waiting, running or ended), or its `phases`".into());
        }
        if let Some(phases) = entry.phases {
            self.job_inputs.progress.push(entry.progress(phases, now)?);
        }
        if let Some(state) = &entry.state {
            let mut job = entry.job(state)?;
            self.locate(&mut job, entry, site)?;
            self.job_inputs.jobs.push(job);
        }
        Ok(())
    }

    fn locate(&mut self, job: &mut Job, entry: &Entry, site: &Site) -> Result<(), String> {
        let list = match &entry.nodes {
            Some(Nodes::Text(text)) if job.state == JobState::Running => text.clone(),
            Some(Nodes::List(list)) if job.state == JobState::Running => list.join(","),
            _ => String::new(),
        };
        let unknown = site.allocate(job, &list, entry.gpus)?;
        self.names += unknown.len() + job.gpus.len() + job.unnamed_gpus.len();
        if self.names > MAX_NAMES {
            return Err(format!(
                "the message names more than the limit of {MAX_NAMES} nodes and GPUs; send fewer jobs at a time"
            ));
        }
        if !job.is_located() && !unknown.is_empty() {
            // The job runs in another hall, so this site treats it as ended.
            *job = Job::new(&job.id, JobState::Ended, 0);
        } else if entry.gpus.is_none() && job.state != JobState::Ended {
            job.gpus_requested = Some(job.gpus.len() as u32)
                .filter(|&gpus| gpus > 0)
                .ok_or("give its `gpus`, or if it runs, its `nodes`")?;
        }
        self.unknown.extend(unknown.iter().map(|name| printable(name)));
        Ok(())
    }
}

impl Entry {
    fn job(&self, state: &str) -> Result<Job, String> {
        let (known, is_fault) =
            (|| OWN_STATES.iter().chain(&states::STATES), states::is_machine_fault(state.trim()));
        let &(_, state) =
            known().find(|known| known.0.eq_ignore_ascii_case(state.trim())).ok_or_else(|| {
                format!("state: there is no `{state}`; {}", suggest(state, known().map(|known| known.0)))
            })?;
        let gpu_share = Some(self.gpu_share.unwrap_or(1.0)).filter(|&share| share > 0.0 && share <= 1.0);
        Ok(Job {
            tenant: self.tenant.as_ref().map(|tenant| tenant.checked("tenant")).transpose()?,
            partition: self.partition.as_ref().map(|partition| partition.checked("partition")).transpose()?,
            priority: self.priority.unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as i32,
            synchronous: self.training.unwrap_or(true),
            gpu_share: gpu_share.ok_or("gpu_share: must be above 0 and at most 1")?,
            nodes_requested: self.node_count,
            submitted: self.submitted,
            started: self.started,
            failed: self.failed.unwrap_or(is_fault),
            ..Job::new(self.id.checked("id")?, state, self.gpus.unwrap_or(0))
        })
    }

    fn progress(&self, phases: Phases, now: Time) -> Result<Progress, String> {
        if !phases.parts().iter().all(|seconds| (0.0..=MAX_PHASE_DURATION.as_seconds()).contains(seconds)) {
            return Err("phases: each is the seconds since the last report, from 0 to a year".into());
        } else if self.time > Some(now + CLOCK_SKEW) {
            return Err("time: is in the future; check both clocks, or leave it out".into());
        }
        Ok(Progress {
            job: self.id.checked("id")?,
            time: self.time.unwrap_or(now),
            step: self.step,
            gpus: self.gpus.filter(|&gpus| gpus > 0),
            phases,
            checkpoints: self.checkpoints.unwrap_or(0),
            restarts: self.restarts.unwrap_or(0),
        })
    }
}

impl Name {
    fn checked(&self, key: &str) -> Result<String, String> {
        match self {
            Self::Number(number) => Ok(number.to_string()),
            Self::Text(text)
                if text.trim().is_empty()
                    || text.len() > MAX_NAME_LENGTH
                    || text.contains(char::is_control) =>
            {
                Err(format!("{key}: is one line of 1 to {MAX_NAME_LENGTH} bytes"))
            }
            Self::Text(text) => Ok(text.clone()),
        }
    }
}
