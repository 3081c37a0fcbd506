//! A compiled policy.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use rhai::{AST, CallFnOptions, Dynamic, Engine, EvalAltResult, Scope};

use super::call::{Call, Context, Need, Params};
use super::sandbox::{OPERATIONS_PER_CALL, OPERATIONS_PER_RUN};
use super::{PolicyFile, scan};
use crate::entity::{Entity, EntityKind};
use crate::problem::{FileError, suggest};
use crate::state::WindowSpec;
use crate::time::Span;

const HOOKS: [(&str, EntityKind); 6] = [
    ("on_site", EntityKind::Site),
    ("on_feed", EntityKind::Feed),
    ("on_cooling_loop", EntityKind::CoolingLoop),
    ("on_rack", EntityKind::Rack),
    ("on_node", EntityKind::Node),
    ("on_job", EntityKind::Job),
];

pub(super) struct Script {
    path: PathBuf,
    text: String,
    ast: AST,
    constants: Scope<'static>,
    params: Rc<Params>,
    hooks: Vec<(&'static str, EntityKind)>,
    pub every: Option<Span>,
    pub replay_every: Option<Span>,
    pub windows: BTreeSet<WindowSpec>,
}

/// How a call ended. Only a finished one contributes anything.
pub(super) enum Ending {
    Finished(Call),
    Abstained(Need),
    Failed { error: FileError, ran_away: bool },
}

impl Script {
    pub fn compile(engine: &mut Engine, file: &PolicyFile, params: Params) -> Result<Self, FileError> {
        let text = file.text.clone()?;
        let refuse = |line, message: String| FileError::new(&file.path, line, message).quoting(&text);
        let syntax = |error: rhai::ParseError| refuse(error.position().line(), error.err_type().to_string());

        // Rhai's functions do not see top-level constants, so a first pass collects them for the second.
        let mut constants = Scope::new();
        for (name, _, value) in engine
            .set_strict_variables(false)
            .compile(&text)
            .map_err(syntax)?
            .iter_literal_variables(true, false)
        {
            constants.push_constant_dynamic(name, value);
        }
        let ast = engine.set_strict_variables(true).compile_with_scope(&constants, &text).map_err(syntax)?;

        let interval = |name: &str| {
            let span = constants.get(name).map(|span| span.to_string().parse::<Span>());
            span.transpose()
                .map_err(|why| refuse(line_of(&text, &format!(" {name}")), format!("{name}: {why}")))
        };
        let (every, replay_every) = (interval("EVERY")?, interval("REPLAY_EVERY")?);
        for function in ast.iter_functions().filter(|function| function.name.starts_with("on_")) {
            let (name, line) = (function.name, line_of(&text, &format!("fn {}", function.name)));
            if !HOOKS.iter().any(|hook| hook.0 == name) {
                return Err(refuse(
                    line,
                    format!("`{name}` is not a hook; {}", suggest(name, HOOKS.map(|hook| hook.0))),
                ));
            } else if function.params.len() != 1 {
                return Err(refuse(line, format!("`{name}` takes exactly one parameter, the entity")));
            }
        }
        let hooks: Vec<_> = HOOKS
            .into_iter()
            .filter(|hook| ast.iter_functions().any(|function| function.name == hook.0))
            .collect();
        if hooks.is_empty() {
            let names = HOOKS.map(|hook| hook.0).join(", ");
            return Err(refuse(Some(1), format!("defines no hook; add one of {names}, or remove the file")));
        }
        let windows = scan::windows(&text, &params);
        Ok(Self {
            path: file.path.clone(),
            text,
            ast,
            constants,
            params: Rc::new(params),
            hooks,
            every,
            replay_every,
            windows,
        })
    }

    pub fn covers(&self, entity: Entity) -> bool {
        self.hooks.iter().any(|hook| hook.1 == entity.kind())
    }

    /// Calls each hook once per entity that `wanted` accepts, within the run's budget.
    pub fn run(
        &self,
        engine: &Engine,
        context: &Context,
        mut wanted: impl FnMut(Entity) -> bool,
    ) -> Vec<(Entity, Ending)> {
        context.params.replace(self.params.clone());
        let mut endings = Vec::new();
        let mut operations = 0;
        for &(hook, kind) in &self.hooks {
            let entities = context.state.borrow().entities(kind);
            for entity in entities.into_iter().filter(|&entity| wanted(entity)) {
                let ending = if operations < OPERATIONS_PER_RUN {
                    let ending = self.call(engine, context, hook, entity);
                    operations += context.operations.take();
                    ending
                } else {
                    let message = format!(
                        "used its {OPERATIONS_PER_RUN} operations for this tick; use roll-ups instead of loops"
                    );
                    Ending::Failed { error: self.error(None, hook, message), ran_away: false }
                };
                endings.push((entity, ending));
            }
        }
        endings
    }

    fn call(&self, engine: &Engine, context: &Context, hook: &str, entity: Entity) -> Ending {
        let options = CallFnOptions::new().eval_ast(false);
        let result = engine.call_fn_with_options::<Dynamic>(
            options,
            &mut self.constants.clone(),
            &self.ast,
            hook,
            (entity,),
        );
        context.listed.set(0);
        let mut call = context.call.take();
        if let Some(need) = call.need.take() {
            return Ending::Abstained(need);
        }
        let Err(error) = result else { return Ending::Finished(call) };
        let (line, mut cause) = innermost(*error);
        cause.clear_position();
        let ran_away =
            matches!(cause, EvalAltResult::ErrorTerminated(..) | EvalAltResult::ErrorDataTooLarge(..));
        let message = match cause {
            EvalAltResult::ErrorRuntime(thrown, _) => thrown.to_string(),
            EvalAltResult::ErrorTerminated(..) => {
                format!(
                    "{hook} was stopped after {OPERATIONS_PER_CALL} operations; look for a loop that never ends, or a long list read in a loop"
                )
            }
            EvalAltResult::ErrorFunctionNotFound(call, _) if call.contains("signal") => {
                format!("there is no {call}; a signal has .now, and statistics such as .mean(\"5m\")")
            }
            other => other.to_string(),
        };
        Ending::Failed { error: self.error(line, hook, message), ran_away }
    }

    /// Rhai gives no line when it stops a script at a limit, so those errors get the hook's.
    fn error(&self, line: Option<usize>, hook: &str, message: String) -> FileError {
        FileError::new(&self.path, line.or_else(|| line_of(&self.text, &format!("fn {hook}"))), message)
            .quoting(&self.text)
    }
}

/// The error beneath any function calls, and the deepest line that is known.
fn innermost(error: EvalAltResult) -> (Option<usize>, EvalAltResult) {
    let line = error.position().line();
    let EvalAltResult::ErrorInFunctionCall(_, _, inner, _) = error else { return (line, error) };
    let (deeper, cause) = innermost(*inner);
    (deeper.or(line), cause)
}

fn line_of(text: &str, needle: &str) -> Option<usize> {
    let is_code = |line: &str| !line.trim_start().starts_with("//");
    Some(text.lines().position(|line| is_code(line) && line.contains(needle)).map_or(1, |index| index + 1))
}
