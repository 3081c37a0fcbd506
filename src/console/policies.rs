//! The running policies: their text, why they fire, and what a shadow policy would change.

use maud::{Markup, html};
use unstrand_controller::policy::{PolicyStatus, Shadow};

use super::parts::{alarm, empty, panel, table, text, warning};
use super::values::none;
use super::{Drawn, Page, ROWS, View, findings, health};
use crate::show::account::label;

pub fn list(page: &Page) -> Drawn {
    let row = |policy: &PolicyStatus| {
        let is_refused = page
            .snapshot
            .policy_errors()
            .any(|failure| failure.policy == policy.name && failure.entities.is_empty());
        [
            html! { a href=(View::Policy.link(&[("name", &policy.name)])) { (policy.name) } },
            policy.version.as_ref().map_or_else(none, |version| html! { code { (version) } }),
            policy.last_run.map_or_else(none, |time| page.ago(time)),
            text(policy.judged),
            text(policy.found),
            if policy.abstained > 0 { warning(policy.abstained) } else { text(0) },
            if policy.failed > 0 { alarm(policy.failed) } else { text(0) },
            html! {
                @if is_refused { (alarm("its file is refused")) " " }
                @if let Some(shadow) = &policy.shadow { "without effect; it would add " (shadow.added.len()) " and drop " (shadow.dropped.len()) }
            },
        ]
    };
    let titles =
        ["Policy", "Version", "Last run", ">Judges", ">Finds on", ">Abstains on", ">Fails on", "Remarks"];
    let body = html! {
        .heading { h1 { "Policies" } p.muted { "The numbers count entities." } }
        section.panel { (table(titles, page.snapshot.policies.iter().map(row), "There is no policy, so nothing is found.")) }
    };
    Ok(("Policies".into(), body))
}

pub fn one(page: &Page) -> Drawn {
    let name = page.choice.get("name").unwrap_or_default();
    let policy = page
        .snapshot
        .policies
        .iter()
        .find(|policy| policy.name == name)
        .ok_or("No policy of this name is loaded.")?;
    let errors: Vec<_> = page.snapshot.policy_errors().filter(|failure| failure.policy == name).collect();
    let (version, why) = (page.choice.get("version").or(policy.version.as_deref()), page.extra.why.as_ref());
    let is_current = version == policy.version.as_deref();
    let steps =
        why.and_then(|why| why.as_ref().ok()).filter(|_| is_current).map_or(&[][..], |why| &why.steps);
    let notes = |line| {
        steps
            .iter()
            .filter(|step| step.line == line)
            .flat_map(|step| &step.notes)
            .map(|note| page.look.text(note))
            .collect()
    };
    let body = html! {
        .heading {
            h1 { (name) ".rhai" }
            @if let Some(version) = version { p.muted { "Version " code { (version) } @if !is_current { ", which no longer runs" } } }
            form action="./policy" {
                input type="hidden" name="name" value=(name);
                label { "Follow it on " input name="entity" placeholder="an id" value=[page.choice.get("entity")]; } button { "Why?" }
            }
        }
        (health::failures(&errors))
        @match why {
            Some(Ok(why)) => section.panel { p.lead { "On " (page.entity(&why.entity)) ": " (page.look.text(&why.summary)) } },
            Some(Err(why)) => p.banner.warning { (why) },
            None => {}
        }
        @if let Some(shadow) = &policy.shadow { (panel("What it would change", changes(page, shadow))) }
        section.panel {
            @match &page.extra.policy_text {
                Some(text) => (source((1..).zip(text.lines()), notes)),
                None => (empty("No such version of it has run.")),
            }
        }
    };
    Ok((format!("{name}.rhai"), body))
}

fn changes(page: &Page, shadow: &Shadow) -> Markup {
    let added: Vec<_> = shadow
        .added
        .iter()
        .take(ROWS)
        .filter_map(|id| shadow.findings.iter().find(|each| each.id == *id))
        .collect();
    let proposals = shadow.proposals.iter().take(ROWS);
    let proposals = proposals.map(|each| {
        [
            text(label(each.kind)),
            page.entities(&each.targets),
            text(page.look.text(&each.kind.show(each.value))),
        ]
    });
    html! {
        h3 { "Findings that only it raises" } (findings::list(page, &added))
        h3 { "Findings that only the active policy raises" } (findings::list(page, &shadow.dropped.iter().take(ROWS).collect::<Vec<_>>()))
        h3 { "Its proposals, before the solvers and the guard" } (table(["Change", "Of", ">To"], proposals, "None."))
        h3 { "What it cannot judge" } (health::abstentions(&shadow.abstained))
    }
}

/// Numbered source lines, each with its notes.
pub fn source<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
    notes: impl Fn(usize) -> Vec<String>,
) -> Markup {
    let mut last = None;
    html! {
        .source {
            @for (number, line) in lines {
                @let notes = notes(number);
                @if last.replace(number).is_some_and(|last| last + 1 < number) { .line { span.muted { "⋮" } } }
                .line.noted[!notes.is_empty()] {
                    span.muted { (number) }
                    div { code { (line) } @for note in notes { p { (note) } } }
                }
            }
        }
    }
}
