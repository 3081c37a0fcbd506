//! Feeds a period's inputs to an engine, and accumulates the results.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use unstrand_model::entity::{EntityKind, FeedId};
use unstrand_model::message::{Inputs, JobState, Sample};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::bad_samples::SampleFilter;
use super::ledger::{Closing, Ledger};
use super::load_history::LoadRecorder;
use super::pace::Pace;
use super::{Assessment, NewRackSpec, period};
use crate::engine::{Engine, Event};
use crate::indices::Meter;
use crate::policy::{PolicyFile, RunMode};
use crate::state::{FeedState, State};

/// However long the period is, every policy runs at least this many times in it, if its `EVERY` allows.
const MIN_RUNS: i64 = 360;
/// A rolling period moves on in this many steps.
const ROLLING_STEPS: i64 = 6;

pub struct Assessor {
    site: Arc<Site>,
    engine: Engine,
    pace: Pace,
    sample_filter: SampleFilter,
    /// Never empty. A rolling period has one for each of its steps, oldest first, and the oldest is the one reported.
    ledgers: VecDeque<Ledger>,
    rolling: Option<Span>,
    last_tick: Option<Time>,
    /// As they were at the last derivation.
    abnormal_feeds: Vec<(FeedId, FeedState)>,
    /// A signal that was read at the latest moment. If the period ends there, it gets one more of its intervals.
    last_read: Option<SignalId>,
    /// The meters whose maxima are known.
    with_maxima: HashSet<SignalId>,
    /// The excluded periods, as half-open intervals. They are sorted and do not overlap.
    excluded: Vec<(Time, Time)>,
    /// False if only the loads are wanted.
    keeps_indices: bool,
}

impl Assessor {
    pub fn new(site: Arc<Site>, policies: &[PolicyFile], points: impl IntoIterator<Item = SignalId>) -> Self {
        Self::with_period(site, policies, &Vec::from_iter(points), None)
    }

    /// An assessor that can go on for ever. Its assessment covers at least the latest `length`, and at most a sixth more. It
    /// has no summaries of the signals of nodes and GPUs.
    pub fn rolling(site: Arc<Site>, policies: &[PolicyFile], points: &[SignalId], length: Span) -> Self {
        Self::with_period(site, policies, points, Some(length))
    }

    fn with_period(
        site: Arc<Site>,
        policies: &[PolicyFile],
        points: &[SignalId],
        rolling: Option<Span>,
    ) -> Self {
        let active: Vec<_> = policies.iter().filter(|file| !file.is_shadow()).cloned().collect();
        let mut engine = Engine::new(site.clone(), &active, points);
        engine.state_mut().keep_totals(if rolling.is_some() { EntityKind::Rack } else { EntityKind::Gpu });
        let mut assessor = Self {
            engine,
            pace: Pace::new(&site),
            sample_filter: SampleFilter::new(&site),
            ledgers: VecDeque::new(),
            rolling,
            last_tick: None,
            abnormal_feeds: Vec::new(),
            last_read: None,
            with_maxima: HashSet::default(),
            excluded: Vec::new(),
            keeps_indices: true,
            site,
        };
        assessor.ledgers.push_back(assessor.new_ledger());
        assessor
    }

    fn new_ledger(&self) -> Ledger {
        let ledgers = self.rolling.map_or(1, |_| ROLLING_STEPS as usize + 1);
        Ledger::new(&self.site, LoadRecorder::new(&self.site, NewRackSpec::most_common(&self.site), ledgers))
    }

    /// Sets the kind of new rack to record loads for. Call this before the first readings.
    pub fn set_new_rack_spec(&mut self, question: NewRackSpec) {
        self.ledgers[0].loads = LoadRecorder::new(&self.site, question, 1);
    }

