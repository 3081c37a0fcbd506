//! The results that a case expects at one moment, and their diff against the policy's actual results.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::message::Job;
use unstrand_model::problem::{KeyPath, Problem, printable};
use unstrand_model::report::{Finding, Severity};
use unstrand_model::site::{ActionKind, Site, id_ranges};
use unstrand_model::time::Span;
use unstrand_model::units::Watts;
use unstrand_model::yaml::{Scalar, Scalars, any_case};

use super::series;
use crate::engine::Engine;

/// The relative tolerance for watts and flows. A temperature may be off by 0.1 K, and a score by 0.01.
const TOLERANCE: f64 = 0.01;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectFile {
    at: Option<Span>,
    findings: Option<Vec<FindingFile>>,
    proposals: Option<Vec<ProposalFile>>,
    abstained: Option<Scalars>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct FindingFile {
    pattern: Scalar,
    entity: Scalar,
    stranded: Option<Watts>,
    wasted: Option<Watts>,
    severity: Option<Severity>,
    /// Text that the finding's message must contain.
    message: Option<Scalar>,
    /// Text that the finding's remedy must contain.
    remedy: Option<Scalar>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProposalFile {
    #[serde(deserialize_with = "any_case")]
    kind: ActionKind,
    target: Scalar,
    value: Scalar,
}

/// If `findings` or `proposals` is `None`, that kind of result is not checked.
pub(super) struct Expectation {
    pub at: Span,
    findings: Option<Vec<FindingFile>>,
    proposals: Option<BTreeMap<(ActionKind, Entity), f64>>,
    abstained: BTreeSet<String>,
}

impl ExpectFile {
    /// `end` is the end time of the longest series.
    pub fn resolve(
        self,
        site: &Site,
        jobs: &[Job],
        end: Option<Span>,
        at: &KeyPath,
    ) -> Result<Expectation, Problem> {
        if self.findings.is_none() && self.proposals.is_none() && self.abstained.is_none() {
            return Err(at.problem(
                "this expects nothing; give `findings`, `proposals` or `abstained`, with [] for none",
            ));
        }
        let names = |written: &str| -> Result<Vec<String>, String> {
            let is_known = |name: &str| site.entity(name).is_some() || jobs.iter().any(|job| job.id == name);
            let names =
                if is_known(written) { vec![written.into()] } else { id_ranges::expand_list(written)? };
            let unknown =
                names.iter().find(|name| !is_known(name)).map(|name| site.find(name, &EntityKind::ALL));
            unknown
                .transpose()
                .and_then(|_| if names.is_empty() { Err("name an entity here".into()) } else { Ok(names) })
        };
        let mut expectation = Expectation {
            at: self
                .at
                .or(end)
                .ok_or_else(|| at.problem("no series says how long it lasts; add `at`, such as 1h"))?,
            findings: self.findings.as_ref().map(|_| Vec::new()),
            proposals: self.proposals.as_ref().map(|_| BTreeMap::new()),
            abstained: BTreeSet::new(),
        };
        for (index, finding) in self.findings.into_iter().flatten().enumerate() {
            let entities = names(&finding.entity.0)
                .map_err(|why| at.key("findings").index(index).key("entity").problem(why))?;
            let each =
                entities.into_iter().map(|name| FindingFile { entity: Scalar(name), ..finding.clone() });
            expectation.findings.get_or_insert_default().extend(each);
        }
        for (index, ProposalFile { kind, target, value }) in self.proposals.into_iter().flatten().enumerate()
        {
            let at = at.key("proposals").index(index);
            let score = || value.0.parse().map_err(|_| "a score is a number from 0 to 1".to_owned());
            let value = kind
                .setpoint()
                .map_or_else(score, |signal| series::value(&value.0, signal))
                .map_err(|why| at.key("value").problem(why))?;
            for name in names(&target.0).map_err(|why| at.key("target").problem(why))? {
                let mut targets = site.entity(&name).map_or(Vec::new(), |entity| match kind {
                    ActionKind::PowerCap => site.with_dependants(entity),
                    _ => vec![entity],
                });
                targets.retain(|&target| kind.applies_to(target));
                if targets.is_empty() {
                    return Err(at
                        .key("target")
                        .problem(format!("`{name}` takes no {}; name another", kind.name())));
                }
                expectation
                    .proposals
                    .get_or_insert_default()
                    .extend(targets.into_iter().map(|target| ((kind, target), value)));
            }
        }
        for written in self.abstained.into_iter().flat_map(|list| list.0) {
            expectation.abstained.extend(names(&written).map_err(|why| at.key("abstained").problem(why))?);
        }
        Ok(expectation)
    }
}

impl FindingFile {
    fn is_met_by(&self, finding: &Finding) -> bool {
        let is_near = |wanted: Option<Watts>, found: Option<f64>| {
            wanted.is_none_or(|wanted| {
                found.is_some_and(|found| is_near(ActionKind::PowerCap, wanted.0, found))
            })
        };
        (&self.pattern.0, &self.entity.0) == (&finding.pattern, &finding.entity)
            && is_near(self.stranded, finding.stranded_watts)
            && is_near(self.wasted, finding.wasted_watts)
            && self.severity.is_none_or(|severity| severity == finding.severity)
            && self.message.as_ref().is_none_or(|words| finding.message.contains(&words.0))
            && self
                .remedy
                .as_ref()
                .is_none_or(|words| finding.remedy.as_ref().is_some_and(|its| its.contains(&words.0)))
    }
}

fn is_near(kind: ActionKind, wanted: f64, found: f64) -> bool {
    (wanted - found).abs()
        <= match kind {
            ActionKind::SupplyTemp => 0.1,
            ActionKind::Placement => TOLERANCE,
            _ => TOLERANCE * wanted.abs(),
        }
}

fn finding_line(
    pattern: &str,
    entity: &str,
    severity: Option<Severity>,
    watts: [Option<f64>; 2],
    [message, remedy]: [Option<&str>; 2],
) -> String {
    // Show more digits than the tolerance needs, so that a mismatch is visible.
    let show = |watts: f64| {
        if watts.abs() >= 1e3 { format!("{:.2} kW", watts / 1e3) } else { format!("{watts:.1} W") }
    };
    let amounts = ["stranded", "wasted"]
        .into_iter()
        .zip(watts)
        .filter_map(|(key, watts)| Some(format!(", {key} {}", show(watts?))));
    let (message, remedy) =
        (message.map(|words| format!(": {words}")), remedy.map(|words| format!("; remedy: {words}")));
    let severity = severity.map(|severity| format!(", severity {severity}"));
    format!(
        "finding {pattern} on {entity}{}",
        String::from_iter(amounts.chain(severity).chain(message).chain(remedy))
    )
}

/// The lines of a diff, and the entities on which the two sides disagree.
#[derive(Default)]
struct Diff(Vec<String>, IndexSet<String>);

impl Diff {
    fn add(&mut self, sign: char, entity: &str, line: &str) {
        self.0.push(printable(&format!("{sign} {line}")));
        self.1.extend((sign != ' ').then(|| entity.to_owned()));
    }
}

impl Expectation {
    pub fn has_findings(&self) -> bool {
        self.findings.as_ref().is_some_and(|findings| !findings.is_empty())
    }

    pub fn diff(&self, engine: &Engine) -> (Vec<String>, IndexSet<String>) {
        let (mut diff, report) = (Diff::default(), engine.report());
        // A case may set derived signals that contradict its meters, so use the findings as raised, before
        // their watts are limited to the feeds' room.
        let findings: Vec<_> = engine.policies().findings().collect();
        if let Some(wanted) = &self.findings {
            for each in wanted.iter().filter(|each| !findings.iter().any(|found| each.is_met_by(found))) {
                let watts = [each.stranded, each.wasted].map(|watts| watts.map(|watts| watts.0));
                diff.add(
                    '-',
                    &each.entity.0,
                    &finding_line(
                        &each.pattern.0,
                        &each.entity.0,
                        each.severity,
                        watts,
                        [&each.message, &each.remedy].map(|words| words.as_ref().map(|words| &*words.0)),
                    ),
                );
            }
            for found in findings {
                let line = finding_line(
                    &found.pattern,
                    &found.entity,
                    Some(found.severity).filter(|_| wanted.iter().any(|each| each.severity.is_some())),
                    [found.stranded_watts, found.wasted_watts],
                    [
                        Some(&found.message),
                        found.remedy.as_deref().filter(|_| wanted.iter().any(|each| each.remedy.is_some())),
                    ],
                );
                diff.add(
                    if wanted.iter().any(|each| each.is_met_by(found)) { ' ' } else { '+' },
                    &found.entity,
                    &line,
                );
            }
        }
        self.proposals.iter().for_each(|wanted| diff_proposals(wanted, engine, &mut diff));
        let abstained: BTreeMap<_, _> = report
            .abstained
            .iter()
            .flat_map(|gap| gap.entities.iter().map(move |entity| (entity, gap)))
            .collect();
        for entity in self.abstained.iter().filter(|entity| !abstained.contains_key(entity)) {
            diff.add('-', entity, &format!("abstains on {entity}"));
        }
        for (entity, gap) in abstained {
            let sign = if self.abstained.contains(entity) { ' ' } else { '+' };
            diff.add(sign, entity, &format!("abstains on {entity}: needs {}; {}", gap.needs, gap.why));
        }
        for failure in &report.policy_errors {
            let entity = failure.entities.first().map_or("", String::as_str);
            diff.add('+', entity, &format!("fails on {entity}: {}", failure.error.one_line()));
        }
        (diff.0, diff.1)
    }
}

fn diff_proposals(wanted: &BTreeMap<(ActionKind, Entity), f64>, engine: &Engine, diff: &mut Diff) {
    let (state, mut found) = (engine.state(), BTreeMap::new());
    for (kind, target, value, author) in engine
        .policies()
        .proposals()
        .filter_map(|(kind, target, each)| Some((kind, target, each.value?, each.author)))
    {
        let safest = found.entry((kind, target)).or_insert((value, author));
        safest.0 = kind.safer(safest.0, value);
    }
    let is_met = |key: &(ActionKind, Entity)| {
        wanted.get(key).zip(found.get(key)).is_some_and(|(&wanted, found)| is_near(key.0, wanted, found.0))
    };
    let unmet = wanted.iter().filter(|(key, _)| !is_met(key)).map(|(key, &value)| ('-', key, value, None));
    let made =
        found.iter().map(|(key, &(value, author))| (if is_met(key) { ' ' } else { '+' }, key, value, author));
    let mut alike = IndexMap::<_, Vec<_>>::new();
    for (sign, &(kind, target), value, author) in unmet.chain(made) {
        alike.entry((sign, kind, kind.show(value))).or_default().push((target, author.unwrap_or(target)));
    }
    for ((sign, kind, value), members) in alike {
        let [(first, author), rest @ ..] = &members[..] else { continue };
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        diff.add(
            sign,
            state.name_of(*author),
            &format!("proposes {} {value} for {}{more}", kind.name(), state.name_of(*first)),
        );
    }
}
