//! The final safety check of every plan. It shares no logic with the solvers, and no script can lift its
//! limits.

mod doubt;
mod feeds;
mod heat;
mod measured;
mod optional;
mod standing;
#[cfg(test)]
mod tests;

use unstrand_model::entity::{Entity, LoopId, RackId};
use unstrand_model::site::ActionKind::{Flow, Placement, SupplyTemp};

use self::doubt::Doubts;
pub(crate) use self::measured::past_limits;
pub(crate) use self::standing::add_standing_values;
use crate::plan::{LimitReason, Move, Plan, PlanningInput};

/// The guard's rules. The simulator can disable each one, to show that the fault campaign detects its
/// absence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Rule {
    Ranges,
    Steps,
    Alarms,
    Doubt,
    Temperatures,
    Measurements,
    DewPoint,
    Feeds,
    /// The dispatcher enforces `Leases` and `Overload`, since they act between ticks.
    Leases,
    Overload,
}

pub(crate) fn check(input: &PlanningInput, plan: &mut Plan, without: Option<Rule>) {
    let (site, applies) = (input.site(), |rule| without != Some(rule));
    let (mut doubts, freeze_on) = (Doubts::new(input), input.freezes());
    for ((_, target), step) in plan.moves.iter_mut() {
        if applies(Rule::Ranges) {
            hold_range(input, target, step);
        }
        if step.is_optional && step.change().is_some() {
            let freeze = freeze_on(target).map(LimitReason::Frozen);
            let alarm = || optional::alarm(input, target).filter(|_| applies(Rule::Alarms));
            let doubt = || optional::doubt(input, &mut doubts, target).filter(|_| applies(Rule::Doubt));
            if let Some(reason) = freeze.or_else(alarm).or_else(doubt) {
                (step.to, step.limited_by, step.is_optional) = (step.from, Some(reason), false);
            }
        }
        if applies(Rule::Alarms) {
            hold_at_safe_value(input, target, step);
        }
        let spends_margin = step.kind != Placement && step.needs_consent();
        if spends_margin && applies(Rule::Steps) {
            hold_step(input, target, step);
        }
        if let Some(freeze) = freeze_on(target).filter(|_| spends_margin) {
            step.hold(LimitReason::Frozen(freeze));
        }
        if spends_margin && applies(Rule::Doubt) {
            doubts.about(target).into_iter().for_each(|reason| step.hold(reason));
        }
    }
    if applies(Rule::Temperatures) {
        heat::hold_limits(input, plan);
    }
    if applies(Rule::Measurements) {
        measured::hold_limits(input, plan);
    }
    site.loop_ids().for_each(|id| hold_flow_during_leak(input, id, plan));
    // This runs after the temperature rules, since preventing condensation takes priority.
    if applies(Rule::DewPoint) {
        site.loop_ids().for_each(|id| hold_dew_point(input, id, plan));
    }
    if applies(Rule::Feeds) {
        feeds::hold_limits(input, plan);
    }
}

fn hold_range(input: &PlanningInput, target: Entity, step: &mut Move) {
    let (range, Some(to)) = (input.range(step.kind, target), step.change()) else { return };
    if let Some(edge) = range.min.filter(|&min| to < min).or(range.max.filter(|&max| to > max)) {
        (step.to, step.limited_by) = (Some(edge), Some(LimitReason::Range));
    }
    // If the site file gives no limit in the direction of the move, only a move to the safe value is allowed.
    let (rises, falls) = (step.from.is_none_or(|from| to > from), step.from.is_none_or(|from| to < from));
    if ((rises && range.max.is_none()) || (falls && range.min.is_none())) && range.safe != Some(to) {
        (step.to, step.limited_by) = (step.from, Some(LimitReason::NoRange));
    }
}

fn hold_step(input: &PlanningInput, target: Entity, step: &mut Move) {
    let Some(size) = input.site().consent(step.kind, target).and_then(|consent| consent.step) else { return };
    match step.from {
        Some(_) => step.shorten_to(size, LimitReason::Step),
        None => step.hold(LimitReason::Step),
    }
}

