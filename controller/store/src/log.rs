//! Numbered entries on a shelf. Each frame is a JSON list of them.

use std::fs::File;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use unstrand_model::time::Time;

use crate::error::{StoreError, failed};
use crate::frames::Frames;
use crate::segment_dir::{Growing, Segment, SegmentDir};

/// A file is read whole to get at its newest entries.
const FILE_BYTES: u64 = 64 * 1024;
const ENTRIES_PER_FRAME: usize = 2000;

pub(crate) struct LogWriter {
    segment_dir: SegmentDir,
    growing: Option<Growing>,
    /// How many entries there have ever been.
    pub count: u64,
}

impl LogWriter {
    /// Writes nothing yet.
    pub fn open(segment_dir: SegmentDir) -> Result<Self, StoreError> {
        let count = match segment_dir.segments()?.last() {
            Some(last) => last.count.saturating_add(entries::<IgnoredAny>(last)?.len() as u64),
            None => 0,
        };
        Ok(Self { segment_dir, growing: None, count })
    }

    /// Returns once they are on the disk. Old ones go where all take more than `bytes`, or are not among the `latest`.
    pub fn append(&mut self, entries: &[impl Serialize], bytes: u64, latest: u64) -> Result<(), StoreError> {
        let mut chunks = entries.chunks(ENTRIES_PER_FRAME).peekable();
        while let Some(chunk) = chunks.next() {
            let json = serde_json::to_vec(chunk).map_err(failed)?;
            let growing = match self.growing.take() {
                Some(mut growing) => growing.append(&json).map(|()| growing)?,
                None => {
                    self.segment_dir
                        .prune(bytes.saturating_sub(2 * FILE_BYTES), self.count.saturating_sub(latest))?;
                    let growing = self.segment_dir.begin(Time(0), self.count, "log", &json)?;
                    File::open(&self.segment_dir.0)?.sync_all()?;
                    growing
                }
            };
            let has_room = growing.bytes < FILE_BYTES;
            if !has_room || chunks.peek().is_none() {
                growing.sync()?;
            }
            (self.growing, self.count) = (has_room.then_some(growing), self.count + chunk.len() as u64);
        }
        Ok(())
    }
}

/// The latest `count` that are wanted and numbered below `before`, newest first. Numbers start at 1.
pub(crate) fn latest<T: DeserializeOwned>(
    segment_dir: &SegmentDir,
    mut before: u64,
    count: usize,
    is_wanted: impl Fn(&T) -> bool,
) -> Result<Vec<(u64, T)>, StoreError> {
    let mut found = Vec::new();
    for segment in segment_dir.segments()?.iter().rev() {
        let first = segment.count.saturating_add(1);
        if found.len() < count && first < before {
            // A write that failed may have left entries whose numbers the next file has taken.
            let numbered: Vec<_> = (first..before).zip(entries(segment)?).collect();
            found.extend(numbered.into_iter().rev().filter(|(_, entry)| is_wanted(entry)));
            before = first;
        }
    }
    found.truncate(count);
    Ok(found)
}

fn entries<T: DeserializeOwned>(segment: &Segment) -> Result<Vec<T>, StoreError> {
    let (Some(mut frames), mut entries) = (Frames::open(&segment.path)?, Vec::new()) else {
        return Ok(Vec::new());
    };
    while let Some(json) = frames.next()? {
        entries.extend(serde_json::from_slice::<Vec<T>>(&json).map_err(|cause| frames.damage(cause))?);
    }
    Ok(entries)
}
