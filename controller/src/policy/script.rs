//! A compiled policy.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rhai::{
    AST, Caches, Dynamic, Engine, EvalAltResult, EvalContext, OptimizationLevel, ParseError, ParseErrorType,
    Position, Scope,
};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::{FileError, FileErrors, suggest};
use unstrand_model::site::{Param, Site};
use unstrand_model::time::Span;
use unstrand_model::version::{self, Version};

use super::api_once::CachedResult;
use super::call::{Call, Context, Fallible, MissingInput};
use super::lint::Review;
use super::params::{Params, SiteValues};
use super::repeats::{LastCalls, Repeat};
use super::resources::Allowance;
use super::sandbox::{MAX_CALL_DEPTH, MAX_OPERATIONS_PER_CALL, MAX_OPERATIONS_PER_RUN};
use super::{PolicyFile, lint};
use crate::state::{State, WindowSpec};

pub(super) const HOOKS: [(&str, EntityKind); 6] = [
    ("on_site", EntityKind::Site),
    ("on_feed", EntityKind::Feed),
    ("on_cooling_loop", EntityKind::CoolingLoop),
    ("on_rack", EntityKind::Rack),
    ("on_node", EntityKind::Node),
    ("on_job", EntityKind::Job),
];

pub(super) const INTERVALS: [&str; 2] = ["EVERY", "REPLAY_EVERY"];
const MAX_MISTAKES_SHOWN: usize = 20;
/// Entering a hook takes about as long as this many operations.
const COST_OF_A_CALL: u64 = 10;

pub(super) struct Script {
    path: PathBuf,
    pub text: String,
    pub version: Version,
    ast: AST,
    constants: Scope<'static>,
    pub params: Rc<Params>,
    /// The hooks that the script defines, each with the source position of its name.
    hooks: Vec<(&'static str, EntityKind, Position)>,
    pub every: Option<Span>,
    pub replay_every: Option<Span>,
    pub windows: BTreeSet<WindowSpec>,
    /// Kept only in an assessment.
    pub last_calls: RefCell<Option<LastCalls>>,
}

/// One run of a policy, which calls a hook once for each entity. A run may take several ticks.
#[derive(Default)]
pub(super) struct Run {
    waiting: VecDeque<Entity>,
    pub outcomes: Vec<(Entity, CallOutcome)>,
    operations: u64,
    /// The memory that its earlier turns have kept.
    bytes: isize,
    /// The results cached by `once`. They are kept across ticks, because recomputing them could use up every
    /// tick's budget.
    once_cache: HashMap<String, CachedResult>,
}

impl Run {
    pub fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn forget(&mut self, is_gone: impl Fn(Entity) -> bool) {
        self.once_cache.clear();
        self.waiting.retain(|&entity| !is_gone(entity));
        self.outcomes.retain(|&(entity, _)| !is_gone(entity));
    }
}

/// How a call ended. Only a finished call contributes findings and proposals.
#[derive(Clone)]
pub(super) enum CallOutcome {
    Finished(Call),
    Abstained(MissingInput),
    Failed { error: FileError, ran_away: bool },
}

impl Script {
    pub fn compile(
        engine: &mut Engine,
        site: &Site,
        file: &PolicyFile,
        values: SiteValues,
    ) -> Result<Self, FileErrors> {
        let text = file.text.clone()?;
        let refuse = |at: Position, message: String| located(&file.path, &text, at, message);
        let syntax = |error: ParseError, variables: &BTreeSet<String>| {
            refuse(error.position(), syntax_message(&error, variables))
        };
        let (constants, mut review) =
            review(engine, site, &text).map_err(|error| syntax(error, &BTreeSet::new()))?;
        let ast = (engine.set_strict_variables(true).compile_with_scope(&constants, &text))
            .map_err(|error| syntax(error, &review.variables))?;

        let [every, replay_every] = intervals(&constants, &mut review);
        let hooks = hooks(&ast, &text, &mut review);
        let params = resolve_params(values, &mut review);
        let Review { mut mistakes, windows, .. } = review;
        if !mistakes.is_empty() {
            mistakes.sort();
            mistakes.dedup();
            let shown = mistakes.into_iter().take(MAX_MISTAKES_SHOWN);
            return Err(FileErrors(shown.map(|(at, message)| refuse(at, message)).collect()));
        }
        Ok(Self {
            path: file.path.clone(),
            version: version::of(&text),
            text,
            ast,
            constants,
            params: Rc::new(params),
            hooks,
            every,
            replay_every,
            windows: windows.specs(),
            last_calls: RefCell::default(),
        })
    }

