//! All the calls of one policy for one entity over a period, and the findings that they add up to.

use std::collections::BTreeMap;

use unstrand_model::entity::{EntityKind, RackId};
use unstrand_model::report::{Finding, SavingRange};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;

use super::period::Period;
use crate::policy::{Outcome, Read, Verdict};
use crate::state::MIN_COVERAGE;

#[derive(Clone, Default)]
pub(super) struct Calls {
    pub judged: u64,
    first_judged: Option<Time>,
    /// The time of the last call, if it reached a judgement. `seconds_judged` sums the time between
    /// consecutive calls that both did.
    last_judged: Option<Time>,
    pub seconds_judged: f64,
    /// Calls need not be evenly spaced, so each weighs as much as the time since the one before, in units of the first such
    /// time. A call that follows no judgement weighs 1.
    first_gap: Option<f64>,
    judged_weight: f64,
    pub passed: bool,
    pub last_abstention: Option<Outcome>,
    pub first_failure: Option<Outcome>,
    /// Where a job ran, which the state forgets when it ends.
    pub racks: Vec<RackId>,
    /// The margin of the calls that claimed a feed's room.
    pub margin: Option<f64>,
    /// Among the calls that held back any watts, the stranded and held-back watts of the call with the fewest
    /// stranded.
    pub least_with_held_back: Option<(f64, f64)>,
    /// Sorted by pattern. There is nearly always just one, and a `BTreeMap` would allocate room for eleven.
    patterns: Vec<Occurrences>,
}

#[derive(Clone)]
struct Occurrences {
    /// The occurrence with the fewest stranded watts. `reads` holds the signals that its call read.
    least: Finding,
    reads: Vec<Read>,
    /// For each headroom signal, the lowest value that any occurrence read.
    lowest: BTreeMap<SignalId, f64>,
    /// An occurrence whose watts are near the mean, with the last cause that any occurrence named.
    typical: Finding,
    first: Time,
    last: Time,
    /// The weight of the calls in which it occurred, and the weighted sums of its watts.
    weight: f64,
    stranded_sum: f64,
    waste: MeanWaste,
    /// Whether the finding was open at every judgement from the first to the latest.
    is_unbroken: bool,
}

/// The mean of a finding's wasted watts. Once the cooling meter has shown them, the estimates no longer count.
#[derive(Clone, Copy, Default)]
struct MeanWaste {
    watts: f64,
    range: Option<SavingRange>,
    weight: f64,
}

impl MeanWaste {
    /// Returns whether the finding counts.
    fn add(&mut self, finding: &Finding, weight: f64) -> bool {
        let [was_measured, is_measured] =
            [self.range, finding.wasted_range].map(|range| range.map(|range| range.measured));
        match (was_measured, is_measured) {
            (Some(true), Some(false)) => return false,
            (Some(false), Some(true)) => *self = Self::default(),
            _ => {}
        }
        self.weight += weight;
        let share = weight / self.weight.max(f64::MIN_POSITIVE);
        self.watts += share * (finding.wasted_watts.unwrap_or(0.0) - self.watts);
        let ranges = [(self.range, 1.0 - share), (finding.wasted_range, share)];
        self.range = ranges
            .into_iter()
            .filter_map(|(range, share)| Some(range?.times(share)))
            .reduce(SavingRange::plus);
        true
    }
}

impl Calls {
    pub fn findings(&self, period: &Period) -> impl Iterator<Item = Finding> {
        self.patterns.iter().map(|occurrences| occurrences.for_period(self, period))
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
            Outcome::NoResult => self.passed = true,
            Outcome::Judged => self.judged += 1,
        }
        if let Some(claim) = verdict.room_claim {
            self.margin = Some(claim.margin);
            if claim.held_back > 0.0
                && self.least_with_held_back.is_none_or(|(least, _)| claim.stranded < least)
            {
                self.least_with_held_back = Some((claim.stranded, claim.held_back));
            }
        }
        self.last_judged = verdict.called;
        let gap = previous.zip(verdict.called).map(|(previous, now)| (now - previous).as_seconds());
        self.seconds_judged += gap.unwrap_or(0.0);
        self.first_gap = self.first_gap.or(gap.filter(|&gap| gap > 0.0));
        let weight = gap.map_or(1.0, |gap| gap / self.first_gap.unwrap_or(1.0));
        self.judged_weight += if verdict.outcome == Outcome::Judged { weight } else { 0.0 };
        self.first_judged = self.first_judged.or(verdict.called);
        for occurrences in &mut self.patterns {
            occurrences.is_unbroken &=
                verdict.open.iter().any(|finding| finding.pattern == occurrences.least.pattern);
        }
        for finding in &verdict.open {
            let occurrences = self.occurrences_of(finding, &verdict.reads);
            // An occurrence without any watts must not be taken as the one with the fewest.
            let has_amounts = finding.stranded_watts.or(finding.wasted_watts).is_some();
            if has_amounts
                && occurrences
                    .least
                    .stranded_watts
                    .is_none_or(|least| finding.stranded_watts.is_some_and(|watts| watts <= least))
            {
                occurrences.least.clone_from(finding);
                occurrences.reads.clone_from(&verdict.reads);
            }
            occurrences.last = finding.confirmed;
            occurrences.weight += weight;
            occurrences.stranded_sum += weight * finding.stranded_watts.unwrap_or(0.0);
            if occurrences.waste.add(finding, weight) {
                occurrences.keep_typical(finding);
            }
            for read in verdict.reads.iter().filter(|read| is_headroom(read)) {
                let lowest = occurrences.lowest.entry(read.signal).or_insert(read.value);
                *lowest = lowest.min(read.value);
            }
        }
    }

    fn occurrences_of(&mut self, finding: &Finding, reads: &[Read]) -> &mut Occurrences {
        let found = self.patterns.binary_search_by(|each| each.least.pattern.cmp(&finding.pattern));
        let index = found.unwrap_or_else(|index| {
            let first = Occurrences {
                least: finding.clone(),
                reads: reads.into(),
                lowest: BTreeMap::new(),
                typical: finding.clone(),
                first: finding.since,
                last: finding.confirmed,
                weight: 0.0,
                stranded_sum: 0.0,
                waste: MeanWaste::default(),
                is_unbroken: self.first_judged >= Some(finding.since),
            };
            self.patterns.reserve_exact(1);
            self.patterns.insert(index, first);
            index
        });
        &mut self.patterns[index]
    }
}

