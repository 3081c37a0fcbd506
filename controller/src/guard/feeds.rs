//! Checks the planned caps against every feed by plain addition, losing each feed in turn.

use std::collections::BTreeMap;

use crate::entity::{FeedId, RackId};
use crate::plan::{Bound, Plan};
use crate::site::ActionKind::PowerCap;
use crate::site::Site;
use crate::state::State;

/// Sums taken in another order differ by less than this, in watts.
const ROUNDING: f64 = 1e-3;

/// On a feed that would be over its limit, no cap rises. If that is not enough, they all go to their minimum.
pub(super) fn hold_limits(state: &State, plan: &mut Plan) {
    let site = state.site();
    for to_minimum in [false, true] {
        let overloaded = if plan.has(PowerCap) { overloaded_feeds(state, plan) } else { Vec::new() };
        if overloaded.is_empty() {
            return;
        }
        for (feed, load) in overloaded {
            for gpu in site[feed].racks.iter().flat_map(|&rack| site.gpus_in(rack)) {
                let Some(step) = plan.get_mut(PowerCap, gpu) else { continue };
                match state.range(PowerCap, gpu.into()).min {
                    Some(min) if to_minimum && load.is_finite() => step.limit_to(min, Bound::Feed(feed)),
                    // From an unknown cap, which counts at the maximum, any move lowers the worst case.
                    _ if step.from.is_none() && load.is_finite() => {}
                    _ => step.hold(Bound::Feed(feed)),
                }
            }
        }
    }
}

/// Each feed that some loss would overload, with that load. An unknown load is infinite.
fn overloaded_feeds(state: &State, plan: &Plan) -> Vec<(FeedId, f64)> {
    let site = state.site();
    let racks: Vec<_> = site.rack_ids().map(|rack| worst_draw(state, plan, rack)).collect();
    let mut intact = vec![0.0; site.feeds.len()];
    for id in site.feed_ids() {
        let feed = &site[id];
        let has_listed_load = !feed.children.is_empty() || !feed.own_racks.is_empty();
        let other_load =
            feed.other_load.map_or(if has_listed_load { 0.0 } else { feed.limit.0 }, |load| load.0);
        let on_racks: f64 =
            feed.own_racks.iter().map(|&rack| racks[rack.index()] / site[rack].feeds.len() as f64).sum();
        site.upstream(id).for_each(|above| intact[above.index()] += other_load + on_racks);
    }
    let mut worst = intact.clone();
    for lost in site.feed_ids() {
        for (feed, moved) in moved_by_losing(site, lost, &racks) {
            // An unknown load has made the feed's intact load infinite already, and `max` passes over NaN.
            worst[feed.index()] = worst[feed.index()].max(intact[feed.index()] + moved);
        }
    }
    site.feed_ids().zip(worst).filter(|&(feed, load)| load > state.usable_limit(feed).0 + ROUNDING).collect()
}

/// The change in each feed's load when `lost`, and all below it, goes dead.
fn moved_by_losing(site: &Site, lost: FeedId, rack_loads: &[f64]) -> BTreeMap<FeedId, f64> {
    let mut changes = BTreeMap::new();
    for &rack in &site[lost].racks {
        let (cords, load) = (&site[rack].feeds, rack_loads[rack.index()]);
        let live = cords.iter().filter(|&&cord| !site.is_under(cord, lost)).count();
        for &cord in cords {
            let after = if site.is_under(cord, lost) { 0.0 } else { load / live as f64 };
            site.upstream(cord)
                .for_each(|above| *changes.entry(above).or_default() += after - load / cords.len() as f64);
        }
    }
    changes
}

fn worst_draw(state: &State, plan: &Plan, id: RackId) -> f64 {
    let (site, rack) = (state.site(), &state.site()[id]);
    let other_load =
        rack.other_load.map_or(if rack.nodes.is_empty() { f64::INFINITY } else { 0.0 }, |load| load.0);
    let overheads = rack.nodes.iter().map(|&node| site[node].overhead.map(|overhead| overhead.0));
    let caps =
        site.gpus_in(id).map(|gpu| plan.planned(PowerCap, gpu).or(state.worst_cap(gpu).map(|cap| cap.0)));
    other_load + overheads.chain(caps).map(|watts| watts.unwrap_or(f64::INFINITY)).sum::<f64>()
}
