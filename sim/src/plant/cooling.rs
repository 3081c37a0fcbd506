//! Cooling loops: CDUs, room units and the facility's water, with their pumps and fans.

use std::collections::VecDeque;

use unstrand_model::entity::LoopId;
use unstrand_model::site::{CoolingLoop, Medium, Site};
use unstrand_model::units::{Kelvin, LitresPerMinute, Watts};

use super::chiller::{self, Duty, Tower};
use crate::scenario::LoopSettings;

/// Lags and delays, in seconds.
const VALVE_LAG: f64 = 60.0;
const CHILLER_LAG: f64 = 300.0;
const PUMP_LAG: f64 = 8.0;
const RETURN_LAG: f64 = 45.0;
const DELAY_TO_RACKS: f64 = 20.0;
const DELAY_TO_CHILDREN: f64 = 180.0;
/// The fraction of the design pressure that a pump maintains at any flow.
const FIXED_PRESSURE: f64 = 0.3;
const PUMP_EFFICIENCY: f64 = 0.65;
/// The lowest flow that a pump can deliver, as a fraction of the design flow.
const MIN_FLOW: f64 = 0.2;

pub struct Loop {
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
    pub fn new(settings: LoopSettings) -> Self {
        let (supply, flow) = (settings.supply_temp.0, settings.flow.0);
        Self {
            supply_setpoint: supply,
            flow_setpoint: flow,
            design_flow: settings.design_flow.0,
            dp_setpoint: design_pressure(Medium::Liquid)
                * pressure_share(settings.flow / settings.design_flow),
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
        let of_friction =
            (kilopascals / design_pressure(Medium::Liquid) - FIXED_PRESSURE) / (1.0 - FIXED_PRESSURE);
        (self.dp_setpoint, self.flow_setpoint) =
            (kilopascals, self.design_flow * of_friction.max(0.0).sqrt());
    }

    pub fn flow_share(&self) -> f64 {
        self.flow / self.design_flow
    }

    /// The pressure across the loop, in kPa.
    pub fn pressure(&self, medium: Medium) -> f64 {
        design_pressure(medium) * pressure_share(self.flow_share())
    }

    pub fn pump_power(&self, medium: Medium, flow: f64) -> f64 {
        let (at_design, share) =
            (self.design_flow / 60.0 * design_pressure(medium) / PUMP_EFFICIENCY, flow / self.design_flow);
        at_design * (0.05 + 0.95 * share * pressure_share(share))
    }

    /// What the loop's own chiller would draw if the supply were `warmer` kelvin higher.
    pub fn chiller_power(&self, spec: &CoolingLoop, tower: Tower, warmer: f64) -> f64 {
        // Room units with no listed parent have chilled water of their own.
        let supply = self.supply + warmer - if spec.medium == Medium::Air { 8.0 } else { 0.0 };
        chiller::power(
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
    pub fn approach(&self, spec: &CoolingLoop) -> f64 {
        let at_rated_heat = if spec.medium == Medium::Air { 7.0 } else { 4.0 };
        at_rated_heat * self.heat / self.rated_heat(spec)
    }

    fn step(&mut self, spec: &CoolingLoop, parent_water: Option<f64>, seconds: f64) {
        let follow =
            |value: &mut f64, target: f64, lag: f64| *value += (target - *value) * (seconds / lag).min(1.0);
        let reachable = parent_water.map_or(f64::MIN, |water| water + self.approach(spec));
        // Without a chiller, the supply tends to the return temperature.
        let target = if self.has_lost_chiller {
            self.return_temp
        } else {
            (self.supply_setpoint + self.offset).max(reachable)
        };
        follow(&mut self.supply, target, if parent_water.is_some() { VALVE_LAG } else { CHILLER_LAG });
        follow(
            &mut self.flow,
            self.flow_setpoint.min(self.pump_capacity * self.design_flow).max(MIN_FLOW * self.design_flow),
            PUMP_LAG,
        );

        // The slower the flow, the longer the coolant spends in the pipe.
        let delay = if spec.children.is_empty() { DELAY_TO_RACKS } else { DELAY_TO_CHILDREN } / seconds;
        self.pipe.push_front(self.supply);
        self.pipe.truncate((delay / MIN_FLOW) as usize + 1);
        self.delivered = self.pipe[((delay / self.flow_share()) as usize).min(self.pipe.len() - 1)];
        follow(
            &mut self.return_temp,
            self.delivered + spec.coolant.rise(LitresPerMinute(self.flow), Watts(self.heat)).0,
            RETURN_LAG,
        );
    }
}

fn pressure_share(flow_share: f64) -> f64 {
    FIXED_PRESSURE + (1.0 - FIXED_PRESSURE) * flow_share * flow_share
}

fn design_pressure(medium: Medium) -> f64 {
    if medium == Medium::Air { 0.3 } else { 250.0 }
}

/// Advances every loop, given the heat that racks put into each, and returns the cooling power used.
pub fn step(site: &Site, loops: &mut [Loop], rack_heat: &[f64], tower: Tower, seconds: f64) -> CoolingPower {
    loops.iter_mut().for_each(|each| each.heat = 0.0);
    let mut power = CoolingPower::default();
    for id in site.loop_ids() {
        let pump = loops[id.index()].pump_power(site[id].medium, loops[id.index()].flow);
        *(if site[id].medium == Medium::Air { &mut power.fans } else { &mut power.pumps }) += pump;
        for carrier in std::iter::successors(Some(id), |&id: &LoopId| site[id].parent) {
            loops[carrier.index()].heat += rack_heat[id.index()] + pump;
        }
    }
    for (index, spec) in site.cooling_loops.iter().enumerate() {
        let parent_water = spec.parent.map(|parent| loops[parent.index()].delivered);
        let cooling = &mut loops[index];
        cooling.step(spec, parent_water, seconds);
        if spec.parent.is_none() {
            cooling.chiller = cooling.chiller_power(spec, tower, 0.0);
            power.chiller += cooling.chiller;
            power.fans += chiller::AUXILIARY_SHARE * cooling.heat;
        }
    }
    power
}
