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

/// How often samples are ingested. They are also stored between ticks, so a crash loses little even when the
/// tick is long.
const INGEST_INTERVAL: Duration = Duration::from_secs(1);
/// Each record costs a derivation and a snapshot, so large sites record less often: the time between records
/// grows by one ingest interval for each this many GPUs.
const GPUS_PER_INGEST_INTERVAL: usize = 2000;
const MAX_INGESTS_PER_RECORD: usize = 5;
/// While the daemon can write, new samples trigger a protection cycle. This is the minimum pause between two.
const MIN_PROTECT_PAUSE: Duration = Duration::from_millis(20);
/// The pause also lasts at least this many times as long as the last protection cycle took.
const PROTECT_PAUSE_FACTOR: u32 = 9;
const GPUS_FOR_HUGE_PAGES: usize = 5_000;

pub async fn run(setup: Setup, options: &Run) -> Result<(), Failure> {
    let (mut stop, mut hangups) = (StopSignal::listen()?, listen_for_hangups()?);
    if setup.sources.live().next().is_none() {
        tracing::warn!("the site has no live source; `unstrand assess` reads its CSV files");
    }
    crate::allocator::use_huge_pages(setup.site.gpus.len() >= GPUS_FOR_HUGE_PAGES);
    let store = Store::open(&options.data)?;
    store.claim(&setup.site.name, options.adopt)?;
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

/// Waits until `restore` has staged a backup, and the site file and policies would allow a restart.
async fn restore_arrives(daemon: &Daemon, options: &Run) {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(INGEST_INTERVAL).await;
        let (data, site, policies) =
            (options.data.clone(), options.site.clone(), daemon.setup.policy_folder.clone());
        let check =
            move || is_restore_waiting(&data).then(|| Setup::open(&site, policies.as_deref()).map(drop));
        match tokio::task::spawn_blocking(check).await.ok().flatten() {
            Some(Ok(())) => return,
            Some(Err(errors)) if !std::mem::replace(&mut has_warned, true) => {
                tracing::error!("a restore waits until this is mended: {}", errors.one_line())
            }
            _ => {}
        }
    }
}

/// Restarts the daemon with `exec`, which guarantees that nothing still holds the old store open.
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

/// Waits for a SIGHUP at which the site file and policies are valid, and returns the prepared reload.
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

/// Triggers the control loop's cycles. It returns only if the control loop has stopped.
async fn drive(daemon: &Daemon, watchdog: &Watchdog) -> anyhow::Result<()> {
    let tick = Duration::from(daemon.setup.site.tick);
    let (mut arrivals, mut next_protect) = (daemon.inbox.changes(), Instant::now());
    let cycles_per_tick = tick.div_duration_f64(INGEST_INTERVAL).ceil() as u32;
    let mut cycles = interval(tick / cycles_per_tick);
    // After a stall, run one late cycle rather than a burst of them.
    cycles.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // The first tick waits for the sources, or every policy would begin by abstaining.
    let mut next_tick = Instant::now() + INGEST_INTERVAL;
    let ingests_per_record =
        (daemon.setup.site.gpus.len() / GPUS_PER_INGEST_INTERVAL).clamp(1, MAX_INGESTS_PER_RECORD);
    let mut ingests = 0;
    loop {
        tokio::select! {
            () = async {
                sleep_until(next_protect).await;
                _ = arrivals.changed().await
            }, if daemon.can_write => {
                let started = Instant::now();
                daemon.run_cycle(Cycle::Protect).await?;
                next_protect =
                    Instant::now() + MIN_PROTECT_PAUSE.max(started.elapsed() * PROTECT_PAUSE_FACTOR);
            }
            due = cycles.tick() => {
                let is_tick = due >= next_tick;
                if is_tick {
                    next_tick = due + tick - cycles.period() / 2;
                }
                ingests = if is_tick { 0 } else { (ingests + 1) % ingests_per_record };
                daemon.run_cycle(if is_tick {
                    Cycle::Tick
                } else if ingests == 0 {
                    Cycle::Record
                } else {
                    Cycle::Protect
                }).await?;
                watchdog.feed();
            }
        }
    }
}
