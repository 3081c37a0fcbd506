//! Which racks are built alike: with the same nodes, GPUs and caps, and cooled the same way.

use indexmap::IndexMap;

use super::{Medium, Site};
use crate::entity::RackId;

/// The GPU count, overhead and maximum cap of each node, and whether the rack's GPUs are air-cooled.
type RackConfig = (Vec<(usize, Option<u64>, Option<u64>)>, bool);

impl Site {
    /// Returns `None` for a rack without GPUs, because the site file says too little to compare it.
    fn config_of(&self, rack: RackId) -> Option<RackConfig> {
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

    /// The racks with the same configuration as `rack`, including `rack` itself.
    pub fn racks_built_like(&self, rack: RackId) -> Vec<RackId> {
        let config = self.config_of(rack);
        self.rack_ids()
            .filter(|&other| other == rack || (config.is_some() && self.config_of(other) == config))
            .collect()
    }

    /// The first rack of the most common configuration, among the racks whose draw is declared.
    pub fn most_common_rack(&self) -> Option<RackId> {
        let mut counts = IndexMap::new();
        for rack in self.rack_ids().filter(|&rack| self.guaranteed_rack_draw(rack).is_some()) {
            self.config_of(rack)
                .into_iter()
                .for_each(|config| counts.entry(config).or_insert((rack, 0)).1 += 1);
        }
        counts.into_values().rev().max_by_key(|each| each.1).map(|each| each.0)
    }
}
