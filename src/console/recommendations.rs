//! The pending decisions, and the gains from the changes that have been made.

use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};
use unstrand_controller::dispatch::Gain;
use unstrand_model::entity::Entity;
use unstrand_model::report::{Held, Name, Recommendation, RecommendationStatus as Status};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::units::Watts;

use super::parts::{empty, order, panel, table, text, warning};
use super::values::or_none;
use super::{Drawn, Page, ROWS, View};
use crate::show::account::label;
use crate::show::decisions::{Decision, decisions, status_label};
use crate::show::insight::{gains, mark};
use crate::show::{count, names};

const ROWS_SHOWN: usize = 24;

pub fn draw(page: &Page) -> Drawn {
    let report = &page.snapshot.report;
    let all = decisions(&report.recommendations);
    let (shown, pager) = page.paged(&all);
    let held =
        |held: &Held| [text(label(held.kind)), page.entities(&held.targets), text(page.look.text(&held.by))];
    let body = html! {
        .heading {
            h1 { "Recommendations" }
            p.muted { (count(report.recommendations.len(), "change", "changes")) " in " (count(all.len(), "decision", "decisions")) "." }
        }
        .columns {
            (panel("Decisions", html! {
                @if all.is_empty() { (empty("Nothing is recommended.")) }
                @for each in shown { (decision(page, each, true)) }
                (pager)
            }))
            .stack {
                (panel("Expected against measured gain", gains_table(page)))
                (panel("Wanted, but not recommended", table(["Change", "Of", "Held by"], report.held.iter().take(ROWS_SHOWN).map(held), "No limit holds a proposal back.")))
            }
        }
    };
    Ok(("Recommendations".into(), body))
}

pub fn decision(page: &Page, decision: &Decision, in_full: bool) -> Markup {
    let (first, title, change) = (decision.first, title(page, decision), page.look.text(&decision.change()));
    let ids: Vec<_> = decision.members.iter().map(|each| each.id.as_str()).collect();
    let is_troubled = matches!(
        first.status,
        Status::Failed | Status::Overridden | Status::JournalFailed | Status::OutOfWrites
    );
    let is_protective =
        (first.status == Status::Applying || decision.awaits_approval()) && first.is_protective();
    let reasons = decision.members.iter().map(|each| &each.reason).collect::<IndexSet<_>>().len();
    html! {
        article.decision id={ "decision-" (decision.key()) } data-ids=(ids.join(" ")) {
            h3 { (title) }
            .buttons {
                @if is_troubled { (warning(status_label(first.status))) } @else { span.tag { (status_label(first.status)) } }
                @if decision.awaits_approval() || first.rejected.is_some() {
                    (order("approve", "Approve", &format!("Approve: {title}, {change}?"), None))
                }
                @if first.rejected.is_none() && !is_protective { (order("reject", "Reject", &format!("Reject: {title}?"), Some("24h"))) }
            }
            p { strong { (change) } " · " (decision.gain()) }
            p.muted { (page.look.text(&first.reason)) @if reasons > 1 { ", and " (count(reasons - 1, "other reason", "other reasons")) } }
            @if let Some(rejected) = &first.rejected { p { (mark("Rejected", rejected)) } }
            @if in_full { details { summary { "Details" } (details(page, decision)) } }
        }
    }
}

/// The id under which a recommendation is listed: the rack for a GPU, and otherwise the target itself.
fn place<'a>(site: &'a Site, advice: &'a Recommendation) -> &'a str {
    match site.entity(&advice.target) {
        Some(Entity::Gpu(gpu)) => &site[site.rack_of(gpu)].id,
        _ => &advice.target,
    }
}

fn title(page: &Page, decision: &Decision) -> String {
    if decision.first.kind != ActionKind::PowerCap {
        return decision.title();
    }
    let racks: IndexSet<_> = decision.members.iter().map(|each| place(page.site(), each)).collect();
    format!("{} in {}", decision.title(), names(&Vec::from_iter(racks)))
}

/// GPUs in one rack that get the same change for the same reason share a row.
fn details(page: &Page, decision: &Decision) -> Markup {
    let (site, first, mut rows) = (page.site(), decision.first, IndexMap::<_, Vec<&Recommendation>>::new());
    for &each in &decision.members {
        rows.entry((
            place(site, each),
            each.from.map(|from| first.kind.show(from)),
            first.kind.show(each.to),
            &each.reason,
        ))
        .or_default()
        .push(each);
    }
    let row = |((place, from, to, reason), members): (&(&str, Option<String>, String, &Name), &Vec<_>)| {
        let gpus =
            html! { @if first.kind == ActionKind::PowerCap { ", " (count(members.len(), "GPU", "GPUs")) } };
        [
            html! { (page.entity(place)) (gpus) },
            or_none(from.as_ref().map(|from| page.look.text(from))),
            text(page.look.text(to)),
            text(page.look.text(reason)),
        ]
    };
    html! {
        (table(["Where", ">From", ">To", "Why"], rows.iter().take(ROWS_SHOWN).map(row), ""))
        p.muted {
            @if rows.len() > ROWS_SHOWN { "And " (rows.len() - ROWS_SHOWN) " more rows, which " a href="./api/v1/recommendations" { "the JSON" } " has. " }
            "By "
            @match &first.policy_version {
                Some(version) => { a href=(View::Policy.link(&[("name", &first.policy), ("version", version)])) { (first.policy) } " " code { (version) } }
                None => (first.policy),
            }
            ", with site file " code { (first.site_version.as_deref().unwrap_or_default()) } "."
        }
    }
}

fn gains_table(page: &Page) -> Markup {
    let all = &page.snapshot.gains;
    let watts = |watts: Option<f64>| or_none(watts.map(Watts));
    if all.changes.is_empty() {
        return empty(
            "No change of ours stands. Once one is made, its expected and its measured gain show here.",
        );
    }
    let totals = gains(all).map(|(name, total)| {
        [html! { strong { (name) } }, text(""), watts(total.expected_watts), watts(total.measured_watts)]
    });
    let change = |gain: &Gain| {
        let to = gain.to.map_or("unknown".into(), |to| gain.kind.show(to));
        [
            html! { (label(gain.kind)) " of " @if gain.kind == ActionKind::PowerCap { (count(gain.targets, "GPU", "GPUs")) " in " } (page.entity(&gain.entity)) },
            html! { (page.look.text(&format!("{} → {to}", gain.kind.show(gain.from)))) ", from " (page.ago(gain.since)) },
            watts(gain.total.expected_watts),
            watts(gain.total.measured_watts),
        ]
    };
    html! {
        (table(["What", "Change", ">Expected", ">Measured"], totals.chain(all.changes.iter().take(ROWS).map(change)), ""))
        p.muted {
            "For caps, the measure is what the GPUs draw now beyond their former caps. For cooling, it is what the cooling "
            "meter has shown at the present load and weather. " a href=(View::Statement.link(&[])) { "The statement" } " adds both up over time."
        }
    }
}
