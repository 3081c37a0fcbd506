//! What could be won back and what that is worth, in words.

use unstrand_controller::assessment::{Action, Assessment, Peaks, Recoverable, Stranded, Wasted};
use unstrand_model::entity::EntityKind;
use unstrand_model::units::{Dimension, Watts};

use super::numbers::{about, money, percent};
use super::{count, names, section};

pub fn worth(assessment: &Assessment) -> String {
    let recoverable = &assessment.recoverable;
    let currency = recoverable.currency.as_deref();
    let totals = [
        recoverable.stranded.filter(|each| each.watts > 0.0).map(|each| stranded(each, currency)),
        nothing_stranded(assessment),
        held_back_for_gpus(recoverable),
        recoverable.wasted.filter(|each| each.watts > 0.0).map(|each| wasted(each, currency)),
        held_back_in_cooling(recoverable),
        yearly_basis(recoverable),
        peaks(assessment.peaks).filter(|_| recoverable.stranded.is_some_and(|stranded| stranded.upper_bound)),
        thin_coverage(assessment),
        doubts(assessment),
    ];
    let actions = best_actions(&recoverable.actions).enumerate().map(|(place, action)| {
        format!("{}. {} ({}). {}", place + 1, title(action), place_of(action), gain(action, currency))
    });
    [section("What can be won back", totals.into_iter().flatten()), section("The best actions", actions)]
        .concat()
}

/// A note for the case that some findings show stranded power, but the recoverable total is zero.
fn nothing_stranded(assessment: &Assessment) -> Option<String> {
    assessment.recoverable.stranded.filter(|each| each.watts <= 0.0)?;
    let has_findings = assessment.report.findings.iter().any(|each| each.stranded_watts.is_some());
    has_findings.then(|| "Stranded: nothing. No power was spare throughout the period.".into())
}

pub fn held_back_for_gpus(recoverable: &Recoverable) -> Option<String> {
    let watts = Watts(recoverable.stranded.map(|each| each.held_back_watts).filter(|&watts| watts >= 0.5)?);
    Some(format!(
        "Held back: {watts} more were unused, but are left to installed GPUs that were idle, throttled or below their caps."
    ))
}

pub fn held_back_in_cooling(recoverable: &Recoverable) -> Option<String> {
    let wasted = recoverable.wasted.filter(|each| each.held_back_watts >= 0.5_f64.max(0.05 * each.watts))?;
    let why = match &recoverable.cooling_held_by[..] {
        [] => "the safety checks allowed no change that would save it".into(),
        reasons => format!("the changes are held by {}", reasons[..reasons.len().min(3)].join("; and by ")),
    };
    Some(format!("Not counted: {} of waste in the cooling, since {why}.", Watts(wasted.held_back_watts)))
}

/// A note on how yearly amounts of money were extrapolated, if there are any.
pub fn yearly_basis(recoverable: &Recoverable) -> Option<String> {
    let amounts = [
        recoverable.stranded.and_then(|each| each.per_year()),
        recoverable.wasted.and_then(|each| each.cost_per_year),
    ];
    let period = match recoverable.period_hours {
        hours if hours >= 48.0 => format!("{:.0} days", hours / 24.0),
        hours => Dimension::Duration.show(hours * 3600.0),
    };
    amounts.into_iter().flatten().any(|amount| amount > 0.0).then(|| {
        format!("Money for a year is scaled up from these {period}, and takes all of this to be won back and used. For stranded power it is an upper bound.")
    })
}

pub fn doubts(assessment: &Assessment) -> Option<String> {
    let number = Some(assessment.report.mismatches.len()).filter(|&number| number > 0)?;
    let subject = count(
        number,
        "reading disagrees with others or with its limit",
        "readings disagree with others or with their limits",
    );
    Some(format!("{subject}; see \"Check these readings\" below."))
}

/// The best actions, up to three. An action is skipped if it gains nothing, because another action already
/// counts its watts or because the limits do not allow it.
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
        prices(stranded, currency).map(|prices| format!("worth at most {prices}")),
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
        Some(format!(
            "Wasted: {}{}",
            Watts(wasted.watts),
            wasted.range.map(|range| format!(" ({range})")).unwrap_or_default()
        )),
        Some(yearly_waste(wasted)),
        wasted.cost_per_year.map(|cost| format!("which cost about {}", money(cost, currency))),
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

/// A warning if a finding that counts toward the totals could be judged for less than 80% of the period.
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
