//! Packs samples losslessly into about one byte each. They are stored with postcard, so the order of fields
//! is part of the format.
//!
//! Devices send short decimals that change little. Each value is therefore stored as the change in its digits
//! since the signal's previous value. The changes of all signals with the same name are stored together,
//! where zstd compresses them well.

use integer_encoding::VarInt;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::message::{Fault, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

const POWERS_OF_TEN: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
/// Each value starts with a varint. An even varint is twice the zigzag-encoded change in the digits. An odd
/// varint is twice a code, plus one. A code below `NO_DECIMAL` is a number of decimal places, and the digits
/// follow. After the code `NO_DECIMAL`, the eight bytes of the float follow. Higher codes are faults.
const NO_DECIMAL: u8 = POWERS_OF_TEN.len() as u8;
const FIRST_FAULT: u8 = NO_DECIMAL + 1;

/// The names of the entities and signals that one file refers to by number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Legend {
    entities: Vec<String>,
    signals: Vec<String>,
}

/// Numbers a site's entities as its legend does.
#[derive(Clone, Copy)]
pub(crate) struct Numbering([usize; EntityKind::ALL.len()]);

impl Numbering {
    pub fn new(site: &Site) -> Self {
        Self(
            EntityKind::ALL
                .map(|kind| EntityKind::ALL[..kind as usize].iter().map(|&each| site.count(each)).sum()),
        )
    }

    pub fn of(&self, entity: Entity) -> usize {
        self.0[entity.kind() as usize] + entity.index()
    }
}

