//! The racks as a heat map, with pages for a rack's nodes and a node's GPUs.

use indexmap::IndexMap;
use maud::{Markup, html};
use unstrand_model::entity::{Entity, EntityKind, GpuId, NodeId, RackId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId};

use super::parts::{alarm, empty, panel, table, text};
use super::values::none;
use super::{Drawn, Page, View};

const SHADES: usize = 5;
/// If the site has more nodes than this, racks are drawn without their individual nodes.
const MAX_NODES: usize = 4000;
/// Up to this many racks are drawn large.
const FEW_RACKS: usize = 24;

#[derive(Clone, Copy)]
struct Measure {
    key: &'static str,
    label: &'static str,
    group_signal: Signal,
    gpu_signal: Signal,
    /// The minimum width of the colour scale, so that nearly uniform values do not span all of its shades.
    min_width: f64,
}

const MEASURES: [Measure; 3] = [
    Measure {
        key: "temp",
        label: "Hottest GPU",
        group_signal: Signal::GpuTemp,
        gpu_signal: Signal::Temp,
        min_width: 15.0,
    },
    Measure {
        key: "power",
        label: "GPU power",
        group_signal: Signal::GpuPower,
        gpu_signal: Signal::Power,
        min_width: 200.0,
    },
    Measure {
        key: "util",
        label: "Utilisation",
        group_signal: Signal::GpuUtil,
        gpu_signal: Signal::Util,
        min_width: 0.5,
    },
];
/// Measures of the rack itself, which are available without GPU telemetry.
const RACK_MEASURES: [Measure; 2] = [
    Measure {
        key: "inlet",
        label: "Inlet air",
        group_signal: Signal::InletTemp,
        gpu_signal: Signal::Temp,
        min_width: 10.0,
    },
    Measure {
        key: "draw",
        label: "Rack power",
        group_signal: Signal::Power,
        gpu_signal: Signal::Power,
        min_width: 2000.0,
    },
];

#[derive(Clone, Copy)]
struct Scale {
    signal: Signal,
    /// The lowest and highest value on the scale. It is `None` if no reading is good.
    range: Option<(f64, f64)>,
}

impl Scale {
    fn of(page: &Page, signal: Signal, min_width: f64, entities: impl Iterator<Item = Entity>) -> Self {
        let values: Vec<_> = entities.filter_map(|entity| page.good(signal.of(entity))).collect();
        let extremes = values.iter().copied().reduce(f64::min).zip(values.into_iter().reduce(f64::max));
        let widened = |(least, most): (f64, f64)| {
            (least.min(most - min_width).max(least.min(0.0)), most.max(min_width))
        };
        Self { signal, range: extremes.map(widened) }
    }

    fn class(self, page: &Page, entity: impl Into<Entity>) -> String {
        let Some((value, (least, most))) = page.good(self.signal.of(entity)).zip(self.range) else {
            return "unknown".into();
        };
        format!("shade-{}", (((value - least) / (most - least) * SHADES as f64) as usize).min(SHADES - 1))
    }

    fn legend(self, page: &Page) -> Markup {
        let Self { signal, range } = self;
        html! {
            p.legend.muted {
                @if let Some((least, most)) = range {
                    span { (page.look.show(signal, least)) @for shade in 0..SHADES { i class={ "key shade-" (shade) } {} } (page.look.show(signal, most)) }
                }
                span { i.key.unknown {} "no fresh reading" }
            }
        }
    }
}

pub fn draw(page: &Page) -> Drawn {
    let site = page.site();
    let find = |key, kind| page.choice.get(key).map(|name| site.find(name, &[kind])).transpose();
    match (find("node", EntityKind::Node)?, find("rack", EntityKind::Rack)?) {
        (Some(Entity::Node(id)), _) => Ok((site[id].id.clone(), node(page, id))),
        (_, Some(Entity::Rack(id))) => Ok((site[id].id.clone(), rack(page, id))),
        _ => Ok(("Floor".into(), hall(page))),
    }
}

/// Returns the selected measure, and the switch between the offered measures.
fn choose(page: &Page, offered: &[Measure]) -> (Measure, Markup) {
    let chosen = offered
        .iter()
        .find(|each| Some(each.key) == page.choice.get("by"))
        .or(offered.first())
        .unwrap_or(&MEASURES[0]);
    (
        *chosen,
        page.switch(
            "Shade by",
            "by",
            chosen.key,
            &offered.iter().map(|each| (each.key, each.label)).collect::<Vec<_>>(),
        ),
    )
}

fn short(page: &Page, id: SignalId) -> Markup {
    match page.snapshot.reading(id) {
        Some(Reading::Stale { last, .. }) => html! { s { (page.look.show(id.signal, last)) } " stale" },
        Some(Reading::Good { value, .. }) => text(page.look.show(id.signal, value)),
        Some(reading) => text(reading.quality().name()),
        None => text("–"),
    }
}

fn throttled(page: &Page, entity: impl Into<Entity>) -> Option<f64> {
    let entity = entity.into();
    let signal =
        if entity.kind() == EntityKind::Gpu { Signal::ThermalThrottle } else { Signal::ThrottledGpus };
    page.good(signal.of(entity)).map(f64::round).filter(|&count| count > 0.0)
}

