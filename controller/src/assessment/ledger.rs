//! What is accumulated over one period, and the assessment that it adds up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexMap;
use unstrand_model::entity::{Entity, EntityKind, FeedId};
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::report::{Finding, Report};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::bad_samples::BadSample;
use super::calls::Calls;
use super::findings::PeriodFindings;
use super::load_history::LoadRecorder;
use super::mismatches::MismatchLog;
use super::period::Period;
use super::recoverable::{Judged, Share};
use super::room::PeriodRoom;
use super::set_aside::SetAsideLog;
use super::{Assessment, Peaks, Recoverable, SetAsideKind};
use crate::engine::Engine;
use crate::indices::Meter;
use crate::policy::Outcome;
use crate::state::Totals;

/// An entity, with its name if it is a job, since a job's slot is reused by later jobs.
type Subject = (Entity, Option<String>);

#[derive(Clone)]
pub(super) struct Ledger {
    /// `None` until the first readings.
    pub start: Option<Time>,
    /// The longest time for which any power reading stayed fresh.
    pub longest_fresh: Span,
    /// By policy.
    calls: BTreeMap<Arc<str>, BTreeMap<Subject, Calls>>,
    pub mismatches: MismatchLog,
    pub loads: LoadRecorder,
    pub set_aside: SetAsideLog,
    /// By policy, the joules that its advice on cooling would have saved.
    pub savings: BTreeMap<Arc<str>, f64>,
    pub meter: Meter,
    /// The signals' totals, apart from those that the state still holds.
    totals: IndexMap<SignalId, Totals>,
}

/// What an assessment needs besides its ledger.
pub(super) struct Closing<'a> {
    pub engine: &'a Engine,
    pub end: Time,
    pub excluded: &'a [(Time, Time)],
    pub bad_samples: Vec<BadSample>,
    pub with_maxima: &'a HashSet<SignalId>,
    /// The feeds that take no new load now, sorted.
    pub closed: &'a [FeedId],
}

impl Ledger {
    pub fn new(site: &Site, loads: LoadRecorder) -> Self {
        Self {
            start: None,
            longest_fresh: Span::ZERO,
            calls: BTreeMap::new(),
            mismatches: MismatchLog::default(),
            loads,
            set_aside: SetAsideLog::default(),
            savings: BTreeMap::new(),
            meter: Meter::new(site),
            totals: IndexMap::new(),
        }
    }

    pub fn add_totals(&mut self, totals: impl Iterator<Item = (SignalId, Totals)>) {
        totals.for_each(|(id, more)| self.totals.entry(id).or_default().merge(more));
    }

