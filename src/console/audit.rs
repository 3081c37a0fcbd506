//! The audit log page: who or what changed which value.

use maud::html;
use unstrand_model::journal::{AuditEntry, AuditEvent};

use super::parts::{table, text, warning};
use super::{Drawn, Page, ROWS};
use crate::show::account::label;
use crate::show::clock;
use crate::show::control::verb;
use crate::show::numbers::decimals;

pub fn draw(page: &Page) -> Drawn {
    let entries = page.extra.audit.as_ref().ok_or("The audit log could not be read.")?.as_ref()?;
    let show = page.choice.get("show").unwrap_or("all");
    let row = |(_, entry): &(u64, AuditEntry)| {
        let is_trouble = matches!(
            entry.event,
            AuditEvent::Refused | AuditEvent::Ignored | AuditEvent::Overridden | AuditEvent::Stopped
        );
        [
            html! { time datetime=(entry.time) { (clock(entry.time)) } },
            text(&entry.by),
            html! { @if is_trouble { (warning(verb(entry.event))) } @else { (verb(entry.event)) } },
            html! { @if let Some(kind) = entry.kind { (label(kind)) " of " } (page.entities(&entry.targets)) },
            text(change(page, entry)),
            text(page.look.text(&entry.why)),
            html! {
                @for (name, version) in [("policy", &entry.policy_version), ("site", &entry.site_version)] {
                    @if let Some(version) = version { div.muted { (name) "\u{a0}" code { (version) } } }
                }
            },
        ]
    };
    let body = html! {
        .heading {
            h1 { "Audit log" }
            (page.switch("Show", "show", show, &[("all", "Everything"), ("orders", "Without routine writes")]))
            form action="./audit" {
                input type="hidden" name="show" value=(show);
                label { "Entity " input name="entity" value=[page.choice.get("entity")]; } button { "Filter" }
            }
        }
        section.panel {
            (table(["Time (UTC)", "Who", "Does", "What", ">Change", "Why", "Versions"], entries.iter().map(row), "There is no entry."))
            p.pager {
                @if page.choice.get("before").is_some() { a href=(page.with("before", "")) { "Newest" } }
                @if let Some((number, _)) = entries.get(ROWS - 1) { a href=(page.with("before", &number.to_string())) { "Older" } }
            }
        }
    };
    Ok(("Audit log".into(), body))
}

fn change(page: &Page, entry: &AuditEntry) -> String {
    let show = |value: f64| match entry.unit.as_deref().unwrap_or_default() {
        "°C" => page.look.show(unstrand_model::signal::Signal::SupplyTemp, value),
        unit => format!("{} {unit}", decimals(value, 1)),
    };
    [entry.from, entry.to].into_iter().flatten().map(show).collect::<Vec<_>>().join(" → ")
}
