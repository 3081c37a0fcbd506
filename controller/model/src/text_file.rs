//! Reads users' text files, up to a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::problem::FileError;

pub const MIB: u64 = 1024 * 1024;

/// Opens a reader that decodes the file. The file is read as UTF-8 unless a byte-order mark says UTF-16.
pub fn open(path: &Path, limit: u64) -> Result<impl Read + use<>, FileError> {
    let file = File::open(path).map_err(|cause| unreadable(path, &cause))?;
    if file.metadata().map_err(|cause| unreadable(path, &cause))?.len() > limit {
        return Err(too_large(path, limit));
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true).build(file))
}

pub fn read(path: &Path, limit: u64) -> Result<String, FileError> {
    // A pipe or a device has no size to check beforehand.
    let mut bytes = Vec::new();
    open(path, limit)?.take(limit + 1).read_to_end(&mut bytes).map_err(|cause| unreadable(path, &cause))?;
    String::from_utf8(bytes)
        .ok()
        .filter(|text| text.len() as u64 <= limit)
        .ok_or_else(|| too_large(path, limit))
}

fn unreadable(path: &Path, cause: &io::Error) -> FileError {
    FileError::new(path, None, format!("cannot be read: {cause}; check the path and its permissions"))
}

fn too_large(path: &Path, limit: u64) -> FileError {
    FileError::new(path, None, format!("is larger than the limit of {} MiB; split it", limit / MIB))
}
