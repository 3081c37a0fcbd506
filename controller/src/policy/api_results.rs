//! What scripts call to read parameters, and to raise findings and proposals.

use std::rc::Rc;

use rhai::{Dynamic, Engine, Map};

use super::call::{Claim, Context, Fallible, Proposed, number};
use crate::entity::Entity;
use crate::problem::{printable, suggest};
use crate::report::Cause;
use crate::site::{ActionKind, Param};
use crate::time::Span;
use crate::units::{Dimension, Quantity};
use crate::yaml::Scalar;

const MOST_FINDINGS_PER_CALL: usize = 100;
const LONGEST_PATTERN: usize = 64;

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    let cx = context.clone();
    engine.register_fn("param", move |name: &str, default: Dynamic| param(&cx, name, default));
    let cx = context.clone();
    engine.register_fn("finding", move |pattern: &str, message: &str| {
        finding(&cx, pattern, message, Dynamic::UNIT)
    });
    let cx = context.clone();
    engine.register_fn("finding", move |pattern: &str, message: &str, amounts: Dynamic| {
        finding(&cx, pattern, message, amounts)
    });

    for kind in ActionKind::ALL {
        let name = format!("propose_{}", kind.name());
        let cx = context.clone();
        engine.register_fn(&name, move |target: Entity, value: Dynamic| {
            propose(&cx, kind, target, &value, None)
        });
        if kind != ActionKind::PowerCap {
            let cx = context.clone();
            engine.register_fn(&name, move |target: Entity, value: Dynamic, gain: Dynamic| {
                propose(&cx, kind, target, &value, Some(number(&gain, "the gain")?))
            });
        }
    }

    let formats = [
        ("watts", Dimension::Power),
        ("litres", Dimension::Flow),
        ("celsius", Dimension::Temperature),
        ("percent", Dimension::Fraction),
        ("megahertz", Dimension::Frequency),
        ("duration", Dimension::Duration),
    ];
    for (name, dimension) in formats {
        engine.register_fn(name, move |value: Dynamic| -> Fallible<String> {
            Ok(dimension.show(number(&value, "the value")?))
        });
    }
    engine.register_fn("seconds", |span: &str| -> Fallible<f64> { Ok(span.parse::<Span>()?.as_seconds()) });
    engine.register_fn("rounded", |value: Dynamic| -> Fallible<String> {
        Ok(((number(&value, "the value")? * 10.0).round() / 10.0).to_string())
    });
    engine.register_fn("kelvin", |value: Dynamic| -> Fallible<String> {
        Ok(format!("{:.1} K", number(&value, "the value")?))
    });
}

/// The site file's value, which must be of the default's type.
fn param(context: &Context, name: &str, default: Dynamic) -> Fallible<Dynamic> {
    let params = context.params.borrow();
    let Some(set) = params.get(name) else { return Ok(default) };
    let wants_number = default.is_float() || default.is_int();
    let value = match set {
        Param::Flag(flag) if default.is_bool() => Some((*flag).into()),
        Param::Whole(whole) if default.is_int() => Some((*whole).into()),
        Param::Whole(whole) if wants_number => Some((*whole as f64).into()),
        Param::Number(number) if wants_number => Some((*number).into()),
        Param::Text(text) if default.is_string() => Some(text.into()),
        // Only the script knows whether `3 F` is a temperature or a difference.
        Param::Text(text) if wants_number => (Quantity::try_from(Scalar(text.clone())).ok())
            .filter(|quantity| quantity.unit.dimension != Dimension::Temperature)
            .map(|quantity| quantity.in_base_unit().into()),
        _ => None,
    };
    value.ok_or_else(|| {
        format!("the site file's `{name}` is of the wrong type; give a value like the default, {default:?}")
            .into()
    })
}

fn finding(context: &Context, pattern: &str, message: &str, amounts: Dynamic) -> Fallible<()> {
    if pattern.trim().is_empty() || pattern.len() > LONGEST_PATTERN {
        return Err(format!(
            "a finding's pattern is a name of 1 to {LONGEST_PATTERN} characters, such as \"PDS\""
        )
        .into());
    }
    let mut claim = Claim {
        pattern: printable(pattern),
        message: printable(message),
        stranded: None,
        wasted: None,
        hold: Span::ZERO,
        remedy: None,
        cause: None,
    };
    let amounts =
        amounts.try_cast_result::<Map>().unwrap_or_else(|watts| Map::from([("stranded".into(), watts)]));
    for (key, value) in amounts.iter().filter(|(_, value)| !value.is_unit()) {
        match key.as_str() {
            "stranded" => claim.stranded = Some(number(value, "`stranded`")?),
            "wasted" => claim.wasted = Some(number(value, "`wasted`")?),
            "hold" => claim.hold = value.to_string().parse()?,
            "remedy" => claim.remedy = Some(printable(&value.to_string())),
            "part_of" | "caused_by" => claim.cause = Some(cause(context, value, key == "part_of")?),
            other => {
                return Err(format!(
                    "a finding has no `{other}`; {}",
                    suggest(other, ["stranded", "wasted", "hold", "remedy", "part_of", "caused_by"])
                )
                .into());
            }
        }
    }
    let claims = &mut context.call.borrow_mut().claims;
    claims.retain(|earlier| earlier.pattern != claim.pattern);
    if claims.len() == MOST_FINDINGS_PER_CALL {
        return Err(format!("one call may raise at most {MOST_FINDINGS_PER_CALL} findings").into());
    }
    claims.push(claim);
    Ok(())
}

/// Another finding, named as `["UTT", rack]`.
fn cause(context: &Context, value: &Dynamic, includes_this: bool) -> Fallible<Cause> {
    let parts = value.as_array_ref().map(|parts| parts.clone()).unwrap_or_default();
    let named = match &parts[..] {
        [pattern, entity] => pattern.clone().into_string().ok().zip(entity.clone().try_cast::<Entity>()),
        _ => None,
    };
    let (pattern, entity) =
        named.ok_or("name the other finding by its pattern and entity, as in [\"UTT\", rack]")?;
    Ok(Cause {
        pattern: printable(&pattern),
        entity: context.state.borrow().name_of(entity).into(),
        includes_this,
    })
}

fn propose(
    context: &Context,
    kind: ActionKind,
    target: Entity,
    value: &Dynamic,
    gain: Option<f64>,
) -> Fallible<()> {
    let value = number(value, "the proposed value")?;
    let state = context.state.borrow();
    let proposals = &mut context.call.borrow_mut().proposals;
    let mut add = |target| proposals.push(Proposed { kind, target, value, gain });
    match (kind, target) {
        (ActionKind::PowerCap, Entity::Node(node)) => {
            state.site()[node].gpus.iter().for_each(|&gpu| add(gpu.into()))
        }
        _ if kind.applies_to(target) => add(target),
        _ => {
            let takes = match kind {
                ActionKind::PowerCap => "a node or a GPU",
                ActionKind::Placement => "a rack or a node",
                _ => "a cooling loop",
            };
            return Err(
                format!("propose_{} takes {takes}, not a {}", kind.name(), target.kind().name()).into()
            );
        }
    }
    Ok(())
}
