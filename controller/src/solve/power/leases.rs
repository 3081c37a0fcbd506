//! The caps that outlast the controller in `measured` mode, and how far leased caps may exceed them.

use unstrand_model::entity::{GpuId, RackId};
use unstrand_model::site::ActionKind;
use unstrand_model::site::power::{LimitKind, PerPhase};
use unstrand_model::units::Watts;

use super::budget::{limits_with_leases, room};
use crate::plan::{LimitReason, Plan, PlanningInput};
use crate::solve::floor_to_5_watts;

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
            &input
                .site()
                .rack_loads(|gpu| ends[gpu.index()].map(end).map(Watts).or_else(|| input.counted_cap(gpu))),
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
        let stuck_node = StuckNode::worst_in(input, rack, &least);
        for gpu in site.gpus_in(rack) {
            let Some((min, safe)) = ends[gpu.index()] else { continue };
            let fallback = cap_at(min, safe, share);
            if fallback < safe {
                plan.fallbacks.lower(site[gpu].node, fallback);
            }
            let (ceiling, reason) = match (unmetered, stuck_node) {
                _ if !input.cap_consent(gpu).is_leased => {
                    (fallback, LimitReason::Power(site.power.constraints[tightest].of))
                }
                (Some(index), _) => (fallback, LimitReason::NoLease(site.power.constraints[index].of)),
                (None, Some(StuckNode { room, limit })) => {
                    let node = site.node_of(gpu);
                    let cap = min + room / (node.gpus.len() as f64 * node.per_gpu_watt);
                    (fallback.max(floor_to_5_watts(cap)), LimitReason::Power(limit))
                }
                (None, None) => continue,
            };
            if let Some(step) = plan.get_mut(ActionKind::PowerCap, gpu) {
                step.limit_to(ceiling, reason);
            }
        }
    }
    set_lease_ends(input, plan, &ends, &least, &most);
}

/// The cap at a share of the way from the minimum to the safe cap.
fn cap_at(min: f64, safe: f64, share: f64) -> f64 {
    if share < 1.0 { floor_to_5_watts(min + share * (safe - min)).max(min) } else { safe }
}

/// Sets the caps to which agents fall when their leases end. They leave room for any one node that keeps its leased
/// caps, because its agent may die or its driver refuse just when the controller cannot cut the others.
fn set_lease_ends(
    input: &PlanningInput,
    plan: &mut Plan,
    ends: &[Option<(f64, f64)>],
    least: &[PerPhase],
    most: &[PerPhase],
) {
    let (site, weights) = (input.site(), input.weights());
    let mut shares = vec![1.0_f64; least.len()];
    for rack in site.rack_ids() {
        // For each node, what it draws beyond its minimum at its leased caps and at its safe caps.
        let mut excesses = Vec::from_iter(site[rack].nodes.iter().map(|&node| {
            let leased = site[node].gpus.iter().filter(|&&gpu| input.cap_consent(gpu).is_leased);
            let each = leased.filter_map(|&gpu| {
                let ((min, safe), planned) = (ends[gpu.index()]?, plan.planned(ActionKind::PowerCap, gpu)?);
                Some((input.counted_cap(gpu)?.0.max(planned) - min, safe - min))
            });
            let (kept, safe) = each.fold((0.0, 0.0), |sum, gpu| (sum.0 + gpu.0, sum.1 + gpu.1));
            (kept * site[node].per_gpu_watt, safe * site[node].per_gpu_watt)
        }));
        excesses.dedup();
        for (index, phase, weight) in phase_weights(input, rack) {
            let (least, most) = (least[index].0[phase], most[index].0[phase]);
            for &(kept, safe) in &excesses {
                let of_others = most - least - weight * safe;
                if of_others > 1.0 {
                    shares[index] =
                        shares[index].min((room(input, index) - least - weight * kept) / of_others);
                }
            }
        }
    }
    for rack in site.rack_ids() {
        let share = weights.constraints_on(rack).map(|index| shares[index]).fold(1.0, f64::min).max(0.0);
        for &node in site[rack].nodes.iter().filter(|_| share < 1.0) {
            if let Some((min, safe)) = site[node].gpus.iter().find_map(|gpu| ends[gpu.index()]) {
                plan.fallbacks.lower_lease_end(node, cap_at(min, safe, share));
            }
        }
    }
}

/// For each feed's constraint and each phase that a rack loads: the constraint, the phase, and the watts there for each
/// watt of the rack.
fn phase_weights(input: &PlanningInput, rack: RackId) -> impl Iterator<Item = (usize, usize, f64)> {
    let (site, weights) = (input.site(), input.weights());
    let on_feeds = weights
        .of_rack(rack)
        .iter()
        .filter(|share| site.power.constraints[share.constraint].of.feed().is_some());
    let each = on_feeds.flat_map(move |share| {
        let phases = weights.phase_split(site, rack, share.constraint).0.into_iter().enumerate();
        phases.map(|(phase, part)| (share.constraint, phase, part * share.weight))
    });
    each.filter(|&(.., weight)| weight > 0.0)
}

/// A node whose agent dies keeps its leased caps, and an overload can then be ended only by cutting other nodes. On a
/// feed with few nodes, that is not enough unless each node's caps are within this bound.
#[derive(Clone, Copy)]
struct StuckNode {
    /// The watts by which one node may exceed its minimum while all other GPUs are at theirs.
    room: f64,
    limit: LimitKind,
}

impl StuckNode {
    /// `least` is each constraint's load with every cap at its minimum.
    fn worst_in(input: &PlanningInput, rack: RackId, least: &[PerPhase]) -> Option<Self> {
        let each = phase_weights(input, rack).map(|(index, phase, weight)| Self {
            room: (room(input, index) - least[index].0[phase]) / weight,
            limit: input.site().power.constraints[index].of,
        });
        each.min_by(|a, b| a.room.total_cmp(&b.room))
    }
}
