//! Opens a data folder, after finishing any restore that waits in it.

use std::path::Path;

use crate::error::StoreError;
use crate::layout::{FORMAT_FILE, SEGMENT_DIRS, lock, read_format};
use crate::restore::{self, is_restore_waiting};
use crate::store::Store;

impl Store {
    /// A backup that [`restore::stage_restore`] has left takes the place of what is there.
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

    /// `None` where there is no data folder. None is made.
    pub fn open_existing(folder: &Path) -> Result<Option<Self>, StoreError> {
        folder.join(FORMAT_FILE).exists().then(|| Self::open(folder)).transpose()
    }
}
