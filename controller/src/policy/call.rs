//! The context of one hook call: the state that it can see, the signals that it read, and its results.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use rhai::{Dynamic, EvalAltResult, Position};
use unstrand_model::entity::Entity;
use unstrand_model::report::{Cause, Evidence, Name, SavingRange};
use unstrand_model::signal::SignalId;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Span;

use super::api_once::CachedResult;
use super::params::Params;
use super::repeats::{Answer, Question, Questions};
use super::resources::{Allowance, Exhausted};
use super::trace::Trace;
use crate::state::{State, Statistic, WindowSpec};

/// Limits the evidence on a finding, since a hook may read every signal of a site.
const MAX_EVIDENCE: usize = 32;

pub(super) type Fallible<T> = Result<T, Box<EvalAltResult>>;

/// The policies' read-only handle to the engine's state.
pub(crate) struct StateReader {
    state: Rc<RefCell<State>>,
    /// What the running call has asked.
    questions: RefCell<Questions>,
}

impl StateReader {
    pub fn new(state: Rc<RefCell<State>>) -> Self {
        Self { state, questions: RefCell::default() }
    }

    /// Anything may be read through this, so the running call cannot be known to repeat.
    #[inline]
    pub fn borrow(&self) -> Ref<'_, State> {
        self.note_unlisted_input();
        self.state.borrow()
    }

    /// Only for what never changes in a state.
    #[inline]
    pub(super) fn constants(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    #[inline]
    pub(super) fn ask(&self, question: Question) -> Answer {
        let answer = question.ask(&self.state.borrow());
        self.questions.borrow_mut().add(question, answer);
        answer
    }

    pub(super) fn note_unlisted_input(&self) {
        self.questions.borrow_mut().is_incomplete = true;
    }

    pub(super) fn take_questions(&self) -> Questions {
        self.questions.take()
    }
}

/// Shared by all the functions that scripts can call.
pub(super) struct Context {
    pub state: StateReader,
    pub params: RefCell<Rc<Params>>,
    pub call: RefCell<Call>,
    pub operations: Cell<u64>,
    /// This call's operations that Rhai does not count: entities put into lists, and work inside `once`.
    pub extra_operations: Cell<u64>,
    pub allowance: Cell<Allowance>,
    /// Set once the running policy has used up its allowance.
    pub exhausted: Cell<Option<Exhausted>>,
    /// Windows that a hook asked for although the lint did not foresee them.
    pub missed_windows: RefCell<BTreeSet<WindowSpec>>,
    /// The results that `once` has cached in the current run, keyed by function and arguments.
    pub once_cache: RefCell<HashMap<String, CachedResult>>,
    pub last_span: RefCell<(Option<Name>, Span)>,
    /// Set only while a call is being traced.
    pub trace: RefCell<Option<Trace>>,
}

#[derive(Clone, Default)]
pub(super) struct Call {
    pub reads: Vec<Read>,
    pub raised_findings: Vec<RaisedFinding>,
    pub proposals: Vec<Proposed>,
    pub need: Option<MissingInput>,
    pub lines_logged: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Read {
    pub signal: SignalId,
    pub window: Option<(Statistic, Span)>,
    pub value: f64,
    pub line: Option<usize>,
}

impl Read {
    pub fn evidence(&self, state: &State) -> Evidence {
        let statistic = self.window.map_or("now".into(), |(statistic, span)| format!("{statistic} {span}"));
        Evidence { signal: state.signal_name(self.signal), statistic, value: self.value, line: self.line }
    }
}

/// The arguments of one call of `finding()`.
#[derive(Clone)]
pub(super) struct RaisedFinding {
    pub pattern: String,
    pub message: String,
    pub stranded: Option<f64>,
    pub wasted: Option<Gain>,
    pub held_back: Option<f64>,
    pub margin: Option<f64>,
    /// The minimum stranded watts at which the finding opens.
    pub least: Option<f64>,
    pub hold: Span,
    pub severity: unstrand_model::report::Severity,
    pub remedy: Option<String>,
    pub cause: Option<Cause>,
    pub line: Option<usize>,
}

impl Call {
    /// Whether it has read, raised and proposed nothing.
    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.raised_findings.is_empty() && self.proposals.is_empty()
    }
}

