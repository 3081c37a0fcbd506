//! Ranks the nodes that a scheduler should try first.

use std::cmp::Reverse;

use crate::entity::NodeId;
use crate::plan::{NEUTRAL_SCORE, Plan};
use crate::signal::Signal;
use crate::site::ActionKind;
use crate::state::State;

/// Margins within one band rank alike, so that noise does not reshuffle the order.
const MARGIN_BAND: f64 = 5.0;
/// More thermal margin than this, in kelvin, buys nothing.
const AMPLE_MARGIN: f64 = 10.0;

pub(super) fn rank_nodes(state: &State, plan: &mut Plan) {
    if !plan.has(ActionKind::Placement) {
        return;
    }
    let site = state.site();
    let is_feasible = |&id: &NodeId| {
        let rack = site[id].rack;
        !site[id].gpus.is_empty()
            && !state.has_alarm(rack)
            && !site[rack].gpu_loop().is_some_and(|id| state.has_alarm(id))
    };
    let mut nodes: Vec<_> = site.node_ids().filter(is_feasible).collect();
    nodes.sort_by_cached_key(|&id| {
        let rack = site[id].rack;
        let scores = plan
            .planned(ActionKind::Placement, id)
            .into_iter()
            .chain(plan.planned(ActionKind::Placement, rack));
        let score = (scores.reduce(f64::min).unwrap_or(NEUTRAL_SCORE) * 100.0).round() as i32;
        // An unknown margin ranks below a good one, and above a bad one.
        let margin = state
            .value(Signal::ThermalMargin.of(rack))
            .map_or(0, |margin| (margin.min(AMPLE_MARGIN) / MARGIN_BAND).floor() as i32);
        // Part-used nodes fill first, which leaves whole ones for large jobs. Rack order keeps a job's nodes close.
        let is_whole = site[id].gpus.iter().all(|&gpu| state.jobs().on_gpu(gpu).is_none());
        (Reverse(score), would_overload(state, id), Reverse(margin), is_whole, rack, id)
    });
    plan.ranking = nodes;
}

/// Whether work for the node's idle GPUs would take more than one of its feeds has left.
fn would_overload(state: &State, id: NodeId) -> bool {
    let site = state.site();
    let mut headrooms =
        site[site[id].rack].feeds.iter().filter_map(|&feed| state.value(Signal::Headroom.of(feed)));
    state.value(Signal::IdlePower.of(id)).is_some_and(|needed| headrooms.any(|headroom| headroom < needed))
}
