//! The tick: state, then policies, then solvers, then the guard.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use unstrand_model::entity::Entity;
use unstrand_model::message::Inputs;
use unstrand_model::problem::FileError;
use unstrand_model::report::{self, FeedShortfall, Finding, PolicyError, Recommendation, Report};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::time::{Span, Time};

use crate::by_target::{ByTarget, Target};
use crate::guard::{self, Rule};
use crate::ledger::RecommendationTracker;
use crate::plan::Plan;
use crate::policy::{Effort, Policies, PolicyFile, PolicyStatus, Proposal, Verdict, Why};
use crate::recording::{RecordedEvent, Recorder};
use crate::state::State;
use crate::{finding_limits, links, solve};

pub struct Controller {
    /// Shared with the policy engine, whose functions read it while a hook runs.
    state: Rc<RefCell<State>>,
    pub(crate) policies: Policies,
    plan: Plan,
    planned: Time,
    replay_end: Option<Time>,
    pub(crate) ledger: RecommendationTracker,
    /// What stood before a restart, shown until the first tick.
    pub(crate) recalled: Vec<Recommendation>,
    /// Only in the daemon.
    pub(crate) tape: Option<Recorder>,
    pub sabotage: FaultInjection,
}

/// Faults of the controller itself, which only the simulator sets.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultInjection {
    pub without: Option<Rule>,
    /// What policies ask for goes straight to the guard, as if the solvers had a bug.
    pub skips_solvers: bool,
}

impl Controller {
    pub fn new(site: Arc<Site>, policies: &[PolicyFile]) -> Self {
        let state = Rc::new(RefCell::new(State::new(site)));
        let mut controller = Self {
            policies: Policies::new(state.clone()),
            state,
            plan: Plan::default(),
            planned: Time::LONG_AGO,
            replay_end: None,
            ledger: RecommendationTracker::default(),
            recalled: Vec::new(),
            tape: None,
            sabotage: FaultInjection::default(),
        };
        controller.load_policies(policies);
        controller
    }

    /// Replaces the policies. One whose new version is broken keeps its last good one.
    pub fn load_policies(&mut self, files: &[PolicyFile]) {
        self.tape_policies(files);
        self.policies.load(files);
    }

