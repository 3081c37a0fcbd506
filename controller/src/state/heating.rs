//! How hot each GPU would run at a given power, judged from how it has run under load.
//!
//! A die heats in seconds and a plant answers in minutes, so cooling is sized for the cap, not the draw.

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{GpuId, NodeId, RackId};
use unstrand_model::reading::{Quality, Reading};
use unstrand_model::signal::Signal;
use unstrand_model::site::{Medium, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::{Celsius, Kelvin, Watts};

use super::State;
use super::changes::Changes;
use super::estimates::{MemoryPeak, TempRegression};

/// This is far longer than a heat sink's lag, so that the start or end of a job barely affects the estimate.
const AVERAGING: Span = Span::minutes(10);
/// An estimate from less data than this is used while the load continues, but is too rough to keep
/// afterwards.
const SETTLING: Span = Span::minutes(3);
/// A GPU's power reading lags its temperature, so the first few readings of a swinging load can be far off.
const FIRST_READINGS: Span = Span::seconds(45);
/// Below this share of its cap, a GPU's rise is too small to tell from sensor error.
const LOADED: f64 = 0.4;
/// The temperature assumed where no coolant sensor is mapped. It matters only while a GPU's power has not varied. A
/// low guess errs on the safe side, since it overstates the rise per watt.
const UNMEASURED_COOLANT: Celsius = Celsius(15.0);
/// Between two readings of a GPU, a smaller change of its coolant is ignored: in kelvin, and as a share of the flow.
const COOLANT_DEAD_BAND: f64 = 0.5;
const FLOW_DEAD_BAND: f64 = 0.02;

/// The temperature of a GPU's hottest part, as a straight line against power. It is to be compared with the die's
/// limit: if the memory is the hottest part, `offset` allows for the difference between the two limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heating {
    /// The liquid or air that reaches the GPU.
    pub coolant: Celsius,
    /// The part of the rise above `coolant` that does not grow with power.
    pub offset: Kelvin,
    pub kelvin_per_watt: f64,
}

impl Heating {
    pub fn rise_at(self, power: Watts) -> Kelvin {
        self.offset + Kelvin(self.kelvin_per_watt * power.0)
    }

