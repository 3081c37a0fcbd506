//! Finds a script's misspellings before it runs, in every branch.
//!
//! It follows what each variable holds from the hooks into the functions that they call. Where that may be one of
//! several things, a name is a mistake only if nothing at all has it.

mod calls;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use rhai::{AST, ASTNode, Engine, Expr, Module, Position, ScriptFuncDef, Shared, Stmt};
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::suggest;
use unstrand_model::signal::Signal;

use super::api::GETTER;
use super::script::HOOKS;
use super::shapes::{self, Shape};

/// Past this many, no more names are looked for, as each costs a search for the nearest.
const MAX_MISTAKES: usize = 100;

/// A function's name and its number of parameters.
type Signature = (String, usize);

#[derive(Default)]
struct Lint {
    native: BTreeSet<Signature>,
    own: BTreeSet<Signature>,
    /// What each of the script's functions is called with.
    arguments: BTreeMap<Signature, Vec<Shape>>,
    /// Variables that come to hold something else, by where they are declared.
    unsteady: BTreeSet<Position>,
    /// The keys of its maps, and its texts, which may become keys.
    keys: BTreeSet<String>,
    scope: Vec<(String, Position, Shape)>,
    /// Only the last pass, which knows all of the above, reports.
    mistakes: Option<Vec<(Position, String)>>,
    signals: SignalsRead,
}

/// Each with the kind of entity that it is read of, where that is certain.
pub(super) type SignalsRead = BTreeSet<(Option<EntityKind>, Signal)>;

pub(super) struct Review {
    pub mistakes: Vec<(Position, String)>,
    pub signals: SignalsRead,
}

pub(super) fn review(engine: &Engine, ast: &AST) -> Review {
    let native = |info: rhai::FuncInfo| Some((info.metadata.name.to_string(), info.metadata.num_params));
    let signature = |function: &ScriptFuncDef| (function.name.to_string(), function.params.len());
    let functions: Vec<_> = ast.iter_fn_def().map(|function| (&**function, body(function))).collect();
    let mut lint = Lint {
        native: engine.collect_fn_metadata(None, native, true).into_iter().collect(),
        own: functions.iter().map(|each| signature(each.0)).collect(),
        arguments: HOOKS.into_iter().map(|(name, kind)| ((name.into(), 1), vec![Shape::One(kind)])).collect(),
        ..Lint::default()
    };
    // Each pass follows the calls one level further. What no hook is seen to call may be given anything.
    let pass = |lint: &mut Lint, with_uncalled: bool| {
        let before = (lint.arguments.clone(), lint.unsteady.len());
        lint.block(ast.statements());
        for (function, body) in &functions {
            let unknown = || with_uncalled.then(|| vec![Shape::Unknown; function.params.len()]);
            let Some(given) = lint.arguments.get(&signature(function)).cloned().or_else(unknown) else {
                continue;
            };
            let names = function.params.iter().map(ToString::to_string);
            lint.scope =
                names.zip(given).map(|(name, shape)| (name, function.body.start_position(), shape)).collect();
            lint.block(body);
        }
        (&before.0, before.1) != (&lint.arguments, lint.unsteady.len())
    };
    for with_uncalled in [false, true] {
        (0..super::sandbox::MAX_CALL_DEPTH).take_while(|_| pass(&mut lint, with_uncalled)).for_each(drop);
    }
    (lint.mistakes, lint.signals) = (Some(Vec::new()), SignalsRead::new());
    pass(&mut lint, true);
    Review { mistakes: lint.mistakes.unwrap_or_default(), signals: lint.signals }
}

