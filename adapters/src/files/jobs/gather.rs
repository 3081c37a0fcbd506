//! Checks each row of a job history for consistency, and against the site and the other rows.

use std::path::Path;

use unstrand_model::message::Job;
use unstrand_model::problem::FileError;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::{JobRecord, RunAccount};
use crate::files::Contents;
use crate::files::table::{Row, Table};
use crate::files::times::{SKIPPED_HOUR, Stamp};
use crate::files::warnings::{WarningKind, WarningTally};

pub(super) const MAX_JOBS: usize = 10_000_000;
/// Clock skew or a requeue can date a submission after the job's start, but not by more than this.
const MAX_SKEW: Span = Span::days(1);
/// Because of rounding, the phases may add up to this multiple of the run time.
const PHASE_SLACK: f64 = 1.02;

pub(super) const NO_GPU_COUNT: WarningKind = WarningKind {
    what: "jobs without a number of GPUs are left out",
    advice: "write 0 for a job that has none",
};
pub(super) const NO_TIME: WarningKind =
    WarningKind { what: "jobs with no submit or start time are left out", advice: "check the export" };
const NO_END: WarningKind =
    WarningKind { what: "jobs that are over but have no end time are left out", advice: "check the export" };
const BACKWARDS: WarningKind =
    WarningKind { what: "jobs whose times run backwards are left out", advice: "check the columns" };
const ELSEWHERE: WarningKind = WarningKind {
    what: "GPU jobs that ran on none of the site's nodes are left out",
    advice: "add the nodes to count them",
};
const PARTLY_ELSEWHERE: WarningKind = WarningKind {
    what: "jobs count only with their GPUs on the site's nodes",
    advice: "add the other nodes",
};
pub(super) const ODD_PHASES: WarningKind = WarningKind {
    what: "jobs whose phases are incomplete, or longer than their run, count without them",
    advice: "give each in seconds, and 0 where there was none",
};
const REPEATED: WarningKind =
    WarningKind { what: "rows that repeat a job count once", advice: "exports that overlap do no harm" };
const DUPLICATE_ID: WarningKind = WarningKind {
    what: "jobs that share an id with another at the same time are renamed",
    advice: "check the `id` column",
};
const NO_GPUS: WarningKind = WarningKind {
    what: "histories in which no job has a GPU",
    advice: "check the columns, and for Slurm that AccountingStorageTRES lists gres/gpu",
};

/// One attempt of a job, as one row describes it.
#[derive(Clone)]
pub(super) struct Attempt<'a> {
    pub job: Job,
    pub submit: Option<Stamp>,
    /// When the job became eligible to run, if that differs from its submission.
    pub eligible: Option<Stamp>,
    pub start: Option<Stamp>,
    pub end: Option<Stamp>,
    /// Whether the job's state is final, that is, neither waiting nor running.
    pub is_over: bool,
    pub nodes: &'a str,
    /// `None` means that the job holds all GPUs of its nodes.
    pub gpus_held: Option<u32>,
    pub account: Option<Box<RunAccount>>,
    /// Whether run time that the phases do not cover counts as compute. Otherwise it counts as `sync`.
    pub computes_the_rest: bool,
}

#[derive(Default)]
pub(super) struct Gatherer {
    records: Vec<JobRecord>,
    pub tally: WarningTally,
}

