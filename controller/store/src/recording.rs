//! Writes history, and keeps the data folder within its budget.

use unstrand_controller::recording::{HistoryPosition, Recording, ReplayHeader};
use unstrand_model::message::Inputs;
use unstrand_model::time::{Span, Time};

use crate::error::{StoreError, failed};
use crate::history::{BREAK, CONTINUATION, FileHeader, History, REPLAY_START, StoredRecord, last_time};
use crate::job_records::StoredJobs;
use crate::layout::{CHECKPOINT, DATABASE, HISTORY, SEGMENT_DIRS};
use crate::packing::{Legend, Numbering, Packer};
use crate::segment_dir::{self, SegmentWriter};
use crate::thinning::{Thinner, Tier};

/// A longer gap between two records is downtime or a clock step. Only this much of it counts towards the age
/// of history.
const MAX_COUNTED_GAP: Span = Span::minutes(5);
/// Limits a file's length in time, because a reader must decode a file from its start. The daemon's replay
/// headers start new files more often than this.
const MAX_FILE_SPAN: Span = Span::minutes(6);
/// Fractions of `max_size`: the most that one file may take, and the least that history gets however large
/// the rest of the folder is.
const MAX_FILE_SHARE: f64 = 1.0 / 32.0;
const MIN_HISTORY_SHARE: f64 = 0.25;

pub struct HistoryWriter {
    history: History,
    numbering: Numbering,
    file: Option<OpenFile>,
    /// The total time ever recorded, in milliseconds.
    recorded: u64,
    last_time: Option<Time>,
    thinners: [Thinner; 2],
}

struct OpenFile {
    segment: SegmentWriter,
    packer: Packer,
    began: Time,
    records: u64,
}

impl History {
    /// There must be only one writer at a time.
    pub fn writer(&self) -> Result<HistoryWriter, StoreError> {
        let recorded = match self.store.segment_dir(HISTORY).segments()?.last() {
            Some(last) => {
                last.count.saturating_add(last_time(last)?.map_or(0, |time| time.0.abs_diff(last.time.0)))
            }
            None => 0,
        };
        Ok(HistoryWriter {
            history: self.clone(),
            numbering: Numbering::new(&self.site),
            file: None,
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
        let largest = self.history.site.history.max_size.0 * MAX_FILE_SHARE;
        let can_continue = |file: &OpenFile| {
            recording.replay_header.is_none()
                && gap >= Span::ZERO
                && now - file.began < MAX_FILE_SPAN
                && (file.segment.bytes as f64) < largest
        };
        // The file is put back in `self.file` only after the whole record has been written.
        let mut file = match self.file.take().filter(can_continue) {
            Some(file) => file,
            None => self.begin(recording.replay_header.as_ref(), now)?,
        };
        let record = StoredRecord {
            now: now.0,
            samples: file.packer.pack(inputs.samples.iter().copied(), now),
            jobs: StoredJobs::encode(inputs, |entity| self.numbering.of(entity) as u32),
            events: postcard::to_stdvec(&recording.events).map_err(failed)?.into(),
        };
        file.segment.append(&postcard::to_stdvec(&record).map_err(failed)?)?;
        file.records += 1;
        self.file = Some(file);

        self.history.store.keep_texts(&recording.texts)?;
        let samples = inputs.samples.iter().chain(&recording.derived);
        self.thinners.iter_mut().try_for_each(|thinner| thinner.add(samples.clone(), now))
    }

    /// The position after the latest record, or `None` if that record was not written.
    pub(crate) fn place(&self) -> Option<(&History, HistoryPosition)> {
        self.file.as_ref().map(|file| (&self.history, HistoryPosition(file.segment.number, file.records)))
    }

    /// Writes the unfinished steps of the thinned history.
    pub fn finish(mut self) -> Result<(), StoreError> {
        let Some(now) = self.last_time else { return Ok(()) };
        self.thinners.iter_mut().try_for_each(|thinner| thinner.close(now))
    }

    fn begin(&self, replay_header: Option<&ReplayHeader>, now: Time) -> Result<OpenFile, StoreError> {
        self.prune()?;
        let (time, mark, replay_header) = match replay_header {
            Some(replay_header) => {
                let mark = if replay_header.is_break { BREAK } else { REPLAY_START };
                (Time(replay_header.time).min(now), mark, postcard::to_stdvec(replay_header).map_err(failed)?)
            }
            None => (now, CONTINUATION, Vec::new()),
        };
        let file_header =
            FileHeader { legend: Legend::of(&self.history.site), replay_header: replay_header.into() };
        let file_header = postcard::to_stdvec(&file_header).map_err(failed)?;
        let segment =
            self.history.store.segment_dir(HISTORY).begin(time, self.recorded, mark, &file_header)?;
        Ok(OpenFile { segment, packer: Packer::new(self.numbering), began: now, records: 0 })
    }

    /// History may use what the rest of the folder leaves of the budget, minus room for the next file and for
    /// a new checkpoint.
    fn prune(&self) -> Result<(), StoreError> {
        let (store, retention) = (&self.history.store, self.history.site.history);
        let others = SEGMENT_DIRS
            .into_iter()
            .filter(|&name| name != HISTORY)
            .chain([DATABASE, CHECKPOINT, CHECKPOINT]);
        let taken: u64 = others.map(|name| segment_dir::size_of(&store.folder().join(name))).sum();
        let left = (retention.max_size.0 * (1.0 - 2.0 * MAX_FILE_SHARE) - taken as f64)
            .max(retention.max_size.0 * MIN_HISTORY_SHARE);
        Ok(store
            .segment_dir(HISTORY)
            .prune(left as u64, self.recorded.saturating_sub(retention.keep.0.unsigned_abs()))?)
    }
}
