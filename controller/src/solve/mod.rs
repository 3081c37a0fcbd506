//! Solvers: policies say what is wanted, and these work out what fits.

mod cap_heat;
mod cooling;
mod economy;
mod placement;
mod power;
mod thermal;

#[cfg(test)]
mod tests;

use unstrand_model::entity::{Entity, GpuId};
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use crate::plan::{LimitReason, Move, Plan, PlanningInput};

/// A warmer supply, lower flow and higher caps all use the same thermal margin, so it is budgeted once. Caps
/// have the first claim, cooling is trimmed with what is left, and caps rise only as far as the present
/// cooling allows. If `keeps_caps` is false, the proposed caps only size the cooling and are then dropped,
/// which saves a third of the work on a large site.
pub(crate) fn solve(input: &PlanningInput, plan: &mut Plan, keeps_caps: bool) {
    let freeze_on = input.freezes();
    for ((kind, target), step) in plan.moves.iter_mut() {
        keep_in_range(input, target, step);
        raise_to_floor(input, target, step);
        // The guard would refuse the rise, so nothing may be cut or cooled to pay for it.
        if let Some(freeze) = freeze_on(target).filter(|_| kind != ActionKind::Placement) {
            step.hold(LimitReason::Frozen(freeze));
        }
    }
    let dropped_caps =
        (!keeps_caps).then(|| Plan { moves: plan.moves.take(ActionKind::PowerCap), ..Plan::default() });
    if plan.has(ActionKind::SupplyTemp) || plan.has(ActionKind::Flow) {
        // For GPUs that share power, cooling is sized for the maximum cap, whatever cap they are given.
        let mut wanted_caps = Plan::default();
        if input.site().gpu_ids().any(|gpu| !input.cap_consent(gpu).is_shared) {
            wanted_caps = dropped_caps.unwrap_or_else(|| plan.clone());
            power::fit_caps(input, &mut wanted_caps);
        }
        cooling::fit_setpoints(input, &wanted_caps, plan);
    }
    cap_heat::limit_caps(input, plan);
    // A cap that is not read is assumed to be at its maximum. A proposal to raise it gains nothing, and must
    // not end up lowering it.
    for (_, step) in raises_of_unread_caps(input, plan)
        .filter(|(_, step)| matches!(step.limited_by, Some(LimitReason::Temperature(_))))
    {
        step.to = None;
    }
    power::fit_caps(input, plan);
    for (_, step) in raises_of_unread_caps(input, plan).filter(|(most, step)| step.to == Some(*most)) {
        (step.to, step.limited_by) = (None, Some(LimitReason::UnreadCap));
    }
    placement::rank_nodes(input, plan);

    for step in plan.moves.values_mut() {
        let Some((from, to)) = step.from.zip(step.to) else { continue };
        // Two changes bypass the dead band: a lower cap may be needed to fit a feed's limit, and a warmer
        // supply to prevent condensation.
        let is_needed = (step.kind == ActionKind::PowerCap && to < from)
            || (step.limited_by == Some(LimitReason::DewPoint) && to > from);
        if (to - from).abs() < dead_band(step.kind, from) && !is_needed {
            step.to = step.from;
        }
    }
}

/// Lowers the plan's caps only as far as the power and temperature limits require.
pub(crate) fn fit_caps_to_limits(input: &PlanningInput, plan: &mut Plan) {
    cap_heat::limit_caps(input, plan);
    power::fit_caps_to_limits(input, plan);
}

/// The moves that raise an unread cap to its maximum, each with that maximum. There are none while the
/// controller is acting, since a cap that it writes becomes known.
fn raises_of_unread_caps<'a>(
    input: &'a PlanningInput<'a>,
    plan: &'a mut Plan,
) -> impl Iterator<Item = (f64, &'a mut Move)> {
    plan.moves.iter_mut().filter_map(|((kind, target), step)| {
        let is_unread = kind == ActionKind::PowerCap && step.from.is_none() && !input.is_acting();
        let most = is_unread.then(|| input.range(kind, target).max)??;
        (step.proposal.value? >= most).then_some((most, step))
    })
}

/// Changes smaller than this are sensor noise, or not worth an operator's attention.
pub(crate) fn dead_band(kind: ActionKind, around: f64) -> f64 {
    match kind {
        ActionKind::PowerCap => 10.0,
        ActionKind::SupplyTemp => 0.3,
        ActionKind::Flow => 0.03 * around,
        ActionKind::Placement => 0.02,
    }
}

fn keep_in_range(input: &PlanningInput, target: Entity, step: &mut Move) {
    let range = input.range(step.kind, target);
    let within =
        step.asked.min(range.max.unwrap_or(f64::INFINITY)).max(range.min.unwrap_or(f64::NEG_INFINITY));
    if within != step.asked {
        (step.to, step.limited_by) = (Some(within), Some(LimitReason::Range));
    }
    // Falling back never raises a cap, not even to the site file's minimum.
    if step.kind == ActionKind::PowerCap && step.proposal.value.is_none() {
        step.from.into_iter().for_each(|from| step.limit_to(from, LimitReason::Range));
    }
    // A cap that cannot be read back counts at its maximum, and is left alone.
    let cap = Signal::PowerCap.of(target);
    if step.kind == ActionKind::PowerCap && step.from.is_none() && input.is_silent(cap) {
        (step.to, step.limited_by) = (None, Some(LimitReason::Silent(cap)));
    } else if matches!(target, Entity::Gpu(gpu) if input.is_acting() && input.actuation.cap(gpu).is_stuck) {
        (step.to, step.limited_by) = (None, Some(LimitReason::Stuck));
    } else if step.kind == ActionKind::PowerCap && range.min.and(range.max).is_none() {
        (step.to, step.limited_by) = (None, Some(LimitReason::NoRange));
    }
}

/// No policy takes a cap below its floor. Only a limit may, after this.
fn raise_to_floor(input: &PlanningInput, target: Entity, step: &mut Move) {
    let Entity::Gpu(gpu) = target else { return };
    let Some((floor, promised)) = floor_of(input, gpu) else { return };
    if step.to.is_some_and(|to| to < promised.0) {
        (step.to, step.limited_by) = (Some(promised.0), Some(LimitReason::Floor(floor)));
    }
}

/// The index of a GPU's floor, and its cap. A GPU that is sent to its safe cap has none, or others would be cut for nothing.
fn floor_of(input: &PlanningInput, gpu: GpuId) -> Option<(usize, Watts)> {
    input.floor_of(gpu).filter(|_| !input.is_ordered_to_safe(gpu.into()))
}

/// Rounds a cap down to a multiple of 5 W.
fn floor_to_5_watts(watts: f64) -> f64 {
    (watts / 5.0).floor() * 5.0
}
