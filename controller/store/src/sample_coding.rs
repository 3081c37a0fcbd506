//! Encodes the samples of one entity without loss, in their order of arrival, in about six bits each.
//!
//! Sources repeat themselves: the signals come in the same order, and most have the same time and `fresh_for` as
//! the one before. A sample that follows this pattern is stored as just the change in its digits.
//! A sample of another signal than expected starts with an escape, a set bit and the index of that signal's series.
//! Any other is stored in full, after an escape and a clear bit:
//!
//! | bits | field |
//! |---|---|
//! | 8 | The signal's number. |
//! | 1 | Whether this signal's samples have a time and a `fresh_for` of their own. |
//! | optional | How far the sample was dated in the future. |
//! | 4 + wide | The decimal places and the digits. |
//!
//! Where no signal is expected yet, the escape is left out. A time of its own comes last. It is 0 for the time of
//! the entity's previous sample, and otherwise one more than its distance from when the signal was due.
//! `fresh_for` follows it, as an optional number, if it is not the expected one.

use unstrand_model::message::Fault;
use unstrand_model::time::{Span, Time};

use crate::bits::{BitReader, BitWriter, Order, unzigzag, zigzag};
use crate::decimal::{Decimal, FLOAT};

/// After this many changes in a row that had more places than they needed, a series takes fewer.
const MAX_PADDED: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StoredSample {
    /// The signal's number in the block.
    pub signal: u8,
    pub time: Time,
    pub value: Result<f64, Fault>,
    pub fresh_for: Span,
    /// How far `time` was in the future when the sample was stored, or zero.
    pub ahead: Span,
}

/// What is expected of one signal's next sample. There can be a million, so the fields are narrow. A time or a
/// span that is too long for them is only expected wrongly.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Series {
    digits: i64,
    /// The low bits of its latest time, and the usual milliseconds from one to the next.
    time: i32,
    interval: i32,
    fresh_for: i32,
    places: u8,
    signal: u8,
    /// The index of the series that last followed this one.
    next: Option<u8>,
    value_order: Order,
    time_order: Order,
    has_own_time: bool,
    /// Only the encoder counts this.
    padded: u8,
}

impl Series {
    /// When its next sample is due, given any time that is near.
    #[inline]
    fn due(&self, near: Time) -> i64 {
        near.0.wrapping_add(self.time.wrapping_add(self.interval).wrapping_sub(near.0 as i32).into())
    }

    /// A sample with the time of the entity's previous one is expected to have its `fresh_for` too.
    #[inline]
    fn expected_fresh_for(&self, is_later: bool, previous: Span) -> Span {
        if is_later { Span(self.fresh_for.into()) } else { previous }
    }

    #[inline]
    fn follow(&mut self, time: Time, fresh_for: Span) {
        let interval = (time.0 as i32).wrapping_sub(self.time);
        let change = interval.wrapping_sub(self.interval);
        // Jitter is averaged out, and a new pace is taken up at once.
        let is_jitter = change.unsigned_abs() < self.interval.unsigned_abs() / 4;
        self.interval = if is_jitter { self.interval.wrapping_add(change / 4) } else { interval };
        (self.time, self.fresh_for) = (time.0 as i32, fresh_for.0 as i32);
    }

    #[inline]
    fn count_padded(&mut self, next: Decimal) {
        self.padded = (self.padded + u8::from(next.digits != self.digits)) * u8::from(next.is_padded());
    }

    fn restart(&mut self, Decimal { digits, places }: Decimal, has_own_time: bool) {
        if places == self.places {
            self.value_order.widen(zigzag(digits.wrapping_sub(self.digits)));
        }
        (self.digits, self.places, self.has_own_time) = (digits, places, has_own_time);
    }
}

/// What the encoder and the decoder both know of the samples so far.
struct Pattern {
    series: Vec<Series>,
    /// The latest sample's time and `fresh_for`, and the index of its series.
    time: Time,
    fresh_for: Span,
    latest: u8,
    count: u32,
}

impl Pattern {
    fn new(start: Time) -> Self {
        Self { series: Vec::new(), time: start, fresh_for: Span::ZERO, latest: 0, count: 0 }
    }

    #[inline]
    fn expected(&self) -> Option<u8> {
        self.series.get(usize::from(self.latest))?.next
    }

