//! The hall as placement sees it: plain numbers, copied from one moment of the controller.

use std::sync::Arc;

use unstrand_model::entity::{FeedId, GpuId, NodeId};
use unstrand_model::site::Site;

use super::condition::{ClosedReason, Condition, Headroom};
use super::demand::ShapeCounts;
use super::request::{Shape, Share};
use super::vacancy;
use crate::plan::Plan;
use crate::state::State;

/// In all fields, `None` is a value that is not known.
#[derive(Clone, Debug)]
pub struct HallView {
    pub site: Arc<Site>,
    /// By GPU: how far below its limit it would run at its cap, in kelvin.
    pub margins: Vec<Option<f64>>,
    /// By GPU.
    pub(super) free: Vec<Option<Share>>,
    /// By node.
    pub(super) conditions: Vec<Condition>,
    /// By feed.
    pub(super) headrooms: Vec<Option<Headroom>>,
    /// By rack, every feed that carries some of its load.
    feeds_above: Vec<Vec<FeedId>>,
    pub(super) open_jobs: ShapeCounts,
}

impl HallView {
    /// The view of a hall for which there is no data yet.
    pub fn blank(site: Arc<Site>) -> Self {
        Self {
            margins: vec![None; site.gpus.len()],
            free: vec![None; site.gpus.len()],
            conditions: vec![Condition::UNKNOWN; site.nodes.len()],
            headrooms: vec![None; site.feeds.len()],
            feeds_above: site.rack_ids().map(|rack| site.feeds_above(rack)).collect(),
            open_jobs: ShapeCounts::default(),
            site,
        }
    }

    pub(crate) fn of(state: &State, plan: &Plan) -> Self {
        let site = state.site();
        let shapes = state.jobs().iter().map(|(_, job)| Shape::of_job(job, site.largest_node as usize));
        Self {
            site: site.clone(),
            margins: site.gpu_ids().map(|gpu| margin(state, gpu)).collect(),
            free: vacancy::free_shares(state),
            conditions: site.node_ids().map(|node| Condition::of(state, plan, node)).collect(),
            headrooms: site.feed_ids().map(|feed| Headroom::of(state, feed)).collect(),
            feeds_above: site.rack_ids().map(|rack| site.feeds_above(rack)).collect(),
            open_jobs: shapes.collect(),
        }
    }

    pub fn closure(&self, node: NodeId) -> Option<ClosedReason> {
        self.conditions[node.index()].closure
    }

    pub(super) fn feeds_of(&self, node: NodeId) -> impl Iterator<Item = (FeedId, Option<Headroom>)> {
        let feeds = &self.feeds_above[self.site[node].rack.index()];
        feeds.iter().map(|&feed| (feed, self.headrooms[feed.index()]))
    }
}

fn margin(state: &State, gpu: GpuId) -> Option<f64> {
    let (limit, now) = (state.site().node_of(gpu).gpu_temp.max?, state.hottest_temp(gpu)?);
    match state.heating(gpu).zip(state.worst_cap(gpu)) {
        Some((heating, cap)) => Some((limit - heating.temp_at(cap).max(now)).0),
        // The GPU's temperature at its cap is not known, but a GPU that is already over its limit will not
        // cool down with more work.
        None => (now > limit).then(|| (limit - now).0),
    }
}
