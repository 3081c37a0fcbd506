//! Scores assessments of random halls against the planted patterns and the plant's ground truth.

use std::collections::BTreeMap;
use std::ops::Range;

use unstrand_controller::assessment::Assessment;
use unstrand_controller::policy::PolicyFile;
use unstrand_model::message::Phases;
use unstrand_model::problem::FileErrors;
use unstrand_model::report::Finding;

use crate::plant::{Loss, Losses, Yields};
use crate::random_hall::RandomHall;
use crate::trial::{START, Trial};

pub const PATTERNS: [&str; 9] = ["STH", "PDS", "LCFM", "UTT", "UIB", "PCB", "NATS", "BSI", "OPJA"];
/// A planted cause may affect no job. It must be found only if it has cost at least `MIN_WATTS` for at least
/// `MIN_SECONDS`.
pub const MIN_WATTS: f64 = 100.0;
const MIN_SECONDS: f64 = 720.0;

#[derive(Clone, Debug, Default)]
pub struct Score {
    pub patterns: BTreeMap<&'static str, PatternScore>,
    /// For each index, the measured and the true value in each hall.
    pub indices: Vec<(&'static str, Vec<(f64, f64)>)>,
    /// Each false finding, and each missed one, in words.
    pub false_alarms: Vec<String>,
    pub misses: Vec<String>,
    /// A description of each reported amount that is wrong by more than 10%.
    pub outliers: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct PatternScore {
    pub right: usize,
    pub false_alarms: usize,
    pub due: usize,
    pub missed: usize,
    /// The reported and the true watts of each finding that was required and was found.
    pub amounts: Vec<(f64, f64)>,
    /// The true watts of every planted cause that cost anything, and whether it was found.
    pub sizes: Vec<(f64, bool)>,
}

impl PatternScore {
    /// Of the causes whose true watts lie in this range, how many were found, and how many there are.
    pub fn found_among(&self, watts: Range<f64>) -> (usize, usize) {
        let among = || self.sizes.iter().filter(|size| watts.contains(&size.0));
        (among().filter(|size| size.1).count(), among().count())
    }
}

impl Score {
    pub fn of_hall(seed: u64, policies: &[PolicyFile]) -> Result<Self, FileErrors> {
        let hall = RandomHall::draw(seed);
        let (assessment, plant) = Trial { scenario: &hall.scenario()?, policies, seed, start: START }.watch();
        let mut score = Self { indices: indices(&assessment, plant.yields()), ..Self::default() };
        let losses = plant.losses();
        for pattern in PATTERNS {
            score.judge(pattern, &hall, &assessment.report.findings, &losses);
        }
        score
            .false_alarms
            .iter_mut()
            .chain(&mut score.misses)
            .chain(&mut score.outliers)
            .for_each(|mistake| *mistake = format!("seed {seed}: {mistake}"));
        Ok(score)
    }

    fn judge(&mut self, pattern: &'static str, hall: &RandomHall, findings: &[Finding], losses: &Losses) {
        let is_planted = |pattern: &str, entity: &str| {
            let matches = |planted: &str| {
                if pattern == "OPJA" { entity.starts_with(planted) } else { entity == planted }
            };
            hall.planted.iter().any(|planted| planted.0 == pattern && matches(&planted.1))
        };
        let loss = |entity: &str| losses.get(&(pattern, entity.to_owned())).copied().unwrap_or_default();
        let (score, found) = (self.patterns.entry(pattern).or_default(), || {
            findings.iter().filter(|each| each.pattern == pattern)
        });
        for finding in found() {
            // The nodes of a hot rack become stragglers. Such a BSI finding is correct if it names a planted
            // cause.
            let follows = pattern == "BSI"
                && finding.cause.as_ref().is_some_and(|cause| is_planted(&cause.pattern, &cause.entity));
            if (is_planted(pattern, &finding.entity) || follows) && loss(&finding.entity).watts > 0.0 {
                score.right += 1;
            } else {
                score.false_alarms += 1;
                self.false_alarms.push(format!("false {pattern} on {}: {}", finding.entity, finding.message));
            }
        }
        let is_significant = |loss: &Loss| {
            loss.seconds >= MIN_SECONDS
                && (loss.watts >= MIN_WATTS || matches!(pattern, "STH" | "LCFM" | "OPJA"))
        };
        for ((_, entity), loss) in losses.iter().filter(|((each, entity), loss)| {
            *each == pattern && is_planted(pattern, entity) && loss.watts > 0.0
        }) {
            let finding = found().find(|finding| finding.entity == *entity);
            score.sizes.push((loss.watts, finding.is_some()));
            if !is_significant(loss) {
                continue;
            }
            score.due += 1;
            let Some(finding) = finding else {
                score.missed += 1;
                self.misses.push(format!(
                    "missed {pattern} on {entity}: {:.0} W for {} s",
                    loss.watts, loss.seconds
                ));
                continue;
            };
            let stranded =
                if pattern == "PDS" { finding.stranded_watts } else { finding.mean_stranded_watts };
            let (claimed, truth) = (stranded.or(finding.wasted_watts).unwrap_or(f64::NAN), loss.watts);
            score.amounts.push((claimed, truth));
            if error((claimed, truth)) > 0.1 {
                self.outliers.push(format!(
                    "{pattern} on {entity}: {claimed:.0} W, and truly {truth:.0} W: {}",
                    finding.message
                ));
            }
        }
    }

    pub fn add(&mut self, mut other: Self) {
        for (pattern, mut theirs) in other.patterns {
            let ours = self.patterns.entry(pattern).or_default();
            ours.right += theirs.right;
            ours.false_alarms += theirs.false_alarms;
            ours.due += theirs.due;
            ours.missed += theirs.missed;
            ours.sizes.append(&mut theirs.sizes);
            ours.amounts.append(&mut theirs.amounts);
        }
        if self.indices.is_empty() {
            self.indices = other.indices;
        } else {
            self.indices.iter_mut().zip(other.indices).for_each(|(ours, theirs)| ours.1.extend(theirs.1));
        }
        self.false_alarms.append(&mut other.false_alarms);
        self.misses.append(&mut other.misses);
        self.outliers.append(&mut other.outliers);
    }
}

fn indices(assessment: &Assessment, truth: Yields) -> Vec<(&'static str, Vec<(f64, f64)>)> {
    let (psci, funnel) = (assessment.indices.psci, &assessment.indices.funnel);
    let shares = assessment.indices.ett.fleet.as_ref().map(|fleet| fleet.shares);
    let phase = |part: fn(Phases) -> f64| (shares.map(part), Some(part(truth.training)));
    let pairs = [
        ("PSCI", (psci.total, truth.psci)),
        ("PSCI, facility", (psci.facility, truth.psci_facility)),
        ("PSCI, IT", (psci.it, truth.psci_it)),
        ("PSCI, workload", (psci.workload, truth.psci_workload)),
        ("MFU", (assessment.indices.mfu.value, Some(truth.mfu))),
        ("FTR", (funnel.ftr, Some(truth.ftr))),
        ("UDC", (funnel.udc, Some(truth.udc))),
        ("ETR", (funnel.etr, Some(truth.etr))),
        ("effective GPUs", (funnel.effective_gpus, Some(truth.effective_gpus))),
        ("ETT", phase(|shares| shares.compute)),
        ("ETT loss, start-up", phase(|shares| shares.startup)),
        ("ETT loss, data loading", phase(|shares| shares.data_loading)),
        ("ETT loss, checkpoints", phase(|shares| shares.checkpoint)),
        ("ETT loss, synchronisation", phase(|shares| shares.sync)),
        ("ETT loss, redone work", phase(|shares| shares.redone)),
    ];
    // An index that was not measured becomes NaN, so that it counts as wrong.
    pairs
        .map(|(name, (measured, truth))| {
            (name, vec![(measured.unwrap_or(f64::NAN), truth.unwrap_or(f64::NAN))])
        })
        .into()
}

/// The size of the error, as a share of the truth.
pub fn error((measured, truth): (f64, f64)) -> f64 {
    if measured == truth { 0.0 } else { (measured / truth - 1.0).abs() }
}
