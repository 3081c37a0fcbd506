//! `unstrand run`: the daemon, on the real clock.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use unstrand_adapters::Clock;
use unstrand_controller::store::Store;

use crate::cli::Run;
use crate::daemon::{Daemon, Prepared, Pulse, StopSignal};
use crate::failure::Failure;
use crate::setup::Setup;

/// Samples are taken in and stored this often, so a crash loses little however long the tick.
const INTAKE: Duration = Duration::from_secs(1);
/// While acting, arrivals are looked at as they come, with at least this long between two looks.
const GLANCE_GAP: Duration = Duration::from_millis(20);

pub async fn run(setup: Setup, options: &Run) -> Result<(), Failure> {
    let (mut stop, mut hangups) =
        (StopSignal::listen()?, signal(SignalKind::hangup()).context("cannot listen for signals")?);
    if setup.sources.live().next().is_none() {
        tracing::warn!("the site has no live source; `unstrand assess` reads its CSV files");
    }
    let store = Store::open(&options.data)?;
    let mut daemon = Daemon::start(setup, store, options.listen, Clock::steady(), options.dry_run).await?;
    loop {
        let next = tokio::select! {
            () = stop.received() => None,
            next = next_site(&daemon, &options.site, &mut hangups) => Some(next),
            stopped = drive(&daemon) => return Ok(stopped?),
        };
        daemon = match next {
            Some(next) => daemon.reload(next).await?,
            None => return Ok(daemon.stop().await?),
        };
    }
}

/// Waits for a SIGHUP at which the files are good.
async fn next_site(daemon: &Daemon, site: &Path, hangups: &mut Signal) -> Prepared {
    loop {
        hangups.recv().await;
        tracing::info!("reloading {}", site.display());
        let (site, policies) = (site.to_owned(), daemon.setup.policy_folder.clone());
        match daemon.prepare(move || Setup::open(&site, policies.as_deref())).await {
            Ok(prepared) => return prepared,
            Err(why) => daemon.refuse_reload(&why),
        }
    }
}

/// Sends the pulses. It returns only if the control loop has stopped.
async fn drive(daemon: &Daemon) -> anyhow::Result<()> {
    let tick = Duration::from(daemon.setup.site.tick);
    let (mut arrivals, mut next_glance) = (daemon.inbox.changes(), Instant::now());
    let pulses_per_tick = tick.div_duration_f64(INTAKE).ceil() as u32;
    let mut pulses = interval(tick / pulses_per_tick);
    // After a stall, one late tick and no burst.
    pulses.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // The first tick waits for the sources, or every policy would begin by abstaining.
    let mut next_tick = Instant::now() + INTAKE;
    loop {
        tokio::select! {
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
