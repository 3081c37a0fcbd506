//! A log of numbered entries in a segment directory. Each frame is a JSON list of entries.

use std::fs::File;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use unstrand_model::time::Time;

use crate::error::{StoreError, failed};
use crate::frames::Frames;
use crate::segment_dir::{Segment, SegmentDir, SegmentWriter};

/// Files are kept small, because a whole file must be read to get its newest entries.
const FILE_BYTES: u64 = 64 * 1024;
const ENTRIES_PER_FRAME: usize = 2000;

pub(crate) struct LogWriter {
    segment_dir: SegmentDir,
    writer: Option<SegmentWriter>,
    /// The number of entries ever written, including those since deleted.
    pub count: u64,
}

impl LogWriter {
    /// Opens the log without writing anything.
    pub fn open(segment_dir: SegmentDir) -> Result<Self, StoreError> {
        let count = match segment_dir.segments()?.last() {
            Some(last) => last.count.saturating_add(entries::<IgnoredAny>(last)?.len() as u64),
            None => 0,
        };
        Ok(Self { segment_dir, writer: None, count })
    }

    /// Returns once the entries are on disk. Old files are deleted if the log takes more than `bytes`, or if
    /// they hold none of the newest `latest` entries.
    pub fn append(&mut self, entries: &[impl Serialize], bytes: u64, latest: u64) -> Result<(), StoreError> {
        let mut chunks = entries.chunks(ENTRIES_PER_FRAME).peekable();
        while let Some(chunk) = chunks.next() {
            let json = serde_json::to_vec(chunk).map_err(failed)?;
            let writer = match self.writer.take() {
                Some(mut writer) => writer.append(&json).map(|()| writer)?,
                None => {
                    self.segment_dir
                        .prune(bytes.saturating_sub(2 * FILE_BYTES), self.count.saturating_sub(latest))?;
                    let writer = self.segment_dir.begin(Time(0), self.count, "log", &json)?;
                    File::open(&self.segment_dir.0)?.sync_all()?;
                    writer
                }
            };
            let has_room = writer.bytes < FILE_BYTES;
            if !has_room || chunks.peek().is_none() {
                writer.sync()?;
            }
            (self.writer, self.count) = (has_room.then_some(writer), self.count + chunk.len() as u64);
        }
        Ok(())
    }
}

/// The latest `count` entries that pass `is_wanted` and are numbered below `before`, newest first. Numbers
/// start at 1.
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
            // A failed write may have left entries whose numbers the next file has reused.
            let numbered: Vec<_> = (first..before).zip(entries(segment)?).collect();
            found.extend(numbered.into_iter().rev().filter(|(_, entry)| is_wanted(entry)));
            before = first;
        }
    }
    found.truncate(count);
    Ok(found)
}

/// The entries of the newest files, back to the first file that begins with an entry that `is_too_old`. Oldest first.
pub(crate) fn back_to<T: DeserializeOwned>(
    segment_dir: &SegmentDir,
    is_too_old: impl Fn(&T) -> bool,
) -> Result<Vec<T>, StoreError> {
    let mut files = Vec::<Vec<T>>::new();
    for segment in segment_dir.segments()?.iter().rev() {
        if files.last().and_then(|newer| newer.first()).is_some_and(&is_too_old) {
            break;
        }
        files.push(entries(segment)?);
    }
    Ok(files.into_iter().rev().flatten().collect())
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