impl Gatherer {
    /// Adds the jobs of later rows of `table`.
    pub fn append(&mut self, mut later: Self, table: &Table) -> Result<(), FileError> {
        self.records.append(&mut later.records);
        self.tally.append(later.tally);
        if self.records.len() > MAX_JOBS {
            let advice = "export a shorter period";
            return Err(
                table.file_error(format!("there are more than the limit of {MAX_JOBS} jobs; {advice}"))
            );
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.tally.is_empty()
    }

    pub fn add(&mut self, attempt: Attempt, site: &Site, row: &Row) -> Result<(), FileError> {
        let Attempt { mut job, nodes, gpus_held, mut account, .. } = attempt;
        let name = job.id.clone();
        let mut warn = |kind| {
            self.tally.note(kind, 1, || row.error(format!("`{name}`")));
            Ok(())
        };

        let stamps = [attempt.submit, attempt.eligible, attempt.start, attempt.end];
        let [submitted, eligible, started, ended] = in_order(stamps);
        let Some(queued) = eligible.or(submitted).or(started) else { return warn(NO_TIME) };
        if ended.is_none() && attempt.is_over {
            return warn(NO_END);
        }
        if started.is_some_and(|start| start + MAX_SKEW < queued)
            || ended.zip(started.or(submitted)).is_some_and(|(end, begin)| end < begin)
        {
            return warn(BACKWARDS);
        }
        if stamps.iter().flatten().any(|stamp| stamp.is_skipped) {
            warn(SKIPPED_HOUR)?;
        }
        let no_later = |time: Time| time.min(started.or(ended).unwrap_or(time));
        (job.submitted, job.started) = (submitted.map(no_later), started);

        if started.is_some() && !nodes.is_empty() && !site.nodes.is_empty() {
            let unknown = site.allocate(&mut job, nodes, gpus_held).map_err(|why| row.error(why))?;
            match (unknown.first().filter(|_| gpus_held != Some(0)), job.is_located()) {
                (Some(_), true) => warn(PARTLY_ELSEWHERE)?,
                (Some(_), false) => return warn(ELSEWHERE),
                (None, _) => {}
            }
        }
        match gpus_held {
            // For a job whose nodes are unknown, the request also serves as the number of GPUs held.
            Some(held) if started.is_some() && (!job.is_located() || job.gpus_requested == 0) => {
                job.gpus_requested = held
            }
            None if job.is_located() => job.gpus_requested = job.gpus.len() as u32,
            None => return warn(NO_GPU_COUNT),
            Some(_) => {}
        }

        let run = ended.zip(started).map(|(end, start)| (end - start).as_seconds());
        if account
            .take_if(|account| run.is_some_and(|run| account.phases.total() > run * PHASE_SLACK + 1.0))
            .is_some()
        {
            warn(ODD_PHASES)?;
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

    /// `file` is named in the warnings and errors that concern all the files.
    pub fn finish(self, file: &Path) -> Result<Contents, FileError> {
        let Self { mut records, mut tally, .. } = self;
        let about = |case: String| FileError::new(file, None, case);
        let has_gpus = records.iter().any(|record| record.job.gpus_requested > 0);
        tally.note(NO_GPUS, usize::from(!has_gpus && !records.is_empty()), || about("this one".into()));

        // Among the rows for one attempt, the most complete sorts first: the one with a start, and then an
        // end.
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
            tally.note(REPEATED, usize::from(is_repeat), || about(format!("`{}`", kept.job.id)));
            is_repeat
        });
        for attempts in records.chunk_by_mut(|a, b| a.job.id == b.job.id) {
            attempts.sort_by_key(left_queue);
            let mut free_from = Time::LONG_AGO;
            for (place, attempt) in attempts.iter_mut().enumerate() {
                if free_from == Time::FAR_AHEAD || left_queue(attempt) < free_from {
                    tally.note(DUPLICATE_ID, 1, || about(format!("`{}`", attempt.job.id)));
                    attempt.job.id = format!("{}#{}", attempt.job.id, place + 1);
                } else {
                    attempt.queued = attempt.queued.max(free_from);
                    free_from = attempt.ended.unwrap_or(Time::FAR_AHEAD);
                }
            }
        }
        records.sort_by_cached_key(|record| record.queued);

        let warnings = tally.into_warnings();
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

/// Resolves times in the hour that a clock change repeats. The second occurrence is chosen if the first would
/// be earlier than the preceding time.
fn in_order<const N: usize>(stamps: [Option<Stamp>; N]) -> [Option<Time>; N] {
    let mut previous = Time::LONG_AGO;
    stamps.map(|stamp| {
        let Stamp { time, again, .. } = stamp?;
        previous = again.filter(|_| time < previous).unwrap_or(time);
        Some(previous)
    })
}

/// Whether `later` describes the same attempt as `kept`, from the same export or an earlier one.
fn is_same_attempt(later: &JobRecord, kept: &JobRecord) -> bool {
    let (a, b) = (&later.job, &kept.job);
    let has_same_run = a.started == b.started && (&a.gpus, &a.unnamed_gpus) == (&b.gpus, &b.unnamed_gpus);
    (&a.id, a.submitted) == (&b.id, b.submitted)
        && match later.ended {
            Some(_) => has_same_run && later.ended == kept.ended,
            None => has_same_run || a.started.is_none(),
        }
}
