//! How much new load fits, and where.

use super::places::Place;
use super::programme::{Demand, most_units, units_that_fit};
use super::weights::{Share, Weights};
use crate::entity::FeedId;
use crate::site::Site;

/// Each round fills at least one limit, and almost no headroom is left after a few rounds.
const MAX_ROUNDS: usize = 12;
/// A request of no more than this many watts counts as zero.
const NEGLIGIBLE_WATTS: f64 = 1e-3;

pub struct Room<'a> {
    pub(super) site: &'a Site,
    pub(super) weights: &'a Weights,
    /// Each constraint's limit minus its load. `None` if the load is unknown.
    pub slack: Vec<Option<f64>>,
}

impl<'a> Room<'a> {
    pub fn new(site: &'a Site, weights: &'a Weights, slack: Vec<Option<f64>>) -> Self {
        Self { site, weights, slack }
    }

    /// The shares of each place that exists, and whose limits all have a known load.
    fn known_places(&self) -> Vec<Option<&'a [Share]>> {
        let is_known = |shares: &&[Share]| shares.iter().all(|share| self.slack[share.constraint].is_some());
        (0..self.site.power.places.all.len())
            .map(|index| self.weights.of_place(self.site, index).filter(is_known))
            .collect()
    }

    fn known_slack(&self) -> Vec<f64> {
        self.slack.iter().map(|slack| slack.unwrap_or(0.0).max(0.0)).collect()
    }

    /// Converts watts per place to headroom. A place that does not exist has none. The headroom of any other
    /// place is unknown unless the place is in `known`.
    fn by_place(&self, known: &[Option<&[Share]>], watts: Vec<f64>) -> Vec<Option<f64>> {
        let is_unknown =
            |index: usize| known[index].is_none() && self.weights.of_place(self.site, index).is_some();
        watts.into_iter().enumerate().map(|(index, watts)| (!is_unknown(index)).then_some(watts)).collect()
    }

    /// The watts for each place that all fit at the same time. This is fast enough for every tick. It is
    /// optimal for a tree of single or paired feeds, but with distributed redundancy [`Self::best`] may fit
    /// more.
    pub fn share_out(&self) -> Vec<Option<f64>> {
        let known = self.known_places();
        self.by_place(&known, fill_by_level(&self.site.power.places.all, &known, self.known_slack()))
    }

    /// Uses linear programming to find the most load that fits at the places whose head feed `is_included`.
    pub fn best(&self, is_included: impl Fn(FeedId) -> bool) -> Vec<Option<f64>> {
        let (site, known) = (self.site, self.known_places());
        let places = site.power.places.all.iter().zip(&known);
        let included: Vec<_> = places
            .map(|(place, shares)| shares.filter(|_| is_included(site.power.head_of(site, place.feed))))
            .collect();
        let even = fill_by_level(&site.power.places.all, &included, self.known_slack());
        let demands: Vec<_> = included.iter().map(|shares| shares.unwrap_or_default()).collect();
        // The optimum may give everything to one of several equal places, so it is used only if its total is
        // really larger.
        let is_more = |best: &Vec<f64>| best.iter().sum::<f64>() > 1.0001 * even.iter().sum::<f64>();
        let best = most_units(&self.known_slack(), &demands).filter(is_more);
        self.by_place(&known, best.unwrap_or(even))
    }

    /// For each feed, the headroom that it reports as the head of a group. Other feeds report zero.
    pub fn by_head(&self, places: &[Option<f64>]) -> Vec<Option<f64>> {
        self.sum_by_feed(places, |feed| self.site.power.head_of(self.site, feed))
    }

    /// For each feed, the headroom of the places on its redundant set. All of it is assigned to the set's
    /// first feed.
    pub fn spare_by_feed(&self, places: &[Option<f64>]) -> Vec<Option<f64>> {
        self.sum_by_feed(places, |feed| self.site.redundant_set(feed)[0])
    }

    /// A place whose load is unknown adds nothing. A feed's sum is unknown if all of its places are unknown.
    /// For a feed without places, the sum is unknown if the load on it or above it is unknown.
    fn sum_by_feed(&self, places: &[Option<f64>], counts_on: impl Fn(FeedId) -> FeedId) -> Vec<Option<f64>> {
        let (site, model) = (self.site, &self.site.power);
        let mut sums: Vec<Option<Option<f64>>> = vec![None; site.feeds.len()];
        for (index, feed) in
            model.place_feeds().enumerate().filter(|&(index, _)| self.weights.of_place(site, index).is_some())
        {
            let sum = sums[counts_on(feed).index()].get_or_insert(None);
            *sum = sum.iter().chain(&places[index]).copied().reduce(|a, b| a + b);
        }
        let is_known = |feed: FeedId| {
            site.upstream(feed).flat_map(|above| model.of_feed(above)).all(|case| self.slack[case].is_some())
        };
        site.feed_ids()
            .zip(sums)
            .map(|(feed, sum)| sum.unwrap_or_else(|| is_known(feed).then_some(0.0)))
            .collect()
    }

    /// The constraint that is full once the watts in `places` are added. If several are full, the one with
    /// the largest limit is chosen, and among similar limits the one with the least slack relative to its
    /// limit.
    pub fn binding(&self, places: &[Option<f64>]) -> Option<usize> {
        let (mut taken, mut is_loaded) = (vec![0.0; self.slack.len()], vec![false; self.slack.len()]);
        for (shares, watts) in self.known_places().into_iter().zip(places) {
            for share in shares.unwrap_or_default() {
                taken[share.constraint] += share.weight * watts.unwrap_or(0.0);
                is_loaded[share.constraint] = true;
            }
        }
        let limits = self.site.power.declared_limits(self.site);
        let candidates =
            (0..taken.len()).filter(|&index| is_loaded[index] && self.site.power.can_bind(index));
        let slack = |index: usize| self.slack[index].unwrap_or(f64::INFINITY);
        let full = candidates.filter(|&index| slack(index) - taken[index] <= 1e-4 * limits[index].min(1e12));
        // A full rack PDU limits only its own share, so the largest feeds come first.
        let size = |index: usize| limits[index].log2().round();
        full.min_by(|&a, &b| {
            size(b).total_cmp(&size(a)).then((slack(a) / limits[a]).total_cmp(&(slack(b) / limits[b])))
        })
    }
}