    pub fn covers(&self, entity: Entity) -> bool {
        self.kinds().any(|kind| kind == entity.kind())
    }

    /// The kinds of entity that the script has a hook for.
    pub fn kinds(&self) -> impl Iterator<Item = EntityKind> {
        self.hooks.iter().map(|hook| hook.1)
    }

    /// Starts a run that will call the hook for each entity that `wanted` accepts.
    pub fn begin(&self, state: &State, mut wanted: impl FnMut(Entity) -> bool) -> Run {
        let (mut run, last_calls) = (Run::default(), self.last_calls.borrow());
        for entity in self.kinds().flat_map(|kind| state.entities(kind)) {
            // A hold changes the outcome of a call.
            match last_calls
                .as_ref()
                .and_then(|calls| calls.repeat(entity, state))
                .filter(|_| state.hold_on(entity).is_none())
            {
                Some(Repeat::ChangesNothing) => {}
                Some(Repeat::Outcome(outcome)) => run.outcomes.push((entity, outcome.clone())),
                None => run.waiting.extend(wanted(entity).then_some(entity)),
            }
        }
        run
    }

    /// Continues a run until it is done or has cost more than `budget`. Returns the cost in operations.
    pub fn advance(&self, run: &mut Run, engine: &Engine, context: &Context, budget: u64) -> u64 {
        context.params.replace(self.params.clone());
        context.once_cache.replace(std::mem::take(&mut run.once_cache));
        let entities = context.state.borrow().site().gpus.len() + run.waiting.len() + run.outcomes.len();
        let (mut cost, mut allowance) = (0, Allowance::new(entities, run.bytes));
        context.exhausted.set(None);
        // The calls share Rhai's caches, so that each function is looked up once.
        let (mut global, mut caches, mut scope) =
            (engine.new_global_runtime_state(), Caches::new(), self.constants.clone());
        global.lib.push(self.ast.shared_lib().clone());
        let mut rhai = EvalContext::new(engine, &mut global, &mut caches, &mut scope, None);
        while let Some(entity) =
            run.waiting.pop_front_if(|_| cost <= budget || context.exhausted.get().is_some())
        {
            let hook = HOOKS.iter().find(|hook| hook.1 == entity.kind()).map_or("", |hook| hook.0);
            context.allowance.set(allowance);
            context.exhausted.set(context.exhausted.get().or_else(|| allowance.check(0)));
            let call_outcome = if let Some(exhausted) = context.exhausted.get() {
                let error = FileError::new(&self.path, None, format!("the policy {}", exhausted.message()));
                CallOutcome::Failed { error, ran_away: true }
            } else if run.operations < MAX_OPERATIONS_PER_RUN {
                self.call(&mut rhai, context, hook, entity)
            } else {
                let message = format!(
                    "used its {MAX_OPERATIONS_PER_RUN} operations for this run; use roll-ups or `once` instead of loops"
                );
                CallOutcome::Failed { error: self.error(Position::NONE, hook, message), ran_away: false }
            };
            let operations = context.operations.take();
            run.operations += operations;
            allowance.operations += operations + COST_OF_A_CALL;
            cost += operations + COST_OF_A_CALL;
            run.outcomes.push((entity, call_outcome));
        }
        run.once_cache = context.once_cache.take();
        run.bytes += allowance.began.bytes_since();
        cost
    }

