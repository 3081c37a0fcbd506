//! How load divides among the three phases.
//!
//! A feed with three measured currents shows it. Load below such a feed that has no currents of its own takes what the
//! others leave unexplained, and load of which no meter tells is taken to be balanced.

use std::ops::{Add, AddAssign, Mul, Sub};

use serde::{Deserialize, Serialize};

use super::flow::Flow;
use crate::entity::FeedId;
use crate::site::Site;

/// Below this share of its limit, a feed's phases and power factor say little about those of a full load.
pub(super) const LIGHT_LOAD: f64 = 0.25;
/// What a meter's children leave unexplained is mostly their error if it is less than this share of its load.
const MIN_REMAINDER: f64 = 0.02;

/// Three times the watts on each phase, so that each compares with the limit of the whole feed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PerPhase(pub [f64; 3]);

impl PerPhase {
    pub const ZERO: Self = Self([0.0; 3]);
    /// Of one watt.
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

    /// An imbalance as a feed above sees it, if the difference between their meters may be a loss.
    pub(super) fn with_losses(self, ratio: f64) -> Self {
        self.max(self * ratio)
    }

    /// Of one watt on a feed that the site file puts on a single phase.
    pub(super) fn as_wired(site: &Site, feed: FeedId) -> Option<Self> {
        let plant_io = site.upstream(feed).find_map(|above| site[above].phase)?;
        Some(Self([0, 1, 2].map(|phase| if phase == plant_io { 3.0 } else { 0.0 })))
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

/// A load's imbalance is what each phase carries beyond a balanced load of the same power. Where the meters cannot tell
/// whose a load is, it is taken to be the one that is worst for each phase.
pub(super) struct Imbalance {
    /// By cord.
    pub cords: Vec<CordImbalance>,
    /// By feed, that of its whole load, in the watts of [`Flow`].
    pub of_feed: Vec<PerPhase>,
    /// By rack, the phases to expect of it at full load, where any meter tells.
    pub at_full_load: Vec<Option<PerPhase>>,
}

#[derive(Clone, Copy)]
pub(super) struct CordImbalance {
    /// Of each watt that it surely carries.
    pub per_watt: PerPhase,
    /// Of each watt that may be on it or on another cord of its section.
    pub per_unassigned_watt: PerPhase,
    /// The most that its own part of those watts can add.
    pub at_most: PerPhase,
}

/// The imbalance of several cords' loads.
#[derive(Clone, Copy, Default)]
pub(super) struct ImbalanceSum {
    sure: PerPhase,
    unassigned: PerPhase,
    at_most: PerPhase,
}

impl ImbalanceSum {
    pub fn add(&mut self, cord: &CordImbalance, weight: f64, sure: f64, unassigned: f64) {
        self.sure += cord.per_watt * (weight * sure);
        self.unassigned += cord.per_unassigned_watt * (weight * unassigned);
        self.at_most += cord.at_most * weight;
    }

    pub fn total(&self) -> PerPhase {
        self.sure + self.unassigned.min(self.at_most)
    }
}

impl Imbalance {
    /// From each feed's likeliest and highest load, and its measured losses. `None` where nothing tells of phases.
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
            // Where two cords differ, their phases are wired crosswise, and the load may land on either's.
            let cords = || rack.feeds.iter().filter_map(|cord| direct[cord.index()]);
            let nearest = cords().map(|each| each.2).min();
            let cords = || cords().filter(|each| Some(each.2) == nearest);
            let now = cords().map(|each| each.0).reduce(PerPhase::max);
            per_watt.extend(rack.feeds.iter().map(|_| now.unwrap_or(PerPhase::ZERO)));
            let expected = cords().map(|(imbalance, trust, _)| PerPhase::BALANCED + imbalance * trust);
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
    // By feed, the sum so far, and the watts in it whose cords are sure.
    let mut sums = vec![(ImbalanceSum::default(), 0.0); site.feeds.len()];
    for ((cord, imbalance), bounds) in site.power.cords.iter().zip(cords).zip(&flow.cords) {
        let is_metered = flow.section_of[cord.feed.index()].is_some();
        let watts = if is_metered || bounds.most.is_infinite() { bounds.least } else { bounds.most };
        let (sum, sure) = &mut sums[cord.feed.index()];
        sum.add(imbalance, 1.0, watts, 0.0);
        *sure += watts;
    }
    let mut of_feed = vec![PerPhase::ZERO; site.feeds.len()];
    for &feed in site.power.top_down.iter().rev() {
        let ((sum, sure), index) = (sums[feed.index()], feed.index());
        let most = if highest[index].is_finite() { highest[index] } else { sure };
        let unassigned = cords[index].per_unassigned_watt * (most - sure).max(0.0);
        of_feed[index] = known[index].map_or(ImbalanceSum { unassigned, ..sum }.total(), |each| each * most);
        let Some(parent) = site[feed].parent else { continue };
        let ((above, its_sure), ratio) = (&mut sums[parent.index()], losses[index] / losses[parent.index()]);
        if flow.section_of[index] == Some(feed) {
            above.sure += of_feed[index].with_losses(ratio);
            *its_sure += most;
        } else {
            above.sure += sum.sure.with_losses(ratio);
            above.at_most += sum.at_most * ratio;
            *its_sure += sure;
        }
    }
    of_feed
}

/// By feed, the imbalance of each watt that is plugged straight into it; how far that holds for a full load, from 0 to 1;
/// and how many levels above it the meter is that tells.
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
        let (load, (their_imbalance, their_load)) = (loads[feed.index()], explained[feed.index()]);
        direct[feed.index()] = match known[feed.index()] {
            Some(plant_io) if site[feed].phase.is_some() => Some((plant_io, 1.0, 0)),
            Some(measured) => (load - their_load > MIN_REMAINDER * load).then(|| {
                let rest = (measured * load - their_imbalance) * (load - their_load).recip();
                let limit = site[feed].limit.0 * site.power.at_top[feed.index()];
                let trust = if site[feed].phase_limit.is_some() {
                    (load / (LIGHT_LOAD * limit)).min(1.0)
                } else {
                    1.0
                };
                // What is left on a feed that supplies others is a mix of loads, of which none need spare a phase.
                let least = if site[feed].children.is_empty() { -1.0 } else { 0.0 };
                (PerPhase(rest.0.map(|each| each.clamp(least, 2.0))), trust, 0)
            }),
            None => (site[feed].parent.and_then(|parent| direct[parent.index()]))
                .map(|(imbalance, trust, distance)| (imbalance, trust, distance + 1)),
        };
    }
    direct
}