    /// The inverse of [`Self::rise_at`].
    pub fn power_for(self, rise: Kelvin) -> Watts {
        Watts((rise - self.offset).0 / self.kelvin_per_watt)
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
    /// The recent peak of the power.
    peak_power: f64,
    /// The latest rise, and the most power that can have caused it. This shows a sudden fault sooner than any average.
    latest: Option<(f64, f64)>,
    regression: TempRegression,
    memory: Option<MemoryPeak>,
    learnt: Option<Learnt>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Learnt {
    offset: f64,
    kelvin_per_watt: f64,
    at_flow: f64,
}

/// What a node's GPUs showed when they were last updated.
#[derive(Clone, Debug)]
struct NodeHeating {
    updated: Time,
    /// The coolant's temperature and flow.
    conditions: Option<(Celsius, f64)>,
    worst: Option<Heating>,
    never_loaded: Vec<GpuId>,
}

#[derive(Debug, Default)]
pub(super) struct Estimator {
    pub fits: Vec<Fit>,
    now: Vec<Option<Heating>>,
    nodes: Vec<NodeHeating>,
}

impl Estimator {
    pub fn new(site: &Site) -> Self {
        let node =
            NodeHeating { updated: Time::LONG_AGO, conditions: None, worst: None, never_loaded: Vec::new() };
        let (gpus, nodes) = (site.gpus.len(), vec![node; site.nodes.len()]);
        Self { fits: vec![Fit::default(); gpus], now: vec![None; gpus], nodes }
    }

    pub fn get(&self, gpu: GpuId) -> Option<Heating> {
        self.now[gpu.index()]
    }

    /// Whether this GPU's own heating has been measured under load.
    pub fn was_seen_under_load(&self, gpu: GpuId) -> bool {
        self.fits[gpu.index()].learnt.is_some()
    }

    pub fn has_few_readings(&self, gpu: GpuId, now: Time) -> bool {
        self.fits[gpu.index()].since.is_some_and(|since| now - since < FIRST_READINGS)
    }

    pub fn resume_at(&mut self, time: Time) {
        self.nodes.iter_mut().for_each(|node| node.updated = time);
    }

    /// Updates the nodes in `changes.read`, and those whose coolant has changed. Marks the roll-ups that this outdates.
    pub fn update(&mut self, state: &State, changes: &mut Changes) {
        let site = &state.site;
        let conditions: Vec<_> = site.rack_ids().map(|rack| conditions(state, rack)).collect();
        let mut has_updated = false;
        for (index, node) in site.nodes.iter().enumerate() {
            let conditions = conditions[node.rack.index()];
            if changes.read.has(index) || has_moved(self.nodes[index].conditions, conditions) {
                self.update_node(state, NodeId::new(index), conditions);
                changes.roll_ups.mark(index);
                has_updated = true;
            }
        }
        if !has_updated {
            return;
        }

        // A GPU that has never been loaded is taken to be as bad as the worst on its loop.
        let mut worst_on_loop = vec![None; site.cooling_loops.len() + 1];
        let loop_slot = |rack: RackId| site[rack].gpu_loop().map_or(0, |id| id.index() + 1);
        for (node, kept) in site.nodes.iter().zip(&self.nodes) {
            kept.worst
                .into_iter()
                .for_each(|heating| worsen(&mut worst_on_loop[loop_slot(node.rack)], heating));
        }
        for (index, (node, kept)) in site.nodes.iter().zip(&self.nodes).enumerate() {
            let guess = kept.conditions.zip(worst_on_loop[loop_slot(node.rack)]);
            let guess = guess.map(|((coolant, _), worst)| Heating { coolant, ..worst });
            for gpu in &kept.never_loaded {
                if std::mem::replace(&mut self.now[gpu.index()], guess) != guess {
                    changes.roll_ups.mark(index);
                }
            }
        }
    }

    fn update_node(&mut self, state: &State, id: NodeId, conditions: Option<(Celsius, f64)>) {
        let (node, kept) = (&state.site[id], &mut self.nodes[id.index()]);
        let elapsed = state.now - std::mem::replace(&mut kept.updated, state.now);
        (kept.conditions, kept.worst) = (conditions, None);
        kept.never_loaded.clear();
        for &gpu in &node.gpus {
            let fit = &mut self.fits[gpu.index()];
            let heating = conditions.and_then(|(coolant, flow)| {
                let learnt = fit.update(state, gpu, coolant, flow, elapsed)?;
                Some(fit.heating(learnt, coolant, flow, node.memory_allowance()))
            });
            let has_temp = fit.hottest_temp(state, gpu).is_some();
            match heating {
                Some(heating) => worsen(&mut kept.worst, heating),
                None if has_temp => kept.never_loaded.push(gpu),
                None => {}
            }
            self.now[gpu.index()] = heating.filter(|_| has_temp);
        }
    }
}

fn worsen(worst: &mut Option<Heating>, heating: Heating) {
    let worst = worst.get_or_insert(heating);
    worst.offset = worst.offset.max(heating.offset);
    worst.kelvin_per_watt = worst.kelvin_per_watt.max(heating.kelvin_per_watt);
}

/// Whether the coolant has changed by enough to matter before the GPUs are next read.
fn has_moved(before: Option<(Celsius, f64)>, now: Option<(Celsius, f64)>) -> bool {
    let Some((before, now)) = before.zip(now) else { return before.is_some() != now.is_some() };
    (now.0 - before.0).0.abs() > COOLANT_DEAD_BAND || (now.1 - before.1).abs() > FLOW_DEAD_BAND * before.1
}

impl Fit {
    /// See [`State::hottest_temp`].
    #[inline]
    pub fn hottest_temp(&self, state: &State, gpu: GpuId) -> Option<Celsius> {
        let die: Celsius = state.measure(Signal::Temp.of(gpu))?;
        match state.reading(Signal::MemoryTemp.of(gpu)) {
            Reading::Good { value, .. } => {
                Some(die.max(Celsius(value) - state.site.node_of(gpu).memory_allowance()))
            }
            reading => (self.memory.is_none() || reading.quality() == Quality::Missing).then_some(die),
        }
    }

    fn heating(&self, learnt: Learnt, coolant: Celsius, flow: f64, memory_allowance: Kelvin) -> Heating {
        let penalty = Heating::flow_penalty(learnt.at_flow, flow);
        let least = self.latest.map_or(0.0, |(rise, power)| (rise - learnt.offset) / power);
        let kelvin_per_watt = (learnt.kelvin_per_watt * penalty).max(least);
        let of_memory = self.memory.map(|peak| Kelvin(peak.offset(kelvin_per_watt)) - memory_allowance);
        let offset = of_memory.into_iter().fold(Kelvin(learnt.offset), Kelvin::max);
        Heating { coolant, offset, kelvin_per_watt }
    }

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
        self.regression.add(power, temp - coolant.0, elapsed, weight);
        self.weighted_flow += weight * (flow * power - self.weighted_flow);
        if let Some(Watts(cap)) = state.worst_cap(gpu) {
            // A die stays hot for a while after its cap is lowered.
            self.cap = (self.cap + weight * (cap - self.cap)).max(cap);
            self.latest = Some((temp - coolant.0, self.cap.max(power)));
        }
        // Nothing is learnt while the GPU cools down after a job, since the heat sink's lag would be mistaken
        // for thermal resistance.
        let is_loaded = state.worst_cap(gpu).is_some_and(|cap| self.power.min(power) > LOADED * cap.0);
        let latest = (is_loaded && self.rise > 0.0).then(|| {
            let kelvin_per_watt = self.regression.slope_at(self.power, self.rise);
            let offset = self.rise - kelvin_per_watt * self.power;
            Learnt { offset, kelvin_per_watt, at_flow: self.weighted_flow / self.power }
        });
        let fading = if is_loaded { (elapsed.as_seconds() / AVERAGING.as_seconds()).min(1.0) } else { 0.0 };
        self.peak_power = power.max(self.peak_power + fading * (power - self.peak_power));
        if let Some(memory) = state.value(Signal::MemoryTemp.of(gpu)) {
            // A slope that was only assumed is far too steep to carry the memory's temperature up to the cap.
            let is_slope_known = is_loaded && self.regression.has_varied();
            let power = if is_slope_known { self.peak_power } else { self.cap.max(power) };
            let now = MemoryPeak { rise: memory - coolant.0, power };
            let slope = latest.or(self.learnt).map_or(0.0, |learnt| learnt.kelvin_per_watt);
            self.memory.get_or_insert(now).follow(now, slope, fading);
        }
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
