//! Generates the policy API reference and the editor definitions from the Rhai engine's metadata.

use rhai::FuncInfo;
use unstrand_model::entity::EntityKind;
use unstrand_model::signal::{Signal, roll_ups};
use unstrand_model::units::Dimension;

use super::Policies;
use super::api::GETTER;
use super::script::HOOKS;
use super::shapes::{self, Shape};

const OPENING: &str = "# Policy API

`unstrand policy reference` prints this page from the engine. [Policies](policies.md) says how to use it. Rhai's
[standard functions](https://rhai.rs/book/ref/) are there too, and `print` writes to the log.
";

/// The API definitions, in the `.d.rhai` format of Rhai's language server.
pub fn definitions() -> String {
    Policies::blank().engine.definitions().with_headers(true).include_standard_packages(false).single_file()
}

/// The API reference, in Markdown.
pub fn reference() -> String {
    let mut described = Policies::blank().engine.collect_fn_metadata(None, describe, false);
    described.sort_by_key(|(.., call, _)| (call.split('(').next().map(str::to_owned), call.len()));
    let of = |receivers: &[&str]| {
        let chosen = described.iter().filter(|(receiver, ..)| receivers.contains(&receiver.as_str()));
        chosen.map(|(_, call, meaning)| format!("| `{call}` | {meaning} |\n")).collect::<String>()
    };
    let mut text = format!(
        "{OPENING}\n## Functions\n\n| call | meaning |\n|---|---|\n{}",
        of(&["", "entity", "limits", "range"])
    );
    text += &format!("\n## Reading a signal\n\n| expression | meaning |\n|---|---|\n{}", of(&["signal"]));
    let roll_ups = roll_ups::ALL.map(|each| each.signal);
    text += "\n## Every entity\n\n";
    text += &rows(shapes::attributes(EntityKind::Gpu).filter(is_common), &[]);
    text += "\nEvery entity but a GPU has these roll-ups of the GPUs under it. In a sum, a silent GPU counts as the average one.\n\n";
    text += &rows(std::iter::empty(), &roll_ups);
    for kind in EntityKind::ALL {
        let hook = HOOKS.iter().find(|hook| hook.1 == kind);
        let hook = hook.map_or("It has no hook; reach it through `gpus`.".into(), |hook| {
            format!("Its hook is `{}`.", hook.0)
        });
        let ranges: Vec<_> =
            shapes::range_names(kind).iter().map(|name| format!("`.limits.{name}`")).collect();
        let ranges = Some(ranges.join(", ")).filter(|all| !all.is_empty());
        let ranges = ranges.map(|all| format!(" Ranges, each with `.min`, `.max` and `.safe`: {all}."));
        let signals: Vec<_> =
            kind.built_in_signals().iter().copied().filter(|each| !roll_ups.contains(each)).collect();
        let title = kind.name()[..1].to_uppercase() + &kind.name()[1..];
        text += &format!("\n## {title}\n\n{hook}{}\n\n", ranges.unwrap_or_default());
        text += &rows(shapes::attributes(kind).filter(|each| !is_common(each)), &signals);
    }
    text
}

fn is_common(attribute: &shapes::Attribute) -> bool {
    EntityKind::ALL.into_iter().all(|kind| shapes::attributes(kind).any(|its| its == *attribute))
}

/// Returns a function's receiver type, call syntax and description. Entity properties are skipped, because
/// they have their own tables.
fn describe(FuncInfo { metadata, .. }: FuncInfo) -> Option<(String, String, String)> {
    let meaning = metadata.comments.first()?.trim_start_matches("/// ").to_owned();
    let parameters: Vec<_> = metadata.params_info.iter().filter_map(|each| each.split_once(": ")).collect();
    let names = |from: usize| parameters[from..].iter().map(|each| each.0).collect::<Vec<_>>().join(", ");
    // A method's first parameter is named after its type.
    let receiver = parameters.first().filter(|(name, kind)| name == kind).map_or("", |first| first.0);
    let call = match (metadata.name.strip_prefix(GETTER), receiver) {
        (Some(_), "entity") => return None,
        (Some(property), _) => format!("{receiver}.{property}"),
        (None, "") => format!("{}({})", metadata.name, names(0)),
        (None, _) => format!("{receiver}.{}({})", metadata.name, names(1)),
    };
    Some((receiver.into(), call, meaning))
}

fn rows(attributes: impl Iterator<Item = shapes::Attribute>, signals: &[Signal]) -> String {
    let values = attributes.map(|(name, shape, meaning)| {
        let gives = match shape {
            Shape::One(kind) => kind.name().into(),
            Shape::Many(kind) => format!("list of {}s", kind.name()),
            Shape::Plain(name) => name.to_lowercase(),
            Shape::Labels => "map".into(),
            Shape::RedundantSet => "redundant set".into(),
            _ => String::new(),
        };
        (name, gives, meaning)
    });
    let signals = signals.iter().map(|&signal| {
        let unit = match signal.dimension() {
            _ if signal == Signal::ThermalMargin => ", K".into(),
            Dimension::Count => String::new(),
            Dimension::Fraction => ", 0 to 1".into(),
            dimension => format!(", {}", dimension.symbol()),
        };
        (
            signal.name(),
            format!("{}signal{unit}", if signal.is_derived() { "derived " } else { "" }),
            signal.meaning(),
        )
    });
    let rows =
        values.chain(signals).map(|(name, gives, meaning)| format!("| `.{name}` | {gives} | {meaning} |\n"));
    format!("| name | gives | meaning |\n|---|---|---|\n{}", rows.collect::<String>())
}
