//! Checks the planned caps against every feed by plain addition, losing each feed in turn.

use std::collections::BTreeMap;

use crate::entity::{FeedId, GpuId, RackId};
use crate::plan::{Bound, Plan};
use crate::site::ActionKind::PowerCap;
use crate::site::{Limited, Site};
use crate::state::State;
use crate::units::Watts;

/// Sums taken in another order differ by less than this, in watts.
const ROUNDING: f64 = 1e-3;

/// On a feed that would be over its limit, no cap rises. If that is not enough, they all go to their minimum.
pub(super) fn hold_limits(state: &State, plan: &mut Plan) {
    let site = state.site();
    for to_minimum in [false, true] {
        let overloaded = if plan.has(PowerCap) { overloaded(state, plan) } else { Vec::new() };
        if overloaded.is_empty() {
            return;
        }
        for (of, load) in overloaded {
            let racks = if let Limited::Feed(feed) = of {
                site[feed].racks.clone()
            } else {
                site.rack_ids().collect()
            };
            for gpu in racks.into_iter().flat_map(|rack| site.gpus_in(rack)) {
                let Some(step) = plan.get_mut(PowerCap, gpu) else { continue };
                match state.range(PowerCap, gpu.into()).min {
                    Some(min) if to_minimum && load.is_finite() => step.limit_to(min, Bound::Power(of)),
                    // From an unknown cap, which counts at the maximum, any move lowers the worst case.
                    _ if step.from.is_none() && load.is_finite() => {}
                    _ => step.hold(Bound::Power(of)),
                }
            }
        }
    }
}

/// Each limit that some loss would exceed, with that load. An unknown load is infinite.
fn overloaded(state: &State, plan: &Plan) -> Vec<(Limited, f64)> {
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
    // An unknown load holds only the caps on its own feeds.
    let whole =
        Some(site.root_feeds().map(|feed| intact[feed.index()]).sum::<f64>()).filter(|load| load.is_finite());
    let loads =
        site.feed_ids().map(Limited::Feed).zip(worst).chain(whole.map(|load| (Limited::Contract, load)));
    loads.filter(|&(of, load)| state.ceiling(of).is_some_and(|most| load > most.0 + ROUNDING)).collect()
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
    let nodes = rack.nodes.iter().map(|&node| {
        let caps: Option<f64> = site[node].gpus.iter().map(|&gpu| lasting_cap(state, plan, gpu)).sum();
        caps.and_then(|caps| site[node].draw(Watts(caps))).map_or(f64::INFINITY, |draw| draw.0)
    });
    other_load + nodes.sum::<f64>()
}

/// The cap that a GPU would keep if the controller died: a leased one falls back, unless its agent is out of touch.
fn lasting_cap(state: &State, plan: &Plan, gpu: GpuId) -> Option<f64> {
    let (grip, cap) =
        (state.grip(gpu), plan.planned(PowerCap, gpu).or(state.counted_cap(gpu).map(|cap| cap.0))?);
    let follows = !state.control.is_acting || (grip.is_in_reach && !grip.is_stuck);
    let falls_back = grip.is_leased && follows && state.present(PowerCap, gpu.into()).is_some();
    Some(if falls_back { cap.min(plan.fallbacks.of(state.site(), state.site()[gpu].node)?) } else { cap })
}
