//! The power tree as linear limits: one per feed, and one more for each loss that would load it further.

use std::collections::BTreeMap;

use crate::entity::{FeedId, NodeId, RackId};
use crate::site::Site;
use crate::units::Watts;

pub(crate) struct PowerTree {
    pub(super) limits: Vec<Limit>,
    /// Per rack, the limits that it loads, and the share of its draw that each one sees.
    pub(super) loaded_by: Vec<Vec<(usize, f64)>>,
}

pub(super) struct Limit {
    pub feed: FeedId,
    pub lost: Option<FeedId>,
    /// The most that unlisted equipment draws, on the feed and below it.
    pub other_load: Watts,
}

impl PowerTree {
    pub fn new(site: &Site) -> Self {
        let mut tree = Self { limits: Vec::new(), loaded_by: vec![Vec::new(); site.racks.len()] };
        for feed in site.feed_ids() {
            let other_load = other_load(site, feed);
            for lost in site[feed].failures.iter().map(|failure| Some(failure.lost)).chain([None]) {
                for &rack in &site[feed].racks {
                    tree.loaded_by[rack.index()].push((tree.limits.len(), site.share(rack, feed, lost)));
                }
                tree.limits.push(Limit { feed, lost, other_load });
            }
        }
        tree
    }

    /// What each limit sees of the racks' loads.
    pub(super) fn spread(&self, rack_loads: &[Watts]) -> Vec<Watts> {
        let mut loads = vec![Watts::ZERO; self.limits.len()];
        for (shares, &load) in self.loaded_by.iter().zip(rack_loads).filter(|(_, load)| load.0 != 0.0) {
            shares.iter().for_each(|&(limit, share)| loads[limit] += load * share);
        }
        loads
    }

    pub(super) fn limits_on(&self, rack: RackId) -> impl Iterator<Item = usize> {
        self.loaded_by[rack.index()].iter().map(|&(limit, _)| limit)
    }
}

impl Site {
    /// Each feed that the safe caps alone could overload, with its worst excess. Undeclared loads are left out.
    pub fn overloaded_at_safe_caps(&self) -> BTreeMap<FeedId, Watts> {
        let node_load = |&id: &NodeId| {
            self[id]
                .gpu_cap
                .safe
                .map(|safe| safe * self[id].gpus.len() as f64)
                .into_iter()
                .chain(self[id].overhead)
        };
        let rack_loads: Vec<Watts> = self
            .racks
            .iter()
            .map(|rack| rack.nodes.iter().flat_map(node_load).chain(rack.other_load).sum())
            .collect();
        let tree = PowerTree::new(self);
        let mut excesses = BTreeMap::new();
        for (limit, load) in tree.limits.iter().zip(tree.spread(&rack_loads)) {
            let excess = load + limit.other_load - self[limit.feed].limit;
            if load > Watts::ZERO && excess > Watts(0.5) {
                excesses
                    .entry(limit.feed)
                    .and_modify(|worst: &mut Watts| *worst = worst.max(excess))
                    .or_insert(excess);
            }
        }
        excesses
    }
}

fn other_load(site: &Site, id: FeedId) -> Watts {
    let feed = &site[id];
    // A feed with nothing listed on it is not empty but unknown, so it may draw all it can.
    let undeclared =
        if feed.children.is_empty() && feed.own_racks.is_empty() { feed.limit } else { Watts::ZERO };
    feed.other_load.unwrap_or(undeclared) + feed.children.iter().map(|&child| other_load(site, child)).sum()
}
