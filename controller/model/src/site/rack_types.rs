//! Which racks are built alike: with the same nodes, GPUs and caps, and cooled the same way.

use indexmap::IndexMap;

use super::{Medium, Site};
use crate::entity::RackId;

/// Each node's GPUs, overhead and highest cap; and whether air cools them.
type Build = (Vec<(usize, Option<u64>, Option<u64>)>, bool);

impl Site {
    /// `None` for a rack without GPUs, of which the site file says too little.
    fn build_of(&self, rack: RackId) -> Option<Build> {
        self.gpus_in(rack).next()?;
        let nodes = self[rack].nodes.iter().map(|&node| &self[node]);
        let mut nodes: Vec<_> = nodes
            .map(|node| {
                (
                    node.gpus.len(),
                    node.overhead.map(|watts| watts.0.to_bits()),
                    node.gpu_cap.max.map(|cap| cap.0.to_bits()),
                )
            })
            .collect();
        nodes.sort_unstable();
        Some((nodes, self[rack].gpu_loop().is_some_and(|id| self[id].medium == Medium::Air)))
    }

    /// The rack itself is among them.
    pub fn racks_built_like(&self, rack: RackId) -> Vec<RackId> {
        let build = self.build_of(rack);
        self.rack_ids()
            .filter(|&other| other == rack || (build.is_some() && self.build_of(other) == build))
            .collect()
    }

    /// The first of the build that the site has the most of, among those whose draw is declared.
    pub fn most_common_rack(&self) -> Option<RackId> {
        let mut counts = IndexMap::new();
        for rack in self.rack_ids().filter(|&rack| self.guaranteed_rack_draw(rack).is_some()) {
            self.build_of(rack).into_iter().for_each(|build| counts.entry(build).or_insert((rack, 0)).1 += 1);
        }
        counts.into_values().rev().max_by_key(|each| each.1).map(|each| each.0)
    }
}
