//! Reads the samples and the thinned steps of format 2. Its files are never rewritten: they stay beside the newer
//! ones until retention deletes them.
//!
//! A record held the samples of the whole site, each as the change in its digits since the signal's previous
//! value in the file.

use integer_encoding::VarInt;
use serde::Deserialize;
use serde_bytes::ByteBuf;
use unstrand_controller::grown_to;
use unstrand_controller::state::HistoryBucket;
use unstrand_model::message::{Fault, Sample};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use crate::bits::unzigzag;
use crate::decimal::{Decimal, FAULT, FLOAT};
use crate::error::StoreError;
use crate::frames::Frames;
use crate::legend::{Legend, Resolved};

/// The extension of a file of thinned steps.
pub(crate) const STEPS: &str = "steps";

#[derive(Deserialize)]
pub(crate) struct Packed {
    /// Runs of samples with the same time and `fresh_for`. Each holds the run's length, the change in time
    /// and the change in `fresh_for`.
    stamps: Vec<(u32, i64, i64)>,
    /// For each sample, the change in its entity's number, and the number of its signal.
    entities: ByteBuf,
    signals: ByteBuf,
    /// The encoded values, indexed by signal.
    values: Vec<ByteBuf>,
}

/// Each value starts with a varint. An even varint is twice the zigzag-encoded change in the digits. An odd
/// varint is twice a code, plus one. A code below `FLOAT` is a number of decimal places, and the digits
/// follow. After the code `FLOAT`, the eight bytes of the float follow. Higher codes are faults.
fn read_value(latest: &mut Decimal, bytes: &mut &[u8]) -> Option<Result<f64, Fault>> {
    let token = take(bytes)?;
    if token % 2 == 0 {
        latest.digits = latest.digits.wrapping_add(unzigzag(token >> 1));
        return latest.value();
    }
    *latest = match u8::try_from(token >> 1).ok()? {
        code @ FAULT.. => return Decimal { digits: (code - FAULT).into(), places: FAULT }.value(),
        FLOAT => {
            Decimal { digits: i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?), places: FLOAT }
        }
        places => Decimal { digits: unzigzag(take(bytes)?), places },
    };
    latest.value()
}

fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (number, length) = u64::decode_var(bytes)?;
    *bytes = &bytes[length..];
    Some(number)
}

/// Reads one file.
pub(crate) struct Unpacker {
    pub legend: Resolved,
    /// If set, only this signal's samples are returned.
    only: Option<SignalId>,
    /// By signal number and entity number.
    latest: Vec<Vec<Decimal>>,
}

impl Unpacker {
    pub fn new(legend: Resolved, only: Option<SignalId>) -> Self {
        Self { legend, only, latest: Vec::new() }
    }

    /// Returns `None` if the data is malformed.
    pub fn unpack(&mut self, packed: &Packed, now: Time) -> Option<Vec<Sample>> {
        let mut samples = Vec::with_capacity(if self.only.is_some() { 0 } else { packed.signals.len() });
        let (mut entities, mut signals) = (&packed.entities[..], packed.signals.iter());
        let mut values: Vec<_> = packed.values.iter().map(|bytes| &bytes[..]).collect();
        let (mut time, mut fresh_for, mut number) = (now, Span::ZERO, 0_usize);
        for &(count, later, longer) in &packed.stamps {
            (time, fresh_for) = (Time(time.0.wrapping_add(later)), Span(fresh_for.0.wrapping_add(longer)));
            for _ in 0..count {
                number = number.checked_add_signed(unzigzag(take(&mut entities)?) as isize)?;
                let (entity, column) = (*self.legend.entities.get(number)?, *signals.next()?);
                if self.only.is_some_and(|only| self.legend.signal(column) != Some(only.signal)) {
                    continue;
                }
                let latest = grown_to(grown_to(&mut self.latest, column.into()), number);
                let value = read_value(latest, values.get_mut(usize::from(column))?)?;
                let id = entity.and_then(|entity| self.legend.point(entity, column));
                if let Some(signal) = id.filter(|&id| self.only.is_none_or(|only| only == id)) {
                    samples.push(Sample { signal, time, value, fresh_for });
                }
            }
        }
        Some(samples)
    }
}

#[derive(Deserialize)]
struct Step {
    from: i64,
    to: i64,
    /// The minimum, the mean and the maximum. A sample's `fresh_for` holds how long the signal was good
    /// during the step.
    statistics: [Packed; 3],
}

/// A signal's steps in one file that begin before `end`, each with how long the signal was good in it.
pub(crate) fn steps(
    mut frames: Frames,
    site: &Site,
    id: SignalId,
    end: Time,
) -> Result<Vec<(HistoryBucket, Span)>, StoreError> {
    let Some(legend) = frames.next_value::<Legend>()? else { return Ok(Vec::new()) };
    let (mut unpacker, mut steps) = (Unpacker::new(legend.resolve(site), Some(id)), Vec::new());
    while let Some(Step { from, to, statistics }) =
        frames.next_value::<Step>()?.filter(|step| Time(step.from) < end)
    {
        let (from, to) = (Time(from), Time(to));
        let samples: Option<Vec<_>> = statistics.iter().map(|packed| unpacker.unpack(packed, from)).collect();
        let samples = samples.ok_or_else(|| frames.damage("a step makes no sense"))?.concat();
        let values: Vec<_> = samples.iter().flat_map(|sample| sample.value).collect();
        if let [min, mean, max] = values[..] {
            steps.push((HistoryBucket { from, to, min, mean, max }, samples[0].fresh_for));
        }
    }
    Ok(steps)
}
