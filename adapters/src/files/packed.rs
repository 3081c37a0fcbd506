//! A lossless time series at about four bytes a reading, so that a month of a whole site fits in memory.
//!
//! A usual reading is one 32-bit word: the change of its value, in steps of 0.0001. It comes as long after the reading
//! before it as that one did. Anything else starts with one of the marker words below.

use unstrand_model::time::Time;

/// Exports round to a few decimals. A number that has more is kept in its full eight bytes.
const STEPS_PER_UNIT: f64 = 1e4;
const MAX_IN_STEPS: f64 = 1e11;
/// Fixed-size blocks do not fragment the heap, as a thousand growing vectors would. A block and one more entry
/// fit in 2 KiB, so the open block never grows beyond that.
const BLOCK_WORDS: usize = 512 - 8;

/// The next word, or the next two, hold the time between readings from here on.
const SHORT_GAP: i32 = i32::MIN;
const LONG_GAP: i32 = i32::MIN + 1;
/// The next two words hold the value, in steps or as a float.
const STEPS: i32 = i32::MIN + 2;
const FLOAT: i32 = i32::MIN + 3;

/// The previous entry. Each entry is stored as its difference from this.
#[derive(Clone, Copy, Debug, Default)]
struct Previous {
    time: i64,
    gap: i64,
    steps: i64,
}

#[derive(Debug, Default)]
pub(super) struct Packed {
    full: Vec<Box<[i32]>>,
    open: Vec<i32>,
    previous: Previous,
    count: usize,
}

impl Packed {
    #[inline]
    pub fn push(&mut self, Time(time): Time, value: f64) {
        let gap = time - std::mem::replace(&mut self.previous.time, time);
        if gap != std::mem::replace(&mut self.previous.gap, gap) {
            match i32::try_from(gap) {
                Ok(gap) => self.open.extend([SHORT_GAP, gap]),
                Err(_) => self.push_wide(LONG_GAP, gap),
            }
        }
        let steps = (value * STEPS_PER_UNIT + 0.5_f64.copysign(value)) as i64;
        if value.abs() < MAX_IN_STEPS && steps as f64 / STEPS_PER_UNIT == value {
            match i32::try_from(steps - std::mem::replace(&mut self.previous.steps, steps)) {
                Ok(change) if change > FLOAT => self.open.push(change),
                _ => self.push_wide(STEPS, steps),
            }
        } else {
            self.push_wide(FLOAT, value.to_bits() as i64);
        }
        self.count += 1;
        if self.open.len() >= BLOCK_WORDS {
            self.full.push(self.open.as_slice().into());
            self.open.clear();
        }
    }

    fn push_wide(&mut self, marker: i32, number: i64) {
        self.open.extend([marker, (number >> 32) as i32, number as i32]);
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> Entries<'_> {
        Entries { packed: self, next_block: 0, words: [].iter(), previous: Previous::default() }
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
    words: std::slice::Iter<'a, i32>,
    previous: Previous,
}

impl Entries<'_> {
    #[inline]
    fn wide(&mut self) -> Option<i64> {
        Some(i64::from(*self.words.next()?) << 32 | i64::from(*self.words.next()? as u32))
    }
}

impl Iterator for Entries<'_> {
    type Item = (Time, f64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.words.len() == 0 && self.next_block <= self.packed.full.len() {
            self.words =
                self.packed.full.get(self.next_block).map_or(&self.packed.open[..], |block| block).iter();
            self.next_block += 1;
        }
        let value = loop {
            self.previous.steps = match *self.words.next()? {
                SHORT_GAP => {
                    self.previous.gap = i64::from(*self.words.next()?);
                    continue;
                }
                LONG_GAP => {
                    self.previous.gap = self.wide()?;
                    continue;
                }
                FLOAT => break f64::from_bits(self.wide()? as u64),
                STEPS => self.wide()?,
                change => self.previous.steps + i64::from(change),
            };
            break self.previous.steps as f64 / STEPS_PER_UNIT;
        };
        self.previous.time += self.previous.gap;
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
            entries in prop::collection::vec((prop_oneof![-1_i64 << 48..1 << 48, 0..2_i64], prop_oneof![prop::num::f64::ANY, any::<i32>().prop_map(|cents| f64::from(cents) / 100.0), (0..5).prop_map(|above| f64::from(i32::MIN + above) / 1e4), Just(0.0)]), 0..900)
        ) {
            let packed: Packed = entries.iter().map(|&(time, value)| (Time(time), value)).collect();
            prop_assert_eq!(packed.iter().count(), entries.len());
            for ((time, value), found) in entries.into_iter().zip(packed.iter()) {
                prop_assert!(found.0 == Time(time) && (found.1 == value || (found.1.is_nan() && value.is_nan())));
            }
        }
    }
}
