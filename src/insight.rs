//! The daemon's status summary, and a finding in full. These field names are public JSON: add, but never
//! rename.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::dispatch::Gains;
use unstrand_controller::policy::PolicyStatus;
use unstrand_model::reading::Quality;
use unstrand_model::report::{Finding, MeterMismatch, PolicyError, Recommendation};
use unstrand_model::status::ControlStatus;
use unstrand_model::time::Time;
use unstrand_model::version::Version;

use crate::snapshot::{Snapshot, SourceView};

/// The number of lines shown before the line that raises a finding.
const CONTEXT_LINES: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub site: String,
    pub site_version: Option<Version>,
    pub time: Time,
    pub last_tick: Option<Time>,
    pub control: ControlStatus,
    pub sources: Vec<SourceView>,
    /// How many there are of each quality.
    pub points: IndexMap<String, usize>,
    /// How many are `new`, `acknowledged` and `silenced`.
    pub findings: IndexMap<String, usize>,
    /// Each watt once. It is `None` if no finding has an amount.
    pub stranded_watts: Option<f64>,
    /// How many there are of each status.
    pub recommendations: IndexMap<String, usize>,
    pub gains: Gains,
    pub mismatches: Vec<MeterMismatch>,
    pub policies: Vec<PolicyStatus>,
    pub policy_errors: Vec<PolicyError>,
}

impl Status {
    pub fn of(snapshot: &Snapshot) -> Self {
        let (site, report) = (&snapshot.hall.site, &snapshot.report);
        Self {
            site: site.name.clone(),
            site_version: site.version.clone(),
            time: snapshot.time,
            last_tick: snapshot.last_tick,
            control: snapshot.control.as_ref().clone(),
            sources: snapshot.sources.clone(),
            points: Quality::ALL
                .map(|quality| quality.name().into())
                .into_iter()
                .zip(snapshot.qualities())
                .collect(),
            findings: tally(&["new", "acknowledged", "silenced"], report.findings.iter().map(finding_state)),
            stranded_watts: report.findings.iter().filter_map(|each| each.counted_watts).reduce(|a, b| a + b),
            recommendations: tally(&[], report.recommendations.iter().map(|each| each.status.into())),
            mismatches: report.mismatches.clone(),
            gains: snapshot.gains.as_ref().clone(),
            policies: snapshot.policies.to_vec(),
            policy_errors: snapshot.policy_errors().cloned().collect(),
        }
    }
}

pub fn finding_state(finding: &Finding) -> &'static str {
    match (&finding.silenced, &finding.acknowledged) {
        (Some(_), _) => "silenced",
        (_, Some(_)) => "acknowledged",
        _ => "new",
    }
}

fn tally<'a>(always: &[&'a str], names: impl Iterator<Item = &'a str>) -> IndexMap<String, usize> {
    let mut counts: IndexMap<_, _> = always.iter().map(|&name| (name, 0)).collect();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts.into_iter().map(|(name, count)| (name.into(), count)).collect()
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub finding: Finding,
    /// Those that read its evidence, and those that lead up to it, in the version that raised it.
    pub lines: Vec<PolicyLine>,
    /// For the targets that the same call made proposals for.
    pub recommendations: Vec<Recommendation>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyLine {
    pub line: usize,
    pub source: String,
}

impl Explanation {
    pub fn new(finding: Finding, policy_text: Option<&str>, recommendations: Vec<Recommendation>) -> Self {
        let is_shown = |line: usize| {
            finding.line.is_some_and(|raised| (line..=line + CONTEXT_LINES).contains(&raised))
                || finding.evidence.iter().any(|read| read.line == Some(line))
        };
        let numbered = (1..).zip(policy_text.unwrap_or_default().lines()).filter(|&(line, _)| is_shown(line));
        let lines = numbered.map(|(line, source)| PolicyLine { line, source: source.into() }).collect();
        Self { finding, lines, recommendations }
    }
}
