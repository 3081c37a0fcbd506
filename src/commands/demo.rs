//! `unstrand demo`: the real daemon against a simulated hall, in lock step on the plant's clock.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use unstrand_adapters::{Clock, ClockSetter, Inbox, SourceStatus};
use unstrand_model::message::Inputs;
use unstrand_model::problem::FileErrors;
use unstrand_model::time::Span;
use unstrand_model::yaml::Document;
use unstrand_sim::plant::Plant;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::served::ServedPlant;
use unstrand_sim::trial::{START, Trial};
use unstrand_store::Store;

use crate::cli::Demo;
use crate::daemon::{Cycle, Daemon, StopSignal};
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::setup::Setup;
use crate::show::account::account;
use crate::show::comparison::comparison;
use crate::show::worth::worth;

const SEED: u64 = 1;
/// Enough to fill the longest window of the built-in policies.
const WARM_UP: Span = Span::minutes(60);
const LIVE: Span = Span::minutes(10);
/// The `act` section that `--serve` adds to the site file once the dry run is over.
const ACT: &str = "act:
  power_cap: { mode: approve, only: [liquid-a] }
  supply_temp: { mode: approve, only: [cdu-1], heartbeat: none }
  flow: { mode: approve, only: [cdu-1], heartbeat: none }
";
/// A step takes milliseconds, so a wait this long means that something has broken.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn demo(options: &Demo, policy_folder: Option<&Path>, output: Output) -> Result<(), Failure> {
    let mut stop = StopSignal::listen()?;
    // On Ctrl-C, dropping the `show` future removes the temporary store.
    tokio::select! {
        () = stop.received() => Ok(()),
        result = show(options, policy_folder, output) => result,
    }
}

async fn show(options: &Demo, policy_folder: Option<&Path>, output: Output) -> Result<(), Failure> {
    let scenario = Arc::new(Scenario::open("all", Path::new(""))?);
    let data = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut hall = LockStep::start(&scenario, data.path(), options, policy_folder).await?;

    output::note(format_args!(
        "[3/4] Running the daemon for {LIVE} of the hall's time, at http://{}",
        hall.daemon.address
    ));
    while hall.plant.now() < START + WARM_UP + LIVE {
        hall.step().await?;
    }
    output::note(format_args!(
        "[4/4] Simulating {}: as it is, with the recommendations applied, and at the best fixed settings",
        scenario.duration
    ));
    let (tried, policies) = (scenario.clone(), crate::policies::load(policy_folder)?);
    let trial = move || Trial { scenario: &tried, policies: &policies, seed: SEED, start: START }.compare();
    let mut compared = tokio::task::spawn_blocking(trial).await.context("the comparison failed")?;
    let report = &mut compared.assessment.report;
    report.clone_from(&hall.daemon.snapshot().report);
    // The site file's version depends on the ports chosen, so clear it to make every run print the same.
    report.findings.iter_mut().for_each(|finding| finding.site_version = None);
    report.recommendations.iter_mut().for_each(|advice| advice.site_version = None);

    output.result(&compared, || {
        let site = &scenario.site;
        let heading = format!("\n{}: {} simulated GPUs in a liquid-cooled and an air-cooled row. Dry run: nothing was written.\n", site.name, site.gpus.len());
        [heading, account(&compared.assessment.report), worth(&compared.assessment), comparison(&compared.runs, scenario.duration)].concat()
    })?;

    if options.serve {
        hall = hall.allow_writes(&scenario, policy_folder).await?;
        output::note(format_args!(
            "\nThe console is at http://{}, until Ctrl-C. What you approve there is written to the simulated hall.",
            hall.daemon.address
        ));
        loop {
            tokio::time::sleep(scenario.site.tick.into()).await;
            hall.step().await?;
        }
    }
    Ok(hall.daemon.stop().await?)
}

fn setup(site: String, policy_folder: Option<&Path>) -> Result<Setup, FileErrors> {
    Setup::from_document(&Document::parse(Path::new("demo.yaml"), site)?, policy_folder)
}

struct LockStep {
    plant: Plant,
    served: ServedPlant,
    clock_setter: ClockSetter,
    daemon: Daemon,
    /// The number of samples that have been made available to the daemon's sources.
    offered: u64,
}

impl LockStep {
    async fn start(
        scenario: &Scenario,
        data: &Path,
        options: &Demo,
        policy_folder: Option<&Path>,
    ) -> Result<Self, Failure> {
        let mut plant = Plant::new(scenario, SEED, START);
        let served = ServedPlant::start(scenario, &plant.points(), 0, 0, true).await?;
        output::note(format_args!(
            "[1/4] Serving a simulated hall: Modbus TCP at {}, MQTT at {}",
            served.modbus_address(),
            served.mqtt_address()
        ));
        let setup = setup(served.site_file(scenario, None), policy_folder)?;

        output::note(format_args!("[2/4] Storing {WARM_UP} of history"));
        let store = Store::open(data)?;
        let mut history = store.history(scenario.site.clone()).writer()?;
        let mut latest = Inputs::default();
        while plant.now() < START + WARM_UP {
            latest = plant.advance();
            history.append(&latest, plant.now())?;
        }
        served.set_registers(&latest.samples);

        let (clock, clock_setter) = Clock::driven(plant.now());
        let daemon = Daemon::start(setup, store, options.listen, clock, false).await?;
        // Modbus is polled once at the start. MQTT is silent until the next step.
        let hall = Self { offered: served.register_points() as u64, plant, served, clock_setter, daemon };
        hall.wait_for_sources().await?;
        hall.daemon.run_cycle(Cycle::Record).await?;
        Ok(hall)
    }

    async fn allow_writes(
        mut self,
        scenario: &Scenario,
        policy_folder: Option<&Path>,
    ) -> Result<Self, Failure> {
        let (text, folder) = (self.served.site_file(scenario, Some(ACT)), policy_folder.map(Path::to_owned));
        let next = self.daemon.prepare(move || setup(text, folder.as_deref())).await?;
        (self.daemon, self.offered) = (self.daemon.reload(next).await?, self.served.register_points() as u64);
        self.wait_for_sources().await?;
        self.step().await?;
        Ok(self)
    }

    /// Advances the plant, publishes its readings, waits for every source, and then ticks. The wait makes the
    /// result the same on a busy machine.
    async fn step(&mut self) -> anyhow::Result<()> {
        self.served.take_writes().into_iter().for_each(|(point, value)| self.plant.set(point, value));
        let mut inputs = self.plant.advance();
        let samples = std::mem::take(&mut inputs.samples);
        self.served.set_registers(&samples);
        self.clock_setter.set(self.plant.now());
        self.served.publish(&samples);
        self.daemon.inbox.add_jobs(inputs);
        self.offered += samples.len() as u64;
        self.wait_for_sources().await?;
        self.daemon.run_cycle(Cycle::Tick).await
    }

    async fn wait_for_sources(&self) -> anyhow::Result<()> {
        let inbox = &self.daemon.inbox;
        let has_all = |inbox: &Inbox| {
            inbox.received() >= self.offered
                && inbox.sources().values().all(|status| *status == SourceStatus::Up)
        };
        let waited = tokio::time::timeout(SOURCE_TIMEOUT, inbox.wait_until(has_all)).await;
        waited.map_err(|_| {
            anyhow!("the simulated hall's readings did not arrive over loopback: {:?}", inbox.sources())
        })
    }
}
