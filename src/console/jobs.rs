//! What jobs lose: to their own overheads, to slow nodes, and by asking for too much.

use std::collections::HashMap;

use maud::{Markup, html};
use unstrand_controller::indices::{JobEtt, WasteRow};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::message::{Job, JobState};
use unstrand_model::signal::Signal;

use super::entities::tags;
use super::parts::{figures, panel, table, text, tile, working};
use super::values::{none, or_none};
use super::{Drawn, Page, View, overview};
use crate::charts::{self, figure};
use crate::show::indices::{largest_loss, training_figures, training_time};
use crate::show::numbers::about;
use crate::show::waste;

const WORST_SHOWN: usize = 6;
/// The thresholds for listing a straggler node and an idle job, as shares of the node's or the job's GPUs.
const NOTABLE_WAIT: f64 = 0.04;
const NOTABLE_IDLE: f64 = 0.25;
const NOT_MEASURED: &str = "Not measured: it needs jobs, and their GPUs' readings.";

pub fn draw(page: &Page) -> Drawn {
    let ett = page.extra.assessment.as_ref().map(|assessment| &assessment.indices.ett);
    let times: HashMap<_, _> = ett.iter().flat_map(|ett| &ett.jobs).map(|job| (&job.id, &job.time)).collect();
    let mut jobs: Vec<_> = page.snapshot.jobs.iter().collect();
    jobs.sort_by_key(|job| (job.state != JobState::Running, std::cmp::Reverse(job.gpus_requested), &job.id));
    let of = |state| jobs.iter().filter(move |job| job.state == state);
    let row = |job: &&Job| {
        let is_running = job.state == JobState::Running;
        let since = if is_running { job.started } else { job.submitted }
            .map(|time| format!(" for {}", page.age(time)));
        [
            html! { (job.id) " " (findings(page, job)) },
            or_none(job.tenant.as_ref()),
            html! { (if is_running { "running" } else { "waiting" }) (since.unwrap_or_default()) },
            text(about(if is_running { job.held() } else { job.request() })),
            value(page, job, Signal::GpuUtil),
            value(page, job, Signal::GpuPower),
            or_none(times.get(&job.id).map(|time| training_time(time))),
            or_none(times.get(&job.id).and_then(|time| largest_loss(time))),
        ]
    };
    let (shown, pager) = page.paged(&jobs);
    let body = html! {
        .heading { h1 { "Jobs" } p.muted { (overview::period(page)) } }
        @if !jobs.is_empty() {
            .tiles {
                (tile("Running", of(JobState::Running).count(), html! { "on " (about(of(JobState::Running).map(|job| job.held()).sum())) " GPUs" }))
                (tile("Waiting", of(JobState::Waiting).count(), html! { "for " (about(of(JobState::Waiting).map(|job| job.request()).sum())) " GPUs" }))
                (tile("Free GPUs", page.value(Signal::FreeGpus.of(Entity::Site)), "idle, and held by no job"))
                (tile("Effective training time", or_none(ett.and_then(|ett| ett.fleet.as_ref()).map(training_time)), "of the jobs' time advances a model"))
            }
        }
        .columns {
            (panel("Effective training time", page.extra.assessment.as_ref().map_or_else(working, |assessment| html! {
                (figure(assessment.indices.charts.steps.as_ref().and_then(charts::steps)))
                @if let Some(worst) = assessment.indices.ett.jobs.first() { (worst_job(worst)) }
                @if assessment.indices.ett.fleet.is_some() { h3 { "All training jobs together" } }
                (figures(training_figures(&assessment.indices.ett)))
                @if assessment.indices.ett.fleet.is_none() { p.muted { "Not measured: it needs jobs, with their phases or their GPUs' readings." } }
            })))
            .stack { (panel("Stragglers now", stragglers(page))) (panel("Over-asking now", over_asking(page, &jobs))) }
        }
        @if let Some(assessment) = page.extra.assessment.as_ref().filter(|each| !waste::measured(&each.indices.waste.jobs).is_empty()) {
            (panel("The jobs that wasted most, ended ones too", wasters(page, &assessment.indices.waste.jobs)))
        }
        (panel("All jobs", html! {
            (table(["Job", "Tenant", "State", ">GPUs", ">Utilisation", ">GPU power", ">ETT", "Loses most to"], shown.iter().map(row), "No job is known. A scheduler, or POST /api/v1/jobs, tells of them."))
            (pager)
        }))
    };
    Ok(("Jobs".into(), body))
}

