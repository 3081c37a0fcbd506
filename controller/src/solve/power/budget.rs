//! The power left under each limit, counted by either the worst-case or the expected draw.

use std::collections::BTreeMap;

use unstrand_model::entity::GpuId;
use unstrand_model::site::power::{Constraint, LimitKind, PerPhase};
use unstrand_model::units::Watts;

use super::fill::ROUNDING;
use super::groups::Group;
use crate::plan::PlanningInput;

/// The expected draw is kept this many standard deviations of the load's swings below the limit.
const SWING_MARGIN_SIGMAS: f64 = 2.5;

pub(super) struct Budget {
    /// For each constraint, the watts over its limit on each phase. A negative value is the headroom left.
    pub excess: Vec<PerPhase>,
    /// The `excess` at the minimum caps. The grid's limit has none if even the worst case fits, whatever the margin for swings.
    pub shortfalls: Vec<PerPhase>,
    /// For each constraint, how far it counts the expected draw instead of the worst case, from 0 to 1.
    expected_shares: Vec<f64>,
}

impl Budget {
    /// The budget with the groups' GPUs at their minimum caps, and every other known load at its worst case.
    pub fn at_minimum(input: &PlanningInput, groups: &[Group]) -> Self {
        let mut min_caps = vec![None; input.site().gpus.len()];
        groups
            .iter()
            .flat_map(|group| &group.members)
            .for_each(|member| member.gpus().for_each(|gpu| min_caps[gpu.index()] = Some(member.min_cap)));
        let worst = input.site().rack_loads(|gpu| min_caps[gpu.index()].or_else(|| input.counted_cap(gpu)));
        let mut is_expected = limits_with_leases(input);
        let of_jobs = swings_of_jobs(input, groups, &is_expected);
        let grid = input.site().power.grid();
        is_expected[grid] = input.loads()[grid].is_metered && input.ceiling(LimitKind::Grid).is_some();
        let expected_draw = |gpu: GpuId| match min_caps[gpu.index()].zip(input.highest_cap(gpu)) {
            Some((min_cap, highest)) => {
                let (base, draw_fraction) = input.expected_draw(gpu, highest);
                Some(base + min_cap * draw_fraction)
            }
            None => input.counted_cap(gpu),
        };
        let expected =
            if is_expected.contains(&true) { input.site().rack_loads(expected_draw) } else { Vec::new() };
        let (constraints, cautions) = (&input.site().power.constraints, feed_cautions(input));
        let expected_share = |(&is_expected, constraint): (&bool, &Constraint)| {
            if is_expected {
                1.0 - constraint.of.feed().map_or(0.0, |feed| cautions[feed.index()])
            } else {
                0.0
            }
        };
        let expected_shares = is_expected.iter().zip(constraints).map(expected_share).collect();
        let mut budget = Self { excess: Vec::new(), shortfalls: Vec::new(), expected_shares };
        budget.excess = budget.spread(input, &worst, &expected);
        for (index, excess) in budget.excess.iter_mut().enumerate() {
            let load = &input.loads()[index];
            // The meters show swings that no job explains, but miss the slow ones and the chance that a paused job resumes.
            let swing = load.swing().max(of_jobs[index]);
            let swings = budget.expected_shares[index] * (SWING_MARGIN_SIGMAS * swing + load.overload);
            *excess += PerPhase::BALANCED * (swings - room(input, index));
        }
        budget.shortfalls.clone_from(&budget.excess);
        if budget.excess[grid].worst() > 0.0 {
            let at_worst = input.weights().spread(input.site(), &worst)[grid].worst() - room(input, grid);
            budget.shortfalls[grid] = PerPhase::BALANCED * at_worst.min(budget.excess[grid].worst());
        }
        budget
    }

    /// Gives one group this cap, unless that would pass a limit.
    pub fn move_cap(&mut self, input: &PlanningInput, group: &mut Group, to: Watts) {
        let (site, weights, mut after) = (input.site(), input.weights(), BTreeMap::new());
        for member in &group.members {
            let (worst, expected) = group.extra(member, to);
            for share in weights.of_rack(member.rack) {
                let (index, expected_share) = (share.constraint, self.expected_shares[share.constraint]);
                let watts = share.weight * (worst * (1.0 - expected_share) + expected * expected_share).0;
                *after.entry(index).or_insert(self.excess[index]) +=
                    weights.phase_split(site, member.rack, index) * watts;
            }
        }
        if to < group.cap || after.values().all(|excess| excess.worst() <= ROUNDING.0) {
            after.into_iter().for_each(|(index, excess)| self.excess[index] = excess);
            group.cap = to;
        }
    }

    /// The load that the racks put on each constraint, taken from `expected` and `worst` in that
    /// constraint's proportion.
    pub fn spread(&self, input: &PlanningInput, worst: &[Watts], expected: &[Watts]) -> Vec<PerPhase> {
        let spread = |loads| input.weights().spread(input.site(), loads);
        if self.expected_shares.iter().all(|&share| share == 0.0) {
            return spread(worst);
        }
        let both = spread(worst).into_iter().zip(spread(expected)).zip(&self.expected_shares);
        let blend = |((worst, expected), &share): ((PerPhase, PerPhase), &f64)| {
            PerPhase(std::array::from_fn(|phase| worst.0[phase] * (1.0 - share) + expected.0[phase] * share))
        };
        both.map(blend).collect()
    }
}

/// For each constraint with leases, the standard deviation of the jobs' draw. One job's GPUs swing together, so their swings
/// add in full. Those of unrelated jobs add as the root of the sum of squares.
fn swings_of_jobs(input: &PlanningInput, groups: &[Group], has_leases: &[bool]) -> Vec<f64> {
    let mut variances = vec![0.0; input.site().power.constraints.len()];
    if !has_leases.contains(&true) {
        return variances;
    }
    for group in groups {
        let mut swings = BTreeMap::new();
        for member in &group.members {
            for share in
                input.weights().of_rack(member.rack).iter().filter(|share| has_leases[share.constraint])
            {
                *swings.entry(share.constraint).or_insert(0.0) += share.weight * member.swing;
            }
        }
        swings.into_iter().for_each(|(index, swing): (usize, f64)| variances[index] += swing * swing);
    }
    variances.into_iter().map(f64::sqrt).collect()
}

/// For each constraint, whether it supplies any GPU with a leased cap. The grid limit protects no breaker, so
/// it is always false there.
pub(super) fn limits_with_leases(input: &PlanningInput) -> Vec<bool> {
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
pub(super) fn room(input: &PlanningInput, index: usize) -> f64 {
    let limit = &input.site().power.constraints[index];
    let ceiling = input.ceiling(limit.of).unwrap_or(Watts(f64::INFINITY));
    (ceiling - limit.other_load).0 - input.loads()[index].unlisted(input.now())
}

/// By feed, the highest caution that its overloads call for. A feed has a constraint for each partner that may be lost,
/// and what overloaded one of them would overload the next.
fn feed_cautions(input: &PlanningInput) -> Vec<f64> {
    let mut cautions = vec![0.0_f64; input.site().feeds.len()];
    for (constraint, load) in input.site().power.constraints.iter().zip(input.loads()) {
        if let Some(feed) = constraint.of.feed() {
            cautions[feed.index()] = cautions[feed.index()].max(load.overloads.reserve(input.now()).caution);
        }
    }
    cautions
}
