//! The control step. The daemon, the simulator, `assess`, replays and policy tests all use it, and differ
//! only in the events that they pass in.

use std::borrow::Cow;
use std::cell::{Ref, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use unstrand_model::journal::{Batch, DispatcherState, Orders};
use unstrand_model::ledger::LedgerEntry;
use unstrand_model::message::{Command, Feedback, Inputs, Sample};
use unstrand_model::problem::FileError;
use unstrand_model::report::Report;
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::status::{Alert, AlertKind, ControlStatus};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Wiring;

use crate::actuation::Actuation;
use crate::dispatch::{Authority, Dispatcher, Objection, Order, OverloadTrip, Reply};
use crate::findings::open_findings;
use crate::placement::HallView;
use crate::plan::{Plan, PlanningInput};
use crate::planner::{FaultInjection, Planner};
use crate::policy::{LastGoodPolicy, Policies, PolicyFile, RunMode, StateReader};
use crate::recording::{
    ActuationChange, RecalledValues, Record, Recorder, SavedResults, WindowFill, fingerprint,
};
use crate::state::{Ingest, State, Thresholds};

/// Each part has one writer. The engine writes the state, and the dispatcher writes the actuation.
pub struct Engine {
    /// The policies hold a read-only handle to the state, which API functions use while a script runs.
    state: Rc<RefCell<State>>,
    policies: Policies,
    planner: Planner,
    actuation: Actuation,
    /// `None` in an assessment, a replay or a policy test, so those cannot write.
    dispatcher: Option<Dispatcher>,
    /// `None` except in the daemon.
    recorder: Option<Recorder>,
    pub faults: FaultInjection,
}

/// What has happened since the last step.
#[derive(Default)]
pub struct Event<'a> {
    /// The readings and jobs that have arrived, and how fully to process them.
    pub arrived: Option<(Cow<'a, Inputs>, Ingest)>,
    /// What devices and agents say about earlier commands.
    pub feedback: Feedback,
    /// Set on a tick, to say which policies run.
    pub tick: Option<RunMode>,
}

/// What the caller must do after a step. Commands are sent during the step instead, since they cannot wait.
#[derive(Default)]
pub struct Effects {
    /// The caller must store this batch, and then report the result to [`Engine::on_journalled`].
    pub journal: Option<Batch>,
    /// The caller must append this record to the history.
    pub record: Option<Record>,
    /// The caller must append this entry to the ledger.
    pub ledger: Option<LedgerEntry>,
    /// Whether any policy finished a run.
    pub has_run_policies: bool,
    /// Whether the caller should make the next step a tick at once, because an overload needs a new plan.
    pub needs_tick: bool,
}

impl<'a> Event<'a> {
    pub fn readings(inputs: &'a Inputs) -> Self {
        Self { arrived: Some((Cow::Borrowed(inputs), Ingest::Full)), ..Self::default() }
    }

    pub fn tick(run_mode: RunMode) -> Self {
        Self { tick: Some(run_mode), ..Self::default() }
    }

    pub fn with_tick(self, run_mode: RunMode) -> Self {
        Self { tick: Some(run_mode), ..self }
    }
}

impl Engine {
    /// Runs one step without reading any clock, socket or disk. Each command goes to `send` at once, so
    /// protective commands leave before the policies run.
    pub fn step(&mut self, event: Event, now: Time, send: &mut dyn FnMut(Command)) -> Effects {
        let Event { arrived, feedback, tick } = event;
        let mut effects = Effects::default();

        // 1. Take in readings and jobs.
        let recorded = arrived.and_then(|(inputs, depth)| self.ingest(inputs, depth, now));

        // 2. Read back earlier writes, and make the protective cap cuts that cannot wait for a tick.
        if let Some(dispatcher) = &mut self.dispatcher {
            let tripped = dispatcher.read_back(&self.state.borrow(), &mut self.actuation, &feedback);
            self.state.borrow_mut().set_hold_limits(&self.actuation.hold_limits);
            dispatcher.protect(&self.state.borrow(), &mut self.actuation, &tripped, send);
        }

        // 3. On a tick, policies propose values, solvers fit them to the limits, and the guard checks them.
        if let Some(run_mode) = tick {
            self.state.borrow_mut().follow_cooling_meter(&self.actuation);
            effects.has_run_policies = self.run_policies(run_mode);
            if run_mode != RunMode::Sampled || effects.has_run_policies {
                self.plan_tick(run_mode);
            }
        }

        // 4. Turn the plan into writes.
        let state = self.state.borrow();
        if let Some(dispatcher) = &mut self.dispatcher {
            let new_plan = tick.map(|_| &self.planner.plan);
            effects.journal = dispatcher.dispatch(&state, &mut self.actuation, new_plan, send);
            effects.needs_tick = dispatcher.take_need_for_tick(&state) && tick.is_none();
            effects.ledger = tick.and_then(|_| dispatcher.follow_ledger(&state));
        }

        // 5. Record what a replay will need.
        if let Some(recorder) = &mut self.recorder {
            effects.record = recorded.map(|inputs| recorder.finish_record(inputs, &state, &self.policies));
        }
        effects
    }

    /// Returns the inputs to put in this step's record, or `None` if the step makes no record.
    fn ingest(&mut self, mut inputs: Cow<Inputs>, depth: Ingest, now: Time) -> Option<Inputs> {
        let mut state = self.state.borrow_mut();
        if let Some(dispatcher) = &mut self.dispatcher {
            let values = dispatcher.take_values_to_recall(state.site());
            state.recall(&values);
            self.recorder.iter_mut().for_each(|recorder| recorder.on_recall(&values));
            let holds = dispatcher.hold_samples(state.site(), now);
            if !holds.is_empty() {
                inputs.to_mut().samples.extend(holds);
            }
        }
        let Some(recorder) = &mut self.recorder else {
            state.ingest(&inputs, now, depth, &self.actuation);
            return None;
        };
        let inputs = recorder.before_ingest(inputs.into_owned(), depth, now, &self.actuation);
        state.ingest(&inputs, now, depth, &self.actuation);
        recorder.after_ingest(inputs, depth, &state)
    }

    fn run_policies(&mut self, run_mode: RunMode) -> bool {
        let ended_jobs = self.state.borrow_mut().take_ended_jobs();
        let has_run = self.policies.run(run_mode, &ended_jobs);
        self.update_windows();
        has_run
    }

    fn update_windows(&mut self) {
        if let Some(windows) = self.policies.take_new_windows() {
            self.state.borrow_mut().set_windows(windows);
        }
    }

    fn plan_tick(&mut self, run_mode: RunMode) {
        let now = self.state().now();
        let sampling = self.policies.sampling.filter(|_| run_mode == RunMode::Sampled);
        let is_unchanged_since = |last: Time| {
            self.state().building_derived_at() <= last
                && !self.policies.have_proposals()
                && self.planner.plan.moves.is_empty()
        };
        if sampling
            .zip(self.planner.last_planned)
            .is_some_and(|(sampling, last)| now - last < sampling.interval || is_unchanged_since(last))
        {
            return;
        }
        self.planner.replan(
            PlanningInput::new(&self.state.borrow(), &self.actuation),
            &self.policies,
            self.faults,
        );
        for (window, until) in sampling.map_or(Vec::new(), |sampling| self.policies.unread_windows(sampling))
        {
            self.state.borrow_mut().skip_window_until(window, until);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.on_tick(fingerprint(&self.policies, &self.planner.plan), &self.actuation);
        }
    }

    /// Sends the writes that waited for a batch of the journal. `failure` says why it was not stored.
    pub fn on_journalled(&mut self, batch: u64, failure: Option<String>, send: &mut dyn FnMut(Command)) {
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.on_journalled(&self.state.borrow(), batch, failure, send);
        }
    }

    /// Whether an order may be taken from this giver. Only an order that loosens something can meet an objection.
    pub fn check_order(&self, order: &Order, authority: Authority) -> Result<(), Objection> {
        let (state, Some(dispatcher)) = (self.state.borrow(), &self.dispatcher) else { return Ok(()) };
        let recommendations = || self.planner.recommendations(&PlanningInput::new(&state, &self.actuation));
        dispatcher.check_order(&state, order, authority, recommendations)
    }

    /// Carries out an operator's order. The next step should be a tick, at which the order takes effect.
    pub fn order(&mut self, order: &Order, by: &str, why: &str) -> Reply {
        let dispatcher = self.dispatcher.as_mut().ok_or("it takes no orders")?;
        let state = self.state.borrow();
        let recommendations = || self.planner.recommendations(&PlanningInput::new(&state, &self.actuation));
        dispatcher.order(&state, (order, by, why), self.policies.findings(), recommendations)
    }
}

