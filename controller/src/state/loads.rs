//! What each limit of the power tree carries from second to second, by two witnesses: its meter, and what its
//! GPUs report with the rest counted at its most. The higher counts, so one stuck meter hides nothing.

use super::State;
use crate::entity::{Entity, FeedId, NodeId};
use crate::signal::Signal;
use crate::site::Limited;
use crate::time::Span;
use crate::units::Watts;

/// In seconds.
const AVERAGING: f64 = 120.0;
const UNLISTED_AVERAGING: f64 = 20.0;
const OVERLOAD_FADES: f64 = 30.0;
/// Until it has been measured, as a share of the load.
const USUAL_SWING: f64 = 0.04;
/// A meter may read this share above the GPUs' account by its own error.
const METER_ERROR: f64 = 0.005;

/// In watts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub now: f64,
    /// The same, if its silent GPUs drew all they could.
    pub at_worst: f64,
    /// For a feed, the most that its meter and that of a lost partner may read together before it is over its limit.
    pub most_metered: f64,
    /// Whether its meters are fresh.
    pub is_metered: bool,
    /// The usual excess of the meter over what is listed.
    pub unlisted: f64,
    /// The worst recent excess over the limit, fading.
    pub overload: f64,
    variance: Option<f64>,
    /// As of the last whole second.
    before: Option<f64>,
}

impl Load {
    /// The standard deviation of its swings from one second to the next.
    pub fn swing(self) -> f64 {
        self.variance.map_or(USUAL_SWING * self.now, f64::sqrt)
    }
}

/// `elapsed` is `None` between whole seconds, when nothing is averaged.
pub(super) fn update(state: &State, loads: &mut [Load], elapsed: Option<Span>) {
    let (site, tree) = (&state.site, &state.tree);
    let mut silent = vec![Watts::ZERO; site.racks.len()];
    let mut node_load = |id: NodeId| {
        let node = &site[id];
        let mut gpus = Watts::ZERO;
        for &gpu in &node.gpus {
            match state.measure(Signal::Power.of(gpu)) {
                Some(power) => gpus += power,
                None => {
                    silent[node.rack.index()] +=
                        state.counted_cap(gpu).unwrap_or(Watts(1.0)) * node.per_gpu_watt
                }
            }
        }
        node.draw(gpus).unwrap_or(gpus)
    };
    let racks = site
        .racks
        .iter()
        .map(|rack| rack.nodes.iter().map(|&node| node_load(node)).chain(rack.other_load).sum());
    let mut listed = tree.spread(&racks.collect::<Vec<Watts>>());
    listed.iter_mut().zip(&tree.limits).for_each(|(load, limit)| *load += limit.other_load);
    let silent = tree.spread(&silent);

    let meter = |feed: FeedId| state.value(Signal::Power.of(feed));
    let mut on_feed = vec![0.0; site.feeds.len()];
    for (limit, listed) in tree.limits.iter().zip(&listed) {
        if let (Limited::Feed(feed), None) = (limit.of, limit.lost) {
            on_feed[feed.index()] = listed.0;
        }
    }
    let beyond_listed = |feed: FeedId| Some(meter(feed)? - on_feed[feed.index()]);
    let it_power = state.value(Signal::ItPower.of(Entity::Site));
    let at_roots = site.root_feeds().map(meter).sum::<Option<f64>>().filter(|_| !site.feeds.is_empty());

    for (index, (limit, load)) in tree.limits.iter().zip(loads).enumerate() {
        let beyond = match limit.of {
            Limited::Feed(feed) => {
                let (own, partner) = (beyond_listed(feed), limit.partner.map(beyond_listed));
                load.is_metered = own.is_some() && partner != Some(None);
                let metered = on_feed[feed.index()] + limit.partner.map_or(0.0, |its| on_feed[its.index()]);
                load.most_metered = state.usable_limit(feed).0 - listed[index].0 + metered;
                own.unwrap_or(0.0) + partner.flatten().unwrap_or(0.0)
            }
            _ => {
                load.is_metered = at_roots.or(it_power).is_some();
                at_roots.or(it_power).map_or(0.0, |watts| watts - listed[index].0)
            }
        };
        load.now = listed[index].0 + beyond.max(0.0);
        load.at_worst = load.now.max((listed[index] + silent[index]).0);
        let excess = state.ceiling(limit.of).map_or(0.0, |ceiling| load.now - ceiling.0);
        // Only a feed's overload is a surprise: a site's limit may simply have been lowered.
        if matches!(limit.of, Limited::Feed(_)) {
            load.overload = load.overload.max(excess);
        }
        let Some(seconds) = elapsed.map(Span::as_seconds) else { continue };
        let weight = |lag: f64| (seconds / lag).min(1.0);
        load.overload *= 1.0 - weight(OVERLOAD_FADES);
        // A silent GPU already counts at its cap, and must not count again as unlisted.
        if load.is_metered && silent[index] == Watts::ZERO {
            let unlisted = (beyond - METER_ERROR * load.now).max(0.0);
            load.unlisted += weight(UNLISTED_AVERAGING) * (unlisted - load.unlisted);
        }
        if let Some(before) = load.before.replace(load.now) {
            let (variance, change) = (load.swing().powi(2), load.now - before);
            // A cut of the caps is no swing, so one step counts only so far.
            let seen = (change * change / 2.0).min(9.0 * variance + (METER_ERROR * load.now).powi(2));
            load.variance = Some(variance + weight(AVERAGING) * (seen - variance));
        }
    }
}
