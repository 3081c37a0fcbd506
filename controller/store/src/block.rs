//! A block is a file with up to half an hour of samples. It has one log of encoded samples for each entity, and
//! another for that entity's derived signals.
//!
//! While a block is written, each frame after its [`BlockHeader`] holds what one record added to the logs. Then
//! it is sealed: a table of the whole logs by name takes the file's place, by a rename. Both forms can be read,
//! so a crash at any point loses nothing that was written. The order of fields is part of the format.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use smol_str::SmolStr;
use unstrand_model::time::Time;

use crate::error::StoreError;
use crate::frames::{self, Frames};
use crate::layout::Draft;
use crate::legend::SignalNames;
use crate::name_table::{self, Directory};
use crate::sample_coding::SampleDecoder;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BlockHeader {
    pub signals: SignalNames,
    /// The times of its first record and its last.
    pub start: Time,
    pub end: Time,
}

/// The first frame. Only a sealed block has a directory.
type Front = (BlockHeader, Option<Directory>);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LogName {
    pub entity: SmolStr,
    pub is_derived: bool,
}

/// What one record added to the logs, which are numbered in the order of their first sample.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Addition {
    pub now: i64,
    pub new_logs: Vec<LogName>,
    /// For each log that grew: its number less the previous one's, and how many samples and bytes it gained.
    pub grown: Vec<(i32, u32, u32)>,
    /// The bytes, one log after the other. The first of each replaces that log's last, which was not full.
    pub bytes: ByteBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Log<B = ByteBuf> {
    pub is_derived: bool,
    pub count: u32,
    pub bytes: B,
}

impl Log {
    pub fn decoder(self, header: &BlockHeader) -> SampleDecoder {
        SampleDecoder::new(header.start, self.count, self.bytes.into_vec())
    }

    fn borrowed(&self) -> Log<&Bytes> {
        Log { is_derived: self.is_derived, count: self.count, bytes: Bytes::new(&self.bytes) }
    }
}

pub(crate) fn unsealed_front(header: &BlockHeader) -> std::io::Result<Vec<u8>> {
    frames::encode(&(header, None::<Directory>))
}

/// Replaces the block at `path` with its sealed form. The logs take about `bytes`.
pub(crate) fn seal<'a>(
    (path, draft): (&Path, &Path),
    header: &BlockHeader,
    logs: impl Iterator<Item = (&'a str, Log<&'a Bytes>)>,
    bytes: usize,
) -> std::io::Result<()> {
    let (directory, table) = name_table::encode(logs, bytes, |log| log)?;
    let mut draft = Draft::at(draft.into(), path.into())?;
    frames::append(&mut draft.file, &frames::encode(&(header, Some(directory)))?)?;
    draft.file.write_all(&table)?;
    draft.replace_original()
}

pub(crate) struct BlockReader {
    frames: Frames,
    header: BlockHeader,
    directory: Option<Directory>,
}

impl BlockReader {
    /// Returns `None` if the file is gone, or holds nothing yet.
    pub fn open(path: &Path) -> Result<Option<Self>, StoreError> {
        let Some(mut frames) = Frames::open(path)? else { return Ok(None) };
        Ok(frames.next_value::<Front>()?.map(|(header, directory)| Self { frames, header, directory }))
    }

    /// Seals a block that a crash or a failed write left unsealed.
    pub fn ensure_sealed(path: &Path, draft: &Path) -> Result<(), StoreError> {
        let Some(block) = Self::open(path)?.filter(|block| block.directory.is_none()) else { return Ok(()) };
        let (header, logs) = block.all()?;
        let bytes = logs.iter().map(|(_, log)| log.bytes.len()).sum();
        Ok(seal((path, draft), &header, logs.iter().map(|(name, log)| (&**name, log.borrowed())), bytes)?)
    }

    pub fn find(mut self, name: &LogName) -> Result<(BlockHeader, Option<Log>), StoreError> {
        let logs = match &self.directory {
            Some(directory) => directory.find(&mut self.frames, &name.entity)?.unwrap_or_default(),
            None => {
                let all = self.add_up()?.into_iter();
                all.filter(|(entity, _)| *entity == name.entity).map(|(_, log)| log).collect()
            }
        };
        Ok((self.header, logs.into_iter().find(|log| log.is_derived == name.is_derived)))
    }

    pub fn all(mut self) -> Result<(BlockHeader, Vec<(SmolStr, Log)>), StoreError> {
        let logs = match &self.directory {
            Some(directory) => directory.all(&mut self.frames)?.unwrap_or_default(),
            None => self.add_up()?,
        };
        Ok((self.header, logs))
    }

    fn add_up(&mut self) -> Result<Vec<(SmolStr, Log)>, StoreError> {
        let mut logs = Vec::new();
        while let Some(addition) = self.frames.next_value::<Addition>()? {
            self.header.end = Time(addition.now);
            addition.apply(&mut logs).ok_or_else(|| self.frames.damage("a record makes no sense"))?;
        }
        Ok(logs)
    }
}

impl Addition {
    /// Returns `None` if it is malformed.
    fn apply(self, logs: &mut Vec<(SmolStr, Log)>) -> Option<()> {
        let empty =
            |LogName { entity, is_derived }| (entity, Log { is_derived, count: 0, bytes: ByteBuf::new() });
        logs.extend(self.new_logs.into_iter().map(empty));
        let (mut number, mut rest) = (0_usize, &self.bytes[..]);
        for (step, samples, length) in self.grown {
            number = number.checked_add_signed(step as isize)?;
            let ((_, log), bytes) = (logs.get_mut(number)?, rest.split_off(..length as usize)?);
            log.count = log.count.checked_add(samples)?;
            log.bytes.pop();
            if log.bytes.len() + bytes.len() > log.bytes.capacity() {
                // There is a log for each entity, so doubling would waste much memory.
                let room = bytes.len() + log.bytes.len() / 4;
                log.bytes.reserve_exact(room);
            }
            log.bytes.extend_from_slice(bytes);
        }
        Some(())
    }
}
