//! The power tree: feeds, their breakers, and racks that fail over between them.

use std::collections::BTreeMap;

use unstrand_model::entity::{FeedId, RackId};
use unstrand_model::site::Site;

/// A feed's limit is this share of its breaker's rating.
const DERATING: f64 = 0.8;
const BREAKER_LAG: f64 = 120.0;
const TRIP_HEAT: f64 = 1.05 * 1.05;
const INSTANT_TRIP: f64 = 5.0;
/// Unlisted equipment draws this fraction of its declared maximum.
pub const OTHER_LOAD_SHARE: f64 = 0.9;

#[derive(Clone, Copy, Debug, Default)]
pub struct Breaker {
    /// The thermal state of the trip element. It settles at 1 under the rated load.
    heat: f64,
    pub is_open: bool,
}

impl Breaker {
    fn carry(&mut self, share_of_rating: f64, seconds: f64) {
        self.heat += (share_of_rating * share_of_rating - self.heat) * seconds / BREAKER_LAG;
        self.is_open |= self.heat >= TRIP_HEAT || share_of_rating >= INSTANT_TRIP;
    }
}

#[derive(Clone)]
pub struct PowerTree {
    pub breakers: Vec<Breaker>,
    /// The feed that an injected fault has de-energised. Tripped breakers are tracked separately.
    pub lost: Option<FeedId>,
    /// Watts per feed.
    pub loads: Vec<f64>,
    /// One entry for each pair of a feed and another feed whose loss would add load to it, given the present
    /// breaker states.
    transfers: Vec<Transfer>,
}

#[derive(Clone)]
struct Transfer {
    onto: FeedId,
    /// For each rack, the watts added to the feed per watt of the rack's load.
    gains: Vec<(RackId, f64)>,
}

/// A limit that the racks' loads must keep: the contract's, or a feed's with or without one other feed lost.
pub struct Case {
    /// The limit, less the loads that are in no rack.
    limit: f64,
    /// For each rack, the watts here for each watt of its load.
    pub weights: Vec<f64>,
}

impl Case {
    pub fn room(&self, rack_power: &[f64]) -> f64 {
        self.limit - self.weights.iter().zip(rack_power).map(|(weight, watts)| weight * watts).sum::<f64>()
    }
}

impl PowerTree {
    pub fn new(site: &Site) -> Self {
        let count = site.feeds.len();
        let mut tree = Self {
            breakers: vec![Breaker::default(); count],
            lost: None,
            loads: vec![0.0; count],
            transfers: Vec::new(),
        };
        tree.find_transfers(site);
        tree
    }

    fn find_transfers(&mut self, site: &Site) {
        let is_closed = |cord: FeedId| site.upstream(cord).all(|above| !self.breakers[above.index()].is_open);
        self.transfers.clear();
        for lost in site.feed_ids() {
            let mut gains: BTreeMap<FeedId, BTreeMap<RackId, f64>> = BTreeMap::new();
            for &rack in &site[lost].racks {
                let mut add = |feed, watts| *gains.entry(feed).or_default().entry(rack).or_default() += watts;
                draw_on_cords(site, &site[rack].feeds, -1.0, is_closed, &mut add);
                draw_on_cords(
                    site,
                    &site[rack].feeds,
                    1.0,
                    |cord| is_closed(cord) && !site.is_under(cord, lost),
                    &mut add,
                );
            }
            let gainers = gains.into_iter().filter(|(_, gains)| gains.values().any(|&gain| gain > 0.0));
            self.transfers
                .extend(gainers.map(|(onto, gains)| Transfer { onto, gains: gains.into_iter().collect() }));
        }
    }

    pub fn is_live(&self, site: &Site, feed: FeedId) -> bool {
        site.upstream(feed).all(|above| !self.breakers[above.index()].is_open && self.lost != Some(above))
    }

    pub fn step(&mut self, site: &Site, rack_power: &[f64], seconds: f64) {
        self.loads = self.loads_of(site, rack_power);
        let mut has_tripped = false;
        for ((breaker, load), feed) in self.breakers.iter_mut().zip(&self.loads).zip(&site.feeds) {
            let was_open = breaker.is_open;
            breaker.carry(load * DERATING / feed.limit.0, seconds);
            has_tripped |= breaker.is_open != was_open;
        }
        if has_tripped {
            self.find_transfers(site);
        }
    }

    fn loads_of(&self, site: &Site, rack_power: &[f64]) -> Vec<f64> {
        let is_live = |feed: FeedId| self.is_live(site, feed);
        let mut loads = vec![0.0; site.feeds.len()];
        let mut add = |feed: FeedId, watts: f64| loads[feed.index()] += watts;
        for feed in site.feed_ids().filter(|&feed| is_live(feed)) {
            draw(site, feed, other_load(site, feed), &mut add);
        }
        for (rack, &power) in site.racks.iter().zip(rack_power) {
            draw_on_cords(site, &rack.feeds, power, is_live, &mut add);
        }
        loads
    }

