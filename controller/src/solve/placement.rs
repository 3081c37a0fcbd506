//! Ranks the nodes that a scheduler should try first, by the losses that placement counts for any job.

use unstrand_model::entity::NodeId;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;

use crate::placement::condition::{Condition, Headroom, heat_loss, power_loss};
use crate::plan::{Plan, PlanningInput};

/// Losses within one band rank alike, so that noise does not reshuffle the order.
const LOSS_BAND: f64 = 0.01;
/// Thermal margins are rounded down to a multiple of this many kelvin, so that noise does not change the
/// order.
const MARGIN_BAND: f64 = 5.0;

pub(super) fn rank_nodes(input: &PlanningInput, plan: &mut Plan) {
    if !plan.has(ActionKind::Placement) {
        return;
    }
    let site = input.site();
    let mut nodes = Vec::new();
    for id in site.node_ids().filter(|&id| !site[id].gpus.is_empty()) {
        let condition = Condition::of(input, plan, id);
        // Part-used nodes fill first, which leaves whole ones for large jobs. Rack order keeps a job's nodes
        // close.
        let is_whole = site[id].gpus.iter().all(|&gpu| input.jobs().on_gpu(gpu).is_none());
        if condition.closure.is_none() {
            nodes.push((
                (loss(input, id, condition) / LOSS_BAND).round() as i32,
                is_whole,
                site[id].rack,
                id,
            ));
        }
    }
    nodes.sort_unstable();
    plan.ranking = nodes.into_iter().map(|(band, .., id)| (id, band)).collect();
}

/// The expected placement loss of a job that fills the node's idle GPUs.
fn loss(input: &PlanningInput, id: NodeId, condition: Condition) -> f64 {
    let site = input.site();
    let margin = input.value(Signal::ThermalMargin.of(id));
    let idle = input.value(Signal::IdleGpus.of(id)).unwrap_or(site[id].gpus.len() as f64);
    let headrooms = site[site[id].rack].feeds.iter().map(|&feed| Headroom::of(input, feed));
    condition.policy_loss()
        + heat_loss(margin.map(|margin| (margin / MARGIN_BAND).floor() * MARGIN_BAND))
        + power_loss(headrooms, condition.watts_per_gpu.map(|watts| watts * idle))
}
