//! The agent on a GPU node. Its caps need neither the controller nor the broker.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use unstrand_model::agent::{Agent, CapOrder};
use unstrand_model::message::Fault;
use unstrand_model::problem::KeyPath;
use unstrand_model::signal::Signal;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalar;

use super::report::{GpuReport, Reading, Readings, Report};
use super::seal::{self, Seal};
use super::{MAX_MESSAGE_BYTES, topic};
use crate::access::Secret;
use crate::clock::Clock;
use crate::latest_queue::LatestQueue;
use crate::mqtt::exact_topic;
use crate::mqtt::session::{Broker, News, Session, refusal};
use crate::nvml::driver::{self, Gpu, Visit};
use crate::nvml::fields::SIGNALS;

/// Leases are renewed on each status, so `measured` mode needs this.
const DEFAULT_EVERY: Span = Span::seconds(1);
/// Well within that, so that a GPU which hangs delays no other's fall-back for long.
const PATIENCE: Span = Span(700);
const ORDERS_WAITING: usize = 16;

pub struct NodeAgent {
    node: String,
    broker: Broker,
    prefix: String,
    /// Without it, no order is taken.
    seal: Option<Seal>,
    pub library: Option<PathBuf>,
    pub uuids: Vec<String>,
    /// In watts. Without it, nothing is ever set.
    pub safe_cap: Option<f64>,
    pub state_file: PathBuf,
    pub every: Span,
}

impl NodeAgent {
    pub fn new(node: &str, broker: Broker, prefix: &str, key: Option<&Secret>) -> Result<Self, String> {
        let at = KeyPath::default();
        Ok(Self {
            node: node.into(),
            broker,
            seal: key.map(Secret::read_strong).transpose()?.map(|key| Seal::new(&key, node)),
            prefix: exact_topic(Scalar(prefix.into()), "--prefix", &at).map_err(|problem| problem.message)?,
            library: None,
            uuids: Vec::new(),
            safe_cap: None,
            state_file: PathBuf::new(),
            every: DEFAULT_EVERY,
        })
    }

    /// Runs until `stop`, and then takes back every cap above the safe one. By the first `on_round`, it has set that.
    pub async fn run(self, stop: impl Future<Output = ()>, mut on_round: impl FnMut()) -> anyhow::Result<()> {
        tokio::pin!(stop);
        let mut complaints = Complaints::default();
        let nvml = tokio::select! {
            () = &mut stop => return Ok(()),
            nvml = driver::load(self.library.as_deref(), |why| complaints.say(why)) => nvml,
        };
        let count = match self.uuids.len() {
            0 => nvml.device_count().context("cannot count the GPUs; check that nvidia-smi works")? as usize,
            listed => listed,
        };
        ensure!(count > 0, "the driver lists no GPU; check that nvidia-smi works");
        let gpus = (0..count).map(|index| Gpu::new(nvml, index, self.uuids.get(index).cloned())).collect();
        // It rises with each start, so that a recording of an earlier one cannot displace this.
        let boot = Clock::steady().now().0.unsigned_abs();
        let remembered = self.recall();
        let agent = Agent::new(count, self.safe_cap, boot, &remembered);
        let mut keeper = Keeper {
            config: &self,
            agent,
            gpus,
            remembered,
            enforced: vec![None; count],
            started: Instant::now(),
            complaints,
        };
        keeper.visit(vec![None; count]).await;
        tracing::info!(node = self.node, gpus = count, safe_cap = self.safe_cap, "agent started");
        if self.safe_cap.is_some() && self.seal.is_none() {
            tracing::warn!("without --key-file it keeps the safe cap, and takes no orders");
        }

        let (reports, (arrivals, mut orders)) = (LatestQueue::new(), mpsc::channel(ORDERS_WAITING));
        let keep = async {
            loop {
                let next = keeper.uptime().0 + self.every.0;
                reports.put((), keeper.round().await);
                on_round();
                let wake = keeper.agent.lease_end().map_or(next, |end| end.0.min(next));
                tokio::select! {
                    () = &mut stop => return,
                    () = tokio::time::sleep(Duration::from(Span(wake) - keeper.uptime())) => {}
                    () = keeper.await_caps(&mut orders) => {}
                }
            }
        };
        tokio::select! {
            () = keep => {}
            () = self.talk(&reports, arrivals) => {}
        }
        keeper.agent.give_up();
        keeper.round().await;
        Ok(())
    }

    async fn talk(&self, reports: &LatestQueue<Report, ()>, orders: mpsc::Sender<CapOrder>) {
        let (own, mut complaints) = (topic(&self.prefix, &self.node, "order"), Complaints::default());
        let session = Session {
            broker: &self.broker,
            will: None,
            topics: vec![&own],
            outgoing: Some(reports),
            encode: |report| {
                seal::message(topic(&self.prefix, &self.node, "status"), &report, self.seal.as_ref())
            },
        };
        let listen = session.run(|news| match news {
            News::Up => {
                complaints = Complaints::default();
                tracing::info!("connected to the broker");
            }
            News::Down(why) => complaints.say(why),
            News::Refused(topic) => complaints.say(refusal(topic)),
            News::Message(publish) if publish.payload.len() > MAX_MESSAGE_BYTES => {
                complaints.say("an order was past the limit of 1 MiB".into())
            }
            News::Message(publish)
                if !self.seal.as_ref().is_some_and(|seal| seal.is_on(&own, &publish.payload)) =>
            {
                complaints.say("an order was rejected: it is not signed with this agent's key".into())
            }
            News::Message(publish) => match serde_json::from_slice(&publish.payload) {
                Ok(order) => _ = orders.try_send(order),
                Err(cause) => complaints.say(format!("an order was unreadable: {cause}")),
            },
        });
        listen.await;
    }

