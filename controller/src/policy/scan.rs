//! Reads from a script's text which windows and parameters it will ask for, and where it declares what.
//!
//! A window must be filling before the call that first needs it, and that call may lie in a rare branch.
//! The scan may name too many windows, which costs only memory. One that it misses starts when first read.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use rhai::{Dynamic, Position};
use serde_json::Value;
use unstrand_model::entity::EntityKind;
use unstrand_model::pattern;
use unstrand_model::signal::Signal;
use unstrand_model::site::Param;
use unstrand_model::time::Span;

use super::call::Params;
use super::lint::SignalsRead;
use crate::state::WindowSpec;

static STATISTIC: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(\w*)\s*\.\s*(mean|min|max|stddev|quantile)\s*\(\s*(?:"([^"]*)")?"#));
/// Text that may be a window. `EVERY` and `hold` are lengths of time too, but no windows.
static SPAN: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(EVERY\s*=\s*|hold\s*:\s*)?"(\d[\w .]*)""#));
static PARAM: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\bparam\s*\(\s*(?:"([^"]*)"\s*[,)])?"#));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:\.\s*|\bon_)(\w+)"));

pub(super) fn windows(text: &str, params: &Params, read: &SignalsRead) -> BTreeSet<WindowSpec> {
    let words: BTreeSet<_> = WORD.captures_iter(text).map(|found| found.extract::<1>().1[0]).collect();
    let all_signals: Vec<_> = words.iter().filter_map(|word| Signal::named(word)).collect();
    let written = SPAN
        .captures_iter(text)
        .filter(|found| found.get(1).is_none())
        .filter_map(|found| Some(found.get(2)?.as_str()));
    let set = params
        .values()
        .filter_map(|param| if let Param::Text(text) = param { Some(text.as_str()) } else { None });
    let all_spans: BTreeSet<Span> = written.chain(set).filter_map(|text| text.parse().ok()).collect();
    // Nodes and GPUs are many, so they get windows only from a script that can reach them.
    let kinds = EntityKind::ALL.into_iter().filter(|kind| match kind {
        EntityKind::Gpu => words.contains("gpus"),
        EntityKind::Node => words.contains("node") || words.contains("nodes"),
        _ => true,
    });

    let mut windows = BTreeSet::new();
    for found in STATISTIC.captures_iter(text) {
        let signals = Signal::named(&found[1]).map_or(all_signals.clone(), |signal| vec![signal]);
        let spans =
            found.get(3).map_or(all_spans.clone(), |span| span.as_str().parse().into_iter().collect());
        let quantiles = &found[2] == "quantile";
        for (kind, signal) in kinds.clone().flat_map(|kind| signals.iter().map(move |&signal| (kind, signal)))
        {
            let is_read = read.contains(&(Some(kind), signal)) || read.contains(&(None, signal));
            if is_read && kind.signals().contains(&signal) && windows.len() < super::MAX_WINDOWS {
                windows.extend(spans.iter().map(|&span| WindowSpec { kind, signal, span, quantiles }));
            }
        }
    }
    windows
}

pub(super) fn param_names(text: &str) -> Option<Vec<&str>> {
    PARAM.captures_iter(text).map(|found| Some(found.get(1)?.as_str())).collect()
}

/// Each parameter whose default is written out, with that default.
pub(super) fn param_defaults(text: &str) -> impl Iterator<Item = (&str, Dynamic)> {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\bparam\s*\(\s*"([^"]*)"\s*,\s*("[^"]*"|[-\w.]+)\s*\)"#));
    let calls = CALL.captures_iter(text).map(|found| found.extract().1);
    calls.filter_map(|[name, default]| {
        let value = match serde_json::from_str(default).ok()? {
            Value::Bool(flag) => flag.into(),
            Value::Number(number) => number.as_f64()?.into(),
            Value::String(text) => text.into(),
            _ => return None,
        };
        Some((name, value))
    })
}

/// The names that it gives to variables, constants and parameters.
pub(super) fn variables(text: &str) -> impl Iterator<Item = &str> {
    static DECLARED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\b(?:(?:let|const|for)\s+(\w+)|fn\s+\w+\s*\(([^)]*))"));
    let lists = DECLARED.captures_iter(text).filter_map(|found| found.get(1).or(found.get(2)));
    lists.flat_map(|list| list.as_str().split(',')).map(str::trim).filter(|name| !name.is_empty())
}

/// Where `name` follows `keyword`, which Rhai does not keep for functions and constants.
pub(super) fn place_of(text: &str, keyword: &str, name: &str) -> Position {
    let declaration = format!("{keyword} {name}");
    let code = (1..=u16::MAX).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with("//"));
    let mut places = code.filter_map(|(number, line)| {
        let column = line[..line.find(&declaration)?].chars().count() + keyword.len() + 2;
        Some(Position::new(number, column.try_into().ok()?))
    });
    places.next().unwrap_or(Position::START)
}