fn hall(page: &Page) -> Markup {
    let site = page.site();
    let is_read = |measure: &Measure| {
        site.rack_ids().any(|rack| page.snapshot.reading(measure.group_signal.of(rack)).is_some())
    };
    let (measure, switch) =
        choose(page, &MEASURES.into_iter().chain(RACK_MEASURES).filter(is_read).collect::<Vec<_>>());
    // A rack draws many times what a node does, so only some measures share a scale.
    let has_nodes = site.nodes.len() <= MAX_NODES && MEASURES.iter().any(|each| each.key == measure.key);
    let parts: Vec<Entity> = if has_nodes {
        site.node_ids().map(Into::into).collect()
    } else {
        site.rack_ids().map(Into::into).collect()
    };
    let scale = Scale::of(page, measure.group_signal, measure.min_width, parts.into_iter());
    let mut zones = IndexMap::<_, Vec<_>>::new();
    site.rack_ids().for_each(|id| {
        zones.entry(site[id].zone.as_ref().or(site[id].partition.as_ref())).or_default().push(id)
    });
    let cabinet = |id: RackId| {
        let (has_alarm, slowed) =
            ([Signal::Alarm, Signal::Leak].iter().any(|flag| page.is_set(flag.of(id))), throttled(page, id));
        html! {
            a.rack.alarm[has_alarm || slowed.is_some()] href=(View::Floor.link(&[("rack", &site[id].id), ("by", page.choice.get("by").unwrap_or_default())])) {
                b { (site[id].id) }
                span.slots {
                    @if has_nodes && !site[id].nodes.is_empty() {
                        @for &node in &site[id].nodes { i class=(scale.class(page, node)) {} }
                    } @else { i class=(scale.class(page, id)) {} }
                }
                span { (short(page, measure.group_signal.of(id))) }
                @if has_alarm { (alarm("alarm")) } @else if let Some(count) = slowed { (alarm(html! { (count) " hot" })) }
            }
        }
    };
    html! {
        .heading { h1 { "Floor" } (switch) (scale.legend(page)) }
        @if site.racks.is_empty() { (empty("The site file lists no rack.")) }
        .zones {
            @for (zone, racks) in zones {
                section.panel {
                    h2 { (zone.map_or("Racks", String::as_str)) }
                    .racks.large[site.racks.len() <= FEW_RACKS] { @for id in racks { (cabinet(id)) } }
                }
            }
        }
        p.muted { @if has_nodes { "Each stripe is a node. " } "A hot GPU is one that heat slows." }
    }
}

fn facts(page: &Page, entity: Entity) -> Markup {
    let facts = [
        ("Draw", Signal::Power),
        ("GPU power", Signal::GpuPower),
        ("Utilisation", Signal::GpuUtil),
        ("Hottest GPU", Signal::GpuTemp),
        ("Margin at their caps", Signal::ThermalMargin),
        ("Inlet air", Signal::InletTemp),
    ];
    html! { (page.own_facts(entity)) (page.tiles(entity, &facts)) }
}

fn rack(page: &Page, id: RackId) -> Markup {
    let (site, rack, (measure, switch)) = (page.site(), &page.site()[id], choose(page, &MEASURES));
    let scale = Scale::of(page, measure.gpu_signal, measure.min_width, site.gpus_in(id).map(Into::into));
    let cell = |gpu: GpuId| {
        html! {
            span class={ "gpu " (scale.class(page, gpu)) @if throttled(page, gpu).is_some() { " alarm" } } title=(site[gpu].id) {
                (short(page, measure.gpu_signal.of(gpu))) @if throttled(page, gpu).is_some() { " hot" }
            }
        }
    };
    let row = |&node: &NodeId| {
        let gpus = html! { .gpus { @for &gpu in &site[node].gpus { (cell(gpu)) } } };
        [page.entity(&site[node].id), gpus, page.value(Signal::GpuPower.of(node)), page.remarks(node.into())]
    };
    let (nodes, pager) = page.paged(&rack.nodes);
    let supplies = rack
        .feeds
        .iter()
        .map(|&feed| &site[feed].id)
        .chain([rack.cooling_loop, rack.air_loop].into_iter().flatten().map(|id| &site[id].id));
    html! {
        .heading {
            h1 { a href=(View::Floor.link(&[])) { "Floor" } " / " (rack.id) " " (page.remarks(id.into())) }
            p.muted { (page.entities(&supplies.collect::<Vec<_>>())) }
        }
        (facts(page, id.into()))
        section.panel {
            .heading { h2 { "Nodes" } (switch) (scale.legend(page)) }
            (table(["Node", "GPUs", ">GPU power", "Remarks"], nodes.iter().map(row), "The site file lists no node in it.")) (pager)
        }
    }
}

fn node(page: &Page, id: NodeId) -> Markup {
    let (site, node) = (page.site(), &page.site()[id]);
    let row = |&gpu: &GpuId| {
        let value = |signal: Signal| page.value(signal.of(gpu));
        let job = page.snapshot.jobs.iter().find(|job| job.gpus.contains(&gpu));
        let is_capped = page.good(Signal::PowerThrottle.of(gpu)).is_some_and(|flag| flag >= 0.5);
        [
            text(&site[gpu].id),
            value(Signal::Temp),
            value(Signal::Power),
            value(Signal::PowerCap),
            value(Signal::Util),
            value(Signal::SmActive),
            value(Signal::Clock),
            job.map_or_else(none, |job| text(&job.id)),
            html! { @if throttled(page, gpu).is_some() { (alarm("heat slows it")) } @else if is_capped { "at its cap" } (page.own_readings(gpu.into())) },
        ]
    };
    let titles =
        ["GPU", ">Temperature", ">Power", ">Cap", ">Utilisation", ">Computing", ">Clock", "Job", "Remarks"];
    html! {
        .heading {
            h1 { a href=(View::Floor.link(&[])) { "Floor" } " / " (page.entity(&site[node.rack].id)) " / " (node.id) " " (page.remarks(id.into())) }
            p { a href=(View::Audit.link(&[("entity", &node.id)])) { "Its audit log" } }
        }
        (facts(page, id.into()))
        (panel("GPUs", table(titles, node.gpus.iter().map(row), "It has no GPU.")))
    }
}
