//! Analyses a script's syntax tree before it runs. It visits every branch, and collects misspelt names, the
//! parameters used and the windows that the script will read.
//!
//! The lint infers each variable's shape, from the hooks down into the functions that they call. Where a
//! shape is ambiguous, a property name is reported only if no shape has that property.

mod calls;
mod params;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rhai::{AST, ASTNode, Engine, Expr, Module, Position, Scope, ScriptFuncDef, Shared, Stmt};
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::suggest;
use unstrand_model::signal::Signals;
use unstrand_model::site::Site;

use self::windows::SignalRead;
pub(super) use self::windows::WindowsRead;
use super::api::GETTER;
use super::params::ParamsUsed;
use super::script::{HOOKS, INTERVALS};
use super::shapes::{self, Shape};

/// The lint stops checking after this many mistakes, because each costs a search for the closest name.
const MAX_MISTAKES: usize = 100;

/// A function's name and its number of parameters.
type Signature = (String, usize);

#[derive(Default)]
struct Lint {
    signals: Arc<Signals>,
    native: BTreeSet<Signature>,
    script_functions: BTreeSet<Signature>,
    /// The shapes of the arguments that each script function is called with.
    arguments: BTreeMap<Signature, Vec<Shape>>,
    /// The declaration positions of the variables whose shape changes after they are declared.
    reassigned: BTreeSet<Position>,
    /// The script's map keys, and the words in its string literals, which may be used as keys.
    keys: BTreeSet<String>,
    labels: BTreeSet<String>,
    scope: Vec<(String, Position, Shape)>,
    /// `None` until the last pass. Only that pass reports mistakes, once the fields above are complete.
    mistakes: Option<Vec<(Position, String)>>,
    variables: BTreeSet<String>,
    variables_read: BTreeSet<String>,
    constants: Scope<'static>,
    is_at_top_level: bool,
    has_faulty_declaration: bool,
    params: ParamsUsed,
    windows: WindowsRead,
}

pub(super) struct Review {
    pub mistakes: Vec<(Position, String)>,
    pub params: ParamsUsed,
    pub windows: WindowsRead,
    /// The name of every variable, constant and function parameter.
    pub variables: BTreeSet<String>,
    /// The top-level constants that nothing reads.
    pub unused_constants: BTreeSet<String>,
    /// Where each top-level constant and each function is declared. A function's position is that of its body.
    pub positions: BTreeMap<String, Position>,
}

pub(super) fn review(engine: &Engine, site: &Site, ast: &AST, constants: &Scope<'static>) -> Review {
    let native = |info: rhai::FuncInfo| Some((info.metadata.name.to_string(), info.metadata.num_params));
    let signature = |function: &ScriptFuncDef| (function.name.to_string(), function.params.len());
    let functions: Vec<_> = ast.iter_fn_def().map(|function| (&**function, body(function))).collect();
    let mut lint = Lint {
        native: engine.collect_fn_metadata(None, native, true).into_iter().collect(),
        script_functions: functions.iter().map(|each| signature(each.0)).collect(),
        arguments: HOOKS.into_iter().map(|(name, kind)| ((name.into(), 1), vec![Shape::One(kind)])).collect(),
        constants: constants.clone(),
        signals: site.signals.clone(),
        keys: site.labels.names().map(Into::into).collect(),
        labels: site.labels.names().map(Into::into).collect(),
        ..Lint::default()
    };
    let (declarations, top_level): (Vec<_>, Vec<_>) =
        ast.statements().iter().cloned().partition(|statement| params::as_declaration(statement).is_some());
    // Each pass follows the calls one level further. The arguments of a function that no hook is seen to call
    // have unknown shapes.
    let pass = |lint: &mut Lint, with_uncalled: bool| {
        let before = (lint.arguments.clone(), lint.reassigned.len());
        lint.scope.clear();
        lint.is_at_top_level = true;
        lint.block(&top_level);
        lint.is_at_top_level = false;
        for (function, body) in &functions {
            let unknown = || with_uncalled.then(|| vec![Shape::Unknown; function.params.len()]);
            let Some(given) = lint.arguments.get(&signature(function)).cloned().or_else(unknown) else {
                continue;
            };
            let names = function.params.iter().map(ToString::to_string);
            lint.scope =
                names.zip(given).map(|(name, shape)| (name, function.body.start_position(), shape)).collect();
            lint.variables.extend(function.params.iter().map(ToString::to_string));
            lint.block(body);
        }
        (&before.0, before.1) != (&lint.arguments, lint.reassigned.len())
    };
    for with_uncalled in [false, true] {
        (0..super::sandbox::MAX_CALL_DEPTH).take_while(|_| pass(&mut lint, with_uncalled)).for_each(drop);
    }
    (lint.mistakes, lint.windows, lint.params) =
        (Some(Vec::new()), WindowsRead::default(), ParamsUsed::default());
    declarations.iter().filter_map(params::as_declaration).for_each(|(call, at)| lint.declaration(call, at));
    pass(&mut lint, true);

    let has_node_hook = functions.iter().any(|(function, _)| function.name == "on_node");
    lint.windows.reaches_nodes |= has_node_hook;
    let mut positions: BTreeMap<_, _> =
        functions.iter().map(|(each, _)| (each.name.to_string(), each.body.start_position())).collect();
    for statement in &top_level {
        if let Stmt::Var(parts, ..) = statement {
            positions.insert(parts.0.name.to_string(), parts.0.pos);
        }
    }
    let constants = constants.iter_raw().map(|(name, ..)| name.to_owned());
    Review {
        mistakes: lint.mistakes.unwrap_or_default(),
        params: lint.params,
        windows: lint.windows,
        variables: lint.variables,
        unused_constants: constants.filter(|name| !lint.variables_read.contains(name)).collect(),
        positions,
    }
}

