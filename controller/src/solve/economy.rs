//! The total energy cost of a loop's supply temperature and flow. Less cooling saves pump and chiller power,
//! but warmer GPUs have more leakage.

use std::collections::BTreeMap;

use unstrand_model::entity::{GpuId, LoopId, RackId};
use unstrand_model::message::JobState;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind::SupplyTemp;
use unstrand_model::site::Medium;

use crate::plan::{Plan, PlanningInput};

/// A change of flow must save this share of the pump's power.
const LEAST_GAIN: f64 = 0.01;

/// A cache of [`arriving_share`] by partition.
pub(super) type Arrivals<'a> = BTreeMap<Option<&'a str>, f64>;

pub(super) struct Economy<'a> {
    input: &'a PlanningInput<'a>,
    /// Each rack, with its GPUs' extra leakage in watts for each K/W of added thermal resistance.
    racks: Vec<(RackId, f64)>,
    leakage_per_kelvin: f64,
    saving_per_kelvin: f64,
    /// Above this supply temperature, the parent's chilled water cannot get any warmer.
    warmest_useful: f64,
    id: LoopId,
    /// What the meter has shown the pumps to draw, as a multiple of what the site's stated constants give.
    pump_factor: f64,
}

impl<'a> Economy<'a> {
    /// Returns `None` unless the loop's flow and pressure are measured and every working rack's thermal fit
    /// is trusted.
    pub fn of(
        input: &'a PlanningInput<'a>,
        id: LoopId,
        plan: &Plan,
        arrivals: &mut Arrivals<'a>,
    ) -> Option<Self> {
        let (site, cooling) = (input.site(), &input.site()[id]);
        let flow = input
            .value(Signal::Flow.of(id))
            .filter(|&flow| flow > 0.0 && cooling.medium == Medium::Liquid)?;
        input.value(Signal::Dp.of(id))?;
        let (mut racks, mut leakage_per_kelvin) = (Vec::new(), 0.0);
        for rack in site.racks_cooled_by(id) {
            let partition = site[rack].partition.as_deref();
            let (mut weight, arriving) =
                (0.0, *arrivals.entry(partition).or_insert_with(|| arriving_share(input, partition)));
            for gpu in site.gpus_in(rack) {
                let (leakage, draw) = leakage_and_draw(input, gpu, arriving)?;
                leakage_per_kelvin += leakage;
                weight += leakage * draw;
            }
            if weight > 0.0 {
                input.rack_heat(rack).kelvin_per_watt(flow)?;
                racks.push((rack, weight));
            }
        }
        let parents_limit = cooling.parent.and_then(|parent| site[parent].supply_temp.max);
        let warmest_useful = parents_limit.map_or(f64::INFINITY, |max| (max + cooling.approach).0);
        let saving = || {
            let step = plan.get(SupplyTemp, id)?;
            Some(step.proposal.gain? / (step.proposal.value?.min(warmest_useful) - step.from?).max(0.1))
        };
        // A proposal that states no gain is assumed to have other reasons, so leakage does not limit it.
        let (saving_per_kelvin, warmest_useful) =
            saving().map_or((leakage_per_kelvin + 1.0, f64::INFINITY), |saving| (saving, warmest_useful));
        (!racks.is_empty()).then_some(Self {
            input,
            racks,
            leakage_per_kelvin,
            saving_per_kelvin,
            warmest_useful,
            id,
            pump_factor: input.cooling_model().map_or(1.0, |model| model.pump_factor()),
        })
    }

    /// The cost of this supply temperature in watts, up to an additive constant.
    pub fn supply_cost(&self, supply: f64) -> f64 {
        self.leakage_per_kelvin * supply - self.saving_per_kelvin * supply.min(self.warmest_useful)
    }

    /// Near the best flow the cost is flat, and following every change of load would only wear the device.
    pub fn is_worth_a_write(&self, from: f64, to: f64) -> bool {
        self.flow_cost(from) - self.flow_cost(to)
            > LEAST_GAIN * self.input.pump_power(self.id, from).unwrap_or(0.0)
    }

    pub fn flow_cost(&self, flow: f64) -> f64 {
        let leakage = self
            .racks
            .iter()
            .filter_map(|&(rack, weight)| Some(weight * self.input.rack_heat(rack).kelvin_per_watt(flow)?));
        self.pump_factor * self.input.pump_power(self.id, flow).unwrap_or(0.0) + leakage.sum::<f64>()
    }
}

/// The share of the free GPUs that waiting jobs are about to take.
fn arriving_share(input: &PlanningInput, partition: Option<&str>) -> f64 {
    let free = input.value(Signal::FreeGpus.of(unstrand_model::entity::Entity::Site)).unwrap_or(0.0);
    let fitting = input.jobs().iter().filter(|(_, job)| {
        job.state == JobState::Waiting && job.request() <= free && job.may_run_in(partition)
    });
    (fitting.map(|(_, job)| job.request()).sum::<f64>() / free.max(1.0)).min(1.0)
}

/// Returns a GPU's leakage per kelvin and its expected draw. A GPU whose job is starting or about to start
/// counts as working, so that its cooling is in place before the load.
fn leakage_and_draw(input: &PlanningInput, gpu: GpuId, arriving: f64) -> Option<(f64, f64)> {
    let (cap, highest) = (input.worst_cap(gpu)?, input.highest_cap(gpu)?);
    let (is_busy, leakage) = (input.is_busy(gpu)?, input.leakage_at_work(gpu)?);
    let (base, draw_fraction) = input.gpu_response(gpu).draw(highest);
    Some(if is_busy { (leakage, base.0 + draw_fraction * cap.0) } else { (leakage * arriving, cap.0) })
}
