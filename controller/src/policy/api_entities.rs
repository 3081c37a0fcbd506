//! What scripts can do with an entity and its `.limits`.

use std::collections::BTreeSet;
use std::rc::Rc;

use rhai::{Dynamic, Engine};

use super::api_signals::SignalRef;
use super::attributes;
use super::call::{Context, Fallible};
use crate::entity::{Entity, EntityKind};
use crate::problem::suggest;
use crate::signal::Signal;
use crate::site::Range;

#[derive(Clone, Copy)]
struct Limits(Entity);

#[derive(Clone, Copy)]
struct NamedRange(&'static str, Range<f64>);

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    register_entity(engine, context);
    register_limits(engine, context);
}

fn register_entity(engine: &mut Engine, context: &Rc<Context>) {
    engine.register_type_with_name::<Entity>("entity");
    for &signal in Signal::ALL {
        engine.register_get(signal.name(), move |entity: &mut Entity| signal_of(*entity, signal));
    }
    for name in EntityKind::ALL.into_iter().flat_map(attributes::names).collect::<BTreeSet<_>>() {
        let cx = context.clone();
        engine.register_get(name, move |entity: &mut Entity| attribute(&cx, *entity, name));
    }
    // Rhai tries the indexer for a property that has no getter, which lets a misspelling get its fix.
    let cx = context.clone();
    engine.register_indexer_get(move |entity: &mut Entity, name: &str| match Signal::named(name) {
        Some(signal) => signal_of(*entity, signal).map(Dynamic::from),
        None => attribute(&cx, *entity, name),
    });

    let cx = context.clone();
    engine.register_fn("has", move |entity: Entity, name: &str| has(&cx, entity, name));
    engine.register_fn("==", |a: Entity, b: Entity| a == b).register_fn("!=", |a: Entity, b: Entity| a != b);
    for function in ["to_string", "to_debug"] {
        let cx = context.clone();
        engine
            .register_fn(function, move |entity: &mut Entity| cx.state.borrow().name_of(*entity).to_owned());
    }
}

fn register_limits(engine: &mut Engine, context: &Rc<Context>) {
    engine.register_type_with_name::<Limits>("limits").register_type_with_name::<NamedRange>("range");
    engine.register_get("limits", |entity: &mut Entity| Limits(*entity));

    let cx = context.clone();
    engine.register_indexer_get(move |limits: &mut Limits, name: &str| range(&cx, limits.0, name));
    let cx = context.clone();
    engine.register_fn("has", move |limits: Limits, name: &str| has_limit(&cx, limits.0, name));
    let cx = context.clone();
    engine.register_indexer_get(move |range: &mut NamedRange, name: &str| match bound(*range, name)? {
        Some(value) => Ok(value),
        None => unset(&cx, &format!("limits.{}.{name}", range.0)),
    });
    engine.register_fn("has", |range: NamedRange, name: &str| -> Fallible<bool> {
        Ok(bound(range, name)?.is_some())
    });
}

fn signal_of(entity: Entity, signal: Signal) -> Fallible<SignalRef> {
    if entity.kind().signals().contains(&signal) {
        Ok(SignalRef(signal.of(entity)))
    } else {
        no_such(entity, signal.name())
    }
}

fn attribute(context: &Context, entity: Entity, name: &str) -> Fallible<Dynamic> {
    match lookup(context, entity, name)? {
        Some(value) => Ok(value),
        None => unset(context, name),
    }
}

fn lookup(context: &Context, entity: Entity, name: &str) -> Fallible<Option<Dynamic>> {
    if !attributes::names(entity.kind()).any(|known| known == name) {
        return no_such(entity, name);
    }
    let value = attributes::value(&context.state.borrow(), entity, name);
    let listed = value.as_ref().and_then(|value| value.as_array_ref().ok().map(|list| list.len() as u64));
    context.listed.update(|so_far| so_far + listed.unwrap_or(0));
    Ok(value)
}

fn has(context: &Context, entity: Entity, name: &str) -> Fallible<bool> {
    if let Some(limit) = name.strip_prefix("limits.") {
        return has_limit(context, entity, limit);
    }
    match Signal::named(name) {
        Some(signal) => Ok(context.state.borrow().value(signal_of(entity, signal)?.0).is_some()),
        None => Ok(lookup(context, entity, name)?.is_some()),
    }
}

/// `name` is a range, such as `flow`, or one of its bounds, such as `flow.min`.
fn has_limit(context: &Context, entity: Entity, name: &str) -> Fallible<bool> {
    match name.split_once('.') {
        Some((name, end)) => Ok(bound(range(context, entity, name)?, end)?.is_some()),
        None => Ok(range(context, entity, name)?.1 != Range::default()),
    }
}

fn range(context: &Context, entity: Entity, name: &str) -> Fallible<NamedRange> {
    let ranges = attributes::ranges(context.state.borrow().site(), entity);
    match ranges.iter().find(|range| range.0 == name) {
        Some(&(name, range)) => Ok(NamedRange(name, range)),
        None if ranges.is_empty() => Err(format!("a {} has no `limits`", entity.kind().name()).into()),
        None => {
            let fix = suggest(name, ranges.iter().map(|range| range.0));
            Err(format!("a {} has no `limits.{name}`; {fix}", entity.kind().name()).into())
        }
    }
}

fn bound(NamedRange(_, range): NamedRange, name: &str) -> Fallible<Option<f64>> {
    match name {
        "min" => Ok(range.min),
        "max" => Ok(range.max),
        "safe" => Ok(range.safe),
        _ => Err(format!("a range has no `{name}`; {}", suggest(name, ["min", "max", "safe"])).into()),
    }
}

fn unset<T>(context: &Context, name: &str) -> Fallible<T> {
    context.abstain(
        name,
        if name == "tenant" { "the job has none" } else { "the site file does not set it" }.into(),
    )
}

fn no_such<T>(entity: Entity, name: &str) -> Fallible<T> {
    let kind = entity.kind();
    let known =
        kind.signals().iter().map(|signal| signal.name()).chain(attributes::names(kind)).chain(["limits"]);
    Err(format!("a {} has no `{name}`; {}", kind.name(), suggest(name, known)).into())
}
