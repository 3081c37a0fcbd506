//! Recordings that take the place of the simulator's own loads and weather. A program supplies them, and no file does.

use std::sync::Arc;

use unstrand_model::time::Span;

/// Evenly spaced values, which start again when they end.
#[derive(Clone, Debug)]
pub struct Trace {
    every: f64,
    values: Arc<[f64]>,
}

/// What a workload replays.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    /// For each node of one training job, the share of the way from rest to full draw that its GPUs are at. A job's nodes
    /// take neighbouring traces from one random time on, so that they swing together and unrelated jobs do not.
    pub training_nodes: Vec<Trace>,
    /// An inference server's load, as a multiple of its usual one. Each server starts at a random time.
    pub requests: Option<Trace>,
    /// The work offered, as a multiple of the workload's `load`. It replaces the `swing`.
    pub load: Option<Trace>,
}

impl Trace {
    /// Returns `None` if there are no values, or no time between them.
    pub fn new(every: Span, values: Vec<f64>) -> Option<Self> {
        (every > Span::ZERO && !values.is_empty())
            .then(|| Self { every: every.as_seconds(), values: values.into() })
    }

    /// The same shape with a mean of 1.
    pub fn relative(&self) -> Self {
        let mean = self.mean();
        Self { every: self.every, values: self.values.iter().map(|value| value / mean).collect() }
    }

    pub fn at(&self, seconds: f64) -> f64 {
        self.values[((seconds / self.every).floor() as i64).rem_euclid(self.values.len() as i64) as usize]
    }

    pub fn seconds(&self) -> f64 {
        self.every * self.values.len() as f64
    }

    pub fn mean(&self) -> f64 {
        self.values.iter().sum::<f64>() / self.values.len() as f64
    }
}
