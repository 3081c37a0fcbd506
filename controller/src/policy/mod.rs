//! The policy engine: it loads Rhai scripts, calls their hooks, and keeps what they conclude.

mod api;
mod api_entities;
mod api_once;
mod api_redundant_set;
mod api_results;
mod api_signals;
mod attributes;
mod call;
mod lint;
mod load;
mod outcomes;
mod params;
mod proposals;
mod reference;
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
pub use self::call::{Need, Read};
pub use self::load::load_errors;
pub use self::outcomes::group_outcomes;
pub use self::proposals::{Origin, Proposal};
pub use self::reference::{definitions, reference};
pub use self::results::StoredProposal;
use self::sandbox::OPERATIONS_PER_TICK;
use self::script::{CallOutcome, Run, Script};
pub(crate) use self::site_params::param_names;
pub use self::site_params::{DeclaredParam, declared_params, param_problems};
pub use self::source::{PolicyFile, SHADOW, is_shadow};
pub use self::status::{PolicyStatus, Shadow};
pub use self::verdicts::{Outcome, Verdict, Verdicts};
pub use self::why::{Why, WhyOutcome};
use crate::state::{State, WindowSpec};

/// Per policy. A script that computes a new window on every call would otherwise grow without end.
const MAX_WINDOWS: usize = 256;

/// Which policies run at a tick, and how far.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Those that are due, within the tick's budget of operations. The first tick has no budget.
    Bounded,
    /// Those that are due in an assessment, which runs them less often and has no budget.
    Sampled,
    /// All of them, whatever their `EVERY`.
    All,
}

/// How a long assessment saves work.
#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    /// The time between two plans, and between two runs of a policy as far as its `REPLAY_EVERY` allows.
    pub interval: Span,
    /// When the assessment ends, and every policy runs once more.
    pub end: Time,
}

pub struct Policies {
    engine: rhai::Engine,
    /// Slower, and only for `why`.
    tracer: OnceCell<rhai::Engine>,
    context: Rc<call::Context>,
    pub(crate) by_name: BTreeMap<Arc<str>, Policy>,
    /// Kept apart, so that nothing that they conclude can reach a plan.
    shadows: BTreeMap<Arc<str>, Policy>,
    pub(crate) sampling: Option<Sampling>,
    has_run: bool,
    /// Whether the windows that the scripts read have changed since the engine last asked.
    has_new_windows: bool,
}

#[derive(Default)]
pub(crate) struct Policy {
    /// The file as last seen; `None` once it is removed, when only its proposals' fall-backs remain.
    file: Option<PolicyFile>,
    /// The last version that was good.
    script: Option<Script>,
    /// What is wrong with the latest version.
    load_errors: Vec<FileError>,
    /// When its latest run began.
    pub last_run: Option<Time>,
    under_way: Option<Run>,
    pub verdicts: Verdicts,
}

impl Policy {
    pub fn is_removed(&self) -> bool {
        self.file.is_none()
    }

    pub fn is_running(&self) -> bool {
        self.script.is_some()
    }

    /// What is wrong with its latest version.
    pub fn refusals(&self, name: &str) -> impl Iterator<Item = PolicyError> {
        self.load_errors.iter().map(move |error| PolicyError {
            policy: name.into(),
            error: error.clone(),
            entities: Vec::new(),
            last_good_version_runs: self.is_running(),
        })
    }

    /// Whether a hook covers the entity, or might once the file is mended.
    pub fn may_judge(&self, entity: Entity) -> bool {
        self.script.as_ref().is_none_or(|script| script.covers(entity))
    }