/// Setting up.
impl Engine {
    /// `points` are the signals that sources are expected to supply. A silent one counts as missing data.
    pub fn new(site: Arc<Site>, policies: &[PolicyFile], points: &[SignalId]) -> Self {
        let actuation = Actuation::new(&site);
        let state = Rc::new(RefCell::new(State::new(site)));
        let mut engine = Self {
            policies: Policies::new(StateReader::new(state.clone())),
            state,
            planner: Planner::default(),
            actuation,
            dispatcher: None,
            recorder: None,
            faults: FaultInjection::default(),
        };
        engine.load_policies(policies);
        points.iter().for_each(|&point| engine.state.borrow_mut().expect(point));
        engine
    }

    /// Returns the policy errors that show without any readings: load errors, and errors in one run up to
    /// each script's first read.
    pub fn check_policies(site: Arc<Site>, policies: &[PolicyFile]) -> Vec<FileError> {
        let mut engine = Self::new(site, policies, &[]);
        engine.step(Event::readings(&Inputs::default()).with_tick(RunMode::Bounded), Time(0), &mut drop);
        let shadows = engine.policies.statuses().into_iter().filter_map(|policy| policy.shadow);
        let errors =
            engine.report().policy_errors.into_iter().chain(shadows.flat_map(|shadow| shadow.policy_errors));
        errors.map(|failure| failure.error).collect()
    }

