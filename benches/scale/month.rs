//! The whole daemon on a driven clock, acting on the simulated hall for 30 days, with the usual `history`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use unstrand::daemon::{Daemon, Pulse};
use unstrand::setup::Setup;
use unstrand_adapters::Clock;
use unstrand_controller::store::Store;
use unstrand_controller::time::Span;
use unstrand_sim::trial::START;

use crate::process::megabytes;
use crate::{SMALLEST, figure, site};

const DAYS: i64 = 30;
const DAY: Span = Span::minutes(24 * 60);
/// In one tick, agents tell two readings five times, and eight more once.
const SAMPLES_A_TICK: u64 = 18 * SMALLEST as u64;

pub fn measure() -> Result<()> {
    let folder = tempfile::tempdir()?;
    site::write_simulated(SMALLEST, folder.path(), "5s")?;
    let setup = Setup::open(&folder.path().join("site.yaml"), None).map_err(|errors| anyhow!("{errors}"))?;
    let (store, (clock, hand), tick) =
        (Store::open(&folder.path().join("data"))?, Clock::driven(START), setup.site.tick);
    tokio::runtime::Runtime::new()?.block_on(async {
        let started = Daemon::start(setup, store.clone(), ([127, 0, 0, 1], 0).into(), clock.clone(), false).await;
        let daemon = started.map_err(|failure| anyhow!("{failure}"))?;
        for day in 1..=DAYS {
            while clock.now() < START + DAY * day {
                let due = daemon.inbox.received() + SAMPLES_A_TICK;
                hand.set(clock.now() + tick);
                // The first ticks have fewer.
                _ = tokio::time::timeout(Duration::from_secs(1), daemon.inbox.wait_until(|inbox| inbox.received() >= due)).await;
                daemon.pulse(Pulse::Tick).await?;
            }
            let audited = store.audit(u64::MAX, 1, |_| true)?.first().map_or(0, |entry| entry.0);
            let (memory, disk, findings) = (megabytes("self", "VmRSS")?, store.bytes() as f64 / 1e6, daemon.snapshot().report.findings.len());
            figure(SMALLEST, &format!("day {day}"), format!("{memory:.0} MB of memory, {disk:.0} MB of disk, {audited} audit entries, {findings} findings"));
        }
        daemon.stop().await
    })
}
