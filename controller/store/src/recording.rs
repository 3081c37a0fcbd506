//! Writes history, and keeps the data folder within its budget.

use unstrand_controller::recording::{Cues, Setting};
use unstrand_model::message::Inputs;
use unstrand_model::time::{Span, Time};

use super::history::{BREAK, ENTRANCE, Heading, SEQUEL, StoredRecord, last_time};
use super::job_records::StoredJobs;
use super::packing::{Legend, Numbering, Packer};
use super::shelf::{self, Growing};
use super::thinning::{Thinner, Tier};
use super::{Bookmark, CHECKPOINT, DATABASE, HISTORY, History, SHELVES, StoreError, failed};

/// A longer gap between two records is time spent stopped, or a step of the clock, and ages nothing.
const LONGEST_COUNTED_GAP: Span = Span::minutes(5);
/// A reader must go through a file from its start. The daemon's settings come sooner than this.
const LONGEST_FILE: Span = Span::minutes(6);
/// Of `max_size`: what one file may take, and what history gets however much the rest takes.
const FILE_SHARE: f64 = 1.0 / 32.0;
const LEAST_SHARE: f64 = 0.25;

pub struct HistoryWriter {
    history: History,
    numbering: Numbering,
    file: Option<OpenFile>,
    /// In milliseconds, ever.
    recorded: u64,
    last_time: Option<Time>,
    thinners: [Thinner; 2],
}

struct OpenFile {
    growing: Growing,
    packer: Packer,
    began: Time,
    records: u64,
}

impl History {
    /// There must be only one writer at a time.
    pub fn writer(&self) -> Result<HistoryWriter, StoreError> {
        let recorded = match self.store.shelf(HISTORY).segments()?.last() {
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
        self.append_with(inputs, &Cues::default(), now)
    }

    pub fn append_with(&mut self, inputs: &Inputs, cues: &Cues, now: Time) -> Result<(), StoreError> {
        let gap = self.last_time.replace(now).map_or(Span::ZERO, |last| now - last);
        self.recorded += gap.clamp(Span::ZERO, LONGEST_COUNTED_GAP).0.unsigned_abs();
        let largest = self.history.site.history.max_size.0 * FILE_SHARE;
        let goes_on = |file: &OpenFile| {
            cues.setting.is_none()
                && gap >= Span::ZERO
                && now - file.began < LONGEST_FILE
                && (file.growing.bytes as f64) < largest
        };
        // It is put back only once the record is whole.
        let mut file = match self.file.take().filter(goes_on) {
            Some(file) => file,
            None => self.begin(cues.setting.as_ref(), now)?,
        };
        let record = StoredRecord {
            now: now.0,
            samples: file.packer.pack(inputs.samples.iter().copied(), now),
            jobs: StoredJobs::encode(inputs, |entity| self.numbering.of(entity) as u32),
            script: postcard::to_stdvec(&cues.script).map_err(failed)?.into(),
        };
        file.growing.append(&postcard::to_stdvec(&record).map_err(failed)?)?;
        file.records += 1;
        self.file = Some(file);

        self.history.store.keep_texts(&cues.texts)?;
        let samples = inputs.samples.iter().chain(&cues.derived);
        self.thinners.iter_mut().try_for_each(|thinner| thinner.add(samples.clone(), now))
    }

    /// The place after the latest record, unless that was lost.
    pub(super) fn place(&self) -> Option<(&History, Bookmark)> {
        self.file.as_ref().map(|file| (&self.history, Bookmark(file.growing.number, file.records)))
    }

    /// Stores the thinned steps that are under way.
    pub fn finish(mut self) -> Result<(), StoreError> {
        let Some(now) = self.last_time else { return Ok(()) };
        self.thinners.iter_mut().try_for_each(|thinner| thinner.close(now))
    }

    fn begin(&self, setting: Option<&Setting>, now: Time) -> Result<OpenFile, StoreError> {
        self.prune()?;
        let (time, mark, setting) = match setting {
            Some(setting) => {
                let mark = if setting.is_break { BREAK } else { ENTRANCE };
                (Time(setting.time).min(now), mark, postcard::to_stdvec(setting).map_err(failed)?)
            }
            None => (now, SEQUEL, Vec::new()),
        };
        let heading = Heading { legend: Legend::of(&self.history.site), setting: setting.into() };
        let heading = postcard::to_stdvec(&heading).map_err(failed)?;
        let growing = self.history.store.shelf(HISTORY).begin(time, self.recorded, mark, &heading)?;
        Ok(OpenFile { growing, packer: Packer::new(self.numbering), began: now, records: 0 })
    }

    /// History gets what the rest of the folder leaves, less room for the file to come and for a new checkpoint.
    fn prune(&self) -> Result<(), StoreError> {
        let (store, retention) = (&self.history.store, self.history.site.history);
        let others =
            SHELVES.into_iter().filter(|&name| name != HISTORY).chain([DATABASE, CHECKPOINT, CHECKPOINT]);
        let taken: u64 = others.map(|name| shelf::size_of(&store.folder().join(name))).sum();
        let left = (retention.max_size.0 * (1.0 - 2.0 * FILE_SHARE) - taken as f64)
            .max(retention.max_size.0 * LEAST_SHARE);
        Ok(store
            .shelf(HISTORY)
            .prune(left as u64, self.recorded.saturating_sub(retention.keep.0.unsigned_abs()))?)
    }
}
