//! The agent on a GPU node. It enforces its caps even when the controller or the broker is unreachable.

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
use super::signing::{self, Signer};
use super::{MAX_MESSAGE_BYTES, topic};
use crate::access::Secret;
use crate::clock::Clock;
use crate::latest_queue::LatestQueue;
use crate::mqtt::exact_topic;
use crate::mqtt::session::{Broker, Session, SessionEvent, refusal};
use crate::nvml::driver::{self, Gpu, Readout};
use crate::nvml::fields::SIGNALS;

/// The default report interval. Leases are renewed on each status report, so `measured` mode needs this rate.
const DEFAULT_EVERY: Span = Span::seconds(1);
/// Well below the report interval, so that a hung GPU does not long delay the other GPUs' fallback.
const GPU_TIMEOUT: Span = Span(700);
const MAX_QUEUED_ORDERS: usize = 16;

pub struct NodeAgent {
    node: String,
    broker: Broker,
    prefix: String,
    /// Without a key, the agent accepts no orders.
    signer: Option<Signer>,
    pub library: Option<PathBuf>,
    pub uuids: Vec<String>,
    /// In watts. Without a safe cap, the agent never sets any cap.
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
            signer: key.map(Secret::read_strong).transpose()?.map(|key| Signer::new(&key, node)),
            prefix: exact_topic(Scalar(prefix.into()), "--prefix", &at).map_err(|problem| problem.message)?,
            library: None,
            uuids: Vec::new(),
            safe_cap: None,
            state_file: PathBuf::new(),
            every: DEFAULT_EVERY,
        })
    }

    /// Runs until `stop`, and then lowers every cap that is above the safe cap. The starting caps have been
    /// set by the time `on_round` is first called.
    pub async fn run(self, stop: impl Future<Output = ()>, mut on_round: impl FnMut()) -> anyhow::Result<()> {
        tokio::pin!(stop);
        let mut warning_log = WarningLog::default();
        let nvml = tokio::select! {
            () = &mut stop => return Ok(()),
            nvml = driver::load(self.library.as_deref(), |why| warning_log.warn(why)) => nvml,
        };
        let count = match self.uuids.len() {
            0 => nvml.device_count().context("cannot count the GPUs; check that nvidia-smi works")? as usize,
            listed => listed,
        };
        ensure!(count > 0, "the driver lists no GPU; check that nvidia-smi works");
        let gpus = (0..count).map(|index| Gpu::new(nvml, index, self.uuids.get(index).cloned())).collect();
        // The boot number rises with each start, so replayed reports of an earlier start cannot displace
        // ours.
        let boot = Clock::steady().now().0.unsigned_abs();
        let saved_caps = self.load_caps();
        let agent = Agent::new(count, self.safe_cap, boot, &saved_caps);
        let mut cap_loop = CapLoop {
            config: &self,
            agent,
            gpus,
            saved_caps,
            enforced: vec![None; count],
            started: Instant::now(),
            warning_log,
        };
        cap_loop.set_and_read(vec![None; count]).await;
        tracing::info!(node = self.node, gpus = count, safe_cap = self.safe_cap, "agent started");
        if self.safe_cap.is_some() && self.signer.is_none() {
            tracing::warn!("without --key-file it keeps the safe cap, and takes no orders");
        }

        let (reports, (arrivals, mut orders)) = (LatestQueue::new(), mpsc::channel(MAX_QUEUED_ORDERS));
        let enforce = async {
            loop {
                let next = cap_loop.uptime().0 + self.every.0;
                reports.put((), cap_loop.round().await);
                on_round();
                let wake = cap_loop.agent.lease_end().map_or(next, |end| end.0.min(next));
                tokio::select! {
                    () = &mut stop => return,
                    () = tokio::time::sleep(Duration::from(Span(wake) - cap_loop.uptime())) => {}
                    () = cap_loop.await_caps(&mut orders) => {}
                }
            }
        };
        tokio::select! {
            () = enforce => {}
            () = self.run_mqtt(&reports, arrivals) => {}
        }
        cap_loop.agent.expire_lease();
        cap_loop.round().await;
        Ok(())
    }

    async fn run_mqtt(&self, reports: &LatestQueue<Report, ()>, orders: mpsc::Sender<CapOrder>) {
        let (own, mut warning_log) = (topic(&self.prefix, &self.node, "order"), WarningLog::default());
        let session = Session {
            broker: &self.broker,
            will: None,
            topics: vec![&own],
            outgoing: Some(reports),
            encode: |report| {
                signing::message(topic(&self.prefix, &self.node, "status"), &report, self.signer.as_ref())
            },
        };
        let listen = session.run(|event| match event {
            SessionEvent::Up => {
                warning_log = WarningLog::default();
                tracing::info!("connected to the broker");
            }
            SessionEvent::Down(why) => warning_log.warn(why),
            SessionEvent::Refused(topic) => warning_log.warn(refusal(topic)),
            SessionEvent::Message(publish) if publish.payload.len() > MAX_MESSAGE_BYTES => {
                warning_log.warn("an order was past the limit of 1 MiB".into())
            }
            SessionEvent::Message(publish)
                if !self.signer.as_ref().is_some_and(|signer| signer.verifies(&own, &publish.payload)) =>
            {
                warning_log.warn("an order was rejected: it is not signed with this agent's key".into())
            }
            SessionEvent::Message(publish) => match serde_json::from_slice(&publish.payload) {
                Ok(order) => _ = orders.try_send(order),
                Err(cause) => warning_log.warn(format!("an order was unreadable: {cause}")),
            },
        });
        listen.await;
    }

    fn load_caps(&self) -> Vec<f64> {
        let Ok(text) = std::fs::read_to_string(&self.state_file) else { return Vec::new() };
        let caps =
            serde_json::from_str::<Vec<f64>>(&text).ok().filter(|caps| caps.iter().all(|&cap| cap >= 1.0));
        caps.unwrap_or_else(|| {
            tracing::warn!("{} is damaged, so every GPU starts at the safe cap", self.state_file.display());
            Vec::new()
        })
    }

    fn save_caps(&self, caps: &[f64]) -> anyhow::Result<()> {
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

struct CapLoop<'a> {
    config: &'a NodeAgent,
    agent: Agent,
    gpus: Vec<Gpu>,
    saved_caps: Vec<f64>,
    enforced: Vec<Option<f64>>,
    started: Instant,
    warning_log: WarningLog,
}