    /// Replaces the policies. A policy whose new version is broken keeps running its last good version.
    pub fn load_policies(&mut self, files: &[PolicyFile]) {
        if let Some(recorder) = &mut self.recorder {
            recorder.on_policies(files, &self.actuation);
        }
        self.policies.load(files);
        self.follow_policies();
    }

    /// Before the state is restored, lets each policy whose file is broken go on with its last good version.
    pub fn restore_policies(&mut self, stored: Vec<LastGoodPolicy>) {
        self.policies.restore_last_good(stored);
        self.follow_policies();
    }

    /// Gives the state the thresholds and the windows that the policies ask for.
    fn follow_policies(&mut self) {
        let thresholds =
            Thresholds::new(self.state().site(), |policy, name| self.policies.param(policy, name));
        self.state.borrow_mut().set_thresholds(thresholds);
        self.update_windows();
    }

    /// Before the first step, lets the store bring the state up to date from its history.
    pub fn restore_state<T>(&mut self, restore: impl FnOnce(&mut State) -> T) -> T {
        restore(&mut self.state.borrow_mut())
    }

    /// Restores the findings, proposals and recommendations of an earlier run, as of `now`.
    pub fn restore_results(&mut self, saved: SavedResults, now: Time) {
        self.step(Event::readings(&Inputs::default()), now, &mut drop);
        let site = self.state().site().clone();
        self.policies.restore(&site, saved.findings, saved.proposals);
        for stored in saved.recommendations {
            if let Some(target) = site.entity(&stored.target) {
                self.planner.restore(target, stored);
            }
        }
    }

    /// Calls [`Self::restore_results`], then records every later step. `fill` describes the history that the
    /// state was restored from.
    pub fn start_recording(
        &mut self,
        site_text: Arc<str>,
        points: &[SignalId],
        fill: WindowFill,
        saved: SavedResults,
        now: Time,
    ) {
        // Serialising cannot fail, because JSON can represent everything in `SavedResults`.
        let start = (fill, serde_json::to_string(&saved).unwrap_or_default());
        self.restore_results(saved, now);
        self.recorder = Some(Recorder::new(site_text, points, start, &self.state.borrow(), &self.policies));
    }

    /// Tells the recorder that an earlier record was not stored. Call it between steps.
    pub fn on_record_lost(&mut self) {
        if let Some(recorder) = &mut self.recorder {
            recorder.on_record_lost(&self.state.borrow(), &self.policies);
        }
    }

    /// Takes over the windows of another state, which has been filled from history.
    pub fn adopt_windows(&mut self, filled: State, fill: WindowFill) {
        if let Some(recorder) = &mut self.recorder {
            recorder.on_windows_filled(filled.windows(), fill, &self.actuation);
        }
        self.state.borrow_mut().adopt_windows(filled);
    }

    /// From now on, steps write wherever `wiring` and `act` allow. The state must be at the present time.
    pub fn start_dispatcher(&mut self, wiring: &Wiring, stored: DispatcherState, trip: OverloadTrip) {
        let (state, rule) = (self.state.borrow(), self.faults.disabled_rule);
        self.dispatcher = Some(Dispatcher::new(&state, &mut self.actuation, wiring, stored, trip, rule));
        drop(state);
        self.state.borrow_mut().set_hold_limits(&self.actuation.hold_limits);
    }