    fn index_of(&self, signal: u8) -> Option<u8> {
        self.series.iter().position(|series| series.signal == signal).map(|index| index as u8)
    }

    /// How many bits an index takes.
    fn index_bits(&self) -> u32 {
        self.series.len().next_power_of_two().ilog2()
    }

    /// Makes this series the latest, and expects it after the previous one from now on.
    fn turn_to(&mut self, index: u8) -> &mut Series {
        self.series[usize::from(self.latest)].next = (self.count > 0).then_some(index);
        self.latest = index;
        &mut self.series[usize::from(index)]
    }

    /// Like [`Self::turn_to`], for a signal that may be new.
    fn turn_to_signal(&mut self, signal: u8) -> &mut Series {
        let index = self.index_of(signal).unwrap_or_else(|| {
            let fresh_for = self.fresh_for.0 as i32;
            self.series.reserve_exact(1);
            self.series.push(Series { signal, fresh_for, time: self.time.0 as i32, ..Series::default() });
            (self.series.len() - 1) as u8
        });
        self.turn_to(index)
    }
}

pub(crate) struct SampleEncoder {
    pub bits: BitWriter,
    pattern: Pattern,
}

impl SampleEncoder {
    pub fn new(start: Time) -> Self {
        Self { bits: BitWriter::default(), pattern: Pattern::new(start) }
    }

    pub fn count(&self) -> u32 {
        self.pattern.count
    }

    #[inline]
    pub fn push(&mut self, sample: StoredSample) {
        let is_later = sample.time != self.pattern.time;
        let needs_own_time = is_later || sample.fresh_for != self.pattern.fresh_for;
        if self.push_change(&sample, needs_own_time).is_none() {
            self.push_in_full(&sample, needs_own_time);
        }
        let series = &mut self.pattern.series[usize::from(self.pattern.latest)];
        if series.has_own_time {
            let distance = zigzag(sample.time.0.wrapping_sub(series.due(self.pattern.time)));
            let code = if is_later { distance.saturating_add(1) } else { 0 };
            if series.time_order.fits(code) {
                self.bits.put_number(code, &mut series.time_order);
            } else {
                self.bits.put_escape();
                self.bits.put_wide(distance);
                series.time_order.widen(distance);
            }
            let is_expected = sample.fresh_for == series.expected_fresh_for(is_later, self.pattern.fresh_for);
            self.bits.put_optional((!is_expected).then(|| zigzag(sample.fresh_for.0)));
            series.follow(sample.time, sample.fresh_for);
            (self.pattern.time, self.pattern.fresh_for) = (sample.time, sample.fresh_for);
        }
        self.pattern.count += 1;
    }

    /// Writes nothing, and returns `None`, if the sample must be stored in full.
    #[inline]
    fn push_change(&mut self, sample: &StoredSample, needs_own_time: bool) -> Option<()> {
        let expected = self.pattern.expected();
        let in_turn =
            expected.filter(|&index| self.pattern.series[usize::from(index)].signal == sample.signal);
        let index = in_turn.or_else(|| self.pattern.index_of(sample.signal))?;
        let series = &self.pattern.series[usize::from(index)];
        let is_usual =
            sample.ahead.0 == 0 && (series.has_own_time || !needs_own_time) && series.padded < MAX_PADDED;
        let decimal = Decimal::with(series.places, sample.value).filter(|_| is_usual)?;
        let change = Some(zigzag(decimal.digits.wrapping_sub(series.digits)));
        let change = change.filter(|&change| series.value_order.fits(change))?;
        if in_turn.is_none() {
            self.put_escape();
            self.bits.put(u64::from(index) << 1 | 1, self.pattern.index_bits() + 1);
            self.pattern.turn_to(index);
        }
        let series = &mut self.pattern.series[usize::from(index)];
        self.bits.put_number(change, &mut series.value_order);
        series.count_padded(decimal);
        (series.digits, self.pattern.latest) = (decimal.digits, index);
        Some(())
    }

    fn put_escape(&mut self) {
        if self.pattern.expected().is_some() {
            self.bits.put_escape();
        }
    }

