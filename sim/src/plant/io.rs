//! The plant's interface to a controller that writes: feed meters and agents that report every second,
//! writable setpoints, and loops that fall back to safe values when the heartbeat stops.

use unstrand_model::entity::Entity;
use unstrand_model::message::{Command, Feedback, Inputs, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::{Span, Time};

use super::agents::Agents;
use super::fault_effects::{BadSensors, apply_faults};
use super::rng::{Rng, Stream};
use super::sensors::metered;
use super::{Plant, STEP};
use crate::faults::{Episode, Fault};
use crate::wiring::METER_STALE_AFTER;

const AGENT_STALE_AFTER: Span = Span::seconds(5);
const HEARTBEAT_TIMEOUT: Span = Span::seconds(60);

/// A device that changes its unit restarts, and ignores writes for this long.
const RESTART_TIME: Span = Span::seconds(10);

pub struct PlantIo {
    pub plant: Plant,
    pub episodes: Vec<Episode>,
    /// The faults that are active now.
    pub faults: Vec<Fault>,
    /// The limit in watts, while a fault has the grid cut the site.
    pub grid_cut: Option<f64>,
    agents: Agents,
    /// For each loop, the heartbeat's value and when it was last written. The time is `None` once the loop
    /// has fallen back.
    heartbeats: Vec<(f64, Option<Time>)>,
    /// For each loop, our controller's last count.
    last_counts: Vec<f64>,
    /// The meter readings taken one second ago, which are delivered in the next step.
    meters: Vec<Sample>,
    refusals: Vec<(SignalId, String)>,
    bad_sensors: BadSensors,
    rng: Rng,
}

impl PlantIo {
    /// `safe_caps` gives the safe cap with which each node's agent starts.
    pub fn new(plant: Plant, seed: u64, safe_caps: impl Iterator<Item = Option<f64>>) -> Self {
        Self {
            episodes: Vec::new(),
            faults: Vec::new(),
            grid_cut: None,
            agents: Agents::new(safe_caps),
            heartbeats: vec![(0.0, None); plant.hall.loops.len()],
            last_counts: vec![0.0; plant.hall.loops.len()],
            meters: Vec::new(),
            refusals: Vec::new(),
            bad_sensors: BadSensors::default(),
            rng: Rng::new(seed, Stream::Wires),
            plant,
        }
    }

    pub fn points(&self) -> Vec<SignalId> {
        let site = &self.plant.hall.site;
        let heartbeats = site.loop_ids().map(|id| Signal::Heartbeat.of(id));
        let limit = self.has_power_limit().then_some(Signal::PowerLimit.of(Entity::Site));
        let alarms = site.rack_ids().flat_map(|rack| [Signal::Alarm.of(rack), Signal::Leak.of(rack)]);
        self.plant.points().into_iter().chain(heartbeats).chain(alarms).chain(limit).collect()
    }

    /// Whether a write has just been refused.
    pub fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    fn has_power_limit(&self) -> bool {
        self.plant.grid_event.is_some()
            || self.episodes.iter().any(|episode| matches!(episode.fault, Fault::GridLimitFallsSilent(_)))
    }

    /// Runs for a second, and returns what has reached the controller by then.
    pub fn step(&mut self) -> (Inputs, Feedback) {
        let elapsed = self.plant.elapsed();
        self.faults = self
            .episodes
            .iter()
            .filter(|episode| episode.is_on(elapsed))
            .map(|episode| episode.fault)
            .collect();
        apply_faults(&mut self.plant.hall, &self.episodes, elapsed);
        self.agents.act(&mut self.plant, &self.faults);
        let cut = self.faults.iter().find_map(|fault| {
            if let Fault::GridLimitFallsSilent(share) = fault { Some(share) } else { None }
        });
        self.grid_cut = cut.map(|share| self.grid_cut.unwrap_or(share * self.plant.hall.it_power()));
        self.send_foreign_heartbeats();
        self.miss_heartbeats();
        let mut inputs = self.plant.advance_by(STEP);
        let (site, now) = (self.plant.hall.site.clone(), self.plant.now());

        // Per-second readings replace the per-tick readings of the same signals, and all GPU readings go
        // through the node's agent.
        let mut by_node = self.read_gpus(2 + inputs.samples.len() / site.gpus.len().max(1));
        inputs.samples.retain(|sample| match (sample.signal.entity, sample.signal.signal) {
            (Entity::Gpu(_), Signal::Power | Signal::PowerCap) | (Entity::Feed(_), Signal::Power) => false,
            (Entity::Gpu(gpu), _) => {
                by_node[site[gpu].node.index()].push(*sample);
                false
            }
            _ => true,
        });
        let mut feedback = Feedback { refusals: std::mem::take(&mut self.refusals), ..Feedback::default() };
        let meters = self.read_meters();
        inputs.samples.append(&mut std::mem::replace(&mut self.meters, meters));
        inputs.samples.reserve(self.agents.samples_in_transit());
        for (node, status, samples) in self.agents.reports.arrived(now) {
            feedback.agents.push((node, status));
            inputs.samples.extend(samples);
        }
        self.agents.report(by_node, now, &self.faults, &mut self.rng);
        self.bad_sensors.corrupt(&mut inputs.samples, &self.episodes, elapsed, &mut self.rng);
        (inputs, feedback)
    }

    /// Reads each GPU's power and cap, grouped by node. Each list reserves space for `per_gpu` samples per
    /// GPU.
    fn read_gpus(&mut self, per_gpu: usize) -> Vec<Vec<Sample>> {
        let (hall, time) = (&self.plant.hall, self.plant.now());
        let sample = |signal, value| Sample { signal, time, value: Ok(value), fresh_for: AGENT_STALE_AFTER };
        let nodes = hall.site.nodes.iter().map(|node| {
            let mut samples = Vec::with_capacity(node.gpus.len() * per_gpu);
            for &id in &node.gpus {
                let gpu = &hall.gpus[id.index()];
                samples.push(sample(Signal::Power.of(id), metered(&mut self.rng, gpu.power_reading)));
                samples.push(sample(Signal::PowerCap.of(id), gpu.cap));
            }
            samples
        });
        nodes.collect()
    }

    fn read_meters(&mut self) -> Vec<Sample> {
        let (hall, time) = (&self.plant.hall, self.plant.now());
        let (site, has_power_limit) = (&hall.site, self.has_power_limit());
        let feeds = site
            .feed_ids()
            .zip(&hall.power_tree.loads)
            .map(|(id, &load)| (Signal::Power.of(id), metered(&mut self.rng, load)));
        let heartbeats =
            site.loop_ids().zip(&self.heartbeats).map(|(id, beat)| (Signal::Heartbeat.of(id), beat.0));
        let has = |fault| self.faults.contains(&fault);
        let alarms = site.rack_ids().flat_map(|id| {
            let has_alarm = has(Fault::Alarm(id)) || has(Fault::AlarmFallsSilent(id));
            [
                (Signal::Alarm.of(id), f64::from(has_alarm)),
                (Signal::Leak.of(id), f64::from(has(Fault::Leak(id)))),
            ]
        });
        let limit = has_power_limit.then(|| {
            let usual = site.contracted_power.unwrap_or(site.root_feeds().map(|feed| site[feed].limit).sum());
            let planned = self.plant.grid_event.as_ref().and_then(|event| event.limit(self.plant.elapsed()));
            (Signal::PowerLimit.of(Entity::Site), self.grid_cut.or(planned).unwrap_or(usual.0))
        });
        let readings = feeds.chain(heartbeats).chain(alarms).chain(limit);
        readings
            .map(|(signal, value)| Sample { signal, time, value: Ok(value), fresh_for: METER_STALE_AFTER })
            .collect()
    }

    /// The other controller's count lies far from ours, and it beats between two of our beats.
    fn send_foreign_heartbeats(&mut self) {
        let (now, seconds) = (self.plant.now(), self.plant.elapsed().as_seconds());
        for fault in self.faults.iter().filter(|_| seconds % 5.0 == 2.0) {
            if let Fault::SecondController(id) = fault {
                self.heartbeats[id.index()] =
                    ((self.last_counts[id.index()] + 4000.0 + seconds) % 9999.0 + 1.0, Some(now));
            }
        }
    }

    fn miss_heartbeats(&mut self) {
        let (site, now) = (self.plant.hall.site.clone(), self.plant.now());
        for (id, (_, changed)) in site.loop_ids().zip(&mut self.heartbeats) {
            if changed.take_if(|changed| now - *changed > HEARTBEAT_TIMEOUT).is_some() {
                let safe = [
                    (Signal::SupplySetpoint, site[id].supply_temp.to_f64().safe),
                    (Signal::FlowSetpoint, site[id].flow.to_f64().safe),
                    (Signal::DpSetpoint, site[id].dp.to_f64().safe),
                ];
                safe.into_iter()
                    .filter_map(|(signal, safe)| Some((signal, safe?)))
                    .for_each(|(signal, safe)| self.plant.set(signal.of(id), safe));
            }
        }
    }

    pub fn apply(&mut self, command: Command) {
        let now = self.plant.now();
        match command {
            Command::Relinquish { .. } => {}
            Command::Agent { node, order } => {
                self.agents.orders.send((node, order), now, &self.faults, &mut self.rng)
            }
            Command::Set { point, value } => {
                let Entity::CoolingLoop(id) = point.entity else { return };
                let (has, is_heartbeat) =
                    (|fault| self.faults.contains(&fault), point.signal == Signal::Heartbeat);
                let elapsed = self.plant.elapsed();
                let is_restarting = |each: &Episode| {
                    each.fault == Fault::WrongUnit(id)
                        && (each.from..Span(each.from.0 + RESTART_TIME.0)).contains(&elapsed)
                };
                if has(Fault::SetpointsRefused(id, true))
                    || (has(Fault::TakesOnlyHeartbeats(id)) && !is_heartbeat)
                {
                    self.refusals.push((point, "exception 4, server device failure".into()));
                } else if has(Fault::SetpointsRefused(id, false)) || self.episodes.iter().any(is_restarting) {
                } else if is_heartbeat {
                    (self.heartbeats[id.index()], self.last_counts[id.index()]) = ((value, Some(now)), value);
                } else if has(Fault::WrongUnit(id)) && point.signal == Signal::SupplySetpoint {
                    self.plant.set(point, (value - 32.0) / 1.8);
                } else {
                    self.plant.set(point, value);
                }
            }
        }
    }
}
