//! Refuses the relaxing moves that would take a GPU, inlet or return temperature past its limit.

use unstrand_model::entity::{GpuId, LoopId};
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind::{Flow, PowerCap, SupplyTemp};
use unstrand_model::site::Medium;
use unstrand_model::units::Watts;

use crate::plan::{LimitReason, Plan, PlanningInput};

/// Sensor error and rounding explain this much, in kelvin.
const SLACK: f64 = 0.5;

pub(super) fn hold_limits(input: &PlanningInput, plan: &mut Plan) {
    for id in input.site().loop_ids() {
        hold_for_children(input, id, plan);
        hold_loop_temperatures(input, id, plan);
    }
    input.site().gpu_ids().for_each(|gpu| hold_gpu_temperature(input, gpu, plan));
}

/// Holds a parent loop's moves for its child loops. A warmer supply or a lower flow in the parent heats the
/// children's racks, which the parent's own checks do not cover.
fn hold_for_children(input: &PlanningInput, id: LoopId, plan: &mut Plan) {
    let site = input.site();
    for &child in site[id]
        .children
        .iter()
        .filter(|&&child| !site[child].racks.is_empty() || !site[child].children.is_empty())
    {
        plan.hold(Flow, id, LimitReason::ChildLoop(child));
        let needed = input.value(Signal::SupplyTemp.of(child)).map(|supply| supply - site[child].approach.0);
        if plan.planned(SupplyTemp, id).is_some_and(|to| needed.is_none_or(|needed| to > needed + SLACK)) {
            plan.hold(SupplyTemp, id, LimitReason::ChildLoop(child));
        }
    }
}

/// How much warmer the plan makes a loop's supply, and by what factor it cuts the flow. `None` if the plan
/// relaxes a value that is not measured.
fn cooling_change(input: &PlanningInput, id: LoopId, plan: &Plan) -> Option<(f64, f64)> {
    let relaxed_to = |kind| plan.get(kind, id).filter(|step| step.relaxes()).and_then(|step| step.to);
    let warmer =
        relaxed_to(SupplyTemp).map_or(Some(0.0), |to| Some(to - input.value(Signal::SupplyTemp.of(id))?))?;
    let cut = relaxed_to(Flow).map_or(Some(1.0), |to| Some(input.value(Signal::Flow.of(id))? / to))?;
    Some((warmer.max(0.0), cut.max(1.0)))
}

fn hold_loop_temperatures(input: &PlanningInput, id: LoopId, plan: &mut Plan) {
    let (site, cooling) = (input.site(), &input.site()[id]);
    let inlets = cooling
        .racks
        .iter()
        .filter(|_| cooling.medium == Medium::Air)
        .map(|&rack| (Signal::InletTemp.of(rack), site[rack].inlet_temp.max));
    let returning = Some((Signal::ReturnTemp.of(id), cooling.return_temp.max))
        .filter(|(sensor, _)| input.is_mapped(*sensor));
    let raises = site
        .gpus_cooled_by(id)
        .filter_map(|gpu| plan.get(PowerCap, gpu))
        .filter_map(|step| Some((step.to? - step.from?).max(0.0)));
    let added_heat = Watts(raises.sum());
    // Idle GPUs may start at any moment, so the return must bear all of them at their caps.
    let at_caps = site.gpus_cooled_by(id).filter_map(|gpu| input.worst_cap(gpu)).sum();
    for (sensor, limit) in inlets.chain(returning).filter_map(|(sensor, limit)| Some((sensor, limit?))) {
        let expected = || {
            let ((warmer, cut), temp) = (cooling_change(input, id, plan)?, input.value(sensor)?);
            let flow = input.measure(Signal::Flow.of(id)).filter(|_| sensor.signal == Signal::ReturnTemp);
            let rise_from = |heat: Watts| {
                flow.filter(|_| heat.0 > 0.0).map_or(0.0, |flow| cooling.coolant.rise(flow, heat).0)
            };
            let supply = input.value(Signal::SupplyTemp.of(id))?;
            let rise = rise_from(at_caps).max(temp - supply);
            Some(temp.min(supply) + warmer + (rise + rise_from(added_heat)) * cut)
        };
        if !expected().is_some_and(|temp| temp <= limit.0) {
            let reason = if input.value(sensor).is_some() {
                LimitReason::Temperature(sensor.entity)
            } else {
                LimitReason::Silent(sensor)
            };
            plan.hold_loop(id, reason);
            if sensor.signal == Signal::ReturnTemp {
                site.gpus_cooled_by(id).for_each(|gpu| plan.hold(PowerCap, gpu, reason));
            }
        }
    }
}

/// Refuses all the relaxing moves that affect a GPU, if together they would take it past its temperature
/// limit at the cap in force.
fn hold_gpu_temperature(input: &PlanningInput, gpu: GpuId, plan: &mut Plan) {
    let site = input.site();
    let (cooling, limit) = (site[site.rack_of(gpu)].gpu_loop(), site.node_of(gpu).gpu_temp.max);
    let raised = plan.get(PowerCap, gpu).filter(|step| step.relaxes()).and_then(|step| step.to).map(Watts);
    let change = cooling.map_or(Some((0.0, 1.0)), |id| cooling_change(input, id, plan));
    if raised.is_none() && change == Some((0.0, 1.0)) {
        return;
    }
    let temp = input.hottest_temp(gpu).map(|temp| temp.0);
    let expected = || {
        let ((warmer, cut), heating) = (change?, input.heating(gpu)?);
        let cap_to_cool_for = input.cap_to_cool(gpu).filter(|_| change != Some((0.0, 1.0)));
        let rise = heating
            .rise_at(raised.into_iter().chain(cap_to_cool_for).reduce(Watts::max)?)
            .0
            .max(temp? - heating.coolant.0);
        Some(heating.coolant.0 + warmer + rise * cut.sqrt())
    };
    let (reason, holds_cap) = match expected().zip(limit) {
        Some((expected, limit)) if expected <= limit.0 => return,
        Some(_) => (LimitReason::Temperature(gpu.into()), true),
        // A GPU that has not yet run under load may take a higher cap while it is within its limit.
        None => (
            LimitReason::NoTemperature(gpu.into()),
            limit.is_some_and(|limit| temp.is_none_or(|temp| temp >= limit.0)),
        ),
    };
    cooling.into_iter().for_each(|id| plan.hold_loop(id, reason));
    if holds_cap {
        plan.hold(PowerCap, gpu, reason);
    }
}