impl RaisedFinding {
    pub fn is_too_small(&self) -> bool {
        self.stranded.zip(self.least).is_some_and(|(stranded, least)| stranded < least)
    }
}

#[derive(Clone)]
pub(super) struct Proposed {
    pub kind: ActionKind,
    pub target: Entity,
    pub value: f64,
    pub gain: Option<Gain>,
    pub is_tuned: bool,
}

/// The watts that a change is expected to win.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Gain {
    pub watts: f64,
    pub range: Option<SavingRange>,
}

impl Gain {
    /// A number, or a map of `watts`, `low`, `high` and optionally `measured`.
    pub fn read(value: &Dynamic, what: &str) -> Fallible<Self> {
        let Ok(map) = value.as_map_ref() else {
            return Ok(Self { watts: number(value, what)?, range: None });
        };
        let [watts, low, high] = ["watts", "low", "high"]
            .map(|key| number(map.get(key).unwrap_or(&Dynamic::UNIT), &format!("`{key}` of {what}")));
        let (watts, low, high) = (watts?, low?, high?);
        if !(low..=high).contains(&watts) {
            return Err(format!("`watts` of {what} must lie between its `low` and its `high`").into());
        }
        let measured = map.get("measured").is_some_and(|flag| flag.as_bool() == Ok(true));
        Ok(Self { watts, range: Some(SavingRange { low, high, measured }) })
    }
}

/// The missing input that made a hook abstain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingInput {
    pub name: String,
    pub why: String,
}

impl Context {
    pub fn signals(&self) -> std::sync::Arc<unstrand_model::signal::Signals> {
        self.state.constants().site().signals.clone()
    }

    /// Parses a window length. The last result is cached, because a policy names the same few windows
    /// thousands of times.
    pub fn span(&self, text: &str) -> Fallible<Span> {
        let (last, span) = &mut *self.last_span.borrow_mut();
        if last.as_deref() != Some(text) {
            (*span, *last) = (text.parse()?, Some(text.into()));
        }
        Ok(*span)
    }

    /// Adds a note to the trace, if the call is being traced.
    pub fn trace_step(&self, what: impl FnOnce() -> String) {
        if let Some(trace) = self.trace.borrow_mut().as_mut() {
            trace.note(what());
        }
    }

    pub fn note(&self, read: Read) {
        self.trace_step(|| read.evidence(&self.state.borrow()).describe());
        self.add_evidence(read);
    }

    pub fn add_evidence(&self, read: Read) {
        let reads = &mut self.call.borrow_mut().reads;
        let is_same = |other: &Read| (other.signal, other.window) == (read.signal, read.window);
        if reads.len() < MAX_EVIDENCE && !reads.iter().any(is_same) {
            reads.push(read);
        }
    }

    /// Ends the call. Termination is the one error that a script's `try` cannot catch.
    pub fn abstain<T>(&self, name: &str, why: String) -> Fallible<T> {
        self.call.borrow_mut().need.get_or_insert(MissingInput { name: name.into(), why });
        Err(EvalAltResult::ErrorTerminated(Dynamic::UNIT, Position::NONE).into())
    }
}

/// An integer or a float, as a finite float.
pub(super) fn number(value: &Dynamic, what: &str) -> Fallible<f64> {
    match value.as_float().or_else(|_| value.as_int().map(|whole| whole as f64)) {
        Ok(number) if number.is_finite() => Ok(number),
        Ok(number) => Err(format!("{what} is {number}; look for a division by zero").into()),
        Err(found) if found.contains("SignalRef") => Err(format!(
            "{what} must be a number, not a signal; add .now, or a statistic such as .mean(\"5m\")"
        )
        .into()),
        Err(found) => Err(format!("{what} must be a number, not {found}").into()),
    }
}
