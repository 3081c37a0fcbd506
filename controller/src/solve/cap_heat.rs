//! Lets caps rise only as far as the worse of the present and the planned cooling allows.

use unstrand_model::entity::LoopId;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind::{Flow, PowerCap, SupplyTemp};
use unstrand_model::units::{Celsius, Kelvin, LitresPerMinute, Watts};

use super::floor_to_5_watts;
use super::thermal::MIN_RESERVE_SHARE;
use crate::plan::{LimitReason, Plan, PlanningInput};
use crate::state::Heating;

/// The cooling that a loop will give its GPUs.
#[derive(Clone, Copy)]
struct Cooling {
    warmer: Kelvin,
    flow_penalty: f64,
    /// Set when the dew point or a leak rules out more cooling, so the caps must fall instead.
    caps_must_fall: bool,
    /// The watts by which each cap may rise before the return is too hot.
    raise_per_gpu: f64,
}

const UNCHANGED: Cooling =
    Cooling { warmer: Kelvin::ZERO, flow_penalty: 1.0, caps_must_fall: false, raise_per_gpu: f64::INFINITY };

pub(super) fn limit_caps(input: &PlanningInput, plan: &mut Plan) {
    let site = input.site();
    let loops: Vec<_> = site.loop_ids().map(|id| Cooling::of(input, plan, id)).collect();
    for gpu in site.gpu_ids() {
        let Some(step) = plan.get_mut(PowerCap, gpu) else { continue };
        let own_loop = site[site.rack_of(gpu)].gpu_loop();
        let cooling = own_loop.map_or(UNCHANGED, |id| loops[id.index()]);
        if let Some((id, from)) = own_loop.zip(step.from) {
            step.limit_to(
                floor_to_5_watts(from + cooling.raise_per_gpu).max(from),
                LimitReason::Temperature(id.into()),
            );
        }
        let Some((heating, limit)) = input.heating(gpu).zip(site.node_of(gpu).gpu_temp.max) else { continue };
        let room =
            limit - input.thresholds.gpu_reserve * MIN_RESERVE_SHARE - cooling.warmer - heating.coolant;
        let allowed = floor_to_5_watts(heating.power_for(room * cooling.flow_penalty.recip()).0);
        let lower_bounds = input
            .range(PowerCap, gpu.into())
            .min
            .into_iter()
            .chain(step.from.filter(|_| !cooling.caps_must_fall));
        step.limit_to(lower_bounds.fold(allowed, f64::max), LimitReason::Temperature(gpu.into()));
    }
}

impl Cooling {
    fn of(input: &PlanningInput, plan: &Plan, id: LoopId) -> Self {
        let site = input.site();
        let change = |kind, sensor: Signal| {
            input.value(sensor.of(id)).zip(plan.planned(kind, id).or(input.present(kind, id.into())))
        };
        let warmer = Kelvin(
            change(SupplyTemp, Signal::SupplyTemp).map_or(0.0, |(now, planned)| (planned - now).max(0.0)),
        );
        let flow_penalty =
            change(Flow, Signal::Flow).map_or(1.0, |(now, planned)| Heating::flow_penalty(now, planned));
        let raise_per_gpu = || {
            let (supply, return_temp) = (
                input.measure::<Celsius>(Signal::SupplyTemp.of(id))?,
                input.measure::<Celsius>(Signal::ReturnTemp.of(id))?,
            );
            let flow = input.measure::<LitresPerMinute>(Signal::Flow.of(id))?;
            let room = site[id].return_temp.max?
                - input.thresholds.return_reserve * MIN_RESERVE_SHARE
                - warmer
                - supply;
            let carried = site[id].coolant.heat(flow * flow_penalty.powi(-2), room);
            let gpus = site.gpus_cooled_by(id).count();
            // Idle GPUs may start at any moment, and then give off all that their caps allow.
            let at_caps: Watts = site.gpus_cooled_by(id).filter_map(|gpu| input.worst_cap(gpu)).sum();
            Some(
                (carried - site[id].coolant.heat(flow, return_temp - supply).max(at_caps)).0
                    / gpus.max(1) as f64,
            )
        };
        Self {
            warmer,
            flow_penalty,
            caps_must_fall: input.leak_on(id).is_some()
                || plan.get(SupplyTemp, id).is_some_and(|step| {
                    matches!(step.limited_by, Some(LimitReason::DewPoint | LimitReason::NoDewPoint))
                }),
            raise_per_gpu: raise_per_gpu().unwrap_or(f64::INFINITY),
        }
    }
}