/// The racks and loops whose alarm concerns a target.
fn alarm_sources(input: &PlanningInput, target: Entity) -> impl Iterator<Item = Entity> {
    let site = input.site();
    let (rack, cooling, racks): (_, _, &[RackId]) = match target {
        Entity::Gpu(gpu) => (Some(site.rack_of(gpu)), None, &[]),
        Entity::Node(node) => (Some(site[node].rack), None, &[]),
        Entity::Rack(rack) => (Some(rack), None, &[]),
        Entity::CoolingLoop(id) => (None, Some(id), &site[id].racks),
        _ => (None, None, &[]),
    };
    let cooling = cooling.or_else(|| site[rack?].gpu_loop());
    racks.iter().copied().map(Entity::from).chain(cooling.map(Entity::from)).chain(rack.map(Entity::from))
}

/// What keeps a target at its safe value: an alarm, a hold or `unstrand stop`.
pub(crate) fn safe_hold_reason(input: &PlanningInput, target: Entity) -> Option<LimitReason> {
    let is_stopped = input.actuation.stops(target) && input.is_acting() && !Placement.applies_to(target);
    let alarm = || alarm_sources(input, target).find(|&source| input.has_alarm(source));
    (is_stopped.then_some(LimitReason::Stopped))
        .or_else(|| input.hold_on(target).map(LimitReason::Maintenance))
        .or_else(|| alarm().map(LimitReason::Alarm))
}

fn hold_at_safe_value(input: &PlanningInput, target: Entity, step: &mut Move) {
    let Some(reason) = safe_hold_reason(input, target) else { return };
    let range = input.range(step.kind, target);
    let safe = if step.kind == Placement {
        Some(0.0)
    } else {
        range.safe.map(|safe| safe.max(range.min.unwrap_or(safe)))
    };
    // On a stop or a hold, we undo what we have loosened, and leave the rest of the plant to the operators.
    if step.kind.is_cooling() && input.is_acting() && !matches!(reason, LimitReason::Alarm(_)) {
        let safe = safe.filter(|_| input.is_ours(step.kind, target));
        let is_condenser = input.site().is_condenser(target);
        let safer = |from, safe| if is_condenser { safe } else { step.kind.safer(from, safe) };
        let to = step.from.map(|from| safe.map_or(from, |safe| safer(from, safe)));
        (step.to, step.limited_by, step.is_optional) = (to, Some(reason), false);
        return;
    }
    safe.into_iter().for_each(|safe| step.limit_to(safe, reason));
    step.hold(reason);
}

/// More flow would feed a leak, so this outranks an alarm, a stop and a hot GPU.
fn hold_flow_during_leak(input: &PlanningInput, id: LoopId, plan: &mut Plan) {
    if let Some((leak, step)) = input.leak_on(id).zip(plan.get_mut(Flow, id)) {
        (step.to, step.limited_by) = (step.from, Some(LimitReason::Leak(leak)));
    }
}

fn hold_dew_point(input: &PlanningInput, id: LoopId, plan: &mut Plan) {
    let cooling = &input.site()[id];
    let Some(step) = plan.get_mut(SupplyTemp, id) else { return };
    let Some(to) = step.to.filter(|_| cooling.can_condense()) else {
        return;
    };
    let range = cooling.supply_temp.to_f64();
    let known = input.dew_floor().map(|floor| floor.0.min(range.max.unwrap_or(f64::MAX)));
    // A setpoint of ours may be below the safe value only while the dew point is seen to change.
    let assumed = match (step.from, range.safe) {
        _ if input.has_live_dew_point() => known,
        (_, Some(safe)) if input.is_ours(SupplyTemp, id.into()) => Some(safe),
        (Some(present), Some(safe)) => Some(present.min(safe)),
        (present, safe) => present.or(safe),
    };
    let (floor, reason) = if known.is_some() && known >= assumed {
        (known, LimitReason::DewPoint)
    } else {
        (assumed, LimitReason::NoDewPoint)
    };
    if floor.is_none_or(|floor| to < floor) {
        (step.to, step.limited_by) = (floor, Some(reason));
    }
}
