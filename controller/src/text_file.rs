//! Reads users' text files, up to a limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::problem::FileError;

pub const MIB: u64 = 1024 * 1024;

/// The file's text, which is UTF-8 unless a byte-order mark says UTF-16.
pub fn read(path: &Path, limit: u64) -> Result<String, FileError> {
    let unreadable = |cause| {
        FileError::new(path, None, format!("cannot be read: {cause}; check the path and its permissions"))
    };
    let too_large =
        || FileError::new(path, None, format!("is larger than the limit of {} MiB; split it", limit / MIB));

    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > limit {
        return Err(too_large());
    }
    // A pipe or a device has no size to check beforehand.
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > limit {
        return Err(too_large());
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
