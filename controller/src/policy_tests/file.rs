//! Parses and validates a file of policy test cases.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::message::{Job, JobState};
use unstrand_model::problem::{KeyPath, Problem, printable};
use unstrand_model::site::{Param, Site, SiteFile, id_ranges};
use unstrand_model::time::Span;
use unstrand_model::yaml::{Document, Raw, Scalar, Scalars};

use super::Case;
use super::expect::{ExpectFile, Expectation};
use super::series::Series;
use crate::policy::PolicyFile;

const DEFAULT_STEP: Span = Span::minutes(1);
const MAX_CASES: usize = 1000;
const MAX_STEPS: i64 = 100_000;
/// The limit on a case's steps, multiplied by its number of signals, GPUs and nodes.
const MAX_READINGS: i64 = 50_000_000;

/// A file of cases. Its top-level keys are the defaults for every case.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    site: Option<Raw>,
    #[serde(default)]
    params: IndexMap<String, Param>,
    start: Option<Scalar>,
    step: Option<Span>,
    #[serde(default)]
    series: IndexMap<String, Option<Scalar>>,
    #[serde(default)]
    jobs: Vec<JobFile>,
    cases: Vec<CaseFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    name: Scalar,
    site: Option<Raw>,
    #[serde(default)]
    params: IndexMap<String, Param>,
    start: Option<Scalar>,
    step: Option<Span>,
    #[serde(default)]
    series: IndexMap<String, Option<Scalar>>,
    jobs: Option<Vec<JobFile>>,
    expect: Raw,
}

/// A job, which is running if it has `nodes`, and otherwise is waiting for its `gpus`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JobFile {
    id: Scalar,
    #[serde(default)]
    nodes: Scalars,
    gpus: Option<u32>,
    tenant: Option<Scalar>,
    partition: Option<Scalar>,
    priority: Option<i32>,
    training: Option<bool>,
}

type ParsedCase = Result<(String, KeyPath, Case), Vec<Problem>>;

/// Yields each case with its name and key path. Cases are built lazily, because each has its own site.
pub(super) fn read(
    document: &Document,
    policy: &PolicyFile,
) -> Result<impl Iterator<Item = ParsedCase>, Vec<Problem>> {
    let mut file: File = document.root().parse(&KeyPath::default())?;
    let (cases, at) = (std::mem::take(&mut file.cases), KeyPath::default().key("cases"));
    if !(1..=MAX_CASES).contains(&cases.len()) {
        return Err(at.problem(format!("cases: give between 1 and {MAX_CASES}")).into());
    }
    Ok(cases.into_iter().enumerate().map(move |(index, case)| {
        Ok((
            printable(&case.name.0),
            at.index(index).key("name"),
            file.resolve(&case, policy, &at.index(index))?,
        ))
    }))
}

