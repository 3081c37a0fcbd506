//! What scripts call to read parameters, and to raise findings and proposals.

use std::rc::Rc;

use rhai::{Dynamic, Engine, Map, NativeCallContext};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::{printable, suggest};
use unstrand_model::report::Cause;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Span;
use unstrand_model::units::Dimension;

use super::api::define;
use super::call::{Context, Fallible, Gain, Proposed, RaisedFinding, number};
use super::params::read_like_default;

const MAX_FINDINGS_PER_CALL: usize = 100;
const MAX_PATTERN_LENGTH: usize = 64;

/// The neutral placement score, which neither attracts nor repels new jobs.
const NO_PREFERENCE: f64 = 0.5;

pub(super) const DECLARE_AT_THE_TOP: &str =
    "declare a parameter at the top of the file, outside any function, and with no computed values";
pub(super) const FINDING_KEYS: [&str; 10] = [
    "stranded",
    "wasted",
    "hold",
    "severity",
    "remedy",
    "part_of",
    "caused_by",
    "least",
    "margin",
    "held_back",
];

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    define(
        engine,
        "declare_param(name: String, default: ?, unit: String, meaning: String)",
        "At the top of a policy, declares a [parameter](policies.md#parameters).",
        |_: &str, _: Dynamic, _: &str, _: &str| -> Fallible<()> { Err(DECLARE_AT_THE_TOP.into()) },
    );
    let cx = context.clone();
    define(
        engine,
        "param(name: String) -> ?",
        "A declared parameter: its value under this policy's name in the site file's `params`, or else its default.",
        move |name: &str| -> Fallible<Dynamic> {
            let params = cx.params.borrow();
            let declared = || params.declared.keys().map(String::as_str);
            let value = params.declared.get(name).ok_or_else(|| undeclared_param(name, declared()))?;
            cx.trace_step(|| format!("the parameter {name} is {value:?}"));
            Ok(value.clone())
        },
    );
    let cx = context.clone();
    define(
        engine,
        "param(name: String, default: ?) -> ?",
        "The same for a parameter that is not declared, and so has no unit or meaning.",
        move |name: &str, default: Dynamic| {
            param(&cx, name, default)
                .inspect(|value| cx.trace_step(|| format!("the parameter {name} is {value:?}")))
        },
    );
    let cx = context.clone();
    define(
        engine,
        "finding(pattern: String, message: String)",
        "Raises a finding on the hook's entity. It stays one finding until a call no longer raises it. What the call read becomes its evidence.",
        move |at: NativeCallContext, pattern: &str, message: &str| {
            finding(&cx, &at, pattern, message, Dynamic::UNIT)
        },
    );
    let cx = context.clone();
    define(
        engine,
        "finding(pattern: String, message: String, amounts: ?)",
        "The same with its stranded watts, or with a map of any of these: `stranded` and `wasted` watts, the second also as a map with its range, like a proposal's gain; `hold`, such as `\"10m\"`, for which the pattern must last before the finding opens; a `severity` of `\"warning\"` or `\"critical\"`, which sends it to [`notify`](notify.md); a `remedy`; and a link to another finding, such as `[\"UTT\", rack]`, as `part_of` if that one's watts include these, or as `caused_by` if they add up. One that claims a feed's `room` adds the `margin` that it leaves of every limit, the watts that it has `held_back`, and the `least` stranded watts at which it opens.",
        move |at: NativeCallContext, pattern: &str, message: &str, amounts: Dynamic| {
            finding(&cx, &at, pattern, message, amounts)
        },
    );
    register_proposals(engine, context);
    register_formats(engine);
}