fn worst_job(JobEtt { id, time, .. }: &JobEtt) -> Markup {
    html! {
        p {
            "The ETT of " strong { (id) } " is " (training_time(time)) ", and it lost " (about(time.lost_gpu_hours())) " GPU-hours."
            @if let Some((loss, remedy)) = largest_loss(time).zip(time.remedy) { " Its largest loss is " (loss) ". " (remedy) }
        }
    }
}

fn wasters(page: &Page, jobs: &[WasteRow]) -> Markup {
    let currency = page.site().prices.currency.as_deref();
    let titles = [
        "Job",
        "Tenant",
        ">GPU-hours held",
        ">GPU-hours lost",
        ">Share",
        ">kWh lost",
        ">As GPU-hours",
        ">As energy",
    ];
    let rows = waste::measured(jobs)
        .iter()
        .take(WORST_SHOWN)
        .map(|row| waste::cells(row, false, currency).map(text));
    table(titles, rows, NOT_MEASURED)
}

fn good(page: &Page, job: &Job, signal: Signal) -> Option<f64> {
    page.good(signal.of(*page.snapshot.job_slots.get(&job.id)?))
}

fn value(page: &Page, job: &Job, signal: Signal) -> Markup {
    let link = View::History.link(&[("signal", &signal.name_for_job(&job.id))]);
    good(page, job, signal).map_or_else(none, |value| html! { a.value href=(link) { (signal.show(value)) } })
}

fn findings(page: &Page, job: &Job) -> Markup {
    let all = page.snapshot.report.findings.iter();
    tags(all.filter(|each| each.entity == job.id && each.is_on(EntityKind::Job)))
}

fn worst<T>(all: impl Iterator<Item = (T, f64)>) -> impl Iterator<Item = T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all.into_iter().take(WORST_SHOWN).map(|each| each.0)
}

fn stragglers(page: &Page) -> Markup {
    let site = page.site();
    let waits = site.node_ids().filter_map(|node| Some((node, page.good(Signal::StragglerGpus.of(node))?)));
    let is_judged = waits.clone().next().is_some();
    let rows =
        worst(waits.filter(|&(node, gpus)| gpus > NOTABLE_WAIT * site[node].gpus.len() as f64)).map(|node| {
            [
                page.entity(&site[node].id),
                page.value(Signal::StragglerGpus.of(node)),
                page.value(Signal::BusyClock.of(node)),
                page.remarks(node.into()),
            ]
        });
    let instead = if is_judged { "No job waits much for one node." } else { NOT_MEASURED };
    table(["Node", ">GPUs lost waiting for it", ">Clock", "Remarks"], rows, instead)
}

fn over_asking(page: &Page, jobs: &[&Job]) -> Markup {
    let idle = jobs.iter().filter_map(|&job| Some((job, good(page, job, Signal::IdleGpus)?)));
    let is_judged = idle.clone().next().is_some();
    // If all of a job's GPUs are idle, it is taken to be starting or checkpointing, unless it has a finding.
    let is_notable = |&(job, idle): &(&Job, f64)| {
        idle >= NOTABLE_IDLE * job.held() && (idle < job.held() || !findings(page, job).0.is_empty())
    };
    let rows = worst(idle.filter(is_notable)).map(|job| {
        [
            text(&job.id),
            or_none(job.tenant.as_ref()),
            text(about(job.held())),
            value(page, job, Signal::IdleGpus),
            findings(page, job),
        ]
    });
    let instead = if is_judged { "No job leaves a quarter of its GPUs idle." } else { NOT_MEASURED };
    table(["Job", "Tenant", ">GPUs held", ">Idle", "Remarks"], rows, instead)
}
