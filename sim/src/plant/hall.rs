//! The hall's true state: servers in racks, joined to the power tree and the cooling loops.

use std::f64::consts::TAU;
use std::sync::Arc;

use unstrand_model::entity::{LoopId, NodeId, RackId};
use unstrand_model::site::{Medium, Site};

use super::chiller::Tower;
use super::constants::{Constants, Server};
use super::cooling::{self, CoolingPower, Loop};
use super::electrical::{OTHER_LOAD_SHARE, PowerTree};
use super::gpu::{Activity, Counters, Curve, Gpu, Sink};
use super::job::{Environment, Job};
use super::rng::{Rng, Stream};
use crate::scenario::{RackSettings, Scenario, Trace, Weather};

/// Heat that reaches no listed loop goes to room units, which hold this air temperature.
const ROOM_AIR: f64 = 22.0;

#[derive(Clone)]
pub struct Hall {
    pub site: Arc<Site>,
    pub constants: Constants,
    pub weather: Weather,
    recorded_wet_bulb: Option<Trace>,
    pub wet_bulb: f64,
    pub gpus: Vec<Gpu>,
    pub racks: Vec<RackSettings>,
    pub rack_power: Vec<f64>,
    pub loops: Vec<Loop>,
    pub power_tree: PowerTree,
    pub cooling: CoolingPower,
    room_units: f64,
    pub fault_effects: FaultEffects,
    /// Marks the nodes that are left out of a baseline run with fewer nodes.
    pub absent_nodes: Vec<bool>,
}

/// What faults do to the hall as a whole.
#[derive(Clone, Copy, Default)]
pub struct FaultEffects {
    /// Every GPU runs a stress test, whatever its job.
    pub is_stress_testing: bool,
    pub booting: Option<NodeId>,
    pub wet_bulb_rise: f64,
    pub dew_point_rise: f64,
    /// A rack, and the watts that it draws beyond its servers.
    pub unlisted_load: Option<(RackId, f64)>,
}