    pub fn record_verdicts(&mut self, engine: &Engine) {
        let state = engine.state();
        for (policy, verdicts) in engine.policies().fresh_verdicts() {
            let of_policy = self.calls.entry(policy.clone()).or_default();
            for (&entity, verdict) in
                verdicts.iter().filter(|(_, verdict)| verdict.called == Some(state.now()))
            {
                let job = if let Entity::Job(id) = entity { state.jobs().get(id) } else { None };
                // Most jobs pass every policy, so no calls are kept for them.
                if job.is_some() && verdict.outcome == Outcome::NoResult {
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

    /// All recorded calls, each with its policy, its entity and the entity's name.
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

    pub fn finish(
        mut self,
        Closing { engine, end, excluded, bad_samples, with_maxima, closed }: Closing,
    ) -> Assessment {
        let state = engine.state();
        self.add_totals(state.totals());
        let totals = std::mem::take(&mut self.totals).into_iter();
        let summaries: IndexMap<_, _> =
            totals.filter_map(|(id, totals)| Some((id, totals.summary()?))).collect();
        let (site, start) = (state.site(), self.start.unwrap_or(end));
        let excluded: Vec<_> =
            excluded.iter().copied().filter(|&(from, to)| from <= end && to > start).collect();
        let length =
            excluded.iter().fold(end - start, |length, &(from, to)| length - (to.min(end) - from.max(start)));
        let loads = self.loads.finish(site, closed);
        let set_aside = std::mem::take(&mut self.set_aside).finish(site, end, &excluded, &bad_samples);
        let peaks = Peaks::of(&summaries, with_maxima, length, Span(self.longest_fresh.0 / GAPS_UNTIL_STALE));
        let mut period = Period::new(site, length, peaks, &summaries, PeriodRoom::new(site, &loads));
        period.had_abnormal_feeds = set_aside.iter().any(|each| each.kind == SetAsideKind::FeedNotNormal);
        let peak_it_power = period.summary(Signal::ItPower, Entity::Site).map(|power| power.max);
        let mut indices = self.meter.finish(&state, peak_it_power);

        let all_calls = self.all_calls(site).map(|((_, entity, name), calls)| (entity, name, calls));
        let PeriodFindings { findings, calls, margin } = PeriodFindings::new(&period, all_calls);
        let report = self.report(engine, site, findings);
        let was_unhindered = report.abstained.is_empty() && report.policy_errors.is_empty();
        let could_judge =
            self.all_calls(site).any(|(_, calls)| calls.judged > 0 || (calls.passed && was_unhindered));
        let has_judged = |on_loops: bool| {
            let mut judged = self.all_calls(site).filter(|(_, calls)| calls.judged > 0);
            judged.any(|((_, entity, _), _)| (entity.kind() == EntityKind::CoolingLoop) == on_loops)
        };
        let judged = Judged { capacity: has_judged(false), cooling: has_judged(true) };
        let shares = self.shares(&report.findings, &calls);
        let recoverable =
            Recoverable::of(site, length, &shares, &report.held, judged, &mut indices.not_measured);
        let (room, feeds) =
            (period.room.summary(margin), site.feed_ids().map(|feed| period.feed_use(feed)).collect());
        Assessment {
            start: self.start,
            end: self.start.map(|_| end),
            recoverable,
            room,
            set_aside,
            feeds,
            signals: summaries.iter().map(|(&id, &summary)| (state.signal_name(id), summary)).collect(),
            loads,
            report,
            indices,
            peaks,
            could_judge,
        }
    }

    fn report(&self, engine: &Engine, site: &Site, findings: Vec<Finding>) -> Report {
        let abstentions_and_errors = self.all_calls(site).filter(|(_, calls)| calls.judged == 0);
        let abstentions_and_errors =
            abstentions_and_errors.filter_map(|(key, calls)| Some((key, calls.last_abstention.as_ref()?)));
        let failed =
            self.all_calls(site).filter_map(|(key, calls)| Some((key, calls.first_failure.as_ref()?)));
        let outcomes =
            abstentions_and_errors.chain(failed).map(|((policy, _, name), outcome)| (policy, name, outcome));
        let (abstained, failures) = crate::policy::group_outcomes(outcomes);
        Report {
            findings,
            abstained,
            policy_errors: engine.policies().load_errors().chain(failures).collect(),
            mismatches: self.mismatches.list(),
            ..engine.report()
        }
    }

    fn shares<'a>(&self, findings: &'a [Finding], calls: &[&Calls]) -> Vec<Share<'a>> {
        // Each policy estimates waste as if it had the whole thermal margin, so its claim is scaled to the
        // savings that the solver granted it.
        let mut claimed: BTreeMap<&str, f64> = BTreeMap::new();
        for (finding, calls) in findings.iter().zip(calls) {
            *claimed.entry(&finding.policy).or_default() +=
                finding.wasted_watts.unwrap_or(0.0) * calls.seconds_judged;
        }
        let granted = |policy: &str| {
            let saved = self.savings.get(policy).copied().unwrap_or(0.0);
            if claimed[policy] > 0.0 { (saved / claimed[policy]).clamp(0.0, 1.0) } else { 0.0 }
        };
        let share = |finding: &'a Finding| Share {
            finding,
            stranded: finding.counted_watts,
            wasted: (finding.wasted_watts).map(|watts| {
                if finding.is_on(EntityKind::CoolingLoop) { watts * granted(&finding.policy) } else { watts }
            }),
        };
        findings.iter().map(share).collect()
    }
}
