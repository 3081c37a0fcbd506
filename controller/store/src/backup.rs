//! A backup is one tar file. It holds `format`, then `state` with the whole database, then the files of each
//! segment directory, and finally an empty `end`.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use crate::error::{FORMAT, StoreError, failed};
use crate::frames::{self, Frames};
use crate::layout::{FORMAT_FILE, SEGMENT_DIRS};
use crate::store::Store;

pub(crate) const STATE: &str = "state";
pub(crate) const END: &str = "end";

impl Store {
    /// The store may be written to during the backup. The database is copied first, so that the audit log in
    /// the backup is never older than the database.
    pub fn back_up(&self, destination: impl Write) -> Result<(), StoreError> {
        let mut archive = tar::Builder::new(destination);
        let mut add = |name: &Path, bytes: u64, contents: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes);
            header.set_mode(0o600);
            archive.append_data(&mut header, name, contents.take(bytes))
        };
        let (format, mut state) = (format!("{FORMAT}\n"), Vec::new());
        frames::append(&mut state, &postcard::to_stdvec(&self.0.database.everything()?).map_err(failed)?)?;
        add(FORMAT_FILE.as_ref(), format.len() as u64, &mut format.as_bytes())?;
        add(STATE.as_ref(), state.len() as u64, &mut &state[..])?;
        for segment_dir in SEGMENT_DIRS {
            for segment in self.segment_dir(segment_dir).segments()? {
                Frames::verify(&segment.path)?;
                match File::open(&segment.path) {
                    Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                    file => {
                        // A block may have been sealed since it was listed, which changes its length.
                        let (name, mut file) =
                            (segment.path.strip_prefix(self.folder()).map_err(failed)?, file?);
                        add(name, file.metadata()?.len(), &mut file)?
                    }
                }
            }
        }
        add(END.as_ref(), 0, &mut std::io::empty())?;
        Ok(archive.into_inner()?.flush()?)
    }
}

/// Whether the file has the first and last entries of a backup. Only a restore checks the entries in between.
pub fn is_backup(path: &Path) -> bool {
    let names = || {
        let mut archive = tar::Archive::new(File::open(path).ok()?);
        let entries = archive.entries_with_seek().ok()?;
        entries.map(|entry| Some(entry.ok()?.path().ok()?.into_owned())).collect::<Option<Vec<_>>>()
    };
    names()
        .is_some_and(|names| matches!(&names[..], [first, .., last] if first == FORMAT_FILE && last == END))
}
