//! What scripts can do with a signal.

use std::rc::Rc;

use rhai::{Dynamic, Engine};

use super::call::{Context, Fallible, Read, number};
use crate::problem::suggest;
use crate::signal::SignalId;
use crate::state::{Quality, Statistic, WindowGap};
use crate::time::Span;

#[derive(Clone, Copy)]
pub(super) struct SignalRef(pub SignalId);

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    engine.register_type_with_name::<SignalRef>("signal");

    let cx = context.clone();
    engine.register_get("now", move |signal: &mut SignalRef| now(&cx, signal.0));
    let cx = context.clone();
    engine.register_get("known", move |signal: &mut SignalRef| cx.state.borrow().value(signal.0).is_some());
    let cx = context.clone();
    engine.register_get("mapped", move |signal: &mut SignalRef| cx.state.borrow().is_mapped(signal.0));
    let cx = context.clone();
    engine.register_get("coverage", move |signal: &mut SignalRef| cx.state.borrow().coverage(signal.0));
    // Rhai tries the indexer for a property that has no getter.
    engine.register_indexer_get(|_: &mut SignalRef, name: &str| -> Fallible<Dynamic> {
        let fix = match name {
            "mean" | "min" | "max" | "stddev" | "quantile" => {
                format!("give it a window, as in .{name}(\"15m\")")
            }
            _ => suggest(name, ["now", "known", "mapped", "coverage"]),
        };
        Err(format!("a signal has no `{name}`; {fix}").into())
    });

    for statistic in [Statistic::Mean, Statistic::Min, Statistic::Max, Statistic::Stddev] {
        let cx = context.clone();
        engine.register_fn(statistic.to_string(), move |signal: SignalRef, span: &str| {
            over(&cx, signal.0, statistic, span)
        });
    }
    let cx = context.clone();
    engine.register_fn("quantile", move |signal: SignalRef, span: &str, q: Dynamic| {
        match number(&q, "the quantile")? {
            q @ 0.0..=1.0 => over(&cx, signal.0, Statistic::Quantile(q), span),
            q => Err(format!("the quantile is {q}; give one from 0 to 1").into()),
        }
    });
}

fn now(context: &Context, signal: SignalId) -> Fallible<f64> {
    let reading = context.state.borrow().reading(signal);
    let Some(value) = reading.value() else { return abstain_for(context, signal, reading.quality()) };
    context.note(Read { signal, window: None, value });
    Ok(value)
}

fn over(context: &Context, signal: SignalId, statistic: Statistic, span: &str) -> Fallible<f64> {
    let span: Span = span.parse()?;
    let result = context.state.borrow().statistic(signal, statistic, span);
    match result {
        Ok(value) => {
            context.note(Read { signal, window: Some((statistic, span)), value });
            return Ok(value);
        }
        Err(WindowGap::NotGood(quality)) => return abstain_for(context, signal, quality),
        Err(WindowGap::NotKept(window)) => drop(context.missed_windows.borrow_mut().insert(window)),
        Err(WindowGap::TooLittleHistory) => {}
    }
    context.abstain(signal.signal.name(), format!("good readings cover under 80% of the last {span}"))
}

fn abstain_for(context: &Context, id: SignalId, quality: Quality) -> Fallible<f64> {
    let why = match id.signal.made_from() {
        Some(inputs) => format!("it comes from {inputs}"),
        None => format!("it is {}", quality.name()),
    };
    context.abstain(id.signal.name(), why)
}
