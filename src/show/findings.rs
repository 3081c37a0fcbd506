//! Findings in words, for the terminal, the console and the report alike.

use indexmap::IndexMap;
use unstrand_model::entity::EntityKind;
use unstrand_model::report::{Finding, Severity};
use unstrand_model::units::{Dimension, Watts};

use super::{DETAIL, wrapped};

const SHOWN_PER_PATTERN: usize = 4;

/// A pattern's code, followed by its full name if the pattern is built in.
pub fn pattern_title(pattern: &str) -> String {
    pattern_name(pattern).map_or(pattern.into(), |name| format!("{pattern}: {name}"))
}

fn pattern_name(pattern: &str) -> Option<&'static str> {
    Some(match pattern {
        "STH" => "Static thermal headroom",
        "PDS" => "Power distribution stranding",
        "LCFM" => "Liquid cooling flow mismatch",
        "UTT" => "Unbalanced thermal throttling",
        "UIB" => "Underused interconnect",
        "PCB" => "Power cap buffering",
        "NATS" => "Non-aware thermal scheduling",
        "BSI" => "Barrier synchronisation idle",
        "OPJA" => "Over-provisioned job allocation",
        _ => return None,
    })
}

/// Groups findings by pattern. The most severe come first, and then the largest by stranded and by wasted power.
pub fn by_pattern(findings: &[Finding]) -> IndexMap<&str, Vec<&Finding>> {
    let size =
        |each: &Finding| (each.severity, each.mean_stranded_watts.or(each.stranded_watts), each.wasted_watts);
    let mut sorted: Vec<_> = findings.iter().collect();
    sorted.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    sorted.into_iter().for_each(|each| groups.entry(each.pattern.as_str()).or_default().push(each));
    groups
}

pub fn amounts(finding: &Finding) -> String {
    let at_most = if finding.upper_bound { "at most " } else { "" };
    let stranded = finding.stranded_watts.map(|watts| match finding.mean_stranded_watts {
        Some(mean) if finding.is_on(EntityKind::Feed) => {
            format!("{at_most}{} stranded throughout, {} on average", Watts(watts), Watts(mean))
        }
        Some(mean) => format!("{at_most}{} stranded on average", Watts(mean)),
        None => format!("{} stranded", Watts(watts)),
    });
    let held_back = finding
        .held_back_watts
        .filter(|&watts| watts >= 0.5)
        .map(|watts| format!("{} more held back for GPUs", Watts(watts)));
    let range = finding.wasted_range.map(|range| format!(" ({range})")).unwrap_or_default();
    let wasted = finding.wasted_watts.map(|watts| format!("{} wasted{range}", Watts(watts)));
    let show = |share: f64| if share < 0.005 { "under 1%".into() } else { Dimension::Fraction.show(share) };
    let seen = finding
        .share_of_period
        .filter(|&share| share < 0.995)
        .map(|share| format!("seen {} of the time", show(share)));
    let judged = (finding.share_judged.filter(|&share| share < 0.95 && !finding.is_on(EntityKind::Job)))
        .map(|share| format!("judged for only {} of the period", show(share)));
    let link = finding.cause.as_ref().map(|cause| {
        let relation = match cause.includes_this {
            true if finding.counted_watts >= Some(1.0) => "partly within",
            true => "counted within",
            false => "follows from",
        };
        format!("{relation} {} on {}", cause.pattern, cause.entity)
    });
    let severity = (finding.severity > Severity::Info).then(|| finding.severity.to_string());
    [severity, stranded, held_back, wasted, seen, judged, link]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}

pub(super) fn heading(finding: &Finding) -> String {
    let heading = format!("{} on {}: {}", finding.pattern, finding.entity, amounts(finding));
    heading.trim_end_matches([':', ' ']).into()
}

pub fn findings(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "\nNo findings in what could be judged.\n".into();
    }
    let mut text = String::from("\nWhat is stranded\n");
    for (pattern, group) in by_pattern(findings) {
        for finding in group.iter().take(SHOWN_PER_PATTERN) {
            text += &wrapped("  ", DETAIL, &heading(finding));
            text += &wrapped(DETAIL, DETAIL, &finding.message);
            text.extend(
                finding.remedy.iter().map(|remedy| wrapped(DETAIL, DETAIL, &format!("remedy: {remedy}"))),
            );
        }
        if group.len() > SHOWN_PER_PATTERN {
            text += &format!(
                "  {pattern} on {} more, which the JSON and the report list\n",
                group.len() - SHOWN_PER_PATTERN
            );
        }
    }
    text
}
