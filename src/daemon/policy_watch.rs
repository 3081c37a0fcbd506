//! Notices edits in the policy folder. It reads on a thread of its own, since that disk may be slow.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use unstrand_controller::policy::PolicyFile;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The thread ends when this is dropped.
pub(super) struct PolicyWatch(Arc<Mutex<Option<Vec<PolicyFile>>>>);

impl PolicyWatch {
    pub fn start(folder: PathBuf, mut loaded: Vec<PolicyFile>) -> std::io::Result<Self> {
        let watch = Self(Arc::default());
        let (pending, mut last_seen) = (Arc::downgrade(&watch.0), Ok(loaded.clone()));
        let poll = move || {
            while let Some(pending) = pending.upgrade() {
                match crate::policies::read_folder(&folder) {
                    seen if seen != last_seen => {
                        if let Err(error) = &seen {
                            tracing::error!("{error} (the loaded policies still run)");
                        }
                        last_seen = seen;
                    }
                    Ok(files) if files != loaded => {
                        loaded.clone_from(&files);
                        *pending.lock().unwrap_or_else(PoisonError::into_inner) = Some(files);
                    }
                    _ => {}
                }
                drop(pending);
                std::thread::sleep(POLL_INTERVAL);
            }
        };
        std::thread::Builder::new().name("policies".into()).spawn(poll).map(|_| watch)
    }

    /// The new files, once they have changed and then stayed the same for one poll. The wait is needed
    /// because editors save in several steps.
    pub fn changed(&self) -> Option<Vec<PolicyFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
