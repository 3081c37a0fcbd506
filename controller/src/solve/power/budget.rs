//! What each limit has left to give out, by the worst case or by the expected draw.

use super::groups::Group;
use crate::entity::{GpuId, RackId};
use crate::plan::{Bound, Plan};
use crate::site::{ActionKind, Limited, PowerTree};
use crate::state::State;
use crate::units::Watts;

/// How many standard deviations of its swings an expected draw stays below its limit.
const SWINGS_KEPT: f64 = 2.5;

pub(super) struct Budget {
    pub slack: Vec<Watts>,
    /// Per limit, whether it goes by the expected draw.
    is_expected: Vec<bool>,
}

impl Budget {
    /// With the groups' GPUs at their minimum, and every other known load at its worst.
    pub fn at_minimum(state: &State, groups: &[Group]) -> Self {
        let mut floors = vec![None; state.site().gpus.len()];
        groups
            .iter()
            .flat_map(|group| &group.members)
            .for_each(|member| member.gpus().for_each(|gpu| floors[gpu.index()] = Some(member.floor)));
        let worst = rack_loads(state, |gpu| floors[gpu.index()].or_else(|| state.counted_cap(gpu)));
        let mut is_expected = limits_with_leases(state);
        for (index, _) in state.tree.limits.iter().enumerate().filter(|(_, limit)| limit.of == Limited::Grid)
        {
            is_expected[index] = state.loads()[index].is_metered && state.ceiling(Limited::Grid).is_some();
        }
        let expected_draw = |gpu: GpuId| match floors[gpu.index()].zip(state.highest_cap(gpu)) {
            Some((floor, highest)) => {
                let (base, duty) = state.expected_draw(gpu, highest);
                Some(base + floor * duty)
            }
            None => state.counted_cap(gpu),
        };
        let expected =
            if is_expected.contains(&true) { rack_loads(state, expected_draw) } else { Vec::new() };
        let mut budget = Self { slack: Vec::new(), is_expected };
        budget.slack = budget.spread(&state.tree, &worst, &expected);
        for (index, slack) in budget.slack.iter_mut().enumerate() {
            let load = state.loads()[index];
            let swings =
                if budget.is_expected[index] { SWINGS_KEPT * load.swing() + load.overload } else { 0.0 };
            *slack = room(state, index) - *slack - Watts(swings);
        }
        budget
    }

    /// What each limit sees of the racks' loads, by its own reckoning.
    pub fn spread(&self, tree: &PowerTree, worst: &[Watts], expected: &[Watts]) -> Vec<Watts> {
        if !self.is_expected.contains(&true) {
            return tree.spread(worst);
        }
        let both = tree.spread(worst).into_iter().zip(tree.spread(expected));
        both.zip(&self.is_expected)
            .map(|((worst, expected), &is_expected)| if is_expected { expected } else { worst })
            .collect()
    }
}

/// By limit. The grid's is no breaker, so it has no part in leases.
fn limits_with_leases(state: &State) -> Vec<bool> {
    let (site, tree) = (state.site(), &state.tree);
    let mut has_leases = vec![false; tree.limits.len()];
    for rack in site.rack_ids().filter(|&rack| site.gpus_in(rack).any(|gpu| state.grip(gpu).is_leased)) {
        tree.limits_on(rack).for_each(|index| has_leases[index] = tree.limits[index].of != Limited::Grid);
    }
    has_leases
}

/// What a limit leaves for its racks.
fn room(state: &State, index: usize) -> Watts {
    let limit = &state.tree.limits[index];
    let ceiling = state.ceiling(limit.of).unwrap_or(Watts(f64::INFINITY));
    ceiling - limit.other_load - Watts(state.loads()[index].unlisted)
}

/// Loads that are not declared are left out: no cap rises beside them.
fn rack_loads(state: &State, gpu_load: impl Fn(GpuId) -> Option<Watts>) -> Vec<Watts> {
    let site = state.site();
    let rack_load = |id: RackId| {
        let nodes = site[id].nodes.iter().map(|&node| {
            let gpus = site[node].gpus.iter().filter_map(|&gpu| gpu_load(gpu)).sum();
            site[node].draw(gpus).unwrap_or(gpus)
        });
        nodes.chain(site[id].other_load).sum()
    };
    site.rack_ids().map(rack_load).collect()
}

/// Sets the caps that leases end at, so that those fit in the worst case. Where no lease can be given, or a cap
/// without one shares a limit with leased ones, that is as far as caps go.
pub(super) fn settle_leases(state: &State, plan: &mut Plan) {
    let (site, tree) = (state.site(), &state.tree);
    let has_leases = limits_with_leases(state);
    if !has_leases.contains(&true) {
        return;
    }
    let ends = |gpu: GpuId| {
        let range = state.range(ActionKind::PowerCap, gpu.into());
        plan.planned(ActionKind::PowerCap, gpu).and(range.min.zip(range.safe))
    };
    let ends: Vec<_> = site.gpu_ids().map(ends).collect();
    let load_at = |end: fn((f64, f64)) -> f64| {
        tree.spread(&rack_loads(state, |gpu| {
            ends[gpu.index()].map(end).map(Watts).or_else(|| state.counted_cap(gpu))
        }))
    };
    let (least, most) = (load_at(|(min, _)| min), load_at(|(min, safe)| safe.max(min)));
    let share_that_fits = |index: usize| match room(state, index) {
        room if room >= most[index] => 1.0,
        room => ((room - least[index]) / (most[index] - least[index])).clamp(0.0, 1.0),
    };
    for rack in site.rack_ids() {
        let shares = tree
            .limits_on(rack)
            .filter(|&index| has_leases[index])
            .map(|index| (share_that_fits(index), index));
        let Some((share, tightest)) = shares.min_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
        let is_feed = |&index: &usize| matches!(tree.limits[index].of, Limited::Feed(_));
        let unmetered = tree.limits_on(rack).filter(is_feed).find(|&index| !state.loads()[index].is_metered);
        for gpu in site.gpus_in(rack) {
            let Some((min, safe)) = ends[gpu.index()] else { continue };
            let fallback = if share < 1.0 {
                ((min + share * (safe - min)) / 5.0).floor().max(min / 5.0) * 5.0
            } else {
                safe
            };
            if fallback < safe {
                plan.fallbacks.lower(site[gpu].node, fallback);
            }
            let bound = match unmetered {
                _ if !state.grip(gpu).is_leased => Bound::Power(tree.limits[tightest].of),
                Some(index) => Bound::NoLease(tree.limits[index].of),
                None => continue,
            };
            plan.get_mut(ActionKind::PowerCap, gpu)
                .into_iter()
                .for_each(|step| step.limit_to(fallback, bound));
        }
    }
}
