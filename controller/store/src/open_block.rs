//! The block that is being written. Its logs are also in memory, so that the newest samples of one entity can be
//! read without going through the file.

use std::io;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use indexmap::IndexMap;
use serde_bytes::Bytes;
use unstrand_controller::recording::DerivedValues;
use unstrand_model::entity::Entity;
use unstrand_model::message::{Fault, Sample};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use crate::block::{self, Addition, BlockHeader, Log, LogName};
use crate::decimal::rounded;
use crate::frames;
use crate::legend::{Numbering, SignalNames, job_name};
use crate::sample_coding::{SampleEncoder, StoredSample};
use crate::segment_dir::{SegmentDir, SegmentWriter};

/// Which entities a record's samples belong to, in runs: the entity's number less the previous run's, and how
/// many samples follow.
pub(crate) type SampleOrder = Vec<(i32, u32)>;

pub(crate) struct SharedLogs {
    /// The number of the block's file.
    pub number: u64,
    logs: RwLock<Logs>,
}

struct Logs {
    header: BlockHeader,
    /// Each has a flag that is set while a record adds to it.
    by_name: IndexMap<LogName, (SampleEncoder, bool), foldhash::fast::RandomState>,
}

impl SharedLogs {
    fn read(&self) -> RwLockReadGuard<'_, Logs> {
        self.logs.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn find(&self, name: &LogName) -> (BlockHeader, Option<Log>) {
        let logs = self.read();
        let copy = |(encoder, _): &(SampleEncoder, _)| Log {
            is_derived: name.is_derived,
            count: encoder.count(),
            bytes: encoder.bits.bytes().to_vec().into(),
        };
        (logs.header.clone(), logs.by_name.get(name).map(copy))
    }
}

pub(crate) struct OpenBlock {
    pub file: SegmentWriter,
    pub shared: Arc<SharedLogs>,
    pub start: Time,
    /// What the logs take in memory, and about what they will take once sealed.
    pub bytes: usize,
    site: Arc<Site>,
    numbering: Numbering,
    /// By entity number, the number of its log of measured samples.
    log_numbers: Vec<Option<u32>>,
}

impl OpenBlock {
    /// `time`, `count` and `mark` make the file's name.
    pub fn begin(
        folder: &SegmentDir,
        (time, count, mark): (Time, u64, &str),
        site: &Arc<Site>,
        start: Time,
    ) -> io::Result<Self> {
        let (header, numbering) =
            (BlockHeader { signals: SignalNames::of(site), start, end: start }, Numbering::new(site));
        let file = folder.begin(time, count, mark, &block::unsealed_front(&header)?)?;
        let logs = RwLock::new(Logs { header, by_name: IndexMap::default() });
        let (shared, log_numbers) =
            (Arc::new(SharedLogs { number: file.number, logs }), vec![None; numbering.count()]);
        Ok(Self { file, shared, start, bytes: 0, site: site.clone(), numbering, log_numbers })
    }

    /// By entity number, how many measured samples the block has so far.
    pub fn counts(&self) -> Vec<u32> {
        let logs = self.shared.read();
        let count = |number: &Option<u32>| number.map_or(0, |number| logs.by_name[number as usize].0.count());
        self.log_numbers.iter().map(count).collect()
    }

    /// After a failure the block must not be appended to again.
    pub fn append(
        &mut self,
        samples: &[Sample],
        derived: Option<&DerivedValues>,
        now: Time,
    ) -> io::Result<SampleOrder> {
        let mut logs = self.shared.logs.write().unwrap_or_else(PoisonError::into_inner);
        let (mut record, mut order, mut previous) = (RecordInProgress::new(&mut logs, now), Vec::new(), 0);
        for run in samples.chunk_by(|a, b| a.signal.entity == b.signal.entity) {
            let (entity, number) = (run[0].signal.entity, self.numbering.of(run[0].signal.entity));
            // No source supplies a job's signals.
            let Some(log) = self.log_numbers.get_mut(number) else { continue };
            let name = || LogName { entity: self.site.name_of(entity).into(), is_derived: false };
            let log = *log.get_or_insert_with(|| record.number_of(name()));
            let encoder = record.encoder(log);
            for &Sample { signal, time, value, fresh_for } in run {
                let ahead = if time > now { Span(time.0.wrapping_sub(now.0)) } else { Span::ZERO };
                encoder.push(StoredSample {
                    signal: signal.signal.index() as u8,
                    time,
                    value,
                    fresh_for,
                    ahead,
                });
            }
            order.push((number as i32 - std::mem::replace(&mut previous, number as i32), run.len() as u32));
        }
        derived.into_iter().for_each(|derived| record.add_derived(derived, &self.site));
        let addition = record.finish();
        drop(logs);
        self.bytes += addition.bytes.len() + addition.new_logs.len() - addition.grown.len();
        self.file.append(&frames::encode(&addition)?).map(|()| order)
    }