    fn call(&self, rhai: &mut EvalContext, context: &Context, hook: &str, entity: Entity) -> CallOutcome {
        context.state.take_questions();
        rhai.global_runtime_state_mut().num_operations = 0;
        let result = rhai.call_fn_raw(hook, false, false, &mut [&mut Dynamic::from(entity)]);
        let outcome = self.outcome(result.map(drop), context, hook);
        if let Some(last_calls) = &mut *self.last_calls.borrow_mut() {
            let mut questions = context.state.take_questions();
            questions.is_incomplete |= context.state.borrow().hold_on(entity).is_some();
            last_calls.keep(entity, questions, &outcome);
        }
        outcome
    }

    fn outcome(&self, result: Fallible<()>, context: &Context, hook: &str) -> CallOutcome {
        context.extra_operations.set(0);
        let mut call = context.call.take();
        if let Some(need) = call.need.take() {
            return CallOutcome::Abstained(need);
        }
        let failure = result.err().map(|error| innermost(*error));
        let Some((at, mut cause)) = failure.filter(|(_, cause)| !matches!(cause, EvalAltResult::Exit(..)))
        else {
            return CallOutcome::Finished(call);
        };
        cause.clear_position();
        let ran_away =
            matches!(cause, EvalAltResult::ErrorTerminated(..) | EvalAltResult::ErrorDataTooLarge(..));
        let message = match cause {
            EvalAltResult::ErrorRuntime(thrown, _) => thrown.to_string(),
            EvalAltResult::ErrorTerminated(..) if let Some(exhausted) = context.exhausted.get() => {
                format!("{hook} {}", exhausted.message())
            }
            EvalAltResult::ErrorTerminated(..) => {
                format!(
                    "{hook} was stopped after {MAX_OPERATIONS_PER_CALL} operations; look for a loop that never ends, or a long list read in a loop"
                )
            }
            EvalAltResult::ErrorStackOverflow(_) => {
                format!(
                    "calls go deeper than the limit of {MAX_CALL_DEPTH}; look for a function that calls itself"
                )
            }
            EvalAltResult::ErrorFunctionNotFound(call, _) if call.contains("signal") => {
                format!("there is no {call}; a signal has .now, and statistics such as .mean(\"5m\")")
            }
            other => other.to_string(),
        };
        CallOutcome::Failed { error: self.error(at, hook, message), ran_away }
    }

