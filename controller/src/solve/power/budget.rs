//! The power left under each limit, counted by either the worst-case or the expected draw.

use unstrand_model::entity::{GpuId, RackId};
use unstrand_model::site::ActionKind;
use unstrand_model::site::power::{LimitKind, PerPhase};
use unstrand_model::units::Watts;

use super::groups::Group;
use crate::plan::{LimitReason, Plan, PlanningInput};
use crate::solve::floor_to_5_watts;

/// The expected draw is kept this many standard deviations of the load's swings below the limit.
const SWING_MARGIN_SIGMAS: f64 = 2.5;

pub(super) struct Budget {
    /// For each constraint, the watts over its limit on each phase. A negative value is the headroom left.
    pub excess: Vec<PerPhase>,
    /// For each constraint, whether it counts the expected draw instead of the worst case.
    is_expected: Vec<bool>,
}

impl Budget {
    /// The budget with the groups' GPUs at their minimum caps, and every other known load at its worst case.
    pub fn at_minimum(input: &PlanningInput, groups: &[Group]) -> Self {
        let mut floors = vec![None; input.site().gpus.len()];
        groups
            .iter()
            .flat_map(|group| &group.members)
            .for_each(|member| member.gpus().for_each(|gpu| floors[gpu.index()] = Some(member.floor)));
        let worst = rack_loads(input, |gpu| floors[gpu.index()].or_else(|| input.counted_cap(gpu)));
        let mut is_expected = limits_with_leases(input);
        let grid = input.site().power.grid();
        is_expected[grid] = input.loads()[grid].is_metered && input.ceiling(LimitKind::Grid).is_some();
        let expected_draw = |gpu: GpuId| match floors[gpu.index()].zip(input.highest_cap(gpu)) {
            Some((floor, highest)) => {
                let (base, draw_fraction) = input.expected_draw(gpu, highest);
                Some(base + floor * draw_fraction)
            }
            None => input.counted_cap(gpu),
        };
        let expected =
            if is_expected.contains(&true) { rack_loads(input, expected_draw) } else { Vec::new() };
        let mut budget = Self { excess: Vec::new(), is_expected };
        budget.excess = budget.spread(input, &worst, &expected);
        for (index, excess) in budget.excess.iter_mut().enumerate() {
            let load = input.loads()[index];
            let swings = if budget.is_expected[index] {
                SWING_MARGIN_SIGMAS * load.swing() + load.overload
            } else {
                0.0
            };
            *excess += PerPhase::BALANCED * (swings - room(input, index));
        }
        budget
    }

    /// The load that the racks put on each constraint, taken from `expected` or `worst` as that constraint
    /// requires.
    pub fn spread(&self, input: &PlanningInput, worst: &[Watts], expected: &[Watts]) -> Vec<PerPhase> {
        let spread = |loads| input.weights().spread(input.site(), loads);
        if !self.is_expected.contains(&true) {
            return spread(worst);
        }
        let both = spread(worst).into_iter().zip(spread(expected));
        both.zip(&self.is_expected)
            .map(|((worst, expected), &is_expected)| if is_expected { expected } else { worst })
            .collect()
    }
}

/// For each constraint, whether it supplies any GPU with a leased cap. The grid limit protects no breaker, so
/// it is always false there.
fn limits_with_leases(input: &PlanningInput) -> Vec<bool> {
    let (site, weights) = (input.site(), input.weights());
    let mut has_leases = vec![false; site.power.constraints.len()];
    for rack in site.rack_ids().filter(|&rack| site.gpus_in(rack).any(|gpu| input.cap_consent(gpu).is_leased))
    {
        weights
            .constraints_on(rack)
            .for_each(|index| has_leases[index] = site.power.constraints[index].of != LimitKind::Grid);
    }
    has_leases
}

/// The watts that a constraint leaves for its racks, after other and unlisted loads.
fn room(input: &PlanningInput, index: usize) -> f64 {
    let limit = &input.site().power.constraints[index];
    let ceiling = input.ceiling(limit.of).unwrap_or(Watts(f64::INFINITY));
    (ceiling - limit.other_load).0 - input.loads()[index].unlisted
}

/// Each rack's load. Undeclared loads are left out, which is safe because no cap rises on a feed that has
/// one.
fn rack_loads(input: &PlanningInput, gpu_load: impl Fn(GpuId) -> Option<Watts>) -> Vec<Watts> {
    let site = input.site();
    let rack_load = |id: RackId| {
        let nodes = site[id].nodes.iter().map(|&node| {
            let gpus = site[node].gpus.iter().filter_map(|&gpu| gpu_load(gpu)).sum();
            site[node].draw(gpus).unwrap_or(gpus)
        });
        nodes.chain(site[id].other_load).sum()
    };
    site.rack_ids().map(rack_load).collect()
}

