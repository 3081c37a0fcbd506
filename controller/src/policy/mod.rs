//! The policy engine: it loads Rhai scripts, calls their hooks, and keeps what they conclude.

mod api;
mod api_cooling;
mod api_entities;
mod api_once;
mod api_redundant_set;
mod api_results;
mod api_signals;
mod attributes;
mod call;
mod last_good;
mod lint;
mod load;
mod outcomes;
mod params;
mod proposals;
mod reference;
mod repeats;
mod resources;
mod results;
mod sandbox;
mod script;
mod shapes;
mod site_params;
mod source;
mod status;
#[cfg(test)]
mod tests;
mod trace;
mod verdicts;
mod why;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use unstrand_model::entity::{Entity, EntityKind, JobId};
use unstrand_model::problem::FileError;
use unstrand_model::report::PolicyError;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

pub(crate) use self::call::StateReader;
pub use self::call::{MissingInput, Read};
pub use self::last_good::LastGoodPolicy;
pub use self::load::load_errors;
pub use self::outcomes::group_outcomes;
pub use self::proposals::{Origin, Proposal};
pub use self::reference::{definitions, reference};
pub use self::resources::ResourceProbe;
pub use self::results::StoredProposal;
use self::sandbox::MAX_OPERATIONS_PER_TICK;
use self::script::{CallOutcome, Run, Script};
pub(crate) use self::site_params::refused_param;
pub use self::site_params::{DeclaredParam, declared_params, param_problems, signal_name_problems};
pub use self::source::{PolicyFile, SHADOW, is_shadow};
pub use self::status::{PolicyStatus, Shadow};
pub use self::verdicts::{Outcome, Verdict, Verdicts};
pub use self::why::{Why, WhyOutcome};
use crate::state::{State, WindowSpec};

/// The limit per policy. Without it, a script that computes a new window on every call would use unbounded
/// memory.
const MAX_WINDOWS: usize = 256;

/// Which policies run at a tick, and under what operation budget.
#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    /// The policies that are due, within the tick's operation budget. The first tick has no budget.
    Bounded,
    /// The policies that are due in an assessment, which runs them less often and has no budget.
    Sampled,
    /// All policies, regardless of their `EVERY`.
    All,
}

/// The reduced rate at which a long assessment runs policies and plans.
#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    /// The time between two plans, and between two runs of a policy as far as its `REPLAY_EVERY` allows.
    pub interval: Span,
    /// When the assessment ends, and every policy runs once more. `None` if that may happen at any time.
    pub end: Option<Time>,
}

pub struct Policies {
    engine: rhai::Engine,
    /// A slower engine with the debugger attached, used only by `why`.
    tracer: OnceCell<rhai::Engine>,
    context: Rc<call::Context>,
    pub(crate) by_name: BTreeMap<Arc<str>, Policy>,
    /// Shadow policies are stored separately, so that their results can never reach a plan.
    shadows: BTreeMap<Arc<str>, Policy>,
    pub(crate) sampling: Option<Sampling>,
    has_run: bool,
    /// Whether the windows that the scripts read have changed since the engine last asked.
    has_new_windows: bool,
}

#[derive(Default)]
pub(crate) struct Policy {
    /// The file as last loaded. It is `None` after the file is removed, when only the policy's withdrawn
    /// proposals remain, so that their targets fall back to safe values.
    file: Option<PolicyFile>,
    /// The last version that loaded without errors.
    script: Option<Script>,
    /// The errors in the latest version of the file.
    load_errors: Vec<FileError>,
    /// When its latest run began.
    pub last_run: Option<Time>,
    current_run: Option<Run>,
    pub verdicts: Verdicts,
}

impl Policy {
    pub fn is_removed(&self) -> bool {
        self.file.is_none()
    }

    pub fn is_running(&self) -> bool {
        self.script.is_some()
    }

    /// The errors in the latest version of the file, in the form used by reports.
    pub fn load_error_reports(&self, name: &str) -> impl Iterator<Item = PolicyError> {
        self.load_errors.iter().map(move |error| PolicyError {
            policy: name.into(),
            error: error.clone(),
            entities: Vec::new(),
            last_good_version_runs: self.is_running(),
        })
    }

