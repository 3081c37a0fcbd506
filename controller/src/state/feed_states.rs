//! Which feeds are not running normally, by their status signals or by their meters.

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{FeedId, RackId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::site::power::OutageDetector;
use unstrand_model::time::Time;

use super::State;

/// A feed whose status is off, but whose meter reads more than this fraction of its limit, is still treated
/// as carrying that load.
const MAX_LOAD_WHEN_OFF: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FeedState {
    Off,
    OnBattery,
    OnBypass,
    OnGenerator,
}

impl FeedState {
    pub(crate) const SIGNALS: [(Signal, Self); 4] = [
        (Signal::Off, Self::Off),
        (Signal::OnBattery, Self::OnBattery),
        (Signal::OnBypass, Self::OnBypass),
        (Signal::OnGenerator, Self::OnGenerator),
    ];

    pub(super) fn is_status(signal: Signal) -> bool {
        Self::SIGNALS.iter().any(|status| status.0 == signal)
    }

    /// Completes "it is ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Off => "out of service",
            Self::OnBattery => "on battery",
            Self::OnBypass => "on bypass",
            Self::OnGenerator => "on generator",
        }
    }
}

/// The evidence of feed states that is kept across a restart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Evidence {
    pub outages: OutageDetector,
    /// For each feed and status signal, the time at which the signal became 1. A signal that goes silent
    /// keeps its last state.
    flags: Vec<[Option<Time>; FeedState::SIGNALS.len()]>,
}

#[derive(Debug)]
pub(super) struct FeedStates {
    pub evidence: Evidence,
    /// Whether a reading has arrived that may show a feed as not normal.
    pub may_have_changed: bool,
    /// The feeds that are not normal. Feeds below one that is out of service are not listed.
    abnormal: Vec<(FeedId, FeedState)>,
    /// The feeds whose meters have fallen to near zero, even if that does not prove an outage.
    at_zero: Vec<FeedId>,
    /// For each feed, whether it or a feed above it is out of service.
    pub is_dead: Vec<bool>,
    /// For each feed, whether an outage has changed its load. `was_affected` says whether that was true at
    /// any time since the signals were last derived, because peak readings may still show it.
    pub is_affected: Vec<bool>,
    pub was_affected: Vec<bool>,
    /// For each feed, an abnormal feed in its redundant group, if there is one. `of_rack` gives the same for
    /// each rack.
    of_group: Vec<Option<FeedId>>,
    of_rack: Vec<Option<FeedId>>,
}

impl FeedStates {
    pub fn new(site: &Site) -> Self {
        let count = site.feeds.len();
        Self {
            evidence: Evidence { outages: OutageDetector::new(site), flags: vec![Default::default(); count] },
            may_have_changed: true,
            abnormal: Vec::new(),
            at_zero: Vec::new(),
            is_dead: vec![false; count],
            is_affected: vec![false; count],
            was_affected: vec![false; count],
            of_group: vec![None; count],
            of_rack: vec![None; site.racks.len()],
        }
    }

    pub fn record_power(&mut self, site: &Site, feed: FeedId, watts: f64, (time, until): (Time, Time)) {
        let outages = &mut self.evidence.outages;
        outages.record(site, feed, watts, time, until);
        self.may_have_changed |= outages.has_fallen_to_zero(site, feed)
            || site[feed].backups.iter().chain([&feed]).any(|&each| outages.is_out(site, each, time));
    }

    fn set(&mut self, site: &Site, abnormal: Vec<(FeedId, FeedState)>, is_dead: Vec<bool>) {
        self.is_affected.clone_from(&is_dead);
        self.of_group.fill(None);
        self.of_rack.fill(None);
        for &(feed, _) in &abnormal {
            for &member in site.redundant_set(feed).iter().chain(&site[feed].backups) {
                self.of_group[member.index()].get_or_insert(feed);
                site[member].racks.iter().for_each(|rack| _ = self.of_rack[rack.index()].get_or_insert(feed));
            }
            let moved =
                site[feed].racks.iter().filter(|&&rack| is_dead[feed.index()] && site[rack].feeds.len() > 1);
            for above in moved.flat_map(|&rack| site.feeds_above(rack)) {
                // A feed that supplies both cords carries what it did before.
                self.is_affected[above.index()] |= !site[above].backups.is_empty();
            }
        }
        self.was_affected.iter_mut().zip(&self.is_affected).for_each(|(was, is)| *was |= is);
        (self.abnormal, self.is_dead) = (abnormal, is_dead);
    }
}

