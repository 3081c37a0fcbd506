//! Attributes the power that the feeds' meters show to the cords below them.
//!
//! The meters divide the tree into sections. A section is a metered feed with everything below it, down to
//! the next meters. Its own load is its meter reading minus the readings of those next meters. Rack readings
//! and declared maxima bound each cord's part of that load. What no cord can account for is unlisted load or
//! a distribution loss.
//!
//! All watts here are top-feed watts: the load as seen at the top feed, converted by the declared
//! efficiencies, so that loads at different levels can be added.

use super::bounds::Bounds;
use super::losses::LossEstimator;
use super::model::carrying;
use super::phases::PerPhase;
use crate::entity::{FeedId, RackId};
use crate::site::Site;
use crate::units::Watts;

#[derive(Clone, Copy, Debug)]
pub enum Meter {
    /// The feed has no power meter. Its current readings may still give the phase balance.
    Absent {
        phases: Option<PerPhase>,
    },
    /// The meter is mapped, but has no good reading.
    Silent,
    Good(MeterReading),
}

#[derive(Clone, Copy, Debug)]
pub struct MeterReading {
    pub watts: Bounds,
    /// Each phase's current over their mean, where all three are measured.
    pub phases: Option<PerPhase>,
    /// The apparent power, if current and voltage are known.
    pub volt_amps: Option<f64>,
}

impl Meter {
    pub const DEAD: Self = Self::Good(MeterReading { watts: Bounds::NOTHING, phases: None, volt_amps: None });

    pub fn phases(&self) -> Option<PerPhase> {
        match *self {
            Self::Absent { phases } | Self::Good(MeterReading { phases, .. }) => phases,
            Self::Silent => None,
        }
    }