    /// Skips the indices and the GPUs' roll-ups, for callers that want only [`Assessment::loads`].
    pub fn skip_indices(&mut self) {
        self.keeps_indices = false;
        self.engine.state_mut().skip_roll_ups();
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

    /// Declares the period in advance, so that policies that allow it run less often in a long period.
    pub fn expect_period(&mut self, start: Time, end: Time) {
        self.engine.set_sampling(Span((end - start).0 / MIN_RUNS), Some(end));
    }

    /// Forgets all jobs. Call this before a gap in the history, during which any job may have ended
    /// unrecorded.
    pub fn forget_jobs(&mut self) {
        self.engine.state_mut().forget_jobs();
        let (state, no_jobs) = (self.engine.state(), Inputs { has_every_job: true, ..Inputs::default() });
        self.ledgers.iter_mut().for_each(|ledger| ledger.meter.on_inputs(&state, &no_jobs));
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
        let is_due = self.pace.is_due_before(&self.engine.state(), &inputs, now);
        if is_due || (self.is_excluded(now) && self.pace.is_waiting()) {
            self.derive();
        }
        if self.ledgers[0].start.is_some() {
            if let Some(length) = self.rolling {
                self.roll(length);
            }
            let mut ledgers = std::mem::take(&mut self.ledgers);
            ledgers.iter_mut().for_each(|ledger| self.advance(ledger, now));
            self.ledgers = ledgers;
        }
        self.ledgers[0].start.get_or_insert(now);
        let inputs = &*self.sample_filter.pass(&self.site, &inputs);
        self.record(inputs, maxima, now);
        // An outage is logged from its first reading to its last.
        let has_outage_changed = self.engine.state().abnormal_feeds() != self.abnormal_feeds;
        if self.pace.is_due_after(inputs, now) || has_outage_changed {
            self.derive();
        } else if inputs.samples.iter().any(|sample| sample.signal.entity.kind() == EntityKind::Gpu) {
            // Finding a job's phases takes every reading of its GPUs, so none is skipped.
            self.engine.state_mut().derive_gpus();
            self.update_meters(Meter::on_gpus_derived);
        }
    }

    /// Opens a ledger when a step of a rolling period has passed, and drops those that the period no longer needs.
    fn roll(&mut self, length: Span) {
        let now = self.engine.state().now();
        let age = |ledger: Option<&Ledger>| ledger.and_then(|ledger| ledger.start).map(|start| now - start);
        while age(self.ledgers.get(1)) >= Some(length) {
            self.ledgers.pop_front();
            self.sample_filter.forget_before(self.ledgers[0].start.unwrap_or(now));
        }
        let covered = age(self.ledgers.front()).unwrap_or_default().min(length);
        self.engine.set_sampling(Span(covered.0 / MIN_RUNS), None);
        if age(self.ledgers.back()) < Some(Span(length.0 / ROLLING_STEPS)) {
            return;
        }
        let totals = self.engine.state_mut().take_totals();
        self.ledgers.iter_mut().for_each(|ledger| ledger.add_totals(totals.iter().copied()));
        // Every hook is called again, so that the new ledger also records the policies that still abstain.
        self.engine.policies().forget_last_calls();
        let mut ledger = self.new_ledger();
        ledger.start = Some(now);
        ledger.meter.begin(&self.engine.state());
        self.ledgers.push_back(ledger);
    }

    /// Accounts for the time until `end`, or until an excluded period begins, using the latest readings.
    fn advance(&self, ledger: &mut Ledger, end: Time) {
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
            ledger.meter.advance(&self.site, state.now(), end);
        }
        let span = end - state.now();
        ledger.loads.add_duration(span.min(ledger.longest_fresh).as_seconds());
        let lasted = span.min(ledger.longest_fresh.max(self.last_interval()));
        ledger.mismatches.add_duration(lasted.as_seconds());
    }

    fn last_interval(&self) -> Span {
        self.last_read.map_or(Span::ZERO, |id| self.engine.state().last_interval(id))
    }