pub(super) fn fill_by_level(places: &[Place], columns: &[Option<&[Share]>], mut slack: Vec<f64>) -> Vec<f64> {
    let mut watts = Vec::with_capacity(places.len());
    for level in places.chunk_by(|a, b| a.level == b.level) {
        let demand = |shares: &Option<&'_ [Share]>| shares.map_or(0.0, |_| f64::INFINITY);
        let demands: Vec<_> = (columns[watts.len()..][..level.len()].iter())
            .map(|shares| Demand { shares: shares.unwrap_or_default(), most: demand(shares) })
            .collect();
        watts.extend(fill(&mut slack, &demands));
    }
    watts
}

/// Each demand requests all that it could have alone. A limit that cannot satisfy every request is shared in
/// proportion to the requests.
pub(super) fn fill(slack: &mut [f64], demands: &[Demand]) -> Vec<f64> {
    let (mut granted, mut asked) = (vec![0.0; demands.len()], vec![0.0; slack.len()]);
    let mut open: Vec<(usize, f64)> = (0..demands.len()).map(|index| (index, 0.0)).collect();
    for _ in 0..MAX_ROUNDS {
        open.retain_mut(|(index, ask)| {
            *ask = units_that_fit(demands[*index].shares, slack).min(demands[*index].most - granted[*index]);
            *ask > NEGLIGIBLE_WATTS && ask.is_finite()
        });
        let shares = |index: usize| demands[index].shares.iter();
        open.iter().flat_map(|&(index, _)| shares(index)).for_each(|share| asked[share.constraint] = 0.0);
        for &(index, ask) in &open {
            shares(index).for_each(|share| asked[share.constraint] += ask * share.weight);
        }
        for (index, ask) in &mut open {
            *ask *= shares(*index)
                .map(|share| slack[share.constraint] / asked[share.constraint])
                .fold(1.0, f64::min);
        }
        for &(index, watts) in &open {
            granted[index] += watts;
            shares(index).for_each(|share| slack[share.constraint] -= watts * share.weight);
        }
    }
    granted
}