fn register_proposals(engine: &mut Engine, context: &Rc<Context>) {
    let cx = context.clone();
    define(
        engine,
        "propose_no_preference(rack_or_node: entity)",
        "Says that new jobs are as welcome there as anywhere. It replaces an earlier placement score.",
        move |target: Entity| propose(&cx, ActionKind::Placement, target, &NO_PREFERENCE.into(), None),
    );
    for (kind, parameters, meaning) in [
        (ActionKind::PowerCap, "node_or_gpu: entity, watts_per_gpu: ?", "Asks for a cap."),
        (ActionKind::SupplyTemp, "cooling_loop: entity, celsius: ?", "Asks for a supply temperature."),
        (ActionKind::Flow, "cooling_loop: entity, litres_per_minute: ?", "Asks for a flow."),
        (
            ActionKind::Placement,
            "rack_or_node: entity, score: ?",
            "Scores a place for new jobs from 0 to 1, higher preferred. 0.5 is no preference.",
        ),
    ] {
        let (cx, name) = (context.clone(), format!("propose_{}", kind.name()));
        define(engine, &format!("{name}({parameters})"), meaning, move |target: Entity, value: Dynamic| {
            propose(&cx, kind, target, &value, None)
        });
        if kind != ActionKind::PowerCap {
            let cx = context.clone();
            define(
                engine,
                &format!("{name}({parameters}, gain: ?)"),
                "The same, with the watts won if the target is met, from which the recommendation's gain is scaled. A map of `watts`, `low` and `high` gives them with their range, and `measured: true` says that it is no estimate.",
                move |target: Entity, value: Dynamic, gain: Dynamic| {
                    propose(&cx, kind, target, &value, Some(Gain::read(&gain, "the gain")?))
                },
            );
        }
    }
}

fn register_formats(engine: &mut Engine) {
    let mut format = |name: &str, example: f64, show: Box<dyn Fn(f64) -> String>| {
        let meaning = format!("A number as text: `{name}({example})` is `\"{}\"`.", show(example));
        define(engine, &format!("{name}(value: ?) -> String"), &meaning, move |value: Dynamic| {
            number(&value, "the value").map(&show)
        });
    };
    for (name, example, dimension) in [
        ("watts", 32_800.0, Dimension::Power),
        ("litres", 62.5, Dimension::Flow),
        ("celsius", 24.0, Dimension::Temperature),
        ("percent", 0.65, Dimension::Fraction),
        ("megahertz", 1980.0, Dimension::Frequency),
        ("duration", 600.0, Dimension::Duration),
    ] {
        format(name, example, Box::new(move |value| dimension.show(value)));
    }
    format("rounded", 2.46, Box::new(|value| ((value * 10.0).round() / 10.0).to_string()));
    format("kelvin", 3.0, Box::new(|value| Signal::ThermalMargin.show(value)));
    define(
        engine,
        "seconds(span: String) -> float",
        "A length of time such as `\"10m\"` as a number.",
        |span: &str| -> Fallible<f64> { Ok(span.parse::<Span>()?.as_seconds()) },
    );
}

pub(super) fn undeclared_param<'a>(name: &str, declared: impl Iterator<Item = &'a str>) -> String {
    let declared: Vec<_> = declared.collect();
    let fix =
        if declared.is_empty() { "add a `declare_param` at the top".into() } else { suggest(name, declared) };
    format!("the parameter `{name}` is not declared; {fix}")
}

pub(super) fn severity(text: &str) -> Result<unstrand_model::report::Severity, &'static str> {
    text.parse().map_err(|_| "`severity` is \"info\", \"warning\" or \"critical\"")
}

pub(super) fn unknown_finding_key(key: &str) -> String {
    format!("a finding has no `{key}`; {}", suggest(key, FINDING_KEYS))
}

/// Returns an error message if the action cannot be proposed for this kind of entity.
pub(super) fn wrong_target(kind: ActionKind, target: EntityKind) -> Option<String> {
    let takes = match kind {
        ActionKind::PowerCap => "a node or a GPU",
        ActionKind::Placement => "a rack or a node",
        ActionKind::SupplyTemp | ActionKind::Flow => "a cooling loop",
    };
    let is_right =
        kind.applies_to(target.entity(0)) || (kind, target) == (ActionKind::PowerCap, EntityKind::Node);
    (!is_right).then(|| format!("propose_{} takes {takes}, not a {}", kind.name(), target.name()))
}

