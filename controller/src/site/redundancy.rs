//! Works out, once, which loads move where when a feed is lost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Site;
use crate::entity::{FeedId, RackId};

/// The loss of one feed, as seen from a feed that survives it.
#[derive(Debug)]
pub struct Failure {
    pub lost: FeedId,
    pub transfers: Vec<Transfer>,
}

/// Load that leaves one dead feed for the survivor.
#[derive(Debug)]
pub struct Transfer {
    /// A feed that racks are plugged into: the lost one, or one below it.
    pub from: FeedId,
    /// Those of its racks that the survivor also feeds, each with the survivor's share of what moves.
    pub racks: Vec<(RackId, f64)>,
}

/// A redundant set as it takes its share of the spare watts.
#[derive(Debug)]
pub struct Sharer {
    /// Its place among the site's redundant sets.
    pub set: usize,
    /// Its feeds and all above them.
    pub loaded: Vec<FeedId>,
}

impl Site {
    /// The share of a rack's load that `feed` carries with `lost` dead.
    pub fn share(&self, rack: RackId, feed: FeedId, lost: Option<FeedId>) -> f64 {
        self.share_of_cords(&self[rack].feeds, feed, lost)
    }

    /// The same for any load on `cords`. Live cords share equally.
    pub fn share_of_cords(&self, cords: &[FeedId], feed: FeedId, lost: Option<FeedId>) -> f64 {
        let live = || cords.iter().filter(|&&cord| lost.is_none_or(|lost| !self.is_under(cord, lost)));
        live().filter(|&&cord| self.is_under(cord, feed)).count() as f64 / live().count().max(1) as f64
    }

    /// The other feeds of a feed's redundant set.
    pub fn partners(&self, feed: FeedId) -> impl Iterator<Item = FeedId> {
        self.redundant_sets[self[feed].set].iter().copied().filter(move |&partner| partner != feed)
    }

    /// `feed` and its ancestors, as far as they do not also supply `other`.
    fn apart_from(&self, feed: FeedId, other: FeedId) -> Vec<FeedId> {
        self.upstream(feed).take_while(|&above| !self.is_under(other, above)).collect()
    }
}

pub(super) fn analyse(site: &mut Site) {
    for feed in site.feed_ids() {
        site.feeds[feed.index()].failures = failures(site, feed);
    }
    site.redundant_sets = redundant_sets(site);
    for (set, feeds) in site.redundant_sets.iter().enumerate() {
        feeds.iter().for_each(|feed| site.feeds[feed.index()].set = set);
    }
    site.sharing_levels = sharing_levels(site);
}

fn sharing_levels(site: &Site) -> Vec<Vec<Sharer>> {
    let mut levels: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (set, feeds) in site.redundant_sets.iter().enumerate() {
        let loaded: BTreeSet<_> = feeds.iter().flat_map(|&feed| site.upstream(feed)).collect();
        let depth = feeds.iter().map(|&feed| site.upstream(feed).count()).max();
        levels.entry(Reverse(depth)).or_default().push(Sharer { set, loaded: loaded.into_iter().collect() });
    }
    levels.into_values().collect()
}

/// Losing more feeds only moves more load, so just the highest loss that spares `survivor` is listed.
fn failures(site: &Site, survivor: FeedId) -> Vec<Failure> {
    let mut losses: BTreeMap<FeedId, BTreeMap<FeedId, Vec<(RackId, f64)>>> = BTreeMap::new();
    for &rack in &site[survivor].racks {
        for &cord in site[rack].feeds.iter().filter(|&&cord| !site.is_under(cord, survivor)) {
            if let Some(&lost) = site.apart_from(cord, survivor).last() {
                losses
                    .entry(lost)
                    .or_default()
                    .entry(cord)
                    .or_default()
                    .push((rack, site.share(rack, survivor, Some(lost))));
            }
        }
    }
    let transfers =
        |cords: BTreeMap<_, _>| cords.into_iter().map(|(from, racks)| Transfer { from, racks }).collect();
    losses.into_iter().map(|(lost, cords)| Failure { lost, transfers: transfers(cords) }).collect()
}

/// Feeds that share a rack are partners, and so are their parents, up to where the two sides meet.
fn redundant_sets(site: &Site) -> Vec<Vec<FeedId>> {
    let mut partners = vec![BTreeSet::new(); site.feeds.len()];
    for rack in &site.racks {
        for (&a, &b) in
            rack.feeds.iter().flat_map(|a| rack.feeds.iter().map(move |b| (a, b))).filter(|(a, b)| a != b)
        {
            let (side_a, side_b) = (site.apart_from(a, b), site.apart_from(b, a));
            for (level, &feed) in side_a.iter().enumerate() {
                if let Some(&partner) = side_b.get(level).or(side_b.last()) {
                    partners[feed.index()].insert(partner);
                    partners[partner.index()].insert(feed);
                }
            }
        }
    }
    let mut placed = vec![false; site.feeds.len()];
    let mut sets = Vec::new();
    for first in site.feed_ids() {
        let (mut set, mut pending) = (Vec::new(), vec![first]);
        while let Some(feed) = pending.pop() {
            if !std::mem::replace(&mut placed[feed.index()], true) {
                set.push(feed);
                pending.extend(&partners[feed.index()]);
            }
        }
        set.sort_unstable();
        sets.extend((!set.is_empty()).then_some(set));
    }
    sets
}