impl CapLoop<'_> {
    fn uptime(&self) -> Span {
        Span(self.started.elapsed().as_millis() as i64)
    }

    /// Receives orders until one has a cap to set. A plain lease renewal must not start a round, because each
    /// round's report would cause another renewal.
    async fn await_caps(&mut self, orders: &mut mpsc::Receiver<CapOrder>) {
        while let Some(order) = orders.recv().await {
            match self.agent.receive(&order, self.uptime()) {
                Ok(()) if order.cut.is_some() || order.caps.iter().any(Option::is_some) => return,
                Ok(()) => {}
                Err(why) => self.warning_log.warn(format!("an order was rejected: {why}")),
            }
        }
    }

    async fn round(&mut self) -> Report {
        let caps = self.agent.caps_to_set(&self.enforced, self.uptime());
        // The status is taken before the readings, so that no lease outlasts the readings it is based on.
        let status = self.agent.status(self.uptime());
        let readouts = self.set_and_read(caps).await;
        let boot_caps = self.agent.boot_caps();
        if boot_caps != self.saved_caps && self.config.safe_cap.is_some() {
            match self.config.save_caps(&boot_caps) {
                Ok(()) => self.saved_caps = boot_caps,
                Err(error) => self.warning_log.warn(error.to_string()),
            }
        }
        Report { status, gpus: readouts.into_iter().map(report).collect() }
    }

    async fn set_and_read(&mut self, caps: Vec<Option<f64>>) -> Vec<Readout> {
        let readouts = std::mem::take(&mut self.gpus).into_iter().zip(caps).enumerate().map(
            |(index, (mut gpu, cap))| async move {
                let readout = gpu.set_and_read(cap, GPU_TIMEOUT).await;
                (index, gpu, readout)
            },
        );
        let mut finished = readouts.collect::<JoinSet<_>>().join_all().await;
        finished.sort_by_key(|(index, ..)| *index);
        let mut readouts = Vec::new();
        for (index, gpu, readout) in finished {
            let cap = SIGNALS
                .iter()
                .zip(&readout.fields)
                .find(|(signal, _)| **signal == Signal::PowerCap)
                .and_then(|(_, cap)| cap.clone().ok());
            if let Some((from, to)) = self.enforced[index].zip(cap).filter(|(from, to)| from != to) {
                tracing::debug!(gpu = index, from, to, "cap changed");
            }
            readout.refusal.iter().for_each(|why| self.warning_log.warn(format!("a cap was not set: {why}")));
            self.enforced[index] = cap;
            self.gpus.push(gpu);
            readouts.push(readout);
        }
        readouts
    }
}

fn report(Readout { fields, refusal }: Readout) -> GpuReport {
    let readings = SIGNALS.into_iter().zip(fields).filter_map(|(signal, field)| match field {
        Ok(value) => Some((signal, Reading::Value(value))),
        Err((Fault::Unsupported, _)) => None,
        Err((_, why)) => Some((signal, Reading::Trouble(why))),
    });
    GpuReport { readings: Readings(readings.collect()), refusal }
}

/// Logs each distinct warning at most once a minute.
#[derive(Default)]
struct WarningLog(Vec<(String, Instant)>);

impl WarningLog {
    fn warn(&mut self, why: String) {
        self.0.retain(|(_, logged)| logged.elapsed() < Duration::from_secs(60));
        if self.0.len() < 20 && self.0.iter().all(|(earlier, _)| *earlier != why) {
            tracing::warn!("{}", unstrand_model::problem::printable(&why));
            self.0.push((why, Instant::now()));
        }
    }
}
