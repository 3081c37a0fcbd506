//! Summarises a whole period: one finding per pattern and entity, the indices, and what could be recovered.

mod bad_samples;
mod calls;
mod findings;
mod load_history;
mod load_series;
mod mismatches;
mod pace;
mod period;
mod recoverable;
mod room;
mod set_aside;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::{Entity, EntityKind, FeedId};
use unstrand_model::message::{Inputs, JobState, Sample};
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::report::{Finding, Report};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use self::bad_samples::SampleFilter;
use self::calls::Calls;
use self::findings::PeriodFindings;
use self::load_history::LoadRecorder;
pub use self::load_history::{LoadHistory, NewRackSpec};
use self::mismatches::MismatchLog;
use self::pace::Pace;
use self::period::Period;
pub use self::period::{FeedUse, Peaks};
pub use self::recoverable::{Action, HOURS_PER_YEAR, Recoverable, Stranded, Wasted};
use self::recoverable::{Judged, Share};
use self::room::PeriodRoom;
pub use self::room::{Binding, RoomAt, RoomSummary};
use self::set_aside::SetAsideLog;
pub use self::set_aside::{SetAside, SetAsideKind};
use crate::engine::{Engine, Event};
use crate::indices::{Indices, Meter};
use crate::policy::{Outcome, PolicyFile, RunMode};
use crate::state::{State, Summary};

/// However long the period is, every policy runs at least this many times in it, if its `EVERY` allows.
const MIN_RUNS: i64 = 360;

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
    /// The new load that the feeds and the contract could take.
    pub room: Option<RoomSummary>,
    pub set_aside: Vec<SetAside>,
    #[serde(skip)]
    pub loads: LoadHistory,
    pub peaks: Peaks,
    pub feeds: Vec<FeedUse>,
    /// Whether any policy came to a judgement, or at least none was kept from one.
    #[serde(skip)]
    pub could_judge: bool,
}

/// An entity, with its name if it is a job, since a job's slot is reused by later jobs.
type Subject = (Entity, Option<String>);

/// Feeds a period's inputs to an engine, and accumulates the results.
pub struct Assessor {
    site: Arc<Site>,
    engine: Engine,
    pace: Pace,
    start: Option<Time>,
    last_tick: Option<Time>,
    /// A signal that was read at the latest moment. If the period ends there, it gets one more of its intervals.
    last_read: Option<SignalId>,
    /// The meters whose maxima are known.
    with_maxima: HashSet<SignalId>,
    /// The longest time for which any power reading stayed fresh.
    longest_fresh: Span,
    /// By policy.
    calls: BTreeMap<Arc<str>, BTreeMap<Subject, Calls>>,
    mismatches: MismatchLog,
    sample_filter: SampleFilter,
    loads: LoadRecorder,
    set_aside: SetAsideLog,
    /// The excluded periods, as half-open intervals. They are sorted and do not overlap.
    excluded: Vec<(Time, Time)>,
    /// False if only the loads are wanted.
    keeps_indices: bool,
    /// By policy, the joules that its advice on cooling would have saved.
    savings: BTreeMap<Arc<str>, f64>,
    meter: Meter,
}

impl Assessor {
    pub fn new(site: Arc<Site>, policies: &[PolicyFile], points: impl IntoIterator<Item = SignalId>) -> Self {
        let active: Vec<_> = policies.iter().filter(|file| !file.is_shadow()).cloned().collect();
        let mut engine = Engine::new(site.clone(), &active, &Vec::from_iter(points));
        engine.restore_state(State::keep_summaries);
        Self {
            engine,
            start: None,
            last_tick: None,
            last_read: None,
            with_maxima: HashSet::default(),
            pace: Pace::new(&site),
            longest_fresh: Span::ZERO,
            calls: BTreeMap::new(),
            mismatches: MismatchLog::default(),
            sample_filter: SampleFilter::new(&site),
            loads: LoadRecorder::new(&site, NewRackSpec::most_common(&site)),
            set_aside: SetAsideLog::default(),
            excluded: Vec::new(),
            keeps_indices: true,
            savings: BTreeMap::new(),
            meter: Meter::new(&site),
            site,
        }
    }

