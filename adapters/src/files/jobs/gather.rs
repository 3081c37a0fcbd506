//! Checks the rows of job histories against themselves, the site and each other.

use std::path::Path;

use unstrand_model::message::Job;
use unstrand_model::problem::FileError;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::{JobRecord, RunAccount};
use crate::files::Contents;
use crate::files::doubts::{Doubt, Doubts};
use crate::files::table::{Row, Table};
use crate::files::times::{SKIPPED_HOUR, Stamp};

pub(super) const MAX_JOBS: usize = 10_000_000;
/// Clocks that differ, or a requeue, can date a submission after its start, but not by more than this.
const MAX_SKEW: Span = Span::minutes(24 * 60);
/// Phases may add up to this much more than the run, through rounding.
const PHASE_SLACK: f64 = 1.02;

pub(super) const NO_GPU_COUNT: Doubt =
    Doubt { what: "jobs without a number of GPUs are left out", advice: "write 0 for a job that has none" };
const NO_TIME: Doubt =
    Doubt { what: "jobs with no submit or start time are left out", advice: "check the export" };
const NO_END: Doubt =
    Doubt { what: "jobs that are over but have no end time are left out", advice: "check the export" };
const BACKWARDS: Doubt =
    Doubt { what: "jobs whose times run backwards are left out", advice: "check the columns" };
const ELSEWHERE: Doubt = Doubt {
    what: "GPU jobs that ran on none of the site's nodes are left out",
    advice: "add the nodes to count them",
};
const PARTLY_ELSEWHERE: Doubt =
    Doubt { what: "jobs count only with their GPUs on the site's nodes", advice: "add the other nodes" };
pub(super) const ODD_PHASES: Doubt = Doubt {
    what: "jobs whose phases are incomplete, or longer than their run, count without them",
    advice: "give each in seconds, and 0 where there was none",
};
const REPEATED: Doubt =
    Doubt { what: "rows that repeat a job count once", advice: "exports that overlap do no harm" };
const NAMESAKE: Doubt = Doubt {
    what: "jobs that share an id with another at the same time are renamed",
    advice: "check the `id` column",
};
const NO_GPUS: Doubt = Doubt {
    what: "histories in which no job has a GPU",
    advice: "check the columns, and for Slurm that AccountingStorageTRES lists gres/gpu",
};

/// What one row says.
#[derive(Clone)]
pub(super) struct Attempt<'a> {
    pub job: Job,
    pub submit: Option<Stamp>,
    /// When nothing but the queue held it back any more, if that is not its submission.
    pub eligible: Option<Stamp>,
    pub start: Option<Stamp>,
    pub end: Option<Stamp>,
    /// Whether its state says that it neither waits nor runs.
    pub is_over: bool,
    pub nodes: &'a str,
    /// Without it, its nodes are held whole.
    pub gpus_held: Option<u32>,
    pub account: Option<Box<RunAccount>>,
    /// Whether what its phases leave of its run is compute, and not other overhead.
    pub computes_the_rest: bool,
}

pub(super) struct Gatherer<'a> {
    site: &'a Site,
    records: Vec<JobRecord>,
    pub doubts: Doubts,
}

