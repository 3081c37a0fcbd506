//! The site's power tree as linear constraints: one for each feed, one more for each feed loss that would add
//! to that feed's load, and two for the whole site.

use std::collections::BTreeSet;
use std::ops::Range;

use super::places::Places;
use super::weights::Share;
use crate::entity::{Entity, FeedId, RackId};
use crate::site::Site;
use crate::units::Watts;

#[derive(Debug, Default)]
pub struct PowerModel {
    pub constraints: Vec<Constraint>,
    /// The range of each feed's constraints. The first constraint is for normal running.
    of_feed: Vec<Range<usize>>,
    /// All feeds, ordered so that every parent comes before its children.
    pub(super) top_down: Vec<FeedId>,
    /// For each feed, the watts that its top feed carries per watt drawn from it, by the declared
    /// efficiencies.
    pub(super) at_top: Vec<f64>,
    /// One entry for each feed's unlisted load, at the feed's own index, followed by each cord of each rack.
    pub(super) cords: Vec<Cord>,
    /// For each constraint, the cords whose load moves onto its feed when its `lost` feed fails. The cords
    /// that transfer the most per watt come first.
    pub(super) transfers: Vec<Vec<Transfer>>,
    pub places: Places,
}

/// One limit, in normal running or with one feed lost.
#[derive(Debug)]
pub struct Constraint {
    pub of: LimitKind,
    pub lost: Option<FeedId>,
    /// The lost feed, or one below it, whose meter shows the load that would move here.
    pub partner: Option<FeedId>,
    /// The most that unlisted equipment draws, on the feed and below it.
    pub other_load: Watts,
    /// Whether each of three phases must stay within a third of the limit.
    pub(super) is_by_phase: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitKind {
    Feed(FeedId),
    /// `contracted_power`.
    Contract,
    /// `site.power_limit`.
    Grid,
}

impl LimitKind {
    pub fn entity(self) -> Entity {
        self.feed().map_or(Entity::Site, Entity::from)
    }

    pub fn feed(self) -> Option<FeedId> {
        if let Self::Feed(feed) = self { Some(feed) } else { None }
    }
}

/// The connection of a rack to a feed. Without a rack, it represents the feed's unlisted load.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cord {
    pub feed: FeedId,
    pub rack: Option<RackId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub cord: usize,
    /// The feed that takes the load over.
    pub onto: FeedId,
    /// What the constraint's feed gains for each watt on the cord.
    pub gain: f64,
}

impl PowerModel {
    pub fn new(site: &Site) -> Self {
        let mut model = Self { at_top: vec![1.0; site.feeds.len()], ..Self::default() };
        model.top_down.extend(site.root_feeds());
        for index in 0..site.feeds.len() {
            let parent = model.top_down[index];
            for &child in &site[parent].children {
                model.at_top[child.index()] = model.at_top[parent.index()] / site[child].efficiency;
                model.top_down.push(child);
            }
        }
        model.add_constraints(site);
        model.add_transfers(site);
        model.places = Places::new(site, &model);
        model
    }

    pub fn of_feed(&self, feed: FeedId) -> Range<usize> {
        self.of_feed[feed.index()].clone()
    }

    pub fn contract(&self) -> usize {
        self.constraints.len() - 2
    }

    pub fn grid(&self) -> usize {
        self.constraints.len() - 1
    }

    /// Whether a constraint can be the binding one. A feed's normal-running constraint cannot if the feed
    /// also has a failure case, because the failure case is worse.
    pub fn can_bind(&self, index: usize) -> bool {
        let constraint = &self.constraints[index];
        constraint.lost.is_some() || constraint.of.feed().is_none_or(|feed| self.of_feed(feed).len() == 1)
    }

    /// What `above` carries for each watt that is drawn from `feed`.
    fn with_losses(&self, feed: FeedId, above: FeedId) -> f64 {
        self.at_top[feed.index()] / self.at_top[above.index()]
    }

