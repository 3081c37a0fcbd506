//! Each cooling loop against its ranges.

use maud::{Markup, html};
use unstrand_controller::dispatch::DEW_SLACK;
use unstrand_model::entity::{Entity, EntityKind, LoopId};
use unstrand_model::signal::Signal;
use unstrand_model::site::{Medium, Range};

use super::parts::{alarm, at, empty, warning};
use super::{Drawn, Page, View};

/// The share of a gauge that the allowed range fills, which leaves room to show a value outside the range.
const RANGE_SHARE: f64 = 0.8;
/// The tolerance before a value counts as out of range, as a share of the range. A loop that is held at the
/// edge of its range fluctuates around that edge.
const TOLERANCE: f64 = 0.03;

pub fn draw(page: &Page) -> Drawn {
    let site = page.site();
    let chosen =
        page.choice.get("loop").map(|name| site.find(name, &[EntityKind::CoolingLoop])).transpose()?;
    let loops: Vec<_> =
        site.loop_ids().filter(|&id| chosen.is_none_or(|chosen| chosen == id.into())).collect();
    let (shown, pager) = page.paged(&loops);
    let facts = [
        ("Cooling power", Signal::CoolingPower),
        ("Dew point indoors", Signal::DewPoint),
        ("Wet bulb outdoors", Signal::WetBulb),
        ("Hottest GPU", Signal::GpuTemp),
    ];
    let body = html! {
        .heading {
            h1 { "Cooling" }
            @if chosen.is_some() { p { a href=(View::Cooling.link(&[])) { "All loops" } } }
            p.legend.muted { span { i.key.range {} "allowed range" } span { i.key.static {} "safe value" } span { i.key.now {} "now" } }
        }
        (page.tiles(Entity::Site, &facts))
        @if loops.is_empty() { (empty("The site file lists no cooling loop.")) }
        .cards { @for &id in shown { (card(page, id)) } }
        (pager)
    };
    Ok(("Cooling".into(), body))
}

fn card(page: &Page, id: LoopId) -> Markup {
    let (site, cooling) = (page.site(), &page.site()[id]);
    let gauges = [
        ("Supply", Signal::SupplyTemp, cooling.supply_temp.to_f64()),
        ("Return", Signal::ReturnTemp, cooling.return_temp.to_f64()),
        ("Flow", Signal::Flow, cooling.flow.to_f64()),
    ];
    let others = [
        ("Supply setpoint", Signal::SupplySetpoint),
        ("Flow setpoint", Signal::FlowSetpoint),
        ("Pressure", Signal::Dp),
        ("Heat", Signal::Heat),
        ("Chiller", Signal::ChillerPower),
    ];
    let above_dew = page
        .good(Signal::SupplyTemp.of(id))
        .zip(page.good(Signal::DewPoint.of(Entity::Site)))
        .map(|(supply, dew)| supply - dew);
    let (margin, racks): (_, Vec<_>) =
        (Signal::ThermalMargin.of(id), cooling.racks.iter().map(|&rack| &site[rack].id).collect());
    html! {
        section.panel {
            h2 { (cooling.id) " " (page.remarks(id.into())) }
            p.muted {
                @if cooling.medium == Medium::Air { "Air" } @else { "Liquid" }
                @if let Some(parent) = cooling.parent { ", from " (page.entity(&site[parent].id)) }
                @if !racks.is_empty() { ", for " (page.entities(&racks)) }
            }
            (page.own_facts(id.into()))
            dl.readings {
                @for (name, signal, range) in gauges { dt { (name) } (gauge(page, id, signal, range)) }
                @if page.snapshot.reading(margin).is_some() {
                    dt { "GPU margin" } dd.number { (page.value(margin)) }
                    dd { @match page.good(margin) {
                        Some(..0.0) => (warning("too hot at their caps")),
                        Some(_) => span.muted { "below their limit, at their caps" },
                        None => {},
                    } }
                }
                @if let Some(kelvin) = above_dew.filter(|_| cooling.can_condense()) {
                    dt { "Dew margin" } dd.number { (page.look.show(Signal::ThermalMargin, kelvin)) }
                    dd {
                        @if kelvin <= 0.0 { (alarm("condensing")) }
                        @else if kelvin < site.dew_point_margin.0 - DEW_SLACK { (warning("near the dew point")) }
                        @else { span.muted { "above the dew point" } }
                    }
                }
                @for (name, signal) in others {
                    @if page.snapshot.reading(signal.of(id)).is_some() { dt { (name) } dd.number { (page.value(signal.of(id))) } dd {} }
                }
            }
        }
    }
}

fn gauge(page: &Page, id: LoopId, signal: Signal, range: Range<f64>) -> Markup {
    let (value, low) = (page.good(signal.of(id)), range.min.unwrap_or(0.0));
    let tolerance = range.max.map_or(0.0, |max| TOLERANCE * (max - low));
    let is_high = value.zip(range.max).is_some_and(|(value, max)| value > max + tolerance);
    let is_low = value.zip(range.min).is_some_and(|(value, min)| value < min - tolerance);
    let edge = |value: Option<f64>| value.map(|value| page.look.show(signal, value)).unwrap_or_default();
    html! {
        dd.number { (page.value(signal.of(id))) }
        dd {
            @if let Some(max) = range.max {
                @let share = |value: f64|
                    (1.0 - RANGE_SHARE) / 2.0 + RANGE_SHARE * (value - low) / (max - low);
                .gauge.ranged.alarm[is_high || is_low].unknown[value.is_none()] aria-hidden="true" {
                    @for (class, mark) in [("static", range.safe), ("now", value)] { @if let Some(mark) = mark { (at(class, share(mark))) } }
                }
                .edges.muted { span { (edge(range.min)) } span { (edge(range.max)) } }
            }
            @if is_high { (alarm("above its range")) } @else if is_low { (alarm("below its range")) }
        }
    }
}
