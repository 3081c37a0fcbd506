//! Runs the simulated hall in real time, with a mosquitto broker, an exporter page for each node, and an hour
//! of stored history.
//!
//! Each node has the real agent's state machine, and reports every five seconds.

use std::fmt::Write;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ring::hmac;
use rumqttc::{Client, Event, MqttOptions, Packet, QoS};
use serde_json::{Value, json};
use tempfile::TempDir;
use unstrand_adapters::Clock;
use unstrand_adapters::agent::node_key;
use unstrand_model::agent::{Agent, CapOrder};
use unstrand_model::entity::{Entity, NodeId};
use unstrand_model::message::{Inputs, Job, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_sim::plant::Plant;
use unstrand_store::Store;

use crate::process::{Process, free_port, locked};
use crate::readings::{self, EVERY, is_of_building};
use crate::{exporters, site};

pub const SAFE_CAP: f64 = 420.0;
/// The longest policy window, plus the time before it that the daemon replays at start-up.
const HISTORY: Span = Span::minutes(70);
const SLICES: usize = 100;
const ROUNDS_PER_JOB_LIST: usize = 12;

pub struct LiveHall {
    pub site: Arc<Site>,
    pub folder: TempDir,
    pub port: u16,
    pub sources: Value,
    pub shared: Arc<Shared>,
    pub client: Client,
    _broker: Process,
}

pub struct Shared {
    pub nodes: Vec<Mutex<Node>>,
    /// Whether the hall updates the nodes' exporter pages instead of publishing over MQTT.
    pub is_scraped: AtomicBool,
    started: Instant,
}

pub struct Node {
    agent: Agent,
    pub caps: Vec<Option<f64>>,
    /// When the node first reported a cap above the safe one. Any order resets this.
    pub raised: Option<Instant>,
    /// The arrival time of the latest order that leaves no cap above the safe one.
    pub cut: Option<Instant>,
    pub page: String,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            agent: Agent::new(8, Some(SAFE_CAP), 1, &[]),
            caps: vec![Some(SAFE_CAP); 8],
            raised: None,
            cut: None,
            page: String::new(),
        }
    }
}

impl Shared {
    fn uptime(&self) -> Span {
        Span(self.started.elapsed().as_millis() as i64)
    }
}

pub fn connect(port: u16, name: &str) -> (Client, rumqttc::Connection) {
    let mut options = MqttOptions::new(name, "127.0.0.1", port);
    options.set_max_packet_size(1 << 26, 1 << 26);
    let (client, mut connection) = Client::new(options, 1000);
    connection.eventloop.network_options.set_tcp_nodelay(true);
    (client, connection)
}

impl LiveHall {
    pub fn start(gpus: usize) -> Result<Self> {
        let (folder, port, clock) = (tempfile::tempdir()?, free_port()?, Clock::steady());
        let scenario = site::scenario(gpus, folder.path())?;
        let (site, mut rng) = (scenario.site.clone(), fastrand::Rng::with_seed(1));
        let mut plant = Plant::new(&scenario, 1, clock.now() - HISTORY).without_loss_tracking();
        let mut history = Store::open(&folder.path().join("data"))?.history(site.clone()).writer()?;
        while plant.now() < clock.now() {
            let inputs = readings::next(&mut plant, &site, &mut rng);
            history.append(&inputs, plant.now())?;
        }
        history.finish()?;

        let settings = format!(
            "listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 0\n"
        );
        std::fs::write(folder.path().join("broker.conf"), settings)?;
        let broker = Process::listening(
            Command::new("mosquitto").args(["-c", "broker.conf"]).current_dir(&folder),
            port,
        )?;
        let shared = Arc::new(Shared {
            nodes: site.node_ids().map(|_| Mutex::default()).collect(),
            is_scraped: false.into(),
            started: Instant::now(),
        });
        let building: Vec<_> = plant.points().into_iter().filter(|id| is_of_building(id.entity)).collect();

        let ((client, mut orders), (publisher, mut published)) =
            (connect(port, "nodes"), connect(port, "hall"));
        client.subscribe("unstrand/+/order", QoS::AtMostOnce)?;
        let (for_orders, for_readings, named) =
            (Arc::downgrade(&shared), Arc::downgrade(&shared), site.clone());
        std::thread::spawn(move || {
            orders.iter().map_while(Result::ok).for_each(|event| _ = apply_order(event, &named, &for_orders))
        });
        std::thread::spawn(move || published.iter().map_while(Result::ok).count());
        let keys = site
            .nodes
            .iter()
            .map(|node| hmac::Key::new(hmac::HMAC_SHA256, node_key(site::KEY, &node.id).as_bytes()));
        let devices =
            Devices { plant, keys: keys.collect(), site: site.clone(), client: publisher, clock, rng };
        std::thread::spawn(move || devices.run(&for_readings));
        Ok(Self {
            sources: site::on_broker(&site, &building, port),
            site,
            folder,
            port,
            shared,
            client,
            _broker: broker,
        })
    }

    /// Puts every node back at its safe cap, with an agent that has taken no order.
    pub fn restart_agents(&self) {
        self.shared.nodes.iter().for_each(|node| *locked(node) = Node::default());
    }

    /// Writes `NAME.yaml`.
    pub fn write_site(&self, name: &str, keys: &Value) -> Result<()> {
        site::write(self.site.gpus.len(), self.folder.path(), name, keys)
    }
}

