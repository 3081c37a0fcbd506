//! The page that says what acting gained and cost over a period.

use maud::{Markup, html};
use unstrand_controller::statement::{Amount, Line, Statement};
use unstrand_model::time::Time;

use super::parts::{panel, table, text, tile};
use super::{Choice, Drawn, Page, View};
use crate::period::{DEFAULT_STATEMENT, Period};
use crate::show::clock;
use crate::show::numbers::about;
use crate::show::statement::{METHOD, NO_TENANT, cells, effect_name, notes, titles};

pub fn statement_period(choice: &Choice, now: Time) -> Result<(Time, Time), String> {
    let last = choice.get("last").map(str::parse).transpose()?;
    let period = Period::parse(last, choice.get("from"), choice.get("to"))?;
    Ok(period.resolve(DEFAULT_STATEMENT, now)?)
}

pub fn draw(page: &Page) -> Drawn {
    let statement = page.extra.statement.as_ref().ok_or("The ledger could not be read.")?.as_ref()?;
    let (from, to) = (statement.from.to_string(), statement.to.to_string());
    let chosen = page.choice.get("from").map_or(Some(page.choice.get("last").unwrap_or("30d")), |_| None);
    let actions = statement.actions.iter().map(|each| (effect_name(each.kind), &each.line));
    let (tenants, pager) = page.paged(&statement.tenants);
    let tenants = tenants.iter().map(|each| (each.tenant.as_deref().unwrap_or(NO_TENANT), &each.line));
    let notes = notes(statement);
    let body = html! {
        .heading {
            h1 { "Statement" }
            .switch role="group" aria-label="Period" {
                @for (last, label) in [("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days"), ("365d", "1 year")] {
                    a href=(View::Statement.link(&[("last", last)])) aria-current=[(chosen == Some(last)).then_some("true")] { (label) }
                }
            }
            form action="./statement" {
                label { "From " input type="date" name="from" value=[page.choice.get("from")]; }
                label { "Until " input type="date" name="to" value=[page.choice.get("to")]; }
                button { "Show" }
            }
            p.muted { "What acting gained and cost from " (clock(statement.from)) " to " (clock(statement.to)) " UTC." }
        }
        @if let Some(total) = statement.total {
            .tiles {
                (total_tile("Energy saved", total.saved_kwh, "kWh"))
                (total_tile("Work gained", total.gained_gpu_hours, "GPU-hours"))
                @if let Some(money) = total.money { (total_tile("Worth", money, statement.currency.as_deref().unwrap_or_default())) }
            }
        }
        @if !notes.is_empty() {
            section.panel { @for note in &notes { p { (note.replace('`', "")) } } }
        }
        @if let Some(total) = &statement.total {
            (panel("By kind of action", lines(statement, "Action", actions.chain([("Total", total)]))))
            (panel("By tenant", html! { (lines(statement, "Tenant", tenants)) (pager) }))
            p.muted {
                (METHOD) " "
                a href={ "./api/v1/statement.csv?from=" (from) "&to=" (to) } download="statement.csv" { "Download it as CSV" } "."
            }
        }
    };
    Ok(("Statement".into(), body))
}

fn total_tile(name: &str, amount: Amount, unit: &str) -> Markup {
    let doubt = if amount.is_within_noise() { ", so it cannot be told from noise" } else { "" };
    let range = format!("between {} and {}{doubt}", about(amount.low), about(amount.high));
    html! { @if !amount.is_nothing() { (tile(name, format!("{} {unit}", about(amount.value)), range)) } }
}

fn lines<'a>(statement: &Statement, first: &str, lines: impl Iterator<Item = (&'a str, &'a Line)>) -> Markup {
    let [energy, work, money, _] = titles(statement).map(|title| format!(">{title}"));
    let row = |(name, line)| {
        let [energy, work, money, basis] = cells(line).map(text);
        [text(name), energy, work, money, basis]
    };
    table(
        [first, &energy, &work, &money, "Basis"],
        lines.map(row),
        "No GPU's power is read, so nothing is shared out.",
    )
}
