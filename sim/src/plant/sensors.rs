//! What the controller may see of the plant: noisy, rounded and late.

use std::collections::VecDeque;

use unstrand_controller::entity::Entity;
use unstrand_controller::input::Sample;
use unstrand_controller::signal::{Signal, SignalId};
use unstrand_controller::site::Medium;
use unstrand_controller::time::{Span, Time};

use super::Hall;
use super::dice::Dice;

/// From measurement to arrival.
const DELAY: Span = Span::seconds(2);
const TICKS_UNTIL_STALE: i64 = 4;
/// Standard deviations.
const METER_ERROR: f64 = 0.003;
const FLOW_ERROR: f64 = 0.005;
const PROBE_ERROR: f64 = 0.05;
const TOP_CLOCK: f64 = 1980.0;
const IDLE_CLOCK: f64 = 345.0;
const MEMORY_IN_USE: f64 = 60.0 * 1024.0 * 1024.0 * 1024.0;

pub struct Sensors {
    dice: Dice,
    in_transit: VecDeque<(Time, Vec<Sample>)>,
}

impl Sensors {
    pub fn new(dice: Dice) -> Self {
        Self { dice, in_transit: VecDeque::new() }
    }

    /// Measures at the moments that make readings arrive on the site's ticks, which start at `start`.
    pub(super) fn step(&mut self, hall: &Hall, start: Time, now: Time) {
        let (arrival, tick) = (now + DELAY, hall.site.tick);
        if (arrival - start).0 % tick.0 == 0 {
            let mut samples = Vec::new();
            let fresh_for = Span(DELAY.0 + tick.0 * TICKS_UNTIL_STALE);
            measure(hall, &mut self.dice, |signal, value| {
                samples.push(Sample { signal, time: now, value: Ok(value), fresh_for })
            });
            self.in_transit.push_back((arrival, samples));
        }
    }

    pub fn arrived(&mut self, now: Time) -> Vec<Sample> {
        let count = self.in_transit.partition_point(|(arrival, _)| *arrival <= now);
        self.in_transit.drain(..count).flat_map(|(_, samples)| samples).collect()
    }
}

/// Reads every sensor once, always in the same order.
pub(super) fn measure(hall: &Hall, dice: &mut Dice, mut emit: impl FnMut(SignalId, f64)) {
    use Signal::*;
    let site = &hall.site;
    let metered = |dice: &mut Dice, watts: f64| watts * (1.0 + dice.noise(METER_ERROR));
    let probed = |dice: &mut Dice, celsius: f64| celsius + dice.noise(PROBE_ERROR);

    emit(Power.of(Entity::Site), metered(dice, hall.total_power()));
    emit(ItPower.of(Entity::Site), metered(dice, hall.it_power()));
    emit(CoolingPower.of(Entity::Site), metered(dice, hall.cooling_power()));
    emit(WetBulb.of(Entity::Site), probed(dice, hall.wet_bulb));
    emit(DewPoint.of(Entity::Site), probed(dice, hall.weather.dew_point.0));
    for (id, &load) in site.feed_ids().zip(&hall.grid.loads) {
        emit(Power.of(id), metered(dice, load));
    }
    for (id, cooling) in site.loop_ids().zip(&hall.loops) {
        emit(SupplyTemp.of(id), probed(dice, cooling.supply));
        emit(ReturnTemp.of(id), probed(dice, cooling.back));
        emit(Flow.of(id), cooling.flow * (1.0 + dice.noise(FLOW_ERROR)));
        emit(SupplySetpoint.of(id), cooling.supply_setpoint);
        emit(FlowSetpoint.of(id), cooling.flow_setpoint);
        if site[id].medium == Medium::Liquid {
            emit(Dp.of(id), cooling.pressure(Medium::Liquid) * (1.0 + dice.noise(FLOW_ERROR)));
        }
    }
    for id in site.rack_ids() {
        emit(Power.of(id), metered(dice, hall.rack_power[id.index()]));
        emit(InletTemp.of(id), probed(dice, hall.inlet(id)));
    }
    for (id, gpu) in site.gpu_ids().zip(&hall.gpus) {
        let flag = |is_set: bool| f64::from(u8::from(is_set));
        let (util, flat) = gpu.activity.unzip();
        emit(Power.of(id), metered(dice, gpu.power));
        emit(PowerCap.of(id), gpu.cap);
        emit(Temp.of(id), (gpu.temp + dice.between(-0.3, 0.3)).round());
        emit(Util.of(id), (util.unwrap_or(0.0) * 100.0).round() / 100.0);
        emit(Clock.of(id), flat.map_or(IDLE_CLOCK, |flat| (TOP_CLOCK * flat.speed).round()));
        emit(MemoryUsed.of(id), flag(flat.is_some()) * MEMORY_IN_USE);
        emit(ThermalThrottle.of(id), flag(flat.is_some_and(|flat| flat.is_hot)));
        emit(PowerThrottle.of(id), flag(flat.is_some_and(|flat| flat.is_capped)));
    }
}
