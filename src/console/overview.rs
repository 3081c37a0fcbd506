//! The overview page: the losses, what is recoverable, what has been recovered, and the next actions.

use maud::{Markup, html};
use unstrand_controller::assessment::{Action, Assessment};
use unstrand_model::entity::Entity;
use unstrand_model::signal::Signal;
use unstrand_model::time::Span;
use unstrand_model::units::{Dimension, Watts};

use super::parts::{empty, figures, panel, tile, working};
use super::recommendations::decision;
use super::values::none;
use super::{Drawn, Page, View, health};
use crate::charts::{self, figure};
use crate::show::decisions::decisions;
use crate::show::indices::{funnel_figures, not_measured, site_figures};
use crate::show::names;
use crate::show::numbers::{about, money, percent};
use crate::show::worth::{
    best_actions, gain, held_back_for_gpus, held_back_in_cooling, place_of, thin_coverage, title,
    yearly_basis, yearly_waste,
};

const DECISIONS_SHOWN: usize = 3;
const GAPS: &str = "but some patterns could not be judged";
const INDICES_FRESH_FOR: Span = Span::minutes(15);

pub fn draw(page: &Page) -> Drawn {
    let assessment = page.extra.assessment.as_deref();
    let assessed = |draw: &dyn Fn(&Assessment) -> Markup| assessment.map_or_else(working, draw);
    let all = decisions(&page.snapshot.report.recommendations);
    let open: Vec<_> = all.iter().filter(|each| each.first.rejected.is_none()).collect();
    let body = html! {
        .heading { h1 { "Overview" } p.muted { (period(page)) } }
        (page.own_facts(Entity::Site))
        .tiles {
            (it_power(page))
            @match assessment {
                Some(assessment) => (indices(assessment)),
                None => @for name in ["PSCI", "Stranded, and recoverable", "Wasted, and avoidable"] { (tile(name, none(), "being worked out")) },
            }
            (recovered(page))
        }
        @if !page.snapshot.closed_feeds.is_empty() {
            @let closed: Vec<_> = page.snapshot.closed_feeds.iter().map(|&feed| &page.site()[feed].id).collect();
            p.muted { "No room is offered on " (names(&closed)) " during a hold, or while a feed of their group is not normal." }
        }
        @for note in assessment.into_iter().flat_map(notes) { p.muted { (note) } }
        .columns {
            (panel("The best next actions", actions(page)))
            (panel("Recommended now", html! {
                @if open.is_empty() { (empty("Nothing is recommended.")) }
                @for each in open.iter().take(DECISIONS_SHOWN) { (decision(page, each, false)) }
                @if open.len() > DECISIONS_SHOWN { p { a href=(View::Recommendations.link(&[])) { "All " (open.len()) " decisions" } } }
            }))
            (panel("Provisioned and useful capacity", assessed(&|assessment| html! {
                (figure(charts::capacity(&assessment.indices.charts))) (figures(site_figures(&assessment.indices)))
            })))
            (panel("The GPU funnel", assessed(&|assessment| html! {
                (figure(charts::funnel(&assessment.indices.funnel))) (figures(funnel_figures(&assessment.indices.funnel)))
                @for (needs, figures) in not_measured(&assessment.indices) { p.muted { (figures) ": needs " (needs) "." } }
            })))
        }
    };
    Ok(("Overview".into(), body))
}

fn notes(assessment: &Assessment) -> impl Iterator<Item = String> {
    let recoverable = &assessment.recoverable;
    [
        held_back_for_gpus(recoverable),
        held_back_in_cooling(recoverable),
        yearly_basis(recoverable),
        thin_coverage(assessment),
    ]
    .into_iter()
    .flatten()
}

/// The period that the indices cover.
pub fn period(page: &Page) -> Markup {
    let period = page.extra.assessment.as_ref().and_then(|assessment| assessment.start.zip(assessment.end));
    html! {
        @if let Some((start, end)) = period {
            "Indices cover " (Dimension::Duration.show((end - start).as_seconds())) ", up to "
            span.stale[page.snapshot.time - end > INDICES_FRESH_FOR] { (page.ago(end)) } ". "
            a href="./report" { "Full report" }
        }
    }
}