impl Hall {
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let (constants, mut rng) = (Constants::draw(seed), Rng::new(seed, Stream::Hardware));
        let site = scenario.site.clone();
        let gpus = site.gpus.iter().map(|gpu| {
            let node = scenario.nodes[gpu.node.index()];
            let mut gpu =
                Gpu::new(constants.chip, node.cap.0, node.min_cap.0, node.max_cap.0, 1.0 + rng.noise(0.06));
            gpu.health = node.speed;
            gpu
        });
        let gpus = gpus.collect();
        let racks = scenario
            .racks
            .iter()
            .map(|&rack| RackSettings { flow_share: rack.flow_share * (1.0 + rng.noise(0.08)), ..rack });
        Self {
            weather: scenario.weather,
            recorded_wet_bulb: scenario.recorded_wet_bulb.clone(),
            wet_bulb: scenario.weather.wet_bulb.0,
            gpus,
            racks: racks.collect(),
            constants,
            rack_power: vec![0.0; site.racks.len()],
            loops: site
                .cooling_loops
                .iter()
                .zip(&scenario.loops)
                .map(|(spec, &settings)| Loop::new(spec, settings, &constants))
                .collect(),
            power_tree: PowerTree::new(&site),
            cooling: CoolingPower::default(),
            room_units: 0.0,
            fault_effects: FaultEffects::default(),
            absent_nodes: vec![false; site.nodes.len()],
            site,
        }
    }

    pub fn loop_of(&self, rack: RackId, medium: Medium) -> Option<LoopId> {
        let rack = &self.site[rack];
        [rack.cooling_loop, rack.air_loop].into_iter().flatten().find(|&id| self.site[id].medium == medium)
    }

    /// The rack's inlet air temperature. Lower airflow lets more exhaust air recirculate.
    pub fn inlet(&self, rack: RackId) -> f64 {
        let recirculation = self.racks[rack.index()].recirculation.0;
        let air = self.loop_of(rack, Medium::Air).map(|id| &self.loops[id.index()]);
        air.map_or(ROOM_AIR + recirculation, |air| air.delivered + recirculation / air.flow_share())
    }

    pub fn dew_point(&self) -> f64 {
        self.weather.dew_point.0 + self.fault_effects.dew_point_rise
    }

    pub fn tower(&self) -> Tower {
        Tower {
            water: self.wet_bulb + self.constants.tower_approach,
            has_economiser: self.weather.economiser,
        }
    }

    pub fn sink(&self, rack: RackId) -> Sink {
        match self.loop_of(rack, Medium::Liquid).map(|id| &self.loops[id.index()]) {
            Some(liquid) => {
                Sink::cold_plate(liquid.delivered, liquid.flow_share() * self.racks[rack.index()].flow_share)
            }
            None => Sink::air(self.inlet(rack)),
        }
    }

    fn has_power(&self, rack: RackId) -> bool {
        let cords = &self.site[rack].feeds;
        cords.is_empty() || cords.iter().any(|&cord| self.power_tree.is_live(&self.site, cord))
    }

    /// Advances everything by one step, and returns the work done, in GPU-seconds at full speed.
    pub fn step<'a>(&mut self, jobs: impl Iterator<Item = &'a mut Job>, elapsed: f64, seconds: f64) -> f64 {
        let site = self.site.clone();
        let daily = self.weather.wet_bulb.0 + self.weather.swing.0 * (TAU * elapsed / 86_400.0).sin();
        self.wet_bulb = self.recorded_wet_bulb.as_ref().map_or(daily, |trace| trace.at(elapsed))
            + self.fault_effects.wet_bulb_rise;
        let sinks: Vec<_> = site.rack_ids().map(|rack| self.sink(rack)).collect();
        let has_power: Vec<_> = site.rack_ids().map(|rack| self.has_power(rack)).collect();

        self.gpus.iter_mut().for_each(|gpu| gpu.activity = None);
        let FaultEffects { is_stress_testing, booting, .. } = self.fault_effects;
        let is_up = |gpu| has_power[site.rack_of(gpu).index()] && booting != Some(site[gpu].node);
        let can_run = |job: &&mut Job| !is_stress_testing && job.gpus.iter().all(|&gpu| is_up(gpu));
        let environment = Environment { site: &site, sinks: &sinks, racks: &self.racks, seconds };
        let work = jobs.filter(can_run).map(|job| job.run(&mut self.gpus, environment)).sum();
        for (id, gpu) in site.gpu_ids().zip(&mut self.gpus).filter(|(id, _)| is_stress_testing && is_up(*id))
        {
            let full_load = gpu.at_full_load(Curve::burn(), environment.sink(id), seconds);
            let shares = Counters { kernel: 1.0, computing: 1.0, ..Counters::default() };
            gpu.draw_for(full_load.draw, shares, environment.sink(id), seconds);
            gpu.activity = Some(Activity { full_load, shares, holds_memory: true });
        }
        for gpu in &mut self.gpus {
            gpu.counters = gpu
                .counters
                .plus(gpu.activity.map_or(Counters::default(), |activity| activity.shares), seconds);
        }
        for (id, gpu) in site.gpu_ids().zip(&mut self.gpus).filter(|(_, gpu)| gpu.activity.is_none()) {
            let rack = site.rack_of(id).index();
            gpu.draw_for(
                if has_power[rack] { gpu.idle_draw() } else { 0.0 },
                Counters::default(),
                sinks[rack],
                seconds,
            );
        }

        self.rack_power = site
            .rack_ids()
            .map(|rack| if has_power[rack.index()] { self.rack_draw(rack, |gpu| gpu.power) } else { 0.0 })
            .collect();
        if let Some((rack, watts)) =
            self.fault_effects.unlisted_load.filter(|(rack, _)| has_power[rack.index()])
        {
            self.rack_power[rack.index()] += watts;
        }
        self.power_tree.step(&site, &self.rack_power, seconds);
        self.remove_heat(Some(seconds));
        work
    }

    /// The power model of the rack's servers. An air-cooled server has a steeper slope because of its fans.
    pub fn server(&self, rack: RackId) -> Server {
        match self.loop_of(rack, Medium::Liquid) {
            Some(_) => self.constants.liquid_server,
            None => self.constants.air_server,
        }
    }

    /// The rack's draw if each GPU draws what `watts` returns for it.
    pub fn rack_draw(&self, id: RackId, watts: fn(&Gpu) -> f64) -> f64 {
        let Server { base, slope } = self.server(id);
        let present = self.site.gpus_in(id).filter(|&gpu| !self.absent_nodes[self.site[gpu].node.index()]);
        let servers: f64 = present.map(|gpu| base / 8.0 + slope * watts(&self.gpus[gpu.index()])).sum();
        servers + self.site[id].other_load.map_or(0.0, |most| OTHER_LOAD_SHARE * most.0)
    }

    /// For each feed, whether these rack loads overload it, now or with one other feed lost.
    pub fn overloads(&self, rack_power: &[f64]) -> Vec<bool> {
        let worst = self.power_tree.worst_loads(&self.site, rack_power);
        worst.into_iter().zip(&self.site.feeds).map(|(load, feed)| load > feed.limit.0).collect()
    }

    /// Brings the loops to their steady state under `rack_power`.
    pub fn settle_cooling(&mut self) {
        self.remove_heat(None);
    }

    fn remove_heat(&mut self, seconds: Option<f64>) {
        let (mut per_loop, mut to_room) = (vec![0.0; self.loops.len()], 0.0);
        for (rack, &power) in self.site.rack_ids().zip(&self.rack_power) {
            let liquid = self.loop_of(rack, Medium::Liquid);
            let to_liquid = liquid.map_or(0.0, |_| self.constants.heat_to_liquid * power);
            liquid.into_iter().for_each(|id| per_loop[id.index()] += to_liquid);
            *self.loop_of(rack, Medium::Air).map_or(&mut to_room, |id| &mut per_loop[id.index()]) +=
                power - to_liquid;
        }
        let tower = self.tower();
        self.cooling = cooling::step(&self.site, &mut self.loops, &per_loop, tower, seconds);
        self.room_units = to_room / self.constants.room_cop;
    }

    pub fn it_power(&self) -> f64 {
        self.rack_power.iter().sum::<f64>() + self.power_tree.unlisted_load(&self.site)
    }

    /// The IT power plus the losses of the feeds below the top level.
    fn supplied_power(&self) -> f64 {
        let roots =
            self.site.feeds.iter().zip(&self.power_tree.loads).filter(|(feed, _)| feed.parent.is_none());
        let unfed = self.site.racks.iter().zip(&self.rack_power).filter(|(rack, _)| rack.feeds.is_empty());
        roots.map(|(_, load)| load).chain(unfed.map(|(_, power)| power)).sum()
    }

    pub fn cooling_power(&self) -> f64 {
        self.cooling.chiller + self.cooling.pumps + self.cooling.fans + self.room_units
    }

    pub fn total_power(&self) -> f64 {
        self.supplied_power() + self.power_tree.ups_losses(&self.site) + self.cooling_power()
    }
}