/// Sets the fallback caps that apply when leases expire, so that they fit every limit in the worst case. A
/// cap may not exceed its fallback if no lease can be granted, or if it is unleased and shares a limit with
/// leased caps.
pub(super) fn settle_leases(input: &PlanningInput, plan: &mut Plan) {
    let (site, weights) = (input.site(), input.weights());
    let has_leases = limits_with_leases(input);
    if !has_leases.contains(&true) {
        return;
    }
    let ends = |gpu: GpuId| {
        let range = input.range(ActionKind::PowerCap, gpu.into());
        plan.planned(ActionKind::PowerCap, gpu).and(range.min.zip(range.safe))
    };
    let ends: Vec<_> = site.gpu_ids().map(ends).collect();
    let load_at = |end: fn((f64, f64)) -> f64| {
        weights.spread(
            site,
            &rack_loads(input, |gpu| {
                ends[gpu.index()].map(end).map(Watts).or_else(|| input.counted_cap(gpu))
            }),
        )
    };
    let (least, most) = (load_at(|(min, _)| min), load_at(|(min, safe)| safe.max(min)));
    let share_that_fits = |index: usize| {
        let (room, phases) = (room(input, index), least[index].0.into_iter().zip(most[index].0));
        let over = phases.filter(|&(_, most)| most > room);
        over.map(|(least, most)| ((room - least) / (most - least)).clamp(0.0, 1.0)).fold(1.0, f64::min)
    };
    for rack in site.rack_ids() {
        let shares = weights
            .constraints_on(rack)
            .filter(|&index| has_leases[index])
            .map(|index| (share_that_fits(index), index));
        let Some((share, tightest)) = shares.min_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
        let is_feed = |&index: &usize| matches!(site.power.constraints[index].of, LimitKind::Feed(_));
        let unmetered =
            weights.constraints_on(rack).filter(is_feed).find(|&index| !input.loads()[index].is_metered);
        let stuck_node_room = room_for_one_node(input, rack, &least);
        for gpu in site.gpus_in(rack) {
            let Some((min, safe)) = ends[gpu.index()] else { continue };
            let fallback =
                if share < 1.0 { floor_to_5_watts(min + share * (safe - min)).max(min) } else { safe };
            if fallback < safe {
                plan.fallbacks.lower(site[gpu].node, fallback);
            }
            let (ceiling, reason) = match (unmetered, stuck_node_room) {
                _ if !input.cap_consent(gpu).is_leased => {
                    (fallback, LimitReason::Power(site.power.constraints[tightest].of))
                }
                (Some(index), _) => (fallback, LimitReason::NoLease(site.power.constraints[index].of)),
                (None, Some((watts, limit))) => {
                    let node = site.node_of(gpu);
                    let cap = min + watts / (node.gpus.len() as f64 * node.per_gpu_watt);
                    (fallback.max(floor_to_5_watts(cap)), LimitReason::Power(limit))
                }
                (None, None) => continue,
            };
            if let Some(step) = plan.get_mut(ActionKind::PowerCap, gpu) {
                step.limit_to(ceiling, reason);
            }
        }
    }
}

/// The watts by which one node of a rack may exceed its minimum while all other GPUs are at theirs, and the feed
/// that sets this. `least` is each constraint's load with every cap at its minimum.
///
/// A node whose agent dies keeps its leased caps, and an overload can then be ended only by cutting other nodes. On
/// a feed with few nodes, that is not enough unless each node's caps are within this bound.
fn room_for_one_node(input: &PlanningInput, rack: RackId, least: &[PerPhase]) -> Option<(f64, LimitKind)> {
    let (constraints, weights) = (&input.site().power.constraints, input.weights());
    let on_feeds =
        weights.of_rack(rack).iter().filter(|share| constraints[share.constraint].of.feed().is_some());
    let rooms = on_feeds.filter(|share| share.weight > 0.0).map(|share| {
        let (constraint, room) = (&constraints[share.constraint], room(input, share.constraint));
        let phases = weights.phase_split(input.site(), rack, share.constraint);
        let loaded = phases.0.into_iter().zip(least[share.constraint].0).filter(|&(part, _)| part > 0.0);
        let watts =
            loaded.map(|(part, load)| (room - load) / (part * share.weight)).fold(f64::INFINITY, f64::min);
        (watts, constraint.of)
    });
    rooms.min_by(|a, b| a.0.total_cmp(&b.0))
}
