//! `unstrand run`: the daemon, on the real clock.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::Signal;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use unstrand_adapters::Clock;
use unstrand_store::{Store, is_restore_waiting};

use crate::cli::Run;
use crate::daemon::{Cycle, Daemon, Prepared, StopSignal, listen_for_hangups};
use crate::failure::Failure;
use crate::setup::Setup;
use crate::supervisor::{self, Watchdog};

/// Samples are taken in this often. They are stored as often, so a crash loses little however long the tick.
const INTAKE: Duration = Duration::from_secs(1);
/// A record costs a derivation and a snapshot, so larger sites make one for each so many GPUs' worth of intakes.
const GPUS_PER_INTAKE: usize = 2000;
const MAX_INTAKES_PER_RECORD: usize = 5;
/// While acting, arrivals are looked at as they come, with at least this long between two looks.
const GLANCE_GAP: Duration = Duration::from_millis(20);
/// And at least this many times as long as a look takes.
const GLANCE_REST: u32 = 9;
const GPUS_FOR_HUGE_PAGES: usize = 5_000;

pub async fn run(setup: Setup, options: &Run) -> Result<(), Failure> {
    let (mut stop, mut hangups) = (StopSignal::listen()?, listen_for_hangups()?);
    if setup.sources.live().next().is_none() {
        tracing::warn!("the site has no live source; `unstrand assess` reads its CSV files");
    }
    crate::allocator::use_huge_pages(setup.site.gpus.len() >= GPUS_FOR_HUGE_PAGES);
    let store = Store::open(&options.data)?;
    let mut daemon = Daemon::start(setup, store, options.listen, Clock::steady(), options.dry_run).await?;
    let watchdog = Watchdog::start(None)?;
    loop {
        supervisor::ready();
        let next = tokio::select! {
            () = stop.received() => None,
            () = restore_arrives(&daemon, options) => return restart(daemon).await,
            next = next_site(&daemon, &options.site, &mut hangups) => Some(next),
            stopped = drive(&daemon, &watchdog) => return Ok(stopped?),
        };
        daemon = match next {
            Some(next) => daemon.reload(next).await?,
            None => {
                supervisor::stopping();
                return Ok(daemon.stop().await?);
            }
        };
    }
}

/// Waits for a backup that `restore` has staged, and for files with which a new start would succeed.
async fn restore_arrives(daemon: &Daemon, options: &Run) {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(INTAKE).await;
        let (data, site, policies) =
            (options.data.clone(), options.site.clone(), daemon.setup.policy_folder.clone());
        let look =
            move || is_restore_waiting(&data).then(|| Setup::open(&site, policies.as_deref()).map(drop));
        match tokio::task::spawn_blocking(look).await.ok().flatten() {
            Some(Ok(())) => return,
            Some(Err(errors)) if !std::mem::replace(&mut has_warned, true) => {
                tracing::error!("a restore waits until this is mended: {}", errors.one_line())
            }
            _ => {}
        }
    }
}

/// As a new program in the same process, which is sure to leave nothing holding the old store.
async fn restart(daemon: Daemon) -> Result<(), Failure> {
    tracing::info!("restarting on a restored store");
    supervisor::restarting();
    let address = daemon.address.to_string();
    daemon.stop().await?;
    crate::logging::finish();
    let program = std::env::current_exe().context("cannot restart; start the daemon again")?;
    let failure = Command::new(program).args(std::env::args_os().skip(1)).args(["--listen", &address]).exec();
    Err(anyhow::Error::new(failure).context("cannot restart; start the daemon again").into())
}

/// Waits for a SIGHUP at which the files are good.
async fn next_site(daemon: &Daemon, site: &Path, hangups: &mut Signal) -> Prepared {
    loop {
        hangups.recv().await;
        tracing::info!("reloading {}", site.display());
        supervisor::reloading();
        let (site, policies) = (site.to_owned(), daemon.setup.policy_folder.clone());
        match daemon.prepare(move || Setup::open(&site, policies.as_deref())).await {
            Ok(prepared) => return prepared,
            Err(why) => daemon.refuse_reload(&why),
        }
        supervisor::ready();
    }
}

/// Sends the pulses. It returns only if the control loop has stopped.
async fn drive(daemon: &Daemon, watchdog: &Watchdog) -> anyhow::Result<()> {
    let tick = Duration::from(daemon.setup.site.tick);
    let (mut arrivals, mut next_glance) = (daemon.inbox.changes(), Instant::now());
    let cycles_per_tick = tick.div_duration_f64(INTAKE).ceil() as u32;
    let mut cycles = interval(tick / cycles_per_tick);
    // After a stall, one late tick and no burst.
    cycles.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // The first tick waits for the sources, or every policy would begin by abstaining.
    let mut next_tick = Instant::now() + INTAKE;
    let intakes_per_record =
        (daemon.setup.site.gpus.len() / GPUS_PER_INTAKE).clamp(1, MAX_INTAKES_PER_RECORD);
    let mut intakes = 0;
    loop {
        tokio::select! {
            () = async { sleep_until(next_glance).await; _ = arrivals.changed().await }, if daemon.can_write => {
                let started = Instant::now();
                daemon.run_cycle(Cycle::Protect).await?;
                next_glance = Instant::now() + GLANCE_GAP.max(started.elapsed() * GLANCE_REST);
            }
            due = cycles.tick() => {
                let is_tick = due >= next_tick;
                if is_tick {
                    next_tick = due + tick - cycles.period() / 2;
                }
                intakes = if is_tick { 0 } else { (intakes + 1) % intakes_per_record };
                daemon.run_cycle(if is_tick { Cycle::Tick } else if intakes == 0 { Cycle::Record } else { Cycle::Protect }).await?;
                watchdog.feed();
            }
        }
    }
}
