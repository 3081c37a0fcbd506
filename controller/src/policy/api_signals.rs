//! What scripts can do with a signal.

use std::rc::Rc;

use rhai::{Dynamic, Engine, NativeCallContext};
use unstrand_model::reading::Quality;
use unstrand_model::signal::SignalId;

use super::api::define;
use super::call::{Context, Fallible, Read, number};
use super::repeats::Question;
use super::shapes::Shape;
use crate::state::{Statistic, WindowGap};

#[derive(Clone, Copy)]
pub(super) struct SignalRef(pub SignalId);

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    engine.register_type_with_name::<SignalRef>("signal");

    let cx = context.clone();
    define(
        engine,
        "get now(signal: signal) -> float",
        "The present value.",
        move |at: NativeCallContext, signal: &mut SignalRef| now(&cx, &at, signal.0),
    );
    let cx = context.clone();
    define(
        engine,
        "get known(signal: signal) -> bool",
        "Whether it has a good value now. It never abstains.",
        move |signal: &mut SignalRef| {
            cx.trace_step(|| {
                let state = cx.state.borrow();
                format!("{} is {}", state.signal_name(signal.0), state.reading(signal.0).quality().name())
            });
            cx.state.ask(Question::IsKnown(signal.0)) == Ok(1.0)
        },
    );
    let cx = context.clone();
    define(
        engine,
        "get mapped(signal: signal) -> bool",
        "Whether a source supplies it, or the GPU signals of a roll-up. Test this for an optional signal, so that a dead sensor still makes the policy abstain.",
        move |signal: &mut SignalRef| cx.state.ask(Question::IsMapped(signal.0)) == Ok(1.0),
    );
    let cx = context.clone();
    define(
        engine,
        "get coverage(signal: signal) -> float",
        "The share of a roll-up's GPUs that report.",
        move |signal: &mut SignalRef| cx.state.borrow().coverage(signal.0),
    );
    let cx = context.clone();
    define(
        engine,
        "require(needed: signal)",
        "Abstains unless the signal has a good value now. Use it where no finding would be right without that signal.",
        move |at: NativeCallContext, signal: SignalRef| now(&cx, &at, signal.0).map(drop),
    );
    engine.register_fn("require", |_: Dynamic| -> Fallible<()> {
        Err("require takes the signal itself, as in require(rack.gpu_temp), and not its value".into())
    });
    // Rhai tries the indexer for a property that has no getter.
    let cx = context.clone();
    engine.register_indexer_get(move |_: &mut SignalRef, name: &str| -> Fallible<()> {
        Shape::Signal.property(&cx.signals(), name)?;
        Err(format!("write it as .{name}").into())
    });

    for (statistic, meaning) in [
        (
            Statistic::Mean,
            "The mean over a window such as `\"90s\"`, `\"15m\"` or `\"7d\"`, weighted by time.",
        ),
        (Statistic::Min, "The lowest value in the window."),
        (Statistic::Max, "The highest value in the window."),
        (Statistic::Stddev, "The standard deviation over the window."),
    ] {
        let (cx, signature) =
            (context.clone(), format!("{statistic}(signal: signal, window: String) -> float"));
        define(engine, &signature, meaning, move |at: NativeCallContext, signal: SignalRef, span: &str| {
            over(&cx, &at, signal.0, statistic, span)
        });
    }
    let cx = context.clone();
    define(
        engine,
        "quantile(signal: signal, window: String, q: ?) -> float",
        "The value that it stayed under for the share `q` of the window, from 0 to 1.",
        move |at: NativeCallContext, signal: SignalRef, span: &str, q: Dynamic| match number(
            &q,
            "the quantile",
        )? {
            q @ 0.0..=1.0 => over(&cx, &at, signal.0, Statistic::Quantile(q), span),
            q => Err(format!("the quantile is {q}; give one from 0 to 1").into()),
        },
    );
}

pub(super) fn now(context: &Context, at: &NativeCallContext, signal: SignalId) -> Fallible<f64> {
    let value = match context.state.ask(Question::Now(signal)) {
        Ok(value) => value,
        Err(WindowGap::NotGood(quality)) => return abstain_for(context, signal, quality),
        Err(_) => return abstain_for(context, signal, Quality::Missing),
    };
    context.note(Read { signal, window: None, value, line: at.call_position().line() });
    Ok(value)
}

pub(super) fn over(
    context: &Context,
    at: &NativeCallContext,
    signal: SignalId,
    statistic: Statistic,
    span: &str,
) -> Fallible<f64> {
    let span = context.span(span)?;
    match context.state.ask(Question::Statistic(signal, statistic, span)) {
        Ok(value) => {
            context.note(Read {
                signal,
                window: Some((statistic, span)),
                value,
                line: at.call_position().line(),
            });
            return Ok(value);
        }
        Err(WindowGap::NotGood(quality)) => return abstain_for(context, signal, quality),
        Err(WindowGap::NotKept(window)) => drop(context.missed_windows.borrow_mut().insert(window)),
        Err(WindowGap::TooLittleHistory) => {}
    }
    context.abstain(signal.signal.name(), format!("good readings cover under 80% of the last {span}"))
}

fn abstain_for(context: &Context, id: SignalId, quality: Quality) -> Fallible<f64> {
    context.trace_step(|| format!("{} is {}", context.state.borrow().signal_name(id), quality.name()));
    let why = match id.signal.made_from() {
        Some(inputs) => format!("it comes from {inputs}"),
        None => format!("it is {}", quality.name()),
    };
    context.abstain(id.signal.name(), why)
}
