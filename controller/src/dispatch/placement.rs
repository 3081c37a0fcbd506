//! Placement under `act`: the nodes on which a scheduler may be steered, and how they rank.

use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, NodeId};
use unstrand_model::report::{Recommendation, RecommendationStatus};
use unstrand_model::site::{ActMode, ActionKind, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Wiring;

use super::order_book::OrderBook;
use crate::plan::Plan;
use crate::state::State;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlacementBands {
    /// Each node that may be steered now, with its band. A node in a lower band should get work sooner. While
    /// no policy proposes a placement, all are in the same band.
    pub bands: BTreeMap<NodeId, i32>,
}

pub(super) struct PlacementControl {
    /// The nodes that `act` covers, each with the lifetime of an approval if the node needs one.
    nodes: BTreeMap<NodeId, Option<Span>>,
    approved: Option<Time>,
    /// Why the scheduler is not following the ranking, or `None` if it is.
    pub failure: Option<String>,
}

impl PlacementControl {
    pub fn new(site: &Site, wiring: &Wiring) -> Self {
        let nodes = wiring.steered(site).map(|(node, consent)| {
            (node, (consent.mode == ActMode::Approve).then_some(consent.approval_lasts))
        });
        Self { nodes: nodes.collect(), approved: None, failure: None }
    }

    pub fn is_enabled(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// The most permissive mode of any node.
    pub fn highest_mode(&self) -> Option<ActMode> {
        self.nodes
            .values()
            .map(|lifetime| if lifetime.is_some() { ActMode::Approve } else { ActMode::Auto })
            .max()
    }

    pub fn needs_approval(&self, site: &Site, recommendation: &Recommendation) -> bool {
        self.approval_lifetimes(site, recommendation).iter().any(Option::is_some)
    }

    /// The ranking is one decision, so an approval covers all of it.
    pub fn set_approved(&mut self, since: Option<Time>) {
        self.approved = since;
    }

    pub fn steering(&self, state: &State, plan: &Plan, orders: &OrderBook) -> PlacementBands {
        let is_ruled_out = orders.is_stopped()
            || orders.rejection((ActionKind::Placement, Entity::Site), state.now()).is_some()
            || state.hold_on(Entity::Site).is_some();
        if !self.is_enabled() || is_ruled_out {
            return PlacementBands::default();
        }
        let ranked: BTreeMap<_, _> = plan.ranking.iter().copied().collect();
        let allowed = self.nodes.iter().filter(|&(_, &lifetime)| self.is_allowed(lifetime, state.now()));
        // A node that is closed to work is not in the ranking, and so comes last.
        let bands = allowed.map(|(&node, _)| (node, ranked.get(&node).copied().unwrap_or(i32::MAX)));
        PlacementBands { bands: bands.collect() }
    }

    /// The status of a placement, or `None` for a recommendation that reaches no scheduler.
    pub fn status(
        &self,
        site: &Site,
        orders: &OrderBook,
        recommendation: &Recommendation,
        now: Time,
    ) -> Option<RecommendationStatus> {
        let terms = self.approval_lifetimes(site, recommendation);
        match terms.iter().all(|&lifetime| self.is_allowed(lifetime, now)) {
            _ if terms.is_empty() || self.failure.is_some() => None,
            _ if orders.is_stopped() => Some(RecommendationStatus::Stopped),
            true => Some(RecommendationStatus::Applying),
            false => Some(RecommendationStatus::AwaitingApproval),
        }
    }

    /// For each node of a placement's target that `act` covers, the lifetime of an approval if the node needs
    /// one.
    fn approval_lifetimes(&self, site: &Site, recommendation: &Recommendation) -> Vec<Option<Span>> {
        let target = (recommendation.kind == ActionKind::Placement)
            .then(|| site.entity(&recommendation.target))
            .flatten();
        let nodes = match target {
            Some(Entity::Rack(rack)) => &site[rack].nodes[..],
            Some(Entity::Node(node)) => &[node],
            _ => &[],
        };
        nodes.iter().filter_map(|node| self.nodes.get(node).copied()).collect()
    }

    fn is_allowed(&self, approval_lasts: Option<Span>, now: Time) -> bool {
        approval_lasts.is_none_or(|lifetime| self.approved.is_some_and(|since| now - since < lifetime))
    }
}
