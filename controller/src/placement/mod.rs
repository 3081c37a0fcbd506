//! Placement as a service: where one job should run, and why.
//!
//! A [`HallView`] is a copy of what the controller knows, which any thread may keep. A [`Placer`] answers a
//! [`Request`] from it. Heat, power, policies, fragments, shared nodes and fabric distance are all priced in
//! one unit, the GPUs' worth of computing that they are expected to lose, and the cheapest nodes win.

pub(crate) mod condition;
mod demand;
mod fragments;
mod group;
mod offer;
mod reasons;
mod request;
mod vacancy;
mod view;

#[cfg(test)]
mod tests;

use unstrand_model::entity::NodeId;

pub use self::condition::{ClosedReason, Condition};
use self::demand::RecentRequests;
use self::fragments::Fragments;
pub use self::group::{Extent, Group};
pub use self::offer::{Costs, Offer, Refusal};
use self::request::Shape;
pub use self::request::{Candidate, Request, Share, WHOLE, share_of};
pub use self::view::HallView;

/// Answers requests, and learns from them which sizes are worth leaving room for.
#[derive(Debug, Default)]
pub struct Placer {
    recent: RecentRequests,
}

#[derive(Clone, Debug)]
pub struct Placement {
    /// `None` if too few nodes can take their part of the job.
    pub chosen: Option<Group>,
    pub nodes_needed: usize,
    /// Every node that could take a part, each judged alone, best first.
    pub ranking: Vec<Offer>,
    pub refused: Vec<(NodeId, Refusal)>,
}

impl Placer {
    /// Chooses nodes for a request. Nothing is reserved, so the same GPUs are offered again until `hall` or
    /// the candidates change.
    pub fn place(&mut self, hall: &HallView, request: &Request) -> Placement {
        let site = &hall.site;
        let unlisted = site.node_ids().take(if request.candidates.is_some() { 0 } else { usize::MAX });
        let every_node: Vec<_> = unlisted.map(Candidate::new).collect();
        let candidates = request.candidates.as_deref().unwrap_or(&every_node);

        let in_partition = candidates.iter().filter(|each| request.may_run_on(site, each.node));
        let largest_node = in_partition.map(|each| site[each.node].gpus.len()).max().unwrap_or(0);
        let (nodes_needed, shape) = Shape::of_request(request, largest_node);
        self.recent.record(shape);

        let mut fragments = Fragments::new(self.recent.mixed_with(&hall.open_jobs));
        let (mut ranking, mut refused) = (Vec::new(), Vec::new());
        for candidate in candidates {
            match Offer::make(hall, request, shape, candidate, &mut fragments) {
                Ok(offer) => ranking.push(offer),
                Err(refusal) => refused.push((candidate.node, refusal)),
            }
        }
        // Among nodes of equal cost the fullest goes first, which leaves whole nodes for large jobs.
        ranking.sort_by_cached_key(|offer| {
            (cost_key(offer.costs.total()), offer.free_before, site[offer.node].rack, offer.node)
        });
        let chosen = group::cheapest(hall, request, &ranking, nodes_needed);
        Placement { chosen, nodes_needed, ranking, refused }
    }
}

/// Rounds a cost to a sort key, so that floating-point errors do not break ties.
fn cost_key(cost: f64) -> i64 {
    (cost * 1e6).round() as i64
}