    fn next_run(&self, interval: Span, tick: Span) -> Time {
        let Some((script, last)) = self.script.as_ref().zip(self.last_run) else { return Time::LONG_AGO };
        // Until it has judged anything, it most likely lacks its signals for good.
        let thinned = |seldom: Span| if self.verdicts.has_judged { seldom.min(interval) } else { interval };
        let every = script.every.max(script.replay_every.map(thinned));
        // Ticks jitter, and one that comes a little early should not put a run off to the next.
        every.map_or(Time::LONG_AGO, |every| last + every - Span(tick.0 / 4))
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
            listed: 0.into(),
            missed_windows: RefCell::default(),
            known: RefCell::default(),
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

    /// The value of a number that an active policy declares as a parameter.
    pub(crate) fn param(&self, policy: &str, name: &str) -> Option<f64> {
        self.by_name.get(policy)?.script.as_ref()?.params.declared.get(name)?.as_float().ok()
    }

    fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Policy)> {
        self.by_name.iter().chain(&self.shadows)
    }

    /// Runs each policy that is due, or all of them, and returns whether any finished a run.
    pub(crate) fn run(&mut self, effort: Effort, ended_jobs: &[JobId]) -> bool {
        let ended: BTreeSet<_> = ended_jobs.iter().copied().collect();
        let interval = self.sampling.map_or(Span::ZERO, |sampling| sampling.interval);
        let has_ended = |entity| matches!(entity, Entity::Job(job) if ended.contains(&job));
        let (state, is_first) = (self.context.state.borrow(), !std::mem::replace(&mut self.has_run, true));
        let mut policies: Vec<_> = self.by_name.iter_mut().chain(&mut self.shadows).collect();
        for (_, policy) in &mut policies {
            if !ended.is_empty()
                && policy
                    .script
                    .as_ref()
                    .is_some_and(|script| script.kinds().any(|kind| kind == EntityKind::Job))
            {
                policy.verdicts.forget(has_ended);
                policy.under_way.iter_mut().for_each(|run| run.forget(has_ended));
            }
            let is_due = effort == Effort::All
                || (policy.under_way.is_none()
                    && policy.next_run(interval, state.site().tick) <= state.now());
            if let Some(script) = policy.script.as_ref().filter(|_| is_due) {
                policy.under_way = Some(script.begin(&state, |entity| policy.verdicts.is_due(entity)));
                policy.last_run = Some(state.now());
            }
        }

        // Each gets an equal share of what is left, so that a slow one starves no other.
        let mut left = if effort == Effort::Bounded && !is_first { OPERATIONS_PER_TICK } else { u64::MAX };
        let mut has_finished = false;
        loop {
            policies.retain(|(_, policy)| policy.under_way.is_some());
            let Some(share) = left.checked_div(policies.len() as u64).filter(|&share| share > 0) else {
                break;
            };
            for (name, policy) in &mut policies {
                let Some((script, run)) = policy.script.as_mut().zip(policy.under_way.as_mut()) else {
                    continue;
                };
                left = left.saturating_sub(script.work(run, &self.engine, &self.context, share));
                for window in self.context.missed_windows.take() {
                    self.has_new_windows |=
                        script.windows.len() < MAX_WINDOWS && script.windows.insert(window);
                }
                if let Some(mut run) = policy.under_way.take_if(|run| run.is_done()) {
                    set_aside_holds(&state, &mut run.outcomes);
                    policy.verdicts.record((name, &script.version), &state, run.outcomes);
                    has_finished = true;
                }
            }
        }
        has_finished
    }

    /// The windows that no policy will read for longer than their span, each with when it is next read. Until then
    /// they need not be kept up.
    pub(crate) fn unread_windows(&self, Sampling { interval, end }: Sampling) -> Vec<(WindowSpec, Time)> {
        let state = self.context.state.borrow();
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

/// What happens during maintenance says nothing of how the site runs.
fn set_aside_holds(state: &State, outcomes: &mut [(Entity, CallOutcome)]) {
    for (entity, ending) in outcomes {
        if let Some(held) = state.hold_on(*entity) {
            let why = format!("{} is on hold for maintenance", state.name_of(held));
            *ending = CallOutcome::Abstained(Need { name: "the hold to end".into(), why });
        }
    }
}
