//! What can go wrong with a data folder, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

/// The format that this release writes, and the oldest that it reads.
pub(crate) const FORMAT: u32 = 3;
pub(crate) const OLDEST_FORMAT: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the data folder {0} is in use by another unstrand; stop that one, or give this one its own with --data"
    )]
    Taken(PathBuf),
    #[error(
        "{place} has format {found}, and this unstrand reads only {OLDEST_FORMAT} to {FORMAT}; nothing was changed. Use the unstrand that wrote it, or a newer one"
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
    #[error(
        "{place} belongs to the site `{owner}`, and not to `{site}`; nothing was changed. Use another --data, or add --adopt if the site was renamed"
    )]
    OtherSite { place: PathBuf, owner: String, site: String },
    #[error("the store cannot be used: {0}; check the data folder's disk")]
    Failed(String),
}

impl StoreError {
    pub(crate) fn damaged(file: &Path, why: impl ToString) -> Self {
        Self::Damaged { file: file.into(), why: why.to_string() }
    }

    /// The cause of the error, without the advice on how to fix it.
    pub(crate) fn cause(self) -> String {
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

pub(crate) fn failed(cause: impl std::error::Error) -> StoreError {
    StoreError::Failed(cause.to_string())
}