    /// Whether a hook covers the entity, or might do so once a broken file is fixed.
    pub fn may_judge(&self, entity: Entity) -> bool {
        self.script.as_ref().is_none_or(|script| script.covers(entity))
    }

    fn next_run(&self, interval: Span, tick: Span) -> Time {
        let Some((script, last)) = self.script.as_ref().zip(self.last_run) else { return Time::LONG_AGO };
        // A policy that has never judged an entity probably lacks its signals permanently, so its
        // `REPLAY_EVERY` does not shorten the sampling interval.
        let sampled_interval =
            |replay_every: Span| if self.verdicts.has_judged { replay_every.min(interval) } else { interval };
        let every = script.every.max(script.replay_every.map(sampled_interval));
        // Ticks jitter, so allow a quarter of a tick. Otherwise a slightly early tick would delay the run.
        every.map_or(Time::LONG_AGO, |every| last + every - Span(tick.0 / 4))
    }

    fn forget_jobs(&mut self, ended: &BTreeSet<Entity>) {
        let Some(script) =
            self.script.as_mut().filter(|script| script.kinds().any(|kind| kind == EntityKind::Job))
        else {
            return;
        };
        script
            .last_calls
            .get_mut()
            .iter_mut()
            .for_each(|calls| ended.iter().for_each(|&job| calls.forget(job)));
        self.verdicts.forget_jobs(ended);
        self.current_run.iter_mut().for_each(|run| run.forget(|entity| ended.contains(&entity)));
    }

    fn has_failures(&self) -> bool {
        self.verdicts.by_entity.values().any(|verdict| matches!(verdict.outcome, Outcome::Failed(_)))
    }
}

impl Policies {
    pub(crate) fn new(state: StateReader) -> Self {
        let context = Rc::new(call::Context {
            state,
            params: RefCell::default(),
            call: RefCell::default(),
            operations: 0.into(),
            extra_operations: 0.into(),
            allowance: Default::default(),
            exhausted: None.into(),
            missed_windows: RefCell::default(),
            once_cache: RefCell::default(),
            last_span: (None, Span::ZERO).into(),
            trace: RefCell::default(),
        });
        Self {
            engine: sandbox::engine(&context),
            tracer: OnceCell::new(),
            context,
            by_name: BTreeMap::new(),
            shadows: BTreeMap::new(),
            sampling: None,
            has_new_windows: false,
            has_run: false,
        }
    }

    fn blank() -> Self {
        Self::new(StateReader::new(Rc::new(State::new(Arc::new(Site::blank())).into())))
    }

    /// The value of a numeric parameter that an active policy declares.
    pub(crate) fn param(&self, policy: &str, name: &str) -> Option<f64> {
        self.by_name.get(policy)?.script.as_ref()?.params.declared.get(name)?.as_float().ok()
    }

    /// The active policies that have an error.
    pub(crate) fn failing(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.by_name.iter().filter_map(|(name, policy)| {
            let trouble = match (policy.has_failures(), policy.load_errors.is_empty(), &policy.script) {
                (true, ..) => "fails. Where it cannot judge, its proposals fall back to safe values",
                (false, true, _) => return None,
                (false, false, Some(_)) => {
                    "has an edit that was refused, so its last good version goes on running"
                }
                (false, false, None) => "was refused and does not run, so it proposes nothing",
            };
            Some((&**name, trouble))
        })
    }

    /// Makes an assessment call every hook at its next run, even if nothing that it reads has changed.
    pub(crate) fn forget_last_calls(&self) {
        self.by_name
            .values()
            .flat_map(|policy| &policy.script)
            .for_each(|script| _ = script.last_calls.take());
    }

    pub(crate) fn have_proposals(&self) -> bool {
        self.by_name.values().any(|policy| policy.verdicts.proposals.iter().next().is_some())
    }

    fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Policy)> {
        self.by_name.iter().chain(&self.shadows)
    }

    /// Runs each policy that is due, or all of them, and returns whether any finished a run.
    pub(crate) fn run(&mut self, run_mode: RunMode, ended_jobs: &[JobId]) -> bool {
        let ended: BTreeSet<_> = ended_jobs.iter().copied().map(Entity::Job).collect();
        let interval = self.sampling.map_or(Span::ZERO, |sampling| sampling.interval);
        let (state, is_first) = (self.context.state.borrow(), !std::mem::replace(&mut self.has_run, true));
        let mut policies: Vec<_> = self.by_name.iter_mut().chain(&mut self.shadows).collect();
        for (_, policy) in &mut policies {
            if !ended.is_empty() {
                policy.forget_jobs(&ended);
            }
            let is_due = run_mode == RunMode::All
                || (policy.current_run.is_none()
                    && policy.next_run(interval, state.site().tick) <= state.now());
            if let Some(script) = policy.script.as_ref().filter(|_| is_due) {
                if self.sampling.is_some() {
                    script.last_calls.borrow_mut().get_or_insert_default();
                }
                policy.current_run = Some(script.begin(&state, |entity| policy.verdicts.is_due(entity)));
                policy.last_run = Some(state.now());
            }
        }

        // Each policy gets an equal share of the remaining budget, so a slow one cannot starve the others.
        let mut left =
            if run_mode == RunMode::Bounded && !is_first { MAX_OPERATIONS_PER_TICK } else { u64::MAX };
        let (mut has_finished, began) = (false, resources::Usage::now());
        'turns: loop {
            policies.retain(|(_, policy)| policy.current_run.is_some());
            let Some(share) = left.checked_div(policies.len() as u64).filter(|&share| share > 0) else {
                break;
            };
            for (name, policy) in &mut policies {
                let Some((script, run)) = policy.script.as_mut().zip(policy.current_run.as_mut()) else {
                    continue;
                };
                if run_mode == RunMode::Bounded && began.has_used_a_tick() {
                    break 'turns;
                }
                left = left.saturating_sub(script.advance(run, &self.engine, &self.context, share));
                for window in self.context.missed_windows.take() {
                    self.has_new_windows |=
                        script.windows.len() < MAX_WINDOWS && script.windows.insert(window);
                }
                if let Some(mut run) = policy.current_run.take_if(|run| run.is_done()) {
                    abstain_during_holds(&state, &mut run.outcomes);
                    policy.verdicts.record((name, &script.version), &state, run.outcomes);
                    has_finished = true;
                }
            }
        }
        has_finished
    }

    /// The windows whose next read is more than their own span away, each with the time of that read. They
    /// need not be updated with samples that will have expired by then.
    pub(crate) fn unread_windows(&self, Sampling { interval, end }: Sampling) -> Vec<(WindowSpec, Time)> {
        let (state, Some(end)) = (self.context.state.borrow(), end) else { return Vec::new() };
        let mut next_reads: BTreeMap<WindowSpec, Time> = BTreeMap::new();
        for policy in self.by_name.values() {
            let next = policy.next_run(interval, state.site().tick).min(end);
            for &window in policy.script.iter().flat_map(|script| &script.windows) {
                next_reads.entry(window).and_modify(|read| *read = next.min(*read)).or_insert(next);
            }
        }
        next_reads.into_iter().filter(|(window, next)| *next - window.span > state.now()).collect()
    }

    /// All the windows that the state must keep, if they have changed since the last call.
    pub(crate) fn take_new_windows(&mut self) -> Option<Vec<WindowSpec>> {
        std::mem::take(&mut self.has_new_windows).then(|| {
            let scripts = self.all().filter_map(|(_, policy)| policy.script.as_ref());
            Vec::from_iter(scripts.flat_map(|script| script.windows.iter().copied()).collect::<BTreeSet<_>>())
        })
    }
}

/// Turns the outcome for each entity under a maintenance hold into an abstention, because readings taken
/// during maintenance do not reflect normal operation.
fn abstain_during_holds(state: &State, outcomes: &mut [(Entity, CallOutcome)]) {
    for (entity, call_outcome) in outcomes {
        if let Some(held) = state.hold_on(*entity) {
            let why = format!("{} is on hold for maintenance", state.name_of(held));
            *call_outcome = CallOutcome::Abstained(MissingInput { name: "the hold to end".into(), why });
        }
    }
}
