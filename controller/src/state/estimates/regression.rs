//! Bayesian linear regression that takes one observation at a time, and whose weights may drift. It is a Kalman filter.

/// An observation further than this many standard deviations from its prediction is weighted down.
const OUTLIER_SIGMAS: f64 = 3.0;
/// An estimate of noise rests on no more than about this many errors, so that it follows a change.
const MAX_INFORMATION: f64 = 20.0;

/// The mean and the variance of a quantity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Normal {
    pub mean: f64,
    pub variance: f64,
}

/// Before any observation every weight is standard normal, so the size of a term says how large its effect may be.
#[derive(Clone, Debug)]
pub(crate) struct Regression {
    means: Vec<f64>,
    /// Row by row.
    covariances: Vec<f64>,
    totals: Vec<Total>,
}

/// A sum of past predictions. Later observations still correct it, through its covariance with the weights.
#[derive(Clone, Debug)]
struct Total {
    value: Normal,
    covariances: Vec<f64>,
}

impl Regression {
    pub fn new(terms: usize, totals: usize) -> Self {
        let mut covariances = vec![0.0; terms * terms];
        covariances.iter_mut().step_by(terms + 1).for_each(|variance| *variance = 1.0);
        let total = Total { value: Normal::default(), covariances: vec![0.0; terms] };
        Self { means: vec![0.0; terms], covariances, totals: vec![total; totals] }
    }

    pub fn mean(&self, terms: &[f64]) -> f64 {
        dot(&self.means, terms)
    }

    pub fn predict(&self, terms: &[f64]) -> Normal {
        Normal { mean: self.mean(terms), variance: dot(&self.covariances_with(terms), terms).max(0.0) }
    }

    /// Learns that the terms add up to `value`, give or take noise of that variance. Returns the error of the prediction,
    /// with the variance that the error was expected to have.
    pub fn observe(&mut self, terms: &[f64], value: f64, noise: f64) -> Normal {
        let covariances = self.covariances_with(terms);
        let (error, expected) = (value - self.mean(terms), dot(&covariances, terms).max(0.0) + noise);
        let variance = expected.max((error / OUTLIER_SIGMAS).powi(2));
        for total in &mut self.totals {
            let covariance = dot(&total.covariances, terms);
            total.value.mean += covariance * error / variance;
            total.value.variance -= covariance * covariance / variance;
            add(&mut total.covariances, &covariances, -covariance / variance);
        }
        add(&mut self.means, &covariances, error / variance);
        for (row, covariance) in self.covariances.chunks_mut(terms.len()).zip(&covariances) {
            add(row, &covariances, -covariance / variance);
        }
        Normal { mean: error, variance: expected }
    }

    /// Lets a weight drift back toward its prior, so that it keeps this correlation with its present value.
    pub fn drift(&mut self, index: usize, correlation: f64) {
        let count = self.means.len();
        self.means[index] *= correlation;
        self.totals.iter_mut().for_each(|total| total.covariances[index] *= correlation);
        for other in 0..count {
            self.covariances[index * count + other] *= correlation;
            self.covariances[other * count + index] *= correlation;
        }
        self.covariances[index * count + index] += 1.0 - correlation * correlation;
    }

    /// Adds the prediction for these terms, and a known `offset`, to a total.
    pub fn add_to_total(&mut self, index: usize, terms: &[f64], offset: f64) {
        let (mean, covariances) = (self.mean(terms), self.covariances_with(terms));
        let total = &mut self.totals[index];
        total.value.mean += mean + offset;
        total.value.variance += 2.0 * dot(&total.covariances, terms) + dot(&covariances, terms);
        add(&mut total.covariances, &covariances, 1.0);
    }

    pub fn total(&self, index: usize) -> Normal {
        self.totals[index].value
    }

    /// Each weight's covariance with the sum of the terms. Most terms are zero, and cost nothing.
    fn covariances_with(&self, terms: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; terms.len()];
        for (row, &term) in self.covariances.chunks(terms.len()).zip(terms).filter(|each| *each.1 != 0.0) {
            add(&mut sums, row, term);
        }
        sums
    }
}

/// The variance of one source of noise, learnt from the errors of predictions by Fisher scoring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Noise {
    pub variance: f64,
    least: f64,
    information: f64,
}

impl Noise {
    /// Both are standard deviations.
    pub fn new(first: f64, least: f64) -> Self {
        Self { variance: first * first, least: least * least, information: 0.5 }
    }

    /// `amount` times the variance was this source's part of the variance that `error` was expected to have.
    pub fn learn(&mut self, amount: f64, error: Normal) {
        let share = amount * self.variance / error.variance;
        let surprise = (error.mean.powi(2) / error.variance).min(OUTLIER_SIGMAS.powi(2)) - 1.0;
        self.information = (self.information + share * share).min(MAX_INFORMATION);
        self.variance =
            (self.variance * (share * surprise / self.information).min(1.0).exp()).max(self.least);
    }
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub(super) fn add(sums: &mut [f64], values: &[f64], factor: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
