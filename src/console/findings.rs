//! The open findings, by pattern.

use maud::{Markup, html};
use unstrand_model::report::Finding;

use super::parts::{empty, panel, table, text};
use super::{Drawn, Page, View, health};
use crate::insight::finding_state;
use crate::show::findings::{amounts, by_pattern, pattern_title};

const SHOWN_PER_PATTERN: usize = 6;

pub fn draw(page: &Page) -> Drawn {
    let (report, only) = (&page.snapshot.report, page.choice.get("pattern"));
    let show = page.choice.get("show").unwrap_or("open");
    let is_in = |show: &str, finding: &Finding| {
        if show == "open" { finding.silenced.is_none() } else { finding_state(finding) == show }
    };
    let chosen = || report.findings.iter().filter(|each| only.is_none_or(|pattern| each.pattern == pattern));
    let labels =
        [("open", "Open"), ("new", "New"), ("acknowledged", "Acknowledged"), ("silenced", "Silenced")].map(
            |(key, label)| (key, format!("{label} {}", chosen().filter(|each| is_in(key, each)).count())),
        );
    let mut groups = by_pattern(&report.findings);
    groups.values_mut().for_each(|group| group.retain(|each| is_in(show, each)));
    groups.retain(|pattern, group| !group.is_empty() && only.is_none_or(|only| only == *pattern));
    let body = html! {
        .heading {
            h1 { "Findings" }
            (page.switch("Show", "show", show, &labels.each_ref().map(|(key, label)| (*key, label.as_str()))))
            @if only.is_some() { p { a href=(page.with("pattern", "")) { "All patterns" } } }
            (health::abstentions_and_errors(page))
        }
        @if groups.is_empty() { (empty("There are none now, in what could be judged.")) }
        @for (pattern, group) in groups {
            (panel(pattern_title(pattern), if only.is_some() {
                let (shown, pager) = page.paged(&group);
                html! { (list(page, shown)) (pager) }
            } else {
                html! {
                    (list(page, &group[..group.len().min(SHOWN_PER_PATTERN)]))
                    @if group.len() > SHOWN_PER_PATTERN { p { a href=(page.with("pattern", pattern)) { "All " (group.len()) " of " (pattern) } } }
                }
            }))
        }
    };
    Ok(("Findings".into(), body))
}

pub fn list(page: &Page, findings: &[&Finding]) -> Markup {
    let row = |finding: &&Finding| {
        [
            html! { a href=(View::Finding.link(&[("id", &finding.id)])) { (finding.pattern) " on " (finding.entity) } },
            text(page.look.text(&finding.message)),
            text(amounts(finding)),
            page.ago(finding.since),
            html! { (finding_state(finding)) " " (unconfirmed(page, finding)) },
        ]
    };
    html! { .findings { (table(["Finding", "Seen", "Amount", "Opened", "State"], findings.iter().map(row), "None.")) } }
}

/// Marks a finding as stale. A finding stays open while its policy cannot judge, and its numbers are then
/// old.
pub fn unconfirmed(page: &Page, finding: &Finding) -> Markup {
    let last_run = page
        .snapshot
        .policies
        .iter()
        .find(|policy| policy.name == finding.policy)
        .and_then(|policy| policy.last_run);
    html! { @if last_run != Some(finding.confirmed) { span.stale { "stale, " (page.age(finding.confirmed)) } } }
}