    /// The total draw of the equipment that the site file does not list.
    pub fn unlisted_load(&self, site: &Site) -> f64 {
        site.feed_ids().filter(|&feed| self.is_live(site, feed)).map(|feed| other_load(site, feed)).sum()
    }

    /// Each feed's highest load, now or with any one feed lost. If a feed is already lost, no second loss is
    /// assumed.
    pub fn worst_loads(&self, site: &Site, rack_power: &[f64]) -> Vec<f64> {
        let now = self.loads_of(site, rack_power);
        if self.lost.is_some() {
            return now;
        }
        let mut worst = now.clone();
        for Transfer { onto, gains } in &self.transfers {
            let gained: f64 = gains.iter().map(|&(rack, gain)| gain * rack_power[rack.index()]).sum();
            worst[onto.index()] = worst[onto.index()].max(now[onto.index()] + gained);
        }
        worst
    }

    pub fn cases(&self, site: &Site) -> Vec<Case> {
        let mut weights = vec![vec![0.0; site.racks.len()]; site.feeds.len()];
        for (index, rack) in site.racks.iter().enumerate() {
            let mut add = |feed: FeedId, watts| weights[feed.index()][index] += watts;
            draw_on_cords(site, &rack.feeds, 1.0, |feed| self.is_live(site, feed), &mut add);
        }
        let others = self.loads_of(site, &[]);
        let case = |feed: FeedId, gains: &[(RackId, f64)]| {
            let mut weights = weights[feed.index()].clone();
            gains.iter().for_each(|&(rack, gain)| weights[rack.index()] += gain);
            Case { limit: site[feed].limit.0 - others[feed.index()], weights }
        };
        let contract = site.contracted_power.map(|limit| Case {
            limit: limit.0 - self.unlisted_load(site),
            weights: vec![1.0; site.racks.len()],
        });
        let failovers = self.transfers.iter().map(|transfer| case(transfer.onto, &transfer.gains));
        site.feed_ids().map(|feed| case(feed, &[])).chain(failovers).chain(contract).collect()
    }

    /// The conversion losses of the top-level feeds, which are modelled as UPSs.
    pub fn ups_losses(&self, site: &Site) -> f64 {
        let roots = site.feeds.iter().zip(&self.loads).filter(|(feed, _)| feed.parent.is_none());
        roots
            .map(|(feed, load)| {
                let share = load / feed.limit.0;
                feed.limit.0 * (0.007 + 0.012 * share + 0.018 * share * share)
            })
            .sum()
    }
}

fn other_load(site: &Site, feed: FeedId) -> f64 {
    site[feed].other_load.map_or(0.0, |most| OTHER_LOAD_SHARE * most.0)
}

/// Each feed on the way up carries the losses of those below it.
fn draw(site: &Site, feed: FeedId, mut watts: f64, add: &mut impl FnMut(FeedId, f64)) {
    for above in site.upstream(feed) {
        add(above, watts);
        watts /= site[above].efficiency;
    }
}

/// A rack's live cords share its load equally. Its transfer switch moves to a catcher only when no other cord
/// is live.
fn draw_on_cords(
    site: &Site,
    cords: &[FeedId],
    watts: f64,
    is_live: impl Fn(FeedId) -> bool,
    add: &mut impl FnMut(FeedId, f64),
) {
    let is_transferred = !cords.iter().any(|&cord| !site[cord].is_catcher && is_live(cord));
    let carrying =
        || cords.iter().copied().filter(|&cord| site[cord].is_catcher == is_transferred && is_live(cord));
    let share = watts / carrying().count() as f64;
    carrying().for_each(|cord| draw(site, cord, share, add));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_to_trip(overload: f64) -> Option<f64> {
        let mut breaker = Breaker { heat: 0.8 * 0.8, is_open: false };
        let tenths = (1..100_000).find(|_| {
            breaker.carry(overload, 0.1);
            breaker.is_open
        });
        tenths.map(|tenths| f64::from(tenths) / 10.0)
    }

    #[test]
    fn a_breaker_holds_its_rating_and_trips_sooner_the_more_it_is_exceeded() {
        assert_eq!(seconds_to_trip(1.0), None);
        for (overload, seconds) in [(1.1, 200.0), (1.4, 52.0), (1.6, 33.0), (2.0, 18.0), (5.0, 0.1)] {
            assert!((seconds_to_trip(overload).unwrap() - seconds).abs() < 1.0, "at {overload}");
        }
    }
}