impl File {
    fn resolve(&self, case: &CaseFile, policy: &PolicyFile, at: &KeyPath) -> Result<Case, Vec<Problem>> {
        let top = KeyPath::default();
        let place = |is_own: bool, key: &str| if is_own { at.key(key) } else { top.key(key) };

        let mut site = self.site(case, at)?;
        let params: IndexMap<_, _> = self.params.clone().into_iter().chain(case.params.clone()).collect();
        if let Some((name, message)) = crate::policy::refused_param(policy, &params) {
            return Err(place(case.params.contains_key(name), "params").key(name).problem(message).into());
        }
        site.params.insert(policy.name.clone(), params);

        let job = |(index, job): (usize, &JobFile)| {
            job.resolve(&site).map_err(|why| place(case.jobs.is_some(), "jobs").index(index).problem(why))
        };
        let jobs: Vec<_> =
            case.jobs.as_ref().unwrap_or(&self.jobs).iter().enumerate().map(job).collect::<Result<_, _>>()?;

        let (mut series, mut signals) = (Vec::<Series>::new(), std::collections::HashSet::new());
        // If several series name a signal, the last one wins.
        for (is_own, (name, text)) in self
            .series
            .iter()
            .map(|each| (false, each))
            .chain(case.series.iter().map(|each| (true, each)))
            .rev()
        {
            let text = text.as_ref().ok_or_else(|| {
                format!("`{name}` has no series; between braces, put a series that has commas in quotes")
            });
            let mut each = text
                .and_then(|text| Series::parse(name, &text.0, &site, &jobs))
                .map_err(|why| place(is_own, "series").key(name).problem(why))?;
            each.signals.retain(|signal| signals.insert(signal.clone()));
            series.extend(each.has_source().then_some(each));
        }

        let end = series.iter().map(Series::end).max().filter(|&end| end > Span::ZERO);
        let expectation =
            |(raw, at): (Raw, KeyPath)| raw.parse::<ExpectFile>(&at)?.resolve(&site, &jobs, end, &at);
        let mut expectations: Vec<Expectation> = case
            .expect
            .clone()
            .one_or_many(&at.key("expect"))
            .into_iter()
            .map(expectation)
            .collect::<Result<_, _>>()?;
        expectations.sort_by_key(|each| each.at);
        let last = expectations
            .last()
            .ok_or_else(|| at.key("expect").problem("expect: is empty; say what must be found"))?;

        let step = case.step.or(self.step).unwrap_or(DEFAULT_STEP);
        let steps = last.at.0 / step.0 + expectations.len() as i64;
        if steps > MAX_STEPS
            || steps * (signals.len() + site.gpus.len() + site.nodes.len()) as i64 > MAX_READINGS
        {
            let message = format!(
                "a case has at most {MAX_STEPS} steps and {MAX_READINGS} readings; give it a longer `step`"
            );
            return Err(at.problem(message).into());
        }
        site.tick = step;
        let start = case.start.as_ref().or(self.start.as_ref()).map(|Scalar(text)| site.parse_time(text));
        let start = start
            .unwrap_or(Ok(super::START))
            .map_err(|why| place(case.start.is_some(), "start").problem(why))?;
        Ok(Case { start, site: Arc::new(site), series, jobs, expectations })
    }

    /// Builds the case's site. The case's `site` keys override the file's.
    fn site(&self, case: &CaseFile, at: &KeyPath) -> Result<Site, Vec<Problem>> {
        let written = [&self.site, &case.site].into_iter().flatten();
        let raw = written.fold(Raw::map_of("name", "test"), |site, keys| site.overlaid(keys));
        let relocate = |Problem { at: within, message }| {
            let is_own =
                within.first_key().is_some_and(|key| case.site.as_ref().is_some_and(|site| site.has(key)));
            let base = if is_own || self.site.is_none() { at.clone() } else { KeyPath::default() };
            base.key("site").join(within).problem(message)
        };
        let file = SiteFile::from_yaml(&raw, &KeyPath::default());
        Ok(file.map_err(|problems| problems.into_iter().map(relocate).collect::<Vec<_>>())?.site)
    }
}

impl JobFile {
    fn resolve(&self, site: &Site) -> Result<Job, String> {
        let mut gpus = Vec::new();
        for name in id_ranges::expand_list(&self.nodes.0.join(","))? {
            if let Entity::Node(node) = site.find(&name, &[EntityKind::Node])? {
                gpus.extend(&site[node].gpus);
            }
        }
        let (state, requested) = match (gpus.len(), self.gpus) {
            (0, None) => {
                return Err("give a job the `nodes` that it runs on, or the `gpus` that it waits for".into());
            }
            (0, Some(asked)) => (JobState::Waiting, asked),
            (held, asked) => (JobState::Running, asked.unwrap_or(held as u32)),
        };
        gpus.truncate(requested as usize);
        Ok(Job {
            gpus,
            tenant: self.tenant.clone().map(|name| name.0),
            partition: self.partition.clone().map(|name| name.0),
            priority: self.priority.unwrap_or(0),
            synchronous: self.training.unwrap_or(true),
            ..Job::new(&self.id.0, state, requested)
        })
    }
}
