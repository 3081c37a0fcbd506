//! One column's readings over time, and the merging of many into one sequence of moments.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use unstrand_controller::input::{Fault, Inputs, Sample};
use unstrand_controller::signal::SignalId;
use unstrand_controller::state::GAPS_UNTIL_STALE;
use unstrand_controller::time::{Span, Time};

/// Stands in for the usual gap of a column with a single reading.
const LONE_READING_GAP: Span = Span::minutes(1);

#[derive(Debug)]
pub struct Track {
    pub signal: SignalId,
    /// In order of time. NaN marks a cell that holds no number.
    cells: Vec<(Time, f64)>,
    fresh_for: Span,
}

impl Track {
    pub(super) fn new(signal: SignalId, mut cells: Vec<(Time, f64)>) -> Self {
        cells.sort_by_key(|cell| cell.0);
        cells.dedup();
        let mut gaps: Vec<_> =
            cells.windows(2).map(|pair| pair[1].0 - pair[0].0).filter(|&gap| gap > Span::ZERO).collect();
        gaps.sort_unstable();
        let usual_gap = gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(LONE_READING_GAP);
        Self { signal, cells, fresh_for: usual_gap * GAPS_UNTIL_STALE }
    }

    pub fn samples(&self) -> impl DoubleEndedIterator<Item = Sample> + ExactSizeIterator {
        self.cells.iter().map(|&(time, value)| {
            let value = if value.is_nan() { Err(Fault::Unreadable) } else { Ok(value) };
            Sample { signal: self.signal, time, value, fresh_for: self.fresh_for }
        })
    }

    pub(super) fn doubts(&self) -> Vec<String> {
        let not_numbers = self.cells.iter().filter(|cell| cell.1.is_nan()).count();
        let repeats = self.cells.windows(2).filter(|pair| pair[0].0 == pair[1].0).count();
        let doubts = [
            self.cells.is_empty().then(|| "it is empty".into()),
            (not_numbers > 0).then(|| format!("cells that hold no number count as bad readings: {not_numbers}")),
            (repeats > 0).then(|| format!("rows that repeat a time with another value: {repeats}; check the zone, and that it holds one point")),
        ];
        doubts.into_iter().flatten().collect()
    }
}

/// Each moment at which any track has a reading, with those readings.
pub fn in_order(tracks: &[Track]) -> impl Iterator<Item = (Time, Inputs)> {
    let mut cursors: Vec<_> = tracks.iter().map(|track| track.samples().peekable()).collect();
    let mut next: BinaryHeap<_> = cursors
        .iter_mut()
        .enumerate()
        .filter_map(|(index, cursor)| Some(Reverse((cursor.peek()?.time, index))))
        .collect();
    std::iter::from_fn(move || {
        let Reverse((now, _)) = *next.peek()?;
        let mut inputs = Inputs::default();
        while let Some(&Reverse((_, index))) = next.peek().filter(|head| head.0.0 == now) {
            next.pop();
            inputs.samples.extend(cursors[index].next());
            next.extend(cursors[index].peek().map(|sample| Reverse((sample.time, index))));
        }
        Some((now, inputs))
    })
}
