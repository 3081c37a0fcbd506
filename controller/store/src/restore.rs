//! Replaces a store with a backup, by a series of renames that can be resumed after a crash at any point.
//!
//! The backup is unpacked and checked in a separate folder, which is then renamed to `restored/`. The next
//! process to open the store moves the existing store to `replacing/` and moves the backup into its place.
//! Once the orders have been carried over, the old store is renamed to `replaced-N/`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use unstrand_model::journal::{Actor, AuditEntry, AuditEvent, Batch, DispatcherState, Stop};
use unstrand_model::site::Retention;
use unstrand_model::time::Time;
use unstrand_model::units::Bytes;

use crate::backup::{END, STATE};
use crate::database::{Changes, Database, Entry, await_release};
use crate::error::StoreError;
use crate::frames::Frames;
use crate::layout::{
    CHECKPOINT, COMMITS, DATABASE, FORMAT_FILE, JOURNAL, SEGMENT_DIRS, SITE_FILE, SPARE_ORDERS, check_format,
    lock, read_format,
};
use crate::owner::owner_in_file;
use crate::segment_dir::Segment;
use crate::store::Store;

const UNPACKING: &str = "unpacking";
const RESTORED: &str = "restored";
const RESTORING: &str = "restoring";
const REPLACING: &str = "replacing";

/// Stages a backup for the next time the store is opened. The folder may be in use. An incomplete or damaged
/// backup changes nothing, and neither does another site's unless it is to be adopted.
pub fn stage_restore(backup: &Path, folder: &Path, adopts: bool) -> Result<(), StoreError> {
    if let Err(newer @ StoreError::OtherFormat { .. }) = read_format(folder) {
        return Err(newer);
    }
    let draft = folder.join(UNPACKING);
    drop(lock(&draft)?);
    std::fs::remove_dir_all(&draft)?;
    let only_one = lock(&draft)?;
    let staged = unpack(backup, &draft).and_then(|()| {
        if let Some(site) = owner_in_file(folder) {
            let claimed = Store::open_locked(&draft, only_one.try_clone()?, &[])?.claim(&site, adopts);
            await_release(&draft.join(DATABASE));
            claimed.map_err(|error| match error {
                StoreError::OtherSite { owner, site, .. } => {
                    StoreError::OtherSite { place: backup.into(), owner, site }
                }
                other => other,
            })?;
        }
        _ = std::fs::remove_dir_all(folder.join(RESTORED));
        Ok(std::fs::rename(&draft, folder.join(RESTORED))?)
    });
    _ = std::fs::remove_dir_all(&draft);
    staged
}

pub fn is_restore_waiting(folder: &Path) -> bool {
    [RESTORED, RESTORING, REPLACING].iter().any(|name| folder.join(name).exists())
}

fn unpack(backup: &Path, draft: &Path) -> Result<(), StoreError> {
    let damaged = |why: &dyn ToString| {
        StoreError::damaged(backup, unstrand_model::problem::printable(&why.to_string()))
    };
    let mut archive = tar::Archive::new(BufReader::new(File::open(backup).map_err(|cause| damaged(&cause))?));
    for (place, entry) in archive.entries().map_err(|cause| damaged(&cause))?.enumerate() {
        let mut entry = entry.map_err(|_| damaged(&"it is no backup of unstrand, or not a whole one"))?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (path, is_file) = (draft.join(&name), entry.header().entry_type().is_file());
        let is_segment = name.split_once('/').is_some_and(|(segment_dir, file)| {
            SEGMENT_DIRS.contains(&segment_dir)
                && !file.contains('/')
                && Segment::named(file.into(), 0).is_some()
        });
        match (place, &*name) {
            (0, FORMAT_FILE) => {
                let mut text = Vec::new();
                entry.take(100).read_to_end(&mut text)?;
                check_format(&text, backup, backup)?;
                std::fs::write(path, text)?;
            }
            (1, STATE) | (2.., _) if is_file && (name == STATE || is_segment) => {
                std::fs::create_dir_all(path.parent().unwrap_or(draft))?;
                let mut file = File::create_new(&path)?;
                std::io::copy(&mut entry, &mut file).and_then(|_| file.sync_data())?;
                Frames::verify(&path)
                    .map_err(|error| damaged(&format!("in its {name}, {}", error.cause())))?;
            }
            (2.., END) => return build_database(draft).map_err(|error| damaged(&error.cause())),
            _ => return Err(damaged(&"it is no backup of unstrand")),
        }
    }
    Err(damaged(&"it is cut short"))
}

