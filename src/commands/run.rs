//! `unstrand run`: the daemon, on the real clock.

use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use unstrand_adapters::Clock;
use unstrand_controller::store::Store;

use crate::cli::Run;
use crate::daemon::{Daemon, Pulse, StopSignal};
use crate::failure::Failure;
use crate::setup::Setup;

/// Samples are taken in and stored this often, so a crash loses little however long the tick.
const INTAKE: Duration = Duration::from_secs(1);
/// While acting, arrivals are looked at as they come, with at least this long between two looks.
const GLANCE_GAP: Duration = Duration::from_millis(20);

pub async fn run(setup: Setup, options: &Run) -> Result<(), Failure> {
    let mut stop = StopSignal::listen()?;
    let tick = Duration::from(setup.site.tick);
    if setup.sources.live().next().is_none() {
        tracing::warn!("the site has no live source; `unstrand assess` reads its CSV files");
    }
    let store = Store::open(&options.data)?;
    let daemon = Daemon::start(setup, store, options.listen, Clock::steady(), options.dry_run).await?;
    let (mut arrivals, mut next_glance) = (daemon.inbox.changes(), Instant::now());

    let pulses_per_tick = tick.div_duration_f64(INTAKE).ceil() as u32;
    let mut pulses = interval(tick / pulses_per_tick);
    // After a stall, one late tick and no burst.
    pulses.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // The first tick waits for the sources, or every policy would begin by abstaining.
    let mut next_tick = Instant::now() + INTAKE;
    loop {
        tokio::select! {
            () = stop.received() => return Ok(daemon.stop().await?),
            () = async { sleep_until(next_glance).await; _ = arrivals.changed().await }, if daemon.can_write => {
                let started = Instant::now();
                daemon.pulse(Pulse::Glance).await?;
                next_glance = Instant::now() + GLANCE_GAP.max(started.elapsed());
            }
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
