//! The kinds of file in `history/`, and what a file of records holds.
//!
//! The samples are in blocks. Each block is followed by the files of its records, which hold the rest that a
//! replay needs: the order in which the samples came, the jobs and the events. Such a file is a [`FileHeader`]
//! and a [`BlockPlace`] in one frame, followed by [`StoredRecord`]s. All are encoded with postcard, so the order
//! of their fields is part of the format. In format 2 there were no blocks, and each record held its samples.

use std::sync::{PoisonError, Weak};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use unstrand_model::time::Time;

use crate::error::{StoreError, failed};
use crate::frames::Frames;
use crate::job_records::StoredJobs;
use crate::layout::HISTORY;
use crate::legend::Legend;
use crate::open_block::SharedLogs;
use crate::segment_dir::Segment;
use crate::store::{Catalog, Store};

/// How a replay may treat the start of a file of records.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entry {
    /// It can begin here.
    Start,
    /// It must begin again here, because the daemon started or earlier records were lost.
    Break,
    /// It can only continue through this file.
    Continuation,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FileKind {
    Block { has_derived: bool },
    Records(Entry),
    Format2(Entry),
}

const EXTENSIONS: [(FileKind, &str); 8] = [
    (FileKind::Block { has_derived: true }, "signals"),
    (FileKind::Block { has_derived: false }, "samples"),
    (FileKind::Records(Entry::Start), "start"),
    (FileKind::Records(Entry::Break), "restart"),
    (FileKind::Records(Entry::Continuation), "continued"),
    (FileKind::Format2(Entry::Start), "entrance"),
    (FileKind::Format2(Entry::Break), "break"),
    (FileKind::Format2(Entry::Continuation), "sequel"),
];

impl FileKind {
    pub fn of(segment: &Segment) -> Option<Self> {
        EXTENSIONS.iter().find(|(_, extension)| *extension == segment.mark).map(|&(kind, _)| kind)
    }

    pub fn extension(self) -> &'static str {
        EXTENSIONS.iter().find(|(kind, _)| *kind == self).map_or("", |(_, extension)| extension)
    }
}

/// Returns `None` for a file that holds no records.
pub(crate) fn entry_of(segment: &Segment) -> Option<Entry> {
    match FileKind::of(segment)? {
        FileKind::Records(entry) | FileKind::Format2(entry) => Some(entry),
        FileKind::Block { .. } => None,
    }
}

pub(crate) fn holds_samples(segment: &Segment) -> bool {
    matches!(FileKind::of(segment), Some(FileKind::Block { .. } | FileKind::Format2(_)))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FileHeader {
    pub legend: Legend,
    /// An encoded `ReplayHeader`. It is empty where a replay can only continue.
    pub replay_header: ByteBuf,
}

/// Where the samples of a file's records begin.
#[derive(Serialize, Deserialize)]
pub(crate) struct BlockPlace {
    /// The number of the block's file.
    pub block: u64,
    /// By entity number, how many of the block's samples belong to earlier files.
    pub counts: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRecord<S> {
    pub now: i64,
    pub samples: S,
    pub jobs: StoredJobs,
    /// A list of `RecordedEvent`s.
    pub events: ByteBuf,
}

/// The time of the last record in a file of records.
pub(crate) fn last_time(segment: &Segment) -> Result<Option<Time>, StoreError> {
    let Some(mut frames) = Frames::open(&segment.path)? else { return Ok(None) };
    frames.next()?;
    frames.last()?.map(|bytes| Ok(Time(postcard::from_bytes(&bytes).map_err(failed)?))).transpose()
}

impl Store {
    /// The files of records, oldest first.
    pub(crate) fn record_files(&self) -> Result<Vec<Segment>, StoreError> {
        let all = self.segment_dir(HISTORY).segments()?;
        Ok(all.into_iter().filter(|segment| entry_of(segment).is_some()).collect())
    }

    pub(crate) fn catalog(&self) -> Result<Catalog, StoreError> {
        let known = self.0.catalog.lock().unwrap_or_else(PoisonError::into_inner).clone();
        known.map_or_else(|| self.update_catalog(None), Ok)
    }

    /// Lists the files again. `open_block` is given when a block has been begun.
    pub(crate) fn update_catalog(&self, open_block: Option<Weak<SharedLogs>>) -> Result<Catalog, StoreError> {
        let mut catalog = self.0.catalog.lock().unwrap_or_else(PoisonError::into_inner);
        let open_block = open_block.or(catalog.take().map(|old| old.open_block)).unwrap_or_default();
        let files = self.segment_dir(HISTORY).segments()?.into_iter().filter(holds_samples).collect();
        Ok(catalog.insert(Catalog { files, open_block }).clone())
    }
}
