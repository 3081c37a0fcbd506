//! Time-weighted statistics over a sliding window, in bounded memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use unstrand_model::time::{Span, Time};

/// Samples closer together than 1/32 of the window are merged, which keeps a window near 2 KB.
const SLICES: i64 = 32;
/// Reading an old slice is a cache miss, so expired slices are dropped several at a time.
const DROPPED_AT_ONCE: usize = 4;
/// Neighbouring quantile bins differ by this factor, so a bin's centre is within 0.5% of its values.
const BIN_GROWTH: f64 = 1.01;
/// Smaller magnitudes share the bin of zero.
const MIN_BINNED: f64 = 1e-6;

/// A value that held from one time to another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub value: f64,
    pub from: Time,
    pub to: Time,
}

/// Weighted moments, merged by Chan's rule so that large steady values keep an exact spread.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moments {
    /// In milliseconds.
    pub weight: f64,
    pub mean: f64,
    squares: f64,
    pub min: f64,
    pub max: f64,
}

impl Moments {
    pub(super) const EMPTY: Self =
        Self { weight: 0.0, mean: 0.0, squares: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY };

    pub(super) fn of(stretch: Stretch) -> Self {
        let Stretch { value, from, to } = stretch;
        Self { weight: (to - from).0.max(0) as f64, mean: value, squares: 0.0, min: value, max: value }
    }

    pub(super) fn merge(&mut self, other: Self) {
        let weight = self.weight + other.weight;
        let share = if weight > 0.0 { other.weight / weight } else { 1.0 };
        let gap = other.mean - self.mean;
        self.squares += other.squares + gap * gap * self.weight * share;
        self.mean += gap * share;
        self.weight = weight;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    pub fn stddev(&self) -> f64 {
        (self.squares / self.weight.max(1.0)).sqrt()
    }
}

/// A signal's values over some time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HistoryBucket {
    pub from: Time,
    pub to: Time,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Slice {
    from: Time,
    to: Time,
    moments: Moments,
}

impl Slice {
    /// Whether the slice has one value throughout, which the stretch goes on with. Merging the two then loses nothing.
    fn is_continued_by(&self, Stretch { value, from, .. }: Stretch) -> bool {
        let Moments { weight, min, max, .. } = self.moments;
        (min, max, self.to) == (value, value, from) && weight == (self.to - self.from).0 as f64
    }

    /// The share of the slice that lies after `cutoff`.
    fn share_after(&self, cutoff: Time) -> f64 {
        if self.from >= cutoff {
            1.0
        } else {
            (self.to - cutoff).0.max(0) as f64 / (self.to - self.from).0.max(1) as f64
        }
    }
}

/// Time spent in each bin.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Histograms {
    /// The histogram of the newest slice, sorted by bin.
    newest: Vec<(i32, f32)>,
    /// The histograms of the older slices, concatenated. `lengths` holds each one's number of entries.
    older: VecDeque<(i32, f32)>,
    lengths: VecDeque<usize>,
}

/// A replay updates thousands of windows at each timestamp, so it is limited by memory access. The newest
/// slice is therefore stored inline, and the queue of older slices is touched only at its two ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Window {
    pub span: Span,
    /// Values that end before this time will never be read, and are skipped.
    pub wanted_from: Time,
    newest: Option<Slice>,
    older: VecDeque<Slice>,
    /// Present only if a policy asks for quantiles.
    histograms: Option<Box<Histograms>>,
}

impl Window {
    pub fn new(span: Span, with_quantiles: bool) -> Self {
        Self {
            span,
            wanted_from: Time::LONG_AGO,
            newest: None,
            older: VecDeque::new(),
            histograms: with_quantiles.then(Box::default),
        }
    }

    pub fn has_quantiles(&self) -> bool {
        self.histograms.is_some()
    }

    /// Stretches must come in order of time.
    pub fn add(&mut self, stretch: Stretch) {
        if stretch.to < self.wanted_from {
            return;
        }
        let width = Span(self.span.0 / SLICES);
        let moments = Moments::of(stretch);
        match &mut self.newest {
            Some(last)
                if (stretch.from - last.from <= width && stretch.to - stretch.from < width)
                    || (last.is_continued_by(stretch) && stretch.to - last.from <= self.span) =>
            {
                last.to = stretch.to;
                last.moments.merge(moments);
            }
            _ => self.open_slice(Slice { from: stretch.from, to: stretch.to, moments }),
        }
        if let Some(Histograms { newest, .. }) = self.histograms.as_deref_mut() {
            let bin = bin_of(stretch.value);
            match newest.binary_search_by_key(&bin, |entry| entry.0) {
                Ok(index) => newest[index].1 += moments.weight as f32,
                Err(index) => newest.insert(index, (bin, moments.weight as f32)),
            }
        }
    }

    fn open_slice(&mut self, slice: Slice) {
        let cutoff = slice.to - self.span;
        let Some(closed) = self.newest.replace(slice) else { return };
        if self.older.len() == self.older.capacity() {
            if self.older.get(DROPPED_AT_ONCE - 1).is_some_and(|old| old.to <= cutoff) {
                self.older.drain(..DROPPED_AT_ONCE);
                if let Some(Histograms { older, lengths, .. }) = self.histograms.as_deref_mut() {
                    older.drain(..lengths.drain(..DROPPED_AT_ONCE).sum::<usize>());
                }
            } else {
                // Doubling the capacity would waste nearly as much memory as a full window needs.
                self.older.reserve_exact(DROPPED_AT_ONCE);
            }
        }
        self.older.push_back(closed);
        if let Some(Histograms { newest, older, lengths }) = self.histograms.as_deref_mut() {
            lengths.push_back(newest.len());
            older.extend(newest.drain(..));
        }
    }