    fn add_constraints(&mut self, site: &Site) {
        let mut losses = vec![BTreeSet::new(); site.feeds.len()];
        for cords in site.cord_sets() {
            for (&own, &other) in cords.iter().flat_map(|a| cords.iter().map(move |b| (a, b))) {
                // Losing a catcher moves nothing.
                for survivor in site.upstream(own).filter(|_| site[own].is_catcher || !site[other].is_catcher)
                {
                    // Losing more feeds only moves more load, so only the highest lost feed that leaves the
                    // survivor running is listed. A feed above both cords gains load only if the load moves
                    // to a less efficient path.
                    let spared = if self.at_top[own.index()] != self.at_top[other.index()]
                        && site.is_under(other, survivor)
                    {
                        own
                    } else {
                        survivor
                    };
                    let is_elsewhere = !site.is_under(other, spared);
                    losses[survivor.index()]
                        .extend(site.apart_from(other, spared).last().filter(|_| is_elsewhere));
                }
            }
        }
        let mut other_loads: Vec<_> = site.feeds.iter().map(declared_other_load).collect();
        let on_site: Watts =
            site.feeds.iter().filter(|feed| !feed.is_mechanical).map(declared_other_load).sum();
        for &feed in self.top_down.iter().rev() {
            let input = other_loads[feed.index()] * site[feed].efficiency.recip();
            site[feed].parent.into_iter().for_each(|parent| other_loads[parent.index()] += input);
        }
        let plain =
            |of, other_load| Constraint { of, lost: None, partner: None, other_load, is_by_phase: false };
        for (feed, losses) in site.feed_ids().zip(losses) {
            let first = self.constraints.len();
            self.constraints.extend([None].into_iter().chain(losses.into_iter().map(Some)).map(|lost| {
                Constraint {
                    lost,
                    is_by_phase: site[feed].phases == 3,
                    ..plain(LimitKind::Feed(feed), other_loads[feed.index()])
                }
            }));
            self.of_feed.push(first..self.constraints.len());
        }
        let at_top = site.root_feeds().map(|feed| other_loads[feed.index()]).sum();
        self.constraints.extend([plain(LimitKind::Contract, on_site), plain(LimitKind::Grid, at_top)]);
    }

    fn add_transfers(&mut self, site: &Site) {
        self.transfers = vec![Vec::new(); self.constraints.len()];
        for feed in site.feed_ids() {
            for (constraint, onto, gain) in self.unlisted_transfers(site, feed) {
                self.transfers[constraint].push(Transfer { cord: feed.index(), onto, gain });
            }
            self.cords.push(Cord { feed, rack: None });
        }
        for rack in site.rack_ids() {
            let shares = self.shares(site, &site[rack].feeds, &|_| false);
            for &feed in &site[rack].feeds {
                for share in &shares {
                    let Constraint { of: LimitKind::Feed(survivor), lost: Some(lost), .. } =
                        self.constraints[share.constraint]
                    else {
                        continue;
                    };
                    let before =
                        if site.is_under(feed, survivor) { self.with_losses(feed, survivor) } else { 0.0 };
                    if let Some(onto) =
                        share.cord.filter(|_| site.is_under(feed, lost) && share.declared > before)
                    {
                        let transfer =
                            Transfer { cord: self.cords.len(), onto, gain: share.declared - before };
                        self.transfers[share.constraint].push(transfer);
                    }
                }
                self.cords.push(Cord { feed, rack: Some(rack) });
            }
        }
        for (constraint, transfers) in self.constraints.iter_mut().zip(&mut self.transfers) {
            let source = |transfer: &Transfer| self.cords[transfer.cord].feed;
            let for_each_watt_at_top =
                |transfer: &Transfer| transfer.gain / self.at_top[source(transfer).index()];
            transfers.sort_by(|a, b| for_each_watt_at_top(b).total_cmp(&for_each_watt_at_top(a)));
            let (Some(feed), Some(lost)) = (constraint.of.feed(), constraint.lost) else { continue };
            let shows_all = |&partner: &FeedId| {
                site.is_under(partner, lost)
                    && transfers.iter().all(|each| site.is_under(source(each), partner))
            };
            constraint.partner = site[feed].backups.iter().copied().find(shows_all).or(Some(lost));
        }
    }

