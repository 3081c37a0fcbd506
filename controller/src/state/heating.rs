//! How hot each GPU would run at a given power, judged from how it has run under load.
//!
//! A die heats in seconds and a plant answers in minutes, so cooling is sized for the cap, not the draw.

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{GpuId, RackId};
use unstrand_model::signal::Signal;
use unstrand_model::site::{Medium, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::{Celsius, Kelvin, Watts};

use super::State;

/// This is far longer than a heat sink's lag, so that the start or end of a job barely affects the estimate.
const AVERAGING: Span = Span::minutes(10);
/// An estimate from less data than this is used while the load continues, but is too rough to keep
/// afterwards.
const SETTLING: Span = Span::minutes(3);
/// Below this share of its cap, a GPU's rise is too small to tell from sensor error.
const LOADED: f64 = 0.4;
/// The temperature assumed where no coolant sensor is mapped. A low guess errs on the safe side, since it
/// overstates the rise per watt.
const UNMEASURED_COOLANT: Celsius = Celsius(15.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heating {
    /// The liquid or air that reaches the GPU.
    pub coolant: Celsius,
    pub kelvin_per_watt: f64,
}

impl Heating {
    pub fn rise_at(self, power: Watts) -> Kelvin {
        Kelvin(self.kelvin_per_watt * power.0)
    }

    pub fn temp_at(self, power: Watts) -> Celsius {
        self.coolant + self.rise_at(power)
    }

    /// How much a die's rise grows when flow goes from `before` to `after`.
    ///
    /// Part of the rise is conduction, which does not depend on flow, so the square root overestimates the
    /// temperature. Higher flow is not assumed to help until its effect has been measured.
    pub fn flow_penalty(before: f64, after: f64) -> f64 {
        if after < before { (before / after.max(before * 0.01)).sqrt() } else { 1.0 }
    }
}

/// One GPU's running averages, and what they last showed under load.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fit {
    since: Option<Time>,
    samples: f64,
    power: f64,
    rise: f64,
    /// The average of flow times power, so that the mean flow is weighted toward the moments under load.
    weighted_flow: f64,
    cap: f64,
    /// A lower bound on the rise per watt from the latest reading alone. It shows a sudden fault sooner than
    /// any average.
    least_now: f64,
    learnt: Option<Learnt>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Learnt {
    kelvin_per_watt: f64,
    at_flow: f64,
}

#[derive(Debug, Default)]
pub(super) struct Estimator {
    pub fits: Vec<Fit>,
    now: Vec<Option<Heating>>,
}

impl Estimator {
    pub fn new(site: &Site) -> Self {
        Self { fits: vec![Fit::default(); site.gpus.len()], now: vec![None; site.gpus.len()] }
    }

    pub fn get(&self, gpu: GpuId) -> Option<Heating> {
        self.now[gpu.index()]
    }

    /// Whether this GPU's own heating has been measured under load.
    pub fn was_seen_under_load(&self, gpu: GpuId) -> bool {
        self.fits[gpu.index()].learnt.is_some()
    }

    pub fn update(&mut self, state: &State, elapsed: Span) {
        let site = &state.site;
        let conditions: Vec<_> = site.rack_ids().map(|rack| conditions(state, rack)).collect();
        // A GPU that has never been loaded is taken to be as bad as the worst on its loop.
        let mut worst_on_loop = vec![None; site.cooling_loops.len() + 1];
        let loop_slot = |rack: RackId| site[rack].gpu_loop().map_or(0, |id| id.index() + 1);

        for gpu in site.gpu_ids() {
            let rack = site.rack_of(gpu);
            self.now[gpu.index()] = conditions[rack.index()].and_then(|(coolant, flow)| {
                let fit = &mut self.fits[gpu.index()];
                let learnt = fit.update(state, gpu, coolant, flow, elapsed)?;
                let averaged = learnt.kelvin_per_watt * Heating::flow_penalty(learnt.at_flow, flow);
                let kelvin_per_watt = averaged.max(fit.least_now);
                let worst: &mut Option<f64> = &mut worst_on_loop[loop_slot(rack)];
                *worst = Some(worst.map_or(kelvin_per_watt, |worst| worst.max(kelvin_per_watt)));
                Some(Heating { coolant, kelvin_per_watt })
            });
        }
        for gpu in site.gpu_ids() {
            let (rack, heating) = (site.rack_of(gpu), &mut self.now[gpu.index()]);
            if state.value(Signal::Temp.of(gpu)).is_none() {
                *heating = None;
            } else if heating.is_none() {
                let guess = conditions[rack.index()].zip(worst_on_loop[loop_slot(rack)]);
                *heating = guess.map(|((coolant, _), kelvin_per_watt)| Heating { coolant, kelvin_per_watt });
            }
        }
    }
}

impl Fit {
    fn update(
        &mut self,
        state: &State,
        gpu: GpuId,
        coolant: Celsius,
        flow: f64,
        elapsed: Span,
    ) -> Option<Learnt> {
        let Some((power, temp)) = state
            .steady_power(gpu)
            .zip(state.value(Signal::Temp.of(gpu)))
            .filter(|_| state.hold_on(gpu).is_none())
        else {
            return self.learnt;
        };
        self.samples += 1.0;
        let weight = (elapsed.as_seconds() / AVERAGING.as_seconds()).clamp(self.samples.recip(), 1.0);
        let is_settled = state.now - *self.since.get_or_insert(state.now) >= SETTLING;
        self.power += weight * (power - self.power);
        self.rise += weight * (temp - coolant.0 - self.rise);
        self.weighted_flow += weight * (flow * power - self.weighted_flow);
        if let Some(Watts(cap)) = state.worst_cap(gpu) {
            // A die stays hot for a while after its cap is lowered.
            self.cap = (self.cap + weight * (cap - self.cap)).max(cap);
            self.least_now = (temp - coolant.0) / self.cap.max(power);
        }
        // Nothing is learnt while the GPU cools down after a job, since the heat sink's lag would be mistaken
        // for thermal resistance.
        let is_loaded = state.worst_cap(gpu).is_some_and(|cap| self.power.min(power) > LOADED * cap.0);
        let latest = (is_loaded && self.rise > 0.0).then(|| Learnt {
            kelvin_per_watt: self.rise / self.power,
            at_flow: self.weighted_flow / self.power,
        });
        self.learnt = latest.filter(|_| is_settled).or(self.learnt);
        latest.or(self.learnt)
    }
}

/// The temperature of the coolant that reaches a rack's GPUs, and its loop's flow (1 where none is mapped).
fn conditions(state: &State, rack: RackId) -> Option<(Celsius, f64)> {
    let cooling = state.site[rack].gpu_loop();
    let is_liquid = cooling.is_some_and(|id| state.site[id].medium == Medium::Liquid);
    let at_rack = if is_liquid { Signal::SupplyTemp } else { Signal::InletTemp }.of(rack);
    let mut sensors = [Some(at_rack), cooling.map(|id| Signal::SupplyTemp.of(id))].into_iter().flatten();
    let coolant = sensors
        .find(|&sensor| state.is_mapped(sensor))
        .map_or(Some(UNMEASURED_COOLANT), |sensor| state.measure(sensor))?;
    let flow_meter = cooling.map(|id| Signal::Flow.of(id)).filter(|&meter| state.is_mapped(meter));
    Some((coolant, flow_meter.map_or(Some(1.0), |meter| state.value(meter))?))
}
