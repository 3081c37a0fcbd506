//! `unstrand backup` and `unstrand restore`.

use std::io::BufWriter;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use serde_json::json;
use unstrand_model::problem::FileError;
use unstrand_store::{Store, StoreError, is_backup, is_restore_waiting, stage_restore};

use super::client;
use crate::cli::operate::{Backup, Restore};
use crate::failure::Failure;
use crate::output::Output;

/// How long `restore` waits for a running daemon to write its safe values and restart.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);

pub fn backup(Backup { file, data, daemon }: &Backup, output: Output) -> Result<(), Failure> {
    if file.exists() && !is_backup(file) {
        return Err(
            FileError::new(file, None, "is there already, and is no backup; give another name").into()
        );
    }
    let unwritable = || format!("cannot write {}", file.display());
    let folder = file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
    match data {
        Some(data) => open_stopped(data)?.back_up(BufWriter::new(&mut draft))?,
        None => client::download(daemon, "backup", &mut draft)?,
    }
    if !is_backup(draft.path()) {
        return Err(anyhow!("the backup is not whole; see the daemon's log").into());
    }
    let bytes = draft
        .as_file()
        .sync_all()
        .and_then(|()| draft.persist(file)?.metadata())
        .with_context(unwritable)?
        .len();
    Ok(output.result(&json!({ "file": file.to_string_lossy(), "bytes": bytes }), || {
        format!("Wrote {}, {}.", file.display(), indicatif::HumanBytes(bytes))
    })?)
}

/// Opens the store of a stopped daemon. The errors suit commands that could query a running daemon instead.
pub(super) fn open_stopped(data: &Path) -> Result<Store, Failure> {
    match Store::open_existing(data) {
        Err(StoreError::Taken(_)) => {
            Err(anyhow!("a daemon is using {}; leave out --data to ask it instead", data.display()).into())
        }
        opened => Ok(opened?.ok_or_else(|| no_history(data))?),
    }
}

pub(super) fn no_history(data: &Path) -> FileError {
    FileError::new(data, None, "holds no history; give the folder that `unstrand run` had as --data")
}

pub fn restore(Restore { file, data, adopt }: &Restore, output: Output) -> Result<(), Failure> {
    stage_restore(file, data, *adopt).map_err(|error| match error {
        StoreError::Damaged { why, .. } => {
            FileError::new(file, None, format!("cannot be restored: {why}; nothing was changed")).into()
        }
        other => Failure::from(other),
    })?;
    let is_running = match Store::open(data) {
        Err(StoreError::Taken(_)) => true,
        opened => opened.map(|_| false)?,
    };
    let deadline = Instant::now() + RESTART_TIMEOUT;
    while is_restore_waiting(data) {
        if Instant::now() > deadline {
            return Err(
                anyhow!("the daemon has not taken the backup yet; see its log. Its next start will").into()
            );
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(output.result(&json!({ "data": data.to_string_lossy(), "daemon_restarted": is_running }), || {
        let daemon = if is_running { ", and the daemon is starting on it" } else { "" };
        format!(
            "Restored {} to {}{daemon}. Once it runs, `unstrand status` shows any stop or hold.",
            file.display(),
            data.display()
        )
    })?)
}
