//! Checks the planned caps against every feed by plain addition, phase by phase, losing each feed in turn.

use std::collections::{BTreeMap, BTreeSet};

use unstrand_model::entity::{FeedId, GpuId, RackId};
use unstrand_model::site::ActionKind::PowerCap;
use unstrand_model::site::Site;
use unstrand_model::site::power::LimitKind;
use unstrand_model::units::Watts;

use crate::plan::{LimitReason, Plan, PlanningInput};

/// Sums taken in another order differ by less than this, in watts.
const ROUNDING: f64 = 1e-3;

/// By feed, three times the watts on each phase.
type Loads = BTreeMap<FeedId, [f64; 3]>;

/// Blocks every cap raise on a feed that would be over its limit. If that is not enough, all caps on the feed
/// go to their minimum.
pub(super) fn hold_limits(input: &PlanningInput, plan: &mut Plan) {
    let site = input.site();
    for to_minimum in [false, true] {
        let overloaded = if plan.has(PowerCap) { overloaded(input, plan) } else { Vec::new() };
        if overloaded.is_empty() {
            return;
        }
        for (of, load) in overloaded {
            let racks = if let LimitKind::Feed(feed) = of {
                site[feed].racks.clone()
            } else {
                site.rack_ids().collect()
            };
            for gpu in racks.into_iter().flat_map(|rack| site.gpus_in(rack)) {
                let Some(step) = plan.get_mut(PowerCap, gpu) else { continue };
                match input.range(PowerCap, gpu.into()).min {
                    Some(min) if to_minimum && load.is_finite() => step.limit_to(min, LimitReason::Power(of)),
                    // From an unknown cap, which counts at the maximum, any move lowers the worst case.
                    _ if step.from.is_none() && load.is_finite() => {}
                    _ => step.hold(LimitReason::Power(of)),
                }
            }
        }
    }
}

/// Each limit that would be exceeded, as is or with a feed lost, with its worst load. An unknown load is
/// infinite.
fn overloaded(input: &PlanningInput, plan: &Plan) -> Vec<(LimitKind, f64)> {
    let site = input.site();
    let draws: Vec<_> = site.rack_ids().map(|rack| worst_draw(input, plan, rack)).collect();
    let add_rack = |loads: &mut Loads, rack: RackId, sign: f64, is_lost: &dyn Fn(FeedId) -> bool| {
        let live = || site[rack].feeds.iter().copied().filter(|&cord| !is_lost(cord));
        let needs_catcher = live().all(|cord| site[cord].is_catcher);
        let carrying = || live().filter(|&cord| needs_catcher || !site[cord].is_catcher);
        let watts = sign * draws[rack.index()].unwrap_or(0.0) / carrying().count() as f64;
        let phases = input.weights().corrections().phases[rack.index()].0;
        carrying().for_each(|cord| add(site, loads, cord, watts, phases));
    };

    let (mut intact, mut on_site) = (Loads::new(), draws.iter().flatten().sum::<f64>());
    for (id, feed) in site.feed_ids().zip(&site.feeds) {
        let has_listed_load = !feed.children.is_empty() || !feed.own_racks.is_empty();
        let other_load =
            feed.other_load.map_or(if has_listed_load { 0.0 } else { feed.limit.0 }, |load| load.0);
        add(site, &mut intact, id, other_load, [1.0; 3]);
        on_site += if feed.is_mechanical { 0.0 } else { other_load };
    }
    site.rack_ids().for_each(|rack| add_rack(&mut intact, rack, 1.0, &|_| false));

    let mut worst: Vec<_> =
        intact.values().map(|phases| phases.iter().copied().fold(0.0, f64::max)).collect();
    let out_now: Vec<_> = site.feed_ids().filter(|&feed| input.is_dead(feed)).collect();
    for lost in site.feed_ids().map(|feed| vec![feed]).chain([out_now]) {
        let mut changes = Loads::new();
        for &rack in lost.iter().flat_map(|&feed| &site[feed].racks).collect::<BTreeSet<_>>() {
            add_rack(&mut changes, rack, -1.0, &|_| false);
            add_rack(&mut changes, rack, 1.0, &|cord| site.upstream(cord).any(|above| lost.contains(&above)));
        }
        for (feed, change) in changes {
            let after = intact[&feed].iter().zip(change).map(|(before, change)| before + change);
            worst[feed.index()] = after.fold(worst[feed.index()], f64::max);
        }
    }
    // A rack with an unknown load blocks only the caps on its own feeds.
    let unknown = site.rack_ids().filter(|rack| draws[rack.index()].is_none());
    unknown.flat_map(|rack| site.feeds_above(rack)).for_each(|feed| worst[feed.index()] = f64::INFINITY);
    let loads = site.feed_ids().map(LimitKind::Feed).zip(worst).chain([(LimitKind::Contract, on_site)]);
    loads.filter(|&(of, load)| input.ceiling(of).is_some_and(|ceiling| load > ceiling.0 + ROUNDING)).collect()
}

/// Adds a load to a feed and to all above it, with the losses on the way.
fn add(site: &Site, loads: &mut Loads, feed: FeedId, mut watts: f64, phases: [f64; 3]) {
    for above in site.upstream(feed) {
        for (load, share) in loads.entry(above).or_default().iter_mut().zip(phases) {
            *load += if site[above].phases == 3 { watts * share } else { watts };
        }
        watts /= site[above].efficiency;
    }
}

fn worst_draw(input: &PlanningInput, plan: &Plan, id: RackId) -> Option<f64> {
    let (site, rack) = (input.site(), &input.site()[id]);
    let other_load = rack.other_load.or((!rack.nodes.is_empty()).then_some(Watts::ZERO));
    let nodes = rack.nodes.iter().map(|&node| {
        let caps: Option<f64> =
            site[node].gpus.iter().map(|&gpu| cap_without_controller(input, plan, gpu)).sum();
        site[node].draw(Watts(caps?))
    });
    Some(nodes.chain([other_load]).sum::<Option<Watts>>()?.0)
}

/// The cap that a GPU would keep if the controller died. A leased cap drops to its fallback, unless the GPU
/// does not follow commands or its cap is unknown.
fn cap_without_controller(input: &PlanningInput, plan: &Plan, gpu: GpuId) -> Option<f64> {
    let (status, cap) =
        (input.actuation.cap(gpu), plan.planned(PowerCap, gpu).or(input.counted_cap(gpu).map(|cap| cap.0))?);
    let follows = !input.is_acting() || (status.is_writable && !status.is_stuck);
    let falls_back =
        input.cap_consent(gpu).is_leased && follows && input.present(PowerCap, gpu.into()).is_some();
    Some(if falls_back { cap.min(plan.fallbacks.of(input.site(), input.site()[gpu].node)?) } else { cap })
}
