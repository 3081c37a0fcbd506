//! What the controller may see of the plant: noisy, rounded and late.

use std::collections::VecDeque;

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::message::Sample;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Medium;
use unstrand_model::time::{Span, Time};

use super::Hall;
use super::gpu::Counters;
use super::rng::Rng;

/// The delay from a measurement to its arrival at the controller.
const DELAY: Span = Span::seconds(2);
const TICKS_UNTIL_STALE: i64 = 4;
/// The standard deviations of the sensor errors.
const METER_ERROR: f64 = 0.003;
const FLOW_ERROR: f64 = 0.005;
const PROBE_ERROR: f64 = 0.05;
const COUNTER_ERROR: f64 = 0.003;
const LATENCY_ERROR: f64 = 0.1;
/// The fabric latency on a healthy path, in seconds.
const LATENCY: f64 = 5e-6;
/// The top clock in MHz, used where the site gives no `gpu_clock`.
const TOP_CLOCK: f64 = 1980.0;
const IDLE_CLOCK: f64 = 345.0;
const CLOCK_STEP: f64 = 15.0;
const MEMORY_IN_USE: f64 = 60.0 * 1024.0 * 1024.0 * 1024.0;

pub struct Sensors {
    rng: Rng,
    /// Each GPU's counters at the last reading.
    counters: Vec<Counters>,
    in_transit: VecDeque<(Time, Vec<Sample>)>,
}

impl Sensors {
    pub fn new(hall: &Hall, rng: Rng) -> Self {
        Self { rng, counters: vec![Counters::default(); hall.gpus.len()], in_transit: VecDeque::new() }
    }

    /// Takes measurements `DELAY` before each of the site's ticks, so that they arrive on the tick. Ticks
    /// count from `start`.
    pub(super) fn step(&mut self, hall: &Hall, start: Time, now: Time) {
        let (arrival, tick) = (now + DELAY, hall.site.tick);
        if (arrival - start).0 % tick.0 == 0 {
            let mut samples = Vec::with_capacity(hall.gpus.len() * EntityKind::Gpu.built_in_signals().len());
            let fresh_for = Span(DELAY.0 + tick.0 * TICKS_UNTIL_STALE);
            self.measure(hall, |signal, value| {
                samples.push(Sample { signal, time: now, value: Ok(value), fresh_for })
            });
            self.in_transit.push_back((arrival, samples));
        }
    }

    pub fn arrived(&mut self, now: Time) -> Vec<Sample> {
        let count = self.in_transit.partition_point(|(arrival, _)| *arrival <= now);
        let arrived = self.in_transit.drain(..count).map(|(_, samples)| samples);
        arrived.reduce(|earlier, later| [earlier, later].concat()).unwrap_or_default()
    }

    /// Reads every sensor once, always in the same order. Counters give their mean since the last tick.
    pub(super) fn measure(&mut self, hall: &Hall, mut emit: impl FnMut(SignalId, f64)) {
        let per_second = hall.site.tick.as_seconds().recip();
        let means = hall.gpus.iter().zip(&mut self.counters).map(|(gpu, last)| {
            Counters::default()
                .plus(gpu.counters.plus(std::mem::replace(last, gpu.counters), -1.0), per_second)
        });
        let means: Vec<_> = means.collect();
        measure_building(hall, &mut self.rng, &mut emit);
        measure_machines(hall, &means, &mut self.rng, &mut emit);
    }
}

pub(super) fn metered(rng: &mut Rng, watts: f64) -> f64 {
    watts * (1.0 + rng.noise(METER_ERROR))
}

