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
    if !plan.has(PowerCap) {
        return;
    }
    let site = input.site();
    hold_grid_limit(input, plan);
    for to_minimum in [false, true] {
        let overloaded = overloaded(input, plan, Leases::AreCut);
        if overloaded.is_empty() {
            break;
        }
        for (of, load) in overloaded {
            for gpu in racks_under(site, of).flat_map(|rack| site.gpus_in(rack)) {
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
    if input.is_acting() && site.act.consents().iter().any(|consent| consent.leasing.is_some()) {
        hold_for_stuck_node(input, plan);
    }
}

/// What is assumed of leased caps.
#[derive(Clone, Copy, PartialEq)]
enum Leases {
    /// Protection cuts all that are known to follow commands.
    AreCut,
    /// They end without the controller, and the one node that loads a feed most keeps its leased caps.
    EndButOne,
}

fn racks_under(site: &Site, limit: LimitKind) -> impl Iterator<Item = RackId> {
    limit.feed().map_or_else(|| site.rack_ids().collect(), |feed| site[feed].racks.clone()).into_iter()
}

/// Where the leases would not fit with one node stuck, they end at the minimum cap instead. Where that is not enough, no
/// cap rises above its fallback.
fn hold_for_stuck_node(input: &PlanningInput, plan: &mut Plan) {
    let site = input.site();
    for is_at_minimum in [false, true] {
        let overloaded = overloaded(input, plan, Leases::EndButOne);
        let feeds: Vec<_> =
            overloaded.into_iter().map(|(of, _)| of).filter(|of| of.feed().is_some()).collect();
        if feeds.is_empty() {
            return;
        }
        for of in feeds {
            for &node in racks_under(site, of).flat_map(|rack| &site[rack].nodes) {
                plan.fallbacks.lower_lease_end(node, site[node].gpu_cap.to_f64().min.unwrap_or(f64::MAX));
                let Some(fallback) = plan.fallbacks.of(site, node).filter(|_| is_at_minimum) else {
                    continue;
                };
                for &gpu in &site[node].gpus {
                    let Some(step) = plan.get_mut(PowerCap, gpu) else { continue };
                    step.limit_to(
                        step.from.map_or(fallback, |from| from.max(fallback)),
                        LimitReason::Power(of),
                    );
                }
            }
        }
    }
}

/// No cap rises while the site is over the grid's limit, or could be if it has no meter.
fn hold_grid_limit(input: &PlanningInput, plan: &mut Plan) {
    let (site, Some(limit)) = (input.site(), input.ceiling(LimitKind::Grid)) else { return };
    let load = &input.loads()[site.power.grid()];
    let at_caps = || {
        site.rack_ids()
            .filter_map(|rack| worst_draw(input, plan, rack, Leases::AreCut))
            .map(|draw| draw.0)
            .sum()
    };
    if (if load.is_metered { load.now } else { at_caps() }) > limit.0 + ROUNDING {
        for gpu in site.gpu_ids().filter(|&gpu| input.enforced_cap(gpu).is_some()) {
            plan.hold(PowerCap, gpu, LimitReason::Power(LimitKind::Grid));
        }
    }
}

/// Each limit that would be exceeded, as is or with a feed lost, with its worst load. An unknown load is
/// infinite.
fn overloaded(input: &PlanningInput, plan: &Plan, leases: Leases) -> Vec<(LimitKind, f64)> {
    let site = input.site();
    let (draws, stuck_excesses): (Vec<_>, Vec<_>) =
        site.rack_ids().map(|rack| worst_draw(input, plan, rack, leases).unzip()).unzip();
    let add_watts = |loads: &mut Loads, rack: RackId, watts: f64, is_lost: &dyn Fn(FeedId) -> bool| {
        let live = || site[rack].feeds.iter().copied().filter(|&cord| !is_lost(cord));
        let needs_catcher = live().all(|cord| site[cord].is_catcher);
        let carrying = || live().filter(|&cord| needs_catcher || !site[cord].is_catcher);
        let (watts, phases) =
            (watts / carrying().count() as f64, input.weights().corrections().phases[rack.index()].0);
        carrying().for_each(|cord| add(site, loads, cord, watts, phases));
    };
    let add_rack = |loads: &mut Loads, rack: RackId, sign: f64, is_lost: &dyn Fn(FeedId) -> bool| {
        add_watts(loads, rack, sign * draws[rack.index()].unwrap_or(0.0), is_lost);
    };
    // Only one node is stuck, so each feed keeps the highest excess of any rack.
    let keep_worst_excess = |worst: &mut Loads, rack: RackId, is_lost: &dyn Fn(FeedId) -> bool| {
        let (mut own, Some(excess)) =
            (Loads::new(), stuck_excesses[rack.index()].filter(|&watts| watts > 0.0))
        else {
            return;
        };
        add_watts(&mut own, rack, excess, is_lost);
        for (feed, phases) in own {
            let worst = worst.entry(feed).or_default();
            *worst = std::array::from_fn(|phase| worst[phase].max(phases[phase]));
        }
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

    let mut intact_excess = Loads::new();
    site.rack_ids().for_each(|rack| keep_worst_excess(&mut intact_excess, rack, &|_| false));
    let load_on = |feed: FeedId, change: [f64; 3], excess: &Loads| {
        let excess = [excess, &intact_excess].map(|each| each.get(&feed).copied().unwrap_or_default());
        let on_phase =
            |phase: usize| intact[&feed][phase] + change[phase] + excess[0][phase].max(excess[1][phase]);
        (0..3).map(on_phase).fold(0.0, f64::max)
    };
    let mut worst: Vec<_> = site.feed_ids().map(|feed| load_on(feed, [0.0; 3], &intact_excess)).collect();
    let out_now: Vec<_> = site.feed_ids().filter(|&feed| input.is_dead(feed)).collect();
    for lost in site.feed_ids().map(|feed| vec![feed]).chain([out_now]) {
        let (mut changes, mut excess) = (Loads::new(), Loads::new());
        let is_lost = |cord| site.upstream(cord).any(|above| lost.contains(&above));
        for &rack in lost.iter().flat_map(|&feed| &site[feed].racks).collect::<BTreeSet<_>>() {
            add_rack(&mut changes, rack, -1.0, &|_| false);
            add_rack(&mut changes, rack, 1.0, &is_lost);
            keep_worst_excess(&mut excess, rack, &is_lost);
        }
        for (feed, change) in changes {
            worst[feed.index()] = worst[feed.index()].max(load_on(feed, change, &excess));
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

/// The most that a rack draws without the controller, and the most that one stuck node would add to that.
fn worst_draw(input: &PlanningInput, plan: &Plan, id: RackId, leases: Leases) -> Option<(f64, f64)> {
    let (site, rack) = (input.site(), &input.site()[id]);
    let (mut draw, mut stuck_excess) =
        (rack.other_load.or((!rack.nodes.is_empty()).then_some(Watts::ZERO))?.0, 0.0_f64);
    for &node in &rack.nodes {
        let fallback = match leases {
            Leases::AreCut => plan.fallbacks.of(site, node),
            Leases::EndButOne => plan.fallbacks.at_lease_end(site, node),
        };
        let (mut kept, mut fallen) = (0.0, 0.0);
        for &gpu in &site[node].gpus {
            let cap = plan.planned(PowerCap, gpu).or(input.counted_cap(gpu).map(|cap| cap.0))?;
            (kept, fallen) =
                (kept + cap, fallen + if falls_back(input, gpu) { cap.min(fallback?) } else { cap });
        }
        draw += site[node].draw(Watts(fallen))?.0;
        if leases == Leases::EndButOne {
            stuck_excess = stuck_excess.max((kept - fallen) * site[node].per_gpu_watt);
        }
    }
    Some((draw, stuck_excess))
}

/// A leased cap drops to its fallback, unless the GPU does not follow commands or its cap is unknown.
fn falls_back(input: &PlanningInput, gpu: GpuId) -> bool {
    let status = input.actuation.cap(gpu);
    let follows = !input.is_acting() || (status.is_writable && !status.is_stuck);
    input.cap_consent(gpu).is_leased && follows && input.present(PowerCap, gpu.into()).is_some()
}
