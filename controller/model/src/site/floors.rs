//! The site file's `floors`, which promise some GPUs a lowest cap, and how the other GPUs share a cut.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Site;
use crate::entity::GpuId;
use crate::job::Job;
use crate::problem::{KeyPath, Problem};
use crate::units::Watts;
use crate::yaml::Scalar;

const MAX_FLOORS: usize = 200;

/// How GPUs give way when power is short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shedding {
    /// Jobs of a lower priority go to their lowest caps before those of a higher one lose anything.
    #[default]
    Priority,
    /// All working GPUs get the same share of their highest cap.
    Even,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FloorFile {
    tenant: Option<Scalar>,
    partition: Option<Scalar>,
    label: Option<BTreeMap<String, Scalar>>,
    gpu_cap: Watts,
}

#[derive(Debug)]
pub struct Floor {
    pub gpu_cap: Watts,
    /// Such as "the floor of 500 W for the tenant acme".
    pub description: String,
    tenant: Option<String>,
    partition: Option<String>,
    /// By node, whether the floor applies whatever runs there.
    covers_node: Vec<bool>,
}

pub(super) fn resolve(written: Vec<FloorFile>, site: &Site, at: &KeyPath) -> Result<Vec<Floor>, Problem> {
    if written.len() > MAX_FLOORS {
        return Err(at.problem(format!("floors: a site has at most {MAX_FLOORS}")));
    }
    written.into_iter().enumerate().map(|(index, floor)| floor.resolve(site, &at.index(index))).collect()
}

impl FloorFile {
    fn resolve(self, site: &Site, at: &KeyPath) -> Result<Floor, Problem> {
        let Self { tenant, partition, label, gpu_cap } = self;
        let (tenant, partition) = (tenant.map(|text| text.0), partition.map(|text| text.0));
        let label = label.filter(|label| label.len() == 1).and_then(|mut label| label.pop_first());
        let (whom, covers_node): (_, Vec<bool>) = match (&tenant, &partition, label) {
            (Some(tenant), None, None) => (format!("the tenant {tenant}"), vec![false; site.nodes.len()]),
            (None, Some(partition), None) => {
                let is_in_it = |node: &super::Node| site[node.rack].partition.as_ref() == Some(partition);
                (format!("the partition {partition}"), site.nodes.iter().map(is_in_it).collect())
            }
            (None, None, Some((name, Scalar(value)))) => {
                let has_it = |node: crate::entity::NodeId| site.label(node.into(), &name) == Some(&value);
                if !site.node_ids().any(has_it) {
                    return Err(at
                        .key("label")
                        .problem("label: no node or rack with nodes has it; check its spelling"));
                }
                (format!("the label {name}: {value}"), site.node_ids().map(has_it).collect())
            }
            _ => return Err(at.problem("a floor is for one `tenant`, one `partition` or one `label`")),
        };
        if site.nodes.iter().all(|node| node.gpu_cap.max.is_none_or(|max| max < gpu_cap)) {
            return Err(at
                .key("gpu_cap")
                .problem("gpu_cap: is for one GPU, and no node's `gpu_cap.max` is that high"));
        }
        let description = crate::problem::printable(&format!("the floor of {gpu_cap} for {whom:.300}"));
        Ok(Floor { gpu_cap, description, tenant, partition, covers_node })
    }
}

impl Floor {
    /// Whether it names a partition that no rack has, so that it applies only to jobs that name it.
    pub fn has_unknown_partition(&self) -> bool {
        self.partition.is_some() && !self.covers_node.contains(&true)
    }
}

impl Site {
    /// The index of the highest floor that applies to a GPU while it runs `job`, and the cap that it promises there.
    #[inline]
    pub fn floor_of(&self, gpu: GpuId, job: Option<&Job>) -> Option<(usize, Watts)> {
        let applies = |(_, floor): &(usize, &Floor)| {
            let is_for = |job: &Job| {
                (floor.tenant.is_some() && floor.tenant == job.tenant)
                    || (floor.partition.is_some() && floor.partition == job.partition)
            };
            floor.covers_node[self[gpu].node.index()] || job.is_some_and(is_for)
        };
        let floors = self.floors.iter().enumerate().filter(applies);
        let (index, floor) = floors.max_by(|a, b| a.1.gpu_cap.0.total_cmp(&b.1.gpu_cap.0))?;
        Some((index, floor.gpu_cap.min(self.node_of(gpu).gpu_cap.max?)))
    }
}