    pub fn seal(self, draft: &Path) -> io::Result<()> {
        let logs = self.shared.read();
        let entries = logs.by_name.iter().map(|(LogName { entity, is_derived }, (encoder, _))| {
            let bytes = Bytes::new(encoder.bits.bytes());
            (&**entity, Log { is_derived: *is_derived, count: encoder.count(), bytes })
        });
        block::seal((&self.file.path, draft), &logs.header, entries, self.bytes)
    }
}

/// The name under which an entity's signals are stored.
pub(crate) fn stored_name(site: &Site, entity: Entity, job: Option<&str>) -> smol_str::SmolStr {
    job.map_or_else(|| site.name_of(entity).into(), job_name)
}

struct RecordInProgress<'a> {
    logs: &'a mut Logs,
    /// How many logs there were before the record.
    known: usize,
    /// The number of each log that has grown, with the samples and the whole bytes that it had before.
    grown: Vec<(u32, u32, u32)>,
}

impl<'a> RecordInProgress<'a> {
    fn new(logs: &'a mut Logs, now: Time) -> Self {
        logs.header.end = now;
        Self { known: logs.by_name.len(), logs, grown: Vec::new() }
    }

    fn number_of(&mut self, name: LogName) -> u32 {
        let known = self.logs.by_name.len();
        if known == self.logs.by_name.capacity() {
            // Doubling would leave megabytes unused at a large site.
            self.logs.by_name.reserve_exact(known / 8 + 64);
        }
        let entry = self.logs.by_name.entry(name);
        let number = entry.index();
        entry.or_insert_with(|| (SampleEncoder::new(self.logs.header.start), false));
        number as u32
    }

    #[inline]
    fn encoder(&mut self, number: u32) -> &mut SampleEncoder {
        let (encoder, is_growing) = &mut self.logs.by_name[number as usize];
        if !std::mem::replace(is_growing, true) {
            encoder.bits.resume();
            self.grown.push((number, encoder.count(), encoder.bits.bytes().len() as u32));
        }
        encoder
    }

    fn add_derived(&mut self, derived: &DerivedValues, site: &Site) {
        let (time, fresh_for) = (self.logs.header.end, derived.fresh_for);
        for values in derived.by_entity() {
            let number = self.number_of(LogName {
                entity: stored_name(site, values.entity, values.job),
                is_derived: true,
            });
            let encoder = self.encoder(number);
            for (signal, value) in values.iter() {
                let value = value.map(rounded).ok_or(Fault::NotAvailable);
                encoder.push(StoredSample { signal, time, value, fresh_for, ahead: Span::ZERO });
            }
        }
    }

    fn finish(self) -> Addition {
        let new_logs = self.logs.by_name[self.known..].keys().cloned().collect();
        let (mut addition, mut previous) =
            (Addition { now: self.logs.header.end.0, new_logs, ..Addition::default() }, 0);
        addition.grown.reserve_exact(self.grown.len());
        for (number, count, length) in self.grown {
            let (encoder, is_growing) = &mut self.logs.by_name[number as usize];
            encoder.bits.pause();
            *is_growing = false;
            let (bytes, step) = (&encoder.bits.bytes()[length as usize..], number as i32 - previous);
            addition.bytes.extend_from_slice(bytes);
            addition.grown.push((step, encoder.count() - count, bytes.len() as u32));
            previous = number as i32;
        }
        addition
    }
}
