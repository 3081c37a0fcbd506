//! Cooling loops: CDUs, room units and the facility's water, with their pumps and fans.

use std::collections::VecDeque;

use unstrand_model::entity::LoopId;
use unstrand_model::site::{CoolingLoop, Medium, Site};
use unstrand_model::units::{Kelvin, LitresPerMinute, Watts};

use super::chiller::{Duty, Tower};
use super::constants::{Constants, LoopConstants};
use crate::scenario::LoopSettings;

/// The lowest flow that a pump can deliver, as a fraction of the design flow.
const MIN_FLOW: f64 = 0.2;
/// In a loop that is set by pressure, the pump holds at most this share of the design pressure at no flow. With more, the
/// pressure would hardly decide the flow.
const MAX_FIXED_PRESSURE: f64 = 0.3;

#[derive(Clone)]
pub struct Loop {
    constants: LoopConstants,
    pub supply_setpoint: f64,
    pub flow_setpoint: f64,
    pub design_flow: f64,
    /// The differential-pressure setpoint in kPa, for loops whose flow is controlled by pressure.
    pub dp_setpoint: f64,
    /// The share of the design flow that its pumps can still give.
    pub pump_capacity: f64,
    pub has_lost_chiller: bool,
    /// How far above its setpoint the loop's own control aims.
    pub offset: f64,
    pub supply: f64,
    pub flow: f64,
    pub return_temp: f64,
    /// The supply temperature on arrival at the racks or child loops.
    pub delivered: f64,
    /// Past supply temperatures, one a step, newest first.
    pipe: VecDeque<f64>,
    /// The heat that the loop absorbs, including that of its own pumps and its child loops.
    pub heat: f64,
    /// The power of its own chiller, if it has no parent.
    pub chiller: f64,
}

/// The power drawn by the cooling plant, in watts.
#[derive(Clone, Copy, Debug, Default)]
pub struct CoolingPower {
    pub chiller: f64,
    pub pumps: f64,
    pub fans: f64,
}

impl Loop {
    pub fn new(spec: &CoolingLoop, settings: LoopSettings, plant: &Constants) -> Self {
        let mut constants = if spec.medium == Medium::Air { plant.air_loop } else { plant.liquid_loop };
        if let Some(max) = spec.dp.max {
            let pump = &mut constants.pump;
            (pump.design_pressure, pump.fixed_pressure) =
                (max.0, pump.fixed_pressure.min(MAX_FIXED_PRESSURE));
        }
        let (supply, flow) = (settings.supply_temp.0, settings.flow.0);
        Self {
            constants,
            supply_setpoint: supply,
            flow_setpoint: flow,
            design_flow: settings.design_flow.0,
            dp_setpoint: constants.pump.pressure(settings.flow / settings.design_flow),
            pump_capacity: 1.0,
            has_lost_chiller: false,
            offset: 0.0,
            supply,
            flow,
            return_temp: supply,
            delivered: supply,
            pipe: VecDeque::new(),
            heat: 0.0,
            chiller: 0.0,
        }
    }

    pub fn set_pressure(&mut self, kilopascals: f64) {
        (self.dp_setpoint, self.flow_setpoint) =
            (kilopascals, self.design_flow * self.constants.pump.flow_share_at(kilopascals));
    }

    /// Takes these settings at once, without the lags of the valve and the pump.
    pub fn jump_to(&mut self, settings: LoopSettings) {
        (self.supply_setpoint, self.flow_setpoint) = (settings.supply_temp.0, settings.flow.0);
        (self.supply, self.flow) =
            (self.supply_setpoint, self.flow_setpoint.max(MIN_FLOW * self.design_flow));
    }

    pub fn flow_share(&self) -> f64 {
        self.flow / self.design_flow
    }

    /// The pressure across the loop, in kPa.
    pub fn pressure(&self) -> f64 {
        self.constants.pump.pressure(self.flow_share())
    }

    pub fn pump_power(&self, flow: f64) -> f64 {
        self.constants.pump.power(self.design_flow, flow / self.design_flow)
    }

    /// What the loop's own chiller would draw if the supply were `warmer` kelvin higher.
    pub fn chiller_power(&self, spec: &CoolingLoop, tower: Tower, warmer: f64) -> f64 {
        // Room units with no listed parent have chilled water of their own.
        let supply = self.supply + warmer - if spec.medium == Medium::Air { 8.0 } else { 0.0 };
        self.constants.chiller.power(
            Duty {
                heat: self.heat,
                rated_heat: self.rated_heat(spec),
                supply,
                rise: self.return_temp - self.supply,
            },
            tower,
        )
    }

