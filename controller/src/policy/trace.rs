//! Traces one hook call with Rhai's debugger, and records what each source line read and decided.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use rhai::debugger::{DebuggerCommand, DebuggerEvent};
use rhai::{ASTNode, Dynamic, Engine, Expr, FlowControl, Position, Scope, Stmt};
use unstrand_model::problem::printable;

use super::call::Context;
use super::sandbox;
use super::why::Step;

/// Keeps the notes from a loop from crowding out the rest of the trace.
const MAX_NOTES_PER_LINE: usize = 6;

#[derive(Default)]
pub(super) struct Trace {
    /// The source lines, in the order in which they were first reached.
    lines: IndexMap<usize, Line>,
    /// The line that is being executed.
    line: usize,
}

#[derive(Default)]
struct Line {
    notes: IndexSet<String>,
    omitted: usize,
    condition: Option<Condition>,
    returns: bool,
}

struct Condition {
    /// The position of the first statement in the `if` body. Reaching it means the condition was true.
    then: Position,
    tried: usize,
    held: usize,
    /// The values of the condition's variables at its latest evaluation.
    values: IndexSet<String>,
}

/// Builds a Rhai engine that reports every evaluation step to the context's trace.
pub(super) fn engine(context: &Rc<Context>) -> Engine {
    let (mut engine, context) = (sandbox::engine(context), context.clone());
    #[expect(deprecated, reason = "Rhai marks this as deprecated only to say that it may change")]
    engine.register_debugger(
        |_, debugger| debugger,
        move |evaluation, event, node, _, at| {
            if let (Some(trace), DebuggerEvent::Start | DebuggerEvent::Step) =
                (&mut *context.trace.borrow_mut(), event)
            {
                trace.reach(node, at, evaluation.scope());
            }
            Ok(DebuggerCommand::StepInto)
        },
    );
    engine
}

impl Trace {
    pub fn note(&mut self, note: String) {
        let line = self.lines.entry(self.line).or_default();
        if line.notes.len() < MAX_NOTES_PER_LINE {
            line.notes.insert(note);
        } else if !line.notes.contains(&note) {
            line.omitted += 1;
        }
    }

    fn reach(&mut self, node: ASTNode, at: Position, scope: &Scope) {
        let Some(line) = at.line() else { return };
        self.line = line;
        for condition in self.lines.values_mut().filter_map(|line| line.condition.as_mut()) {
            if condition.then == at {
                (condition.held, condition.then) = (condition.held + 1, Position::NONE);
            }
        }
        match node {
            ASTNode::Stmt(Stmt::If(flow, _)) => self.try_condition(flow, scope),
            ASTNode::Stmt(Stmt::Return(..)) => self.lines.entry(line).or_default().returns = true,
            _ => {}
        }
    }

    fn try_condition(&mut self, flow: &FlowControl, scope: &Scope) {
        let Some(then) = flow.body.statements().first().map(Stmt::position) else { return };
        let mut values = IndexSet::new();
        flow.expr.walk(&mut Vec::new(), &mut |path| {
            if let Some(ASTNode::Expr(Expr::Variable(variable, ..))) = path.last() {
                values.extend(
                    scope
                        .get(&variable.1)
                        .and_then(format_value)
                        .map(|value| format!("{} = {value}", variable.1)),
                );
            }
            true
        });
        let condition = &mut self.lines.entry(self.line).or_default().condition;
        let (tried, held) = condition.as_ref().map_or((0, 0), |earlier| (earlier.tried, earlier.held));
        *condition = Some(Condition { then, tried: tried + 1, held, values });
    }

    /// `stop_reason` says why the call stopped at the current line. It is `None` if the call finished.
    pub fn steps(mut self, text: &str, stop_reason: Option<String>) -> Vec<Step> {
        if let Some(why) = stop_reason {
            let mut last = self.lines.shift_remove(&self.line).unwrap_or_default();
            last.condition.take_if(|condition| condition.held == 0);
            last.notes.insert(why);
            self.lines.insert(self.line, last);
        }
        let source: Vec<_> = text.lines().collect();
        let step = |(number, line): (usize, Line)| {
            let omitted = (line.omitted > 0).then(|| format!("and {} more", line.omitted));
            let notes: Vec<_> = line
                .notes
                .into_iter()
                .chain(omitted)
                .chain(line.condition.map(Condition::describe))
                .collect();
            let source = printable(source.get(number.checked_sub(1)?)?.trim());
            (line.returns || !notes.is_empty()).then_some(Step { line: number, source, notes })
        };
        self.lines.into_iter().filter_map(step).collect()
    }
}

impl Condition {
    fn describe(self) -> String {
        let values = Vec::from_iter(self.values).join(", ");
        match (self.tried, self.held > 0) {
            (1, has_held) if values.is_empty() => format!("so this is {has_held}"),
            (1, has_held) => format!("so this is {has_held}, with {values}"),
            (tried, _) => format!("so this is true {} of {tried} times", self.held),
        }
    }
}

/// Formats a number, boolean or string. A float is rounded to five significant digits.
fn format_value(value: &Dynamic) -> Option<String> {
    match value.as_float() {
        Ok(number) => Some(format!("{number:.4e}").parse::<f64>().unwrap_or(number).to_string()),
        _ => (value.is_int() || value.is_bool() || value.is_string()).then(|| format!("{value:?}")),
    }
}