/// Rhai shows a function's statements only to a walk.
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
                self.scope.push((item.name.to_string(), item.pos, item_of(list)));
                self.scope
                    .extend(counter.iter().map(|each| (each.name.to_string(), each.pos, Shape::Unknown)));
                self.block(flow.body.statements());
                self.scope.truncate(outer);
            }
            Stmt::Var(parts, ..) => {
                let shape = self.expression(&parts.1);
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
            self.unsettle(target);
        }
    }

    /// Notes that a variable may hold anything.
    fn unsettle(&mut self, variable: &Expr) {
        if let Expr::Variable(variable, ..) = variable {
            self.unsteady.extend(self.variable(&variable.1).map(|declared| declared.0));
        }
    }

    fn variable(&self, name: &str) -> Option<(Position, Shape)> {
        self.scope.iter().rfind(|each| each.0 == name).map(|each| (each.1, each.2))
    }

    fn expression(&mut self, expression: &Expr) -> Shape {
        match expression {
            Expr::Variable(variable, ..) => {
                let steady = self.variable(&variable.1).filter(|(at, _)| !self.unsteady.contains(at));
                return steady.map_or(Shape::Unknown, |declared| declared.1);
            }
            Expr::Dot(chain, ..) | Expr::Index(chain, ..) => {
                if matches!(&chain.rhs, Expr::MethodCall(call, _) if calls::ADD_TO_LISTS.contains(&&*call.name))
                {
                    self.unsettle(&chain.lhs);
                }
                let root = self.expression(&chain.lhs);
                return self.link(root, expression);
            }
            Expr::FnCall(call, at) => return self.call(call, None, *at),
            Expr::StringConstant(text, _) => self
                .keys
                .extend(text.split(|each: char| !each.is_alphanumeric() && each != '_').map(Into::into)),
            Expr::InterpolatedString(parts, _) | Expr::Array(parts, _) => {
                parts.iter().for_each(|each| _ = self.expression(each))
            }
            Expr::And(parts, _) | Expr::Or(parts, _) | Expr::Coalesce(parts, _) => {
                parts.iter().for_each(|each| _ = self.expression(each))
            }
            Expr::Map(map, _) => {
                for (key, value) in &map.0 {
                    self.keys.insert(key.name.to_string());
                    self.expression(value);
                }
            }
            Expr::Stmt(block) => self.block(block.statements()),
            _ => {}
        }
        Shape::Unknown
    }

    /// Follows the right side of a `.` or a `[]`, whose left side gave `left`. Rhai nests a chain to the right.
    fn link(&mut self, left: Shape, link: &Expr) -> Shape {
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
        let shape = match step {
            Expr::Property(property, at) if !is_index => self.property(left, &property.2, *at),
            Expr::MethodCall(call, at) if !is_index => self.call(call, Some(left), *at),
            index => {
                self.expression(index);
                item_of(left)
            }
        };
        rest.map_or(shape, |rest| self.link(shape, rest))
    }

    fn property(&mut self, of: Shape, name: &str, at: Position) -> Shape {
        let kind = if let Shape::One(kind) = of { Some(kind) } else { None };
        self.signals.extend(Signal::named(name).map(|signal| (kind, signal)));
        if matches!(of, Shape::Unknown | Shape::Plain(_)) {
            self.check(at, |lint| lint.unknown_property(name));
        }
        of.property(name).unwrap_or_else(|why| {
            self.check(at, |_| Some(why));
            Shape::Unknown
        })
    }

    fn unknown_property(&self, name: &str) -> Option<String> {
        let getters = self.native.iter().filter_map(|function| function.0.strip_prefix(GETTER));
        let ranges = EntityKind::ALL.into_iter().flat_map(shapes::range_names).copied();
        let mut known: Vec<&str> = ranges.chain(shapes::BOUNDS).chain(["density", "specific_heat"]).collect();
        known.extend(getters.chain(self.keys.iter().map(String::as_str)));
        (!known.contains(&name)).then(|| format!("nothing has a `{name}`; {}", suggest(name, known)))
    }
}

fn item_of(list: Shape) -> Shape {
    if let Shape::Many(kind) = list { Shape::One(kind) } else { Shape::Unknown }
}