    fn push_in_full(
        &mut self,
        &StoredSample { signal, value, ahead, .. }: &StoredSample,
        needs_own_time: bool,
    ) {
        self.put_escape();
        self.bits.put(u64::from(signal) << 1, 9);
        let series = self.pattern.turn_to_signal(signal);
        let has_own_time = series.has_own_time || needs_own_time;
        let shortest = Decimal::shortest(value);
        // A value that happens to end in zeros says nothing of the next one's places.
        let as_before = Decimal::with(series.places, value).filter(|_| series.padded < MAX_PADDED);
        let decimal = as_before.filter(|_| series.places < FLOAT).unwrap_or(shortest);
        self.bits.put(has_own_time.into(), 1);
        self.bits.put_optional((ahead.0 != 0).then(|| zigzag(ahead.0)));
        self.bits.put(decimal.places.into(), 4);
        self.bits.put_wide(zigzag(decimal.digits));
        series.count_padded(decimal);
        series.restart(decimal, has_own_time);
    }
}

/// A sample whose digits have not been turned into a value yet, which most readers need for few of them.
#[derive(Clone, Copy)]
pub(crate) struct Decoded {
    pub signal: u8,
    time: Time,
    decimal: Decimal,
    fresh_for: Span,
    ahead: Span,
}

impl Decoded {
    /// Returns `None` if it is malformed.
    #[inline]
    pub fn sample(self) -> Option<StoredSample> {
        let Self { signal, time, decimal, fresh_for, ahead } = self;
        Some(StoredSample { signal, time, value: decimal.value()?, fresh_for, ahead })
    }
}

pub(crate) struct SampleDecoder {
    bits: BitReader,
    pattern: Pattern,
    total: u32,
}

impl SampleDecoder {
    pub fn new(start: Time, total: u32, bytes: Vec<u8>) -> Self {
        Self { bits: BitReader::new(bytes), pattern: Pattern::new(start), total }
    }

    /// How many samples have been read.
    pub fn count(&self) -> u32 {
        self.pattern.count
    }

    #[inline]
    pub fn left(&self) -> u32 {
        self.total.saturating_sub(self.pattern.count)
    }

