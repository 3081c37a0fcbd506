//! Sets and reads a node's caps. It needs neither a broker nor a key.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use unstrand_model::agent::{Agent, CapOrder};
use unstrand_model::message::Fault;
use unstrand_model::signal::Signal;
use unstrand_model::time::Span;

use super::report::{GpuReport, Reading, Readings, Report};
use crate::clock::Clock;
use crate::nvml::driver::{Driver, Gpu, NOT_PERSISTENT, Readout};
use crate::nvml::fields::{self, SIGNALS};

/// Well below the report interval, so that a hung GPU does not long delay the other GPUs' fallback.
const GPU_TIMEOUT: Span = Span(700);
/// An agent that cannot start waits this long for the driver, so as to set its safe cap all the same.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(3);

pub struct CapSettings {
    pub library: Option<PathBuf>,
    pub uuids: Vec<String>,
    /// In watts. Without a safe cap, the agent never sets any cap.
    pub safe_cap: Option<f64>,
    pub state_file: PathBuf,
}

impl CapSettings {
    /// Lowers every cap to the safe one, for an agent that is about to give up. Returns whether it could.
    pub async fn set_safe_cap(&self) -> bool {
        match tokio::time::timeout(DRIVER_TIMEOUT, CapLoop::start(self)).await {
            Ok(Ok(mut cap_loop)) => cap_loop.round().await.gpus.iter().all(|gpu| gpu.refusal.is_none()),
            _ => false,
        }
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

pub(super) struct CapLoop<'a> {
    config: &'a CapSettings,
    pub agent: Agent,
    pub gpus: Vec<Gpu>,
    saved_caps: Vec<f64>,
    /// The limits that the host asks for. Another limiter may enforce lower ones, but may also let go at any time.
    requested: Vec<Option<f64>>,
    started: Instant,
    warning_log: WarningLog,
}

impl<'a> CapLoop<'a> {
    /// Waits for the driver, and reads the present caps.
    pub async fn start(config: &'a CapSettings) -> anyhow::Result<Self> {
        let mut warning_log = WarningLog::default();
        let (driver, found, _open) =
            Driver::load(config.library.as_deref(), |why| warning_log.warn(why)).await;
        let count = if config.uuids.is_empty() { found } else { config.uuids.len() };
        ensure!(count > 0, "the driver lists no GPU; check that nvidia-smi works");
        let gpus =
            (0..count).map(|index| Gpu::new(&driver, index, config.uuids.get(index).cloned())).collect();
        // The boot number rises with each start, so replayed reports of an earlier start cannot displace ours.
        let (boot, saved_caps) = (Clock::steady().now().0.unsigned_abs(), config.load_caps());
        let agent = Agent::new(count, config.safe_cap, boot, &saved_caps);
        let (requested, started) = (vec![None; count], Instant::now());
        let mut cap_loop = Self { config, agent, gpus, saved_caps, requested, started, warning_log };
        cap_loop.set_and_read(vec![None; count]).await;
        Ok(cap_loop)
    }

    pub fn uptime(&self) -> Span {
        Span(self.started.elapsed().as_millis() as i64)
    }

    /// Receives orders until one has a cap to set. A plain lease renewal must not start a round, because each
    /// round's report would cause another renewal.
    pub async fn await_caps(&mut self, orders: &mut mpsc::Receiver<CapOrder>) {
        while let Some(order) = orders.recv().await {
            match self.agent.receive(&order, self.uptime()) {
                Ok(()) if order.cut.is_some() || order.caps.iter().any(Option::is_some) => return,
                Ok(()) => {}
                Err(why) => self.warning_log.warn(format!("an order was rejected: {why}")),
            }
        }
    }

    pub async fn round(&mut self) -> Report {
        let caps = self.agent.caps_to_set(&self.requested, self.uptime());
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
            let read = |signal| fields::value(&readout.fields, signal);
            let cap = read(Signal::PowerCapRequested).or(read(Signal::PowerCap));
            if let Some((from, to)) = self.requested[index].zip(cap).filter(|(from, to)| from != to) {
                tracing::debug!(gpu = index, from, to, "cap changed");
            }
            readout.refusal.iter().for_each(|why| self.warning_log.warn(format!("a cap was not set: {why}")));
            if readout.is_persistent == Some(false) && self.config.safe_cap.is_some() {
                self.warning_log.warn(NOT_PERSISTENT.into());
            }
            self.requested[index] = cap;
            self.gpus.push(gpu);
            readouts.push(readout);
        }
        readouts
    }
}

fn report(Readout { fields, refusal, .. }: Readout) -> GpuReport {
    let readings = SIGNALS.into_iter().zip(fields).filter_map(|(signal, field)| match field {
        Ok(value) => Some((signal, Reading::Value(value))),
        Err((Fault::Unsupported, _)) => None,
        Err((_, why)) => Some((signal, Reading::Trouble(why))),
    });
    GpuReport { readings: Readings(readings.collect()), refusal }
}

/// Logs each distinct warning at most once a minute.
#[derive(Default)]
pub(super) struct WarningLog(Vec<(String, Instant)>);

impl WarningLog {
    pub fn warn(&mut self, why: String) {
        self.0.retain(|(_, logged)| logged.elapsed() < Duration::from_secs(60));
        if self.0.len() < 20 && self.0.iter().all(|(earlier, _)| *earlier != why) {
            tracing::warn!("{}", unstrand_model::problem::printable(&why));
            self.0.push((why, Instant::now()));
        }
    }
}
