//! Notices edits in the policy folder, by reading it at each pulse.

use std::path::PathBuf;

use unstrand_controller::policy::PolicyFile;
use unstrand_controller::problem::FileError;

pub(super) struct PolicyWatch {
    folder: PathBuf,
    loaded: Vec<PolicyFile>,
    last_seen: Result<Vec<PolicyFile>, FileError>,
}

impl PolicyWatch {
    pub fn new(folder: PathBuf, loaded: Vec<PolicyFile>) -> Self {
        Self { folder, last_seen: Ok(loaded.clone()), loaded }
    }

    /// The files, once they have changed and then held still, since an editor saves in several steps.
    pub fn changed(&mut self) -> Option<&[PolicyFile]> {
        let seen = PolicyFile::read_folder(&self.folder);
        if seen != self.last_seen {
            if let Err(error) = &seen {
                tracing::error!("{error} (the loaded policies still run)");
            }
            self.last_seen = seen;
            return None;
        }
        self.loaded = seen.ok().filter(|files| *files != self.loaded)?;
        Some(&self.loaded)
    }
}
