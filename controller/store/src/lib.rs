//! The controller's only I/O: a data folder. `docs/architecture.md` lists what is in it.

mod backup;
mod checkpoint;
mod database;
mod fill;
mod frames;
mod history;
mod job_records;
mod journal;
mod log;
mod packing;
mod recording;
pub mod replay;
mod restore;
mod saved_results;
mod segment_dir;
#[cfg(test)]
mod tests;
mod texts;
mod thinning;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use unstrand_controller::recording::HistoryPosition;

pub use self::backup::is_backup;
pub use self::checkpoint::{Checkpoint, Piece};
use self::database::Database;
pub(crate) use self::fill::LEAD_IN;
use self::frames::Frames;
pub use self::history::History;
pub(crate) use self::history::{Record, ReplayStart};
use self::log::LogWriter;
pub use self::recording::HistoryWriter;
pub use self::restore::{is_restore_waiting, stage_restore};
pub use self::saved_results::{Ended, MAX_ENDED, SavedResultsWriter};
use self::segment_dir::SegmentDir;
pub(crate) use self::thinning::Tier;

const FORMAT: u32 = 2;

const FORMAT_FILE: &str = "format";
const DATABASE: &str = "sled";
const COMMITS: &str = "commits";
const TRIAL: &str = "trial";
const CHECKPOINT: &str = "checkpoint";
const HISTORY: &str = "history";
const JOURNAL: &str = "journal";
const THINNED_BUILDING: &str = "thinned-building";
const THINNED_MACHINES: &str = "thinned-machines";
const ENDED_FINDINGS: &str = "ended-findings";
const ENDED_RECOMMENDATIONS: &str = "ended-recommendations";
const SEGMENT_DIRS: [&str; 6] =
    [JOURNAL, HISTORY, THINNED_BUILDING, THINNED_MACHINES, ENDED_FINDINGS, ENDED_RECOMMENDATIONS];

/// A start checks this much of the newest on each shelf. The rest is checked as it is read, and by a backup.
const BYTES_CHECKED: u64 = 128 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the data folder {0} is in use by another unstrand; stop that one, or give this one its own with --data"
    )]
    Taken(PathBuf),
    #[error(
        "{place} has format {found}, and this unstrand reads only {FORMAT}; nothing was changed. Use the unstrand that wrote it, or a newer one"
    )]
    OtherFormat { place: PathBuf, found: u64 },
    #[error(
        "the data folder {folder} cannot be opened: {cause}; check its permissions and free space, or use another --data"
    )]
    Unopenable { folder: PathBuf, cause: String },
    #[error(
        "{file} is damaged: {why}; nothing was changed. Bring back a backup with `unstrand restore`, or use another --data and renew any stop and holds"
    )]
    Damaged { file: PathBuf, why: String },
    #[error("the store cannot be used: {0}; check the data folder's disk")]
    Failed(String),
}

impl StoreError {
    fn damaged(file: &Path, why: impl ToString) -> Self {
        Self::Damaged { file: file.into(), why: why.to_string() }
    }

