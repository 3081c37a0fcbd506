//! A policy's parameters, why it fired, and what an edit would have changed.

use serde_json::Value;
use unstrand_controller::policy::{DeclaredParam, Why};
use unstrand_model::problem::printable;
use unstrand_model::units::{Dimension, Watts};
use unstrand_store::replay::{Backtest, FindingChange, FindingChangeKind, RecommendationChange, When};

use super::account::{abstention, label, policy_error};
use super::{clock, count, names, section, wrapped};

const CHANGES_SHOWN: usize = 20;

pub fn params(params: &[DeclaredParam]) -> String {
    if params.is_empty() {
        return "No policy declares a parameter.\n".into();
    }
    let describe = |param: &DeclaredParam| {
        let default = match &param.default {
            Value::Number(number) => number.as_f64().unwrap_or(f64::NAN).to_string(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        printable(&format!("{} = {default} ({}): {}", param.name, param.unit, param.meaning))
    };
    let policies = params.chunk_by(|a, b| a.policy == b.policy);
    let text: String =
        policies.map(|own| section(&printable(&own[0].policy), own.iter().map(describe))).collect();
    text.trim_start().into()
}

pub fn why(why: &Why) -> String {
    let mut text = wrapped(
        "",
        "",
        &printable(&format!("{} ({}) on {}: {}", why.policy, why.policy_version, why.entity, why.summary)),
    );
    for step in &why.steps {
        text += &format!("{:>6} | {}\n", step.line, step.source);
        text.extend(step.notes.iter().map(|note| format!("       |   = {}\n", printable(note))));
    }
    text
}

pub fn backtest(result: &Backtest) -> String {
    let [start, end] = [result.start, result.end].map(|time| time.map(clock).unwrap_or_default());
    let check = match (result.checked_ticks, result.checked_ticks - result.reproduced_ticks) {
        (0, _) => "It does not reach back to the daemon's start, so both replays begin without what the daemon had learnt.".into(),
        (checked, 0) => format!("As it ran, the replay decides as the daemon did in {checked} of {checked} ticks that can be checked."),
        (checked, off) => format!("As it ran, the replay differs from the daemon in {off} of {checked} ticks. Another version of unstrand may have recorded them."),
    };
    let changed: Vec<_> =
        result.policies.iter().map(|each| format!("{} ({})", printable(&each.policy), each.change)).collect();
    let changed = if changed.is_empty() {
        "The policies are those that ran last.".into()
    } else {
        format!("Changed: {}.", changed.join(", "))
    };
    let verdict = match (result.differing_ticks, result.findings.len() + result.recommendations.len()) {
        (0, _) => "\nNothing would have differed.\n",
        (_, 0) => "\nOnly the findings' words, or amounts by less than 1%, would have differed.\n",
        _ => "",
    };
    [
        wrapped(
            "",
            "",
            &format!("{} from {start} to {end} UTC. {check}", count(result.ticks as usize, "tick", "ticks")),
        ),
        wrapped("", "", &changed),
        verdict.into(),
        section(
            "Findings (+ only with the edit, - only as it ran, ~ another amount)",
            some(&result.findings, finding),
        ),
        section("Recommendations, as they last differed", some(&result.recommendations, recommendation)),
        section("Not judged at the end", result.abstained.iter().map(abstention)),
        section("Policies that failed", result.policy_errors.iter().map(policy_error)),
    ]
    .concat()
}

fn some<T>(all: &[T], line: fn(&T) -> String) -> impl Iterator<Item = String> {
    let more = (all.len() > CHANGES_SHOWN)
        .then(|| format!("and {} more, which --json lists", all.len() - CHANGES_SHOWN));
    all.iter().take(CHANGES_SHOWN).map(line).chain(more)
}

fn during(When { first, last, seconds }: When) -> String {
    format!("for {} between {} and {}", Dimension::Duration.show(seconds), clock(first), clock(last))
}

fn finding(change: &FindingChange) -> String {
    let [recorded, edited] =
        [change.recorded_watts, change.edited_watts].map(|watts| watts.map(|watts| Watts(watts).to_string()));
    let (sign, amount) = match change.change {
        FindingChangeKind::Added => ('+', edited),
        FindingChangeKind::Dropped => ('-', recorded),
        FindingChangeKind::Resized => {
            ('~', Some([recorded, edited].map(|amount| amount.unwrap_or("none".into())).join(" -> ")))
        }
    };
    let amount = amount.map(|amount| format!(", {amount}")).unwrap_or_default();
    format!(
        "{sign} {} on {}{amount}, {}: {}",
        change.pattern,
        change.entity,
        during(change.when),
        change.message
    )
}

fn recommendation(change: &RecommendationChange) -> String {
    let [recorded, edited] = [change.recorded, change.edited]
        .map(|value| value.map_or("none".into(), |value| change.kind.show(value)));
    format!(
        "{} of {}: {edited} instead of {recorded}, {}",
        label(change.kind),
        names(&change.targets),
        during(change.when)
    )
}
