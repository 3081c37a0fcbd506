//! One call of one hook: what it may see, and what it has read and said.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use indexmap::IndexMap;
use rhai::{Dynamic, EvalAltResult, Position};

use crate::entity::Entity;
use crate::report::Cause;
use crate::signal::SignalId;
use crate::site::{ActionKind, Param};
use crate::state::{State, Statistic, WindowSpec};
use crate::time::Span;

/// A hook that reads a whole site would otherwise bury its finding in evidence.
const MOST_EVIDENCE: usize = 32;

pub(super) type Params = IndexMap<String, Param>;
pub(super) type Fallible<T> = Result<T, Box<EvalAltResult>>;

/// Shared by the engine's functions, which cannot be handed anything per call.
pub(super) struct Context {
    pub state: Rc<RefCell<State>>,
    pub params: RefCell<Rc<Params>>,
    pub call: RefCell<Call>,
    pub operations: Cell<u64>,
    /// The entities put into lists in this call. Each counts as an operation.
    pub listed: Cell<u64>,
    /// Windows that a hook asked for and the scan had missed.
    pub missed_windows: RefCell<BTreeSet<WindowSpec>>,
}

#[derive(Default)]
pub(super) struct Call {
    pub reads: Vec<Read>,
    pub claims: Vec<Claim>,
    pub proposals: Vec<Proposed>,
    pub need: Option<Need>,
    pub lines_logged: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Read {
    pub signal: SignalId,
    pub window: Option<(Statistic, Span)>,
    pub value: f64,
}

/// What `finding()` was given.
pub(super) struct Claim {
    pub pattern: String,
    pub message: String,
    pub stranded: Option<f64>,
    pub wasted: Option<f64>,
    pub hold: Span,
    pub remedy: Option<String>,
    pub cause: Option<Cause>,
}

pub(super) struct Proposed {
    pub kind: ActionKind,
    pub target: Entity,
    pub value: f64,
    pub gain: Option<f64>,
}

/// What a hook lacked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub name: String,
    pub why: String,
}

impl Context {
    pub fn note(&self, read: Read) {
        let reads = &mut self.call.borrow_mut().reads;
        if reads.len() < MOST_EVIDENCE && !reads.contains(&read) {
            reads.push(read);
        }
    }

    /// Ends the call. Termination is the one error that a script's `try` cannot catch.
    pub fn abstain<T>(&self, name: &str, why: String) -> Fallible<T> {
        self.call.borrow_mut().need.get_or_insert(Need { name: name.into(), why });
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
