//! Judges by what is measured, since a plant does not always do what its setpoints say.

use unstrand_model::entity::{Entity, LoopId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::ActionKind::{self, Flow, PowerCap, SupplyTemp};
use unstrand_model::site::Medium;

use crate::plan::{LimitReason, Plan, PlanningInput};
use crate::state::State;

/// Sensor error and the plant's own control explain this much, in kelvin and as a share of a flow.
const KELVIN_SLACK: f64 = 1.0;
const FLOW_SLACK: f64 = 0.1;

/// Takes back what we have loosened wherever a measurement is past its limit, and refuses to loosen it that far again.
pub(super) fn hold_limits(input: &PlanningInput, plan: &mut Plan) {
    let site = input.site();
    site.loop_ids().for_each(|id| allow_for_offsets(input, id, plan));
    if !input.is_acting() {
        return;
    }
    for sensor in past_limits(input) {
        let reason = LimitReason::PastLimit(sensor);
        let mut take_back = |kind: ActionKind, target: Entity| {
            let safe =
                site.range(kind, target).safe.filter(|_| kind == PowerCap || input.is_ours(kind, target));
            if let Some(step) = plan.get_mut(kind, target) {
                safe.into_iter().for_each(|safe| step.limit_to(safe, reason));
                step.hold(reason);
            }
        };
        let cooling = match sensor.entity {
            Entity::CoolingLoop(id) => Some(id),
            Entity::Rack(rack) => site[rack].air_loop.or(site[rack].cooling_loop),
            Entity::Gpu(gpu) => {
                take_back(PowerCap, sensor.entity);
                site[site.rack_of(gpu)].gpu_loop()
            }
            _ => None,
        };
        for id in site.loops_upstream(cooling) {
            take_back(SupplyTemp, id.into());
            take_back(Flow, id.into());
        }
        if let (Signal::ReturnTemp, Some(id)) = (sensor.signal, cooling) {
            site.gpus_cooled_by(id).for_each(|gpu| take_back(PowerCap, gpu.into()));
        }
    }
}

/// The supplies, flows, returns, inlets and GPUs whose measurement is past its limit in the site file.
pub(crate) fn past_limits(state: &State) -> impl Iterator<Item = SignalId> {
    let site = state.site();
    let too_hot = |sensor: SignalId, limit: Option<f64>| {
        (state.value(sensor)? > limit? + KELVIN_SLACK).then_some(sensor)
    };
    let loops = site.loop_ids().flat_map(move |id| {
        let (cooling, flow) = (&site[id], Signal::Flow.of(id));
        let is_starved = state
            .value(flow)
            .zip(cooling.flow.min)
            .is_some_and(|(flow, min)| flow < min.0 * (1.0 - FLOW_SLACK));
        [
            too_hot(Signal::SupplyTemp.of(id), cooling.supply_temp.to_f64().max),
            too_hot(Signal::ReturnTemp.of(id), cooling.return_temp.to_f64().max),
            is_starved.then_some(flow),
        ]
    });
    let inlets = site
        .rack_ids()
        .map(move |rack| too_hot(Signal::InletTemp.of(rack), site[rack].inlet_temp.to_f64().max));
    let gpus = site.gpu_ids().map(move |gpu| {
        let node = site.node_of(gpu);
        too_hot(Signal::Temp.of(gpu), node.gpu_temp.to_f64().max)
            .or_else(|| too_hot(Signal::MemoryTemp.of(gpu), node.gpu_memory_temp.to_f64().max))
    });
    loops.chain(inlets).chain(gpus).flatten()
}

/// A measurement that differs from its setpoint is taken to differ as much after the move.
fn allow_for_offsets(input: &PlanningInput, id: LoopId, plan: &mut Plan) {
    let cooling = &input.site()[id];
    let (supply, flow) = (Signal::SupplyTemp.of(id), Signal::Flow.of(id));
    // In warm weather a tower stays above its setpoint, which says nothing about a warmer setpoint.
    if let Some(step) = plan.get_mut(SupplyTemp, id).filter(|_| !cooling.is_condenser)
        && let Some((from, measured)) = step.from.zip(input.value(supply))
    {
        let offset = measured - from;
        if let Some(max) = cooling.supply_temp.max.filter(|_| offset > KELVIN_SLACK) {
            step.limit_to((max.0 - offset).floor().max(from), LimitReason::PastLimit(supply));
        }
        let floor = input.dew_floor().filter(|_| cooling.can_condense() && offset < -KELVIN_SLACK);
        if let Some(floor) = floor.map(|floor| floor.0) {
            let safe = cooling
                .supply_temp
                .safe
                .filter(|_| measured < floor - KELVIN_SLACK && input.is_ours(SupplyTemp, id.into()));
            let coldest = (floor - offset).ceil().min(safe.map_or(from, |safe| safe.0.max(from)));
            if step.to.is_some_and(|to| to < coldest) {
                (step.to, step.limited_by) = (Some(coldest), Some(LimitReason::DewPoint));
            }
        }
    }
    if let Some(step) = plan.get_mut(Flow, id).filter(|_| cooling.medium == Medium::Liquid)
        && let Some(((from, measured), min)) = step.from.zip(input.value(flow)).zip(cooling.flow.min)
        && measured < from * (1.0 - FLOW_SLACK)
    {
        step.limit_to((min.0 * from / measured.max(1.0)).ceil().min(from), LimitReason::PastLimit(flow));
    }
}