/// Returns the site file's value, which must have the default's type, or else the default.
fn param(context: &Context, name: &str, default: Dynamic) -> Fallible<Dynamic> {
    let params = context.params.borrow();
    let Some(set) = params.site.get(name) else { return Ok(default) };
    Ok(read_like_default(name, set, &default)?)
}

fn finding(
    context: &Context,
    at: &NativeCallContext,
    pattern: &str,
    message: &str,
    amounts: Dynamic,
) -> Fallible<()> {
    if pattern.trim().is_empty() || pattern.len() > MAX_PATTERN_LENGTH {
        return Err(format!(
            "a finding's pattern is a name of 1 to {MAX_PATTERN_LENGTH} characters, such as \"PDS\""
        )
        .into());
    }
    let mut raised = RaisedFinding {
        pattern: printable(pattern),
        message: printable(message),
        stranded: None,
        wasted: None,
        held_back: None,
        margin: None,
        least: None,
        hold: Span::ZERO,
        severity: Default::default(),
        remedy: None,
        cause: None,
        line: at.call_position().line(),
    };
    let amounts =
        amounts.try_cast_result::<Map>().unwrap_or_else(|watts| Map::from([("stranded".into(), watts)]));
    for (key, value) in amounts.iter().filter(|(_, value)| !value.is_unit()) {
        match key.as_str() {
            "stranded" => raised.stranded = Some(number(value, "`stranded`")?),
            "wasted" => raised.wasted = Some(Gain::read(value, "`wasted`")?),
            "held_back" => raised.held_back = Some(number(value, "`held_back`")?.max(0.0)),
            "least" => raised.least = Some(number(value, "`least`")?),
            "margin" => {
                let share = Some(number(value, "`margin`")?).filter(|share| (0.0..1.0).contains(share));
                raised.margin = Some(share.ok_or("`margin` is a share of the limit; write 0.05 or 5%")?)
            }
            "hold" => raised.hold = value.to_string().parse()?,
            "severity" => raised.severity = severity(&value.to_string())?,
            "remedy" => raised.remedy = Some(printable(&value.to_string())),
            "part_of" | "caused_by" => raised.cause = Some(cause(context, value, key == "part_of")?),
            other => return Err(unknown_finding_key(other).into()),
        }
    }
    let verb = if raised.is_too_small() { "finds too little to raise" } else { "raises" };
    context.trace_step(|| format!("{verb} {}: {}", raised.pattern, raised.message));
    let raised_findings = &mut context.call.borrow_mut().raised_findings;
    raised_findings.retain(|earlier| earlier.pattern != raised.pattern);
    if raised_findings.len() == MAX_FINDINGS_PER_CALL {
        return Err(format!("one call may raise at most {MAX_FINDINGS_PER_CALL} findings").into());
    }
    raised_findings.push(raised);
    Ok(())
}

/// Parses a reference to another finding, written as `["UTT", rack]`.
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
    gain: Option<Gain>,
) -> Fallible<()> {
    let value = number(value, "the proposed value")?;
    if let Some(why) = wrong_target(kind, target.kind()) {
        return Err(why.into());
    }
    context.trace_step(|| {
        format!("proposes {} for {}", kind.show(value), context.state.borrow().name_of(target))
    });
    let proposals = &mut context.call.borrow_mut().proposals;
    let mut add = |target| proposals.push(Proposed { kind, target, value, gain, is_tuned: false });
    match (kind, target) {
        (ActionKind::PowerCap, Entity::Node(node)) => {
            context.state.constants().site()[node].gpus.iter().for_each(|&gpu| add(gpu.into()))
        }
        _ => add(target),
    }
    Ok(())
}
