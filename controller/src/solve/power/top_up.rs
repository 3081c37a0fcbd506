//! Hands out the watts that water-filling leaves over, because all of its groups must take each step together.

use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use super::budget::Budget;
use super::fill::MIN_STEP;
use super::groups::Group;
use crate::plan::PlanningInput;
use crate::solve::dead_band;

/// Where watts move between jobs all the time, raises single groups by the least that would be written. Groups that this
/// spares a cut come first, which also saves writes.
pub(super) fn top_up(
    input: &PlanningInput,
    tier: &mut [Group],
    target: fn(&Group) -> Watts,
    budget: &mut Budget,
) {
    let least_raise = |present: Watts| Watts(dead_band(ActionKind::PowerCap, present.0));
    let stopped = tier.iter_mut().filter(|group| group.stopped_by.is_some() && group.cap < target(group));
    let mut stopped: Vec<_> = stopped.filter_map(|group| Some((group.present?, group))).collect();
    // A raise within the dead band is never written, so others can have its watts.
    for (present, group) in &mut stopped {
        if *present < group.cap && group.cap < *present + least_raise(*present) {
            budget.move_cap(input, group, *present);
        }
    }
    stopped.sort_by(|a, b| a.1.level().0.total_cmp(&b.1.level().0));
    for (present, group) in &mut stopped {
        if group.cap < *present && *present <= target(group).min(group.cap + least_raise(*present)) {
            budget.move_cap(input, group, *present);
        }
    }
    for (present, group) in stopped {
        let next = group.cap + if group.cap == present { least_raise(present) } else { MIN_STEP };
        if next <= target(group) && (next <= present || next >= present + least_raise(present)) {
            budget.move_cap(input, group, next);
        }
    }
}
