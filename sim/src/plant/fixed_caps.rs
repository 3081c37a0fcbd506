//! The highest constant caps that no load can take past a limit.

use unstrand_model::entity::NodeId;
use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use super::Hall;
use super::electrical::Case;
use super::gpu::Gpu;
use super::job::SERVING_MEMORY_ACTIVE;
use super::margins::gpu_limits;
use crate::scenario::{LoopSettings, NodeSettings, Scenario};

impl Hall {
    /// Whether no feed is overloaded, with any other feed lost, while every GPU truly draws all that its cap allows.
    pub(crate) fn carries_worst_case(&self) -> bool {
        let racks = self.worst_case();
        self.power_tree.cases(&self.site).iter().all(|case| case.room(&racks) >= 0.0)
    }

    fn worst_case(&self) -> Vec<f64> {
        self.site.rack_ids().map(|rack| self.rack_draw(rack, Gpu::most_draw)).collect()
    }

    /// Raises the caps that may be written together, a watt at a time. Each stops where its worst case would overload a feed,
    /// or overheat one of its GPUs under `cooling`.
    pub(crate) fn highest_fixed_caps(
        mut self,
        scenario: &Scenario,
        cooling: &[LoopSettings],
    ) -> Vec<NodeSettings> {
        let (site, mut nodes) = (self.site.clone(), scenario.nodes.clone());
        let may_write = |&id: &NodeId| {
            let is_ranged = site[id].gpu_cap.min.and(site[id].gpu_cap.max).is_some();
            is_ranged
                && site[id]
                    .gpus
                    .first()
                    .is_some_and(|&gpu| scenario.may_write(ActionKind::PowerCap, gpu.into()))
        };
        let mut rising: Vec<_> = site.node_ids().filter(may_write).collect();
        self.loops.iter_mut().zip(cooling).for_each(|(each, &settings)| each.jump_to(settings));
        rising.iter().for_each(|&id| self.set_cap(id, nodes[id.index()].min_cap.0));
        rising.iter().for_each(|&id| nodes[id.index()].cap = nodes[id.index()].min_cap);
        let cases = self.power_tree.cases(&site);
        while !rising.is_empty() {
            let next = |node: NodeSettings| (node.cap + Watts(1.0)).min(node.max_cap);
            rising.iter().for_each(|&id| self.set_cap(id, next(nodes[id.index()]).0));
            self.rack_power = self.worst_case();
            self.settle_cooling();
            let full: Vec<&Case> = cases.iter().filter(|case| case.room(&self.rack_power) < 0.0).collect();
            rising.retain(|&id| {
                let (node, rack) = (&mut nodes[id.index()], site[id].rack);
                let fits = full.iter().all(|case| case.weights[rack.index()] <= 0.0) && self.stays_cool(id);
                node.cap = if fits { next(*node) } else { node.cap };
                self.set_cap(id, node.cap.0);
                fits && node.cap < node.max_cap
            });
        }
        nodes
    }

    fn set_cap(&mut self, node: NodeId, cap: f64) {
        self.site[node].gpus.iter().for_each(|gpu| self.gpus[gpu.index()].cap = cap);
    }

    fn stays_cool(&self, node: NodeId) -> bool {
        let sink = self.sink(self.site[node].rack);
        self.site[node].gpus.iter().all(|&id| {
            let gpu = &self.gpus[id.index()];
            sink.temp(gpu.thermal_load(gpu.cap))
                <= gpu.sink_limit(gpu.cap, SERVING_MEMORY_ACTIVE, gpu_limits(&self.site, id))
        })
    }
}
