//! The power tree: feeds, their breakers, and racks that fail over between them.

use unstrand_controller::entity::FeedId;
use unstrand_controller::site::Site;

/// A feed's limit is this share of its breaker's rating.
const DERATING: f64 = 0.8;
const BREAKER_LAG: f64 = 120.0;
const TRIP_HEAT: f64 = 1.05 * 1.05;
const INSTANT_TRIP: f64 = 5.0;
/// Unlisted equipment draws this share of its declared most.
pub const OTHER_LOAD_SHARE: f64 = 0.9;

#[derive(Clone, Copy, Debug, Default)]
pub struct Breaker {
    /// 1 after a long time at its rating.
    heat: f64,
    pub is_open: bool,
}

impl Breaker {
    fn carry(&mut self, share_of_rating: f64, seconds: f64) {
        self.heat += (share_of_rating * share_of_rating - self.heat) * seconds / BREAKER_LAG;
        self.is_open |= self.heat >= TRIP_HEAT || share_of_rating >= INSTANT_TRIP;
    }
}

pub struct PowerTree {
    pub breakers: Vec<Breaker>,
    /// Dead for a reason of its own, and not for its breaker.
    pub lost: Option<FeedId>,
    /// Watts per feed.
    pub loads: Vec<f64>,
}

impl PowerTree {
    pub fn new(site: &Site) -> Self {
        Self {
            breakers: vec![Breaker::default(); site.feeds.len()],
            lost: None,
            loads: vec![0.0; site.feeds.len()],
        }
    }

    pub fn is_live(&self, site: &Site, feed: FeedId) -> bool {
        site.upstream(feed).all(|above| !self.breakers[above.index()].is_open && self.lost != Some(above))
    }

    pub fn step(&mut self, site: &Site, rack_power: &[f64], seconds: f64) {
        self.loads = self.loads_of(site, rack_power);
        for ((breaker, load), feed) in self.breakers.iter_mut().zip(&self.loads).zip(&site.feeds) {
            breaker.carry(load * DERATING / feed.limit.0, seconds);
        }
    }

    /// A rack's live cords share equally.
    fn loads_of(&self, site: &Site, rack_power: &[f64]) -> Vec<f64> {
        let is_live = |feed: &FeedId| self.is_live(site, *feed);
        let mut loads = vec![0.0; site.feeds.len()];
        let mut add =
            |feed: FeedId, watts: f64| site.upstream(feed).for_each(|above| loads[above.index()] += watts);
        for feed in site.feed_ids().filter(is_live) {
            add(feed, site[feed].other_load.map_or(0.0, |most| OTHER_LOAD_SHARE * most.0));
        }
        for (rack, power) in site.racks.iter().zip(rack_power) {
            let cords = rack.feeds.iter().copied().filter(is_live);
            cords.clone().for_each(|cord| add(cord, power / cords.clone().count() as f64));
        }
        loads
    }

    /// By feed, the most that it would carry with any one other lost, or with none.
    pub fn worst_loads(&self, site: &Site, rack_power: &[f64]) -> Vec<f64> {
        let intact = self.loads_of(site, rack_power);
        let (mut worst, mut gains, mut gainers) = (intact.clone(), vec![0.0; intact.len()], Vec::new());
        for lost in site.feed_ids() {
            for &rack in &site[lost].racks {
                let cords = site[rack].feeds.iter().copied().filter(|&cord| self.is_live(site, cord));
                let survives = |cord: &FeedId| !site.is_under(*cord, lost);
                let [before, after] = [cords.clone().count(), cords.clone().filter(survives).count()]
                    .map(|count| rack_power[rack.index()] / count as f64);
                for cord in cords {
                    for feed in site.upstream(cord) {
                        gains[feed.index()] += if survives(&cord) { after - before } else { -before };
                        gainers.push(feed.index());
                    }
                }
            }
            gainers.drain(..).for_each(|feed| {
                worst[feed] = worst[feed].max(intact[feed] + std::mem::take(&mut gains[feed]))
            });
        }
        worst
    }

    /// What the feeds at the top of the tree, taken as UPSs, turn into heat.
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
