//! Runs the whole daemon on a manually advanced clock for 30 days, watching the simulated hall with the
//! default `history` settings.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use unstrand::daemon::{Cycle, Daemon};
use unstrand::setup::Setup;
use unstrand_adapters::Clock;
use unstrand_model::time::Span;
use unstrand_sim::trial::START;
use unstrand_store::Store;

use crate::process::megabytes;
use crate::{MIN_GPUS, figure, site};

const DAYS: i64 = 30;
const DAY: Span = Span::days(1);
/// The most samples that may wait for the store, about ten ticks' worth. Otherwise the manual clock could
/// outrun the disk, and the daemon would drop history.
const MAX_WAITING: i64 = 100_000;

pub fn measure() -> Result<()> {
    let folder = tempfile::tempdir()?;
    site::write_simulated(MIN_GPUS, folder.path(), json!({}))?;
    let setup = Setup::open(&folder.path().join("site.yaml"), None).map_err(|errors| anyhow!("{errors}"))?;
    let (store, (clock, clock_driver), tick) =
        (Store::open(&folder.path().join("data"))?, Clock::driven(START), setup.site.tick);
    tokio::runtime::Runtime::new()?.block_on(async {
        let started =
            Daemon::start(setup, store.clone(), ([127, 0, 0, 1], 0).into(), clock.clone(), false).await;
        let daemon = started.map_err(|failure| anyhow!("{failure}"))?;
        for day in 1..=DAYS {
            while clock.now() < START + DAY * day {
                let before = daemon.inbox.received();
                clock_driver.set(clock.now() + tick);
                daemon.inbox.wait_until(|inbox| inbox.received() > before).await;
                daemon.run_cycle(Cycle::Tick).await?;
                while daemon.metrics().store_waiting.get() > MAX_WAITING {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
            ensure!(daemon.metrics().store_failures.get() == 0, "not everything was stored");
            let (memory, disk) = (megabytes("self", "VmRSS")?, store.bytes() as f64 / 1e6);
            let findings = daemon.snapshot().report.findings.len();
            let outcome = format!("{memory:.0} MB of memory, {disk:.0} MB of disk, {findings} findings");
            figure(MIN_GPUS, &format!("day {day}"), outcome);
        }
        daemon.stop().await
    })
}
