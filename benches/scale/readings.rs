//! The plant's readings as real devices would report them: eight per GPU, at each device's resolution,
//! staggered by node.

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::message::{Inputs, Sample};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_sim::plant::Plant;

pub const EVERY: Span = Span::seconds(5);
const JITTER_MS: i64 = 20;

pub fn is_of_building(entity: Entity) -> bool {
    entity.kind() < EntityKind::Node
}

/// NVML gives milliwatts, and dcgm-exporter six decimal places.
fn decimal_places(sample: &Sample) -> Option<i32> {
    match (sample.signal.signal, sample.signal.entity) {
        (Signal::TensorActive | Signal::MemoryUsed | Signal::FabricLatency, _) => None,
        (Signal::Power, Entity::Gpu(_)) | (Signal::FabricUtil, _) => Some(3),
        (Signal::SmActive, _) => Some(6),
        _ => Some(2),
    }
}

/// The readings of the next five seconds. Each node is sampled at its own moment in that time.
pub fn next(plant: &mut Plant, site: &Site, rng: &mut fastrand::Rng) -> Inputs {
    let (mut inputs, nodes) = (plant.advance(), site.nodes.len() as i64);
    let moment =
        |node| plant.now() - EVERY + Span(node * (EVERY.0 - JITTER_MS) / nodes + rng.i64(0..JITTER_MS));
    let moments: Vec<_> = (0..nodes).map(moment).collect();
    inputs.samples.retain_mut(|sample| {
        let Some(scale) = decimal_places(sample).map(|places| 10_f64.powi(places)) else { return false };
        (sample.value, sample.fresh_for) =
            (sample.value.map(|value| (value * scale).round() / scale), EVERY * 3);
        sample.time = match sample.signal.entity {
            Entity::Gpu(gpu) => moments[site[gpu].node.index()],
            Entity::Node(node) => moments[node.index()],
            _ => plant.now() - EVERY,
        };
        true
    });
    inputs
}
