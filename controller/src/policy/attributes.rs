//! The site-file values and related entities that scripts see on each kind of entity.

use std::collections::BTreeSet;

use rhai::{Array, Dynamic, Map};
use unstrand_model::entity::{Entity, EntityKind, FeedId, GpuId, NodeId, RackId};
use unstrand_model::message::JobState;
use unstrand_model::site::{Medium, Range, Site, day_name};
use unstrand_model::units::Measure;

use super::api_redundant_set::RedundantSet;
use super::call::StateReader;
use crate::state::State;

/// The value of an attribute, or `None` where the site file leaves it out.
pub(super) fn value(reader: &StateReader, entity: Entity, name: &str) -> Option<Dynamic> {
    let may_change = entity.kind() == EntityKind::Job || matches!(name, "job" | "jobs" | "local_time");
    let state = &*if may_change { reader.borrow() } else { reader.constants() };
    let site: &Site = state.site();
    match (entity, name) {
        (_, "id") => Some(state.name_of(entity).into()),
        (_, "site") => one(Entity::Site),
        (_, "gpu_count") => Some((gpu_count(state, entity) as rhai::INT).into()),
        (_, "labels") => {
            let label = |name: &str| (name.into(), site.label(entity, name).unwrap_or_default().into());
            Some(site.labels.names().map(label).collect::<Map>().into())
        }
        (Entity::Job(id), "racks") => list(site.racks_of(state.jobs().get(id)?)),
        (_, "racks") => list(racks(site, entity)),
        (_, "nodes") => list(nodes(state, entity)),
        (_, "gpus") => list(gpus(state, entity)),

        (Entity::Site, "name") => Some(site.name.as_str().into()),
        (Entity::Site, "tick") => Some(site.tick.as_seconds().into()),
        (Entity::Site, "local_time") => site.local_time(state.now()).map(|time| {
            let small = [
                ("month", time.month()),
                ("day", time.day()),
                ("hour", time.hour()),
                ("minute", time.minute()),
            ];
            let numbers =
                small.into_iter().map(|(key, number)| (key, number.into())).chain([("year", time.year())]);
            let numbers = numbers.map(|(key, number)| (key.into(), rhai::INT::from(number).into()));
            numbers.chain([("weekday".into(), day_name(time.weekday()).into())]).collect::<Map>().into()
        }),
        (Entity::Site, "contracted_power") => measure(site.contracted_power),
        (Entity::Site, "feeds") => list(site.feed_ids()),
        (Entity::Site, "cooling_loops") => list(site.loop_ids()),
        (Entity::Site, "jobs") => list(state.entities(EntityKind::Job)),

        (Entity::Feed(id), "limit") => measure(Some(site[id].limit)),
        (Entity::Feed(id), "static_cap") => measure(site[id].static_cap),
        (Entity::Feed(id), "other_load") => measure(site[id].other_load),
        (Entity::Feed(id), "voltage") => measure(site[id].voltage),
        (Entity::Feed(id), "phases") => Some(rhai::INT::from(site[id].phases).into()),
        (Entity::Feed(id), "power_factor") => site[id].power_factor.map(Dynamic::from),
        (Entity::Feed(id), "parent") => one(site[id].parent?),
        (Entity::Feed(id), "children") => list(site[id].children.iter().copied()),
        (Entity::Feed(id), "partners") => list(site.partners(id)),
        (Entity::Feed(id), "efficiency") => Some(site[id].efficiency.into()),
        (Entity::Feed(id), "catcher") => Some(site[id].is_catcher.into()),
        (Entity::Feed(id), "head") => one(site.power.head_of(site, id)),
        (Entity::Feed(id), "capacity") => measure(Some(site.power.capacity(site, id))),
        (Entity::Feed(id), "group_nodes") => list(group_nodes(site, id)),
        (Entity::Feed(id), "group_gpu_count") => Some((gpu_count_of_set(site, id) as rhai::INT).into()),
        (Entity::Feed(id), "redundant_set") => Some(Dynamic::from(RedundantSet(id))),

        (Entity::CoolingLoop(id), "medium") => {
            Some(if site[id].medium == Medium::Air { "air" } else { "liquid" }.into())
        }
        (Entity::CoolingLoop(id), "coolant") => {
            let properties =
                [("density", site[id].coolant.density), ("specific_heat", site[id].coolant.specific_heat)];
            Some(
                properties.into_iter().map(|(key, value)| (key.into(), value.into())).collect::<Map>().into(),
            )
        }
        (Entity::CoolingLoop(id), "partial") => Some(site[id].partial.into()),
        (Entity::CoolingLoop(id), "condenser") => Some(site[id].is_condenser.into()),
        (Entity::CoolingLoop(id), "is_tuned") => Some(state.is_tuned(id).into()),
        (Entity::CoolingLoop(id), "capacity") => measure(site[id].capacity),
        (Entity::CoolingLoop(id), "approach") => measure(Some(site[id].approach)),
        (Entity::CoolingLoop(id), "parent") => one(site[id].parent?),
        (Entity::CoolingLoop(id), "children") => list(site[id].children.iter().copied()),

        (Entity::Rack(id), "zone") => site[id].zone.as_deref().map(Into::into),
        (Entity::Rack(id), "partition") => site[id].partition.as_deref().map(Into::into),
        (Entity::Rack(id), "other_load") => measure(site[id].other_load),
        (Entity::Rack(id), "feeds") => list(site[id].feeds.iter().copied()),
        (Entity::Rack(id), "cooling_loop") => one(site[id].cooling_loop?),
        (Entity::Rack(id), "air_loop") => one(site[id].air_loop?),

        (Entity::Node(id), "overhead") => measure(site[id].overhead),
        (Entity::Node(id), "gpu_clock") => measure(site[id].gpu_clock),
        (Entity::Node(_) | Entity::Rack(_), "jobs") => list(
            gpus(state, entity)
                .into_iter()
                .filter_map(|gpu| state.jobs().on_gpu(gpu))
                .collect::<BTreeSet<_>>(),
        ),
        (Entity::Node(id), "shares_power") => {
            Some(site[id].gpus.iter().any(|&gpu| state.cap_consent(gpu).is_shared).into())
        }
        (Entity::Node(id), "rack") => one(site[id].rack),

        (Entity::Gpu(id), "node") => one(site[id].node),
        (Entity::Gpu(id), "rack") => one(site.rack_of(id)),
        (Entity::Gpu(id), "job") => one(state.jobs().on_gpu(id)?),

        (Entity::Job(id), "tenant") => state.jobs().get(id)?.tenant.as_deref().map(Into::into),
        (Entity::Job(id), "running_for") => {
            Some(state.jobs().seen_running(id).map_or(0.0, |since| (state.now() - since).as_seconds()).into())
        }
        (Entity::Job(id), _) => state.jobs().get(id).map(|job| match name {
            "state" => if job.state == JobState::Waiting { "waiting" } else { "running" }.into(),
            "priority" => rhai::INT::from(job.priority).into(),
            "synchronous" => job.synchronous.into(),
            _ => rhai::INT::from(job.gpus_requested).into(),
        }),
        _ => None,
    }
}

