//! Every source and point, and what the policies cannot judge.

use maud::{Markup, html};
use unstrand_model::reading::Quality;
use unstrand_model::report::{Abstention, PolicyError};

use super::parts::{alarm, list, panel, table, text, tile, warning};
use super::values::none;
use super::{Drawn, Page, ROWS, View};
use crate::show::account::policy_error;
use crate::show::numbers::decimals;
use crate::signals::SignalView;
use crate::snapshot::SourceView;

pub fn draw(page: &Page) -> Drawn {
    let (snapshot, report) = (page.snapshot, &page.snapshot.report);
    let mut sources: Vec<_> = snapshot.sources.iter().collect();
    sources.sort_by_key(|source| source.up);
    let source = |source: &&SourceView| {
        let state = match (&source.problem, source.up) {
            (Some(_), _) => alarm("down"),
            (_, true) => text("up"),
            _ => text("starting"),
        };
        [text(&source.id), state, text(source.problem.as_deref().unwrap_or_default())]
    };
    let (up, errors) =
        (sources.iter().filter(|source| source.up).count(), snapshot.policy_errors().collect::<Vec<_>>());
    let body = html! {
        .heading { h1 { "Health" } }
        .tiles {
            (tile("Sources up", html! { (up) " of " (sources.len()) }, html! { @if up < sources.len() { (warning("not all")) } }))
            (tile("Last tick", snapshot.last_tick.map_or_else(none, |time| page.ago(time)), html! { "one every " (page.site().tick) }))
            (tile("Samples received", decimals(snapshot.samples_received as f64, 0), html! {
                @if snapshot.samples_dropped > 0 { (warning(html! { (snapshot.samples_dropped) " dropped" })) } @else { "none dropped" }
            }))
            (tile("Site file", html! { code { (page.site().version.as_deref().unwrap_or_default()) } }, "the start of its SHA-256"))
        }
        @if !errors.is_empty() { (panel("Policies that fail", failures(&errors))) }
        @if !report.mismatches.is_empty() {
            (panel("Check these readings first", html! { @for each in report.mismatches.iter().take(ROWS) { p.banner.warning { (page.look.text(&each.message)) } } }))
        }
        .columns {
            (panel("Sources", table(["Source", "State", "Problem"], sources.iter().map(source), "The site file has no live source.")))
            (panel("What policies cannot judge", abstentions(&report.abstained)))
        }
        (points(page))
    };
    Ok(("Health".into(), body))
}

/// A link to the health page, shown while any policy abstains.
pub fn abstentions_and_errors(page: &Page) -> Markup {
    html! {
        @if !page.snapshot.report.abstained.is_empty() {
            p { a href=(View::Health.link(&[])) { (warning("Some patterns cannot be judged now")) } }
        }
    }
}

/// Lists entities, each as a link to the policy's trace for that entity.
fn traces(policy: &str, entities: &[String]) -> Markup {
    list(
        entities,
        |entity| html! { a href=(View::Policy.link(&[("name", policy), ("entity", entity)])) { (entity) } },
    )
}

pub fn failures(errors: &[&PolicyError]) -> Markup {
    html! {
        @for failure in errors.iter().take(ROWS) {
            p.banner.alarm { (policy_error(failure)) @if !failure.entities.is_empty() { ". Follow it on " (traces(&failure.policy, &failure.entities)) } }
        }
    }
}

pub fn abstentions(gaps: &[Abstention]) -> Markup {
    let row = |gap: &Abstention| {
        [text(&gap.policy), traces(&gap.policy, &gap.entities), html! { "Needs " (gap.needs) "; " (gap.why) }]
    };
    html! {
        (table(["Policy", "On", "Why"], gaps.iter().take(ROWS).map(row), "Nothing: each has its readings."))
        @if gaps.len() > ROWS { p.muted { "And " (gaps.len() - ROWS) " more, which " a href="./api/v1/findings" { "the JSON" } " has." } }
    }
}

fn points(page: &Page) -> Markup {
    let (show, words) = (
        page.choice.get("show").unwrap_or("all"),
        page.choice.get("find").unwrap_or_default().to_lowercase(),
    );
    let is_found = |id| words.is_empty() || page.site().signal_name(id).to_lowercase().contains(&words);
    let mut found: Vec<_> = page.snapshot.points().filter(|&(id, _)| is_found(id)).collect();
    let of_quality = Quality::ALL.map(|quality| {
        (quality.name(), found.iter().filter(|(_, reading)| reading.quality() == quality).count())
    });
    let labels: Vec<_> = [("all", found.len())]
        .into_iter()
        .chain(of_quality)
        .map(|(key, count)| (key, format!("{key} {}", decimals(count as f64, 0))))
        .collect();
    found.retain(|(_, reading)| show == "all" || reading.quality().name() == show);
    found.sort_by_key(|(_, reading)| reading.quality() == Quality::Good);
    let (shown, pager) = page.paged(&found);
    let row = |(name, view): (String, SignalView)| {
        [
            text(name),
            page.value(view.id),
            if view.quality == Quality::Good { text("good") } else { warning(view.quality.name()) },
            view.time.map_or_else(none, |time| page.ago(time)),
            text(page.look.text(view.note.as_deref().unwrap_or_default())),
        ]
    };
    html! {
        section.panel {
            .heading {
                h2 { "Points" }
                (page.switch("Quality", "show", show, &labels.iter().map(|(key, label)| (*key, label.as_str())).collect::<Vec<_>>()))
                form action="./health" { label { "Name holds " input name="find" value=[page.choice.get("find")]; } button { "Find" } }
            }
            (table(["Point", ">Value", "Quality", "Read", "Note"], page.snapshot.views(shown.iter().copied()).map(row), "There is no such point.")) (pager)
        }
    }
}
