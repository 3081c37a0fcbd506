//! The controller's only I/O, and the only module that knows sled.
//!
//! A data folder holds `format`, a text file with the format's version, and `sled/`, the database.

mod cues;
mod fill;
mod history;
mod job_records;
mod journal;
mod memory;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use self::cues::Entrance;
pub use self::fill::Fill;
pub(crate) use self::fill::LEAD_IN;
pub use self::history::{Bookmark, History, HistoryWriter};
pub use self::memory::{Ended, MOST_ENDED, Memory, MemoryWriter, StoredProposal};
use crate::site::Site;

const FORMAT: u32 = 1;
/// sled would otherwise take 1 GiB, and history is read back only at a restart.
const CACHE_BYTES: u64 = 16 * 1024 * 1024;
const LONGEST_RELEASE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the data folder {0} is in use by another unstrand; stop that one, or give this one its own with --data"
    )]
    Taken(PathBuf),
    #[error(
        "the data folder {folder} has format `{found}`, and this unstrand reads only {FORMAT}; upgrade it, or use another --data"
    )]
    OtherFormat { folder: PathBuf, found: String },
    #[error(
        "the data folder {folder} cannot be opened: {cause}; check its permissions and free space, or use another --data"
    )]
    Unopenable { folder: PathBuf, cause: String },
    #[error("the store cannot be used: {0}; check the data folder's disk")]
    Failed(String),
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// An open data folder. Clones share it.
#[derive(Clone)]
pub struct Store {
    db: sled::Db,
    /// Held for as long as the store is open, and released by the system however the process ends.
    _lock: Arc<std::fs::File>,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let unopenable = |cause: &dyn std::error::Error| StoreError::Unopenable {
            folder: folder.into(),
            cause: cause.to_string(),
        };
        std::fs::create_dir_all(folder).map_err(|cause| unopenable(&cause))?;
        let lock = std::fs::File::create(folder.join("lock")).map_err(|cause| unopenable(&cause))?;
        lock.try_lock().map_err(|error| match error {
            std::fs::TryLockError::WouldBlock => StoreError::Taken(folder.into()),
            std::fs::TryLockError::Error(cause) => unopenable(&cause),
        })?;

        // The version is outside the database, since merely opening that writes to it.
        let (format, draft) = (folder.join("format"), folder.join("format.new"));
        match std::fs::read_to_string(&format) {
            Ok(found) if found.trim() == FORMAT.to_string() => {}
            Ok(found) => {
                return Err(StoreError::OtherFormat {
                    folder: folder.into(),
                    found: found.trim().chars().take(20).collect(),
                });
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                std::fs::write(&draft, format!("{FORMAT}\n"))
                    .and_then(|()| std::fs::rename(&draft, &format))
                    .map_err(|cause| unopenable(&cause))?
            }
            Err(cause) => return Err(unopenable(&cause)),
        }
        await_release(&folder.join("sled/db"));
        let db = sled::Config::new()
            .path(folder.join("sled"))
            .cache_capacity(CACHE_BYTES)
            .open()
            .map_err(|cause| unopenable(&cause))?;
        Ok(Self { db, _lock: Arc::new(lock) })
    }

    /// `None` where there is no data folder. None is made.
    pub fn open_existing(folder: &Path) -> Result<Option<Self>, StoreError> {
        folder.join("format").exists().then(|| Self::open(folder)).transpose()
    }

    pub fn history(&self, site: Arc<Site>) -> Result<History, StoreError> {
        History::open(&self.db, site)
    }

    /// Hands everything written so far to the operating system, where it survives the process.
    pub fn flush(&self) -> Result<(), StoreError> {
        Ok(self.db.flush().map(drop)?)
    }
}

/// sled's own threads keep its file locked for a moment after the last handle has been dropped.
fn await_release(database: &Path) {
    let is_locked = || {
        std::fs::File::open(database)
            .is_ok_and(|file| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    };
    let deadline = Instant::now() + LONGEST_RELEASE;
    while is_locked() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn failed(cause: impl std::error::Error) -> StoreError {
    StoreError::Failed(cause.to_string())
}