    /// The loop's rated heat load: a 10 K rise at the design flow.
    fn rated_heat(&self, spec: &CoolingLoop) -> f64 {
        spec.coolant.heat(LitresPerMinute(self.design_flow), Kelvin(10.0)).0
    }

    /// The heat exchanger's approach: how far the loop's supply stays above the water that cools it.
    fn approach(&self, spec: &CoolingLoop) -> f64 {
        self.constants.approach * self.heat / self.rated_heat(spec)
    }

    /// The supply temperature that the loop tends to.
    fn target(&self, spec: &CoolingLoop, parent_water: Option<f64>) -> f64 {
        let reachable = parent_water.map_or(f64::MIN, |water| water + self.approach(spec));
        // Without a chiller, the supply tends to the return temperature.
        if self.has_lost_chiller {
            self.return_temp
        } else {
            (self.supply_setpoint + self.offset).max(reachable)
        }
    }

    fn settled_return(&self, spec: &CoolingLoop) -> f64 {
        self.delivered + spec.coolant.rise(LitresPerMinute(self.flow), Watts(self.heat)).0
    }

    fn step(&mut self, spec: &CoolingLoop, parent_water: Option<f64>, seconds: f64) {
        let follow =
            |value: &mut f64, target: f64, lag: f64| *value += (target - *value) * (seconds / lag).min(1.0);
        let (lags, target) = (self.constants.lags, self.target(spec, parent_water));
        follow(&mut self.supply, target, if parent_water.is_some() { lags.valve } else { lags.chiller });
        follow(
            &mut self.flow,
            self.flow_setpoint.min(self.pump_capacity * self.design_flow).max(MIN_FLOW * self.design_flow),
            lags.pump,
        );

        // The slower the flow, the longer the coolant spends in the pipe.
        let delay = if spec.children.is_empty() { lags.to_racks } else { lags.to_children } / seconds;
        self.pipe.push_front(self.supply);
        self.pipe.truncate((delay / MIN_FLOW) as usize + 1);
        self.delivered = self.pipe[((delay / self.flow_share()) as usize).min(self.pipe.len() - 1)];
        let settled = self.settled_return(spec);
        follow(&mut self.return_temp, settled, lags.return_temp);
    }
}

/// Advances every loop, given the heat that racks put into each, and returns the cooling power used. Without `seconds`,
/// the temperatures go to their steady state.
pub fn step(
    site: &Site,
    loops: &mut [Loop],
    rack_heat: &[f64],
    tower: Tower,
    seconds: Option<f64>,
) -> CoolingPower {
    loops.iter_mut().for_each(|each| each.heat = 0.0);
    let mut power = CoolingPower::default();
    for id in site.loop_ids() {
        let pump = loops[id.index()].pump_power(loops[id.index()].flow);
        *(if site[id].medium == Medium::Air { &mut power.fans } else { &mut power.pumps }) += pump;
        for carrier in site.loops_upstream(id) {
            loops[carrier.index()].heat += rack_heat[id.index()] + pump;
        }
    }
    for (id, spec) in site.loop_ids().zip(&site.cooling_loops) {
        let parent_water = spec.parent.map(|parent| loops[parent.index()].delivered);
        match seconds {
            Some(seconds) => loops[id.index()].step(spec, parent_water, seconds),
            None if spec.parent.is_none() => settle(site, loops, id, None),
            None => {}
        }
        if spec.parent.is_none() {
            let cooling = &mut loops[id.index()];
            cooling.chiller = cooling.chiller_power(spec, tower, 0.0);
            power.chiller += cooling.chiller;
            power.fans += cooling.constants.chiller.auxiliary_share * cooling.heat;
        }
    }
    power
}

/// Brings a loop and those below it to their steady state.
fn settle(site: &Site, loops: &mut [Loop], id: LoopId, parent_water: Option<f64>) {
    let cooling = &mut loops[id.index()];
    let supply = cooling.target(&site[id], parent_water);
    (cooling.supply, cooling.delivered) = (supply, supply);
    cooling.return_temp = cooling.settled_return(&site[id]);
    site[id].children.iter().for_each(|&child| settle(site, loops, child, Some(supply)));
}
