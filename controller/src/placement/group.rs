//! Chooses a job's nodes together, since they share feeds and talk over the fabric.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::{FeedId, RackId};

use super::condition::{Headroom, power_loss};
use super::{HallView, Offer, Request, cost_key};

/// The share of a training job's work that is lost to each further tier of switches that its traffic crosses.
const LOSS_PER_TIER: f64 = 0.03;
/// The cost in GPUs of each rack after the first, so that a job that needs several racks uses as few as
/// possible.
const COST_PER_RACK: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Group {
    pub offers: Vec<Offer>,
    pub spread: Extent,
    /// In the unit of [`super::Costs`].
    pub fabric_cost: f64,
    /// The feeds that could not carry the job at its caps, with the watts that each lacks.
    pub shortfalls: Vec<(FeedId, f64)>,
}

/// The smallest part of the fabric that holds a job. A rack stands for a leaf switch, and a zone for its spine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Node,
    Rack,
    Zone,
    Site,
}

/// A candidate group. Nodes are added one by one, and each is priced on the headroom that the earlier ones
/// have left.
struct Draft<'a> {
    hall: &'a HallView,
    /// Each member's offer, with its power cost given the members before it.
    members: Vec<(&'a Offer, f64)>,
    added_watts: BTreeMap<FeedId, f64>,
}

/// Finds the cheapest group by trying each rack, each zone and the whole site. `ranking` is best first.
pub(super) fn cheapest(hall: &HallView, request: &Request, ranking: &[Offer], count: usize) -> Option<Group> {
    let mut offers: Vec<_> = ranking.iter().take(if count == 1 { 1 } else { usize::MAX }).collect();
    let mut by_rack: Vec<Vec<&Offer>> = vec![Vec::new(); hall.site.racks.len()];
    let mut by_zone: BTreeMap<Option<&str>, Vec<&Offer>> = BTreeMap::new();
    let rack_of = |offer: &Offer| hall.site[offer.node].rack;
    if request.training {
        offers.iter().for_each(|offer| by_rack[rack_of(offer).index()].push(offer));
        // A rack's cost is shared by the nodes that it can give.
        offers.sort_by_cached_key(|offer| {
            cost_key(
                offer.costs.total() + COST_PER_RACK / by_rack[rack_of(offer).index()].len().min(count) as f64,
            )
        });
        for offer in &offers {
            by_zone.entry(hall.site[rack_of(offer)].zone.as_deref()).or_default().push(offer);
        }
    }
    // Among equally cheap pools, choose the smallest, which leaves the others for larger jobs.
    let pools =
        by_rack.iter().chain(by_zone.values()).chain([&offers]).filter(|pool| pool.len() >= count.max(1));
    let drafts = pools.map(|pool| (Draft::fill(hall, pool, count), pool.len()));
    let (best, _) = drafts.min_by_key(|(draft, pool_size)| (cost_key(draft.cost(request)), *pool_size))?;
    Some(best.finish(request))
}

impl<'a> Draft<'a> {
    /// Takes `count` offers from the start of `pool`, but defers any offer whose feeds the earlier ones have
    /// filled.
    fn fill(hall: &'a HallView, pool: &[&'a Offer], count: usize) -> Self {
        let mut draft = Self { hall, members: Vec::new(), added_watts: BTreeMap::new() };
        let (mut remaining, mut deferred) = (pool.iter().copied(), Vec::new());
        while let Some(offer) = remaining.next().filter(|_| draft.members.len() < count) {
            if draft.would_overload(offer) { deferred.push(offer) } else { draft.take(offer) }
        }
        deferred.into_iter().take(count - draft.members.len()).for_each(|offer| draft.take(offer));
        draft
    }

    fn headrooms(&self, offer: &Offer) -> impl Iterator<Item = Option<Headroom>> {
        self.hall.feeds_of(offer.node).map(|(feed, headroom)| {
            headroom.map(|headroom| headroom.less(self.added_watts.get(&feed).copied().unwrap_or(0.0)))
        })
    }

    fn would_overload(&self, offer: &Offer) -> bool {
        offer.watts.is_some_and(|watts| self.headrooms(offer).flatten().any(|left| left.watts < watts))
    }

    fn take(&mut self, offer: &'a Offer) {
        self.members.push((offer, offer.size * power_loss(self.headrooms(offer), offer.watts)));
        if let Some(watts) = offer.watts {
            // With a partner lost, any one of a rack's feeds may carry all of it.
            self.hall
                .feeds_of(offer.node)
                .for_each(|(feed, _)| *self.added_watts.entry(feed).or_default() += watts);
        }
    }

    fn racks(&self) -> BTreeSet<RackId> {
        self.members.iter().map(|(offer, _)| self.hall.site[offer.node].rack).collect()
    }

    fn spread(&self) -> Extent {
        let racks = self.racks();
        let zones: BTreeSet<_> = racks.iter().map(|&rack| &self.hall.site[rack].zone).collect();
        match (self.members.len(), racks.len(), zones.len()) {
            (1, ..) => Extent::Node,
            (_, 1, _) => Extent::Rack,
            (.., 1) => Extent::Zone,
            _ => Extent::Site,
        }
    }

    fn fabric_cost(&self, request: &Request) -> f64 {
        let tiers = match self.spread() {
            Extent::Zone if request.training => 1.0,
            Extent::Site if request.training => 2.0,
            _ => return 0.0,
        };
        let size: f64 = self.members.iter().map(|(offer, _)| offer.size).sum();
        size * tiers * LOSS_PER_TIER + COST_PER_RACK * (self.racks().len() - 1) as f64
    }

    fn cost(&self, request: &Request) -> f64 {
        let nodes = self.members.iter().map(|(offer, power)| offer.costs.total() - offer.costs.power + power);
        nodes.sum::<f64>() + self.fabric_cost(request)
    }

    fn finish(self, request: &Request) -> Group {
        let own = |&(offer, power): &(&Offer, f64)| {
            let mut offer = offer.clone();
            offer.costs.power = power;
            offer
        };
        let mut offers: Vec<_> = self.members.iter().map(own).collect();
        // Where the GPUs do not divide evenly, the last nodes get one fewer.
        let offered: usize = offers.iter().map(|offer| offer.gpus.len()).sum();
        for offer in offers.iter_mut().rev().take(offered - request.gpus as usize) {
            offer.gpus.pop();
        }
        offers.iter_mut().for_each(|offer| offer.gpus.sort_unstable());
        let lack = |(&feed, &watts): (&FeedId, &f64)| {
            let lacking = watts - self.hall.headrooms[feed.index()]?.watts;
            (watts > 0.0 && lacking > 0.0).then_some((feed, lacking))
        };
        Group {
            offers,
            spread: self.spread(),
            fabric_cost: self.fabric_cost(request),
            shortfalls: self.added_watts.iter().filter_map(lack).collect(),
        }
    }
}
