//! The places where new load can be connected, and the feed under which each place's headroom is reported.

use std::cmp::Reverse;

use super::model::PowerModel;
use super::room::fill_by_level;
use super::weights::Share;
use crate::entity::FeedId;
use crate::site::Site;
use crate::units::Watts;

/// A feed below this limit with one rack on it is assumed to be that rack's own PDU. Busways are larger.
const MAX_RACK_PDU: Watts = Watts(100e3);

/// One way to connect new load.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Connection {
    /// Connected like a listed rack. The cords are sorted.
    Cords(Vec<FeedId>),
    /// Connected like a feed's unlisted load, which may have a second cord on any backup.
    Unlisted(FeedId),
}

#[derive(Debug)]
pub struct Place {
    pub connection: Connection,
    /// A feed of the redundant set whose `spare` signal includes this place.
    pub feed: FeedId,
    /// Whether the place exists only while the meters show load there that the site file does not list.
    pub needs_unlisted_load: bool,
    /// Places lower in the tree get their share of the headroom first.
    pub level: Reverse<usize>,
}

#[derive(Debug, Default)]
pub struct Places {
    /// Sorted by level.
    pub all: Vec<Place>,
    /// For each redundant set, its head: the feed under which the set's headroom is reported.
    heads: Vec<FeedId>,
    /// For each redundant set, `below` lists the places that load it and `reported` the places that it
    /// reports.
    below: Vec<Vec<usize>>,
    reported: Vec<Vec<usize>>,
    /// Each place's share of the headroom in an empty hall.
    capacities: Vec<f64>,
}

impl Connection {
    pub fn feeds(&self) -> &[FeedId] {
        match self {
            Self::Cords(cords) => cords,
            Self::Unlisted(feed) => std::slice::from_ref(feed),
        }
    }

    /// If these feeds are rack PDUs, returns where a new rack that draws `rack` and brings its own PDUs would
    /// be connected.
    pub fn with_own_pdus(&self, site: &Site, rack: Watts) -> Option<Self> {
        let is_small =
            |feed: FeedId| site[feed].children.is_empty() && site[feed].limit < MAX_RACK_PDU.max(rack * 2.0);
        let is_catcher_itself = |feed: FeedId| {
            site[feed].is_catcher && site[feed].parent.is_none_or(|parent| !site[parent].is_catcher)
        };
        let lifted = match self {
            Self::Cords(cords) => {
                let is_rack_pdu = |cord: FeedId| {
                    is_small(cord) && site[cord].own_racks.len() == 1 && !is_catcher_itself(cord)
                };
                let mut above: Vec<_> = cords
                    .iter()
                    .map(|&cord| site[cord].parent.filter(|_| is_rack_pdu(cord)).unwrap_or(cord))
                    .collect();
                above.sort_unstable();
                above.dedup();
                Self::Cords(above)
            }
            // An only child with nothing listed on it is not a rack PDU. It is the only path to the load.
            &Self::Unlisted(feed) => Self::Unlisted(site[feed].parent.filter(|&parent| {
                site[feed].has_nothing_listed() && is_small(feed) && site[parent].children.len() > 1
            })?),
        };
        Some(lifted).filter(|lifted| lifted != self)
    }

    pub(super) fn shares(&self, site: &Site, model: &PowerModel) -> Vec<Share> {
        let mut shares = match self {
            Self::Cords(cords) => model.shares(site, cords, &|_| false),
            Self::Unlisted(feed) => model.unlisted_shares(site, *feed),
        };
        // All of a single-phase load is on one phase of the feeds above it, which may be their worst.
        if site.feeds_supplying(self.feeds()).into_iter().any(|feed| site[feed].phases == 1) {
            for share in shares.iter_mut().filter(|share| model.constraints[share.constraint].is_by_phase) {
                *share = Share::new(share.constraint, share.cord, 3.0 * share.declared);
            }
        }
        shares
    }

    /// Whether the site file implies that load other than listed racks is connected directly to the feed.
    pub fn is_declared_on(site: &Site, feed: FeedId) -> bool {
        site[feed].has_nothing_listed() || site[feed].other_load > Some(Watts::ZERO)
    }
}

