//! A lossless time series at about four bytes a reading, so that a month of a whole site fits in memory.

use integer_encoding::VarInt;
use unstrand_model::time::Time;

/// Exports round to a few decimals. A number that has more is kept in its full eight bytes.
const STEPS_PER_UNIT: f64 = 1e4;
const MAX_IN_STEPS: f64 = 1e11;
/// Fixed-size blocks do not fragment the heap, as a thousand growing vectors would. A block and one more entry
/// fit in 2 KiB, so the open block never grows beyond that.
const BLOCK_BYTES: usize = 2048 - 32;

/// The previous entry. Each entry is stored as its difference from this.
#[derive(Clone, Copy, Debug, Default)]
struct Previous {
    time: i64,
    gap: i64,
    steps: i64,
}

#[derive(Debug, Default)]
pub(super) struct Packed {
    full: Vec<Box<[u8]>>,
    open: Vec<u8>,
    previous: Previous,
    count: usize,
}

impl Packed {
    #[inline]
    pub fn push(&mut self, Time(time): Time, value: f64) {
        let steps = (value * STEPS_PER_UNIT + 0.5_f64.copysign(value)) as i64;
        let is_round = value.abs() < MAX_IN_STEPS && steps as f64 / STEPS_PER_UNIT == value;
        let gap = time - self.previous.time;
        self.write((gap - self.previous.gap) * 2 + i64::from(is_round));
        (self.previous.time, self.previous.gap) = (time, gap);
        if is_round {
            self.write(steps - self.previous.steps);
            self.previous.steps = steps;
        } else {
            self.open.extend(value.to_le_bytes());
        }
        self.count += 1;
        if self.open.len() >= BLOCK_BYTES {
            self.full.push(self.open.as_slice().into());
            self.open.clear();
        }
    }

    #[inline]
    fn write(&mut self, number: i64) {
        // Nearly every number is small, and its one byte is its sign in the lowest bit and its size above that.
        match number {
            -64..64 => self.open.push(((number << 1) ^ (number >> 63)) as u8),
            _ => {
                let start = self.open.len();
                self.open.extend_from_slice(&[0; 10]);
                let length = number.encode_var(&mut self.open[start..]);
                self.open.truncate(start + length);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> Entries<'_> {
        Entries { packed: self, next_block: 0, bytes: &[], previous: Previous::default() }
    }
}

impl FromIterator<(Time, f64)> for Packed {
    fn from_iter<I: IntoIterator<Item = (Time, f64)>>(entries: I) -> Self {
        let mut packed = Self::default();
        entries.into_iter().for_each(|(time, value)| packed.push(time, value));
        packed
    }
}

pub(super) struct Entries<'a> {
    packed: &'a Packed,
    next_block: usize,
    bytes: &'a [u8],
    previous: Previous,
}

impl Entries<'_> {
    #[inline]
    fn read(&mut self) -> Option<i64> {
        let (number, length) = match *self.bytes {
            [byte @ ..0x80, ..] => (i64::from(byte >> 1) ^ -i64::from(byte & 1), 1),
            _ => i64::decode_var(self.bytes)?,
        };
        self.bytes = &self.bytes[length..];
        Some(number)
    }
}

impl Iterator for Entries<'_> {
    type Item = (Time, f64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.bytes.is_empty() && self.next_block <= self.packed.full.len() {
            self.bytes = self.packed.full.get(self.next_block).map_or(&self.packed.open[..], |block| block);
            self.next_block += 1;
        }
        let head = self.read()?;
        self.previous.gap += head >> 1;
        self.previous.time += self.previous.gap;
        let value = if head & 1 == 1 {
            self.previous.steps += self.read()?;
            self.previous.steps as f64 / STEPS_PER_UNIT
        } else {
            let value;
            (value, self.bytes) = self.bytes.split_first_chunk()?;
            f64::from_le_bytes(*value)
        };
        Some((Time(self.previous.time), value))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(32))]

        #[test]
        fn every_time_and_number_comes_back_as_it_was(
            entries in prop::collection::vec((-1_i64 << 48..1 << 48, prop_oneof![prop::num::f64::ANY, any::<i32>().prop_map(|cents| f64::from(cents) / 100.0)]), 0..900)
        ) {
            let packed: Packed = entries.iter().map(|&(time, value)| (Time(time), value)).collect();
            prop_assert_eq!(packed.iter().count(), entries.len());
            for ((time, value), found) in entries.into_iter().zip(packed.iter()) {
                prop_assert!(found.0 == Time(time) && (found.1 == value || (found.1.is_nan() && value.is_nan())));
            }
        }
    }
}
