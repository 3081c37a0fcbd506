//! A policy's tests: each case feeds it series of readings on a small site, and says what it must conclude.

mod expect;
mod file;
mod series;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use unstrand_model::message::{Fault, Inputs, Job, Sample};
use unstrand_model::problem::FileErrors;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::Document;

use self::expect::Expectation;
use self::series::Series;
use crate::engine::{Engine, Event};
use crate::policy::{PolicyFile, RunMode, Why};
use crate::state::Ingest;

/// An arbitrary start time.
const START: Time = Time(1_767_225_600_000);
/// The most entities for which a failed case includes a `why` trace.
const MAX_EXPLAINED: usize = 2;

/// These field names are public JSON: add, but never rename.
#[derive(Debug, Serialize)]
pub struct CaseResult {
    pub name: String,
    pub line: Option<usize>,
    /// Whether the case expects any finding.
    pub fires: bool,
    pub failure: Option<CaseFailure>,
}

#[derive(Debug, Serialize)]
pub struct CaseFailure {
    pub at: String,
    /// Each line starts with `-` (expected but not found), `+` (found but not expected) or a space (matched).
    pub diff: Vec<String>,
    pub why: Vec<Why>,
}

struct Case {
    start: Time,
    /// The site's tick is set to the case's step.
    site: Arc<Site>,
    series: Vec<Series>,
    jobs: Vec<Job>,
    /// In order of time.
    expectations: Vec<Expectation>,
}

/// Runs every case. Returns an error if the policy or the file of cases is invalid.
pub fn run(policy: &PolicyFile, cases: &Document) -> Result<Vec<CaseResult>, FileErrors> {
    let policy = PolicyFile { name: policy.active_name().into(), ..policy.clone() };
    let mut results = Vec::new();
    for written in file::read(cases, &policy).map_err(|problems| cases.locate(problems))? {
        let (name, at, case) = written.map_err(|problems| cases.locate(problems))?;
        let failure = case.run(&policy)?;
        let line = failure.as_ref().and_then(|_| cases.line_of(&at));
        results.push(CaseResult {
            name,
            line,
            fires: case.expectations.iter().any(Expectation::has_findings),
            failure,
        });
    }
    Ok(results)
}

impl Case {
    fn run(&self, policy: &PolicyFile) -> Result<Option<CaseFailure>, FileErrors> {
        let mut engine = Engine::new(self.site.clone(), std::slice::from_ref(policy), &[]);
        let errors: Vec<_> = engine.policies().load_errors().map(|failure| failure.error).collect();
        if !errors.is_empty() {
            return Err(FileErrors(errors));
        }
        let jobs = self
            .jobs
            .iter()
            .map(|job| Job { started: job.is_located().then_some(self.start), ..job.clone() });
        let jobs = Cow::Owned(Inputs { jobs: jobs.collect(), ..Inputs::default() });
        engine.step(Event { arrived: Some((jobs, Ingest::Fast)), ..Event::default() }, self.start, &mut drop);
        let mut elapsed = Span::ZERO;
        for expectation in &self.expectations {
            while elapsed < expectation.at {
                self.step(&mut engine, elapsed, RunMode::Bounded);
                elapsed = Span((elapsed.0 + self.site.tick.0).min(expectation.at.0));
            }
            self.step(&mut engine, elapsed, RunMode::All);
            let (diff, entities) = expectation.diff(&engine);
            if diff.iter().any(|line| !line.starts_with(' ')) {
                let why =
                    entities.iter().filter_map(|entity| engine.policies().why(&policy.name, entity).ok());
                return Ok(Some(CaseFailure {
                    at: elapsed.to_string(),
                    diff,
                    why: why.take(MAX_EXPLAINED).collect(),
                }));
            }
        }
        Ok(None)
    }

    fn step(&self, engine: &mut Engine, elapsed: Span, run_mode: RunMode) {
        let (mut inputs, time) = (Inputs::default(), self.start + elapsed);
        for series in &self.series {
            let value = series.at(elapsed).ok_or(Fault::Lost);
            for name in &series.signals {
                let Some(signal) = engine.state().signal_named(name) else { continue };
                let sample = Sample { signal, time, value, fresh_for: self.site.tick };
                if signal.signal.is_derived() {
                    engine.override_signal(sample);
                } else {
                    inputs.samples.push(sample);
                }
            }
        }
        engine.step(Event::readings(&inputs).with_tick(run_mode), time, &mut drop);
    }
}