fn build_database(draft: &Path) -> Result<(), StoreError> {
    let (state, mut changes) = (draft.join(STATE), Changes::default());
    let entries =
        Frames::open(&state)?.map(|mut frames| frames.next_value::<Vec<Entry>>()).transpose()?.flatten();
    let entries = entries.ok_or_else(|| StoreError::damaged(&state, "it is cut short"))?;
    entries.iter().for_each(|(key, value)| changes.set(key, value));
    Database::open(draft)?.commit(changes)?;
    await_release(&draft.join(DATABASE));
    Ok(std::fs::remove_file(state)?)
}

/// The folder's lock must be held.
pub(crate) fn swap(folder: &Path) -> Result<(), StoreError> {
    let [restored, restoring, replacing] = [RESTORED, RESTORING, REPLACING].map(|name| folder.join(name));
    let move_up = || move_store(&restoring, folder).and_then(|()| std::fs::remove_dir_all(&restoring));
    if restoring.exists() {
        move_up()?;
    }
    if restored.exists() {
        // After an interrupted restore, the orders to carry over are still those in `replacing`.
        let is_repeated = [folder, &replacing].iter().all(|store| store.join(FORMAT_FILE).exists());
        move_store(folder, &if is_repeated { free_name(folder) } else { replacing })?;
        std::fs::rename(restored, &restoring)?;
        move_up()?;
    }
    Ok(())
}

fn free_name(folder: &Path) -> PathBuf {
    let mut names = (1..).map(|number: u64| folder.join(format!("replaced-{number}")));
    names.find(|name| !name.exists()).unwrap_or_default()
}

fn move_store(from: &Path, to: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(to)?;
    let names =
        SEGMENT_DIRS.into_iter().chain([DATABASE, COMMITS, CHECKPOINT, SPARE_ORDERS, SITE_FILE, FORMAT_FILE]);
    names
        .filter(|name| from.join(name).exists())
        .try_for_each(|name| std::fs::rename(from.join(name), to.join(name)))
}

/// A backup is out of date, so the restrictions and point records of the replaced store are kept. If those
/// are lost, the controller is put under a stop.
pub(crate) fn carry_over(store: &Store) -> Result<(), StoreError> {
    let replacing = store.folder().join(REPLACING);
    if !replacing.exists() {
        return Ok(());
    }
    let had_store = std::fs::read_dir(&replacing)?.next().is_some();
    let read = || {
        let old = Store::open_locked(&replacing, lock(&replacing)?, &[JOURNAL])?;
        Ok::<_, StoreError>((old.dispatcher_state()?, old.weights()?))
    };
    let old = had_store.then(read);
    let is_unreadable = matches!(old, Some(Err(_)));
    let (since, weights) = old.and_then(Result::ok).unwrap_or_default();
    let (DispatcherState { mut orders, points }, now) =
        (store.dispatcher_state()?, Time::from(jiff::Timestamp::now()));
    let mut entries = vec![AuditEntry::new(
        now,
        AuditEvent::Loaded,
        Actor::Restore,
        vec!["site".into()],
        "the store was restored from a backup",
    )];
    // A backup is taken while its daemon acts. Only the replaced store tells how that daemon ended.
    orders.is_acting = since.orders.is_acting;
    orders.keep_restrictions_of(since.orders);
    if (is_unreadable || (since.points.is_empty() && !points.is_empty())) && orders.stopped.is_none() {
        orders.stopped = Some(Stop::automatic(now, Actor::Restore));
        let why = "what was ordered since the backup is not known; renew any holds, and resume";
        entries.push(AuditEntry::new(now, AuditEvent::Stopped, Actor::Restore, vec!["site".into()], why));
    }
    if !weights.is_empty() {
        store.save_weights(&weights)?;
    }
    let batch =
        Batch { number: 0, entries, points: since.points.into_iter().collect(), orders: Some(orders) };
    store.journal(&batch, Retention { max_size: Bytes(f64::MAX), ..Retention::default() })?;

    await_release(&replacing.join(DATABASE));
    Ok(if had_store {
        std::fs::rename(replacing, free_name(store.folder()))
    } else {
        std::fs::remove_dir(replacing)
    }?)
}