    /// Sets the kind of new rack to record loads for. Call this before the first readings.
    pub fn set_new_rack_spec(&mut self, question: NewRackSpec) {
        self.loads = LoadRecorder::new(&self.site, question);
    }

    /// Skips computing the indices, for callers that want only [`Assessment::loads`].
    pub fn skip_indices(&mut self) {
        self.keeps_indices = false;
    }

    /// Excludes the readings and the time of these periods, which are half-open intervals.
    pub fn exclude(&mut self, mut periods: Vec<(Time, Time)>) {
        periods.sort_unstable();
        periods.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
            overlaps
        });
        self.excluded = periods;
    }

    fn is_excluded(&self, time: Time) -> bool {
        self.excluded.iter().any(|&(from, to)| (from..to).contains(&time))
    }

    /// Accounts for the time until `end`, or until an excluded period begins, using the latest readings.
    fn advance(&mut self, end: Time) {
        let state = self.engine.state();
        if self.is_excluded(state.now()) {
            return;
        }
        let end = self
            .excluded
            .iter()
            .map(|period| period.0)
            .filter(|&from| from > state.now())
            .fold(end, Time::min);
        if self.keeps_indices {
            self.meter.advance(&self.site, state.now(), end);
        }
        let seconds = (end - state.now()).as_seconds();
        self.loads.add_duration(seconds.min(self.longest_fresh.as_seconds()));
        let last_step = self.last_read.map_or(Span::ZERO, |id| state.last_interval(id));
        self.mismatches.add_duration(seconds.min(self.longest_fresh.max(last_step).as_seconds()));
    }

    /// Declares the period in advance, so that policies that allow it run less often in a long period.
    pub fn expect_period(&mut self, start: Time, end: Time) {
        self.engine.set_sampling(Span((end - start).0 / MIN_RUNS), end);
    }

    /// Forgets all jobs. Call this before a gap in the history, during which any job may have ended
    /// unrecorded.
    pub fn forget_jobs(&mut self) {
        self.engine.state_mut().forget_jobs();
        self.meter.on_inputs(&self.engine.state(), &Inputs { has_every_job: true, ..Inputs::default() });
    }

    /// Takes the inputs of one moment. Moments come in order, and need not be evenly spaced.
    pub fn observe(&mut self, inputs: &Inputs, now: Time) {
        self.observe_with_maxima(inputs, &[], now);
    }

    /// Like [`Self::observe`], where some samples are the means of intervals whose `maxima` are known too.
    pub fn observe_with_maxima(&mut self, inputs: &Inputs, maxima: &[Sample], now: Time) {
        let mut inputs = Cow::Borrowed(inputs);
        if !self.excluded.is_empty() && inputs.samples.iter().any(|sample| self.is_excluded(sample.time)) {
            inputs.to_mut().samples.retain(|sample| !self.is_excluded(sample.time));
        }
        let is_excluded = self.is_excluded(now);
        if self.pace.is_due_before(&inputs, now) || (is_excluded && self.pace.is_waiting()) {
            self.derive();
        }
        if self.start.is_some() {
            self.advance(now);
        }
        self.start.get_or_insert(now);
        let inputs = &*self.sample_filter.pass(&self.site, &inputs);
        self.record(inputs, maxima, now);
        if self.pace.is_due_after(inputs, now) {
            self.derive();
        } else if self.keeps_indices
            && inputs.samples.iter().any(|sample| sample.signal.entity.kind() == EntityKind::Gpu)
        {
            // A job's phases show only in every reading of its GPUs.
            self.engine.state_mut().derive_gpus();
            self.meter.on_gpus_derived(&self.engine.state());
        }
    }

    fn record(&mut self, inputs: &Inputs, maxima: &[Sample], now: Time) {
        // If jobs end at the last moment of an export, no idle time is counted after them.
        let last =
            inputs.samples.last().filter(|_| inputs.jobs.iter().all(|job| job.state != JobState::Ended));
        self.last_read = last.map(|sample| sample.signal);
        let meters = inputs.samples.iter().filter(|sample| period::shows_peaks(sample.signal));
        self.longest_fresh = meters.map(|sample| sample.fresh_for).fold(self.longest_fresh, Span::max);
        let mut state = self.engine.state_mut();
        state.take(inputs, now);
        maxima.iter().for_each(|&maximum| state.take_maximum(maximum));
        self.with_maxima
            .extend(maxima.iter().map(|maximum| maximum.signal).filter(|&id| period::shows_peaks(id)));
        if self.keeps_indices {
            self.meter.on_inputs(&state, inputs);
        }
    }

    /// Derives what follows from the readings recorded so far, and runs the policies that are due.
    fn derive(&mut self) {
        let now = self.engine.state().now();
        self.pace.on_derived(now);
        self.engine.step(Event::readings(&Inputs::default()), now, &mut drop);
        let state = self.engine.state();
        let has_building_changed = state.building_derived() == now;
        if self.keeps_indices {
            self.meter.on_gpus_derived(&state);
            if has_building_changed {
                self.meter.on_building_derived(&state);
            }
        }
        if self.is_excluded(now) {
            return;
        }
        if has_building_changed {
            self.mismatches.observe(&state);
            self.set_aside.observe(&state);
            self.loads.observe(&state, |feed| self.sample_filter.confirms(&self.site, feed));
        }
        drop(state);
        if self.last_tick.is_none_or(|last| now - last >= self.site.tick) {
            let seconds = self.last_tick.replace(now).map_or(0.0, |last| (now - last).as_seconds());
            for (policy, watts) in self.engine.plan().cooling_gains() {
                *self.savings.entry(policy.clone()).or_default() += watts * seconds;
            }
            if self.engine.step(Event::tick(RunMode::Sampled), now, &mut drop).has_run_policies {
                self.record_verdicts();
            }
        }
    }

    fn record_verdicts(&mut self) {
        let state = self.engine.state();
        for (policy, verdicts) in self.engine.policies().fresh_verdicts() {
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

    pub fn finish(self) -> Assessment {
        self.finish_without_room_on(&[])
    }

    /// Finishes an assessment of a daemon's own history. No room is offered on the `closed` feeds, which take
    /// no new load now. `closed` must be sorted.
    pub fn finish_without_room_on(mut self, closed: &[FeedId]) -> Assessment {
        if self.start.is_some() {
            if self.pace.is_waiting() {
                self.derive();
            }
            // The last readings must be judged too, even if no policy is due.
            let now = self.engine.state().now();
            self.engine.step(Event::tick(RunMode::All), now, &mut drop);
            self.record_verdicts();
            let last_step = self.last_read.map_or(Span::ZERO, |id| self.engine.state().last_interval(id));
            self.advance(now + last_step);
        }
        self.sample_filter.finish();
        let (meter, state) =
            (std::mem::replace(&mut self.meter, Meter::new(&Site::blank())), self.engine.state());
        let summaries: IndexMap<_, _> = state.summaries().collect();
        let (site, start, end) = (state.site(), self.start.unwrap_or(state.now()), state.now());
        self.excluded.retain(|&(from, to)| from <= end && to > start);
        let length = self
            .excluded
            .iter()
            .fold(end - start, |length, &(from, to)| length - (to.min(end) - from.max(start)));
        let loads = self.loads.finish(site, closed);
        let set_aside =
            std::mem::take(&mut self.set_aside).finish(site, end, &self.excluded, &self.sample_filter.found);
        let peaks =
            Peaks::of(&summaries, &self.with_maxima, length, Span(self.longest_fresh.0 / GAPS_UNTIL_STALE));
        let mut period = Period::new(site, length, peaks, &summaries, PeriodRoom::new(site, &loads));
        period.had_abnormal_feeds = set_aside.iter().any(|each| each.kind == SetAsideKind::FeedNotNormal);

        let all_calls = self.all_calls(site).map(|((_, entity, name), calls)| (entity, name, calls));
        let PeriodFindings { findings, calls, margin } = PeriodFindings::new(&period, all_calls);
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

    fn report(&self, site: &Site, findings: Vec<Finding>) -> Report {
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
            policy_errors: self.engine.policies().load_errors().chain(failures).collect(),
            mismatches: self.mismatches.list(),
            ..self.engine.report()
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
