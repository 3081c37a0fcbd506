//! Nodes: whether they take GPU pods, and how they divide their GPUs.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;

use super::cache::Object;
use super::metadata::{Metadata, device_count};

/// MIG divides a large GPU into this many slices.
pub(super) const MIG_SLICES: f64 = 7.0;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Node {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    allocatable: HashMap<String, Value>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

/// The part of a GPU that one unit of the GPU resource, and one MIG slice, stand for.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub unit: f64,
    pub mig_slice: f64,
}

impl Division {
    pub const NONE: Self = Self { unit: 1.0, mig_slice: 1.0 / MIG_SLICES };

    /// The GPUs that one of the resource `name` stands for, where `gpu_resource` is the name for whole GPUs.
    pub fn gpus_in(self, name: &str, gpu_resource: &str) -> f64 {
        match name.strip_suffix(".shared").unwrap_or(name) {
            name if name == gpu_resource => self.unit,
            name => mig_slices(name).map_or(0.0, |slices| slices * self.mig_slice),
        }
    }
}

/// The slices in a name such as `nvidia.com/mig-3g.40gb` or `gpu-0-mig-3g40gb-9-0`.
pub(super) fn mig_slices(name: &str) -> Option<f64> {
    let (size, _) = name.split_once("mig-")?.1.split_once('g')?;
    size.rsplit('.').next()?.parse::<u8>().ok().map(f64::from)
}

impl Object for Node {
    const PATH: &str = "/api/v1/nodes";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Node {
    /// Sites taint their GPU nodes to keep other pods off, so a taint closes a node only if its key is not in `tolerated`.
    pub fn is_closed(&self, tolerated: &HashSet<&str>) -> bool {
        let repels = |taint: &Taint| {
            // Every pod tolerates these for a few minutes.
            let is_condition = taint.key.starts_with("node.kubernetes.io/");
            taint.effect != "PreferNoSchedule" && (is_condition || !tolerated.contains(&*taint.key))
        };
        self.spec.unschedulable
            || self.spec.taints.iter().any(repels)
            || self.status.conditions.iter().any(|each| each.r#type == "Ready" && each.status != "True")
    }

    /// With time slices or MIG, a node offers more units than its `gpus`. All that it offers add up to those.
    pub fn division(&self, gpus: usize, gpu_resource: &str) -> Division {
        let offered = |division: Division| -> f64 {
            let each = self.status.allocatable.iter();
            each.map(|(name, amount)| device_count(amount) * division.gpus_in(name, gpu_resource)).sum()
        };
        let [units, slices] =
            [(1.0, 0.0), (0.0, 1.0)].map(|(unit, mig_slice)| offered(Division { unit, mig_slice }));
        let for_mig = (gpus as f64 - units).max((slices / MIG_SLICES).min(1.0));
        Division {
            unit: if units > gpus as f64 { (gpus as f64 - for_mig).max(0.0) / units } else { 1.0 },
            mig_slice: if slices > 0.0 { (for_mig / slices).min(0.5) } else { Division::NONE.mig_slice },
        }
    }
}