    /// Rhai gives no position when it stops a script at a limit, so those errors point at the hook.
    fn error(&self, at: Position, hook: &str, message: String) -> FileError {
        let at =
            at.or_else(self.hooks.iter().find(|each| each.0 == hook).map_or(Position::START, |each| each.2));
        located(&self.path, &self.text, at, message)
    }
}

/// Parses a script, and returns its top-level constants and what the lint finds.
pub(super) fn review(
    engine: &mut Engine,
    site: &Site,
    text: &str,
) -> Result<(Scope<'static>, Review), ParseError> {
    // Rhai functions cannot see top-level constants, so a first pass collects them for the later passes.
    let mut constants = Scope::new();
    for (name, _, value) in
        engine.set_strict_variables(false).compile(text)?.iter_literal_variables(true, false)
    {
        constants.push_constant_dynamic(name, value);
    }
    // Compile without optimisation, so that the lint also sees code that the optimiser would remove.
    let as_written =
        engine.set_optimization_level(OptimizationLevel::None).compile_with_scope(&constants, text);
    engine.set_optimization_level(OptimizationLevel::Simple);
    let review = lint::review(engine, site, &as_written?, &constants);
    Ok((constants, review))
}

fn syntax_message(error: &ParseError, variables: &BTreeSet<String>) -> String {
    match error.err_type() {
        ParseErrorType::VariableUndefined(name) if variables.contains(name) => format!(
            "there is no variable `{name}` here; a function sees only its own variables, and top-level constants that are plain values"
        ),
        ParseErrorType::VariableUndefined(name) => {
            format!(
                "there is no variable `{name}` here; {}",
                suggest(name, variables.iter().map(String::as_str))
            )
        }
        ParseErrorType::VariableExpected => {
            "a name belongs here, and not a word of Rhai's own such as `loop` or `default`".into()
        }
        other => other.to_string(),
    }
}

/// The values of `EVERY` and `REPLAY_EVERY`. An unused constant with a similar name is reported as a typo.
fn intervals(constants: &Scope, review: &mut Review) -> [Option<Span>; 2] {
    let Review { mistakes, positions, unused_constants, .. } = review;
    let position = |name: &str| positions.get(name).copied().unwrap_or(Position::START);
    for name in unused_constants.iter() {
        let is_near =
            |meant: &&str| meant != name && strsim::damerau_levenshtein(meant, &name.to_uppercase()) <= 1;
        if let Some(meant) = INTERVALS.into_iter().find(is_near) {
            mistakes.push((position(name), format!("nothing reads `{name}`; did you mean `{meant}`?")));
        }
    }
    INTERVALS.map(|name| {
        let span = constants.get(name)?.to_string().parse::<Span>();
        span.map_err(|why| mistakes.push((position(name), format!("{name}: {why}")))).ok()
    })
}

fn hooks(ast: &AST, text: &str, review: &mut Review) -> Vec<(&'static str, EntityKind, Position)> {
    let Review { mistakes, positions, .. } = review;
    // Rhai keeps only the position of a function's body. The name is nearly always on the same line.
    let position = |name: &str| {
        let body = positions.get(name).copied()?;
        let line = text.lines().nth(body.line()? - 1)?;
        let before_body: String = line.chars().take(body.position()?).collect();
        let Some(start) = before_body.rfind(name) else { return Some(body) };
        Some(Position::new(
            body.line()?.try_into().ok()?,
            (line[..start].chars().count() + 1).try_into().ok()?,
        ))
    };
    let mut hooks = Vec::new();
    for function in ast.iter_functions().filter(|function| function.name.starts_with("on_")) {
        let (name, at) = (function.name, position(function.name).unwrap_or(Position::START));
        match HOOKS.into_iter().find(|hook| hook.0 == name) {
            None => mistakes.push((at, format!("`{name}` is not a hook; {}", suggest_hook(name)))),
            Some(_) if function.params.len() != 1 => {
                mistakes.push((at, format!("`{name}` takes exactly one parameter, the entity")))
            }
            Some((name, kind)) => hooks.push((name, kind, at)),
        }
    }
    if hooks.is_empty() && mistakes.is_empty() {
        let names = HOOKS.map(|hook| hook.0).join(", ");
        mistakes.push((Position::START, format!("defines no hook; add one of {names}, or remove the file")));
    }
    hooks.sort_by_key(|hook| HOOKS.iter().position(|known| known.0 == hook.0));
    hooks
}

/// Gives each declared parameter the site's value, or else its default.
fn resolve_params(site: SiteValues, review: &mut Review) -> Params {
    let mut params = Params { site, ..Params::default() };
    for (name, declaration) in &review.params.declared {
        match declaration.value(name, params.site.get(name)) {
            Ok(value) => _ = params.declared.insert(name.clone(), value),
            Err(why) => review.mistakes.push((declaration.at, why)),
        }
    }
    for value in params.site.values() {
        if let Param::Text(text) = value {
            review.windows.add_possible_span(text);
        }
    }
    params
}

fn suggest_hook(name: &str) -> String {
    let kind = name.trim_start_matches("on_");
    let holding = HOOKS.iter().find(|hook| hook.0.split('_').skip(1).any(|word| word == kind));
    match holding {
        Some((hook, _)) => format!("did you mean `{hook}`?"),
        None if kind.starts_with("gpu") => "reach GPUs through `node.gpus` in `on_node`".into(),
        None => suggest(name, HOOKS.map(|hook| hook.0)),
    }
}

fn located(path: &Path, text: &str, at: Position, message: String) -> FileError {
    FileError::new(path, at.line(), message).at_column(at.position()).quoting(text)
}

/// Unwraps nested function-call errors. Returns the innermost known position and the root cause.
fn innermost(error: EvalAltResult) -> (Position, EvalAltResult) {
    let at = error.position();
    let EvalAltResult::ErrorInFunctionCall(_, _, inner, _) = error else { return (at, error) };
    let (deeper, cause) = innermost(*inner);
    (deeper.or_else(at), cause)
}
