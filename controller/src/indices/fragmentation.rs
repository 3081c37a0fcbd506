//! The free GPUs of one moment, and how many of them a job could not use.

use std::collections::BTreeMap;

use unstrand_model::message::Job;
use unstrand_model::site::Site;

/// What a job needs: a number of nodes, each with a number of free GPUs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shape {
    nodes: u32,
    per_node: u32,
}

impl Shape {
    /// Unless a job says otherwise, it fills as few of the largest nodes as it can.
    pub fn of(job: &Job, largest_node: u32) -> Self {
        let gpus = job.gpus_requested.max(1);
        let nodes = job.nodes_requested.unwrap_or(0).max(gpus.div_ceil(largest_node.max(1))).min(gpus);
        Self { nodes, per_node: gpus.div_ceil(nodes) }
    }
}

/// How many nodes have each number of whole GPUs free.
pub(super) struct FreeGpus(BTreeMap<u32, u32>);

impl FreeGpus {
    /// `held` is the number of GPUs in use on each node.
    pub fn new(site: &Site, held: &[f64]) -> Self {
        let mut nodes = BTreeMap::new();
        for (node, held) in site.nodes.iter().zip(held) {
            *nodes.entry((node.gpus.len() as f64 - held + 1e-9) as u32).or_default() += 1;
        }
        Self(nodes)
    }

    /// The free GPUs that a job of this shape cannot use: those on nodes with too few free, or all of them if
    /// too few nodes have enough.
    pub fn unusable(&self, shape: Shape) -> f64 {
        let fits = self.0.range(shape.per_node..).map(|(_, nodes)| nodes).sum::<u32>() >= shape.nodes;
        let unusable = self.0.iter().filter(|&(&free, _)| !fits || free < shape.per_node);
        f64::from(unusable.map(|(free, nodes)| free * nodes).sum::<u32>())
    }
}