impl<'a> Gatherer<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, records: Vec::new(), doubts: Doubts::default() }
    }

    pub fn add(&mut self, attempt: Attempt, table: &Table, row: &Row) -> Result<(), FileError> {
        if self.records.len() >= MAX_JOBS {
            return Err(table.error(
                row,
                format!("there are more than the limit of {MAX_JOBS} jobs; export a shorter period"),
            ));
        }
        let Attempt { mut job, nodes, gpus_held, mut account, .. } = attempt;
        let name = job.id.clone();
        let mut doubt = |doubt| {
            self.doubts.note(doubt, 1, || table.error(row, format!("`{name}`")));
            Ok(())
        };

        let stamps = [attempt.submit, attempt.eligible, attempt.start, attempt.end];
        let [submitted, eligible, started, ended] = in_order(stamps);
        let Some(queued) = eligible.or(submitted).or(started) else { return doubt(NO_TIME) };
        if ended.is_none() && attempt.is_over {
            return doubt(NO_END);
        }
        if started.is_some_and(|start| start + MAX_SKEW < queued)
            || ended.zip(started.or(submitted)).is_some_and(|(end, begin)| end < begin)
        {
            return doubt(BACKWARDS);
        }
        if stamps.iter().flatten().any(|stamp| stamp.is_skipped) {
            doubt(SKIPPED_HOUR)?;
        }
        let no_later = |time: Time| time.min(started.or(ended).unwrap_or(time));
        (job.submitted, job.started) = (submitted.map(no_later), started);

        if started.is_some() && !nodes.is_empty() && !self.site.nodes.is_empty() {
            let unknown =
                self.site.allocate(&mut job, nodes, gpus_held).map_err(|why| table.error(row, why))?;
            match (unknown.first().filter(|_| gpus_held != Some(0)), job.is_located()) {
                (Some(_), true) => doubt(PARTLY_ELSEWHERE)?,
                (Some(_), false) => return doubt(ELSEWHERE),
                (None, _) => {}
            }
        }
        match gpus_held {
            // What a job holds where its nodes are not known is taken from its request.
            Some(held) if started.is_some() && (!job.is_located() || job.gpus_requested == 0) => {
                job.gpus_requested = held
            }
            None if job.is_located() => job.gpus_requested = job.gpus.len() as u32,
            None => return doubt(NO_GPU_COUNT),
            Some(_) => {}
        }

        let run = ended.zip(started).map(|(end, start)| (end - start).as_seconds());
        if account
            .take_if(|account| run.is_some_and(|run| account.phases.total() > run * PHASE_SLACK + 1.0))
            .is_some()
        {
            doubt(ODD_PHASES)?;
        }
        if let Some((account, run)) = account.as_mut().zip(run) {
            let rest = (run - account.phases.total()).max(0.0);
            *if attempt.computes_the_rest {
                &mut account.phases.compute
            } else {
                &mut account.phases.sync
            } += rest;
        }
        self.records.push(JobRecord {
            job,
            queued: no_later(queued),
            ended,
            account: account.filter(|_| started.is_some()),
        });
        Ok(())
    }

    /// `file` is the one to name for what concerns them all.
    pub fn finish(self, file: &Path) -> Result<Contents, FileError> {
        let Self { mut records, mut doubts, .. } = self;
        let about = |case: String| FileError::new(file, None, case);
        let has_gpus = records.iter().any(|record| record.job.gpus_requested > 0);
        doubts.note(NO_GPUS, usize::from(!has_gpus && !records.is_empty()), || about("this one".into()));

        // Of the rows for one attempt, that of the latest export comes first: it has a start, and an end.
        let order = |record: &JobRecord| {
            (
                record.job.submitted,
                record.job.started.is_none(),
                record.job.started,
                record.ended.is_none(),
                record.ended,
            )
        };
        records.sort_by(|a, b| a.job.id.cmp(&b.job.id).then_with(|| order(a).cmp(&order(b))));
        records.dedup_by(|later, kept| {
            let is_repeat = is_same_attempt(later, kept);
            doubts.note(REPEATED, usize::from(is_repeat), || about(format!("`{}`", kept.job.id)));
            is_repeat
        });
        for attempts in records.chunk_by_mut(|a, b| a.job.id == b.job.id) {
            attempts.sort_by_key(left_queue);
            let mut free_from = Time::LONG_AGO;
            for (place, attempt) in attempts.iter_mut().enumerate() {
                if free_from == Time::FAR_AHEAD || left_queue(attempt) < free_from {
                    doubts.note(NAMESAKE, 1, || about(format!("`{}`", attempt.job.id)));
                    attempt.job.id = format!("{}#{}", attempt.job.id, place + 1);
                } else {
                    attempt.queued = attempt.queued.max(free_from);
                    free_from = attempt.ended.unwrap_or(Time::FAR_AHEAD);
                }
            }
        }
        records.sort_by_key(|record| record.queued);

        let warnings = doubts.into_warnings();
        match warnings.first().filter(|_| records.is_empty()) {
            Some(cause) => Err(cause.clone()),
            None if records.is_empty() => Err(about("holds no job; check the export".into())),
            None => Ok(Contents { tracks: Vec::new(), jobs: records, warnings }),
        }
    }
}

fn left_queue(record: &JobRecord) -> Time {
    record.job.started.or(record.ended).unwrap_or(Time::FAR_AHEAD)
}

/// A time in the hour that a clock change repeats is the second one if the first lies before the time before it.
fn in_order<const N: usize>(stamps: [Option<Stamp>; N]) -> [Option<Time>; N] {
    let mut previous = Time::LONG_AGO;
    stamps.map(|stamp| {
        let Stamp { time, again, .. } = stamp?;
        previous = again.filter(|_| time < previous).unwrap_or(time);
        Some(previous)
    })
}

/// Whether `later` tells of the same attempt as `kept`, as it stood at the same export or an earlier one.
fn is_same_attempt(later: &JobRecord, kept: &JobRecord) -> bool {
    let (a, b) = (&later.job, &kept.job);
    let has_same_run = a.started == b.started && (&a.gpus, &a.unnamed_gpus) == (&b.gpus, &b.unnamed_gpus);
    (&a.id, a.submitted) == (&b.id, b.submitted)
        && match later.ended {
            Some(_) => has_same_run && later.ended == kept.ended,
            None => has_same_run || a.started.is_none(),
        }
}
