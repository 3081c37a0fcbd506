//! `once` caches work that many calls of a hook would repeat, such as a loop over all racks from each rack.

use std::rc::Rc;

use rhai::{Dynamic, Engine, EvalAltResult, NativeCallContext};
use unstrand_model::entity::Entity;

use super::api::define;
use super::call::{Call, Context, Fallible, MissingInput, Read};

const MAX_CACHED_RESULTS: usize = 100;

#[derive(Clone)]
pub(super) struct CachedResult {
    result: Result<Dynamic, MissingInput>,
    reads: Vec<Read>,
}

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    let cx = context.clone();
    define(
        engine,
        "once(function: String, first: ?) -> ?",
        "Calls a function of the policy, unless a hook has done so in this run of the policy with the same entity, text or number. Its evidence and its abstaining count for each caller. It may raise and propose nothing.",
        move |at: NativeCallContext, function: &str, first: Dynamic| once(&cx, &at, function, vec![first]),
    );
    let cx = context.clone();
    define(
        engine,
        "once(function: String, first: ?, second: ?) -> ?",
        "The same with two arguments.",
        move |at: NativeCallContext, function: &str, first: Dynamic, second: Dynamic| {
            once(&cx, &at, function, vec![first, second])
        },
    );
}

fn once(
    context: &Context,
    at: &NativeCallContext,
    function: &str,
    arguments: Vec<Dynamic>,
) -> Fallible<Dynamic> {
    let name = |argument: &Dynamic| match argument.read_lock::<Entity>() {
        Some(entity) => Ok(format!("{:?}", *entity)),
        None if argument.is_string() || argument.is_int() || argument.is_float() || argument.is_bool() => {
            Ok(format!("{argument:?}"))
        }
        None => Err("once takes entities, texts and numbers as arguments"),
    };
    let key =
        format!("{function}({})", arguments.iter().map(name).collect::<Result<Vec<_>, _>>()?.join(", "));
    context.state.note_unlisted_input();
    let cached = context.once_cache.borrow().get(&key).cloned();
    let CachedResult { result, reads } = match cached {
        Some(cached) => cached,
        None => {
            let cached = evaluate(context, at, function, arguments)?;
            if context.once_cache.borrow().len() < MAX_CACHED_RESULTS {
                context.once_cache.borrow_mut().insert(key, cached.clone());
            }
            cached
        }
    };
    reads.into_iter().for_each(|read| context.add_evidence(read));
    result.or_else(|need| context.abstain(&need.name, need.why))
}

fn evaluate(
    context: &Context,
    at: &NativeCallContext,
    function: &str,
    arguments: Vec<Dynamic>,
) -> Fallible<CachedResult> {
    let counted = || context.operations.get().saturating_sub(context.extra_operations.get());
    let (lines_logged, before) = (context.call.borrow().lines_logged, counted());
    let outer = context.call.replace(Call { lines_logged, ..Call::default() });
    let result = at.call_fn::<Dynamic>(function, arguments);
    // Rhai does not add a nested call's operations to the caller's count, so add them here.
    let inner_operations = counted().saturating_sub(before);
    context.extra_operations.update(|so_far| so_far + inner_operations);
    let inner = context.call.replace(outer);
    context.call.borrow_mut().lines_logged = inner.lines_logged;
    if !inner.raised_findings.is_empty() || !inner.proposals.is_empty() {
        return Err(
            format!("`{function}` is called through once, so it may raise and propose nothing").into()
        );
    }
    let result = match (inner.need, result) {
        (Some(need), _) => Err(need),
        (None, Ok(value)) => Ok(value),
        // Return a termination unwrapped, so that a script's `try` cannot catch it.
        (None, Err(error)) => {
            let is_stopped = matches!(error.unwrap_inner(), EvalAltResult::ErrorTerminated(..));
            return Err(if is_stopped {
                EvalAltResult::ErrorTerminated(Dynamic::UNIT, error.position()).into()
            } else {
                error
            });
        }
    };
    Ok(CachedResult { result, reads: inner.reads })
}
