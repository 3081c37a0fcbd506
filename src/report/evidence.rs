//! Each finding with its evidence, and what could not be measured or judged.

use maud::{Markup, html};
use unstrand_controller::assessment::Assessment;
use unstrand_model::report::{Evidence, Finding, Report};

use super::table;
use crate::show::account::policy_error;
use crate::show::findings::{amounts, by_pattern, pattern_title};
use crate::show::indices::not_measured;
use crate::show::mismatches::grouped;
use crate::show::names;
use crate::show::room::set_aside_lines;

/// The number of findings shown for each pattern. The rest are collapsed, and so are not printed.
const SHOWN_PER_PATTERN: usize = 4;

pub fn findings(report: &Report) -> Markup {
    html! {
        section {
            h2 { "Findings" }
            @if report.findings.is_empty() { p { "There are none, in what could be judged." } }
            @for (pattern, group) in by_pattern(&report.findings) {
                h3 { (pattern_title(pattern)) }
                @for each in group.iter().take(SHOWN_PER_PATTERN) { (finding(each)) }
                @if group.len() > SHOWN_PER_PATTERN {
                    details {
                        summary { (group.len() - SHOWN_PER_PATTERN) " more" }
                        @for each in &group[SHOWN_PER_PATTERN..] { (finding(each)) }
                    }
                }
            }
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    let evidence: Vec<_> = finding.evidence.iter().map(reading).collect();
    html! {
        .finding {
            p { strong { (finding.entity) } " " (amounts(finding)) }
            p { "Seen: " (finding.message) "." }
            @if let Some(remedy) = &finding.remedy { p { "Remedy: " (remedy) "." } }
            @if !evidence.is_empty() { p.muted { "Evidence: " (evidence.join("; ")) } }
        }
    }
}

fn reading(evidence: &Evidence) -> String {
    format!("{} ({}) {}", evidence.signal, evidence.statistic, evidence.shown())
}

pub fn readings(assessment: &Assessment) -> Markup {
    let sections = [
        ("Set aside", set_aside_lines(&assessment.set_aside)),
        ("Check these readings", grouped(&assessment.report.mismatches)),
    ];
    html! {
        @for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            section { h2 { (title) } @for line in lines { p { (line) } } }
        }
    }
}

pub fn gaps(assessment: &Assessment) -> Markup {
    let (report, drawn) = (&assessment.report, &assessment.indices.charts);
    let figures =
        not_measured(&assessment.indices).into_iter().map(|(needs, figures)| [figures, needs.into()]);
    let patterns = report.abstained.iter().map(|gap| {
        [
            format!("{} on {}", gap.policy.to_uppercase(), names(&gap.entities)),
            format!("{}; {}", gap.needs, gap.why),
        ]
    });
    let charts = [
        (
            "Capacity over time",
            drawn.capacity.times.is_empty(),
            "site.it_power, or the power of every top feed",
        ),
        (
            "Used and allowed power",
            assessment.feeds.iter().all(|feed| feed.peak.or(feed.failover_peak).is_none()),
            "the feeds' power",
        ),
        (
            "Heat by rack",
            drawn.heat.is_none(),
            "the GPUs' temp, or the racks' inlet_temp, return_temp or power",
        ),
        (
            "Clock and temperature",
            drawn.clocks.is_empty(),
            "the GPUs' clock, temp and util, while some are busy",
        ),
    ];
    let charts =
        charts.into_iter().filter(|chart| chart.1).map(|(name, _, needs)| [name.into(), needs.into()]);
    let rows: Vec<_> = figures.chain(patterns).chain(charts).collect();
    html! {
        section {
            h2 { "What could not be measured" }
            @if rows.is_empty() { p { "Nothing: every figure had its inputs." } } @else { (table(["What", "It needs"], rows)) }
            @for failure in &report.policy_errors { p.caution { "A policy failed: " (policy_error(failure)) } }
        }
    }
}
