//! A table of loads over time, in bounded memory. When it is full, neighbouring rows merge and keep their
//! higher load.

/// Each cell takes four bytes. This is enough for a month of one-minute rows for about 270 limits.
pub(super) const MAX_CELLS: usize = 12_000_000;
const MIN_ROWS: usize = 64;

#[derive(Clone, Debug, Default)]
pub(crate) struct LoadSeries {
    width: usize,
    max_cells: usize,
    /// The duration of each row.
    seconds: Vec<f32>,
    /// The loads in watts, row by row. NaN marks an unknown load.
    cells: Vec<f32>,
    /// How often the rows have merged, and how many moments the last row has taken.
    merges: u32,
    moments_in_last: usize,
}

impl LoadSeries {
    pub fn new(width: usize, max_cells: usize) -> Self {
        Self { width, max_cells, ..Self::default() }
    }

    pub fn push(&mut self, loads: &[f32]) {
        if self.moments_in_last.is_multiple_of(1 << self.merges) {
            if self.cells.len() + self.width > self.max_cells
                && self.seconds.len() >= MIN_ROWS
                && self.seconds.len().is_multiple_of(2)
            {
                self.merge_rows();
            }
            self.cells.extend(loads);
            self.seconds.push(0.0);
            self.moments_in_last = 0;
        } else {
            let last = self.cells.len() - self.width;
            self.cells[last..].iter_mut().zip(loads).for_each(|(cell, &load)| *cell = cell.max(load));
        }
        self.moments_in_last += 1;
    }

    /// Adds to the duration of the latest row.
    pub fn add_duration(&mut self, seconds: f64) {
        self.seconds.last_mut().into_iter().for_each(|last| *last += seconds as f32);
    }

    fn merge_rows(&mut self) {
        let (rows, width) = (self.seconds.len() / 2, self.width);
        for row in 0..rows {
            self.seconds[row] = self.seconds[2 * row] + self.seconds[2 * row + 1];
            for column in 0..width {
                let [first, second] =
                    [2 * row, 2 * row + 1].map(|source_row| self.cells[source_row * width + column]);
                self.cells[row * width + column] = first.max(second);
            }
        }
        self.seconds.truncate(rows);
        self.cells.truncate(rows * width);
        self.merges += 1;
    }

    /// Each row's duration in seconds, and its loads.
    pub fn rows(&self) -> impl Iterator<Item = (f64, &[f32])> + Clone {
        self.seconds.iter().map(|&seconds| f64::from(seconds)).zip(self.cells.chunks(self.width.max(1)))
    }

    /// A column's time-weighted mean and its quantiles at `shares`, over the time in which its load was
    /// known.
    pub fn statistics<const N: usize>(&self, column: usize, shares: [f64; N]) -> Option<(f64, [f64; N])> {
        let known = self
            .rows()
            .map(|(seconds, row)| (row[column], seconds as f32))
            .filter(|(load, _)| !load.is_nan());
        let mut loads: Vec<_> = known.collect();
        loads.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let total =
            Some(loads.iter().map(|each| f64::from(each.1)).sum::<f64>()).filter(|&total| total > 0.0)?;
        let mean =
            loads.iter().map(|&(load, seconds)| f64::from(load) * f64::from(seconds)).sum::<f64>() / total;
        let quantile = |share: f64| {
            let mut above = 0.0;
            let first_within = loads.iter().find(|&&(_, seconds)| {
                above += f64::from(seconds);
                above > (1.0 - share) * total
            });
            first_within.map_or(mean, |each| each.0.into())
        };
        Some((mean, shares.map(quantile)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_merges_rows_and_loses_no_peak_and_no_time() {
        let width = MAX_CELLS / 100;
        let mut series = LoadSeries::new(width, MAX_CELLS);
        for moment in 0..1000 {
            series.push(&vec![if moment == 333 { 9.0 } else { 1.0 }; width]);
            series.add_duration(60.0);
        }
        assert!(series.cells.len() <= MAX_CELLS);
        assert_eq!(series.rows().map(|row| row.0).sum::<f64>(), 60_000.0);
        assert_eq!(series.statistics(7, [1.0, 0.9]).unwrap().1, [9.0, 1.0]);
    }
}
