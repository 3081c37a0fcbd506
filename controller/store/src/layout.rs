//! The files of a data folder, its lock and its format number. `docs/store.md` says what each holds.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::error::{FORMAT, OLDEST_FORMAT, StoreError};

pub(crate) const FORMAT_FILE: &str = "format";
pub(crate) const DATABASE: &str = "sled";
pub(crate) const COMMITS: &str = "commits";
pub(crate) const SPARE_ORDERS: &str = "spare-orders";
pub(crate) const RESERVE: &str = "reserve";
pub(crate) const SITE_FILE: &str = "site";
pub(crate) const TRIAL: &str = "trial";
pub(crate) const CHECKPOINT: &str = "checkpoint";
pub(crate) const BLOCK_DRAFT: &str = "block.new";
pub(crate) const HISTORY: &str = "history";
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const THINNED_BUILDING: &str = "thinned-building";
pub(crate) const THINNED_MACHINES: &str = "thinned-machines";
pub(crate) const ENDED_FINDINGS: &str = "ended-findings";
pub(crate) const ENDED_RECOMMENDATIONS: &str = "ended-recommendations";
pub(crate) const LEDGER: &str = "ledger";
pub(crate) const SEGMENT_DIRS: [&str; 7] =
    [JOURNAL, HISTORY, THINNED_BUILDING, THINNED_MACHINES, ENDED_FINDINGS, ENDED_RECOMMENDATIONS, LEDGER];

/// The database key for a lower bound on the number of audit log entries. It reveals a lost audit log file.
pub(crate) const AUDITED: &str = "audited";

pub(crate) fn lock(folder: &Path) -> Result<File, StoreError> {
    std::fs::create_dir_all(folder)?;
    let lock = File::options().create(true).truncate(false).write(true).open(folder.join("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(std::fs::TryLockError::WouldBlock) => Err(StoreError::Taken(folder.into())),
        Err(std::fs::TryLockError::Error(cause)) => Err(cause.into()),
    }
}

/// Checks the folder's format number. A folder that holds no store yet also passes.
pub(crate) fn read_format(folder: &Path) -> Result<(), StoreError> {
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

/// Marks the folder as being of this release's format, which older releases then refuse.
pub(crate) fn write_format(folder: &Path) -> io::Result<()> {
    let mut draft = Draft::of(folder.join(FORMAT_FILE))?;
    writeln!(draft.file, "{FORMAT}")?;
    draft.replace_original()
}

pub(crate) fn check_format(text: &[u8], file: &Path, place: &Path) -> Result<(), StoreError> {
    match serde_json::from_slice(text) {
        Ok(found) if (OLDEST_FORMAT.into()..=FORMAT.into()).contains(&found) => Ok(()),
        Ok(found) => Err(StoreError::OtherFormat { place: place.into(), found }),
        Err(_) => Err(StoreError::damaged(file, "it holds no format's number")),
    }
}

/// A temporary file that replaces the original by a rename, so that a crash leaves one of the two intact.
pub(crate) struct Draft {
    pub file: File,
    path: PathBuf,
    original: PathBuf,
}

impl Draft {
    pub(crate) fn of(original: PathBuf) -> io::Result<Self> {
        Self::at(original.with_extension("new"), original)
    }

    pub(crate) fn at(path: PathBuf, original: PathBuf) -> io::Result<Self> {
        Ok(Self { file: File::create(&path)?, path, original })
    }

    pub(crate) fn replace_original(self) -> io::Result<()> {
        self.file.sync_data()?;
        std::fs::rename(&self.path, &self.original)
    }
}

impl Drop for Draft {
    /// An unfinished draft must not keep its room on a full disk.
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}
