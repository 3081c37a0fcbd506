//! A sandboxed Rhai engine with no access to files, the network or the clock, and with resource limits.

use std::rc::Rc;

use rhai::Engine;
use unstrand_model::problem::printable;

use super::api;
use super::call::{Context, Fallible};

pub(super) const MAX_OPERATIONS_PER_CALL: u64 = 500_000;
/// The limit on the total of one policy's calls in one run.
pub(super) const MAX_OPERATIONS_PER_RUN: u64 = 20_000_000;
/// The limit on the total of all policies. Remaining work waits for the next tick, so that no script can make
/// a tick overrun.
pub(super) const MAX_OPERATIONS_PER_TICK: u64 = 250_000;
pub(super) const MAX_CALL_DEPTH: usize = 24;
const MAX_STRING_LENGTH: usize = 16 * 1024;
const MAX_COLLECTION_LENGTH: usize = 10_000;
const MAX_LOG_LINES_PER_CALL: u32 = 20;

/// Rhai's Cargo features disable imports, the clock and captured variables. Captured variables would bypass
/// the size limits.
pub(super) fn engine(context: &Rc<Context>) -> Engine {
    let site = context.state.borrow().site().clone();
    let mut engine = Engine::new();
    engine
        // Entering the hook takes a level.
        .set_max_call_levels(MAX_CALL_DEPTH + 1)
        .set_max_expr_depths(64, 64)
        .set_max_variables(256)
        .set_max_string_size(MAX_STRING_LENGTH)
        .set_max_array_size(MAX_COLLECTION_LENGTH + site.gpus.len().max(site.nodes.len()))
        .set_max_map_size(MAX_COLLECTION_LENGTH + site.nodes.len())
        .disable_symbol("eval")
        // Curried arguments would bypass the size limits.
        .disable_symbol("curry");

    let refuse_sleep =
        || -> Fallible<()> { Err("a policy cannot sleep; declare `const EVERY` instead".into()) };
    engine
        .register_fn("sleep", move |_: rhai::INT| refuse_sleep())
        .register_fn("sleep", move |_: rhai::FLOAT| refuse_sleep());

    let counted = context.clone();
    engine.on_progress(move |operations| {
        counted.operations.set(operations + counted.extra_operations.get());
        counted.exhausted.set(counted.exhausted.get().or_else(|| counted.allowance.get().check(operations)));
        (counted.operations.get() > MAX_OPERATIONS_PER_CALL || counted.exhausted.get().is_some())
            .then_some(rhai::Dynamic::UNIT)
    });
    let (printer, debugger) = (context.clone(), context.clone());
    engine.on_print(move |text| log(&printer, text)).on_debug(move |text, _, _| log(&debugger, text));

    api::register(&mut engine, context);
    engine
}

fn log(context: &Context, text: &str) {
    context.trace_step(|| format!("prints {}", printable(text)));
    let mut call = context.call.borrow_mut();
    if call.lines_logged < MAX_LOG_LINES_PER_CALL && context.trace.borrow().is_none() {
        call.lines_logged += 1;
        tracing::info!(target: "policy", "{}", printable(text));
    }
}
