//! Means over time, in a bounded number of equal steps that widen as the period grows.

use unstrand_model::time::{Span, Time};

const FIRST_WIDTH: Span = Span::seconds(15);

/// Each row has a value for each step, or none where nothing was measured.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// Where each step starts.
    pub times: Vec<Time>,
    pub rows: Vec<Vec<Option<f64>>>,
}

#[derive(Clone, Debug)]
pub(super) struct Timeline<const STEPS: usize> {
    start: Option<Time>,
    width: Span,
    /// By row and step, a weighted sum and its weight.
    rows: Vec<Vec<(f64, f64)>>,
}

impl<const STEPS: usize> Default for Timeline<STEPS> {
    fn default() -> Self {
        Self { start: None, width: FIRST_WIDTH, rows: Vec::new() }
    }
}

impl<const STEPS: usize> Timeline<STEPS> {
    pub fn add(&mut self, row: usize, from: Time, to: Time, value: f64) {
        let start = *self.start.get_or_insert(from.floor(Span::minutes(1)));
        while to - start > self.width * STEPS as i64 {
            self.widen();
        }
        if self.rows.len() <= row {
            self.rows.resize(row + 1, Vec::new());
        }
        let (cells, mut from) = (&mut self.rows[row], from.max(start));
        while from < to {
            let step = (from - start).0 / self.width.0;
            let until = to.min(start + self.width * (step + 1));
            cells.resize(cells.len().max(step as usize + 1), (0.0, 0.0));
            let (cell, weight) = (&mut cells[step as usize], (until - from).as_seconds());
            *cell = (cell.0 + value * weight, cell.1 + weight);
            from = until;
        }
    }

    fn widen(&mut self) {
        self.width = self.width * 2;
        let merge =
            |pair: &[(f64, f64)]| pair.iter().fold((0.0, 0.0), |sum, cell| (sum.0 + cell.0, sum.1 + cell.1));
        self.rows.iter_mut().for_each(|cells| *cells = cells.chunks(2).map(merge).collect());
    }

    pub fn series(&self, rows: usize) -> Series {
        let steps = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let mean = |row: usize, step: usize| {
            let &(sum, weight) = self.rows.get(row)?.get(step)?;
            super::ratio(sum, weight)
        };
        Series {
            times: (0..steps).filter_map(|step| Some(self.start? + self.width * step as i64)).collect(),
            rows: (0..rows).map(|row| (0..steps).map(|step| mean(row, step)).collect()).collect(),
        }
    }
}
