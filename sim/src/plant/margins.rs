//! How far the things that each loop cools stay below their temperature limits.

use unstrand_model::entity::{GpuId, RackId};
use unstrand_model::site::{Medium, Site};

use super::Hall;
use super::gpu::THROTTLE_AT;

/// Margins in kelvin: at the GPUs' dies and memory, at the loop's return, and at the racks' air inlets.
pub type Margins = [f64; 3];

pub const UNLIMITED: Margins = [f64::INFINITY; 3];

/// The limits of a GPU's die and memory. A die without a stated limit must not throttle.
pub fn gpu_limits(site: &Site, gpu: GpuId) -> [f64; 2] {
    let node = site.node_of(gpu);
    [
        node.gpu_temp.max.map_or(THROTTLE_AT, |max| max.0.min(THROTTLE_AT)),
        node.gpu_memory_temp.max.map_or(f64::INFINITY, |max| max.0),
    ]
}

impl Hall {
    /// Lowers each loop's entry in `least` to its present margins. `at_gpus` gives the margin of a rack's GPUs.
    pub(super) fn lower_to_margins(&self, least: &mut [Margins], at_gpus: impl Fn(RackId) -> f64) {
        let mut lower =
            |index: usize, kind: usize, margin: f64| least[index][kind] = least[index][kind].min(margin);
        for rack in self.site.rack_ids() {
            let air = self.loop_of(rack, Medium::Air);
            if let Some(id) = self.loop_of(rack, Medium::Liquid).or(air) {
                lower(id.index(), 0, at_gpus(rack));
            }
            if let Some((id, max)) = air.zip(self.site[rack].inlet_temp.max) {
                lower(id.index(), 2, max.0 - self.inlet(rack));
            }
        }
        for (index, (spec, cooling)) in self.site.cooling_loops.iter().zip(&self.loops).enumerate() {
            spec.return_temp.max.into_iter().for_each(|max| lower(index, 1, max.0 - cooling.return_temp));
        }
    }

    /// The present margin of the rack's hottest GPU.
    pub(super) fn gpu_margin(&self, rack: RackId) -> f64 {
        let margins = self.site.gpus_in(rack).map(|id| {
            let (gpu, [die, memory]) = (&self.gpus[id.index()], gpu_limits(&self.site, id));
            (die - gpu.temp).min(memory - gpu.memory_temp)
        });
        margins.fold(f64::INFINITY, f64::min)
    }
}