    /// Unlisted load may have a second cord on any backup of the nearest feed that has a backup. Returns each
    /// constraint that the load would then move onto, with the backup and the watts gained per watt of load.
    fn unlisted_transfers(&self, site: &Site, feed: FeedId) -> Vec<(usize, FeedId, f64)> {
        let mut found = Vec::new();
        for (height, above) in site.upstream(feed).enumerate() {
            for &backup in &site[above].backups {
                for survivor in site.upstream(backup) {
                    // A feed above both paths gains load only if the backup's path is less efficient.
                    let (spared, before) = match site.is_under(above, survivor) {
                        true => (backup, self.with_losses(feed, survivor)),
                        false => (survivor, 0.0),
                    };
                    let Some(lost) = site.apart_from(above, spared).last() else { continue };
                    let has_nearer_backup = (site.upstream(feed).take(height))
                        .any(|nearer| site[nearer].backups.iter().any(|&its| !site.is_under(its, lost)));
                    let case =
                        self.of_feed(survivor).find(|&index| self.constraints[index].lost == Some(lost));
                    let gain = self.with_losses(backup, survivor) - before;
                    found.extend(
                        case.filter(|_| !has_nearer_backup && gain > 0.0).map(|index| (index, backup, gain)),
                    );
                }
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0).then(b.2.total_cmp(&a.2)));
        found.dedup_by_key(|each| each.0);
        found
    }

    /// What one watt on these cords adds to each constraint. For the normal-running constraints, the load
    /// avoids the feeds that are currently dead.
    pub(super) fn shares(
        &self,
        site: &Site,
        cords: &[FeedId],
        is_dead: &dyn Fn(FeedId) -> bool,
    ) -> Vec<Share> {
        let mut shares = Vec::new();
        for feed in site.feeds_supplying(cords) {
            let share = |index: usize, is_dead: &dyn Fn(FeedId) -> bool| {
                let carrying = carrying(site, cords, is_dead);
                let here = || carrying.iter().copied().filter(|&cord| site.is_under(cord, feed));
                let watts =
                    here().map(|cord| self.with_losses(cord, feed)).sum::<f64>() / carrying.len() as f64;
                here().next().map(|cord| Share::new(index, Some(cord), watts))
            };
            for index in self.of_feed(feed) {
                let Some(lost) = self.constraints[index].lost else {
                    shares.extend(share(index, is_dead));
                    continue;
                };
                // A lost feed below this feed also represents smaller losses further down. Those may not move
                // this load, so the worse of the two shares is used.
                let untouched = site.is_under(lost, feed).then(|| share(index, &|_| false)).flatten();
                let both = untouched.into_iter().chain(share(index, &|cord| site.is_under(cord, lost)));
                shares.extend(both.max_by(|a, b| a.declared.total_cmp(&b.declared)));
            }
        }
        let least_efficient =
            cords.iter().copied().max_by(|a, b| self.at_top[a.index()].total_cmp(&self.at_top[b.index()]));
        let at_top = least_efficient.map_or(1.0, |cord| self.at_top[cord.index()]);
        shares.extend([
            Share::new(self.contract(), None, 1.0),
            Share::new(self.grid(), least_efficient, at_top),
        ]);
        shares
    }

    /// Like [`Self::shares`], for one watt of a feed's unlisted load.
    pub(super) fn unlisted_shares(&self, site: &Site, feed: FeedId) -> Vec<Share> {
        let mut shares = self.shares(site, &[feed], &|_| false);
        for (index, onto, gain) in self.unlisted_transfers(site, feed) {
            match shares.iter_mut().find(|share| share.constraint == index) {
                Some(share) => *share = Share::new(index, share.cord, share.declared + gain),
                None => shares.push(Share::new(index, Some(onto), gain)),
            }
        }
        shares
    }
}

/// The cords that share a load equally. These are the live cords, but a cord on a catcher counts only when no
/// other cord is live.
pub(super) fn carrying(site: &Site, cords: &[FeedId], is_dead: impl Fn(FeedId) -> bool) -> Vec<FeedId> {
    let mut live: Vec<_> = cords.iter().copied().filter(|&cord| !is_dead(cord)).collect();
    if live.iter().any(|&cord| !site[cord].is_catcher) {
        live.retain(|&cord| !site[cord].is_catcher);
    }
    live
}

/// A feed with nothing listed on it has an unknown load rather than none, so it is assumed to draw its full
/// limit.
fn declared_other_load(feed: &crate::site::Feed) -> Watts {
    feed.other_load.unwrap_or(if feed.has_nothing_listed() { feed.limit } else { Watts::ZERO })
}
