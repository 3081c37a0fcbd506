//! The key-value database, for data that is updated in place. This is the only module that uses sled.
//!
//! sled treats corruption as the end of its log and silently drops everything after it. To detect that,
//! commits are counted both in the database and in a file beside it, and a copy of the database is opened and
//! checked first.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::error::StoreError;
use crate::frames;
use crate::layout::{COMMITS, DATABASE, TRIAL};

/// sled would otherwise take 1 GiB.
const CACHE_BYTES: u64 = 4 * 1024 * 1024;
/// A sled page holds sixteen values, and sled leaks disk space if pages are very large.
const CHUNK_BYTES: usize = 4 * 1024;
const MAX_RELEASE_TIME: Duration = Duration::from_secs(10);
const COMMIT_COUNT: &str = "commits";

pub(crate) type Entry = (Vec<u8>, Vec<u8>);

pub(crate) struct Database {
    /// `None` after a failed write. sled then refuses every later one, so it is opened again at its next use.
    db: Mutex<Option<sled::Db>>,
    folder: PathBuf,
    /// The number of commits. The lock is held while writing.
    commits: Mutex<u64>,
}

/// A batch of changes that is committed atomically.
#[derive(Default)]
pub(crate) struct Changes(sled::Batch);

impl Changes {
    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.0.insert(key.as_ref(), value.as_ref());
    }

    pub fn remove(&mut self, key: impl AsRef<[u8]>) {
        self.0.remove(key.as_ref());
    }
}

