//! The reasons against a move that is made only to save energy. Such a move can wait, so anything amiss nearby stops it.

use unstrand_model::entity::{Entity, LoopId};

use super::doubt::Doubts;
use super::safe_hold_reason;
use crate::plan::{LimitReason, PlanningInput};

/// The loops that a move on the target affects. Every loop depends on the condenser water, through its chiller.
fn affected<'a>(input: &'a PlanningInput, target: Entity) -> impl Iterator<Item = Entity> + 'a {
    let site = input.site();
    let is_below = move |&id: &LoopId| site.loops_upstream(id).any(|above| target == above.into());
    site.loop_ids().filter(move |id| site.is_condenser(target) || is_below(id)).map(Entity::from)
}

/// A stop, a hold, an alarm, or redundancy that is lost anywhere.
pub(super) fn alarm(input: &PlanningInput, target: Entity) -> Option<LimitReason> {
    let lost = input.abnormal_feeds().first().map(|feed| LimitReason::AbnormalFeed(feed.0));
    affected(input, target).find_map(|each| safe_hold_reason(input, each)).or(lost)
}

pub(super) fn doubt(input: &PlanningInput, doubts: &mut Doubts, target: Entity) -> Option<LimitReason> {
    let mut meters = input.cooling_model_points().into_iter();
    let silent = meters.find(|&meter| input.is_silent(meter)).map(LimitReason::Silent);
    // A loop that is never written to is no reason against writing to its parent.
    let own =
        |each| doubts.about(each).filter(|&reason| each == target || reason != LimitReason::PartialLoop);
    silent.or_else(|| affected(input, target).chain([Entity::Site]).find_map(own))
}
