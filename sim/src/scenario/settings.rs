//! How a scenario sets each loop, rack and node.

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::units::{Celsius, Kelvin, LitresPerMinute, Watts};
use unstrand_model::yaml::Scalar;

use super::find_all;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoopSettings {
    pub supply_temp: Celsius,
    pub flow: LitresPerMinute,
    pub design_flow: LitresPerMinute,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RackSettings {
    /// How far recirculated exhaust air raises the rack's inlet temperature above the supply.
    pub recirculation: Kelvin,
    /// The rack's coolant flow, as a fraction of an unfouled rack's.
    pub flow_share: f64,
    /// The bandwidth of its uplinks as a share of healthy ones.
    pub uplink_share: f64,
}

impl Default for RackSettings {
    fn default() -> Self {
        Self { recirculation: Kelvin(1.0), flow_share: 1.0, uplink_share: 1.0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NodeSettings {
    pub cap: Watts,
    pub min_cap: Watts,
    pub max_cap: Watts,
    /// The GPUs' work per clock cycle, as a fraction of a healthy GPU's.
    pub speed: f64,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LoopFile {
    supply_temp: Option<Celsius>,
    flow: Option<LitresPerMinute>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeFile {
    gpu_cap: Option<Watts>,
    speed: Option<f64>,
}

/// Expands settings that are keyed by ranges of ids into one entry for each entity of a kind.
fn per_entity<T: Clone + Default>(
    site: &Site,
    kind: EntityKind,
    written: IndexMap<Scalar, T>,
    at: &KeyPath,
) -> Result<Vec<T>, Problem> {
    let mut all = vec![T::default(); site.count(kind)];
    for (Scalar(pattern), settings) in written {
        find_all(site, kind, &pattern, &at.key(&pattern))?
            .into_iter()
            .for_each(|entity| all[entity.index()] = settings.clone());
    }
    Ok(all)
}

pub(super) fn loops(
    site: &Site,
    written: IndexMap<Scalar, LoopFile>,
    at: &KeyPath,
) -> Result<Vec<LoopSettings>, Problem> {
    let written = per_entity(site, EntityKind::CoolingLoop, written, at)?;
    let settings = site.cooling_loops.iter().zip(written).map(|(cooling, written)| {
        let supply_temp = written.supply_temp.or(cooling.supply_temp.safe);
        let flow = written.flow.or(cooling.flow.safe).or(cooling.flow.max).filter(|flow| flow.0 > 0.0);
        let lacking = || {
            at.problem(format!(
                "{} needs a `supply_temp` and a `flow` here, or their `safe` values in the site",
                cooling.id
            ))
        };
        let (supply_temp, flow) = supply_temp.zip(flow).ok_or_else(lacking)?;
        Ok(LoopSettings { supply_temp, flow, design_flow: cooling.flow.max.unwrap_or(flow).max(flow) })
    });
    settings.collect()
}

pub(super) fn racks(
    site: &Site,
    written: IndexMap<Scalar, RackSettings>,
    at: &KeyPath,
) -> Result<Vec<RackSettings>, Problem> {
    let racks = per_entity(site, EntityKind::Rack, written, at)?;
    if racks.iter().any(|rack| {
        !(0.05..=2.0).contains(&rack.flow_share)
            || !(0.05..=1.0).contains(&rack.uplink_share)
            || rack.recirculation > Kelvin(50.0)
    }) {
        let message = "flow_share must lie between 0.05 and 2, uplink_share between 0.05 and 1, and recirculation be at most 50 K";
        return Err(at.problem(message));
    }
    Ok(racks)
}

pub(super) fn nodes(
    site: &Site,
    written: IndexMap<Scalar, NodeFile>,
    at: &KeyPath,
) -> Result<Vec<NodeSettings>, Problem> {
    let written = per_entity(site, EntityKind::Node, written, at)?;
    let settings = site.nodes.iter().zip(written).map(|(node, written)| {
        let max_cap = node.gpu_cap.max.unwrap_or(Watts(700.0));
        let min_cap = node.gpu_cap.min.unwrap_or(max_cap * (2.0 / 7.0));
        let speed = written.speed.unwrap_or(1.0);
        match written.gpu_cap.unwrap_or(max_cap) {
            _ if !(0.05..=1.0).contains(&speed) => {
                Err(at.problem(format!("the `speed` of {} must lie between 0.05 and 1", node.id)))
            }
            cap if cap >= min_cap && cap <= max_cap && cap.0 >= 10.0 => {
                Ok(NodeSettings { cap, min_cap, max_cap, speed })
            }
            _ => Err(at.problem(format!(
                "the `gpu_cap` of {} must lie between {min_cap} and {max_cap}, and be at least 10 W",
                node.id
            ))),
        }
    });
    settings.collect()
}
