//! What scripts can do with an entity and its `.limits`.

use std::collections::BTreeMap;
use std::rc::Rc;

use rhai::{Dynamic, Engine};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::signal::Signal;
use unstrand_model::site::Range;

use super::api::define;
use super::api_signals::SignalRef;
use super::attributes;
use super::call::{Context, Fallible};
use super::repeats::Question;
use super::shapes::{self, Shape};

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
    for &signal in context.state.borrow().site().signals.all() {
        let cx = context.clone();
        let signature = format!("get {}(entity: entity) -> signal", signal.name());
        define(engine, &signature, signal.meaning(), move |entity: &mut Entity| {
            signal_of(&cx, *entity, signal)
        });
    }
    let mut meanings: BTreeMap<_, (_, Vec<_>)> = BTreeMap::new();
    for kind in EntityKind::ALL {
        for (name, shape, meaning) in shapes::attributes(kind) {
            meanings
                .entry(name)
                .or_insert((shape, Vec::new()))
                .1
                .push(format!("Of a {}: {meaning}", kind.name()));
        }
    }
    for (name, (shape, meanings)) in meanings {
        let result = match shape {
            Shape::Plain(name) => name,
            Shape::Labels => "Map",
            Shape::Many(_) => "Array",
            Shape::RedundantSet => "redundant_set",
            _ => "entity",
        };
        let (cx, signature) = (context.clone(), format!("get {name}(entity: entity) -> {result}"));
        define(engine, &signature, &meanings.join("\n/// "), move |entity: &mut Entity| {
            attribute(&cx, *entity, name)
        });
    }
    // Rhai falls back to the indexer for a property that has no getter, so the error for a misspelt property
    // can suggest the right name.
    let cx = context.clone();
    engine.register_indexer_get(move |entity: &mut Entity, name: &str| match cx.signals().named(name) {
        Some(signal) => signal_of(&cx, *entity, signal).map(Dynamic::from),
        None => attribute(&cx, *entity, name),
    });

    let cx = context.clone();
    define(
        engine,
        "has(entity: entity, name: String) -> bool",
        "Whether a value is set or a signal is good, as in `feed.has(\"static_cap\")`. It never abstains.",
        move |entity: Entity, name: &str| has(&cx, entity, name),
    );
    engine.register_fn("==", |a: Entity, b: Entity| a == b).register_fn("!=", |a: Entity, b: Entity| a != b);
    for function in ["to_string", "to_debug"] {
        let cx = context.clone();
        engine
            .register_fn(function, move |entity: &mut Entity| cx.state.borrow().name_of(*entity).to_owned());
    }
}

fn register_limits(engine: &mut Engine, context: &Rc<Context>) {
    engine.register_type_with_name::<Limits>("limits").register_type_with_name::<NamedRange>("range");
    define(
        engine,
        "get limits(entity: entity) -> limits",
        "Its ranges in the site file, each with `min`, `max` and `safe`.",
        |entity: &mut Entity| Limits(*entity),
    );

    let cx = context.clone();
    engine.register_indexer_get(move |limits: &mut Limits, name: &str| range(&cx, limits.0, name));
    let cx = context.clone();
    define(
        engine,
        "has(limits: limits, name: String) -> bool",
        "Whether a range has any bound, as in `cooling.limits.has(\"flow\")`.",
        move |limits: Limits, name: &str| has_limit(&cx, limits.0, name),
    );
    let cx = context.clone();
    engine.register_indexer_get(move |range: &mut NamedRange, name: &str| {
        let path = || format!("limits.{}.{name}", range.0);
        let Some(value) = bound(&cx, *range, name)? else { return unset(&cx, &path()) };
        cx.trace_step(|| format!("{} is {value}", path()));
        Ok(value)
    });
    let cx = context.clone();
    define(
        engine,
        "has(range: range, name: String) -> bool",
        "Whether a bound is set, as in `cooling.limits.flow.has(\"min\")`.",
        move |range: NamedRange, name: &str| -> Fallible<bool> { Ok(bound(&cx, range, name)?.is_some()) },
    );
}

fn signal_of(context: &Context, entity: Entity, signal: Signal) -> Fallible<SignalRef> {
    if !entity.kind().has(signal) {
        Shape::One(entity.kind()).property(&context.signals(), signal.name())?;
    }
    Ok(SignalRef(signal.of(entity)))
}

fn attribute(context: &Context, entity: Entity, name: &str) -> Fallible<Dynamic> {
    let Some(value) = lookup(context, entity, name)? else { return unset(context, name) };
    if value.is_float() || value.is_int() || value.is_bool() || (value.is_string() && name != "id") {
        context.trace_step(|| format!("{}.{name} is {value:?}", context.state.borrow().name_of(entity)));
    }
    Ok(value)
}

fn lookup(context: &Context, entity: Entity, name: &str) -> Fallible<Option<Dynamic>> {
    if !shapes::attributes(entity.kind()).any(|known| known.0 == name) {
        Shape::One(entity.kind()).property(&context.signals(), name)?;
    }
    let value = attributes::value(&context.state, entity, name);
    let extra_operations =
        value.as_ref().and_then(|value| value.as_array_ref().ok().map(|list| list.len() as u64));
    context.extra_operations.update(|so_far| so_far + extra_operations.unwrap_or(0));
    Ok(value)
}

fn has(context: &Context, entity: Entity, name: &str) -> Fallible<bool> {
    if let Some(limit) = name.strip_prefix("limits.") {
        return has_limit(context, entity, limit);
    }
    match context.signals().named(name) {
        Some(signal) => {
            Ok(context.state.ask(Question::IsKnown(signal_of(context, entity, signal)?.0)) == Ok(1.0))
        }
        None => Ok(lookup(context, entity, name)?.is_some()),
    }
}

/// `name` is a range, such as `flow`, or one of its bounds, such as `flow.min`.
fn has_limit(context: &Context, entity: Entity, name: &str) -> Fallible<bool> {
    match name.split_once('.') {
        Some((name, end)) => Ok(bound(context, range(context, entity, name)?, end)?.is_some()),
        None => Ok(range(context, entity, name)?.1 != Range::default()),
    }
}

fn range(context: &Context, entity: Entity, name: &str) -> Fallible<NamedRange> {
    Shape::Limits(entity.kind()).property(&context.signals(), name)?;
    let name =
        shapes::range_names(entity.kind()).iter().copied().find(|known| *known == name).unwrap_or_default();
    Ok(NamedRange(name, attributes::range(context.state.constants().site(), entity, name)))
}

fn bound(context: &Context, NamedRange(_, range): NamedRange, name: &str) -> Fallible<Option<f64>> {
    Shape::Range.property(&context.signals(), name)?;
    Ok(match name {
        "min" => range.min,
        "max" => range.max,
        _ => range.safe,
    })
}

fn unset<T>(context: &Context, name: &str) -> Fallible<T> {
    context.abstain(
        if name == "local_time" { "time_zone" } else { name },
        if name == "tenant" { "the job has none" } else { "the site file does not set it" }.into(),
    )
}
