//! A table in a file of frames, in which the entries of one name are found by reading one small frame.
//!
//! The CRC-32 of a name, modulo the number of frames, chooses its frame. Each frame is a list of names and
//! entries, in postcard. The [`Directory`] is stored before them.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::error::StoreError;
use crate::frames::{self, Frames};

/// Smaller frames compress worse and make the directory longer. Larger ones take longer to read.
const FRAME_BYTES: usize = 12 * 1024;

/// The length of each frame.
#[derive(Serialize, Deserialize)]
pub(crate) struct Directory(Vec<u32>);

fn frame_of(name: &str, frames: usize) -> usize {
    crc32fast::hash(name.as_bytes()) as usize % frames.max(1)
}

/// Returns the table's directory and its frames. `bytes` is about how much the entries take, and `entry` makes
/// one when its frame is written.
pub(crate) fn encode<'a, T, E: Serialize>(
    items: impl Iterator<Item = (&'a str, T)>,
    bytes: usize,
    entry: impl Fn(T) -> E,
) -> io::Result<(Directory, Vec<u8>)> {
    let count = bytes / FRAME_BYTES + 1;
    let mut by_frame = Vec::from_iter((0..count).map(|_| Vec::new()));
    items.for_each(|(name, item)| by_frame[frame_of(name, count)].push((name, item)));
    let (mut lengths, mut written) = (Vec::with_capacity(count), Vec::with_capacity(bytes + bytes / 8));
    for items in by_frame {
        let entries: Vec<_> = items.into_iter().map(|(name, item)| (name, entry(item))).collect();
        lengths.push(frames::append(&mut written, &frames::encode(&entries)?)? as u32);
    }
    Ok((Directory(lengths), written))
}

/// Each of these reads from the table's start to its end, and returns `None` if the file is cut short.
impl Directory {
    pub fn find<E: DeserializeOwned>(
        &self,
        frames: &mut Frames,
        name: &str,
    ) -> Result<Option<Vec<E>>, StoreError> {
        let bytes = |lengths: &[u32]| lengths.iter().map(|&length| u64::from(length)).sum();
        let (before, [_, after @ ..]) = self.0.split_at(frame_of(name, self.0.len())) else {
            return Err(frames.damage("a table has no frames"));
        };
        frames.skip(bytes(before))?;
        let Some(entries) = frames.next_value::<Vec<(SmolStr, E)>>()? else { return Ok(None) };
        let found = entries.into_iter().filter(|(its, _)| its == name).map(|(_, entry)| entry);
        Ok(frames.skip(bytes(after))?.then(|| found.collect()))
    }

    pub fn all<E: DeserializeOwned>(
        &self,
        frames: &mut Frames,
    ) -> Result<Option<Vec<(SmolStr, E)>>, StoreError> {
        let mut all = Vec::new();
        for _ in &self.0 {
            let Some(entries) = frames.next_value::<Vec<_>>()? else { return Ok(None) };
            all.extend(entries);
        }
        Ok(Some(all))
    }

    pub fn skip(&self, frames: &mut Frames) -> Result<bool, StoreError> {
        frames.skip(self.0.iter().map(|&length| u64::from(length)).sum())
    }
}