impl Places {
    pub fn new(site: &Site, model: &PowerModel) -> Self {
        let in_use = || site.feed_ids().filter(|&feed| !site[feed].is_mechanical && !site[feed].is_catcher);
        let declared =
            in_use().filter(|&feed| Connection::is_declared_on(site, feed)).map(Connection::Unlisted);
        let mut connections: std::collections::BTreeSet<_> =
            site.cord_sets().into_iter().map(Connection::Cords).chain(declared).collect();
        let mut reports_in_parent = vec![false; site.redundant_sets.len()];
        for connection in connections.clone() {
            let Some(lifted) = connection.with_own_pdus(site, Watts::ZERO) else { continue };
            let pdus = connection.feeds().iter().filter(|feed| !lifted.feeds().contains(feed));
            pdus.for_each(|&pdu| reports_in_parent[site[pdu].set] = true);
            connections.insert(lifted);
        }
        let possible = in_use().filter(|&feed| !site[feed].children.is_empty()).map(Connection::Unlisted);
        let possible: Vec<_> = possible.filter(|connection| !connections.contains(connection)).collect();
        let place = |connection: &Connection, needs_unlisted_load| {
            let feed = first_in_use(site, connection.feeds());
            let depth =
                2 * site.upstream(feed).count() + usize::from(matches!(connection, Connection::Cords(_)));
            Place { connection: connection.clone(), feed, needs_unlisted_load, level: Reverse(depth) }
        };
        let mut all: Vec<_> = connections
            .iter()
            .map(|each| place(each, false))
            .chain(possible.iter().map(|each| place(each, true)))
            .collect();
        all.sort_by_key(|place| place.level);

        let heads = heads(site, &reports_in_parent);
        let (mut below, mut reported) = (vec![Vec::new(); heads.len()], vec![Vec::new(); heads.len()]);
        for (index, place) in all.iter().enumerate() {
            reported[site[heads[site[place.feed].set]].set].push(index);
            for feed in site.feeds_supplying(place.connection.feeds()) {
                let places: &mut Vec<usize> = &mut below[site[feed].set];
                places.extend((places.last() != Some(&index)).then_some(index));
            }
        }
        let shares: Vec<_> = all.iter().map(|place| place.connection.shares(site, model)).collect();
        let columns: Vec<_> = shares.iter().map(|shares| Some(&shares[..])).collect();
        let capacities = fill_by_level(&all, &columns, model.declared_limits(site));
        Self { all, heads, below, reported, capacities }
    }
}

/// The first of these feeds that is not a catcher, or the first feed if all are catchers.
fn first_in_use(site: &Site, feeds: &[FeedId]) -> FeedId {
    feeds.iter().copied().find(|&feed| !site[feed].is_catcher).unwrap_or(feeds[0])
}

/// For each redundant set, the feed that reports its headroom.
///
/// Feeds that together could draw more than their parents supply compete for the same headroom. That headroom
/// is reported once, on the highest such parent.
fn heads(site: &Site, reports_in_parent: &[bool]) -> Vec<FeedId> {
    let first = |set: usize| first_in_use(site, &site.redundant_sets[set]);
    let parent =
        |set: usize| site[first(set)].parent.map(|parent| site[parent].set).filter(|&above| above != set);
    let usable: Vec<_> = site.redundant_sets.iter().map(|set| site.usable_power(set)).collect();
    let mut of_children = vec![0.0; usable.len()];
    for (set, watts) in usable.iter().enumerate() {
        parent(set).into_iter().for_each(|above| of_children[above] += watts);
    }
    let head = |set: usize| {
        let (mut head, mut below) = (set, set);
        // Odd wiring can make two sets each other's parent.
        for above in
            std::iter::successors(parent(set), |&set| parent(set)).take(site.upstream(first(set)).count())
        {
            if reports_in_parent[below] || of_children[above] > 1.001 * usable[above] {
                head = above;
            }
            below = above;
        }
        first(head)
    };
    (0..usable.len()).map(head).collect()
}

impl PowerModel {
    /// The head of `feed`: the feed under which its headroom is reported.
    pub fn head_of(&self, site: &Site, feed: FeedId) -> FeedId {
        self.places.heads[site[feed].set]
    }

    /// The places whose headroom a feed reports. The list is empty unless the feed is a head.
    pub fn places_reported_by(&self, site: &Site, feed: FeedId) -> &[usize] {
        if self.head_of(site, feed) == feed { &self.places.reported[site[feed].set] } else { &[] }
    }

    /// The places that load a feed or one of its partners.
    pub(super) fn places_below(&self, site: &Site, feed: FeedId) -> &[usize] {
        &self.places.below[site[feed].set]
    }

    /// The load that the places reported by a feed could take in an empty hall.
    pub fn capacity(&self, site: &Site, feed: FeedId) -> Watts {
        self.places_reported_by(site, feed).iter().map(|&place| Watts(self.places.capacities[place])).sum()
    }

    /// What the whole hall could carry with any one feed lost, within its contract.
    pub fn total_capacity(&self) -> Watts {
        self.places.capacities.iter().copied().map(Watts).sum()
    }

    /// For each place, a feed of the redundant set that the place belongs to.
    pub fn place_feeds(&self) -> impl Iterator<Item = FeedId> {
        self.places.all.iter().map(|place| place.feed)
    }
}
