//! Tells from the meters alone that a feed is out: it reads near zero, and its backups rose by its former load.
//!
//! Meters are not read at the same instant, so a backup may show the load before the lost feed shows its loss. Until
//! both have been read, the load may be on its way from one to the other, and must not be counted on both.

use serde::{Deserialize, Serialize};

use crate::entity::FeedId;
use crate::site::Site;
use crate::time::{Span, Time};

/// Shares of its former load, and of its limit.
const NEAR_ZERO: f64 = 0.05;
const IDLE: f64 = 0.01;
/// The share of the former load that must show on the backups. Single-corded load goes dark, and all load swings.
const TAKEN_OVER: f64 = 0.6;
/// A change by this share between two readings may be load that moves.
const STEP: f64 = 0.1;
/// If the backups have not risen within this time and within two readings each, the load did not go to them.
const DECIDED_AFTER: Span = Span::seconds(60);
/// A meter that reports only on change is waited for no longer.
const MAX_WAIT: Span = Span::minutes(15);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Reading {
    watts: f64,
    time: Time,
    until: Time,
}

/// A feed's load, and that of its backups at the same time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Baseline {
    own: f64,
    backups: f64,
}

impl Baseline {
    fn has_moved(self, on_backups: f64) -> bool {
        on_backups - self.backups >= TAKEN_OVER * self.own
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Watch {
    latest: Option<Reading>,
    previous: Option<Reading>,
    /// At its last reading under load, and at the last one before it began to fall.
    baselines: [Option<Baseline>; 2],
    rose_at: Option<Time>,
    is_out: bool,
    /// When it last rose on coming back from an outage.
    back_at: Option<Time>,
    /// Whether its backups rose by its load right after its latest reading.
    has_handed_over: bool,
}

impl Watch {
    /// Its latest reading over the one before.
    fn change(&self) -> f64 {
        let both = self.latest.zip(self.previous);
        both.map_or(1.0, |(latest, previous)| latest.watts.max(1.0) / previous.watts.max(1.0))
    }

    fn is_near_zero(&self) -> bool {
        self.latest
            .zip(self.baselines[1])
            .is_some_and(|(latest, former)| latest.watts <= NEAR_ZERO * former.own)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutageDetector {
    /// By feed.
    feeds: Vec<Watch>,
    /// Those that have fallen to near zero, and when, of which it is not yet clear whether they are out.
    undecided: Vec<(FeedId, Time)>,
}

impl OutageDetector {
    pub fn new(site: &Site) -> Self {
        Self { feeds: vec![Watch::default(); site.feeds.len()], undecided: Vec::new() }
    }

    /// A feed that comes back still counts as out while a backup's reading dates from before, and so holds its load too.
    pub fn is_out(&self, site: &Site, feed: FeedId, now: Time) -> bool {
        let Watch { is_out, back_at, .. } = self.feeds[feed.index()];
        let is_outdated = |backup: &FeedId| {
            let other = &self.feeds[backup.index()];
            is_fresh(other, now) && other.latest.map(|latest| latest.time) < back_at
        };
        is_out || (back_at.is_some() && site[feed].backups.iter().any(is_outdated))
    }

    /// Whether it has fallen to near zero, whatever its backups did. It may be out all the same, since the work can drop
    /// in the same moment and hide their rise.
    pub fn has_fallen_to_zero(&self, site: &Site, feed: FeedId) -> bool {
        self.feeds[feed.index()].is_near_zero() && !site[feed].is_catcher
    }

    /// If its meter is silent, this is no proof of an outage, but its backups' readings then hold its load already.
    pub fn has_handed_over(&self, feed: FeedId) -> bool {
        self.feeds[feed.index()].has_handed_over
    }

    /// For a feed whose status signal says that it is back.
    pub fn record_return(&mut self, feed: FeedId, time: Time) {
        self.feeds[feed.index()].back_at = Some(time);
    }

    /// Takes a good reading of a feed's power.
    pub fn record(&mut self, site: &Site, feed: FeedId, watts: f64, time: Time, until: Time) {
        let watch = &mut self.feeds[feed.index()];
        let is_watched = !site[feed].backups.is_empty();
        if !is_watched || watch.latest.is_some_and(|latest| time <= latest.time) {
            return;
        }
        let was_near_zero = watch.is_near_zero();
        watch.previous = watch.latest.replace(Reading { watts, time, until: until.min(time + MAX_WAIT) });
        watch.has_handed_over = false;
        let change = watch.change();
        if change > 1.0 + STEP {
            watch.rose_at = Some(time);
        }
        if watch.is_near_zero() {
            if !was_near_zero && !watch.is_out && !site[feed].is_catcher {
                self.undecided.push((feed, time));
            }
        } else {
            let is_coming_back =
                watch.back_at.is_some() && watch.back_at == watch.previous.map(|last| last.time);
            if std::mem::take(&mut watch.is_out) || (is_coming_back && change > 1.0 + STEP) {
                watch.back_at = Some(time);
            }
            let is_loaded = watts > 2.0 * IDLE * site[feed].limit.0;
            let baseline =
                is_loaded.then(|| Baseline { own: watts, backups: self.on_backups(site, feed, time) });
            let baselines = &mut self.feeds[feed.index()].baselines;
            *baselines = [baseline, if change < 1.0 - STEP { baselines[1].or(baseline) } else { baseline }];
        }
        for &backup in site[feed].backups.iter().filter(|_| change > 1.0 + STEP) {
            let (on_backups, other) = (self.on_backups(site, backup, time), &mut self.feeds[backup.index()]);
            other.has_handed_over |= is_fresh(other, time)
                && other.latest.is_some_and(|latest| latest.time < time)
                && other.baselines[0].is_some_and(|former| former.has_moved(on_backups));
        }
        if !self.undecided.is_empty() {
            self.decide(site, time);
        }
    }

    /// What a feed's backups read at that time.
    fn on_backups(&self, site: &Site, feed: FeedId, time: Time) -> f64 {
        let at_that_time = |backup: &FeedId| {
            let Watch { latest, previous, .. } = self.feeds[backup.index()];
            latest.filter(|latest| latest.time <= time).or(previous).or(latest).map(|reading| reading.watts)
        };
        site[feed].backups.iter().filter_map(at_that_time).sum()
    }

    fn decide(&mut self, site: &Site, now: Time) {
        for (feed, since) in std::mem::take(&mut self.undecided) {
            let on_backups = self.on_backups(site, feed, Time::FAR_AHEAD);
            let backups = || site[feed].backups.iter().map(|backup| &self.feeds[backup.index()]);
            let is_late = now - since > DECIDED_AFTER
                && backups()
                    .all(|each| each.previous.is_none_or(|old| old.time >= since) || !is_fresh(each, now));
            // A backup that had not been read before has not been seen to rise.
            let is_comparable = backups().all(|each| each.latest.is_none() || each.previous.is_some());
            let watch = &mut self.feeds[feed.index()];
            let has_moved = |former: &Baseline| former.has_moved(on_backups);
            if watch.is_near_zero() && is_comparable && watch.baselines.iter().flatten().any(has_moved) {
                watch.is_out = true;
            } else if watch.is_near_zero() && !is_late {
                self.undecided.push((feed, since));
            }
        }
    }

    /// Whether load may be on its way to this feed from another that is being lost.
    pub fn is_taking_over(&self, site: &Site, feed: FeedId, now: Time) -> bool {
        let own = &self.feeds[feed.index()];
        site[feed].backups.iter().any(|&backup| {
            let other = &self.feeds[backup.index()];
            // The reflex knows of outages only through this, so load that is on its way back counts too.
            if !own.is_out
                && !other.is_out
                && (self.is_out(site, feed, now) || self.is_out(site, backup, now))
            {
                return true;
            }
            let is_unread = other.latest.zip(own.rose_at).is_some_and(|(latest, rose)| latest.time < rose);
            let is_giving_way = other.change() < 1.0 - STEP && own.change() > 1.0 + STEP / 5.0;
            let is_undecided = self.undecided.iter().any(|each| each.0 == backup);
            !other.is_out
                && !site[backup].is_catcher
                && is_fresh(other, now)
                && (is_unread || is_giving_way || is_undecided)
        })
    }

    /// Whether a feed that should share this one's load carries next to nothing. After a start during an outage, that
    /// is all that the meters show of it.
    pub fn has_idle_backup(&self, site: &Site, feed: FeedId, now: Time) -> bool {
        site[feed].backups.iter().filter(|&&backup| !site[backup].is_catcher).any(|&backup| {
            let other = &self.feeds[backup.index()];
            is_fresh(other, now)
                && other.latest.is_some_and(|latest| latest.watts < IDLE * site[backup].limit.0)
        })
    }
}

fn is_fresh(watch: &Watch, now: Time) -> bool {
    watch.latest.is_some_and(|latest| now <= latest.until)
}
