//! Append-only files of compressed, checksummed frames.
//!
//! A frame starts with three little-endian 32-bit words: the body's length, the CRC-32 of that length, and
//! the CRC-32 of the body. The zstd-compressed body follows. A crash can truncate the last frame, which does
//! not count as damage.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use zstd::bulk::{Compressor, Decompressor};

use crate::error::StoreError;

const HEADER_BYTES: usize = 12;
const MAX_BODY_BYTES: u64 = 2 << 30;
/// Higher levels save a few percent, for twice the work.
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    /// Making a context takes longer than a small frame does.
    static CONTEXTS: RefCell<(Compressor<'static>, Decompressor<'static>)> = RefCell::default();
}

pub(crate) fn compress(body: &[u8]) -> io::Result<Vec<u8>> {
    CONTEXTS.with_borrow_mut(|(compressor, _)| {
        compressor.set_compression_level(ZSTD_LEVEL)?;
        compressor.compress(body)
    })
}

pub(crate) fn expand(packed: &[u8]) -> io::Result<Vec<u8>> {
    let size =
        zstd::zstd_safe::get_frame_content_size(packed).ok().flatten().filter(|&size| size <= MAX_BODY_BYTES);
    let size = size.ok_or(ErrorKind::InvalidData)? as usize;
    CONTEXTS.with_borrow_mut(|(_, decompressor)| decompressor.decompress(packed, size))
}

/// The body of a frame that [`Frames::next_value`] reads.
pub(crate) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(io::Error::other)
}

/// Returns the number of bytes written.
pub(crate) fn append(file: &mut impl Write, body: &[u8]) -> io::Result<u64> {
    let packed = compress(body)?;
    let length = u32::try_from(packed.len()).map_err(io::Error::other)?.to_le_bytes();
    let head = [length, crc32fast::hash(&length).to_le_bytes(), crc32fast::hash(&packed).to_le_bytes()];
    file.write_all(&[head.as_flattened(), &packed].concat())?;
    Ok((HEADER_BYTES + packed.len()) as u64)
}

pub(crate) struct Frames {
    path: PathBuf,
    /// The unread part of the file, up to the length that the file had when it was opened.
    rest: io::Take<BufReader<File>>,
}

impl Frames {
    /// Returns `None` if the file is gone, as happens when retention has just deleted it.
    pub fn open(path: &Path) -> Result<Option<Self>, StoreError> {
        match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((length, file)) => {
                Ok(Some(Self { path: path.into(), rest: BufReader::new(file).take(length) }))
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(StoreError::damaged(path, cause)),
        }
    }

    /// Ignores what was appended after the file had this length. No frame may have been read yet.
    pub fn up_to(mut self, length: u64) -> Self {
        self.rest.set_limit(self.rest.limit().min(length));
        self
    }

    /// Passes over whole frames of this many bytes. Returns `false` if the file ends before they do.
    pub fn skip(&mut self, bytes: u64) -> Result<bool, StoreError> {
        let left = self.rest.limit().checked_sub(bytes);
        self.rest.set_limit(left.unwrap_or(0));
        if left.is_some() {
            self.rest.get_mut().seek_relative(bytes as i64).map_err(|cause| self.damage(cause))?;
        }
        Ok(left.is_some())
    }

    pub fn verify(path: &Path) -> Result<(), StoreError> {
        let Some(mut frames) = Self::open(path)? else { return Ok(()) };
        while frames.next_packed()?.is_some() {}
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        self.next_packed()?.map(|packed| expand(&packed).map_err(|cause| self.damage(cause))).transpose()
    }

    /// Reads the next frame and decodes it with postcard.
    pub fn next_value<T: DeserializeOwned>(&mut self) -> Result<Option<T>, StoreError> {
        self.next()?.map(|bytes| postcard::from_bytes(&bytes).map_err(|cause| self.damage(cause))).transpose()
    }

    /// Returns the last frame, without decompressing the others.
    pub fn last(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        let mut last = None;
        while let Some(packed) = self.next_packed()? {
            last = Some(packed);
        }
        last.map(|packed| expand(&packed).map_err(|cause| self.damage(cause))).transpose()
    }

    pub fn damage(&self, why: impl ToString) -> StoreError {
        StoreError::damaged(&self.path, why)
    }

    fn next_packed(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(head) = self.take(HEADER_BYTES as u64)? else { return Ok(None) };
        let word = |place: usize| u32::from_le_bytes(head.as_chunks().0[place]);
        if word(1) != crc32fast::hash(&head[..4]) {
            // After a power cut, a file may end in zeros that were never written.
            let rest = self.take(self.rest.limit())?.unwrap_or_default();
            let is_blank = head.iter().chain(&rest).all(|&byte| byte == 0);
            return if is_blank { Ok(None) } else { Err(self.damage("a length fails its checksum")) };
        }
        match self.take(word(0).into())? {
            Some(packed) if word(2) != crc32fast::hash(&packed) => {
                Err(self.damage("a record fails its checksum"))
            }
            packed => Ok(packed),
        }
    }

    fn take(&mut self, count: u64) -> Result<Option<Vec<u8>>, StoreError> {
        if count > self.rest.limit() {
            // What is left is a part of one frame, and must not be read as the start of another.
            self.rest.set_limit(0);
            return Ok(None);
        }
        let mut bytes = vec![0; count as usize];
        self.rest.read_exact(&mut bytes).map_err(|cause| self.damage(cause))?;
        Ok(Some(bytes))
    }
}
