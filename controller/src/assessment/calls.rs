//! All the calls of one policy for one entity over a period, and the findings that they add up to.

use std::collections::BTreeMap;

use super::period::Period;
use crate::policy::{Outcome, Read, Verdict};
use crate::report::Finding;
use crate::signal::Signal;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Calls {
    pub judged: u64,
    first_judged: Option<Time>,
    /// The last call, if it came to a judgement, and the time between all such neighbours.
    last_judged: Option<Time>,
    seconds_judged: f64,
    pub passed: bool,
    pub last_abstention: Option<Outcome>,
    pub first_failure: Option<Outcome>,
    patterns: BTreeMap<String, Sightings>,
}

struct Sightings {
    /// The sighting that claimed the least, and what it read.
    least: Finding,
    reads: Vec<Read>,
    first: Time,
    last: Time,
    count: u64,
    stranded_sum: f64,
    wasted_sum: f64,
    /// Whether it held from the first judgement to the latest.
    is_unbroken: bool,
}

impl Calls {
    pub fn findings(&self, period: &Period) -> impl Iterator<Item = Finding> {
        self.patterns.values().map(|sightings| sightings.for_period(self, period))
    }

    pub fn note(&mut self, verdict: &Verdict) {
        let previous = self.last_judged.take();
        match &verdict.outcome {
            Outcome::Abstained(_) => {
                self.last_abstention = Some(verdict.outcome.clone());
                return;
            }
            Outcome::Failed(_) => {
                self.first_failure.get_or_insert_with(|| verdict.outcome.clone());
                return;
            }
            Outcome::Passed => self.passed = true,
            Outcome::Judged => self.judged += 1,
        }
        self.last_judged = verdict.called;
        self.seconds_judged +=
            previous.zip(verdict.called).map_or(0.0, |(previous, now)| (now - previous).as_seconds());
        self.first_judged = self.first_judged.or(verdict.called);
        for (pattern, sightings) in &mut self.patterns {
            sightings.is_unbroken &= verdict.open.iter().any(|finding| finding.pattern == *pattern);
        }
        for finding in &verdict.open {
            let sightings = self.patterns.entry(finding.pattern.clone()).or_insert_with(|| Sightings {
                least: finding.clone(),
                reads: verdict.reads.clone(),
                first: finding.since,
                last: finding.confirmed,
                count: 0,
                stranded_sum: 0.0,
                wasted_sum: 0.0,
                is_unbroken: self.first_judged == Some(finding.since),
            });
            // An amount may be missing from one sighting, which is not the same as its being least.
            let has_amounts = finding.stranded_watts.or(finding.wasted_watts).is_some();
            if has_amounts
                && sightings
                    .least
                    .stranded_watts
                    .is_none_or(|least| finding.stranded_watts.is_some_and(|watts| watts <= least))
            {
                sightings.least.clone_from(finding);
                sightings.reads.clone_from(&verdict.reads);
            }
            sightings.last = finding.confirmed;
            sightings.count += 1;
            sightings.stranded_sum += finding.stranded_watts.unwrap_or(0.0);
            sightings.wasted_sum += finding.wasted_watts.unwrap_or(0.0);
        }
    }
}

impl Sightings {
    /// Stranded watts are those spare throughout. Wasted watts are the mean, since energy adds up.
    fn for_period(&self, calls: &Calls, period: &Period) -> Finding {
        // Headroom may have dipped while the policy could not judge, or found nothing. The claim falls by as much.
        let is_headroom = |read: &&Read| matches!(read.signal.signal, Signal::Headroom | Signal::Spare);
        let dip = self
            .reads
            .iter()
            .filter(is_headroom)
            .filter_map(|read| Some(read.value - period.least(read.signal)?))
            .reduce(f64::max);
        let dip_explains_breaks = dip > Some(0.0) && self.reads.iter().all(|read| is_headroom(&read));
        let throughout = |least: f64| {
            let after_dip = least - dip.unwrap_or(0.0).clamp(0.0, least.max(0.0));
            if self.is_unbroken || dip_explains_breaks { after_dip } else { 0.0 }
        };
        let mean = |sum: f64| sum / calls.judged.max(1) as f64;
        // The first judgement speaks for the window before it.
        let window = self
            .reads
            .iter()
            .filter_map(|read| read.window)
            .map(|(_, span)| span.as_seconds())
            .fold(0.0, f64::max);
        Finding {
            since: self.first,
            confirmed: self.last,
            stranded_watts: self.least.stranded_watts.map(throughout),
            wasted_watts: self.least.wasted_watts.map(|_| mean(self.wasted_sum)),
            mean_stranded_watts: self.least.stranded_watts.map(|_| mean(self.stranded_sum)),
            share_of_period: Some(mean(self.count as f64)),
            share_judged: Some(((calls.seconds_judged + window) / period.length.as_seconds()).min(1.0)),
            ..self.least.clone()
        }
    }
}
