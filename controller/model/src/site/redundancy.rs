//! Works out, from the racks' cords, which feeds back each other up.

use std::collections::BTreeSet;

use super::Site;
use crate::entity::FeedId;

impl Site {
    /// The feeds of a feed's redundant set, itself included.
    pub fn redundant_set(&self, feed: FeedId) -> &[FeedId] {
        &self.redundant_sets[self[feed].set]
    }

    /// The watts that a redundant set carries with its largest member lost, or with its catchers standing by.
    pub fn usable_power(&self, set: &[FeedId]) -> f64 {
        let limits = set.iter().filter(|&&feed| !self[feed].is_catcher).map(|&feed| self[feed].limit.0);
        let keeps_one_spare = set.len() > 1 && limits.clone().count() == set.len();
        limits.clone().sum::<f64>() - if keeps_one_spare { limits.fold(0.0, f64::max) } else { 0.0 }
    }

    /// The other feeds of a feed's redundant set.
    pub fn partners(&self, feed: FeedId) -> impl Iterator<Item = FeedId> {
        self.redundant_set(feed).iter().copied().filter(move |&partner| partner != feed)
    }

    /// `feed` and its ancestors, stopping before the first one that also supplies `other`.
    pub fn apart_from(&self, feed: FeedId, other: FeedId) -> impl Iterator<Item = FeedId> {
        self.upstream(feed).take_while(move |&above| !self.is_under(other, above))
    }

    /// Each different list of cords that some rack has, sorted.
    pub fn cord_sets(&self) -> BTreeSet<Vec<FeedId>> {
        let sorted = |cords: &[FeedId]| Vec::from_iter(BTreeSet::from_iter(cords.iter().copied()));
        self.racks.iter().filter(|rack| !rack.feeds.is_empty()).map(|rack| sorted(&rack.feeds)).collect()
    }
}

pub(super) fn analyse(site: &mut Site) {
    let mut backups = vec![BTreeSet::new(); site.feeds.len()];
    for cords in site.cord_sets() {
        for (&a, &b) in cords.iter().flat_map(|a| cords.iter().map(move |b| (a, b))).filter(|(a, b)| a != b) {
            let (side, other_side): (Vec<_>, Vec<_>) =
                (site.apart_from(a, b).collect(), site.apart_from(b, a).collect());
            for (level, &feed) in side.iter().enumerate() {
                let is_level = side.len() == other_side.len();
                backups[feed.index()].extend(if is_level {
                    Some(other_side[level])
                } else {
                    most_alike(site, feed, level, &other_side)
                });
            }
        }
    }
    site.feeds.iter_mut().zip(backups).for_each(|(feed, backups)| feed.backups = Vec::from_iter(backups));
    site.redundant_sets = redundant_sets(site);
    for (set, feeds) in site.redundant_sets.iter().enumerate() {
        feeds.iter().for_each(|feed| site.feeds[feed.index()].set = set);
    }
}

/// If one side of a rack's supply has more levels than the other, a feed's counterpart is the feed with the
/// closest limit.
fn most_alike(site: &Site, feed: FeedId, level: usize, other_side: &[FeedId]) -> Option<FeedId> {
    let distance = |&(its_level, &other): &(usize, &FeedId)| {
        ((site[other].limit / site[feed].limit).ln().abs(), its_level.abs_diff(level))
    };
    let nearest = other_side.iter().enumerate().min_by(|a, b| {
        let (a, b) = (distance(a), distance(b));
        a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
    });
    nearest.map(|(_, &other)| other)
}

/// Two feeds that are each other's backup are in one set.
fn redundant_sets(site: &Site) -> Vec<Vec<FeedId>> {
    let mut placed = vec![false; site.feeds.len()];
    let mut sets = Vec::new();
    for first in site.feed_ids() {
        let (mut set, mut pending) = (Vec::new(), vec![first]);
        while let Some(feed) = pending.pop() {
            if !std::mem::replace(&mut placed[feed.index()], true) {
                set.push(feed);
                let is_mutual = |backup: &&FeedId| site[**backup].backups.binary_search(&feed).is_ok();
                pending.extend(site[feed].backups.iter().filter(is_mutual));
            }
        }
        set.sort_unstable();
        sets.extend((!set.is_empty()).then_some(set));
    }
    sets
}
