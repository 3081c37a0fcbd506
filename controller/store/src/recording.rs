//! Writes history, and keeps the data folder within its budget.

use std::path::PathBuf;
use std::sync::Arc;

use unstrand_controller::recording::{HistoryPosition, Recording, ReplayHeader};
use unstrand_model::message::Inputs;
use unstrand_model::time::{Span, Time};

use crate::block::BlockReader;
use crate::error::{FORMAT, StoreError};
use crate::frames;
use crate::history::History;
use crate::history_files::{BlockPlace, Entry, FileHeader, FileKind, StoredRecord, holds_samples, last_time};
use crate::job_records::StoredJobs;
use crate::layout::{BLOCK_DRAFT, CHECKPOINT, DATABASE, FORMAT_FILE, HISTORY, SEGMENT_DIRS, write_format};
use crate::legend::{Legend, Numbering};
use crate::open_block::OpenBlock;
use crate::segment_dir::{self, SegmentWriter};
use crate::thinned::Tier;
use crate::thinning::Thinner;

/// A longer gap between two records is downtime or a clock step. Only this much of it counts towards the age
/// of history.
const MAX_COUNTED_GAP: Span = Span::minutes(5);
/// Limits a file of records in time, because a replay must read one from its start. The daemon's replay
/// headers start new files more often than this.
const MAX_FILE_SPAN: Span = Span::minutes(6);
/// A longer block has fewer files for a query to open, but more to decode before the period begins.
const MAX_BLOCK_SPAN: Span = Span::minutes(30);
/// Limits the memory that the open block takes. A smaller block compresses worse, since each log starts afresh.
const MAX_BLOCK_BYTES: usize = 32 << 20;
/// The most that one block may take with its records, of `max_size` and of `keep`. Blocks are deleted whole.
const MAX_BLOCK_SHARE: f64 = 1.0 / 32.0;
/// The least share of `max_size` that history gets, however large the rest of the folder is.
const MIN_HISTORY_SHARE: f64 = 0.25;

pub struct HistoryWriter {
    history: History,
    numbering: Numbering,
    open: Option<OpenFiles>,
    /// The blocks that may not be sealed yet. `None` until the folder has been looked through.
    unsealed: Option<Vec<PathBuf>>,
    /// The total time ever recorded, in milliseconds.
    recorded: u64,
    last_time: Option<Time>,
    thinners: [Thinner; 2],
}

struct OpenFiles {
    block: OpenBlock,
    has_derived: bool,
    /// What the block's earlier files of records take.
    record_bytes: u64,
    /// What the block may take with them.
    max_bytes: u64,
    file: RecordFile,
}

struct RecordFile {
    segment: SegmentWriter,
    began: Time,
    records: u64,
}

impl History {
    /// There must be only one writer at a time.
    pub fn writer(&self) -> Result<HistoryWriter, StoreError> {
        let recorded = match self.store.record_files()?.last() {
            Some(last) => {
                last.count.saturating_add(last_time(last)?.map_or(0, |time| time.0.abs_diff(last.time.0)))
            }
            None => 0,
        };
        Ok(HistoryWriter {
            history: self.clone(),
            numbering: Numbering::new(&self.site),
            open: None,
            unsealed: None,
            recorded,
            last_time: None,
            thinners: Tier::ALL.map(|tier| Thinner::new(tier, self)),
        })
    }
}

impl HistoryWriter {
    pub fn append(&mut self, inputs: &Inputs, now: Time) -> Result<(), StoreError> {
        self.append_with(inputs, &Recording::default(), now)
    }

    pub fn append_with(
        &mut self,
        inputs: &Inputs,
        recording: &Recording,
        now: Time,
    ) -> Result<(), StoreError> {
        let gap = self.last_time.replace(now).map_or(Span::ZERO, |last| now - last);
        self.recorded += gap.clamp(Span::ZERO, MAX_COUNTED_GAP).0.unsigned_abs();
        let (header, derived) = (recording.replay_header.as_ref(), recording.derived.as_ref());
        // The files are put back in `self.open` only after the whole record has been written.
        let mut open = match self.open.take() {
            Some(mut open)
                if gap >= Span::ZERO
                    && open.has_derived == derived.is_some()
                    && self.has_room(&open, now) =>
            {
                if header.is_some() || now - open.file.began >= MAX_FILE_SPAN {
                    open.record_bytes += open.file.segment.bytes;
                    open.file = self.begin_file(&open.block, header, now)?;
                }
                open
            }
            full => {
                // A block that cannot be sealed can still be read, and is tried again with the next.
                full.into_iter().for_each(|open| _ = self.seal(open.block));
                self.begin_block(header, derived.is_some(), now)?
            }
        };
        let record = StoredRecord {
            now: now.0,
            samples: open.block.append(&inputs.samples, derived, now)?,
            jobs: StoredJobs::encode(inputs, |entity| self.numbering.of(entity) as u32),
            events: frames::encode(&recording.events)?.into(),
        };
        open.file.segment.append(&frames::encode(&record)?)?;
        open.file.records += 1;
        self.open = Some(open);

        self.history.store.keep_texts(&recording.texts)?;
        self.thinners.iter_mut().try_for_each(|thinner| thinner.add(&inputs.samples, derived, now))
    }

