//! The last word on every plan. It shares no logic with the solvers, and no script can lift its limits.

mod feeds;
mod standing;
#[cfg(test)]
mod tests;

pub(crate) use self::standing::add_endangered;
use crate::entity::{Entity, GpuId, LoopId};
use crate::plan::{Bound, Move, Plan};
use crate::signal::{Signal, SignalId};
use crate::site::ActionKind::{Flow, Placement, PowerCap, SupplyTemp};
use crate::site::Medium;
use crate::state::State;
use crate::units::Watts;

pub(crate) fn check(state: &State, plan: &mut Plan) {
    for (&(_, target), step) in &mut plan.moves {
        hold_range(state, target, step);
        hold_safe_under_alarm(state, target, step);
        if step.kind != Placement && step.loosens() {
            hold_step(state, target, step);
            doubt(state, target).into_iter().for_each(|bound| step.hold(bound));
        }
    }
    state.site().loop_ids().for_each(|id| hold_loop_temperatures(state, id, plan));
    state.site().gpu_ids().for_each(|gpu| hold_gpu_temperature(state, gpu, plan));
    // After the temperatures, since condensation outranks them.
    state.site().loop_ids().for_each(|id| hold_dew_point(state, id, plan));
    feeds::hold_limits(state, plan);
}

fn hold_range(state: &State, target: Entity, step: &mut Move) {
    let (range, Some(to)) = (state.range(step.kind, target), step.change()) else { return };
    if let Some(edge) = range.min.filter(|&min| to < min).or(range.max.filter(|&max| to > max)) {
        (step.to, step.bound) = (Some(edge), Some(Bound::Range));
    }
    // Without a stated edge, nothing says how far is too far.
    let (rises, falls) = (step.from.is_none_or(|from| to > from), step.from.is_none_or(|from| to < from));
    if ((rises && range.max.is_none()) || (falls && range.min.is_none())) && range.safe != Some(to) {
        (step.to, step.bound) = (step.from, Some(Bound::NoRange));
    }
}

fn hold_step(state: &State, target: Entity, step: &mut Move) {
    let Some(size) = state.site().consent(step.kind, target).and_then(|consent| consent.step) else { return };
    match step.from {
        Some(from) => step.limit_to(if step.kind == Flow { from - size } else { from + size }, Bound::Step),
        None => step.hold(Bound::Step),
    }
}

/// The racks and loops whose alarm concerns a target.
fn alarm_sources(state: &State, target: Entity) -> Vec<Entity> {
    let site = state.site();
    match target {
        Entity::Gpu(gpu) => alarm_sources(state, site.rack_of(gpu).into()),
        Entity::Node(node) => alarm_sources(state, site[node].rack.into()),
        Entity::Rack(rack) => site[rack].gpu_loop().map(Entity::from).into_iter().chain([target]).collect(),
        Entity::CoolingLoop(id) => site[id].racks.iter().map(|&rack| rack.into()).chain([target]).collect(),
        _ => Vec::new(),
    }
}

fn alarm_on(state: &State, target: Entity) -> Option<Entity> {
    alarm_sources(state, target).into_iter().find(|&source| state.has_alarm(source))
}

fn hold_safe_under_alarm(state: &State, target: Entity, step: &mut Move) {
    let Some(source) = alarm_on(state, target) else {
        return;
    };
    let range = state.range(step.kind, target);
    let safe = if step.kind == Placement {
        Some(0.0)
    } else {
        range.safe.map(|safe| safe.max(range.min.unwrap_or(safe)))
    };
    safe.into_iter().for_each(|safe| step.limit_to(safe, Bound::Alarm(source)));
    step.hold(Bound::Alarm(source));
}

/// A reason not to trust the data that a loosening would rest on.
fn doubt(state: &State, target: Entity) -> Option<Bound> {
    let site = state.site();
    let mut signals: Vec<SignalId> =
        alarm_sources(state, target).into_iter().map(|source| Signal::Alarm.of(source)).collect();
    let mut meters = vec![target];
    match target {
        Entity::Gpu(gpu) => {
            let feeds = site.feeds_above(site.rack_of(gpu));
            for signal in [Signal::Power].into_iter().chain(Signal::PHASE_CURRENTS) {
                signals.extend(feeds.iter().map(|&feed| signal.of(feed)));
            }
            signals.extend([Signal::PowerCap.of(gpu), Signal::Temp.of(gpu)]);
            meters.extend(
                feeds.into_iter().map(Entity::from).chain([site.rack_of(gpu).into(), site[gpu].node.into()]),
            );
            meters.extend(site[site.rack_of(gpu)].gpu_loop().map(Entity::from));
        }
        Entity::CoolingLoop(id) if site[id].partial => return Some(Bound::PartialLoop),
        _ => {
            let sensors = [
                Signal::SupplyTemp,
                Signal::ReturnTemp,
                Signal::Flow,
                Signal::SupplySetpoint,
                Signal::FlowSetpoint,
            ];
            signals.extend(sensors.map(|signal| signal.of(target)));
        }
    }
    let silent = signals.into_iter().find(|&signal| state.is_silent(signal)).map(Bound::Silent);
    silent.or_else(|| {
        Some(Bound::Mismatch(state.mismatches().iter().find(|doubt| meters.contains(&doubt.entity))?.entity))
    })
}

