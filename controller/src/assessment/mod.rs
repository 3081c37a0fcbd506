//! Sums up a whole period: one finding per pattern and entity, the indices, and what could be won back.

mod calls;
mod claims;
mod period;
mod recoverable;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use self::calls::Calls;
use self::period::Period;
pub use self::period::{FeedUse, Peaks};
pub use self::recoverable::{Action, HOURS_PER_YEAR, Recoverable, Stranded, Wasted};
use self::recoverable::{Judged, Share};
use crate::entity::{Entity, EntityKind};
use crate::indices::{Indices, Meter};
use crate::input::{Inputs, JobState};
use crate::policy::{Outcome, PolicyFile};
use crate::report::{self, Finding, MeterMismatch, Report};
use crate::signal::{Signal, SignalId};
use crate::site::Site;
use crate::state::{GAPS_UNTIL_STALE, MismatchKind, Summary};
use crate::time::{Span, Time};
use crate::{Controller, links};

/// However long the period, every policy runs at least this often in it, if its `EVERY` allows.
const LEAST_RUNS: i64 = 360;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Assessment {
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub signals: IndexMap<String, Summary>,
    /// Its recommendations are those that stand at the end of the period.
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    pub indices: Indices,
    pub recoverable: Recoverable,
    pub peaks: Peaks,
    pub feeds: Vec<FeedUse>,
    /// Whether any policy came to a judgement, or at least none was kept from one.
    #[serde(skip)]
    pub could_judge: bool,
}

/// An entity, with its name if it is a job, since a job's slot passes to other jobs.
type Subject = (Entity, Option<String>);

/// Feeds a controller, and keeps the books of the period.
pub struct Assessor {
    controller: Controller,
    start: Option<Time>,
    last_tick: Option<Time>,
    /// How long the last readings count for: one usual gap, like those before them.
    last_step: Span,
    /// The longest that any power reading stood.
    longest_fresh: Span,
    /// By policy.
    calls: BTreeMap<Arc<str>, BTreeMap<Subject, Calls>>,
    mismatches: IndexMap<(Entity, MismatchKind), MeterMismatch>,
    /// By policy, the joules that its advice on cooling would have saved.
    savings: BTreeMap<Arc<str>, f64>,
    meter: Meter,
}

impl Assessor {
    pub fn new(site: Arc<Site>, policies: &[PolicyFile], points: impl IntoIterator<Item = SignalId>) -> Self {
        let active: Vec<_> = policies.iter().filter(|file| !file.is_shadow()).cloned().collect();
        let mut controller = Controller::new(site, &active);
        points.into_iter().for_each(|point| controller.state_mut().expect(point));
        controller.state_mut().keep_summaries();
        Self {
            controller,
            start: None,
            last_tick: None,
            last_step: Span::ZERO,
            longest_fresh: Span::ZERO,
            calls: BTreeMap::new(),
            mismatches: IndexMap::new(),
            savings: BTreeMap::new(),
            meter: Meter::default(),
        }
    }

    /// Says what the period will be, so that policies that allow it run less often in a long one.
    pub fn expect_period(&mut self, start: Time, end: Time) {
        self.controller.thin_runs(Span((end - start).0 / LEAST_RUNS), end);
    }

    /// Before a break in the history, in which any job may have ended unseen.
    pub fn forget_jobs(&mut self) {
        self.controller.state_mut().forget_jobs();
    }

    /// Takes the inputs of one moment. Moments come in order, and need not be evenly spaced.
    pub fn observe(&mut self, inputs: &Inputs, now: Time) {
        if self.start.is_some() {
            self.meter.advance(&self.controller.state(), now);
        }
        self.start.get_or_insert(now);
        // Jobs that end with the export leave no idle time after them.
        let last =
            inputs.samples.last().filter(|_| inputs.jobs.iter().all(|job| job.state != JobState::Ended));
        self.last_step = Span(last.map_or(0, |sample| sample.fresh_for.0 / GAPS_UNTIL_STALE));
        let meters = inputs.samples.iter().filter(|sample| period::shows_peaks(sample.signal));
        self.longest_fresh = meters.map(|sample| sample.fresh_for).fold(self.longest_fresh, Span::max);
        self.controller.observe(inputs, now);
        let state = self.controller.state();
        self.meter.observe(&state, inputs);
        for mismatch in state.mismatches() {
            self.mismatches.entry((mismatch.entity, mismatch.kind)).or_insert_with(|| MeterMismatch {
                entity: state.name_of(mismatch.entity).into(),
                message: format!("at {now}, {}", mismatch.describe(&state)),
            });
        }
        let is_due = self.last_tick.is_none_or(|last| now - last >= state.site().tick);
        drop(state);
        if is_due {
            let seconds = self.last_tick.replace(now).map_or(0.0, |last| (now - last).as_seconds());
            for (policy, watts) in self.controller.plan().cooling_gains() {
                *self.savings.entry(policy.clone()).or_default() += watts * seconds;
            }
            if self.controller.tick_if_due() {
                self.note_verdicts();
            }
        }
    }

    fn note_verdicts(&mut self) {
        let state = self.controller.state();
        for (policy, verdicts) in self.controller.fresh_verdicts() {
            let of_policy = self.calls.entry(policy.clone()).or_default();
            for (&entity, verdict) in
                verdicts.iter().filter(|(_, verdict)| verdict.called == Some(state.now()))
            {
                let job = if let Entity::Job(id) = entity { state.jobs().get(id) } else { None };
                // Most jobs come and go without a policy having anything to say.
                if job.is_some() && verdict.outcome == Outcome::Passed {
                    continue;
                }
                let calls = of_policy.entry((entity, job.map(|job| job.id.clone()))).or_default();
                calls.note(verdict);
                if let Some(job) = job.filter(|_| calls.racks.is_empty() && !verdict.open.is_empty()) {
                    calls.racks.extend(state.site().racks_of(job));
                }
            }
        }
    }