    pub fn reading(&self) -> Option<&MeterReading> {
        if let Self::Good(reading) = self { Some(reading) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    /// `meters` is the sum of the next meters down. `cords` is the sum of the section's own cords.
    pub meters: Bounds,
    pub cords: Bounds,
    /// Whether one of the next meters is on a feed that counts as out. That feed may already be back before
    /// its meter shows it.
    pub has_dead_feed: bool,
    /// How much the load has risen since the section's meter was read, according to newer readings below it.
    pub risen: f64,
    /// Load above the sum of the cords' lower bounds. It may be on any of the cords.
    pub unassigned: f64,
    /// Load above the sum of the cords' upper bounds is split into three parts. This part is unlisted load.
    pub unlisted: f64,
    /// The part that may be a distribution loss rather than a load.
    pub maybe_loss: f64,
    /// The part that may be listed load which slower meters have not reported yet.
    pub maybe_lag: f64,
}

impl Section {
    const EMPTY: Self = Self {
        meters: Bounds::NOTHING,
        cords: Bounds::NOTHING,
        has_dead_feed: false,
        risen: 0.0,
        unassigned: 0.0,
        unlisted: 0.0,
        maybe_loss: 0.0,
        maybe_lag: 0.0,
    };

    pub fn excess(&self) -> f64 {
        self.unlisted + self.maybe_loss + self.maybe_lag
    }
}

#[derive(Debug, Default)]
pub struct Flow {
    pub(super) meters: Vec<Meter>,
    /// For each feed, the nearest metered feed at or above it. `None` for feeds above the highest meters.
    pub(super) section_of: Vec<Option<FeedId>>,
    /// Indexed by feed. Only the entries of metered feeds are used.
    pub(super) sections: Vec<Section>,
    /// The bounds of each cord's load.
    pub(super) cords: Vec<Bounds>,
    /// The most likely load of each cord, if there is any basis for an estimate.
    pub(super) estimates: Vec<Option<f64>>,
}

impl Flow {
    /// `racks` bounds each rack's draw from its own readings and the site file. The meter of a dead feed must
    /// be [`Meter::DEAD`].
    pub fn new(
        site: &Site,
        meters: Vec<Meter>,
        racks: &[Bounds],
        is_dead: &[bool],
        losses: &LossEstimator,
    ) -> Self {
        let model = &site.power;
        let mut flow = Self {
            section_of: vec![None; meters.len()],
            sections: vec![Section::EMPTY; meters.len()],
            meters,
            cords: Vec::with_capacity(model.cords.len()),
            estimates: Vec::with_capacity(model.cords.len()),
        };
        let mut is_under_silent_meter = vec![false; site.feeds.len()];
        for &feed in &model.top_down {
            let above = site[feed].parent.and_then(|parent| flow.section_of[parent.index()]);
            flow.section_of[feed.index()] = flow.meters[feed.index()].reading().map(|_| feed).or(above);
            is_under_silent_meter[feed.index()] = matches!(flow.meters[feed.index()], Meter::Silent)
                || site[feed].parent.is_some_and(|parent| is_under_silent_meter[parent.index()]);
        }

        let mut shares = Vec::with_capacity(model.cords.len());
        shares.resize(site.feeds.len(), 1.0);
        for (id, feed) in site.feed_ids().zip(&site.feeds) {
            let is_unknown = match flow.section_of[id.index()] {
                Some(_) => feed.other_load.is_none() && feed.has_nothing_listed(),
                None => feed.other_load.is_none() || is_under_silent_meter[id.index()],
            };
            let most = if is_unknown { f64::INFINITY } else { feed.other_load.map_or(0.0, |load| load.0) };
            flow.cords.push(Bounds::up_to(most * model.at_top[id.index()]));
        }
        let all_cords_share = !is_dead.contains(&true) && site.feeds.iter().all(|feed| !feed.is_catcher);
        for (rack, draw) in site.racks.iter().zip(racks) {
            let live = if all_cords_share {
                &rack.feeds
            } else {
                &carrying(site, &rack.feeds, |cord| is_dead[cord.index()])
            };
            for cord in &rack.feeds {
                let share = if live.contains(cord) { (live.len() as f64).recip() } else { 0.0 };
                flow.cords.push(draw.times(share * model.at_top[cord.index()]));
                shares.push(share);
            }
        }
        flow.add_up(site, is_dead, losses);
        flow.balance(site, losses);
        flow.estimate(site, &shares, &is_under_silent_meter);
        flow
    }

    /// A feed's meter reading in top-feed watts, not adjusted for any later rise.
    pub(super) fn reading(&self, site: &Site, feed: FeedId) -> Option<Bounds> {
        Some(self.meters[feed.index()].reading()?.watts.times(site.power.at_top[feed.index()]))
    }

    /// A feed's meter reading plus any rise that newer readings below it show.
    pub(super) fn meter(&self, site: &Site, feed: FeedId) -> Option<Bounds> {
        let (reading, section) = (self.reading(site, feed)?, &self.sections[feed.index()]);
        let watts = reading.most + section.risen;
        Some(if section.risen > 0.0 {
            (reading + section.meters + section.cords).with(watts, watts)
        } else {
            reading
        })
    }

    pub(super) fn section_of_cord(&self, site: &Site, cord: usize) -> Option<FeedId> {
        self.section_of[site.power.cords[cord].feed.index()]
    }

    /// Sums the meters and cords in each section. A slow meter must not hide a peak that faster meters below
    /// it have seen.
    fn add_up(&mut self, site: &Site, is_dead: &[bool], losses: &LossEstimator) {
        for cord in 0..self.cords.len() {
            if let Some(top) = self.section_of_cord(site, cord) {
                self.sections[top.index()].cords = self.sections[top.index()].cords + self.cords[cord];
            }
        }
        for &feed in site.power.top_down.iter().rev() {
            let Some(reading) = self.reading(site, feed) else { continue };
            let section = &mut self.sections[feed.index()];
            let below = section.meters + section.cords;
            if below.is_newer_than(reading) {
                section.risen = (below.least + losses.steady_excess(feed) - reading.most).max(0.0);
            }
            let above = site[feed].parent.and_then(|parent| self.section_of[parent.index()]);
            if let Some((watts, above)) = self.meter(site, feed).zip(above) {
                let section = &mut self.sections[above.index()];
                section.meters = section.meters + watts;
                section.has_dead_feed |= is_dead[feed.index()];
            }
        }
    }

    /// Reconciles each section's meter with the meters and cords in that section.
    fn balance(&mut self, site: &Site, losses: &LossEstimator) {
        let mut is_all_declared = vec![true; self.sections.len()];
        for (feed, top) in site.feeds.iter().zip(&self.section_of) {
            top.iter().for_each(|top| is_all_declared[top.index()] &= feed.other_load.is_some());
        }
        let mut scales = vec![1.0; self.sections.len()];
        for feed in site.feed_ids() {
            let Some(meter) = self.meter(site, feed) else { continue };
            let section = &mut self.sections[feed.index()];
            let own_load = (meter.most - section.meters.most).max(0.0);
            // A rack's cords seldom share its load equally, so a feed meter takes precedence over rack
            // readings.
            if section.cords.least > own_load {
                scales[feed.index()] = own_load / section.cords.least;
            }
            section.unassigned = (own_load.min(section.cords.most) - section.cords.least).max(0.0);
            let excess = (own_load - section.cords.most).max(0.0);
            if excess == 0.0 {
                continue;
            }
            let is_lagging =
                section.has_dead_feed || (meter + section.meters + section.cords).lag().is_some();
            let sustained =
                losses.usual_excess(feed).filter(|_| is_lagging).map_or(excess, |usual| usual.min(excess));
            let loss_share = losses.ratio(site, feed) - 1.0;
            let loss = sustained.min(loss_share * (section.meters.most + section.cords.most));
            // If the site file bounds all unlisted load in the section, the gap between this meter and the
            // next meters down can only be a loss.
            let certain_loss =
                if is_all_declared[feed.index()] { loss.min(loss_share * section.meters.most) } else { 0.0 };
            (section.unlisted, section.maybe_loss, section.maybe_lag) =
                (sustained - loss, loss - certain_loss, excess - sustained);
        }
        for cord in 0..self.cords.len() {
            let scale = self.section_of_cord(site, cord).map_or(1.0, |top| scales[top.index()]);
            self.cords[cord].least *= scale;
        }
    }

    /// Estimates each cord's load. Unassigned load goes to the cords without a known maximum. If there are
    /// none, it goes to all cords in proportion to the gap between their bounds.
    fn estimate(&mut self, site: &Site, shares: &[f64], is_under_silent_meter: &[bool]) {
        let part = |flow: &Self, cord: usize, top: FeedId| match flow.cords[cord] {
            Bounds { most: f64::INFINITY, .. } => shares[cord],
            _ if flow.sections[top.index()].cords.most.is_infinite() => 0.0,
            Bounds { least, most, .. } => most - least,
        };
        // If a feed has only racks on it, its excess load must belong to those racks.
        let is_racks_excess =
            |feed: FeedId| site[feed].children.is_empty() && site[feed].other_load.is_none();
        let mut totals = vec![(0.0, 0.0); self.sections.len()];
        for (index, cord) in site.power.cords.iter().enumerate() {
            let Some(top) = self.section_of_cord(site, index) else { continue };
            totals[top.index()].0 += part(self, index, top);
            totals[top.index()].1 += cord.rack.map_or(0.0, |_| shares[index]);
        }
        for (index, cord) in site.power.cords.iter().enumerate() {
            let bounds = self.cords[index];
            let estimate = match self.section_of_cord(site, index) {
                Some(top) => {
                    let (section, (parts, rack_shares)) = (&self.sections[top.index()], totals[top.index()]);
                    let unassigned =
                        if parts > 0.0 { section.unassigned * part(self, index, top) / parts } else { 0.0 };
                    let excess = match (cord.rack, is_racks_excess(top) && rack_shares > 0.0) {
                        (Some(_), true) => section.excess() * shares[index] / rack_shares,
                        (None, false) if cord.feed == top => section.unlisted,
                        _ => 0.0,
                    };
                    Some(bounds.least + unassigned + excess)
                }
                None if is_under_silent_meter[cord.feed.index()] => {
                    Some(bounds.least).filter(|&least| least == bounds.most)
                }
                None => Some(bounds.most).filter(|most| most.is_finite()),
            };
            self.estimates.push(estimate);
        }
    }

    /// Yields each cord's feed, rack, load in watts at that feed, and whether the load is an estimate.
    /// Without an estimate, the load is the cord's lower bound.
    fn cord_loads<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (FeedId, Option<RackId>, f64, bool)> {
        site.power.cords.iter().zip(&self.estimates).zip(&self.cords).map(|((cord, estimate), bounds)| {
            let watts = estimate.unwrap_or(bounds.least) / site.power.at_top[cord.feed.index()];
            (cord.feed, cord.rack, watts, estimate.is_some())
        })
    }

    /// Each rack's draw through its cords, and whether all of those cords could be estimated.
    pub fn rack_draws(&self, site: &Site) -> Vec<(Watts, bool)> {
        let mut draws: Vec<_> = site.racks.iter().map(|rack| (Watts::ZERO, !rack.feeds.is_empty())).collect();
        for (_, rack, watts, is_known) in self.cord_loads(site) {
            if let Some(draw) = rack.map(|rack| &mut draws[rack.index()]) {
                *draw = (draw.0 + Watts(watts), draw.1 && is_known);
            }
        }
        draws
    }

    /// Like [`Self::rack_draws`], but a cord of unknown load is assumed to carry as much as the rack's other
    /// cords, unless `has_handed_over` is true for its feed or one above it.
    pub fn rack_draws_if_shared(&self, site: &Site, has_handed_over: impl Fn(FeedId) -> bool) -> Vec<Watts> {
        // For each rack: the load of its cords, the number of sharing cords whose load is known, and the
        // number of all sharing cords.
        let mut racks = vec![(0.0, 0.0, 0.0); site.racks.len()];
        for (feed, rack, watts, is_known) in self.cord_loads(site) {
            let Some((load, known, all)) = rack.map(|rack| &mut racks[rack.index()]) else { continue };
            let shares = !site[feed].is_catcher && (is_known || !site.upstream(feed).any(&has_handed_over));
            *load += watts;
            *known += f64::from(u8::from(shares && is_known));
            *all += f64::from(u8::from(shares));
        }
        racks
            .into_iter()
            .map(|(load, known, all)| Watts(if known > 0.0 { load * all / known } else { load }))
            .collect()
    }

    /// The IT load behind the feeds, without their known losses. The lower bound leaves out unlisted load on
    /// feeds that supply other feeds, because that load may be cooling. A feed about which nothing is known
    /// may carry anything up to its limit.
    pub fn it_load(&self, site: &Site) -> Bounds {
        let mut total: Bounds = site.root_feeds().filter_map(|feed| self.meter(site, feed)).sum();
        (total.least, total.most) = (0.0, 0.0);
        let mut unknown = vec![false; site.feeds.len()];
        // For each section, the smallest `at_top` factor among the cords that may carry its unassigned load.
        let mut most_efficient = vec![f64::INFINITY; site.feeds.len()];
        for (bounds, (feed, rack, watts, is_known)) in self.cords.iter().zip(self.cord_loads(site)) {
            let (top, at_top) = (self.section_of[feed.index()], site.power.at_top[feed.index()]);
            if site[feed].is_mechanical {
                continue;
            }
            let is_it_load = rack.is_some() || site[feed].children.is_empty();
            total.least += if top.is_some() && is_it_load { watts } else { 0.0 };
            total.most += if top.is_some() { bounds.least / at_top } else { watts };
            unknown[feed.index()] |= !is_known;
            if let Some(top) = top.filter(|_| bounds.most > bounds.least) {
                most_efficient[top.index()] = most_efficient[top.index()].min(at_top);
            }
        }
        for &feed in site.power.top_down.iter().filter(|&&feed| !site[feed].is_mechanical) {
            let is_counted = site[feed].parent.is_some_and(|parent| unknown[parent.index()]);
            total.most += if unknown[feed.index()] && !is_counted { site[feed].limit.0 } else { 0.0 };
            unknown[feed.index()] |= is_counted;
            let section = &self.sections[feed.index()];
            total.most += section.unassigned / most_efficient[feed.index()];
            total.most += section.excess() / site.power.at_top[feed.index()];
        }
        total
    }
}
