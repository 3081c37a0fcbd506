//! Notices to whatever supervises the process: systemd, or a container's probe.

use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::Context;
use sd_notify::NotifyState;

/// Also starts the watchdog again after [`restarting`].
pub fn ready() {
    let timeout_micros = sd_notify::watchdog_enabled().unwrap_or_default().as_micros();
    notify(&[NotifyState::Ready, NotifyState::WatchdogUsec(timeout_micros.try_into().unwrap_or(u32::MAX))]);
}

/// [`ready`] must follow, whether or not the reload succeeds.
pub fn reloading() {
    notify(&[NotifyState::Reloading]);
}

/// Stops the watchdog, since a start may replay history for minutes.
pub fn restarting() {
    notify(&[NotifyState::Reloading, NotifyState::WatchdogUsec(0)]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(states: &[NotifyState]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {cause}");
    }
}

/// Tells the supervisor that a control loop is still running. It does so from its own thread, so that a
/// blocked supervisor delays no write.
pub struct Watchdog(SyncSender<()>);

impl Watchdog {
    pub fn start(alive_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let (feeder, feeds) = sync_channel(1);
        let pass_on = move || {
            let mut has_warned = false;
            for () in feeds {
                notify(&[NotifyState::Watchdog]);
                if let Some(path) = &alive_file
                    && let Err(cause) = std::fs::write(path, "\n")
                    && !std::mem::replace(&mut has_warned, true)
                {
                    tracing::warn!("cannot write {}: {cause}; check --alive-file", path.display());
                }
            }
        };
        std::thread::Builder::new()
            .name("watchdog".into())
            .spawn(pass_on)
            .context("cannot start the watchdog")?;
        Ok(Self(feeder))
    }

    pub fn feed(&self) {
        _ = self.0.try_send(());
    }
}