    /// Without the advice.
    fn cause(self) -> String {
        match self {
            Self::Failed(cause) | Self::Unopenable { cause, .. } | Self::Damaged { why: cause, .. } => cause,
            other => other.to_string(),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        failed(error)
    }
}

fn failed(cause: impl std::error::Error) -> StoreError {
    StoreError::Failed(cause.to_string())
}

/// An open data folder. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<Open>);

struct Open {
    folder: PathBuf,
    database: Database,
    journal: Mutex<LogWriter>,
    /// Held for as long as the store is open, and released by the system however the process ends.
    _lock: File,
}

impl Store {
    /// A backup that [`stage_restore`] has left takes the place of what is there.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let opened = || {
            // Not even the lock is made in a folder that is not ours to change.
            match read_format(folder) {
                Err(StoreError::Damaged { .. }) if is_restore_waiting(folder) => {}
                format => format?,
            }
            let lock = lock(folder)?;
            restore::swap(folder)?;
            let store = Self::open_locked(folder, lock, &SEGMENT_DIRS)?;
            restore::carry_over(&store).map(|()| store)
        };
        opened().map_err(|error| match error {
            StoreError::Failed(cause) => StoreError::Unopenable { folder: folder.into(), cause },
            other => other,
        })
    }

    /// Nothing is written before the database and these `shelves` have been checked.
    fn open_locked(folder: &Path, lock: File, segment_dirs: &[&str]) -> Result<Self, StoreError> {
        read_format(folder)?;
        for &segment_dir in segment_dirs {
            let mut checked = 0;
            for segment in
                SegmentDir(folder.join(segment_dir)).segments()?.iter().rev().take_while(|segment| {
                    checked += segment.bytes;
                    checked - segment.bytes < BYTES_CHECKED
                })
            {
                Frames::verify(&segment.path).map_err(|error| match error {
                    StoreError::Damaged { file, why } if segment_dir != JOURNAL => StoreError::Damaged {
                        file,
                        why: format!("{why} (deleting it loses only the past that it holds)"),
                    },
                    other => other,
                })?;
            }
        }
        let journal = LogWriter::open(SegmentDir(folder.join(JOURNAL)))?;
        if folder.join(FORMAT_FILE).exists() {
            Database::try_out(folder, |copy| match copy.number(journal::AUDITED)? {
                audited if audited > journal.count => Err(StoreError::damaged(
                    &folder.join(JOURNAL),
                    format!("it ends at entry {} of {audited}", journal.count),
                )),
                _ if journal.count > 0 && copy.get(journal::AUDITED)?.is_none() => {
                    Err(StoreError::damaged(&folder.join(DATABASE), "it is empty, and the audit log is not"))
                }
                _ => Ok(()),
            })?;
        } else {
            let mut draft = Draft::of(folder.join(FORMAT_FILE))?;
            writeln!(draft.file, "{FORMAT}")?;
            draft.replace_original()?;
        }
        let database = Database::open(folder)?;
        // So that even a store which has been told nothing shows damage.
        database.commit(Default::default())?;
        Ok(Self(Arc::new(Open { folder: folder.into(), database, journal: journal.into(), _lock: lock })))
    }

    /// `None` where there is no data folder. None is made.
    pub fn open_existing(folder: &Path) -> Result<Option<Self>, StoreError> {
        folder.join(FORMAT_FILE).exists().then(|| Self::open(folder)).transpose()
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// All that it takes on the disk.
    pub fn bytes(&self) -> u64 {
        SEGMENT_DIRS
            .into_iter()
            .chain([DATABASE, CHECKPOINT])
            .map(|name| segment_dir::size_of(&self.folder().join(name)))
            .sum()
    }

    fn segment_dir(&self, name: &str) -> SegmentDir {
        SegmentDir(self.folder().join(name))
    }

    fn json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.0.database.get(key)?.map(|json| serde_json::from_slice(&json).map_err(failed)).transpose()
    }
}

fn lock(folder: &Path) -> Result<File, StoreError> {
    std::fs::create_dir_all(folder)?;
    let lock = File::options().create(true).truncate(false).write(true).open(folder.join("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(std::fs::TryLockError::WouldBlock) => Err(StoreError::Taken(folder.into())),
        Err(std::fs::TryLockError::Error(cause)) => Err(cause.into()),
    }
}

/// A folder with nothing of ours in it passes too.
fn read_format(folder: &Path) -> Result<(), StoreError> {
    let file = folder.join(FORMAT_FILE);
    match std::fs::read(&file) {
        Ok(text) => check_format(&text, &file, folder),
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause.into()),
        Err(_) if [DATABASE, COMMITS].iter().any(|name| folder.join(name).exists()) => {
            Err(StoreError::damaged(&file, "it is missing"))
        }
        Err(_) => Ok(()),
    }
}

fn check_format(text: &[u8], file: &Path, place: &Path) -> Result<(), StoreError> {
    match serde_json::from_slice(text) {
        Ok(found) if found == u64::from(FORMAT) => Ok(()),
        Ok(found) => Err(StoreError::OtherFormat { place: place.into(), found }),
        Err(_) => Err(StoreError::damaged(file, "it holds no format's number")),
    }
}

/// The next version of a file, so that a crash leaves one of the two whole.
struct Draft {
    file: File,
    original: PathBuf,
}

impl Draft {
    fn of(original: PathBuf) -> io::Result<Self> {
        Ok(Self { file: File::create(original.with_extension("new"))?, original })
    }

    fn replace_original(self) -> io::Result<()> {
        self.file.sync_data()?;
        std::fs::rename(self.original.with_extension("new"), self.original)
    }
}
