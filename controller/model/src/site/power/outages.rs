//! Detects a feed outage from the meters alone: the feed reads near zero, and its backups have risen by its
//! former load.
//!
//! Meters are not read at the same instant, so a backup may show the load before the lost feed shows its
//! loss. Until both have been read, the load may be in transfer and must not be counted on both.

use serde::{Deserialize, Serialize};

use crate::entity::FeedId;
use crate::site::Site;
use crate::time::{Span, Time};

/// `NEAR_ZERO` is a fraction of a feed's former load. `IDLE` is a fraction of its limit.
const NEAR_ZERO: f64 = 0.05;
const IDLE: f64 = 0.01;
/// The fraction of the former load that must appear on the backups. It is well below 1 because single-corded
/// load loses power and all load fluctuates.
const MIN_TAKEOVER_SHARE: f64 = 0.6;
/// A change by this fraction between two readings may be a load transfer.
const STEP: f64 = 0.1;
/// If the backups have not risen within this time and within two readings each, the load did not go to them.
const DECIDED_AFTER: Span = Span::seconds(60);
/// The longest wait for the next reading of a meter that reports only on change.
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
        on_backups - self.backups >= MIN_TAKEOVER_SHARE * self.own
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct FeedTracker {
    latest: Option<Reading>,
    previous: Option<Reading>,
    /// The baseline at the feed's last reading under load, and at the last reading before its load began to
    /// fall.
    baselines: [Option<Baseline>; 2],
    rose_at: Option<Time>,
    is_out: bool,
    /// When the feed's load last rose as it returned from an outage.
    back_at: Option<Time>,
    /// Whether the feed's backups rose by its load right after its latest reading.
    has_handed_over: bool,
}

impl FeedTracker {
    /// The ratio of the latest reading to the previous one.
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
    /// Indexed by feed.
    feeds: Vec<FeedTracker>,
    /// The feeds that have fallen to near zero but are not yet confirmed as out, each with the time of the
    /// fall.
    undecided: Vec<(FeedId, Time)>,
}

impl OutageDetector {
    pub fn new(site: &Site) -> Self {
        Self { feeds: vec![FeedTracker::default(); site.feeds.len()], undecided: Vec::new() }
    }

    /// A feed that has returned still counts as out while a backup's latest reading predates the return,
    /// because that reading still includes the feed's load.
    pub fn is_out(&self, site: &Site, feed: FeedId, now: Time) -> bool {
        let FeedTracker { is_out, back_at, .. } = self.feeds[feed.index()];
        let is_outdated = |backup: &FeedId| {
            let other = &self.feeds[backup.index()];
            is_fresh(other, now) && other.latest.map(|latest| latest.time) < back_at
        };
        is_out || (back_at.is_some() && site[feed].backups.iter().any(is_outdated))
    }

    /// Whether the feed has fallen to near zero, regardless of its backups. It may be out even if they did
    /// not rise, because the workload can drop at the same moment and hide their rise.
    pub fn has_fallen_to_zero(&self, site: &Site, feed: FeedId) -> bool {
        self.feeds[feed.index()].is_near_zero() && !site[feed].is_catcher
    }

    /// Whether the feed's backups rose by its load after its latest reading. If the feed's meter is silent,
    /// this does not prove an outage, but the backups' readings already include its load.
    pub fn has_handed_over(&self, feed: FeedId) -> bool {
        self.feeds[feed.index()].has_handed_over
    }

    /// Records that a feed's status signal reports it back in service.
    pub fn record_return(&mut self, feed: FeedId, time: Time) {
        self.feeds[feed.index()].back_at = Some(time);
    }

    /// Records a good reading of a feed's power.
    pub fn record(&mut self, site: &Site, feed: FeedId, watts: f64, time: Time, until: Time) {
        let tracker = &mut self.feeds[feed.index()];
        let has_backups = !site[feed].backups.is_empty();
        if !has_backups || tracker.latest.is_some_and(|latest| time <= latest.time) {
            return;
        }
        let was_near_zero = tracker.is_near_zero();
        tracker.previous = tracker.latest.replace(Reading { watts, time, until: until.min(time + MAX_WAIT) });
        tracker.has_handed_over = false;
        let change = tracker.change();
        if change > 1.0 + STEP {
            tracker.rose_at = Some(time);
        }
        if tracker.is_near_zero() {
            if !was_near_zero && !tracker.is_out && !site[feed].is_catcher {
                self.undecided.push((feed, time));
            }
        } else {
            let is_coming_back =
                tracker.back_at.is_some() && tracker.back_at == tracker.previous.map(|last| last.time);
            if std::mem::take(&mut tracker.is_out) || (is_coming_back && change > 1.0 + STEP) {
                tracker.back_at = Some(time);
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

    /// The total that a feed's backups read at `time`.
    fn on_backups(&self, site: &Site, feed: FeedId, time: Time) -> f64 {
        let at_that_time = |backup: &FeedId| {
            let FeedTracker { latest, previous, .. } = self.feeds[backup.index()];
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
            // A rise cannot be detected on a backup that has only one reading.
            let is_comparable = backups().all(|each| each.latest.is_none() || each.previous.is_some());
            let tracker = &mut self.feeds[feed.index()];
            let has_moved = |former: &Baseline| former.has_moved(on_backups);
            if tracker.is_near_zero() && is_comparable && tracker.baselines.iter().flatten().any(has_moved) {
                tracker.is_out = true;
            } else if tracker.is_near_zero() && !is_late {
                self.undecided.push((feed, since));
            }
        }
    }

    /// Whether load may be on its way to this feed from another that is being lost.
    pub fn is_taking_over(&self, site: &Site, feed: FeedId, now: Time) -> bool {
        let own = &self.feeds[feed.index()];
        site[feed].backups.iter().any(|&backup| {
            let other = &self.feeds[backup.index()];
            // The overload trip learns of outages only through this function, so load that is transferring
            // back counts too.
            if !own.is_out
                && !other.is_out
                && (self.is_out(site, feed, now) || self.is_out(site, backup, now))
            {
                return true;
            }
            let is_unread = other.latest.zip(own.rose_at).is_some_and(|(latest, rose)| latest.time < rose);
            let is_transferring = other.change() < 1.0 - STEP && own.change() > 1.0 + STEP / 5.0;
            let is_undecided = self.undecided.iter().any(|each| each.0 == backup);
            !other.is_out
                && !site[backup].is_catcher
                && is_fresh(other, now)
                && (is_unread || is_transferring || is_undecided)
        })
    }

    /// Whether a backup that should share this feed's load carries almost nothing. If the controller starts
    /// during an outage, this is the only sign of the outage in the meters.
    pub fn has_idle_backup(&self, site: &Site, feed: FeedId, now: Time) -> bool {
        site[feed].backups.iter().filter(|&&backup| !site[backup].is_catcher).any(|&backup| {
            let other = &self.feeds[backup.index()];
            is_fresh(other, now)
                && other.latest.is_some_and(|latest| latest.watts < IDLE * site[backup].limit.0)
        })
    }
}

fn is_fresh(tracker: &FeedTracker, now: Time) -> bool {
    tracker.latest.is_some_and(|latest| now <= latest.until)
}