impl State {
    pub(super) fn update_feed_states(&mut self) {
        let FeedStates { may_have_changed, abnormal, at_zero, .. } = &mut self.feed_states;
        if !std::mem::take(may_have_changed) && abnormal.is_empty() && at_zero.is_empty() {
            return;
        }
        let site = self.site.clone();
        let outages = &self.feed_states.evidence.outages;
        self.feed_states.at_zero =
            site.feed_ids().filter(|&feed| outages.has_fallen_to_zero(&site, feed)).collect();
        let mut abnormal = Vec::new();
        let mut is_out = vec![false; site.feeds.len()];
        for feed in site.feed_ids() {
            if self.has_status_points {
                self.read_flags(feed);
            }
            let since = self.feed_states.evidence.flags[feed.index()];
            let is_seen_out = self.feed_states.evidence.outages.is_out(&site, feed, self.now);
            let Some(first) = is_seen_out.then_some(0).or(since.iter().position(Option::is_some)) else {
                continue;
            };
            let is_loaded_since = |since: Time| {
                matches!(self.reading(Signal::Power.of(feed)), Reading::Good { value, time, .. }
                    if time >= since && value > MAX_LOAD_WHEN_OFF * site[feed].limit.0)
            };
            is_out[feed.index()] =
                is_seen_out || since[FeedState::Off as usize].is_some_and(|since| !is_loaded_since(since));
            abnormal.push((feed, FeedState::SIGNALS[first].1));
        }
        if abnormal.is_empty() && self.feed_states.abnormal.is_empty() {
            return;
        }
        let is_dead: Vec<_> =
            site.feed_ids().map(|feed| site.upstream(feed).any(|above| is_out[above.index()])).collect();
        abnormal.retain(|&(feed, _)| site[feed].parent.is_none_or(|parent| !is_dead[parent.index()]));
        if (&abnormal, &is_dead) != (&self.feed_states.abnormal, &self.feed_states.is_dead) {
            self.power.weights.set_dead_feeds(&site, &|feed| is_dead[feed.index()]);
            self.feed_states.set(&site, abnormal, is_dead);
            self.changes.building = true;
        }
    }

    fn read_flags(&mut self, feed: FeedId) {
        for (signal, its_state) in FeedState::SIGNALS {
            let Reading::Good { value, time, .. } = self.reading(signal.of(feed)) else { continue };
            let evidence = &mut self.feed_states.evidence;
            let since = &mut evidence.flags[feed.index()][its_state as usize];
            if value != 0.0 {
                since.get_or_insert(time);
            } else if since.take().is_some() && its_state == FeedState::Off {
                evidence.outages.record_return(feed, time);
            }
        }
    }

    /// Whether a partner's meter fell silent just as this feed took its load over.
    pub(crate) fn has_taken_over_unseen(&self, feed: FeedId) -> bool {
        self.site[feed].backups.iter().any(|&backup| {
            self.feed_states.evidence.outages.has_handed_over(backup) && self.metered(backup).is_none()
        })
    }

    pub fn abnormal_feeds(&self) -> &[(FeedId, FeedState)] {
        &self.feed_states.abnormal
    }

    /// A feed that is not normal or may be out, and so keeps the caps of this rack from rising.
    pub(crate) fn abnormal_feed_of(&self, rack: RackId) -> Option<FeedId> {
        let FeedStates { of_rack, at_zero, .. } = &self.feed_states;
        of_rack[rack.index()]
            .or_else(|| at_zero.iter().copied().find(|&feed| self.site[feed].racks.contains(&rack)))
    }

    pub(crate) fn is_dead(&self, feed: FeedId) -> bool {
        self.feed_states.is_dead[feed.index()]
    }

    /// Whether the feed is out of service, or carries load from a feed that is.
    pub(crate) fn is_affected_by_outage(&self, feed: FeedId) -> bool {
        self.feed_states.was_affected[feed.index()]
    }

    /// Whether the feed may be taking over load from a feed whose loss the meters do not fully show yet.
    pub(crate) fn is_taking_over(&self, feed: FeedId) -> bool {
        self.feed_states.evidence.outages.is_taking_over(&self.site, feed, self.now)
    }

    /// Whether the feed offers no room for new load at present, because of an outage, an abnormal feed in its
    /// redundant group, or a hold.
    pub fn is_closed_to_new_load(&self, feed: FeedId) -> bool {
        self.feed_states.of_group[feed.index()].is_some()
            || self.is_affected_by_outage(feed)
            || self.hold_on(feed).is_some()
    }
}
