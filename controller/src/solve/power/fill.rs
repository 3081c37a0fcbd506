//! Allocates caps by water-filling. Each further watt gives a GPU less extra work, so total work is highest
//! when all GPUs have the same marginal gain.

use unstrand_model::units::Watts;

use super::budget::Budget;
use super::groups::Group;
use crate::plan::PlanningInput;

/// A cap that a feed limits is a multiple of this.
pub(super) const MIN_STEP: Watts = Watts(5.0);
const MAX_STEP: Watts = Watts(160.0);
pub(super) const ROUNDING: Watts = Watts(1e-6);

/// Raises a tier's groups together, until each has reached its target or met a full limit.
pub(super) fn fill(
    input: &PlanningInput,
    tier: &mut [Group],
    target: fn(&Group) -> Watts,
    budget: &mut Budget,
) {
    let mut rising: Vec<_> =
        tier.iter_mut().filter(|group| group.stopped_by.is_none() && group.cap < target(group)).collect();
    let Some(mut level) = rising.iter().map(|group| group.level()).reduce(Watts::min) else { return };
    let mut step = MAX_STEP;
    while !rising.is_empty() {
        // The cast rounds negative values up, but caps are never negative.
        let next_cap = |group: &Group| {
            (MIN_STEP * ((group.cap_at(level + step) / MIN_STEP) as i64 as f64))
                .min(target(group))
                .max(group.cap)
        };

        let mut worst = vec![Watts::ZERO; input.site().racks.len()];
        let mut expected = worst.clone();
        for group in &rising {
            let to = next_cap(group);
            for member in &group.members {
                let (at_worst, on_average) = group.extra(member, to);
                worst[member.rack.index()] += at_worst;
                expected[member.rack.index()] += on_average;
            }
        }
        let asked = budget.spread(input, &worst, &expected);
        let is_full = |limit: usize| {
            let mut phases = asked[limit].0.into_iter().zip(budget.excess[limit].0);
            phases.any(|(asked, excess)| asked > 0.0 && asked + excess > ROUNDING.0)
        };

        if !(0..asked.len()).any(is_full) {
            budget.excess.iter_mut().zip(&asked).for_each(|(excess, &asked)| *excess += asked);
            rising.iter_mut().for_each(|group| group.cap = next_cap(group));
            level += step;
            step = (step * 2.0).min(MAX_STEP);
        } else if step > MIN_STEP {
            step = step * 0.5;
        } else {
            for group in &mut rising {
                let to = next_cap(group);
                let asking = group.members.iter().filter(|member| group.extra(member, to).0 > Watts::ZERO);
                group.stopped_by = asking
                    .flat_map(|member| input.weights().constraints_on(member.rack))
                    .find(|&limit| is_full(limit));
            }
        }
        rising.retain(|group| group.stopped_by.is_none() && group.cap < target(group));
    }
}