    fn record(&mut self, inputs: &Inputs, maxima: &[Sample], now: Time) {
        // If jobs end at the last moment of an export, no idle time is counted after them.
        let last =
            inputs.samples.last().filter(|_| inputs.jobs.iter().all(|job| job.state != JobState::Ended));
        self.last_read = last.map(|sample| sample.signal);
        let meters = inputs.samples.iter().filter(|sample| period::shows_peaks(sample.signal));
        let fresh = meters.map(|sample| sample.fresh_for).fold(Span::ZERO, Span::max);
        self.ledgers.iter_mut().for_each(|ledger| ledger.longest_fresh = ledger.longest_fresh.max(fresh));
        self.engine.state_mut().take(inputs, now);
        for &maximum in maxima {
            self.engine.state_mut().take_maximum(maximum);
            self.with_maxima.extend(Some(maximum.signal).filter(|&id| period::shows_peaks(id)));
        }
        self.update_meters(|meter, state| meter.on_inputs(state, inputs));
    }

    fn update_meters(&mut self, update: impl Fn(&mut Meter, &State)) {
        let (state, ledgers) = (self.engine.state(), self.ledgers.iter_mut());
        ledgers.filter(|_| self.keeps_indices).for_each(|ledger| update(&mut ledger.meter, &state));
    }

    /// Derives what follows from the readings recorded so far, and runs the policies that are due.
    fn derive(&mut self) {
        let now = self.engine.state().now();
        self.pace.on_derived(now);
        self.engine.step(Event::readings(&Inputs::default()), now, &mut drop);
        self.abnormal_feeds = self.engine.state().abnormal_feeds().into();
        self.update_meters(Meter::on_gpus_derived);
        let has_building_changed = self.engine.state().building_derived_at() == now;
        if has_building_changed {
            self.update_meters(Meter::on_building_derived);
        }
        if self.is_excluded(now) {
            return;
        }
        for ledger in self.ledgers.iter_mut().filter(|_| has_building_changed) {
            let state = self.engine.state();
            ledger.mismatches.observe(&state);
            ledger.set_aside.observe(&state);
            ledger.loads.observe(&state, |feed| self.sample_filter.confirms(&self.site, feed));
        }
        if self.last_tick.is_none_or(|last| now - last >= self.site.tick) {
            let seconds = self.last_tick.replace(now).map_or(0.0, |last| (now - last).as_seconds());
            for (policy, watts) in self.engine.plan().cooling_gains() {
                self.ledgers
                    .iter_mut()
                    .for_each(|ledger| *ledger.savings.entry(policy.clone()).or_default() += watts * seconds);
            }
            self.run_policies(RunMode::Sampled);
        }
    }

    fn run_policies(&mut self, run_mode: RunMode) {
        let now = self.engine.state().now();
        if self.engine.step(Event::tick(run_mode), now, &mut drop).has_run_policies {
            self.ledgers.iter_mut().for_each(|ledger| ledger.record_verdicts(&self.engine));
        }
    }

    pub fn finish(mut self) -> Assessment {
        self.judge_last_readings();
        let ledger = self.ledgers.pop_front().unwrap_or_else(|| self.new_ledger());
        self.conclude(ledger, None, &[])
    }

    /// The assessment so far of a daemon's history, which may go on afterwards. Jobs count as running until `end`, if that is
    /// given. No room is offered on the `closed` feeds, which take no new load now. `closed` must be sorted.
    pub fn so_far(&mut self, end: Option<Time>, closed: &[FeedId]) -> Assessment {
        self.judge_last_readings();
        self.conclude(self.ledgers[0].clone(), end, closed)
    }

    /// The last readings must be judged too, even if no policy is due.
    fn judge_last_readings(&mut self) {
        if self.pace.is_waiting() {
            self.derive();
        }
        if self.ledgers[0].start.is_some() {
            self.run_policies(RunMode::All);
        }
    }

    fn conclude(&self, mut ledger: Ledger, end: Option<Time>, closed: &[FeedId]) -> Assessment {
        let now = self.engine.state().now();
        let end = end.map(|end| end.max(now));
        if ledger.start.is_some() {
            self.advance(&mut ledger, end.unwrap_or(now + self.last_interval()));
        }
        ledger.finish(Closing {
            engine: &self.engine,
            end: end.unwrap_or(now),
            excluded: &self.excluded,
            bad_samples: self.sample_filter.bad_samples(),
            with_maxima: &self.with_maxima,
            closed,
        })
    }
}
