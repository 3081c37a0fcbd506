//! One finding: its evidence as charts, the lines of policy that raised it, and its recommendations.

use maud::{Markup, html};
use unstrand_controller::policy::is_shadow;
use unstrand_controller::state::HistoryBucket;
use unstrand_model::entity::EntityKind;
use unstrand_model::report::{Evidence, Finding};

use super::findings::unconfirmed;
use super::parts::{empty, order, panel, table, text};
use super::policies::source;
use super::recommendations::decision;
use super::values::or_none;
use super::{Drawn, Page, View, history};
use crate::charts::figure;
use crate::insight::Explanation;
use crate::show::decisions::decisions;
use crate::show::findings::{amounts, pattern_title};
use crate::show::insight::marks;

const MAX_CHARTS: usize = 6;

pub fn draw(page: &Page) -> Drawn {
    let gone = "No open finding has this id. It may have closed; should it open again, it shows here.";
    let Explanation { finding, lines, recommendations } = page.extra.explanation.as_ref().ok_or(gone)?;
    let (title, version) = (
        format!("{} on {}", finding.pattern, finding.entity),
        finding.policy_version.as_deref().unwrap_or_default(),
    );
    let lines = lines.iter().map(|each| (each.line, each.source.as_str()));
    let notes = |line| {
        let reads = finding
            .evidence
            .iter()
            .filter(|read| read.line == Some(line))
            .map(|read| page.look.text(&read.describe()));
        reads.chain((finding.line == Some(line)).then(|| "raises the finding".into())).collect()
    };
    let body = html! {
        .heading data-ids=(finding.id) {
            h1 { (title) }
            @if !is_shadow(&finding.policy) { .buttons { (buttons(finding, &title)) } } @else { p.muted { "From a shadow policy, so nothing follows from it." } }
        }
        .columns {
            (panel(pattern_title(&finding.pattern), summary(page, finding)))
            (panel("Recommended", html! {
                @if recommendations.is_empty() { (empty("No change to the plant is recommended for it now.")) }
                @for each in decisions(recommendations) { (decision(page, &each, false)) }
            }))
        }
        (panel("Evidence", evidence(page, finding)))
        (panel("The lines that raised it", html! {
            p.muted {
                a href=(View::Policy.link(&[("name", &finding.policy), ("version", version)])) { (finding.policy) ".rhai" } ", version " code { (version) }
                ", with site file " code { (finding.site_version.as_deref().unwrap_or_default()) } ". "
                a href=(View::Policy.link(&[("name", &finding.policy), ("entity", &finding.entity)])) { "Follow it on the present readings" }
            }
            (source(lines, notes))
        }))
    };
    Ok((title, body))
}

fn buttons(finding: &Finding, title: &str) -> Markup {
    html! {
        @if finding.acknowledged.is_none() && finding.silenced.is_none() {
            (order("acknowledge", "Acknowledge", &format!("Acknowledge {title}?"), Some("")))
        } @else {
            (order("reopen", "Reopen", &format!("Show {title} as new again?"), None))
        }
        (order("silence", "Silence", &format!("Silence {title}? Its recommendations stay."), Some("8h")))
    }
}

fn summary(page: &Page, finding: &Finding) -> Markup {
    html! {
        p.lead { (amounts(finding)) " " (unconfirmed(page, finding)) }
        dl.figures {
            dt { "On" } dd { (finding.entity_kind.replace('_', " ")) " " @if finding.is_on(EntityKind::Job) { (finding.entity) } @else { (page.entity(&finding.entity)) } }
            dt { "Seen" } dd { (page.look.text(&finding.message)) }
            @if let Some(remedy) = &finding.remedy { dt { "Remedy" } dd { (page.look.text(remedy)) } }
            dt { "Opened" } dd { (page.ago(finding.since)) ", and last seen " (page.ago(finding.confirmed)) }
            @for mark in marks(finding) { dt { "State" } dd { (mark) } }
        }
    }
}

fn evidence(page: &Page, finding: &Finding) -> Markup {
    let (windows, mut charted) = (finding.evidence.iter().zip(&page.extra.windows), Vec::new());
    let mut chart = |(read, spreads): (&Evidence, &Vec<HistoryBucket>)| {
        let key = (read.signal.clone(), read.window());
        let is_same = |other: &&Evidence| {
            (&other.signal, other.window()) == (&key.0, key.1) && !other.statistic.starts_with("stddev")
        };
        let levels = finding
            .evidence
            .iter()
            .filter(is_same)
            .map(|each| (format!("read: {}", each.statistic), each.value))
            .collect();
        (read.window().is_some() && !charted.contains(&key)).then(|| charted.push(key))?;
        history::chart(page, &read.signal, spreads, levels, 190)
    };
    let charts: Vec<_> = windows.filter_map(&mut chart).take(MAX_CHARTS).collect();
    let row = |read: &Evidence| {
        let value = read.shown_as().map(|signal| page.look.show(signal, read.value));
        [
            html! { a href=(View::History.link(&[("signal", &read.signal)])) { (read.signal) } },
            text(&read.statistic),
            or_none(value),
            or_none(read.line),
        ]
    };
    html! {
        @if !charts.is_empty() { p.muted { "The windows as they stand now. Pale lines are the least and the most." } }
        .cards { @for chart in charts { (figure(Some(chart))) } }
        (table(["Signal", "Statistic", ">Value", ">Line"], finding.evidence.iter().map(row), "The policy read no signal."))
    }
}