    /// Lets a policy wait this long between runs, as far as its `REPLAY_EVERY` allows, in a replay that will `end`.
    pub(crate) fn thin_runs(&mut self, stride: Span, end: Time) {
        (self.policies.stride, self.replay_end) = (stride, Some(end));
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    pub fn state_mut(&mut self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Takes in what has arrived by `now`. It may be called more often than [`Self::tick`].
    pub fn observe(&mut self, inputs: &Inputs, now: Time) {
        self.event(RecordedEvent::Observe);
        self.state.borrow_mut().observe(inputs, now);
    }

    /// Like [`Self::observe`], but only as far as protection needs, so that it can follow every arrival.
    pub fn glance(&mut self, inputs: &Inputs, now: Time) {
        self.event(RecordedEvent::Glance { time: now.0, samples: inputs.samples.len() });
        self.state.borrow_mut().glance(inputs, now);
    }

    /// Decides on what has been observed.
    pub fn tick(&mut self) {
        self.policies.run(Effort::Bounded);
        self.replan();
        if self.tape.is_some() {
            self.event(RecordedEvent::Tick { decided: self.fingerprint() });
        }
    }

    /// A tick for a replay, whose plan is only sampled: it is made anew if a policy was due, and no more often than
    /// the stride. Returns whether one was.
    pub(crate) fn tick_if_due(&mut self) -> bool {
        let has_run = self.policies.run(Effort::Due);
        if has_run && self.state().now() - self.planned >= self.policies.stride {
            self.replan();
            self.replay_end.into_iter().for_each(|end| self.policies.rest_windows(end));
        }
        has_run
    }

    /// A tick in which every policy runs, whatever its `EVERY`.
    pub fn tick_all(&mut self) {
        self.policies.run(Effort::All);
        self.replan();
    }

    /// What is carried out may not rest on advice that is not, so the two are planned apart.
    fn replan(&mut self) {
        let asked = Plan::from_proposals(&self.state(), &self.policies);
        let plan = if self.state().control.is_acting {
            let is_acted = |(kind, target): Target| {
                kind == ActionKind::Placement || self.state().control.reaches(kind, target)
            };
            let has_advice = asked.moves.iter().any(|(target, _)| !is_acted(target));
            let advice = has_advice.then(|| {
                self.state.borrow_mut().control.is_acting = false;
                let advises_caps = self.state().control.caps.iter().any(|grip| !grip.is_writable);
                let advice = self.settle(asked.clone(), |_| true, advises_caps);
                self.state.borrow_mut().control.is_acting = true;
                advice.moves
            });
            let mut plan = self.settle(asked, is_acted, true);
            let advice =
                advice.into_iter().flat_map(ByTarget::into_entries).filter(|&(target, _)| !is_acted(target));
            advice.for_each(|(target, step)| plan.moves.insert(target, step));
            plan
        } else {
            self.settle(asked, |_| true, true)
        };
        let now = self.state().now();
        self.ledger.commit(&plan, now);
        (self.plan, self.planned) = (plan, now);
        self.recalled.clear();
    }

    fn settle(&self, mut plan: Plan, is_included: impl Fn(Target) -> bool, keeps_caps: bool) -> Plan {
        let state = self.state();
        guard::add_standing_values(&state, &mut plan);
        plan.moves.retain(is_included);
        if !self.sabotage.skips_solvers {
            solve::solve(&state, &mut plan, keeps_caps);
        }
        self.ledger.steady(&mut plan);
        guard::check(&state, &mut plan, self.sabotage.without);
        plan
    }

    pub(crate) fn recommendations(&self) -> Vec<Recommendation> {
        self.ledger.recommendations(&self.plan, &self.state())
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn verdicts(&self) -> impl Iterator<Item = (&Arc<str>, Entity, &Verdict)> {
        let policies = self.policies.by_name.iter();
        policies.flat_map(|(name, policy)| {
            policy.verdicts.by_entity.iter().map(move |(&entity, verdict)| (name, entity, verdict))
        })
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.open_findings().map(|(finding, _)| finding)
    }

    /// As the policies make them, before the solvers.
    pub(crate) fn proposals(&self) -> impl Iterator<Item = (ActionKind, Entity, &Rc<Proposal>)> {
        self.policies.by_name.values().flat_map(|policy| policy.verdicts.proposals.iter())
    }

    /// Those of the policies that have just run.
    pub(crate) fn fresh_verdicts(&self) -> impl Iterator<Item = (&Arc<str>, &BTreeMap<Entity, Verdict>)> {
        let now = Some(self.state().now());
        let policies = self.policies.by_name.iter().filter(move |(_, policy)| policy.last_run == now);
        policies.map(|(name, policy)| (name, &policy.verdicts.by_entity))
    }

    /// The files that could not be loaded.
    pub fn load_errors(&self) -> impl Iterator<Item = PolicyError> {
        self.policies.by_name.iter().flat_map(|(name, policy)| policy.refusals(name))
    }

    pub fn policies(&self) -> Vec<PolicyStatus> {
        self.policies.statuses()
    }

    /// The mistakes that show without readings: those of loading, and of one run up to each script's first read.
    pub fn mistakes(site: Arc<Site>, policies: &[PolicyFile]) -> Vec<FileError> {
        let mut controller = Self::new(site, policies);
        controller.observe(&Inputs::default(), Time(0));
        controller.tick();
        let of_shadows = controller
            .policies()
            .into_iter()
            .filter_map(|policy| policy.shadow)
            .flat_map(|shadow| shadow.policy_errors);
        controller.report().policy_errors.into_iter().chain(of_shadows).map(|failure| failure.error).collect()
    }

    /// The text of each policy as it runs.
    pub fn policy_files(&self) -> Vec<PolicyFile> {
        self.policies.running()
    }

    /// The targets of the standing proposals that came with a finding.
    pub fn proposed_with(&self, finding: &Finding) -> Vec<(ActionKind, String)> {
        let (state, policy) = (self.state(), self.policies.by_name.get(finding.policy.as_str()));
        let is_author =
            |author: Entity| finding.is_on(author.kind()) && state.name_of(author) == finding.entity;
        let proposals = policy.iter().flat_map(|policy| policy.verdicts.proposals.iter());
        let own = proposals.filter(|(.., proposal)| proposal.author.is_some_and(is_author));
        own.map(|(kind, target, _)| (kind, state.name_of(target).into())).collect()
    }

    pub fn why(&self, policy: &str, entity: &str) -> Result<Why, String> {
        self.policies.why(policy, entity)
    }

    /// As the policies gave them.
    fn open_findings(&self) -> impl Iterator<Item = (&report::Finding, Entity)> {
        self.verdicts().flat_map(|(_, entity, verdict)| verdict.open.iter().map(move |each| (each, entity)))
    }

    pub fn report(&self) -> Report {
        let state = self.state();
        let outcomes = self
            .verdicts()
            .map(|(policy, entity, verdict)| (&**policy, state.name_of(entity), &verdict.outcome));
        let (abstained, failures) = crate::policy::group_outcomes(outcomes);
        let name = |entity: Entity| state.name_of(entity).to_owned();
        let origin = |entity: Entity| {
            let job = if let Entity::Job(id) = entity { state.jobs().get(id) } else { None };
            (entity, job.map_or(Vec::new(), |job| state.site().racks_of(job).into_iter().collect()))
        };
        let (mut findings, origins): (Vec<_>, Vec<_>) =
            self.open_findings().map(|(each, entity)| (each.clone(), origin(entity))).unzip();
        links::count_once(&mut findings, |finding| finding.stranded_watts);
        let (room, places) = state.room();
        finding_limits::limit_stranded(&mut findings, &origins, &room, places);
        finding_limits::limit_wasted(&mut findings, &origins, |id| state.value(id));
        Report {
            findings,
            abstained,
            policy_errors: self.load_errors().chain(failures).collect(),
            mismatches: state.mismatches().iter().map(|each| each.reported(&state)).collect(),
            recommendations: if self.recalled.is_empty() {
                self.recommendations()
            } else {
                self.recalled.clone()
            },
            held: self.plan.held(&state),
            shortfalls: (self.plan.shortfalls.iter())
                .map(|short| FeedShortfall {
                    feed: name(short.of.entity()),
                    lost: short.lost.map(|lost| name(lost.into())),
                    watts: short.watts.0,
                })
                .collect(),
            node_ranking: self
                .plan
                .ranking
                .iter()
                .map(|&(node, _)| state.name_of(node.into()).into())
                .collect(),
        }
    }
}
