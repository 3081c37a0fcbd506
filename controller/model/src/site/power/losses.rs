//! Estimates the losses between a feed and the feeds that it supplies, from the meters on both sides.

use serde::{Deserialize, Serialize};

use super::flow::Flow;
use crate::entity::FeedId;
use crate::site::Site;
use crate::time::Span;

const MIN_AVERAGING_SPAN: Span = Span::minutes(2);
/// Where meters are read at different times, the average spans this many of their lags.
const LAGS_AVERAGED: f64 = 8.0;
/// The ratios that count as a loss. Meter error alone explains a smaller ratio, and no UPS or transformer
/// loses enough to explain a larger one.
const LOSS_RATIOS: std::ops::RangeInclusive<f64> = 1.01..=1.25;
/// Below this share of its limit, a feed's fixed losses hide those that grow with the load.
const MIN_LOAD: f64 = 0.02;
/// If the ratio of two readings is further than this from the average ratio, the load changed between them.
const MAX_RATIO_CHANGE: f64 = 0.05;
/// If this many readings in a row, over a quarter of the averaging span, are that far below the average, the average is
/// out of date: a meter was mended, or a load was removed. It would otherwise fade through a loss that never existed.
const READINGS_TO_START_AGAIN: f64 = 8.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Average {
    samples: f64,
    meter: f64,
    /// The most that everything listed below the meter accounts for.
    listed: f64,
}

impl Average {
    fn add(&mut self, meter: f64, listed: f64, weight: f64) {
        self.samples += 1.0;
        let weight = weight.max(self.samples.recip()).min(1.0);
        self.meter += weight * (meter - self.meter);
        self.listed += weight * (listed - self.listed);
    }

    fn ratio(self) -> f64 {
        self.meter / self.listed
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Comparison {
    all: Average,
    /// The average without the readings between which the load changed.
    steady: Average,
    /// The latest readings that were all far below `steady`, and the share of the averaging span that they cover.
    lower: (Average, f64),
    longest_lag: f64,
}

impl Comparison {
    fn start_again_if_outdated(&mut self, meter: f64, listed: f64, weight: f64) {
        let (mut lower, covered) = std::mem::take(&mut self.lower);
        if meter / listed < self.steady.ratio() - MAX_RATIO_CHANGE
            && self.steady.ratio() > 1.0 + MAX_RATIO_CHANGE
        {
            lower.add(meter, listed, 0.0);
            if lower.samples >= READINGS_TO_START_AGAIN && covered >= 0.25 {
                (self.all, self.steady) = (lower, lower);
            } else {
                self.lower = (lower, covered + weight);
            }
        }
    }
}

/// Holds one comparison for each feed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LossEstimator(Vec<Comparison>);

impl LossEstimator {
    pub fn new(site: &Site) -> Self {
        Self(vec![Comparison::default(); site.feeds.len()])
    }

    pub fn update(&mut self, site: &Site, flow: &Flow, elapsed: Span) {
        for (feed, comparison) in site.feed_ids().zip(&mut self.0) {
            let section = &flow.sections[feed.index()];
            let listed = section.meters + section.cords;
            let is_loaded = |meter: &super::Bounds| meter.most > MIN_LOAD * site[feed].limit.0;
            let is_comparable = listed.most.is_finite() && !section.has_dead_feed;
            let Some(meter) = flow.reading(site, feed).filter(is_loaded).filter(|_| is_comparable) else {
                continue;
            };
            let lag = (meter + listed).lag().map(|lag| lag.min(Span::minutes(30)).as_seconds());
            comparison.longest_lag = comparison.longest_lag.max(lag.unwrap_or(0.0));
            let weight = elapsed.as_seconds()
                / MIN_AVERAGING_SPAN.as_seconds().max(LAGS_AVERAGED * comparison.longest_lag);
            comparison.all.add(meter.most, listed.most, weight);
            if (meter.most / listed.most - comparison.all.ratio()).abs() <= MAX_RATIO_CHANGE {
                comparison.steady.add(meter.most, listed.most, weight);
            }
            comparison.start_again_if_outdated(meter.most, listed.most, weight);
        }
    }

    /// The average amount by which a feed's meter exceeds all the load that is listed on the feed.
    pub(super) fn usual_excess(&self, feed: FeedId) -> Option<f64> {
        let average = self.0[feed.index()].all;
        (average.samples > 0.0).then(|| (average.meter - average.listed).max(0.0))
    }

    /// Like [`Self::usual_excess`], but only from readings between which the load did not change.
    pub(super) fn steady_excess(&self, feed: FeedId) -> f64 {
        let average = self.0[feed.index()].steady;
        Some(average.meter - average.listed)
            .filter(|_| average.ratio() >= *LOSS_RATIOS.start())
            .unwrap_or(0.0)
    }

    /// What a feed carries for each watt of its children, beyond their declared efficiency.
    pub(super) fn ratio(&self, site: &Site, feed: FeedId) -> f64 {
        Some(self.0[feed.index()].steady.ratio())
            .filter(|ratio| !site[feed].children.is_empty() && LOSS_RATIOS.contains(ratio))
            .unwrap_or(1.0)
    }

    /// For each feed, the product of the loss ratios of the feeds above it.
    pub(super) fn up_to_top(&self, site: &Site) -> Vec<f64> {
        let mut products = vec![1.0; site.feeds.len()];
        for &feed in &site.power.top_down {
            if let Some(parent) = site[feed].parent {
                products[feed.index()] = products[parent.index()] * self.ratio(site, parent);
            }
        }
        products
    }

    /// For each feed, whether its meter shows more than any loss could explain.
    pub(super) fn unlisted_loads(&self) -> Vec<bool> {
        self.0.iter().map(|each| each.steady.ratio() > *LOSS_RATIOS.end()).collect()
    }
}