fn is_headroom(read: &Read) -> bool {
    matches!(read.signal.signal, Signal::Headroom | Signal::Spare | Signal::Room)
}

impl Occurrences {
    fn keep_typical(&mut self, finding: &Finding) {
        let mean = self.stranded_sum / self.weight.max(f64::MIN_POSITIVE) + self.waste.watts;
        let distance =
            |each: &Finding| (each.stranded_watts.or(each.wasted_watts).unwrap_or(0.0) - mean).abs();
        let cause = finding.cause.clone().or(self.typical.cause.take());
        if distance(finding) < distance(&self.typical) {
            self.typical.clone_from(finding);
        }
        self.typical.cause = cause;
    }

    /// Combines the occurrences into one finding. Stranded watts are those that were spare throughout the
    /// period. Wasted watts are the mean, since energy adds up.
    fn for_period(&self, calls: &Calls, period: &Period) -> Finding {
        // Headroom may have dipped while the policy could not judge, or found nothing. The claim falls by as
        // much.
        let dip = self
            .lowest
            .iter()
            .filter_map(|(&signal, seen)| Some(seen - period.least(signal)?))
            .reduce(f64::max);
        let dip_explains_breaks =
            (dip > Some(0.0) || period.had_abnormal_feeds) && self.reads.iter().all(is_headroom);
        // The first judgement also covers the window of readings before it.
        let windows = self.reads.iter().filter_map(|read| read.window);
        let window = windows.map(|(_, span)| span.as_seconds()).fold(0.0, f64::max);
        let share_judged = ((calls.seconds_judged + window) / period.length.as_seconds()).min(1.0);
        // A feed still exists while no policy can judge it, but a job counts only for the time in which it
        // was judged.
        let presence = if self.least.is_on(EntityKind::Job) { share_judged } else { 1.0 };
        let throughout = |least: f64| {
            let after_dip = least - dip.unwrap_or(0.0).clamp(0.0, least.max(0.0));
            let held_throughout = (self.is_unbroken || dip_explains_breaks) && presence >= MIN_COVERAGE;
            if held_throughout { after_dip } else { 0.0 }
        };
        let mean = |sum: f64| sum / calls.judged_weight.max(f64::MIN_POSITIVE);
        let (least, mean_stranded) = self
            .least
            .stranded_watts
            .map(|watts| (throughout(watts), presence * mean(self.stranded_sum)))
            .unzip();
        // A feed's watts can be reallocated only if they are always spare, whereas lost GPU time adds up.
        let is_on_feed = self.least.is_on(EntityKind::Feed);
        let shown = if is_on_feed { &self.least } else { &self.typical };
        // The remedy of a lapsed finding would allocate watts that the feed needed at other times. A finding
        // with a margin is exempt, because `claim_room` sizes it again.
        let has_lapsed =
            is_on_feed && shown.margin.is_none() && least == Some(0.0) && shown.stranded_watts > Some(0.0);
        Finding {
            message: format!(
                "{}{}",
                shown.message,
                if has_lapsed { "; at other times it had too little to give any away" } else { "" }
            ),
            remedy: shown.remedy.clone().filter(|_| !has_lapsed),
            since: self.first,
            confirmed: self.last,
            stranded_watts: least,
            wasted_watts: self.least.wasted_watts.map(|_| presence * mean(self.weight * self.waste.watts)),
            wasted_range: self.waste.range.map(|range| range.times(presence * mean(self.weight))),
            mean_stranded_watts: mean_stranded,
            counted_watts: if is_on_feed { least } else { mean_stranded },
            share_of_period: Some(presence * mean(self.weight)),
            share_judged: Some(share_judged),
            upper_bound: dip.is_some() && period.peaks.upper_bound,
            cause: self.typical.cause.clone(),
            ..shown.clone()
        }
    }
}
