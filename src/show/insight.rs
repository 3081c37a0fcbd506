//! The daemon's status, its findings, and one finding in full.

use indexmap::IndexMap;
use unstrand_controller::dispatch::{GainTotal, Gains};
use unstrand_controller::policy::{PolicyStatus, is_shadow};
use unstrand_model::problem::printable;
use unstrand_model::report::{Abstention, Finding, Mark};
use unstrand_model::units::Watts;

use super::account::{abstention, policy_error};
use super::decisions::{decisions, status_label};
use super::findings::{amounts, by_pattern, heading};
use super::{DETAIL, clock, control, count, section, table, wrapped};
use crate::insight::{Explanation, Status, finding_state};

pub fn status(status: &Status) -> String {
    let counts = |counts: &IndexMap<String, usize>| {
        let parts = counts
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, count)| format!("{count} {}", status_label(name)));
        parts.reduce(|all, next| format!("{all}, {next}")).unwrap_or("none".into())
    };
    let stranded =
        status.stranded_watts.map(|watts| format!("; {} stranded", Watts(watts))).unwrap_or_default();
    let up = status.sources.iter().filter(|source| source.up).count();
    let figures = [
        ("last tick", status.last_tick.map_or("none yet".into(), |time| format!("{} UTC", clock(time)))),
        ("sources", format!("{up} of {} up", status.sources.len())),
        ("points", counts(&status.points)),
        ("findings", format!("{}{stranded}", counts(&status.findings))),
        ("recommendations", counts(&status.recommendations)),
    ];
    let down = status
        .sources
        .iter()
        .filter_map(|source| Some(format!("{}: {}", source.id, source.problem.as_ref()?)));
    let policy = |policy: &PolicyStatus| {
        let counts =
            [policy.judged, policy.found, policy.abstained, policy.failed].map(|count| count.to_string());
        [&[printable(&policy.name), policy.version.as_deref().unwrap_or("none runs").into()], &counts[..]]
            .concat()
    };
    [
        format!(
            "{}, site file {}. {}\n",
            status.site,
            status.site_version.as_deref().unwrap_or_default(),
            control::status(&status.control)
        ),
        figures.iter().map(|(name, text)| format!("  {name:<17}{text}\n")).collect(),
        section("Recovered", gains(&status.gains).map(|(what, total)| format!("{what}: {}", gain(total)))),
        section("Sources that are down", down),
        section(
            "Doubted readings, on which nothing is loosened",
            super::mismatches::grouped(&status.mismatches),
        ),
        format!(
            "\n{}",
            table(
                ["policy", "version", "judges", "finds on", "abstains on", "fails on"],
                status.policies.iter().map(policy)
            )
        ),
        section("Policies that failed", status.policy_errors.iter().map(policy_error)),
    ]
    .concat()
}

pub fn gains(gains: &Gains) -> impl Iterator<Item = (&'static str, GainTotal)> {
    let both = [("Power for computing", gains.computing), ("Cooling power saved", gains.cooling)];
    both.into_iter().filter_map(|(what, total)| Some((what, total?)))
}

fn gain(total: GainTotal) -> String {
    let measured =
        total.measured_watts.map_or("not measured".into(), |watts| format!("{} measured", Watts(watts)));
    let expected =
        total.expected_watts.map_or("no estimate".into(), |watts| format!("{} expected", Watts(watts)));
    format!("{measured}, {expected}")
}

pub fn findings(findings: &[Finding], silenced: usize, abstained: &[Abstention]) -> String {
    let row = |finding: &Finding| {
        let state = if is_shadow(&finding.policy) { "shadow" } else { finding_state(finding) };
        [
            finding.id.clone(),
            finding.pattern.clone(),
            finding.entity.clone(),
            state.into(),
            clock(finding.since),
            Some(amounts(finding))
                .filter(|_| finding.stranded_watts.or(finding.wasted_watts).is_some())
                .unwrap_or(finding.message.clone()),
        ]
    };
    let rows = by_pattern(findings).into_values().flatten().map(row);
    [
        match findings {
            [] => "No findings in what could be judged.\n".into(),
            _ => table(["id", "pattern", "on", "state", "since (UTC)", "amount, or what is seen"], rows),
        },
        if silenced > 0 {
            format!("{} silenced; --all lists them.\n", count(silenced, "more is", "more are"))
        } else {
            String::new()
        },
        section("Not judged", abstained.iter().map(abstention)),
    ]
    .concat()
}

pub fn marks(finding: &Finding) -> impl Iterator<Item = String> {
    let both = [("Acknowledged", &finding.acknowledged), ("Silenced", &finding.silenced)];
    both.into_iter().filter_map(|(what, its)| Some(mark(what, its.as_ref()?)))
}

pub fn mark(what: &str, Mark { by, note, until, .. }: &Mark) -> String {
    let until = until.map(|until| format!(" until {} UTC", clock(until))).unwrap_or_default();
    format!("{what} by {by}{until}{}{note}", if note.is_empty() { "" } else { ": " })
}

pub fn explanation(Explanation { finding, lines, recommendations }: &Explanation) -> String {
    let facts = [finding.message.clone()]
        .into_iter()
        .chain(finding.remedy.iter().map(|remedy| format!("remedy: {remedy}")));
    let times =
        format!("open since {}, and last seen at {} UTC", clock(finding.since), clock(finding.confirmed));
    let [policy, site] = [&finding.policy_version, &finding.site_version]
        .map(|version| version.as_deref().unwrap_or("unknown"));
    let mut text = wrapped("", DETAIL, &heading(finding));
    text.extend(facts.chain([times]).chain(marks(finding)).map(|fact| wrapped("  ", DETAIL, &fact)));
    text += &section("Evidence", finding.evidence.iter().map(|read| read.describe()));
    text += &format!(
        "\nRaised by {}.rhai, version {policy}, with site file {site}\n",
        printable(&finding.policy)
    );
    for (index, each) in lines.iter().enumerate() {
        if index > 0 && lines[index - 1].line + 1 < each.line {
            text += "   ...\n";
        }
        let marker = if finding.line == Some(each.line) { '>' } else { ' ' };
        text += &format!("{marker}{:>5} | {}\n", each.line, printable(&each.source));
    }
    let advice = decisions(recommendations);
    let advice = advice.iter().map(|each| {
        format!("{}: {}; {} ({})", each.title(), each.change(), each.gain(), status_label(each.first.status))
    });
    text + section("Recommended", advice).as_str()
}