    /// Each with its policy, its entity and that one's name.
    fn all_calls<'a>(
        &'a self,
        site: &'a Site,
    ) -> impl Iterator<Item = ((&'a str, Entity, &'a str), &'a Calls)> {
        self.calls.iter().flat_map(move |(policy, of_policy)| {
            of_policy.iter().map(move |((entity, job), calls)| {
                ((&**policy, *entity, job.as_deref().unwrap_or(site.name_of(*entity))), calls)
            })
        })
    }

    pub fn finish(mut self) -> Assessment {
        if self.start.is_some() {
            // The last readings must be judged too, though no policy may be due.
            self.controller.tick_all();
            self.note_verdicts();
            let state = self.controller.state();
            self.meter.advance(&state, state.now() + self.last_step);
        }
        let (meter, state) = (std::mem::take(&mut self.meter), self.controller.state());
        let summaries: IndexMap<_, _> = state.summaries().collect();
        let (site, length) = (state.site(), state.now() - self.start.unwrap_or(state.now()));
        let peaks = Peaks::of(&summaries, length, Span(self.longest_fresh.0 / GAPS_UNTIL_STALE));
        let period = Period { site, length, peaks, summaries: &summaries };

        let (findings, origins) = self.findings(&period);
        let report = self.report(site, findings);
        let was_unhindered = report.abstained.is_empty() && report.policy_errors.is_empty();
        let could_judge =
            self.all_calls(site).any(|(_, calls)| calls.judged > 0 || (calls.passed && was_unhindered));
        let mut indices =
            meter.finish(&state, period.summary(Signal::ItPower, Entity::Site).map(|power| power.max));
        let has_judged = |on_loops: bool| {
            let mut judged = self.all_calls(site).filter(|(_, calls)| calls.judged > 0);
            judged.any(|((_, entity, _), _)| (entity.kind() == EntityKind::CoolingLoop) == on_loops)
        };
        let judged = Judged { capacity: has_judged(false), cooling: has_judged(true) };
        let shares = self.shares(&period, &report.findings, &origins);
        Assessment {
            start: self.start,
            end: self.start.map(|_| state.now()),
            recoverable: Recoverable::of(site, &shares, judged, &mut indices.not_measured),
            feeds: site.feed_ids().map(|feed| period.feed_use(feed)).collect(),
            signals: summaries.into_iter().map(|(id, summary)| (state.signal_name(id), summary)).collect(),
            report,
            indices,
            peaks,
            could_judge,
        }
    }

    /// Each with its entity and the calls that it comes from.
    fn findings<'a>(&'a self, period: &Period<'a>) -> (Vec<Finding>, Vec<(Entity, &'a Calls)>) {
        let mut found = IndexMap::new();
        for ((_, entity, name), calls) in self.all_calls(period.site) {
            for finding in calls.findings(period) {
                found
                    .entry((finding.pattern.clone(), entity.kind(), name))
                    .or_insert((finding, (entity, calls)));
            }
        }
        let (mut findings, origins): (Vec<_>, _) = found.into_values().unzip();
        links::count_once(&mut findings, |finding| finding.counted_watts);
        (findings, origins)
    }

    fn report(&self, site: &Site, findings: Vec<Finding>) -> Report {
        let unjudged = self.all_calls(site).filter(|(_, calls)| calls.judged == 0);
        let unjudged = unjudged.filter_map(|(key, calls)| Some((key, calls.last_abstention.as_ref()?)));
        let failed =
            self.all_calls(site).filter_map(|(key, calls)| Some((key, calls.first_failure.as_ref()?)));
        let outcomes = unjudged.chain(failed).map(|((policy, _, name), outcome)| (policy, name, outcome));
        let (abstained, failures) = report::group_outcomes(outcomes);
        Report {
            findings,
            abstained,
            policy_errors: self.controller.load_errors().chain(failures).collect(),
            mismatches: self.mismatches.values().cloned().collect(),
            ..self.controller.report()
        }
    }

    fn shares<'a>(
        &self,
        period: &Period,
        findings: &'a [Finding],
        origins: &[(Entity, &Calls)],
    ) -> Vec<Share<'a>> {
        let claims: Vec<_> = (findings.iter().zip(origins))
            .map(|(finding, (entity, calls))| {
                (*entity, &calls.racks[..], finding.counted_watts.unwrap_or(0.0))
            })
            .collect();
        // Each policy judges waste as if it had the whole thermal margin. The solver has shared that out.
        let mut claimed: BTreeMap<&str, f64> = BTreeMap::new();
        for (finding, (_, calls)) in findings.iter().zip(origins) {
            *claimed.entry(&finding.policy).or_default() +=
                finding.wasted_watts.unwrap_or(0.0) * calls.seconds_judged;
        }
        let granted = |policy: &str| {
            let saved = self.savings.get(policy).copied().unwrap_or(0.0);
            if claimed[policy] > 0.0 { (saved / claimed[policy]).clamp(0.0, 1.0) } else { 0.0 }
        };
        let share = |(finding, fitted): (&'a Finding, f64)| Share {
            finding,
            stranded: finding.counted_watts.map(|_| fitted),
            wasted: (finding.wasted_watts).map(|watts| {
                if finding.is_on(EntityKind::CoolingLoop) { watts * granted(&finding.policy) } else { watts }
            }),
        };
        findings.iter().zip(claims::fit(period, &claims)).map(share).collect()
    }
}