fn apply_order(event: Event, site: &Site, shared: &Weak<Shared>) -> Option<()> {
    let (Event::Incoming(Packet::Publish(message)), shared) = (event, shared.upgrade()?) else { return None };
    let order: CapOrder = serde_json::from_slice(&message.payload).ok()?;
    let mut node = locked(&shared.nodes[site.entity(message.topic.split('/').nth(1)?)?.index()]);
    node.agent.receive(&order, shared.uptime()).ok()?;
    // A node that has nothing left to cut when the overload arrives gets only the control loop's order.
    let lowers_all = order.cut.is_some()
        || !order.caps.is_empty()
            && (node.caps.iter().zip(&order.caps)).all(|(&cap, new)| new.or(cap) <= Some(SAFE_CAP));
    (node.raised, node.cut) = (None, lowers_all.then(Instant::now).or(node.cut));
    Some(())
}

struct Devices {
    plant: Plant,
    site: Arc<Site>,
    /// Each node's signing key.
    keys: Vec<hmac::Key>,
    client: Client,
    clock: Clock,
    rng: fastrand::Rng,
}

impl Devices {
    fn run(mut self, shared: &Weak<Shared>) -> Result<()> {
        for round in 0.. {
            let shared = shared.upgrade().context("the measurement has ended")?;
            let mut inputs = readings::next(&mut self.plant, &self.site, &mut self.rng);
            let samples = std::mem::take(&mut inputs.samples);
            let [of_nodes, of_gpus] = [
                |sample: &Sample| is_of_building(sample.signal.entity),
                |sample: &Sample| !matches!(sample.signal.entity, Entity::Gpu(_)),
            ]
            .map(|is_before| samples.partition_point(is_before));
            for (index, own) in
                samples[of_gpus..].chunks((samples.len() - of_gpus) / self.keys.len()).enumerate()
            {
                let slice = (index * SLICES / self.keys.len()) as i64;
                std::thread::sleep(Duration::from(
                    self.plant.now() + Span(slice * EVERY.0 / SLICES as i64) - self.clock.now(),
                ));
                let id = NodeId::new(index);
                if shared.is_scraped.load(Ordering::Relaxed) {
                    locked(&shared.nodes[index]).page = exporters::page(&self.site[id].id, own)?;
                    continue;
                } else if index == 0 {
                    self.publish_building(&samples[..of_nodes])?;
                    self.publish_jobs(&if round % ROUNDS_PER_JOB_LIST == 0 {
                        self.plant.all_jobs()
                    } else {
                        std::mem::take(&mut inputs)
                    })?;
                }
                self.report(id, own, &shared)?;
                let busy: Vec<_> = own
                    .iter()
                    .filter(|each| each.signal.signal == Signal::SmActive)
                    .flat_map(|each| each.value)
                    .collect();
                self.publish(
                    (index + 1).to_string(),
                    json!({ "fabric_util": samples[of_nodes + index].value?, "sm_active": busy }).to_string(),
                )?;
            }
        }
        Ok(())
    }

    fn publish(&self, topic: String, payload: String) -> Result<()> {
        Ok(self.client.publish(topic, QoS::AtMostOnce, false, payload)?)
    }

    fn publish_building(&self, samples: &[Sample]) -> Result<()> {
        for own in samples.chunk_by(|a, b| a.signal.entity == b.signal.entity) {
            let values: Value =
                own.iter().map(|sample| (sample.signal.signal.name(), sample.value.ok())).collect();
            self.publish(format!("hall/{}", self.site.name_of(own[0].signal.entity)), values.to_string())?;
        }
        Ok(())
    }

    fn publish_jobs(&self, updates: &Inputs) -> Result<()> {
        let describe = |job: &Job| {
            let gpus: Vec<_> = job.gpus.iter().map(|&gpu| &self.site[gpu].id).collect();
            let mut message = json!({ "id": job.id, "state": job.state, "tenant": job.tenant, "partition": job.partition, "training": job.synchronous });
            if gpus.is_empty() {
                message["gpus"] = job.gpus_requested.into()
            } else {
                message["nodes"] = json!(gpus)
            }
            message
        };
        let jobs: Vec<_> = updates.jobs.iter().map(describe).collect();
        self.publish(
            "hall/jobs".into(),
            json!({ "complete": updates.has_every_job, "jobs": jobs }).to_string(),
        )
    }

    fn report(&mut self, id: NodeId, samples: &[Sample], shared: &Shared) -> Result<()> {
        let node = &mut *locked(&shared.nodes[id.index()]);
        let changes = node.agent.caps_to_set(&node.caps, shared.uptime());
        let mut body =
            serde_json::to_string(&node.agent.status(shared.uptime()))?.replace('}', r#","gpus":["#);
        for ((cap, change), own) in
            node.caps.iter_mut().zip(changes).zip(samples.chunk_by(|a, b| a.signal.entity == b.signal.entity))
        {
            let point = SignalId { signal: Signal::PowerCap, ..own[0].signal };
            change.into_iter().for_each(|watts| self.plant.set(point, watts));
            *cap = change.or(*cap);
            write!(body, r#"{{"readings":{{"power_cap":{:?}"#, cap.unwrap_or(SAFE_CAP))?;
            for sample in own
                .iter()
                .filter(|sample| ![Signal::PowerCap, Signal::SmActive].contains(&sample.signal.signal))
            {
                write!(body, r#","{}":{:?}"#, sample.signal.signal.name(), sample.value?)?;
            }
            body += "}},";
        }
        body.replace_range(body.len() - 1.., "]");
        node.raised = node
            .raised
            .or(Some(Instant::now()))
            .filter(|_| node.caps.iter().any(|&cap| cap > Some(SAFE_CAP)));
        let topic = format!("unstrand/{}/status", self.site[id].id);
        let mac = hex::encode(hmac::sign(&self.keys[id.index()], format!("{topic}\n{body}").as_bytes()));
        self.publish(topic, format!(r#"{body},"mac":"{mac}"}}"#))
    }
}
