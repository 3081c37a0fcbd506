//! The real agent's state machine on every node, behind a bus that takes a second each way and may fail.

use unstrand_model::agent::{Agent, AgentStatus, CapOrder};
use unstrand_model::entity::NodeId;
use unstrand_model::message::Sample;
use unstrand_model::signal::Signal;
use unstrand_model::time::{Span, Time};

use super::rng::Rng;
use super::{Plant, STEP};
use crate::faults::Fault;

/// Messages in transit, each with its arrival time.
pub(super) struct Bus<T>(Vec<(Time, T)>);

impl<T: Clone> Bus<T> {
    pub fn send(&mut self, message: T, now: Time, faults: &[Fault], rng: &mut Rng) {
        let mut arrival = now + STEP;
        for &fault in faults {
            match fault {
                Fault::MessagesLost(share) if rng.chance(share) => return,
                Fault::MessagesLate(by) => arrival = arrival + Span(rng.between(0.0, by.0 as f64) as i64),
                Fault::MessagesDoubled => {
                    self.0.push((arrival + Span::seconds(rng.below(30) as i64), message.clone()))
                }
                _ => {}
            }
        }
        self.0.push((arrival, message));
    }

    pub fn arrived(&mut self, now: Time) -> impl Iterator<Item = T> {
        self.0.extract_if(.., move |(arrival, _)| *arrival <= now).map(|(_, message)| message)
    }
}

pub(super) struct Agents {
    nodes: Vec<Node>,
    boots: u64,
    pub orders: Bus<(NodeId, CapOrder)>,
    pub reports: Bus<(NodeId, AgentStatus, Vec<Sample>)>,
}

#[derive(Clone, Default)]
struct Node {
    /// The running agent and its start time.
    agent: Option<(Agent, Time)>,
    /// The caps in the agent's state file, which survive a restart.
    saved_caps: Vec<f64>,
    safe_cap: Option<f64>,
}

impl Agents {
    /// An agent without a safe cap only reads.
    pub fn new(safe_caps: impl Iterator<Item = Option<f64>>) -> Self {
        let nodes = safe_caps.map(|safe_cap| Node { safe_cap, ..Node::default() }).collect();
        Self { nodes, boots: 0, orders: Bus(Vec::new()), reports: Bus(Vec::new()) }
    }

    /// Starts and kills agents, delivers their orders, and lets them set caps.
    pub fn act(&mut self, plant: &mut Plant, faults: &[Fault]) {
        let (site, now) = (plant.hall.site.clone(), plant.now());
        for (id, node) in site.node_ids().zip(&mut self.nodes) {
            if [Fault::AgentKilled(id), Fault::Reboot(id), Fault::ReportsReplayed(id)]
                .iter()
                .any(|each| faults.contains(each))
            {
                node.agent.take().into_iter().for_each(|(agent, _)| node.saved_caps = agent.boot_caps());
            } else if node.agent.is_none() {
                self.boots += 1;
                node.agent =
                    Some((Agent::new(site[id].gpus.len(), node.safe_cap, self.boots, &node.saved_caps), now));
            }
        }
        for (id, order) in
            self.orders.arrived(now).filter(|&(id, _)| !faults.contains(&Fault::AgentWithoutKey(id)))
        {
            if let Some((agent, started)) = &mut self.nodes[id.index()].agent {
                _ = agent.receive(&order, now - *started);
            }
        }
        let mut enforced = Vec::new();
        for (id, node) in site.node_ids().zip(&mut self.nodes) {
            let Some((agent, started)) = &mut node.agent else { continue };
            enforced.clear();
            enforced.extend(site[id].gpus.iter().map(|gpu| Some(plant.hall.gpus[gpu.index()].cap)));
            for (&gpu, cap) in site[id].gpus.iter().zip(agent.caps_to_set(&enforced, now - *started)) {
                if let Some(cap) = cap.filter(|_| !faults.contains(&Fault::CapsRefused(id))) {
                    plant.set(Signal::PowerCap.of(gpu), cap);
                }
            }
        }
    }

    pub fn samples_in_transit(&self) -> usize {
        self.reports.0.iter().map(|(_, (.., samples))| samples.len()).sum()
    }

    /// Sends each running agent's status and samples. `readings` is indexed by node.
    pub fn report(&mut self, readings: Vec<Vec<Sample>>, now: Time, faults: &[Fault], rng: &mut Rng) {
        for (index, (node, samples)) in self.nodes.iter().zip(readings).enumerate() {
            let id = NodeId::new(index);
            let report = match &node.agent {
                _ if faults.contains(&Fault::AgentWithoutKey(id)) => continue,
                Some((agent, started)) => (id, agent.status(now - *started), samples),
                None if faults.contains(&Fault::ReportsReplayed(id)) => {
                    let status = AgentStatus {
                        boot: 0,
                        uptime_ms: now.0,
                        epoch: 1,
                        sequence: 1,
                        safe_cap: node.safe_cap,
                    };
                    (id, status, samples.into_iter().map(as_when_idle).collect())
                }
                None => continue,
            };
            self.reports.send(report, now, faults, rng);
        }
    }
}

/// A reading as an idle GPU at its lowest cap would have given it.
fn as_when_idle(sample: Sample) -> Sample {
    let value = match sample.signal.signal {
        Signal::PowerCap => 200.0,
        Signal::Power => 70.0,
        Signal::Temp | Signal::MemoryTemp => 35.0,
        _ => 0.0,
    };
    Sample { value: Ok(value), ..sample }
}