fn it_power(page: &Page) -> Markup {
    let (site, own) = (page.site(), Signal::ItPower.of(Entity::Site));
    let of_feeds = site
        .root_feeds()
        .map(|feed| page.good(Signal::Power.of(feed)))
        .sum::<Option<f64>>()
        .filter(|_| !site.feeds.is_empty());
    let (value, watts) = match (page.snapshot.reading(own), of_feeds) {
        (Some(reading), _) => (page.value(own), reading.value()),
        (None, Some(watts)) => (html! { (Watts(watts)) }, Some(watts)),
        (None, None) => {
            return tile(
                "IT power now",
                "Not measured",
                "needs site.it_power, or fresh readings of every top feed",
            );
        }
    };
    let share = watts
        .zip(site.contracted_power)
        .map(|(watts, all)| format!("{} of the {all} contracted", percent(watts / all.0)));
    tile("IT power now", value, share.unwrap_or_default())
}

fn indices(assessment: &Assessment) -> Markup {
    let (recoverable, currency) = (&assessment.recoverable, assessment.recoverable.currency.as_deref());
    let has_gaps = !assessment.report.abstained.is_empty();
    html! {
        @match assessment.indices.psci.total {
            Some(total) => (tile("PSCI", percent(total), "of the contracted power yields no FLOPS")),
            None => (tile("PSCI", "Not measured", "the funnel below says what it needs")),
        }
        @match recoverable.stranded {
            Some(stranded) if stranded.watts <= 0.0 && has_gaps => (tile("Stranded, and recoverable", "None so far", GAPS)),
            Some(stranded) => (tile("Stranded, and recoverable", html! { @if stranded.upper_bound { "≤ " } (Watts(stranded.watts)) }, html! {
                @if let Some(gpus) = stranded.gpus { (about(gpus)) " GPUs at full power" }
                @if let Some(worth) = stranded.per_year() { @if stranded.gpus.is_some() { ", " } "worth at most " (money(worth, currency)) " a year" }
            })),
            None => (tile("Stranded, and recoverable", "Not measured", "no policy could judge it yet")),
        }
        @match recoverable.wasted {
            Some(wasted) if wasted.watts <= 0.0 && has_gaps => (tile("Wasted, and avoidable", "None so far", GAPS)),
            Some(wasted) => (tile("Wasted, and avoidable", Watts(wasted.watts).to_string(), html! { (yearly_waste(wasted)) @if let Some(range) = wasted.range { " (" (range) ")" } })),
            None => (tile("Wasted, and avoidable", "Not measured", "no policy could judge it yet")),
        }
    }
}

fn recovered(page: &Page) -> Markup {
    let gains = &page.snapshot.gains;
    let show = |watts: Option<f64>| watts.map_or("Not measured".into(), |watts| Watts(watts).to_string());
    let expected = |watts: Option<f64>| {
        watts.map(|watts| format!("measured, of {} expected", Watts(watts))).unwrap_or_default()
    };
    html! {
        @if gains.changes.is_empty() { (tile("Recovered", "Nothing yet", "no change of ours stands")) }
        @for (name, total) in [("Recovered for computing", gains.computing), ("Saved on cooling", gains.cooling)] {
            @if let Some(total) = total { (tile(name, show(total.measured_watts), expected(total.expected_watts))) }
        }
    }
}

fn actions(page: &Page) -> Markup {
    let site = page.site();
    let all = Action::open(site, page.snapshot.report.findings.iter().filter(|each| each.silenced.is_none()));
    let actions: Vec<_> = best_actions(&all).collect();
    html! {
        @if actions.is_empty() { (empty("There are none, in what could be judged.")) }
        ol.actions {
            @for action in &actions {
                li {
                    a href=(View::Findings.link(&[("pattern", &action.pattern)])) { (page.look.text(&title(action))) }
                    p { (gain(action, site.prices.currency.as_deref())) }
                    p.muted { (place_of(action)) }
                }
            }
        }
        @if !actions.is_empty() { p.muted { "These are from the findings that are open now, scaled up to a year." } }
        (health::abstentions_and_errors(page))
    }
}
