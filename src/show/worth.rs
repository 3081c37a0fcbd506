//! What could be won back and what that is worth, in words.

use unstrand_controller::assessment::{Action, Assessment, Peaks, Stranded, Wasted};
use unstrand_controller::entity::EntityKind;
use unstrand_controller::units::{Dimension, Watts};

use super::numbers::{about, money, percent};
use super::{names, section};

pub fn worth(assessment: &Assessment) -> String {
    let recoverable = &assessment.recoverable;
    let currency = recoverable.currency.as_deref();
    let totals = [
        recoverable.stranded.filter(|each| each.watts > 0.0).map(|each| stranded(each, currency)),
        recoverable.wasted.filter(|each| each.watts > 0.0).map(|each| wasted(each, currency)),
        peaks(assessment.peaks).filter(|_| recoverable.stranded.is_some_and(|stranded| stranded.upper_bound)),
        thin_coverage(assessment),
    ];
    let actions = best_actions(&recoverable.actions).enumerate().map(|(place, action)| {
        format!("{}. {} ({}). {}", place + 1, title(action), place_of(action), gain(action, currency))
    });
    [section("What can be won back", totals.into_iter().flatten()), section("The best actions", actions)]
        .concat()
}

/// Up to three. One whose watts another has counted, or that no limit lets happen, wins nothing.
pub fn best_actions(actions: &[Action]) -> impl Iterator<Item = &Action> {
    let wins = |action: &&Action| {
        let watts = [action.stranded.map(|each| each.watts), action.wasted.map(|each| each.watts)];
        watts == [None, None] || watts.iter().any(|&watts| watts >= Some(0.5))
    };
    actions.iter().filter(wins).take(3)
}

pub fn title(action: &Action) -> String {
    action.remedy.clone().unwrap_or_else(|| format!("Look into {}", action.pattern))
}

pub fn place_of(action: &Action) -> String {
    format!("{} on {}", action.pattern, names(&action.entities))
}

pub fn gain(action: &Action, currency: Option<&str>) -> String {
    let parts = [
        action.stranded.map(|each| stranded(each, currency)),
        action.wasted.map(|each| wasted(each, currency)),
    ];
    let text = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    if text.is_empty() { "The gain is not measured.".into() } else { text }
}

fn stranded(stranded: Stranded, currency: Option<&str>) -> String {
    let at_most = if stranded.upper_bound { "at most " } else { "" };
    let parts = [
        Some(format!("Stranded: {at_most}{}", Watts(stranded.watts))),
        stranded.share.map(|share| format!("{} of the contracted power", percent(share))),
        stranded.gpus.map(|gpus| format!("or {} GPUs", about(gpus))),
        prices(stranded, currency).map(|prices| format!("worth {prices}")),
    ];
    sentence(parts)
}

fn prices(stranded: Stranded, currency: Option<&str>) -> Option<String> {
    let prices = [(stranded.as_gpus_per_year, "as GPU-hours"), (stranded.as_power_per_year, "as power")];
    let priced = prices
        .into_iter()
        .filter_map(|(amount, basis)| Some(format!("{} a year {basis}", money(amount?, currency))));
    priced.reduce(|first, second| format!("{first} or {second}"))
}

fn wasted(wasted: Wasted, currency: Option<&str>) -> String {
    sentence([
        Some(format!("Wasted: {}", Watts(wasted.watts))),
        Some(yearly_waste(wasted)),
        wasted.cost_per_year.map(|cost| format!("which cost {}", money(cost, currency))),
    ])
}

pub fn yearly_waste(wasted: Wasted) -> String {
    let water =
        wasted.water_litres_per_year.map(|litres| format!(" and {} m³ of water", about(litres / 1000.0)));
    format!("{} kWh{} a year", about(wasted.kwh_per_year), water.unwrap_or_default())
}

pub fn peaks(peaks: Peaks) -> Option<String> {
    let interval = Dimension::Duration.show(peaks.interval_seconds.filter(|_| peaks.upper_bound)?);
    Some(format!(
        "The power readings are {interval} apart and most likely averages. The true peaks are higher, so this headroom is an upper bound."
    ))
}

/// Where some of what can be won back rests on a small part of the period.
pub fn thin_coverage(assessment: &Assessment) -> Option<String> {
    let counted =
        assessment.report.findings.iter().filter(|each| {
            !each.is_on(EntityKind::Job) && each.counted_watts.or(each.wasted_watts) > Some(0.0)
        });
    let judged = counted.filter_map(|each| Some((each, each.share_judged.filter(|&share| share < 0.8)?)));
    let (finding, share) = judged.min_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(format!(
        "{} on {} could be judged for only {} of the period. Nothing is known of the rest.",
        finding.pattern,
        finding.entity,
        percent(share)
    ))
}

fn sentence(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ") + "."
}
