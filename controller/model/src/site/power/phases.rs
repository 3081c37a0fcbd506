//! How load divides among the three phases.
//!
//! A feed with three measured currents shows its phase balance directly. Load below such a feed that has no
//! current readings of its own is assigned the imbalance that the other loads leave unexplained. Load that no
//! meter covers is assumed to be balanced.

use std::ops::{Add, AddAssign, Mul, Sub};

use serde::{Deserialize, Serialize};

use super::flow::Flow;
use crate::entity::FeedId;
use crate::site::Site;

/// Below this share of its limit, a feed's phases and power factor say little about those of a full load.
pub(super) const LIGHT_LOAD: f64 = 0.25;
/// If the load that a meter's children leave unexplained is below this fraction of the meter's load, it is
/// mostly meter error.
const MIN_REMAINDER: f64 = 0.02;

/// Three times the watts on each phase, so that each compares with the limit of the whole feed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PerPhase(pub [f64; 3]);

impl PerPhase {
    pub const ZERO: Self = Self([0.0; 3]);
    /// One watt of balanced load.
    pub const BALANCED: Self = Self([1.0; 3]);

    pub fn worst(self) -> f64 {
        self.0[0].max(self.0[1]).max(self.0[2])
    }

    pub fn max(self, other: Self) -> Self {
        Self([0, 1, 2].map(|phase| self.0[phase].max(other.0[phase])))
    }

    pub fn min(self, other: Self) -> Self {
        Self([0, 1, 2].map(|phase| self.0[phase].min(other.0[phase])))
    }

    /// The imbalance as seen at a feed further up, when the difference between the two meters may be a loss.
    pub(super) fn with_losses(self, ratio: f64) -> Self {
        self.max(self * ratio)
    }

    /// One watt on a feed that the site file puts on a single phase. `None` for any other feed.
    pub(super) fn as_wired(site: &Site, feed: FeedId) -> Option<Self> {
        let wired = site.upstream(feed).find_map(|above| site[above].phase)?;
        Some(Self([0, 1, 2].map(|phase| if phase == wired { 3.0 } else { 0.0 })))
    }
}

impl Add for PerPhase {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self([0, 1, 2].map(|phase| self.0[phase] + other.0[phase]))
    }
}

impl AddAssign for PerPhase {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for PerPhase {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Mul<f64> for PerPhase {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|watts| watts * factor))
    }
}

/// A load's imbalance is what each phase carries beyond a balanced load of the same power. If the meters
/// cannot show which cord a load is on, the worst cord for each phase is assumed.
pub(super) struct Imbalance {
    /// Indexed by cord.
    pub cords: Vec<CordImbalance>,
    /// The imbalance of each feed's whole load, in top-feed watts (see [`Flow`]).
    pub of_feed: Vec<PerPhase>,
    /// Each rack's expected phase split at full load, if any meter shows it.
    pub at_full_load: Vec<Option<PerPhase>>,
}

#[derive(Clone, Copy)]
pub(super) struct CordImbalance {
    /// The imbalance per watt that is certainly on this cord.
    pub per_watt: PerPhase,
    /// The imbalance per watt that may be on this cord or on another cord of its section.
    pub per_unassigned_watt: PerPhase,
    /// The most imbalance that this cord's part of the unassigned watts can add.
    pub at_most: PerPhase,
}

/// The imbalance of several cords' loads.
#[derive(Clone, Copy, Default)]
pub(super) struct ImbalanceSum {
    certain: PerPhase,
    unassigned: PerPhase,
    at_most: PerPhase,
}

impl ImbalanceSum {
    #[inline]
    pub fn add(&mut self, cord: &CordImbalance, weight: f64, certain: f64, unassigned: f64) {
        self.certain += cord.per_watt * (weight * certain);
        self.unassigned += cord.per_unassigned_watt * (weight * unassigned);
        self.at_most += cord.at_most * weight;
    }

    pub fn total(&self) -> PerPhase {
        self.certain + self.unassigned.min(self.at_most)
    }
}

impl Imbalance {
    /// Computes the imbalance from each feed's most likely load, highest load and measured losses. Returns
    /// `None` if no feed has phase information.
    pub fn of(site: &Site, flow: &Flow, loads: &[f64], highest: &[f64], losses: &[f64]) -> Option<Self> {
        let known = |feed: FeedId| match site[feed].phase {
            Some(_) => PerPhase::as_wired(site, feed),
            None => flow.meters[feed.index()].phases(),
        };
        site.feed_ids().find_map(known)?;
        let known: Vec<_> = site.feed_ids().map(|feed| Some(known(feed)? - PerPhase::BALANCED)).collect();
        let direct = of_direct_loads(site, &known, loads);

        let mut per_watt: Vec<_> =
            direct.iter().map(|each| each.map_or(PerPhase::ZERO, |each| each.0)).collect();
        let mut at_full_load = Vec::with_capacity(site.racks.len());
        for rack in &site.racks {
            // If two cords differ, their phases are cross-wired, and the load may end up on the phases of
            // either cord.
            let cords = || rack.feeds.iter().filter_map(|cord| direct[cord.index()]);
            let nearest = cords().map(|each| each.2).min();
            let cords = || cords().filter(|each| Some(each.2) == nearest);
            let now = cords().map(|each| each.0).reduce(PerPhase::max);
            per_watt.extend(rack.feeds.iter().map(|_| now.unwrap_or(PerPhase::ZERO)));
            let expected =
                cords().map(|(imbalance, confidence, _)| PerPhase::BALANCED + imbalance * confidence);
            at_full_load.push(expected.reduce(PerPhase::max));
        }

        let cords = of_cords(site, flow, &per_watt);
        Some(Self { of_feed: of_feeds(site, flow, &cords, &known, highest, losses), cords, at_full_load })
    }
}