    /// Enters standby, in which the engine writes nothing and follows the active controller's orders.
    pub fn stand_by(&mut self, orders: Orders) {
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.stand_by(&self.state.borrow(), &mut self.actuation, orders);
        }
    }

    /// Becomes the active controller, starting from the state that the previous one `shared`.
    pub fn take_over(&mut self, wiring: &Wiring, shared: DispatcherState) {
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.take_over(&self.state.borrow(), &mut self.actuation, wiring, shared);
        }
    }

    /// In a replay, which has no dispatcher, applies a change that the daemon's dispatcher made.
    pub fn replay_actuation(&mut self, change: &ActuationChange) {
        change.apply(&mut self.actuation);
        self.state.borrow_mut().set_hold_limits(&self.actuation.hold_limits);
    }

    /// In a replay, gives the state the remembered values that the daemon's dispatcher gave it.
    pub fn replay_recall(&mut self, values: &RecalledValues) {
        let values = values.read(self.state.borrow().site());
        self.state.borrow_mut().recall(&values);
    }

    /// Prepares the last step before an exit or a reload. The caller must append the result to the ledger.
    pub fn close(&mut self) -> Option<LedgerEntry> {
        self.dispatcher.as_mut()?.close(&self.state.borrow())
    }

    /// Makes [`RunMode::Sampled`] run policies and plan once per `interval`, in an assessment up to `end`.
    pub(crate) fn set_sampling(&mut self, interval: Span, end: Option<Time>) {
        self.policies.sampling = Some(crate::policy::Sampling { interval, end });
    }

    /// For an assessment, which records readings more often than it takes steps.
    pub(crate) fn state_mut(&mut self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// For a policy test: gives a derived signal a value that no derivation replaces.
    pub(crate) fn override_signal(&mut self, sample: Sample) {
        self.state.borrow_mut().pin(sample);
    }
}

/// Reading the results.
impl Engine {
    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    pub fn policies(&self) -> &Policies {
        &self.policies
    }

    pub fn plan(&self) -> &Plan {
        &self.planner.plan
    }

    pub fn dispatcher(&self) -> Option<&Dispatcher> {
        self.dispatcher.as_ref()
    }

    pub fn dispatcher_mut(&mut self) -> Option<&mut Dispatcher> {
        self.dispatcher.as_mut()
    }

    pub fn status(&self) -> ControlStatus {
        let dispatcher = self.dispatcher.as_ref();
        let mut status =
            dispatcher.map(|dispatcher| dispatcher.status(&self.state(), self.plan())).unwrap_or_default();
        status.alerts.extend(self.policies.failing().map(|(name, trouble)| Alert {
            kind: AlertKind::Policy,
            entities: vec!["site".into()],
            message: format!("the policy {name} {trouble}; `unstrand status` shows the error"),
        }));
        status
    }

    /// The latest readings and jobs, with the placement scores of the latest tick.
    pub fn hall_view(&self) -> HallView {
        HallView::of(&self.state(), self.plan())
    }

    pub fn report(&self) -> Report {
        let (state, plan) = (self.state(), self.plan());
        let input = PlanningInput::new(&state, &self.actuation);
        let mut findings = open_findings(&state, &self.policies);
        let mut recommendations = self.planner.restored.clone();
        if recommendations.is_empty() {
            recommendations = self.planner.recommendations(&input);
            if let Some(dispatcher) = &self.dispatcher {
                dispatcher.set_statuses(input, &mut recommendations);
            }
        }
        if let Some(dispatcher) = &self.dispatcher {
            dispatcher.mark_findings(&mut findings, state.now());
        }
        let (abstained, policy_errors) = self.policies.abstentions_and_errors();
        Report {
            findings,
            abstained,
            policy_errors,
            mismatches: state.reported_mismatches(),
            recommendations,
            held: plan.held(&input),
            shortfalls: plan.shortfalls.iter().map(|short| short.reported(state.site())).collect(),
            node_ranking: plan.ranking.iter().map(|&(node, _)| state.name_of(node.into()).into()).collect(),
        }
    }

    /// The results that a restart needs in addition to history. `report` is the latest tick's report.
    pub fn saved_results(&self, report: &Report) -> SavedResults {
        SavedResults {
            findings: report.findings.clone(),
            recommendations: report.recommendations.clone(),
            proposals: self.policies.stored_proposals(),
        }
    }

    /// Changes whenever a finding or a planned value does, down to the last bit.
    pub fn fingerprint(&self) -> u64 {
        fingerprint(&self.policies, self.plan())
    }
}
