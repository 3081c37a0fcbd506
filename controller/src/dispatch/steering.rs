//! Placement under `act`: which nodes a scheduler may be steered on, and how they rank.

use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, NodeId};
use unstrand_model::journal::{AuditEntry, AuditEvent};
use unstrand_model::report::Recommendation;
use unstrand_model::site::{ActMode, ActionKind, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Wiring;

use super::Dispatcher;
use crate::Controller;
use crate::state::State;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steering {
    /// Each node that may be steered now, with its band: the lower, the sooner it should get work. While no policy
    /// proposes a placement, all have the same.
    pub bands: BTreeMap<NodeId, i32>,
}

pub(super) struct Helm {
    /// Each with how long an approval lasts, if it needs one.
    nodes: BTreeMap<NodeId, Option<Span>>,
    approved: Option<Time>,
    /// Why the scheduler does not follow.
    pub trouble: Option<String>,
}

impl Helm {
    pub fn new(site: &Site, wiring: &Wiring) -> Self {
        let nodes = wiring.steered(site).map(|(node, consent)| {
            (node, (consent.mode == ActMode::Approve).then_some(consent.approval_lasts))
        });
        Self { nodes: nodes.collect(), approved: None, trouble: None }
    }

    pub fn can_steer(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn boldest(&self) -> Option<ActMode> {
        self.nodes.values().map(|lasts| if lasts.is_some() { ActMode::Approve } else { ActMode::Auto }).max()
    }

    /// For each steered node of a placement's target, how long an approval lasts if it needs one.
    fn under<'a>(&'a self, site: &Site, advice: &Recommendation) -> Vec<&'a Option<Span>> {
        if advice.kind != ActionKind::Placement {
            return Vec::new();
        }
        let nodes = match site.entity(&advice.target) {
            Some(Entity::Rack(rack)) => &site[rack].nodes[..],
            Some(Entity::Node(node)) => &[node],
            _ => &[],
        };
        nodes.iter().filter_map(|node| self.nodes.get(node)).collect()
    }

    pub fn takes_approval(&self, site: &Site, advice: &Recommendation) -> bool {
        self.under(site, advice).iter().any(|lasts| lasts.is_some())
    }

    /// A ranking is one decision, so an approval is of all of it.
    pub fn approve(&mut self, since: Option<Time>) {
        self.approved = since;
    }

    fn is_allowed(&self, lasts: Option<Span>, now: Time) -> bool {
        lasts.is_none_or(|lasts| self.approved.is_some_and(|since| now - since < lasts))
    }
}

impl Dispatcher {
    pub fn steering(&self, controller: &Controller) -> Steering {
        let state = controller.state();
        if !self.helm.can_steer()
            || self.is_halted()
            || self.is_ranking_rejected(state.now())
            || state.hold_on(Entity::Site).is_some()
        {
            return Steering::default();
        }
        let ranked: BTreeMap<_, _> = controller.plan().ranking.iter().copied().collect();
        let allowed = self.helm.nodes.iter().filter(|&(_, &lasts)| self.helm.is_allowed(lasts, state.now()));
        // A node that is closed to work is in no ranking, and so comes last.
        Steering {
            bands: allowed.map(|(&node, _)| (node, ranked.get(&node).copied().unwrap_or(i32::MAX))).collect(),
        }
    }

    /// Takes what became of the scheduler's weights, for the audit log and the alerts.
    pub fn note_steering(&mut self, entries: Vec<AuditEntry>, trouble: Option<String>) {
        entries.into_iter().for_each(|entry| self.journal.note(entry));
        self.helm.trouble = trouble;
    }

    /// `None` for advice that reaches no scheduler.
    pub(super) fn steering_status(&self, state: &State, advice: &Recommendation) -> Option<&'static str> {
        let nodes = self.helm.under(state.site(), advice);
        match nodes.iter().all(|&&lasts| self.helm.is_allowed(lasts, state.now())) {
            _ if nodes.is_empty() || self.helm.trouble.is_some() => None,
            _ if self.is_halted() => Some("stopped"),
            true => Some("applying"),
            false => Some("awaiting_approval"),
        }
    }

    pub(super) fn approve_steering(&mut self, now: Time, advice: &[&Recommendation], by: &str, why: &str) {
        for each in advice {
            self.helm.approve(Some(now));
            let entry = AuditEntry::about(each, now, AuditEvent::Approved, by, why);
            self.journal.note(AuditEntry { from: None, to: None, unit: None, ..entry });
        }
    }
}
