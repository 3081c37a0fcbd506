//! The controller's report in words: what is stranded, what to do, and what could not be judged.

use indexmap::IndexMap;
use unstrand_model::report::{Abstention, MeterMismatch, PolicyError, Recommendation, Report};
use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use super::findings::findings;
use super::{DETAIL, names, section, wrapped};

pub fn account(report: &Report) -> String {
    let shortfalls = report.shortfalls.iter().map(|short| {
        let lost = short.lost.as_ref().map(|lost| format!(" with {lost} lost")).unwrap_or_default();
        format!("{}: {} over its limit{lost}, in the worst case", short.feed, Watts(short.watts))
    });
    let held = report
        .held
        .iter()
        .map(|held| format!("{} of {}: held by {}", label(held.kind), names(&held.targets), held.by));
    [
        findings(&report.findings),
        recommendations(&report.recommendations),
        section("Even the lowest caps do not fit", shortfalls),
        section("Wanted, but not recommended", held),
        section("Not judged", report.abstained.iter().map(abstention)),
        section("Policies that failed", report.policy_errors.iter().map(policy_error)),
        mismatches(&report.mismatches),
    ]
    .concat()
}

pub fn mismatches(all: &[MeterMismatch]) -> String {
    section("Check these readings", super::mismatches::grouped(all))
}

pub fn abstention(gap: &Abstention) -> String {
    format!("{} on {}: needs {}; {}", gap.policy, names(&gap.entities), gap.needs, gap.why)
}

pub fn policy_error(failure: &PolicyError) -> String {
    let outcome = match &failure.entities[..] {
        [] if failure.last_good_version_runs => "its last good version still runs".into(),
        [] => "the policy does not run".into(),
        entities => format!("on {}", names(entities)),
    };
    format!("{} ({outcome})", failure.error.one_line())
}

/// Recommendations that differ only in their target are shown as one.
fn recommendations(all: &[Recommendation]) -> String {
    let mut groups: IndexMap<_, Vec<&Recommendation>> = IndexMap::new();
    for each in all {
        groups.entry((each.kind, change(each), &each.reason, &each.gain)).or_default().push(each);
    }
    let mut text = String::from(if groups.is_empty() { "" } else { "\nWhat to do\n" });
    for ((kind, change, reason, gain), members) in groups {
        let targets: Vec<_> = members.iter().map(|member| &member.target).collect();
        let total: Option<f64> = members.iter().map(|member| member.gain_watts).sum();
        let in_all = total
            .filter(|_| members.len() > 1)
            .map(|watts| format!(" each, {} in all", Watts(watts.abs())))
            .unwrap_or_default();
        text += &format!("  {} of {}: {change}\n", label(kind), names(&targets));
        text += &wrapped(&format!("{DETAIL}gain: "), &format!("{DETAIL}      "), &format!("{gain}{in_all}"));
        text += &wrapped(&format!("{DETAIL}why:  "), &format!("{DETAIL}      "), reason);
    }
    text
}

pub fn change(recommendation: &Recommendation) -> String {
    let Recommendation { kind, from, to, .. } = *recommendation;
    match kind.setpoint().map(|signal| signal.dimension()) {
        Some(dimension) => format!(
            "{} -> {}",
            from.map_or("unknown".into(), |from| dimension.show(from)),
            dimension.show(to)
        ),
        None => {
            let advice = if from.is_some_and(|from| to < from) {
                "steer new jobs away"
            } else {
                "prefer it for new jobs"
            };
            format!("{advice} (score {:.2} -> {to:.2})", from.unwrap_or(to))
        }
    }
}

pub fn label(kind: ActionKind) -> &'static str {
    match kind {
        ActionKind::PowerCap => "power cap",
        ActionKind::SupplyTemp => "supply temperature",
        ActionKind::Flow => "flow",
        ActionKind::Placement => "placement",
    }
}