fn of_cords(site: &Site, flow: &Flow, per_watt: &[PerPhase]) -> Vec<CordImbalance> {
    let unassigned = |cord: usize| {
        let section = &flow.sections[flow.section_of_cord(site, cord)?.index()];
        Some((flow.cords[cord].most - flow.cords[cord].least).min(section.unassigned) + section.excess())
    };
    let mut worst: Vec<Option<PerPhase>> = vec![None; site.feeds.len()];
    for (cord, &per_watt) in per_watt.iter().enumerate().filter(|&(cord, _)| unassigned(cord) > Some(0.0)) {
        if let Some(worst) = flow.section_of_cord(site, cord).map(|top| &mut worst[top.index()]) {
            *worst = Some(worst.map_or(per_watt, |worst| worst.max(per_watt)));
        }
    }
    let of_cord = |(cord, &per_watt): (usize, &PerPhase)| CordImbalance {
        per_watt,
        per_unassigned_watt: flow
            .section_of_cord(site, cord)
            .and_then(|top| worst[top.index()])
            .unwrap_or_default(),
        at_most: per_watt.max(PerPhase::ZERO) * unassigned(cord).unwrap_or(0.0),
    };
    per_watt.iter().enumerate().map(of_cord).collect()
}

fn of_feeds(
    site: &Site,
    flow: &Flow,
    cords: &[CordImbalance],
    known: &[Option<PerPhase>],
    highest: &[f64],
    losses: &[f64],
) -> Vec<PerPhase> {
    // For each feed, the running sum, and the watts in that sum whose cords are known.
    let mut sums = vec![(ImbalanceSum::default(), 0.0); site.feeds.len()];
    for ((cord, imbalance), bounds) in site.power.cords.iter().zip(cords).zip(&flow.cords) {
        let is_metered = flow.section_of[cord.feed.index()].is_some();
        let watts = if is_metered || bounds.most.is_infinite() { bounds.least } else { bounds.most };
        let (sum, certain) = &mut sums[cord.feed.index()];
        sum.add(imbalance, 1.0, watts, 0.0);
        *certain += watts;
    }
    let mut of_feed = vec![PerPhase::ZERO; site.feeds.len()];
    for &feed in site.power.top_down.iter().rev() {
        let ((sum, certain), index) = (sums[feed.index()], feed.index());
        let most = if highest[index].is_finite() { highest[index] } else { certain };
        let unassigned = cords[index].per_unassigned_watt * (most - certain).max(0.0);
        of_feed[index] = known[index].map_or(ImbalanceSum { unassigned, ..sum }.total(), |each| each * most);
        let Some(parent) = site[feed].parent else { continue };
        let ((above, parent_certain), ratio) =
            (&mut sums[parent.index()], losses[index] / losses[parent.index()]);
        if flow.section_of[index] == Some(feed) {
            above.certain += of_feed[index].with_losses(ratio);
            *parent_certain += most;
        } else {
            above.certain += sum.certain.with_losses(ratio);
            above.at_most += sum.at_most * ratio;
            *parent_certain += certain;
        }
    }
    of_feed
}

/// Returns three values for each feed: the imbalance per watt of the load plugged directly into it; the
/// confidence, from 0 to 1, that this holds at full load; and how many levels above the feed the meter that
/// measured it is.
fn of_direct_loads(
    site: &Site,
    known: &[Option<PerPhase>],
    loads: &[f64],
) -> Vec<Option<(PerPhase, f64, usize)>> {
    let mut explained = vec![(PerPhase::ZERO, 0.0); site.feeds.len()];
    for &feed in site.power.top_down.iter().rev() {
        let load = loads[feed.index()];
        let (imbalance, load) =
            known[feed.index()].map_or(explained[feed.index()], |each| (each * load, load));
        if let Some(above) = site[feed].parent.map(|parent| &mut explained[parent.index()]) {
            *above = (above.0 + imbalance, above.1 + load);
        }
    }
    let mut direct: Vec<Option<(PerPhase, f64, usize)>> = vec![None; site.feeds.len()];
    for &feed in &site.power.top_down {
        let (load, (child_imbalance, child_load)) = (loads[feed.index()], explained[feed.index()]);
        direct[feed.index()] = match known[feed.index()] {
            Some(wired) if site[feed].phase.is_some() => Some((wired, 1.0, 0)),
            Some(measured) => (load - child_load > MIN_REMAINDER * load).then(|| {
                let rest = (measured * load - child_imbalance) * (load - child_load).recip();
                let limit = site[feed].limit.0 * site.power.at_top[feed.index()];
                let confidence = if site[feed].phase_limit.is_some() {
                    (load / (LIGHT_LOAD * limit)).min(1.0)
                } else {
                    1.0
                };
                // The remainder on a feed that supplies other feeds is a mix of loads, so no phase is assumed
                // to carry less than its balanced share.
                let least = if site[feed].children.is_empty() { -1.0 } else { 0.0 };
                (PerPhase(rest.0.map(|each| each.clamp(least, 2.0))), confidence, 0)
            }),
            None => (site[feed].parent.and_then(|parent| direct[parent.index()]))
                .map(|(imbalance, confidence, distance)| (imbalance, confidence, distance + 1)),
        };
    }
    direct
}