fn measure_building(hall: &Hall, rng: &mut Rng, mut emit: impl FnMut(SignalId, f64)) {
    use Signal::*;
    let site = &hall.site;
    let probed = |rng: &mut Rng, celsius: f64| celsius + rng.noise(PROBE_ERROR);

    emit(Power.of(Entity::Site), metered(rng, hall.total_power()));
    emit(ItPower.of(Entity::Site), metered(rng, hall.it_power()));
    emit(CoolingPower.of(Entity::Site), metered(rng, hall.cooling_power()));
    emit(WetBulb.of(Entity::Site), probed(rng, hall.wet_bulb));
    emit(DewPoint.of(Entity::Site), probed(rng, hall.dew_point()));
    for (id, &load) in site.feed_ids().zip(&hall.power_tree.loads) {
        emit(Power.of(id), metered(rng, load));
    }
    for (id, cooling) in site.loop_ids().zip(&hall.loops) {
        emit(SupplyTemp.of(id), probed(rng, cooling.supply));
        emit(ReturnTemp.of(id), probed(rng, cooling.return_temp));
        emit(Flow.of(id), cooling.flow * (1.0 + rng.noise(FLOW_ERROR)));
        emit(SupplySetpoint.of(id), cooling.supply_setpoint);
        match site[id].dp.max {
            Some(_) => emit(DpSetpoint.of(id), cooling.dp_setpoint),
            None => emit(FlowSetpoint.of(id), cooling.flow_setpoint),
        }
        if site[id].parent.is_none() {
            emit(ChillerPower.of(id), metered(rng, cooling.chiller));
        }
        if site[id].medium == Medium::Liquid {
            emit(Dp.of(id), cooling.pressure() * (1.0 + rng.noise(FLOW_ERROR)));
        }
    }
    for id in site.rack_ids() {
        emit(Power.of(id), metered(rng, hall.rack_power[id.index()]));
        emit(InletTemp.of(id), probed(rng, hall.inlet(id)));
    }
}

fn measure_machines(hall: &Hall, means: &[Counters], rng: &mut Rng, mut emit: impl FnMut(SignalId, f64)) {
    use Signal::*;
    let site = &hall.site;
    let counted = |rng: &mut Rng, share: f64| (share * (1.0 + rng.noise(COUNTER_ERROR))).clamp(0.0, 1.0);
    for (id, node) in site.node_ids().zip(&site.nodes).filter(|(_, node)| !node.gpus.is_empty()) {
        let traffic =
            node.gpus.iter().map(|gpu| means[gpu.index()].link).sum::<f64>() / node.gpus.len() as f64;
        emit(FabricUtil.of(id), counted(rng, traffic));
        let latency = LATENCY / hall.racks[node.rack.index()].uplink_share;
        emit(FabricLatency.of(id), latency * (1.0 + rng.noise(LATENCY_ERROR)));
    }
    for ((id, gpu), mean) in site.gpu_ids().zip(&hall.gpus).zip(means) {
        let top_clock = site.node_of(id).gpu_clock.map_or(TOP_CLOCK, |clock| clock.0);
        let speed = gpu.activity.map(|activity| activity.full_load.speed);
        let clock = speed.map_or(IDLE_CLOCK, |speed| {
            let steps_down = (top_clock * (1.0 - hall.constants.chip.clock_at(speed)) / CLOCK_STEP).round();
            (top_clock - CLOCK_STEP * steps_down).max(CLOCK_STEP)
        });
        emit(Power.of(id), metered(rng, gpu.power_reading));
        emit(PowerCap.of(id), gpu.cap);
        emit(Temp.of(id), (gpu.temp + rng.between(-0.3, 0.3)).round());
        emit(MemoryTemp.of(id), gpu.memory_temp.round());
        emit(Util.of(id), (mean.kernel.clamp(0.0, 1.0) * 100.0).round() / 100.0);
        emit(SmActive.of(id), counted(rng, mean.computing));
        // The counter is a share of the cycles, so its product with the clock is the true rate of work.
        let work_per_cycle = speed.map_or(1.0, |speed| speed * top_clock / clock);
        emit(TensorActive.of(id), counted(rng, mean.tensor * work_per_cycle));
        emit(Clock.of(id), clock);
        emit(
            MemoryUsed.of(id),
            f64::from(gpu.activity.is_some_and(|activity| activity.holds_memory)) * MEMORY_IN_USE,
        );
        emit(ThermalThrottle.of(id), f64::from(gpu.is_hot()));
        emit(PowerThrottle.of(id), f64::from(gpu.is_capped()));
    }
}