impl Database {
    /// Copies the database, reads the whole copy and runs `check` on it. If the copy cannot be made, for
    /// example for lack of disk space, no damage is reported.
    pub fn try_out(folder: &Path, check: impl Fn(&Self) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let (original, trial) = (folder.join(DATABASE), folder.join(TRIAL));
        let expected = match std::fs::read_to_string(folder.join(COMMITS)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Some(0),
            text => text.ok().and_then(|text| {
                text.trim_matches('\0').trim().parse().ok().or(text.is_empty().then_some(0))
            }),
        };
        let expected: u64 =
            expected.ok_or_else(|| StoreError::damaged(&folder.join(COMMITS), "it holds no number"))?;
        let read = || {
            let copy = Self::open(&trial).map_err(|error| StoreError::damaged(&original, error.cause()))?;
            copy.db()?
                .iter()
                .try_for_each(|entry| entry.map(drop))
                .map_err(|cause| StoreError::damaged(&original, cause))?;
            match copy.number(COMMIT_COUNT)? {
                found if found < expected => {
                    Err(StoreError::damaged(&original, format!("it holds {found} of its {expected} commits")))
                }
                _ => check(&copy),
            }
        };
        await_release(&original);
        _ = std::fs::remove_dir_all(&trial);
        let verdict = match copy_folder(&original, &trial.join(DATABASE)) {
            // Some damage makes sled panic.
            Ok(()) => std::panic::catch_unwind(std::panic::AssertUnwindSafe(read))
                .unwrap_or_else(|_| Err(StoreError::damaged(&original, "it cannot be read"))),
            Err(cause) => {
                tracing::warn!(
                    "{} is not checked for damage, as it cannot be copied: {cause}",
                    original.display()
                );
                Ok(())
            }
        };
        await_release(&trial.join(DATABASE));
        _ = std::fs::remove_dir_all(&trial);
        verdict
    }

    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let mut database = Self { db: Mutex::new(None), folder: folder.into(), commits: Mutex::new(0) };
        database.commits = database.number(COMMIT_COUNT)?.into();
        Ok(database)
    }

    fn db(&self) -> Result<sled::Db, StoreError> {
        let mut open = self.db.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(db) = &*open {
            return Ok(db.clone());
        }
        await_release(&self.folder.join(DATABASE));
        let config = sled::Config::new().path(self.folder.join(DATABASE)).cache_capacity(CACHE_BYTES);
        Ok(open.insert(config.open().map_err(crate::error::failed)?).clone())
    }

    /// Returns once the changes are on disk.
    pub fn commit(&self, mut changes: Changes) -> Result<(), StoreError> {
        let mut commits = self.commits.lock().unwrap_or_else(PoisonError::into_inner);
        *commits += 1;
        changes.set(COMMIT_COUNT, commits.to_string());
        let db = self.db()?;
        if let Err(cause) = db.apply_batch(changes.0).and_then(|()| db.flush()) {
            *self.db.lock().unwrap_or_else(PoisonError::into_inner) = None;
            return Err(crate::error::failed(cause));
        }
        sync_blobs(&self.folder.join(DATABASE).join("blobs"))?;
        // On Linux, sled's own flush leaves the file's size and the disk's cache unsynced.
        File::open(self.folder.join(DATABASE).join("db"))?.sync_data()?;
        let count =
            File::options().create(true).truncate(false).write(true).open(self.folder.join(COMMITS))?;
        Ok(count.write_all_at(format!("{commits:020}\n").as_bytes(), 0)?)
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.db()?.get(key).map_err(crate::error::failed)?.map(|value| value.to_vec()))
    }

    /// Returns 0 if the key does not exist.
    pub fn number(&self, key: &str) -> Result<u64, StoreError> {
        self.get(key)?.map_or(Ok(0), |digits| serde_json::from_slice(&digits).map_err(crate::error::failed))
    }

    fn starting_with(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        let entries = self
            .db()?
            .scan_prefix(prefix)
            .map(|entry| entry.map(|(key, value)| (key.to_vec(), value.to_vec())));
        entries.collect::<Result<_, _>>().map_err(crate::error::failed)
    }

    /// A consistent snapshot of all entries.
    pub fn everything(&self) -> Result<Vec<Entry>, StoreError> {
        let _no_writes = self.commits.lock().unwrap_or_else(PoisonError::into_inner);
        self.starting_with("")
    }

    /// Compresses a long value and splits it over keys made of `prefix` and a chunk number. `None` deletes
    /// the value.
    pub fn set_long(
        &self,
        changes: &mut Changes,
        prefix: &str,
        value: Option<&[u8]>,
    ) -> Result<(), StoreError> {
        self.starting_with(prefix)?.into_iter().for_each(|(key, _)| changes.remove(key));
        let packed = value.map(frames::compress).transpose()?.unwrap_or_default();
        packed
            .chunks(CHUNK_BYTES)
            .enumerate()
            .for_each(|(count, chunk)| changes.set(format!("{prefix}{count:08}"), chunk));
        Ok(())
    }

    pub fn long(&self, prefix: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let chunks: Vec<_> = self.starting_with(prefix)?.into_iter().map(|(_, chunk)| chunk).collect();
        Ok((!chunks.is_empty()).then(|| frames::expand(&chunks.concat())).transpose()?)
    }
}

/// sled writes each large item to a file of its own, which it never syncs. It may delete an old one at any time.
fn sync_blobs(folder: &Path) -> io::Result<()> {
    let blobs: Vec<_> = std::fs::read_dir(folder)?.collect::<Result<_, _>>()?;
    for blob in &blobs {
        match File::open(blob.path()) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            file => file?.sync_data()?,
        }
    }
    if blobs.is_empty() { Ok(()) } else { File::open(folder)?.sync_all() }
}

/// If `from` does not exist, the copy is an empty folder.
fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to)? } else { _ = std::fs::copy(from, to)? }
    }
    Ok(())
}

/// sled's own threads keep its file locked for a moment after the last handle has been dropped.
pub(crate) fn await_release(database: &Path) {
    let is_locked = || {
        File::open(database.join("db"))
            .is_ok_and(|file| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    };
    let deadline = Instant::now() + MAX_RELEASE_TIME;
    while is_locked() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}
