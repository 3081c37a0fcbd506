//! The sum of a list whose items change a few at a time.

use std::ops::AddAssign;

use crate::lists::{Marks, grown_to};

const BRANCHES: usize = 8;

/// Only the partial sums above a changed item are added up again. Subtracting an item's old value from the total would be
/// simpler, but its rounding errors would leave a little of everything that was ever in the list.
#[derive(Clone, Default)]
pub(super) struct SumTree<T> {
    /// The items, and then each level of partial sums.
    levels: Vec<Vec<T>>,
    /// By level, the partial sums above it that are out of date.
    outdated: Vec<Marks>,
    total: T,
}

impl<T: Copy + Default + AddAssign> SumTree<T> {
    pub fn get(&self, index: usize) -> Option<&T> {
        self.levels.first()?.get(index)
    }

    pub fn set(&mut self, index: usize, item: T) {
        self.put(0, index, item);
    }

    fn put(&mut self, level: usize, index: usize, item: T) {
        *grown_to(grown_to(&mut self.levels, level), index) = item;
        grown_to(&mut self.outdated, level).mark(index / BRANCHES);
    }

    pub fn total(&mut self) -> T {
        let mut level = 0;
        while self.outdated.get(level).is_some_and(|marks| !marks.is_empty()) {
            let mut outdated = std::mem::take(&mut self.outdated[level]);
            let is_top = self.levels[level].len() <= BRANCHES;
            // A level that is new must also get the sum that was the total until now.
            if !is_top && self.levels.len() == level + 1 {
                outdated.mark(0);
            }
            for group in outdated.iter() {
                let mut sum = T::default();
                self.levels[level][group * BRANCHES..].iter().take(BRANCHES).for_each(|&item| sum += item);
                if is_top {
                    self.total = sum;
                } else {
                    self.put(level + 1, group, sum);
                }
            }
            outdated.clear();
            self.outdated[level] = outdated;
            level += 1;
        }
        self.total
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn the_total_is_the_sum_of_the_latest_items(changes in prop::collection::vec((0..10u32, 0..1000usize, 0..100u64, any::<bool>()), 1..200)) {
            let (mut tree, mut plain) = (SumTree::default(), [0; 1000]);
            for (shift, index, item, is_read) in changes {
                tree.set(index >> shift, item);
                plain[index >> shift] = item;
                prop_assert!(!is_read || tree.total() == plain.iter().sum::<u64>());
            }
        }
    }
}
