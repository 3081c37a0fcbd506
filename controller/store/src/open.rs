//! Opens a data folder, after finishing any pending restore.

use std::path::Path;

use crate::error::StoreError;
use crate::layout::{FORMAT_FILE, SEGMENT_DIRS, lock, read_format};
use crate::restore::{self, is_restore_waiting};
use crate::spare_room;
use crate::store::Store;

impl Store {
    /// If [`restore::stage_restore`] has staged a backup, that backup replaces the existing store.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let opened = || {
            // The format is checked first, so that not even a lock file is created in a folder that must not
            // be changed.
            match read_format(folder) {
                Err(StoreError::Damaged { .. }) if is_restore_waiting(folder) => {}
                format => format?,
            }
            let lock = lock(folder)?;
            restore::swap(folder)?;
            let store = Self::open_locked(folder, lock, &SEGMENT_DIRS)?;
            restore::carry_over(&store).map(|()| store)
        };
        let opened = match opened() {
            Err(StoreError::Failed(_)) if spare_room::release_reserve(folder) => opened(),
            first_try => first_try.inspect(|_| spare_room::set_aside(folder)),
        };
        opened.map_err(|error| match error {
            StoreError::Failed(cause) => StoreError::Unopenable { folder: folder.into(), cause },
            other => other,
        })
    }

    /// Returns `None`, and creates nothing, if there is no data folder.
    pub fn open_existing(folder: &Path) -> Result<Option<Self>, StoreError> {
        folder.join(FORMAT_FILE).exists().then(|| Self::open(folder)).transpose()
    }
}