    /// Brings what the next samples need into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        let of_series = self.pattern.series.iter().step_by(2).fold(0, |all, series| all ^ series.signal);
        std::hint::black_box(self.bits.peek() ^ u64::from(of_series));
    }

    /// Some must be left. Returns `None` if the data is malformed.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Decoded> {
        let ahead = match self.pattern.expected() {
            Some(index)
                if let series = &mut self.pattern.series[usize::from(index)]
                    && let Some(change) = self.bits.take_number(&mut series.value_order) =>
            {
                (series.digits, self.pattern.latest) = (series.digits.wrapping_add(unzigzag(change)), index);
                Span::ZERO
            }
            _ => self.read_unexpected()?,
        };
        let series = &mut self.pattern.series[usize::from(self.pattern.latest)];
        if series.has_own_time {
            let distance = match self.bits.take_number(&mut series.time_order) {
                Some(code) => code.checked_sub(1),
                None => Some(self.bits.take_wide()).inspect(|&distance| series.time_order.widen(distance)),
            };
            if let Some(distance) = distance {
                self.pattern.time = Time(series.due(self.pattern.time).wrapping_add(unzigzag(distance)));
            }
            let expected = series.expected_fresh_for(distance.is_some(), self.pattern.fresh_for);
            self.pattern.fresh_for = self.bits.take_optional().map(unzigzag).map_or(expected, Span);
            series.follow(self.pattern.time, self.pattern.fresh_for);
        }
        self.pattern.count += 1;
        let decimal = Decimal { digits: series.digits, places: series.places };
        let Pattern { time, fresh_for, .. } = self.pattern;
        Some(Decoded { signal: series.signal, time, decimal, fresh_for, ahead })
    }

    /// Returns the sample's `ahead`.
    #[inline(never)]
    fn read_unexpected(&mut self) -> Option<Span> {
        if self.bits.take(1) == 1 {
            let index = self.bits.take(self.pattern.index_bits()) as u8;
            self.pattern.series.get(usize::from(index))?;
            let series = self.pattern.turn_to(index);
            let change = self.bits.take_number(&mut series.value_order)?;
            series.digits = series.digits.wrapping_add(unzigzag(change));
            return Some(Span::ZERO);
        }
        let signal = self.bits.take(8) as u8;
        let (series, has_own_time) = (self.pattern.turn_to_signal(signal), self.bits.take(1) == 1);
        let ahead = Span(self.bits.take_optional().map_or(0, unzigzag));
        let places = self.bits.take(4) as u8;
        series.restart(Decimal { digits: unzigzag(self.bits.take_wide()), places }, has_own_time);
        (!self.bits.has_overrun()).then_some(ahead)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value() -> impl Strategy<Value = Result<f64, Fault>> {
        prop_oneof![
            any::<u64>().prop_map(|bits| Ok(f64::from_bits(bits))),
            (1.0..1.1).prop_map(Ok),
            (-100_000..100_000, 0..5)
                .prop_map(|(digits, places)| Ok(f64::from(digits) / 10_f64.powi(places))),
            (0..3).prop_map(|whole| Ok(f64::from(whole))),
            Just(Ok(-0.0)),
            Just(Err(Fault::Absurd)),
            Just(Err(Fault::Contradicted)),
        ]
    }

    /// Mostly `usual`, and sometimes anything.
    fn mostly(usual: impl Strategy<Value = i64> + 'static) -> impl Strategy<Value = i64> {
        prop_oneof![20 => usual, 1 => any::<i64>()]
    }

    fn encoded(samples: &[StoredSample]) -> Vec<u8> {
        let mut encoder = SampleEncoder::new(Time(0));
        for record in samples.chunks(7) {
            encoder.bits.resume();
            record.iter().for_each(|&sample| encoder.push(sample));
            encoder.bits.pause();
        }
        encoder.bits.bytes().into()
    }

    proptest! {
        #![proptest_config(unstrand_controller::testing::seeded(256))]

        #[test]
        fn every_bit_comes_back(
            signals in 1..4_i64,
            parts in prop::collection::vec((mostly(prop_oneof![9 => Just(0), 1 => 0..3_i64]), mostly(0..3_i64), value(), mostly(prop_oneof![9 => Just(9), 1 => Just(8)]), mostly(Just(0))), 1..300),
        ) {
            let mut time = 0_i64;
            let samples: Vec<_> = (0..).zip(parts).map(|(index, (stray, gap, value, fresh_for, ahead))| {
                time = time.wrapping_add(gap);
                let signal = stray.wrapping_add(index % signals) as u8;
                StoredSample { signal, time: Time(time), value, fresh_for: Span(fresh_for), ahead: Span(ahead) }
            }).collect();
            let mut decoder = SampleDecoder::new(Time(0), samples.len() as u32, encoded(&samples));
            let bits = |sample: StoredSample| (sample.value.map(f64::to_bits), StoredSample { value: Ok(0.0), ..sample });
            for sample in samples {
                prop_assert_eq!(bits(decoder.next().unwrap().sample().unwrap()), bits(sample));
            }
            prop_assert_eq!(decoder.left(), 0);
        }

        #[test]
        fn any_bytes_come_to_an_end(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
            let most = 8 * bytes.len();
            let mut decoder = SampleDecoder::new(Time(0), u32::MAX, bytes);
            prop_assert!(std::iter::from_fn(|| decoder.next().map(Decoded::sample)).take(most + 2).count() <= most + 1);
        }
    }

    /// A page of `dcgm-exporter` that is scraped again has the same time, and is fresh for longer.
    #[test]
    fn a_fresh_for_that_keeps_changing_is_stored_once_for_all_signals() {
        let sample = |index: i64| StoredSample {
            signal: (index % 10) as u8,
            time: Time(index / 30 * 30_000),
            value: Ok(400.0),
            fresh_for: Span(30_000 + index / 10 % 3 * 10_001),
            ahead: Span::ZERO,
        };
        assert!(encoded(&Vec::from_iter((0..3000).map(sample))).len() < 3000);
    }

    #[test]
    fn one_long_value_does_not_make_the_later_ones_long() {
        for first in [0.123_456_789, 0.1 + 0.2] {
            let sample = |index: i32| StoredSample {
                signal: 0,
                time: Time(5000 * i64::from(index)),
                value: Ok(if index == 0 { first } else { f64::from(400 + index % 3) }),
                fresh_for: Span(15_000),
                ahead: Span::ZERO,
            };
            assert!(encoded(&Vec::from_iter((0..1000).map(sample))).len() < 1200);
        }
    }
}
