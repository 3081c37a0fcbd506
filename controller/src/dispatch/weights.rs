//! Turns a ranking into a scheduler's node weights, and remembers the weights that the site had set. The node
//! with the lowest weight gets work first.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Each distinct weight costs the scheduler time.
const MAX_TIERS: usize = 16;
/// Slurm takes the two highest numbers for "none" and "infinite".
const MAX_WEIGHT: u32 = u32::MAX - 2;

/// The record of a node whose weight we may have set. These field names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WeightRecord {
    pub own: u32,
    /// The node's weight before and after our latest change. Any other weight was set by the site.
    ours: [u32; 2],
}

pub type WeightRecords = BTreeMap<String, WeightRecord>;

#[derive(Debug, Default, PartialEq)]
pub struct WeightPlan {
    /// To be stored before any change is made.
    pub records: WeightRecords,
    /// The nodes to change, grouped by their current weight and their new weight.
    pub changes: BTreeMap<(u32, u32), Vec<String>>,
}

impl WeightPlan {
    /// `read` holds the current weights. A node without a band gets back the weight that the site had set.
    pub fn new(records: &WeightRecords, read: &BTreeMap<String, u32>, bands: &BTreeMap<&str, i32>) -> Self {
        let own = |node: &str, weight: u32| {
            records
                .get(node)
                .filter(|record| record.ours.contains(&weight))
                .map_or(weight, |record| record.own)
        };
        let steered =
            || read.iter().filter_map(|(node, &weight)| Some((*bands.get(&**node)?, own(node, weight))));
        let distinct: Vec<_> = steered().map(|(band, _)| band).collect::<BTreeSet<_>>().into_iter().collect();
        // The best band always has a tier to itself. Within a tier, the site's own weights decide the order.
        let tier = |band: i32| {
            (distinct.partition_point(|&other| other < band) * (MAX_TIERS - 1))
                .div_ceil((distinct.len() - 1).max(MAX_TIERS - 1))
        };
        let order: Vec<_> =
            steered().map(|(band, own)| (tier(band), own)).collect::<BTreeSet<_>>().into_iter().collect();
        let lightest = steered().map(|(_, own)| own).min().unwrap_or_default();

        let mut plan = Self { records: records.clone(), changes: BTreeMap::new() };
        for (node, &weight) in read {
            let own = own(node, weight);
            let wanted = match bands.get(&**node).filter(|_| distinct.len() > 1) {
                Some(&band) => {
                    let place = order.partition_point(|&other| other < (tier(band), own));
                    lightest.min(MAX_WEIGHT - order.len() as u32) + place as u32
                }
                None => own,
            };
            if weight == own && wanted == own {
                plan.records.remove(node);
            } else {
                plan.records.insert(node.clone(), WeightRecord { own, ours: [weight, wanted] });
            }
            if weight != wanted {
                plan.changes.entry((weight, wanted)).or_default().push(node.clone());
            }
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Cluster(WeightRecords, BTreeMap<String, u32>);

    impl Cluster {
        fn new(weights: impl IntoIterator<Item = u32>) -> Self {
            Self(WeightRecords::new(), (0..).map(|number| format!("n{number:03}")).zip(weights).collect())
        }

        /// Gives the first nodes these bands, and returns all resulting weights.
        fn steer(&mut self, bands: &[i32]) -> Vec<u32> {
            let bands = self.1.keys().map(String::as_str).zip(bands.iter().copied()).collect();
            let plan = WeightPlan::new(&self.0, &self.1, &bands);
            for ((_, to), nodes) in plan.changes {
                self.1.extend(nodes.into_iter().map(|node| (node, to)));
            }
            self.0 = plan.records;
            self.1.values().copied().collect()
        }
    }

    #[test]
    fn the_best_band_gets_the_lightest_weight_and_the_sites_own_order_breaks_ties() {
        let mut cluster = Cluster::new([10, 20, 40, 30, 5]);
        assert_eq!(cluster.steer(&[7, 7, -3, -3]), [12, 13, 11, 10, 5]);
        assert_eq!(cluster.steer(&[0, 1, 2, 3]), [10, 11, 12, 13, 5]);
        assert_eq!(cluster.steer(&[4, 4, 4, 4]), [10, 20, 40, 30, 5]);
        cluster.steer(&[]);
        assert!(cluster.0.is_empty());
    }

    #[test]
    fn what_the_site_sets_meanwhile_is_what_comes_back() {
        let mut cluster = Cluster::new([10, 20]);
        assert_eq!(cluster.steer(&[1, 0]), [11, 10]);
        cluster.1 = Cluster::new([10, 50]).1;
        assert_eq!(cluster.steer(&[1, 0]), [11, 10]);
        assert_eq!(cluster.steer(&[]), [10, 50]);
    }

    #[test]
    fn a_crash_before_or_after_the_write_loses_no_own_weight() {
        let mut cluster = Cluster::new([10, 20]);
        cluster.steer(&[1, 0]);
        let unwritten = WeightPlan::new(&cluster.0, &cluster.1, &[("n000", 0), ("n001", 1)].into());
        cluster.0 = unwritten.records;
        assert_eq!(cluster.steer(&[]), [10, 20]);
    }

    #[test]
    fn many_bands_share_few_weights_but_the_best_stands_alone() {
        let weights = Cluster::new([MAX_WEIGHT; 200]).steer(&(0..200).collect::<Vec<_>>());
        assert!(weights.is_sorted() && weights[0] < weights[1] && weights[199] <= MAX_WEIGHT);
        assert_eq!(weights.iter().collect::<BTreeSet<_>>().len(), MAX_TIERS);
    }
}