/// Returns a range under `.limits`. `name` must be one that this kind of entity has.
pub(super) fn range(site: &Site, entity: Entity, name: &str) -> Range<f64> {
    match (entity, name) {
        (Entity::CoolingLoop(id), "supply_temp") => site[id].supply_temp.to_f64(),
        (Entity::CoolingLoop(id), "return_temp") => site[id].return_temp.to_f64(),
        (Entity::CoolingLoop(id), "flow") => site[id].flow.to_f64(),
        (Entity::Rack(id), "inlet_temp") => site[id].inlet_temp.to_f64(),
        (Entity::Node(id), "gpu_cap") => site[id].gpu_cap.to_f64(),
        (Entity::Node(id), "gpu_temp") => site[id].gpu_temp.to_f64(),
        (Entity::Node(id), "gpu_memory_temp") => site[id].gpu_memory_temp.to_f64(),
        (Entity::Gpu(id), _) => range(site, site[id].node.into(), name),
        _ => Range::default(),
    }
}

fn group_nodes(site: &Site, feed: FeedId) -> impl Iterator<Item = NodeId> {
    let racks: BTreeSet<_> =
        site.redundant_set(feed).iter().flat_map(|&member| &site[member].racks).collect();
    racks.into_iter().flat_map(|&rack| site[rack].nodes.iter().copied())
}

fn racks(site: &Site, entity: Entity) -> Vec<RackId> {
    match entity {
        Entity::Site => site.rack_ids().collect(),
        Entity::Feed(id) => site[id].racks.clone(),
        Entity::CoolingLoop(id) => site[id].racks.clone(),
        Entity::Rack(id) => vec![id],
        _ => Vec::new(),
    }
}

fn nodes(state: &State, entity: Entity) -> Vec<NodeId> {
    let site = state.site();
    match entity {
        Entity::Node(id) => vec![id],
        Entity::Job(_) => {
            let nodes: BTreeSet<_> = gpus(state, entity).into_iter().map(|gpu| site[gpu].node).collect();
            nodes.into_iter().collect()
        }
        _ => racks(site, entity).into_iter().flat_map(|rack| site[rack].nodes.iter().copied()).collect(),
    }
}

fn gpus(state: &State, entity: Entity) -> Vec<GpuId> {
    match entity {
        Entity::Gpu(id) => vec![id],
        Entity::Job(id) => state.jobs().get(id).map(|job| job.gpus.clone()).unwrap_or_default(),
        _ => nodes(state, entity)
            .into_iter()
            .flat_map(|node| state.site()[node].gpus.iter().copied())
            .collect(),
    }
}

pub(super) fn gpu_count_of_set(site: &Site, feed: FeedId) -> usize {
    group_nodes(site, feed).map(|node| site[node].gpus.len()).sum()
}

pub(super) fn gpu_count(state: &State, entity: Entity) -> usize {
    match entity {
        Entity::Site => state.site().gpus.len(),
        Entity::Node(id) => state.site()[id].gpus.len(),
        Entity::Rack(id) => state.site()[id].nodes.iter().map(|&node| state.site()[node].gpus.len()).sum(),
        Entity::Job(id) => state.jobs().get(id).map_or(0, |job| job.gpus.len()),
        Entity::Gpu(_) => 1,
        _ => nodes(state, entity).into_iter().map(|node| state.site()[node].gpus.len()).sum(),
    }
}

fn measure(quantity: Option<impl Measure>) -> Option<Dynamic> {
    quantity.map(|quantity| quantity.value().into())
}

fn one(entity: impl Into<Entity>) -> Option<Dynamic> {
    Some(Dynamic::from(entity.into()))
}

fn list<T: Into<Entity>>(entities: impl IntoIterator<Item = T>) -> Option<Dynamic> {
    Some(entities.into_iter().filter_map(one).collect::<Array>().into())
}