impl Legend {
    pub fn of(site: &Site) -> Self {
        let entities = EntityKind::ALL.into_iter().flat_map(|kind| site.entities(kind));
        Self {
            entities: entities.map(|entity| site.name_of(entity).into()).collect(),
            signals: site.signals.all().iter().map(|signal| signal.name().into()).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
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

/// A value as `digits / 10^places`, or as its bits.
#[derive(Clone, Copy, Default)]
struct Decimal {
    digits: i64,
    places: u8,
}

impl Decimal {
    fn with(places: u8, value: f64) -> Option<Self> {
        let power = POWERS_OF_TEN.get(usize::from(places))?;
        let decimal = Self { digits: (value * power + 0.5_f64.copysign(value)) as i64, places };
        (decimal.digits.unsigned_abs() < 1 << 53 && decimal.value().to_bits() == value.to_bits())
            .then_some(decimal)
    }

    fn value(self) -> f64 {
        let power = POWERS_OF_TEN.get(usize::from(self.places));
        power.map_or(f64::from_bits(self.digits as u64), |power| self.digits as f64 / power)
    }

    fn write(&mut self, value: Result<f64, Fault>, bytes: &mut Vec<u8>) {
        let code = |code: u8| 2 * code + 1;
        match value {
            Err(fault) => bytes.push(code(FIRST_FAULT + fault as u8)),
            Ok(value) if value.to_bits() == self.value().to_bits() => bytes.push(0),
            Ok(value) if let Some(next) = Self::with(self.places, value) => {
                put(bytes, zigzag(next.digits - self.digits) << 1);
                *self = next;
            }
            Ok(value) if let Some(next) = (0..NO_DECIMAL).find_map(|places| Self::with(places, value)) => {
                bytes.push(code(next.places));
                put(bytes, zigzag(next.digits));
                *self = next;
            }
            Ok(value) => {
                bytes.push(code(NO_DECIMAL));
                bytes.extend(value.to_le_bytes());
                *self = Self { digits: value.to_bits() as i64, places: NO_DECIMAL };
            }
        }
    }

    fn read(&mut self, bytes: &mut &[u8]) -> Option<Result<f64, Fault>> {
        let token = take(bytes)?;
        if token % 2 == 0 {
            self.digits = self.digits.wrapping_add(unzigzag(token >> 1));
            return Some(Ok(self.value()));
        }
        *self = match u8::try_from(token >> 1).ok()? {
            code @ FIRST_FAULT.. => return postcard::from_bytes(&[code - FIRST_FAULT]).ok().map(Err),
            NO_DECIMAL => Self {
                digits: i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?),
                places: NO_DECIMAL,
            },
            places => Self { digits: unzigzag(take(bytes)?), places },
        };
        Some(Ok(self.value()))
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

fn put(bytes: &mut Vec<u8>, number: u64) {
    if number < 0x80 {
        return bytes.push(number as u8);
    }
    let mut buffer = [0; 10];
    let length = number.encode_var(&mut buffer);
    bytes.extend_from_slice(&buffer[..length]);
}

fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (number, length) = u64::decode_var(bytes)?;
    *bytes = &bytes[length..];
    Some(number)
}

/// A table indexed by signal number and entity number. It grows on demand.
#[derive(Default)]
pub(crate) struct Grid<T>(pub Vec<Vec<T>>);

impl<T: Default> Grid<T> {
    pub fn at(&mut self, signal: usize, entity: usize) -> &mut T {
        unstrand_controller::grown_to(unstrand_controller::grown_to(&mut self.0, signal), entity)
    }
}

/// Each file needs its own packer, because each value is encoded relative to earlier ones.
pub(crate) struct Packer {
    numbering: Numbering,
    latest: Grid<Decimal>,
}

impl Packer {
    pub fn new(numbering: Numbering) -> Self {
        Self { numbering, latest: Grid::default() }
    }

    pub fn pack(&mut self, samples: impl Iterator<Item = Sample>, now: Time) -> Packed {
        let (mut stamps, mut entities, mut signals) = (Vec::<(u32, i64, i64)>::new(), Vec::new(), Vec::new());
        let mut values = vec![Vec::new(); usize::from(u8::MAX) + 1];
        let (mut stamp, mut last_entity) = ((now, Span::ZERO), 0);
        for Sample { signal: SignalId { entity, signal }, time, value, fresh_for } in samples {
            match stamps.last_mut() {
                Some(run) if stamp == (time, fresh_for) => run.0 += 1,
                _ => stamps.push((1, time.0.wrapping_sub(stamp.0.0), fresh_for.0.wrapping_sub(stamp.1.0))),
            }
            let entity = self.numbering.of(entity);
            put(&mut entities, zigzag(entity as i64 - last_entity));
            signals.push(signal.index() as u8);
            self.latest.at(signal.index(), entity).write(value, &mut values[signal.index()]);
            (stamp, last_entity) = ((time, fresh_for), entity as i64);
        }
        values.truncate(values.iter().rposition(|bytes| !bytes.is_empty()).map_or(0, |last| last + 1));
        Packed {
            stamps,
            entities: entities.into(),
            signals: signals.into(),
            values: values.into_iter().map(Into::into).collect(),
        }
    }
}

/// Reads one file for a site that may have changed since the file was written. Entities that the site no
/// longer lists are left out.
pub(crate) struct Unpacker {
    entities: Vec<Option<Entity>>,
    /// Each signal, with the entity kinds that have it.
    signals: Vec<Option<(Signal, [bool; EntityKind::ALL.len()])>>,
    only: Option<SignalId>,
    latest: Grid<Decimal>,
}

impl Unpacker {
    pub fn new(legend: &Legend, site: &Site, only: Option<SignalId>) -> Self {
        let with_kinds = |signal| (signal, EntityKind::ALL.map(|kind| kind.has(signal)));
        let wanted = |name: &String| {
            site.signals.named(name).filter(|&signal| only.is_none_or(|id| id.signal == signal))
        };
        Self {
            entities: legend.entities.iter().map(|name| site.entity(name)).collect(),
            signals: legend.signals.iter().map(|name| wanted(name).map(with_kinds)).collect(),
            only,
            latest: Grid::default(),
        }
    }

    pub fn entity(&self, number: u32) -> Option<Entity> {
        *self.entities.get(number as usize)?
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
                let (entity, column) = (self.entities.get(number)?, usize::from(*signals.next()?));
                let Some((signal, kinds)) = self.signals.get(column)? else { continue };
                let value = self.latest.at(column, number).read(values.get_mut(column)?)?;
                let id =
                    entity.filter(|entity| kinds[entity.kind() as usize]).map(|entity| signal.of(entity));
                if let Some(signal) = id.filter(|&id| self.only.is_none_or(|only| only == id)) {
                    samples.push(Sample { signal, time, value, fresh_for });
                }
            }
        }
        Some(samples)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value() -> impl Strategy<Value = Result<f64, Fault>> {
        prop_oneof![
            any::<u64>().prop_map(|bits| Ok(f64::from_bits(bits))),
            (-100_000..100_000, 0..5)
                .prop_map(|(digits, places)| Ok(f64::from(digits) / 10_f64.powi(places))),
            Just(Ok(-0.0)),
            Just(Err(Fault::Contradicted)),
        ]
    }

    proptest! {
        #![proptest_config(unstrand_controller::testing::seeded(64))]

        #[test]
        fn every_bit_comes_back(values in prop::collection::vec(value(), 1..200)) {
            let (mut written, mut read, mut bytes) = (Decimal::default(), Decimal::default(), Vec::new());
            values.iter().for_each(|&value| written.write(value, &mut bytes));
            let mut rest = &bytes[..];
            for value in values {
                prop_assert_eq!(read.read(&mut rest).unwrap().map(f64::to_bits), value.map(f64::to_bits));
            }
            prop_assert!(rest.is_empty());
        }
    }
}
