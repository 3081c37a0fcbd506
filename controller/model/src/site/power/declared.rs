//! The limits and the worst-case loads that the site file declares.

use std::collections::BTreeMap;

use super::model::{LimitKind, PowerModel};
use super::weights::Weights;
use crate::entity::{NodeId, RackId};
use crate::site::{Node, Site};
use crate::units::Watts;

impl PowerModel {
    /// The limit of each constraint. A limit that the site file does not give is infinite.
    pub fn declared_limits(&self, site: &Site) -> Vec<f64> {
        let limit = |of: LimitKind| match of {
            LimitKind::Feed(feed) => Some(site[feed].limit),
            LimitKind::Contract => site.contracted_power,
            LimitKind::Grid => None,
        };
        self.constraints.iter().map(|each| limit(each.of).map_or(f64::INFINITY, |limit| limit.0)).collect()
    }
}

impl Site {
    /// A rack's maximum draw with each GPU at `cap`. `None` if the site file lacks a figure that is needed.
    pub fn rack_draw_at(&self, rack: RackId, cap: impl Fn(&Node) -> Option<Watts>) -> Option<Watts> {
        let rack = &self[rack];
        let nodes = rack.nodes.iter().map(|&node| {
            let node = &self[node];
            node.draw(if node.gpus.is_empty() { Watts::ZERO } else { cap(node)? * node.gpus.len() as f64 })
        });
        nodes.chain([rack.other_load.or((!rack.nodes.is_empty()).then_some(Watts::ZERO))]).sum()
    }

    /// A rack's maximum draw with each GPU at its safe cap, or at its maximum cap if it has no safe cap.
    pub fn guaranteed_rack_draw(&self, rack: RackId) -> Option<Watts> {
        self.rack_draw_at(rack, |node| node.gpu_cap.safe.or(node.gpu_cap.max))
    }

    /// The nodes that the feeds can carry at `per_node` each with any one feed lost. Nodes are admitted in
    /// the order of the site file.
    pub fn nodes_that_fit(&self, per_node: Watts) -> Vec<NodeId> {
        let (weights, limits) = (Weights::new(self), self.power.declared_limits(self));
        let mut loads = weights.with_other_loads(self, &[]);
        let fits = |&node: &NodeId| {
            let shares = weights.of_rack(self[node].rack).iter();
            let fits = shares.clone().all(|share| {
                loads[share.constraint] + share.weight * per_node.0 <= limits[share.constraint] + 0.5
            });
            shares.filter(|_| fits).for_each(|share| loads[share.constraint] += share.weight * per_node.0);
            fits
        };
        self.node_ids().filter(fits).collect()
    }

    /// Each limit that the safe caps alone could exceed, with its worst excess. Undeclared loads are left out.
    pub fn overloaded_at_safe_caps(&self) -> BTreeMap<LimitKind, Watts> {
        let node_load = |node: &Node| {
            let gpus = node.gpu_cap.safe.unwrap_or(Watts::ZERO) * node.gpus.len() as f64;
            node.draw(gpus).unwrap_or(gpus)
        };
        let rack_loads: Vec<Watts> = (self.racks.iter())
            .map(|rack| rack.nodes.iter().map(|&node| node_load(&self[node])).chain(rack.other_load).sum())
            .collect();
        let loads = Weights::new(self).with_other_loads(self, &rack_loads);
        let mut excesses = BTreeMap::new();
        for ((constraint, load), limit) in
            self.power.constraints.iter().zip(loads).zip(self.power.declared_limits(self))
        {
            if load > constraint.other_load.0 && load - limit > 0.5 {
                let worst = excesses.entry(constraint.of).or_insert(Watts::ZERO);
                *worst = worst.max(Watts(load - limit));
            }
        }
        excesses
    }
}

impl Weights {
    /// The worst-phase load on each constraint with each rack at `draw`. An entry is `None` if any load on
    /// that constraint is undeclared.
    pub fn declared_loads(&self, site: &Site, draw: impl Fn(RackId) -> Option<Watts>) -> Vec<Option<f64>> {
        let draws: Vec<_> = site.rack_ids().map(draw).collect();
        let known: Vec<_> = draws.iter().map(|draw| draw.unwrap_or(Watts::ZERO)).collect();
        let mut loads: Vec<_> = self.with_other_loads(site, &known).into_iter().map(Some).collect();
        for rack in site.rack_ids().filter(|rack| draws[rack.index()].is_none()) {
            self.constraints_on(rack).for_each(|index| loads[index] = None);
        }
        for feed in
            site.feed_ids().filter(|&feed| site[feed].has_nothing_listed() && site[feed].other_load.is_none())
        {
            site.power.of_feed(feed).for_each(|index| loads[index] = None);
        }
        loads
    }
}