    /// Oldest first. Some may lie wholly before the window.
    fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.older.iter().chain(&self.newest)
    }

    pub fn history(&self, latest: Option<Stretch>, now: Time) -> Vec<HistoryBucket> {
        let cutoff = now - self.span;
        let closed = self.slices().map(|slice| (slice.from, slice.to, slice.moments));
        let all = closed.chain(latest.map(|open| (open.from, open.to, Moments::of(open))));
        let spread = |(from, to, Moments { min, mean, max, .. })| HistoryBucket {
            from: cutoff.max(from),
            to,
            min,
            mean,
            max,
        };
        all.filter(|slice| slice.1 > cutoff).map(spread).collect()
    }

    /// The window that ends with `latest`, the value that still holds.
    pub fn moments(&self, latest: Stretch) -> Moments {
        let cutoff = latest.to - self.span;
        let mut total = Moments::EMPTY;
        for slice in self.slices().filter(|slice| slice.to > cutoff) {
            let share = slice.share_after(cutoff);
            total.merge(Moments {
                weight: slice.moments.weight * share,
                squares: slice.moments.squares * share,
                ..slice.moments
            });
        }
        total.merge(Moments::of(Stretch { from: latest.from.max(cutoff), ..latest }));
        total
    }

    /// The value that the signal was at or below for the share `q` of the time.
    pub fn quantile(&self, latest: Stretch, q: f64) -> f64 {
        let (cutoff, total) = (latest.to - self.span, self.moments(latest));
        if q <= 0.0 || q >= 1.0 {
            return if q <= 0.0 { total.min } else { total.max };
        }
        let mut bins = vec![(bin_of(latest.value), (latest.to - latest.from.max(cutoff)).0 as f64)];
        if let Some(Histograms { newest, older, lengths }) = self.histograms.as_deref() {
            let mut entries = older.iter().chain(newest);
            for (slice, &length) in self.slices().zip(lengths.iter().chain([&newest.len()])) {
                let share = slice.share_after(cutoff);
                bins.extend(
                    entries.by_ref().take(length).map(|&(bin, weight)| (bin, f64::from(weight) * share)),
                );
            }
        }
        bins.sort_unstable_by_key(|entry| entry.0);
        let mut below = 0.0;
        let reached = bins.iter().find(|(_, weight)| {
            below += weight;
            below >= q * total.weight
        });
        reached.map_or(total.max, |&(bin, _)| centre_of(bin).max(total.min).min(total.max))
    }
}

// If this is inlined, the logarithm is computed even for windows that keep no quantiles.
#[inline(never)]
fn bin_of(value: f64) -> i32 {
    let magnitude = (value.abs() / MIN_BINNED).max(1.0).log(BIN_GROWTH);
    (magnitude + 0.5).copysign(value) as i32
}

fn centre_of(bin: i32) -> f64 {
    MIN_BINNED * BIN_GROWTH.powi(bin.abs()) * f64::from(bin.signum())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Adds one value per second to a window, and returns the last value as the stretch that is still open.
    fn filled(span: Span, values: &[f64]) -> (Window, Stretch) {
        let stretch = |second: usize| Stretch {
            value: values[second],
            from: Time(second as i64 * 1000),
            to: Time(second as i64 * 1000 + 1000),
        };
        let mut window = Window::new(span, true);
        (0..values.len() - 1).for_each(|second| window.add(stretch(second)));
        (window, stretch(values.len() - 1))
    }

    #[test]
    fn a_dense_signal_stays_within_two_kilobytes() {
        let (window, _) = filled(Span::minutes(60), &Vec::from_iter((0..20_000).map(f64::from)));
        assert!(window.older.capacity() * size_of::<Slice>() <= 2048);
    }

    #[test]
    fn a_steady_signal_takes_a_few_slices_and_still_leaves_the_window_on_time() {
        let (window, latest) = filled(Span::minutes(60), &[vec![5.0; 20_000], vec![1.0; 2701]].concat());
        assert!(window.older.capacity() <= 2 * DROPPED_AT_ONCE);
        assert!((window.moments(latest).mean - 2.0).abs() < 2e-3);
        assert_eq!(window.quantile(latest, 0.8).round(), 5.0);
    }

    #[test]
    fn a_large_steady_value_has_no_spread() {
        let (window, latest) = filled(Span::minutes(10), &vec![23_456_789.1; 900]);
        assert!(window.moments(latest).stddev() < 1e-6);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn a_full_window_agrees_with_plain_arithmetic(values in prop::collection::vec(-500.0..2000.0f64, 640), q in 0.01..0.99f64) {
            let (window, latest) = filled(Span::seconds(640), &values);
            let found = window.moments(latest);
            let mean = values.iter().sum::<f64>() / 640.0;
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / 640.0;
            prop_assert!((found.mean - mean).abs() < 1e-6 && (found.stddev() - variance.sqrt()).abs() < 1e-6);

            let mut sorted = values.clone();
            sorted.sort_by(f64::total_cmp);
            let exact = sorted[(q * 640.0).ceil() as usize - 1];
            prop_assert_eq!((found.min, found.max), (sorted[0], sorted[639]));
            prop_assert!((window.quantile(latest, q) - exact).abs() <= 0.01 * exact.abs());
        }

        #[test]
        fn extremes_span_the_window_and_little_more(values in prop::collection::vec(0.0..100.0, 700..1500)) {
            let (window, latest) = filled(Span::seconds(640), &values);
            let peak = |seconds: usize| values[values.len() - seconds..].iter().copied().fold(0.0, f64::max);
            let found = window.moments(latest);
            prop_assert!(found.max >= peak(640) && found.max <= peak(640 + 21));
            prop_assert!((found.weight - 640_000.0).abs() < 1.0);
        }
    }
}
