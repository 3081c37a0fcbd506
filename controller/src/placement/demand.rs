//! The sizes of job that are worth leaving room for, learnt from those seen so far.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::request::Shape;

const REQUESTS_REMEMBERED: usize = 4096;
/// Each costs time on every node, and rarer ones hardly change a choice.
const SHAPES_WEIGHED: usize = 64;

/// How often each shape that needs a GPU was seen.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally(BTreeMap<Shape, u32>);

impl FromIterator<Shape> for Tally {
    fn from_iter<I: IntoIterator<Item = Shape>>(shapes: I) -> Self {
        let mut tally = Self::default();
        shapes.into_iter().filter(|shape| shape.gpus > 0).for_each(|shape| tally.add(shape, 1));
        tally
    }
}

impl Tally {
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
    tally: Tally,
}

impl RecentRequests {
    pub fn note(&mut self, shape: Shape) {
        if shape.gpus == 0 {
            return;
        }
        self.oldest_first.push_back(shape);
        self.tally.add(shape, 1);
        if self.oldest_first.len() > REQUESTS_REMEMBERED {
            self.oldest_first.pop_front().into_iter().for_each(|oldest| self.tally.remove(oldest));
        }
    }

    /// The commonest shapes among these and `jobs`, each with its share of them.
    pub fn mixed_with(&self, jobs: &Tally) -> Vec<(Shape, f64)> {
        let mut both = self.tally.clone();
        jobs.0.iter().for_each(|(&shape, &count)| both.add(shape, count));
        let mut commonest: Vec<_> = both.0.into_iter().collect();
        commonest.sort_by_key(|&(_, count)| Reverse(count));
        commonest.truncate(SHAPES_WEIGHED);
        let total: f64 = commonest.iter().map(|&(_, count)| f64::from(count)).sum();
        commonest.into_iter().map(|(shape, count)| (shape, f64::from(count) / total)).collect()
    }
}