    /// The position after the latest record, or `None` if that record was not written.
    pub(crate) fn place(&self) -> Option<(&History, HistoryPosition)> {
        let file = &self.open.as_ref()?.file;
        Some((&self.history, HistoryPosition(file.segment.number, file.records)))
    }

    /// Writes the unfinished steps of the thinned history, and seals the open block.
    pub fn finish(mut self) -> Result<(), StoreError> {
        let Some(now) = self.last_time else { return Ok(()) };
        self.thinners.iter_mut().try_for_each(|thinner| thinner.close(now))?;
        self.open.take().map_or(Ok(()), |open| self.seal(open.block))
    }

    fn has_room(&self, open: &OpenFiles, now: Time) -> bool {
        let (retention, block) = (self.history.site.history, &open.block);
        let longest =
            Span((retention.keep.0 as f64 * MAX_BLOCK_SHARE) as i64).clamp(MAX_FILE_SPAN, MAX_BLOCK_SPAN);
        let on_disk = block.file.bytes + open.record_bytes + open.file.segment.bytes;
        now - block.start < longest && block.bytes < MAX_BLOCK_BYTES && on_disk < open.max_bytes
    }

    fn seal(&mut self, block: OpenBlock) -> Result<(), StoreError> {
        let path = block.file.path.clone();
        block.seal(&self.history.store.folder().join(BLOCK_DRAFT))?;
        self.unsealed.iter_mut().for_each(|paths| paths.retain(|each| *each != path));
        Ok(())
    }

    fn begin_block(
        &mut self,
        header: Option<&ReplayHeader>,
        has_derived: bool,
        now: Time,
    ) -> Result<OpenFiles, StoreError> {
        self.prune()?;
        let (store, folder) = (&self.history.store, self.history.store.folder());
        let mut unsealed = match self.unsealed.take() {
            Some(known) => known,
            None => {
                // An older release must refuse the folder before the folder has a file that it would misread.
                if std::fs::read(folder.join(FORMAT_FILE))? != format!("{FORMAT}\n").as_bytes() {
                    write_format(folder)?;
                }
                let files = store.segment_dir(HISTORY).segments()?.into_iter();
                files
                    .filter(|file| matches!(FileKind::of(file), Some(FileKind::Block { .. })))
                    .map(|file| file.path)
                    .collect()
            }
        };
        let name = (start_of(header, now), self.recorded, FileKind::Block { has_derived }.extension());
        let block = OpenBlock::begin(&store.segment_dir(HISTORY), name, &self.history.site, now)?;
        let draft = folder.join(BLOCK_DRAFT);
        // Damage is reported by whatever reads the block. Anything else, such as a full disk, may pass.
        unsealed
            .retain(|path| matches!(BlockReader::ensure_sealed(path, &draft), Err(StoreError::Failed(_))));
        unsealed.push(block.file.path.clone());
        self.unsealed = Some(unsealed);
        store.update_catalog(Some(Arc::downgrade(&block.shared)))?;
        let file = self.begin_file(&block, header, now)?;
        // However small the budget, the names that start each file must leave room for samples.
        let least = 2 * (block.file.bytes + file.segment.bytes);
        let max_bytes = least.max((self.history.site.history.max_size.0 * MAX_BLOCK_SHARE) as u64);
        Ok(OpenFiles { block, has_derived, record_bytes: 0, max_bytes, file })
    }

    fn begin_file(
        &self,
        block: &OpenBlock,
        header: Option<&ReplayHeader>,
        now: Time,
    ) -> Result<RecordFile, StoreError> {
        let entry = header
            .map_or(Entry::Continuation, |header| if header.is_break { Entry::Break } else { Entry::Start });
        let replay_header = header.map(frames::encode).transpose()?.unwrap_or_default().into();
        let first = frames::encode(&(
            FileHeader { legend: Legend::of(&self.history.site), replay_header },
            BlockPlace { block: block.file.number, counts: block.counts() },
        ))?;
        let (folder, extension) =
            (self.history.store.segment_dir(HISTORY), FileKind::Records(entry).extension());
        let segment = folder.begin(start_of(header, now), self.recorded, extension, &first)?;
        Ok(RecordFile { segment, began: now, records: 0 })
    }

    /// History may use what the rest of the folder leaves of the budget, minus room for the next block in both of
    /// its forms, and for a new checkpoint.
    fn prune(&self) -> Result<(), StoreError> {
        let (store, retention) = (&self.history.store, self.history.site.history);
        let others = SEGMENT_DIRS
            .into_iter()
            .filter(|&name| name != HISTORY)
            .chain([DATABASE, CHECKPOINT, CHECKPOINT]);
        let taken: u64 = others.map(|name| segment_dir::size_of(&store.folder().join(name))).sum();
        let left = (retention.max_size.0 * (1.0 - 2.0 * MAX_BLOCK_SHARE) - taken as f64)
            .max(retention.max_size.0 * MIN_HISTORY_SHARE);
        let oldest = self.recorded.saturating_sub(retention.keep.0.unsigned_abs());
        Ok(store.segment_dir(HISTORY).prune_groups(left as u64, oldest, holds_samples)?)
    }
}

/// A time no later than a new file's first record, nor than its replay header.
fn start_of(header: Option<&ReplayHeader>, now: Time) -> Time {
    header.map_or(now, |header| Time(header.time).min(now))
}
