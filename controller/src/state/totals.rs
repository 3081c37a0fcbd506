//! A signal's statistics over a whole assessment.

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::time::Span;

use super::window::Stretch;

/// A signal's good readings over a whole assessment. The mean weighs them by time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Summary {
    pub samples: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Totals {
    pub samples: u64,
    /// The shortest time for which a reading held.
    pub shortest: Span,
    /// The time for which readings held, and the sum of each reading times its time, in milliseconds.
    weight: f64,
    sum: f64,
    min: f64,
    max: f64,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            samples: 0,
            shortest: Span(i64::MAX),
            weight: 0.0,
            sum: 0.0,
            min: f64::INFINITY,
            max: f64::NEG_INFINITY,
        }
    }
}

impl Totals {
    #[inline]
    pub(super) fn add(&mut self, Stretch { value, from, to }: Stretch) {
        if to > from {
            let weight = (to - from).0 as f64;
            (self.weight, self.sum) = (self.weight + weight, self.sum + weight * value);
            self.shortest = self.shortest.min(to - from);
        }
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
    }

    pub fn merge(&mut self, other: Self) {
        (self.samples, self.shortest) = (self.samples + other.samples, self.shortest.min(other.shortest));
        (self.weight, self.sum) = (self.weight + other.weight, self.sum + other.sum);
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    /// `None` if every reading was taken during a hold.
    pub fn summary(self) -> Option<Summary> {
        let Self { samples, min, max, .. } = self;
        let mean = if self.weight > 0.0 { self.sum / self.weight } else { min.midpoint(max) };
        (min <= max).then(|| Summary { samples, min, mean: mean.clamp(min, max), max })
    }
}