/// Returns a function's statements, which Rhai exposes only through an AST walk.
fn body(function: &Shared<ScriptFuncDef>) -> Vec<Stmt> {
    let (mut alone, mut statements) = (Module::new(), Vec::new());
    alone.set_script_fn(function.clone());
    AST::new_from_module(alone).walk(&mut |path| {
        if let [ASTNode::Stmt(statement)] = path {
            statements.push((*statement).clone());
        }
        true
    });
    statements
}

impl Lint {
    /// `find` runs only in the pass that reports.
    fn check(&mut self, at: Position, find: impl FnOnce(&Self) -> Option<String>) {
        let is_reporting = self.mistakes.as_ref().is_some_and(|found| found.len() < MAX_MISTAKES);
        if let Some(message) = is_reporting.then(|| find(self)).flatten() {
            self.mistakes.get_or_insert_default().push((at, message));
        }
    }

    fn block(&mut self, statements: &[Stmt]) {
        let outer = self.scope.len();
        statements.iter().for_each(|statement| self.statement(statement));
        self.scope.truncate(outer);
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::If(flow, _) | Stmt::While(flow, _) | Stmt::Do(flow, ..) | Stmt::TryCatch(flow, _) => {
                self.expression(&flow.expr);
                self.block(flow.body.statements());
                self.block(flow.branch.statements());
            }
            Stmt::Switch(switch, _) => {
                let arms = switch.1.expressions.iter().flat_map(|arm| [&arm.lhs, &arm.rhs]);
                arms.chain([&switch.0]).for_each(|each| _ = self.expression(each));
            }
            Stmt::For(parts, _) => {
                let (item, counter, flow) = &**parts;
                let (list, outer) = (self.expression(&flow.expr), self.scope.len());
                self.variables.insert(item.name.to_string());
                self.scope.push((item.name.to_string(), item.pos, item_of(list)));
                self.scope
                    .extend(counter.iter().map(|each| (each.name.to_string(), each.pos, Shape::Unknown)));
                self.block(flow.body.statements());
                self.scope.truncate(outer);
            }
            Stmt::Var(parts, ..) => {
                let is_interval = INTERVALS.contains(&parts.0.name.as_str()) && parts.1.is_constant();
                let shape = if is_interval { Shape::Unknown } else { self.expression(&parts.1) };
                self.variables.insert(parts.0.name.to_string());
                self.scope.push((parts.0.name.to_string(), parts.0.pos, shape));
            }
            Stmt::Assignment(parts) => self.assignment(&parts.1.lhs, &parts.1.rhs),
            Stmt::FnCall(call, at) => _ = self.call(call, None, *at),
            Stmt::Block(block) => self.block(block.statements()),
            Stmt::Expr(value) | Stmt::Return(Some(value), ..) | Stmt::BreakLoop(Some(value), ..) => {
                self.expression(value);
            }
            _ => {}
        }
    }

    fn assignment(&mut self, target: &Expr, value: &Expr) {
        let mut last = target;
        while let Expr::Dot(chain, ..) | Expr::Index(chain, ..) = last {
            last = &chain.rhs;
        }
        if let Expr::Property(property, _) = last {
            self.keys.insert(property.2.to_string());
        }
        if self.expression(target) != self.expression(value) {
            self.mark_reassigned(target);
        }
    }

    /// Records that a variable's shape is no longer known.
    fn mark_reassigned(&mut self, variable: &Expr) {
        if let Expr::Variable(variable, ..) = variable {
            self.reassigned.extend(self.variable(&variable.1).map(|declared| declared.0));
        }
    }

    fn variable(&self, name: &str) -> Option<(Position, Shape)> {
        self.scope.iter().rfind(|each| each.0 == name).map(|each| (each.1, each.2))
    }

    fn expression(&mut self, expression: &Expr) -> Shape {
        match expression {
            Expr::Variable(variable, ..) => {
                self.variables_read.insert(variable.1.to_string());
                let unchanged = self.variable(&variable.1).filter(|(at, _)| !self.reassigned.contains(at));
                return unchanged.map_or(Shape::Unknown, |declared| declared.1);
            }
            Expr::Dot(chain, ..) | Expr::Index(chain, ..) => {
                if matches!(&chain.rhs, Expr::MethodCall(call, _) if calls::ADD_TO_LISTS.contains(&&*call.name))
                {
                    self.mark_reassigned(&chain.lhs);
                }
                let root = self.expression(&chain.lhs);
                return self.link(root, None, expression);
            }
            Expr::FnCall(call, at) => return self.call(call, None, *at),
            Expr::StringConstant(text, _) => {
                self.windows.add_possible_span(text);
                self.keys
                    .extend(text.split(|each: char| !each.is_alphanumeric() && each != '_').map(Into::into));
            }
            Expr::InterpolatedString(parts, _) | Expr::Array(parts, _) => {
                parts.iter().for_each(|each| _ = self.expression(each))
            }
            Expr::And(parts, _) | Expr::Or(parts, _) | Expr::Coalesce(parts, _) => {
                parts.iter().for_each(|each| _ = self.expression(each))
            }
            Expr::Map(map, _) => {
                for (key, value) in &map.0 {
                    self.keys.insert(key.name.to_string());
                    // A finding's `hold` is a duration, but must not be taken for a window length.
                    if key.name != "hold" || !value.is_constant() {
                        self.expression(value);
                    }
                }
            }
            Expr::Stmt(block) => self.block(block.statements()),
            _ => {}
        }
        Shape::Unknown
    }

    /// Checks the right side of a `.` or `[]` whose left side has the shape `left`. Rhai nests chains to the
    /// right. `signal` is set if the left side ends in the name of a signal.
    fn link(&mut self, left: Shape, signal: Option<SignalRead>, link: &Expr) -> Shape {
        let (is_index, flags, right) = match link {
            Expr::Dot(chain, flags, _) => (false, flags, &chain.rhs),
            Expr::Index(chain, flags, _) => (true, flags, &chain.rhs),
            _ => return left,
        };
        let (step, rest) = match right {
            Expr::Dot(chain, ..) | Expr::Index(chain, ..)
                if !(is_index && flags.contains(rhai::ASTFlags::BREAK)) =>
            {
                (&chain.lhs, Some(right))
            }
            _ => (right, None),
        };
        let mut next_signal = None;
        let shape = match step {
            Expr::Property(property, at) if !is_index => {
                next_signal = self.windows.add_property(&self.signals, left, &property.2);
                self.property(left, &property.2, *at)
            }
            Expr::MethodCall(call, at) if !is_index => {
                self.windows.add_statistic(&call.name, signal, call.args.first());
                self.call(call, Some(left), *at)
            }
            index => {
                self.expression(index);
                item_of(left)
            }
        };
        rest.map_or(shape, |rest| self.link(shape, next_signal, rest))
    }

    fn property(&mut self, of: Shape, name: &str, at: Position) -> Shape {
        if matches!(of, Shape::Unknown | Shape::Plain(_)) {
            self.check(at, |lint| lint.unknown_property(name));
        }
        if of == Shape::Labels && !self.labels.contains(name) {
            self.check(at, |_| {
                Some(format!("nothing in the site file has the label `{name}`; add it, or correct its name"))
            });
        }
        of.property(&self.signals, name).unwrap_or_else(|why| {
            self.check(at, |_| Some(why));
            Shape::Unknown
        })
    }

    fn unknown_property(&self, name: &str) -> Option<String> {
        let getters = self.native.iter().filter_map(|function| function.0.strip_prefix(GETTER));
        let ranges = EntityKind::ALL.into_iter().flat_map(shapes::range_names).copied();
        let mut known: Vec<&str> = ranges.chain(shapes::BOUNDS).chain(shapes::MAP_KEYS).collect();
        known.extend(getters.chain(self.keys.iter().map(String::as_str)));
        (!known.contains(&name)).then(|| format!("nothing has a `{name}`; {}", suggest(name, known)))
    }
}

fn item_of(list: Shape) -> Shape {
    if let Shape::Many(kind) = list { Shape::One(kind) } else { Shape::Unknown }
}
