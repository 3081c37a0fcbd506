//! The site's files, replayed through the policies.

use std::path::Path;

use unstrand_adapters::files::{Contents, JobRecord, Period, Request, Timeline, Track};
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::capacity::RackKind;
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::FileError;
use unstrand_model::signal::Signal;
use unstrand_model::time::{Span, Time};

use crate::cli::Selection;
use crate::failure::Failure;
use crate::output;
use crate::progress::Progress;
use crate::setup::Setup;

/// Exports of the same period start and end at slightly different times. This much difference is tolerated.
const SAME_PERIOD_WITHIN: Span = Span::minutes(60);

/// How much of the assessment a replay computes.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    /// Only the assessment's `loads` and what it set aside, which need no policy, no job and few signals.
    Loads,
}

pub fn replay(
    setup: &Setup,
    site_path: &Path,
    selection: &Selection,
    racks: Option<&RackKind>,
    scope: Scope,
) -> Result<Assessment, Failure> {
    let Selection { from, to, ref exclude } = *selection;
    let refuse = |message: &str| Failure::from(FileError::new(site_path, None, message));
    if setup.sources.exports().next().is_none() {
        return Err(refuse(
            "has no history to assess; add a source with `kind: csv`, or nvidia-smi, sacct, jobs or prometheus-history",
        ));
    }
    let wanted = Period { start: from.unwrap_or(Time::LONG_AGO), end: to.unwrap_or(Time::FAR_AHEAD) };
    if wanted.start >= wanted.end {
        return Err(refuse("has nothing to assess, since --from is not before --to; swap them"));
    }
    let Contents { mut tracks, mut jobs, warnings } = read(setup, wanted)?;
    warnings.iter().for_each(|warning| output::note(format_args!("warning: {}", warning.one_line())));

    let of_sensors = Period::covering(tracks.iter().filter_map(Track::period));
    let of_jobs = JobRecord::period(&jobs);
    let before_end = Period { end: wanted.end - Span(1), ..wanted };
    let period = of_sensors.or_else(|| of_jobs?.overlap(before_end)).ok_or_else(|| match from.or(to) {
        Some(_) => {
            refuse("has no history between --from and --to; assess without them to see what it covers")
        }
        None => refuse("has history without a single reading; check the export or the queries"),
    })?;
    match of_sensors.zip(of_jobs) {
        Some((sensors, of_jobs)) if sensors.overlap(of_jobs).is_none() => {
            output::note(format_args!(
                "warning: the jobs ({of_jobs}) are left out, since the sensors cover another period ({sensors}); check each source's `time`"
            ));
            jobs.clear();
        }
        Some((sensors, of_jobs)) => note_period_difference(sensors, of_jobs, wanted),
        None if of_sensors.is_none() && from.is_none() => output::note(format_args!(
            "note: the period begins with the first job, at {}; if the export leaves out jobs that ended before some date, give that as --from",
            period.start
        )),
        None => {}
    }

    if exclude.iter().any(|&(from, to)| from <= period.start && period.end < to) {
        return Err(refuse("has no history outside --exclude; shorten that period"));
    }
    for (from, to) in exclude.iter().filter(|&&(from, to)| to <= period.start || from > period.end) {
        output::note(format_args!(
            "warning: --exclude {from}..{to} lies outside the period ({period}); check its dates"
        ));
    }
    let mut policies = &setup.policies[..];
    if scope == Scope::Loads {
        tracks.retain(|track| {
            track.signal().entity.kind() != EntityKind::Gpu || track.signal().signal == Signal::Power
        });
        (jobs, policies) = (Vec::new(), &[]);
    }
    let mut assessor = Assessor::new(setup.site.clone(), policies, tracks.iter().map(Track::signal));
    if scope == Scope::Loads {
        assessor.skip_indices();
    }
    racks.into_iter().for_each(|kind| assessor.set_new_rack_spec(kind.question(&setup.site)));
    assessor.exclude(exclude.clone());
    assessor.expect_period(period.start, period.end);
    let (progress, mut reached) =
        (Progress::new("assessing", period.length().0.unsigned_abs()), period.start);
    Timeline { tracks: &tracks, jobs: &jobs, period }.play(|now, inputs, maxima| {
        assessor.observe_with_maxima(inputs, maxima, now);
        progress.advance((now - std::mem::replace(&mut reached, now)).0.unsigned_abs());
    });
    let mut assessment = assessor.finish();
    // Policies judge sensors. Without any, the jobs' own figures are the whole result.
    assessment.could_judge |= tracks.is_empty() && assessment.indices.jobs.is_some();
    Ok(assessment)
}

fn read(setup: &Setup, wanted: Period) -> Result<Contents, FileError> {
    let progress = Progress::new("reading", setup.sources.exports().map(|export| export.size()).sum());
    let on_progress = &|bytes| progress.advance(bytes);
    let request = Request { site: &setup.site, from: wanted.start, to: wanted.end, on_progress };
    let mut all = Contents::default();
    for contents in unstrand_adapters::files::Export::read_all(setup.sources.exports(), request) {
        all.append(contents?);
    }
    Ok(all)
}

fn note_period_difference(sensors: Period, jobs: Period, wanted: Period) {
    let jobs = jobs.overlap(wanted).unwrap_or(jobs);
    let is_apart = |a: Time, b: Time| (a - b).max(b - a) > SAME_PERIOD_WITHIN;
    if is_apart(sensors.start, jobs.start) || is_apart(sensors.end, jobs.end) {
        output::note(format_args!(
            "note: the sensors' period is assessed ({sensors}), and the jobs cover another ({jobs}); jobs begun earlier enter at its start"
        ));
    }
    if sensors.end - jobs.end > SAME_PERIOD_WITHIN {
        output::note(format_args!(
            "warning: no job comes or goes after {0}, so later GPUs count as they were then; if the export ends there, add --to {0}",
            jobs.end
        ));
    }
}
