//! Where a new rack can go, and what it would load there: feeds, the contract and cooling loops.

use indexmap::IndexSet;
use unstrand_model::entity::{FeedId, LoopId, RackId};
use unstrand_model::site::Site;
use unstrand_model::site::power::{Connection, Share, Weights};
use unstrand_model::units::Watts;

use super::racks::RackKind;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Hookup {
    pub connection: Connection,
    /// Whether the rack brings its own PDUs, which connect to these feeds.
    pub has_own_pdus: bool,
    /// The number of levels of feeds above the rack.
    pub depth: usize,
    pub cooling: Option<LoopId>,
    pub air: Option<LoopId>,
}

/// The limits here are the power model's constraints, and after them each cooling loop's `capacity`.
pub(super) struct Hookups {
    /// Sorted so that the hookups deepest in the feed tree come first.
    pub all: Vec<Hookup>,
    /// By hookup, what one rack there adds to each limit, in watts.
    pub shares: Vec<Vec<Share>>,
    pub limits: Vec<f64>,
}

impl Hookups {
    /// Creates a hookup for every way in which a suitable rack is connected today, and for every feed that
    /// has load of its own. Hookups that would load a `closed` feed are left out.
    pub fn new(site: &Site, kind: &RackKind, weights: &Weights, closed: &[FeedId]) -> Self {
        let suits = |&rack: &RackId| {
            let medium = site[rack].gpu_loop().map(|id| site[id].medium);
            let has_gpus = |rack: RackId| site.gpus_in(rack).next().is_some();
            !site[rack].feeds.is_empty()
                && medium.zip(kind.medium).is_none_or(|(rack_medium, wanted)| rack_medium == wanted)
                && kind.like.is_none_or(|like| has_gpus(rack) || !has_gpus(like))
        };
        let hookup = |connection: Connection, cooling, air| {
            let lifted = connection.with_own_pdus(site, Watts(kind.watts));
            let (has_own_pdus, connection) = (lifted.is_some(), lifted.unwrap_or(connection));
            let depth = connection.feeds().iter().map(|&feed| site.upstream(feed).count()).max().unwrap_or(0);
            Hookup { connection, has_own_pdus, depth, cooling, air }
        };
        let of_racks = site.rack_ids().filter(suits).map(|rack| {
            let mut cords = site[rack].feeds.clone();
            cords.sort_unstable();
            hookup(Connection::Cords(cords), site[rack].gpu_loop(), site.second_loop(rack))
        });
        let has_unlisted_load = &weights.corrections().has_unlisted_load;
        let beside_unlisted = site.feed_ids().filter(|&feed| match kind.like {
            _ if site[feed].is_catcher || site[feed].is_mechanical => false,
            Some(_) => site[feed].has_nothing_listed(),
            // Where racks are listed on the feed itself, their cooling is known, and must be counted.
            None => {
                site[feed].own_racks.is_empty()
                    && (Connection::is_declared_on(site, feed) || has_unlisted_load[feed.index()])
            }
        });
        let mut all: IndexSet<_> = of_racks
            .chain(beside_unlisted.map(|feed| hookup(Connection::Unlisted(feed), None, None)))
            .collect();
        all.retain(|each| {
            site.feeds_supplying(each.connection.feeds()).iter().all(|feed| !closed.contains(feed))
        });
        all.sort_by_cached_key(|each| std::cmp::Reverse(each.depth));

        let mut limits = site.power.declared_limits(site);
        let first_loop = limits.len();
        limits.extend(
            site.cooling_loops.iter().map(|each| each.capacity.map_or(f64::INFINITY, |capacity| capacity.0)),
        );
        let shares = |hookup: &Hookup| {
            let power = weights
                .of_connection(site, &hookup.connection)
                .into_iter()
                .map(|each| (each.constraint, each.weight));
            let heat = site.heat_shares(hookup.cooling, hookup.air, kind.to_liquid).into_iter();
            let all = power
                .filter(|each| site.power.can_bind(each.0))
                .chain(heat.map(|(id, share)| (first_loop + id.index(), share)));
            all.filter(|each| limits[each.0].is_finite())
                .map(|(limit, share)| Share::new(limit, None, share * kind.watts))
                .collect()
        };
        Self { shares: all.iter().map(shares).collect(), all: all.into_iter().collect(), limits }
    }

    /// The watts left under each limit. A limit whose load is not known has none left.
    pub fn slack(&self, loads: &[Option<f64>]) -> Vec<f64> {
        self.limits
            .iter()
            .zip(loads)
            .map(|(limit, load)| load.map_or(0.0, |load| (limit - load).max(0.0)))
            .collect()
    }

    pub fn columns(&self) -> Vec<&[Share]> {
        self.shares.iter().map(Vec::as_slice).collect()
    }

    /// What these racks, by hookup, add to each limit.
    pub fn added(&self, racks: &[u64]) -> Vec<f64> {
        let mut added = vec![0.0; self.limits.len()];
        for (shares, &count) in self.shares.iter().zip(racks) {
            shares.iter().for_each(|share| added[share.constraint] += count as f64 * share.weight);
        }
        added
    }

    /// The cooling loop that a limit belongs to, or `None` for a power limit.
    pub fn cooling_loop(site: &Site, limit: usize) -> Option<LoopId> {
        limit.checked_sub(site.power.constraints.len()).map(LoopId::new)
    }

    pub fn name(site: &Site, limit: usize) -> &str {
        Self::cooling_loop(site, limit)
            .map_or_else(|| site.limit_id(site.power.constraints[limit].of), |id| &site[id].id)
    }

    /// The limits that the site file does not give, and that may allow fewer racks.
    pub fn unchecked(&self, site: &Site, to_liquid: f64) -> Vec<String> {
        let mut unchecked = IndexSet::new();
        if site.contracted_power.is_none() {
            unchecked.insert("the contract, as there is no `contracted_power`".into());
        }
        for hookup in &self.all {
            let loops = site.heat_shares(hookup.cooling, hookup.air, to_liquid).into_keys();
            unchecked.extend(
                loops
                    .filter(|&id| site[id].capacity.is_none())
                    .map(|id| format!("{}, which has no `capacity`", site[id].id)),
            );
            unchecked.extend(
                hookup
                    .cooling
                    .is_none()
                    .then(|| format!("the cooling on {}", site[hookup.connection.feeds()[0]].id)),
            );
        }
        unchecked.into_iter().collect()
    }
}
