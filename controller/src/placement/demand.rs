//! The sizes of job that are worth leaving room for, learnt from those seen so far.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::request::Shape;

const MAX_RECENT_REQUESTS: usize = 4096;
/// Each shape adds computing time for every node, and the rarer shapes hardly change a choice.
const MAX_SHAPES: usize = 64;

/// How often each shape that needs a GPU was seen.
#[derive(Clone, Debug, Default)]
pub(super) struct ShapeCounts(BTreeMap<Shape, u32>);

impl FromIterator<Shape> for ShapeCounts {
    fn from_iter<I: IntoIterator<Item = Shape>>(shapes: I) -> Self {
        let mut counts = Self::default();
        shapes.into_iter().filter(|shape| shape.gpus > 0).for_each(|shape| counts.add(shape, 1));
        counts
    }
}

impl ShapeCounts {
    fn add(&mut self, shape: Shape, count: u32) {
        *self.0.entry(shape).or_default() += count;
    }

    fn remove(&mut self, shape: Shape) {
        if let Some(count) = self.0.remove(&shape).filter(|&count| count > 1) {
            self.add(shape, count - 1);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct RecentRequests {
    oldest_first: VecDeque<Shape>,
    counts: ShapeCounts,
}

impl RecentRequests {
    pub fn record(&mut self, shape: Shape) {
        if shape.gpus == 0 {
            return;
        }
        self.oldest_first.push_back(shape);
        self.counts.add(shape, 1);
        if self.oldest_first.len() > MAX_RECENT_REQUESTS {
            self.oldest_first.pop_front().into_iter().for_each(|oldest| self.counts.remove(oldest));
        }
    }

    /// The most common shapes among the recent requests and `jobs`, each with its share of the shapes
    /// returned.
    pub fn mixed_with(&self, jobs: &ShapeCounts) -> Vec<(Shape, f64)> {
        let mut both = self.counts.clone();
        jobs.0.iter().for_each(|(&shape, &count)| both.add(shape, count));
        let mut commonest: Vec<_> = both.0.into_iter().collect();
        commonest.sort_by_key(|&(_, count)| Reverse(count));
        commonest.truncate(MAX_SHAPES);
        let total: f64 = commonest.iter().map(|&(_, count)| f64::from(count)).sum();
        commonest.into_iter().map(|(shape, count)| (shape, f64::from(count) / total)).collect()
    }
}
