//! Gives the records of a replay their samples, from a block or from a file of format 2.

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use unstrand_model::message::Sample;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use crate::block::BlockReader;
use crate::error::StoreError;
use crate::format_2::{Packed, Unpacker};
use crate::legend::{Legend, Resolved};
use crate::open_block::SampleOrder;
use crate::sample_coding::{SampleDecoder, StoredSample};
use crate::segment_dir::Segment;

/// A record's own count of its samples is trusted with no more memory than this many take.
const MAX_RESERVED: usize = 1 << 22;
const RUNS_PREFETCHED: usize = 32;

pub(crate) enum Unreadable {
    /// The block ends before the record, as it may after a power cut.
    CutShort,
    Malformed,
}

/// Gives each record of a file its samples, in turn.
pub(crate) trait SampleSource {
    /// What a record holds of its samples.
    type Stored: DeserializeOwned;

    fn legend(&self) -> &Resolved;

    /// The samples of a record that is not wanted need only be passed over.
    fn read(&mut self, stored: &Self::Stored, now: Time, is_wanted: bool) -> Result<Vec<Sample>, Unreadable>;
}

impl SampleSource for Unpacker {
    type Stored = Packed;

    fn legend(&self) -> &Resolved {
        &self.legend
    }

    fn read(&mut self, packed: &Packed, now: Time, _: bool) -> Result<Vec<Sample>, Unreadable> {
        self.unpack(packed, now).ok_or(Unreadable::Malformed)
    }
}

/// The measured samples of a block. All of its files of records have the same legend.
pub(crate) struct LoadedBlock {
    pub number: u64,
    legend: Resolved,
    /// By entity number.
    decoders: Vec<SampleDecoder>,
}

impl LoadedBlock {
    pub fn load(file: &Segment, legend: &Legend, site: &Site) -> Result<Option<Self>, StoreError> {
        let Some(block) = BlockReader::open(&file.path)? else { return Ok(None) };
        let (header, logs) = block.all()?;
        let mut logs: HashMap<_, _> = logs.into_iter().filter(|(_, log)| !log.is_derived).collect();
        let empty = || SampleDecoder::new(header.start, 0, Vec::new());
        let decoder = |name| logs.remove(name).map_or_else(empty, |log| log.decoder(&header));
        let decoders = legend.entities.iter().map(decoder).collect();
        Ok(Some(Self { number: file.number, legend: legend.resolve(site), decoders }))
    }

    /// Each log lies elsewhere in memory. Fetched together, many take no longer than one.
    fn prefetch(&self, mut number: usize, runs: &[(i32, u32)]) {
        for &(step, _) in runs.iter().take(RUNS_PREFETCHED) {
            number = number.wrapping_add_signed(step as isize);
            self.decoders.get(number).into_iter().for_each(SampleDecoder::prefetch);
        }
    }

    /// Passes over the samples of the files that were not replayed. Returns `None` if they are malformed.
    pub fn skip_to(&mut self, counts: &[u32]) -> Option<()> {
        for (decoder, count) in self.decoders.iter_mut().zip(counts) {
            for _ in 0..count.saturating_sub(decoder.count()).min(decoder.left()) {
                decoder.next()?;
            }
        }
        Some(())
    }
}

impl SampleSource for LoadedBlock {
    type Stored = SampleOrder;

    fn legend(&self) -> &Resolved {
        &self.legend
    }

    fn read(&mut self, order: &SampleOrder, _: Time, is_wanted: bool) -> Result<Vec<Sample>, Unreadable> {
        let total: usize = order.iter().map(|&(_, count)| count as usize).sum();
        let mut samples = Vec::with_capacity(if is_wanted { total.min(MAX_RESERVED) } else { 0 });
        let mut number = 0_usize;
        for (index, &(step, count)) in order.iter().enumerate() {
            if index % RUNS_PREFETCHED == 0 {
                self.prefetch(number, &order[index..]);
            }
            number = number.wrapping_add_signed(step as isize);
            let decoder = self.decoders.get_mut(number).ok_or(Unreadable::Malformed)?;
            if decoder.left() < count {
                return Err(Unreadable::CutShort);
            }
            let entity = self.legend.entity(number).filter(|_| is_wanted);
            for _ in 0..count {
                let decoded = decoder.next().ok_or(Unreadable::Malformed)?;
                if let Some(signal) = entity.and_then(|entity| self.legend.point(entity, decoded.signal)) {
                    let StoredSample { time, value, fresh_for, .. } =
                        decoded.sample().ok_or(Unreadable::Malformed)?;
                    samples.push(Sample { signal, time, value, fresh_for });
                }
            }
        }
        Ok(samples)
    }
}