/// How much warmer the plan makes a loop's supply, and by what factor it cuts the flow.
/// `None` if it loosens a value that is not measured.
fn loosening(state: &State, id: LoopId, plan: &Plan) -> Option<(f64, f64)> {
    let loosened = |kind| plan.get(kind, id).filter(|step| step.loosens()).and_then(|step| step.to);
    let warmer =
        loosened(SupplyTemp).map_or(Some(0.0), |to| Some(to - state.value(Signal::SupplyTemp.of(id))?))?;
    let cut = loosened(Flow).map_or(Some(1.0), |to| Some(state.value(Signal::Flow.of(id))? / to))?;
    Some((warmer.max(0.0), cut.max(1.0)))
}

fn hold_loop_temperatures(state: &State, id: LoopId, plan: &mut Plan) {
    let (site, cooling) = (state.site(), &state.site()[id]);
    let inlets = cooling
        .racks
        .iter()
        .filter(|_| cooling.medium == Medium::Air)
        .map(|&rack| (Signal::InletTemp.of(rack), site[rack].inlet_temp.max));
    let returning = Some((Signal::ReturnTemp.of(id), cooling.return_temp.max))
        .filter(|(sensor, _)| state.is_mapped(*sensor));
    let raises = site
        .gpus_cooled_by(id)
        .filter_map(|gpu| plan.get(PowerCap, gpu))
        .filter_map(|step| Some((step.to? - step.from?).max(0.0)));
    let added_heat = Watts(raises.sum());
    for (sensor, limit) in inlets.chain(returning).filter_map(|(sensor, limit)| Some((sensor, limit?))) {
        let expected = || {
            let ((warmer, cut), temp) = (loosening(state, id, plan)?, state.value(sensor)?);
            let flow = state
                .measure(Signal::Flow.of(id))
                .filter(|_| sensor.signal == Signal::ReturnTemp && added_heat.0 > 0.0);
            let added_rise = flow.map_or(0.0, |flow| cooling.coolant.rise(flow, added_heat).0);
            Some(
                temp + warmer
                    + added_rise * cut
                    + (temp - state.value(Signal::SupplyTemp.of(id))?).max(0.0) * (cut - 1.0),
            )
        };
        if !expected().is_some_and(|temp| temp <= limit.0) {
            let bound = if state.value(sensor).is_some() {
                Bound::Temperature(sensor.entity)
            } else {
                Bound::Silent(sensor)
            };
            plan.hold_loop(id, bound);
            if sensor.signal == Signal::ReturnTemp {
                site.gpus_cooled_by(id).for_each(|gpu| plan.hold(PowerCap, gpu, bound));
            }
        }
    }
}

/// Refuses every loosening that together would take a GPU past its limit at the cap in force.
fn hold_gpu_temperature(state: &State, gpu: GpuId, plan: &mut Plan) {
    let site = state.site();
    let (cooling, limit) = (site[site.rack_of(gpu)].gpu_loop(), site.node_of(gpu).gpu_temp.max);
    let raised = plan.get(PowerCap, gpu).filter(|step| step.loosens()).and_then(|step| step.to).map(Watts);
    let change = cooling.map_or(Some((0.0, 1.0)), |id| loosening(state, id, plan));
    if raised.is_none() && change == Some((0.0, 1.0)) {
        return;
    }
    let temp = state.value(Signal::Temp.of(gpu));
    let expected = || {
        let ((warmer, cut), heating) = (change?, state.heating(gpu)?);
        let rise = heating.rise_at(raised.or(state.worst_cap(gpu))?).0.max(temp? - heating.coolant.0);
        Some(heating.coolant.0 + warmer + rise * cut.sqrt())
    };
    let (bound, holds_cap) = match expected().zip(limit) {
        Some((expected, limit)) if expected <= limit.0 => return,
        Some(_) => (Bound::Temperature(gpu.into()), true),
        // A GPU that has not yet run under load may take a higher cap while it is within its limit.
        None => (
            Bound::NoTemperature(gpu.into()),
            limit.is_some_and(|limit| temp.is_none_or(|temp| temp >= limit.0)),
        ),
    };
    cooling.into_iter().for_each(|id| plan.hold_loop(id, bound));
    if holds_cap {
        plan.hold(PowerCap, gpu, bound);
    }
}

fn hold_dew_point(state: &State, id: LoopId, plan: &mut Plan) {
    let cooling = &state.site()[id];
    let Some(step) = plan.get_mut(SupplyTemp, id) else { return };
    let Some(to) = step.to.filter(|_| cooling.can_condense()) else {
        return;
    };
    let range = cooling.supply_temp.plain();
    let (floor, bound) = match (state.dew_floor(), step.from, range.safe) {
        (Some(floor), ..) => (
            Some(((floor.0 * 10.0 - 1e-6).ceil() / 10.0).min(range.max.unwrap_or(f64::MAX))),
            Bound::DewPoint,
        ),
        (None, Some(present), Some(safe)) => (Some(present.min(safe)), Bound::NoDewPoint),
        (None, present, safe) => (present.or(safe), Bound::NoDewPoint),
    };
    if floor.is_none_or(|floor| to < floor) {
        (step.to, step.bound) = (floor, Some(bound));
    }
}
