//! `unstrand run`: the daemon, on the real clock.

use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval};
use unstrand_adapters::Clock;
use unstrand_controller::store::Store;

use crate::cli::Run;
use crate::daemon::{Daemon, Pulse, StopSignal};
use crate::failure::Failure;
use crate::setup::Setup;

/// Samples are taken in and stored this often, so a crash loses little however long the tick.
const INTAKE: Duration = Duration::from_secs(1);

pub async fn run(setup: Setup, options: &Run) -> Result<(), Failure> {
    let mut stop = StopSignal::listen()?;
    let tick = Duration::from(setup.site.tick);
    if !options.dry_run && setup.site.act.allowing_writes().next().is_some() {
        tracing::warn!("`act` allows writes, but this version only recommends");
    }
    if setup.sources.live().next().is_none() {
        tracing::warn!("the site has no live source; `unstrand assess` reads its CSV files");
    }
    let store = Store::open(&options.data)?;
    let daemon = Daemon::start(setup, store, options.listen, Clock::steady()).await?;

    let pulses_per_tick = tick.div_duration_f64(INTAKE).ceil() as u32;
    let mut pulses = interval(tick / pulses_per_tick);
    // After a stall, one late tick and no burst.
    pulses.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // The first tick waits for the sources, or every policy would begin by abstaining.
    let mut next_tick = Instant::now() + INTAKE;
    loop {
        tokio::select! {
            () = stop.received() => return Ok(daemon.stop().await?),
            due = pulses.tick() => {
                let is_tick = due >= next_tick;
                if is_tick {
                    next_tick = due + tick - pulses.period() / 2;
                }
                daemon.pulse(if is_tick { Pulse::Tick } else { Pulse::Intake }).await?;
            }
        }
    }
}
