//! The report's middle: each chart with its figures. What was not measured is left to the last section.

use maud::{Markup, html};
use unstrand_controller::assessment::Assessment;
use unstrand_controller::indices::{Ett, Funnel, Group, JobEtt, Source, Waste};
use unstrand_model::site::Site;
use unstrand_model::units::Dimension;

use super::table;
use crate::charts::{self, figure};
use crate::show::indices::{
    Figure, funnel_figures, largest_loss, site_figures, training_figures, training_time,
};
use crate::show::numbers::{about, percent};
use crate::show::waste;

const ROWS_SHOWN: usize = 12;

pub fn measures(site: &Site, assessment: &Assessment) -> Markup {
    let indices = &assessment.indices;
    let drawn = &indices.charts;
    let sections = [
        (
            "Provisioned and useful capacity",
            html! { (figure(charts::capacity(drawn))) (figures(site_figures(indices))) },
        ),
        ("The GPU funnel", funnel(&indices.funnel)),
        ("Who wastes most", wasters(&indices.waste, site.prices.currency.as_deref())),
        ("Used and allowed power", figure(charts::feeds(&assessment.feeds, assessment.peaks))),
        ("Heat by rack", figure(drawn.heat.as_ref().and_then(|heat| charts::heat(site, heat)))),
        ("Clock and temperature", figure(charts::clocks(drawn))),
        (
            "Effective training time",
            html! { (figure(drawn.steps.as_ref().and_then(charts::steps))) (training(&indices.ett)) },
        ),
    ];
    html! {
        @for (title, body) in sections.into_iter().filter(|(_, body)| !body.0.is_empty()) {
            section { h2 { (title) } (body) }
        }
    }
}

fn figures(figures: Vec<Figure>) -> Markup {
    html! {
        @if !figures.is_empty() {
            table.figures {
                @for Figure { name, value, detail } in figures {
                    tr { th scope="row" { (name) } td.value { (value) } td { (detail) } }
                }
            }
        }
    }
}

fn funnel(funnel: &Funnel) -> Markup {
    let share = |share: Option<f64>| share.map_or("not measured".into(), percent);
    let row = |group: &Group| {
        [
            group.name.clone(),
            group.jobs.to_string(),
            about(group.gpu_hours),
            share(group.ftr),
            share(group.udc),
            share(group.etr),
        ]
    };
    html! {
        (figure(charts::funnel(funnel)))
        (figures(funnel_figures(funnel)))
        @for (title, groups) in [("GPUs per job", &funnel.by_size), ("Tenant", &funnel.by_tenant)] {
            @if !groups.is_empty() {
                (table([title, "Jobs", "GPU-hours", "FTR", "UDC", "ETR"], groups.iter().take(ROWS_SHOWN).map(row)))
                @if groups.len() > ROWS_SHOWN { p.muted { "These are the largest of " (groups.len()) "." } }
            }
        }
    }
}

fn wasters(all: &Waste, currency: Option<&str>) -> Markup {
    html! {
        @for (titles, rows) in waste::tables(all, currency, ROWS_SHOWN) { (table(titles, rows)) }
        @if all.jobs.iter().any(|row| row.lower_bound) { p.muted { (waste::LOWER_BOUND.replace('`', "")) } }
    }
}

fn training(ett: &Ett) -> Markup {
    let row = |JobEtt { id, tenant, time }: &JobEtt| {
        let advised = time.checkpoint.and_then(|advice| advice.advised_interval_seconds);
        [
            id.clone(),
            tenant.clone().unwrap_or_default(),
            about(time.gpus),
            training_time(time),
            if time.source == Source::Reported { "reported" } else { "estimated" }.into(),
            about(time.lost_gpu_hours()),
            largest_loss(time).unwrap_or_default().into(),
            advised.map_or("-".into(), |seconds| Dimension::Duration.show(seconds)),
        ]
    };
    let header = ["Job", "Tenant", "GPUs", "ETT", "Basis", "GPU-hours lost", "Most to", "Checkpoint every"];
    html! {
        (figures(training_figures(ett)))
        @if !ett.jobs.is_empty() {
            h3 { "The jobs that lost the most" }
            (table(header, ett.jobs.iter().take(ROWS_SHOWN).map(row)))
        }
    }
}
