//! A cut that only pays for someone else's raise protects nothing, so it waits until that raise is allowed.

use std::collections::BTreeMap;

use unstrand_model::entity::Entity;
use unstrand_model::site::ActMode;
use unstrand_model::site::ActionKind::PowerCap;

use super::order_book::OrderBook;
use super::writes::Writes;
use crate::plan::{LimitReason, Move, Plan, PlanningInput};
use crate::{guard, solve};

/// By point, the cap that is needed now, where that is higher than the plan's cut. It comes from fitting the limits again
/// with only the raises that need no approval or have one.
pub(super) fn needed_cuts(
    input: &PlanningInput,
    plan: &Plan,
    orders: &OrderBook,
    writes: &Writes,
) -> BTreeMap<usize, f64> {
    let needs_approvals =
        input.site().act.consents().iter().any(|each| (each.kind, each.mode) == (PowerCap, ActMode::Approve));
    if !needs_approvals && orders.stored().rejections.is_empty() {
        return BTreeMap::new();
    }
    let allowed = |target: Entity, step: &Move| {
        let (index, from, to) = (writes.points.index_of((step.kind, target))?, step.from?, step.to?);
        let is_asked = writes.points[index].consent.mode == ActMode::Approve;
        let approved = writes.approvals.get(&index).map_or(from, |approval| approval.to);
        let value = match step.limited_by {
            _ if to > from && orders.rejection((PowerCap, target), input.now()).is_some() => from,
            _ if to > from && is_asked => approved.clamp(from, to),
            Some(LimitReason::Power(_)) if to < from => approved.min(step.asked).clamp(to, from),
            Some(LimitReason::DemandMet | LimitReason::SynchronousJob) if to < from && is_asked => {
                approved.min(step.asked).clamp(to, from)
            }
            _ => to,
        };
        (step.kind == PowerCap && value != to).then_some((index, target, value))
    };
    let changed: Vec<_> = plan.moves.iter().filter_map(|((_, target), step)| allowed(target, step)).collect();
    let cuts =
        Vec::from_iter(changed.iter().filter(|&&(_, gpu, value)| plan.planned(PowerCap, gpu) < Some(value)));
    if cuts.is_empty() {
        return BTreeMap::new();
    }
    let mut needed = plan.clone();
    needed.moves.retain(|(kind, target)| input.will_write(kind, target));
    let set = |needed: &mut Plan, gpu, value| {
        needed
            .get_mut(PowerCap, gpu)
            .into_iter()
            .for_each(|step| (step.to, step.limited_by) = (Some(value), None));
    };
    changed.iter().for_each(|&(_, gpu, value)| set(&mut needed, gpu, value));
    solve::fit_caps_to_limits(input, &mut needed);
    // Keeping a job's GPUs in step is no limit.
    for &&(_, gpu, value) in &cuts {
        if needed.get(PowerCap, gpu).is_some_and(|step| step.limited_by == Some(LimitReason::SynchronousJob))
        {
            set(&mut needed, gpu, value);
        }
    }
    guard::check(input, &mut needed, None);
    let shortened = |&&(index, gpu, _): &&(usize, Entity, f64)| {
        Some((index, needed.planned(PowerCap, gpu).filter(|&cap| Some(cap) > plan.planned(PowerCap, gpu))?))
    };
    cuts.iter().filter_map(shortened).collect()
}