    fn recall(&self) -> Vec<f64> {
        let Ok(text) = std::fs::read_to_string(&self.state_file) else { return Vec::new() };
        let caps =
            serde_json::from_str::<Vec<f64>>(&text).ok().filter(|caps| caps.iter().all(|&cap| cap >= 1.0));
        caps.unwrap_or_else(|| {
            tracing::warn!("{} is damaged, so every GPU starts at the safe cap", self.state_file.display());
            Vec::new()
        })
    }

    fn remember(&self, caps: &[f64]) -> anyhow::Result<()> {
        let draft = self.state_file.with_extension("new");
        let written = std::fs::write(&draft, serde_json::to_string(caps)?)
            .and_then(|()| std::fs::rename(&draft, &self.state_file));
        written.map_err(|cause| {
            anyhow!(
                "cannot write {}: {cause}; a reboot would undo lowered caps, so check --state",
                self.state_file.display()
            )
        })
    }
}

struct Keeper<'a> {
    config: &'a NodeAgent,
    agent: Agent,
    gpus: Vec<Gpu>,
    remembered: Vec<f64>,
    enforced: Vec<Option<f64>>,
    started: Instant,
    complaints: Complaints,
}

impl Keeper<'_> {
    fn uptime(&self) -> Span {
        Span(self.started.elapsed().as_millis() as i64)
    }

    /// Takes orders until one has a cap to set. A mere renewal starts no round, or each would cause the next.
    async fn await_caps(&mut self, orders: &mut mpsc::Receiver<CapOrder>) {
        while let Some(order) = orders.recv().await {
            match self.agent.receive(&order, self.uptime()) {
                Ok(()) if order.cut.is_some() || order.caps.iter().any(Option::is_some) => return,
                Ok(()) => {}
                Err(why) => self.complaints.say(format!("an order was rejected: {why}")),
            }
        }
    }

    async fn round(&mut self) -> Report {
        let caps = self.agent.caps_to_set(&self.enforced, self.uptime());
        // The status dates from before the readings, so that no lease outlasts what it rests on.
        let status = self.agent.status(self.uptime());
        let visits = self.visit(caps).await;
        let boot_caps = self.agent.boot_caps();
        if boot_caps != self.remembered && self.config.safe_cap.is_some() {
            match self.config.remember(&boot_caps) {
                Ok(()) => self.remembered = boot_caps,
                Err(error) => self.complaints.say(error.to_string()),
            }
        }
        Report { status, gpus: visits.into_iter().map(report).collect() }
    }

    async fn visit(&mut self, caps: Vec<Option<f64>>) -> Vec<Visit> {
        let visits = std::mem::take(&mut self.gpus).into_iter().zip(caps).enumerate().map(
            |(index, (mut gpu, cap))| async move {
                let visit = gpu.visit(cap, PATIENCE).await;
                (index, gpu, visit)
            },
        );
        let mut visited = visits.collect::<JoinSet<_>>().join_all().await;
        visited.sort_by_key(|(index, ..)| *index);
        let mut visits = Vec::new();
        for (index, gpu, visit) in visited {
            let cap = SIGNALS
                .iter()
                .zip(&visit.fields)
                .find(|(signal, _)| **signal == Signal::PowerCap)
                .and_then(|(_, cap)| cap.clone().ok());
            if let Some((from, to)) = self.enforced[index].zip(cap).filter(|(from, to)| from != to) {
                tracing::debug!(gpu = index, from, to, "cap changed");
            }
            visit.refusal.iter().for_each(|why| self.complaints.say(format!("a cap was not set: {why}")));
            self.enforced[index] = cap;
            self.gpus.push(gpu);
            visits.push(visit);
        }
        visits
    }
}

fn report(Visit { fields, refusal }: Visit) -> GpuReport {
    let readings = SIGNALS.into_iter().zip(fields).filter_map(|(signal, field)| match field {
        Ok(value) => Some((signal, Reading::Value(value))),
        Err((Fault::Unsupported, _)) => None,
        Err((_, why)) => Some((signal, Reading::Trouble(why))),
    });
    GpuReport { readings: Readings(readings.collect()), refusal }
}

/// Logs each complaint once a minute at most.
#[derive(Default)]
struct Complaints(Vec<(String, Instant)>);

impl Complaints {
    fn say(&mut self, why: String) {
        self.0.retain(|(_, said)| said.elapsed() < Duration::from_secs(60));
        if self.0.len() < 20 && self.0.iter().all(|(earlier, _)| *earlier != why) {
            tracing::warn!("{}", unstrand_model::problem::printable(&why));
            self.0.push((why, Instant::now()));
        }
    }
}
