//! An open data folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{Changes, Database};
use crate::error::{StoreError, failed};
use crate::frames::Frames;
use crate::layout::{
    AUDITED, CHECKPOINT, DATABASE, FORMAT_FILE, JOURNAL, SEGMENT_DIRS, read_format, write_format,
};
use crate::log::LogWriter;
use crate::open_block::SharedLogs;
use crate::segment_dir::{self, Segment, SegmentDir};

/// At startup, this many bytes of the newest files in each segment directory are verified. Older files are
/// verified when they are read, and by a backup.
const BYTES_CHECKED: u64 = 128 * 1024 * 1024;

/// An open data folder. Clones share it.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Open>);

pub(crate) struct Open {
    folder: PathBuf,
    pub database: Database,
    pub journal: Mutex<LogWriter>,
    pub catalog: Mutex<Option<Catalog>>,
    /// Held for as long as the store is open, and released by the system however the process ends.
    _lock: File,
}

/// Where the samples are. It is kept in memory, since listing `history/` takes longer than reading a signal.
#[derive(Clone)]
pub(crate) struct Catalog {
    /// The files of `history/` that hold samples, oldest first.
    pub files: Arc<[Segment]>,
    /// The block that is being written.
    pub open_block: Weak<SharedLogs>,
}

impl Store {
    /// Nothing is written until the database and `segment_dirs` have been checked.
    pub(crate) fn open_locked(folder: &Path, lock: File, segment_dirs: &[&str]) -> Result<Self, StoreError> {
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
            Database::try_out(folder, |copy| match copy.number(AUDITED)? {
                audited if audited > journal.count => Err(StoreError::damaged(
                    &folder.join(JOURNAL),
                    format!("it ends at entry {} of {audited}", journal.count),
                )),
                _ if journal.count > 0 && copy.get(AUDITED)?.is_none() => {
                    Err(StoreError::damaged(&folder.join(DATABASE), "it is empty, and the audit log is not"))
                }
                _ => Ok(()),
            })?;
        } else {
            write_format(folder)?;
        }
        let database = Database::open(folder)?;
        // An empty commit makes damage detectable even in a store that holds no data yet.
        database.commit(Default::default())?;
        let (journal, catalog) = (journal.into(), Mutex::default());
        Ok(Self(Arc::new(Open { folder: folder.into(), database, journal, catalog, _lock: lock })))
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// The store's total size on disk.
    pub fn bytes(&self) -> u64 {
        SEGMENT_DIRS
            .into_iter()
            .chain([DATABASE, CHECKPOINT])
            .map(|name| segment_dir::size_of(&self.folder().join(name)))
            .sum()
    }

    pub(crate) fn segment_dir(&self, name: &str) -> SegmentDir {
        SegmentDir(self.folder().join(name))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.0.database.get(key)?.map(|json| serde_json::from_slice(&json).map_err(failed)).transpose()
    }

    pub(crate) fn long_json<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T, StoreError> {
        self.0
            .database
            .long(key)?
            .map_or(Ok(T::default()), |json| serde_json::from_slice(&json).map_err(failed))
    }

    pub(crate) fn set_long_json(&self, key: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let mut changes = Changes::default();
        self.0.database.set_long(&mut changes, key, Some(&serde_json::to_vec(value).map_err(failed)?))?;
        self.0.database.commit(changes)
    }
}
