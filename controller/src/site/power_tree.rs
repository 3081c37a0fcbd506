//! The power tree as linear limits: one per feed, one more for each loss that would load it further, and two on
//! the whole site.

use std::collections::BTreeMap;

use super::Site;
use super::redundancy::Failure;
use crate::entity::{Entity, FeedId, NodeId, RackId};
use crate::units::Watts;

#[derive(Debug)]
pub(crate) struct PowerTree {
    pub limits: Vec<Limit>,
    /// Per rack, the limits that it loads, and the share of its draw that each one sees.
    pub loaded_by: Vec<Vec<(usize, f64)>>,
}

#[derive(Debug)]
pub(crate) struct Limit {
    pub of: Limited,
    pub lost: Option<FeedId>,
    /// The lost feed, or one below it, whose meter shows the load that would move here.
    pub partner: Option<FeedId>,
    /// The most that unlisted equipment draws, on the feed and below it.
    pub other_load: Watts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limited {
    Feed(FeedId),
    /// `contracted_power`.
    Contract,
    /// `site.power_limit`.
    Grid,
}

impl Limited {
    pub fn entity(self) -> Entity {
        if let Self::Feed(feed) = self { feed.into() } else { Entity::Site }
    }
}

impl PowerTree {
    pub fn new(site: &Site) -> Self {
        let mut tree = Self { limits: Vec::new(), loaded_by: vec![Vec::new(); site.racks.len()] };
        for feed in site.feed_ids() {
            let other_load = other_load(site, feed);
            for failure in site[feed].failures.iter().map(Some).chain([None]) {
                let (lost, partner) =
                    failure.map(|failure| (failure.lost, partner(site, feed, failure))).unzip();
                for &rack in &site[feed].racks {
                    tree.loaded_by[rack.index()].push((tree.limits.len(), site.share(rack, feed, lost)));
                }
                tree.limits.push(Limit { of: Limited::Feed(feed), lost, partner, other_load });
            }
        }
        let other_load = site.root_feeds().map(|feed| other_load(site, feed)).sum();
        for of in [Limited::Contract, Limited::Grid] {
            tree.loaded_by.iter_mut().for_each(|limits| limits.push((tree.limits.len(), 1.0)));
            tree.limits.push(Limit { of, lost: None, partner: None, other_load });
        }
        tree
    }

    /// What each limit sees of the racks' loads.
    pub fn spread(&self, rack_loads: &[Watts]) -> Vec<Watts> {
        let mut loads = vec![Watts::ZERO; self.limits.len()];
        for (shares, &load) in self.loaded_by.iter().zip(rack_loads).filter(|(_, load)| load.0 != 0.0) {
            shares.iter().for_each(|&(limit, share)| loads[limit] += load * share);
        }
        loads
    }

    pub fn limits_on(&self, rack: RackId) -> impl Iterator<Item = usize> {
        self.loaded_by[rack.index()].iter().map(|&(limit, _)| limit)
    }
}

impl Site {
    pub fn root_feeds(&self) -> impl Iterator<Item = FeedId> {
        self.feed_ids().filter(|&feed| self[feed].parent.is_none())
    }

    pub fn limit_name(&self, of: Limited) -> &str {
        match of {
            Limited::Feed(feed) => &self[feed].id,
            Limited::Contract => "the contracted power",
            Limited::Grid => "the site's power limit",
        }
    }

    /// Each limit that the safe caps alone could exceed, with its worst excess. Undeclared loads are left out.
    pub fn overloaded_at_safe_caps(&self) -> BTreeMap<Limited, Watts> {
        let node_load = |&id: &NodeId| {
            let node = &self[id];
            let gpus = node.gpu_cap.safe.unwrap_or(Watts::ZERO) * node.gpus.len() as f64;
            node.draw(gpus).unwrap_or(gpus)
        };
        let rack_loads: Vec<Watts> = self
            .racks
            .iter()
            .map(|rack| rack.nodes.iter().map(node_load).chain(rack.other_load).sum())
            .collect();
        let tree = PowerTree::new(self);
        let mut excesses = BTreeMap::new();
        for (limit, load) in tree.limits.iter().zip(tree.spread(&rack_loads)) {
            let most = match limit.of {
                Limited::Feed(feed) => Some(self[feed].limit),
                Limited::Contract => self.contracted_power,
                Limited::Grid => None,
            };
            let excess = most.map(|most| load + limit.other_load - most);
            if let Some(excess) = excess.filter(|&excess| load > Watts::ZERO && excess > Watts(0.5)) {
                let worst = excesses.entry(limit.of).or_insert(excess);
                *worst = worst.max(excess);
            }
        }
        excesses
    }
}

/// A lost UPS takes many PDUs down, and only one of them leaves its load to `survivor`.
fn partner(site: &Site, survivor: FeedId, Failure { lost, transfers }: &Failure) -> FeedId {
    let shows_all = |&partner: &FeedId| {
        site.is_under(partner, *lost)
            && transfers.iter().all(|transfer| site.is_under(transfer.from, partner))
    };
    let highest =
        site.partners(survivor).filter(shows_all).min_by_key(|&partner| site.upstream(partner).count());
    highest.unwrap_or(*lost)
}

fn other_load(site: &Site, id: FeedId) -> Watts {
    let feed = &site[id];
    // A feed with nothing listed on it is not empty but unknown, so it may draw all it can.
    let undeclared = if feed.is_bare() { feed.limit } else { Watts::ZERO };
    feed.other_load.unwrap_or(undeclared) + feed.children.iter().map(|&child| other_load(site, child)).sum()
}
