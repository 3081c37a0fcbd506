//! Each feed's metered load, in normal running and after the loss of each other feed.
//!
//! If the meters cannot show which cord a load is on, the load is assigned to the cord that would transfer
//! the most on failover.

use super::bounds::Bounds;
use super::flow::{Flow, Meter};
use super::losses::LossEstimator;
use super::outages::OutageDetector;
use super::phases::{Imbalance, ImbalanceSum, LIGHT_LOAD, PerPhase};
use super::weights::{Corrections, Weights};
use crate::entity::FeedId;
use crate::site::Site;
use crate::time::Time;

/// One constraint's load on its worst phase, in watts.
#[derive(Clone, Copy, Debug)]
pub struct CaseLoad {
    /// The upper bound of the load. `None` if neither the meters nor the site file bound it.
    pub most: Option<f64>,
    /// Whether fresh feed meter readings cover the whole load.
    pub is_metered: bool,
    /// When the first of those readings goes stale.
    pub until: Time,
}

#[derive(Debug)]
pub struct FeedLoads {
    /// Indexed by constraint. The two site-wide constraints are left out.
    pub cases: Vec<CaseLoad>,
    pub corrections: Corrections,
}

/// The total load on a feed and below it, in top-feed watts (see [`Flow`]).
#[derive(Clone, Copy)]
struct Total {
    watts: Bounds,
    /// The part of `watts.most` that is only the possible draw of racks without readings.
    unmeasured: f64,
    likely: f64,
    /// How much the apparent power exceeds the real, as far as currents are measured.
    reactive: Option<f64>,
}

/// How much of a section's unattributed load one failure case has already counted.
#[derive(Clone, Copy, Default)]
struct Counted {
    case: Option<usize>,
    unassigned: f64,
    has_excess: bool,
}

struct Failover<'a> {
    site: &'a Site,
    flow: &'a Flow,
    totals: &'a [Total],
    imbalance: Option<&'a Imbalance>,
    losses: &'a [f64],
    /// By rack, the most that the site file lets it draw on each cord in normal running.
    max_per_cord: Vec<f64>,
    counted: Vec<Counted>,
}

impl FeedLoads {
    /// A correction that no meter currently measures keeps its value from `before`.
    pub fn new(
        site: &Site,
        flow: &Flow,
        rack_maxima: &[f64],
        losses: &LossEstimator,
        before: &Corrections,
    ) -> Self {
        let (model, totals) = (&site.power, totals(site, flow));
        let (likely, highest): (Vec<_>, Vec<_>) =
            totals.iter().map(|total| (total.likely, total.watts.most)).unzip();
        let mut corrections = Corrections {
            losses: losses.up_to_top(site),
            has_unlisted_load: losses.unlisted_loads(),
            phases: before.phases.clone(),
            current: before.current.clone(),
        };
        let imbalance = Imbalance::of(site, flow, &likely, &highest, &corrections.losses);
        for (kept, seen) in
            corrections.phases.iter_mut().zip(imbalance.iter().flat_map(|each| &each.at_full_load))
        {
            *kept = seen.unwrap_or(*kept);
        }
        let mut failover = Failover {
            site,
            flow,
            totals: &totals,
            imbalance: imbalance.as_ref(),
            losses: &corrections.losses,
            max_per_cord: site
                .racks
                .iter()
                .zip(rack_maxima)
                .map(|(rack, most)| {
                    most / rack.feeds.iter().filter(|&&cord| !site[cord].is_catcher).count().max(1) as f64
                })
                .collect(),
            counted: vec![Counted::default(); site.feeds.len()],
        };
        let mut cases = Vec::with_capacity(model.constraints.len());
        for ((id, feed), total) in site.feed_ids().zip(&site.feeds).zip(&totals) {
            let (meter, to_own) = (&flow.meters[id.index()], model.at_top[id.index()].recip());
            let real = total.likely * to_own;
            // The feed's current, converted to watts at the declared power factor, minus its real power.
            let extra = total.reactive.filter(|_| feed.limits_current && real > 0.0).map(|reactive| {
                ((real + reactive * to_own) * feed.power_factor.unwrap_or(1.0) - real).max(0.0)
            });
            if let Some(extra) = extra {
                corrections.current[id.index()] = 1.0 + extra / real.max(LIGHT_LOAD * feed.limit.0);
            }
            let by_phase = |imbalance: PerPhase| if feed.phases == 3 { imbalance } else { PerPhase::ZERO };
            let own_imbalance = imbalance.as_ref().map_or(PerPhase::ZERO, |each| each.of_feed[id.index()]);
            let own = (PerPhase::BALANCED * total.watts.most + by_phase(own_imbalance))
                * (to_own * extra.map_or(1.0, |extra| 1.0 + extra / real));
            for index in model.of_feed(id) {
                let gain = failover.gain(index, id);
                let gained = (PerPhase::BALANCED * gain.watts + by_phase(gain.imbalance))
                    * corrections.current[id.index()];
                let is_bounded =
                    total.watts.most.is_finite() && gain.watts.is_finite() && !matches!(meter, Meter::Silent);
                // A load over the limit counts as unknown if it depends on the possible draw of racks without
                // readings.
                let is_conclusive =
                    |watts: &f64| *watts <= feed.limit.0 || total.unmeasured * to_own < 0.01 * feed.limit.0;
                cases.push(CaseLoad {
                    most: is_bounded.then(|| (own + gained).worst()).filter(is_conclusive),
                    is_metered: meter.reading().is_some() && gain.is_metered,
                    until: total.watts.until.min(gain.until),
                });
            }
        }
        Self { cases, corrections }
    }

    /// The load that the currently observed draws would put on each constraint with all feeds in service.
    /// This is the fallback while a feed is out or a meter is silent, when the metered sums are unusable.
    pub fn rebuilt(site: &Site, flow: &Flow, weights: &Weights, outages: &OutageDetector) -> Vec<f64> {
        let racks = flow.rack_draws_if_shared(site, |feed| outages.has_handed_over(feed));
        let mut loads: Vec<_> = weights.spread(site, &racks).into_iter().map(PerPhase::worst).collect();
        for (feed, unlisted) in site.feed_ids().zip(&flow.estimates) {
            for above in site.upstream(feed) {
                let watts = unlisted.unwrap_or(0.0) / site.power.at_top[above.index()];
                site.power.of_feed(above).for_each(|index| loads[index] += watts);
            }
        }
        loads
    }
}

fn totals(site: &Site, flow: &Flow) -> Vec<Total> {
    let empty = Total { watts: Bounds::NOTHING, unmeasured: 0.0, likely: 0.0, reactive: None };
    let mut sums = vec![empty; site.feeds.len()];
    for ((cord, &bounds), estimate) in site.power.cords.iter().zip(&flow.cords).zip(&flow.estimates) {
        let sum = &mut sums[cord.feed.index()];
        sum.watts = sum.watts + bounds;
        sum.likely += estimate.unwrap_or(bounds.least);
        let is_declared = cord.rack.is_none() && bounds.most.is_finite();
        sum.unmeasured += if is_declared { 0.0 } else { bounds.most - bounds.least };
    }
    let mut totals = sums.clone();
    for &feed in site.power.top_down.iter().rev() {
        let (sum, total) = (&mut sums[feed.index()], &mut totals[feed.index()]);
        if let Some((watts, reading)) = flow.meter(site, feed).zip(flow.meters[feed.index()].reading()) {
            let own =
                reading.volt_amps.map(|volt_amps| volt_amps * site.power.at_top[feed.index()] - watts.most);
            *sum = Total { watts, unmeasured: 0.0, likely: watts.most, reactive: own.or(sum.reactive) };
            *total = *sum;
        } else if let Some(top) = flow.section_of[feed.index()] {
            let section = &flow.sections[top.index()];
            let excess = if site[feed].other_load.is_none() { section.excess() } else { 0.0 };
            let most = sum.watts.most.min(sum.watts.least + section.unassigned) + excess;
            let watts =
                (sum.watts + flow.meter(site, top).unwrap_or(Bounds::NOTHING)).with(sum.watts.least, most);
            *total = Total { watts, unmeasured: sum.unmeasured.min(section.unassigned) + excess, ..*sum };
        } else {
            *total = *sum;
        }
        let sum = *sum;
        if let Some(above) = site[feed].parent.map(|parent| &mut sums[parent.index()]) {
            *above = Total {
                watts: above.watts + sum.watts,
                unmeasured: above.unmeasured + sum.unmeasured,
                likely: above.likely + sum.likely,
                reactive: above.reactive.into_iter().chain(sum.reactive).reduce(|a, b| a + b),
            };
        }
    }
    totals
}

/// The load that a feed gains when another feed is lost, in watts at the surviving feed.
struct Gain {
    watts: f64,
    imbalance: PerPhase,
    is_metered: bool,
    until: Time,
}

impl Failover<'_> {
    fn gain(&mut self, case: usize, survivor: FeedId) -> Gain {
        let (site, flow, model) = (self.site, self.flow, &self.site.power);
        let mut gain =
            Gain { watts: 0.0, imbalance: PerPhase::ZERO, is_metered: true, until: Time::FAR_AHEAD };
        let (Some(lost), Some(first)) = (model.constraints[case].lost, model.transfers[case].first()) else {
            return gain;
        };
        let (mut transfer_losses, mut maybe_loss, mut maybe_lag, mut racks_could_add) = (0.0, 0.0, 0.0, 0.0);
        let mut imbalances = ImbalanceSum::default();
        for transfer in &model.transfers[case] {
            let (cord, bounds) = (model.cords[transfer.cord], flow.cords[transfer.cord]);
            let (at_top, section) = (model.at_top[cord.feed.index()], flow.section_of[cord.feed.index()]);
            let (weight, mut most) = (transfer.gain / at_top, bounds.most);
            if cord.rack.is_none() && most.is_finite() && !site.is_under(cord.feed, survivor) {
                most = most.min(self.room_for_unlisted(transfer.onto) * at_top);
            }
            let mut watts = most;
            if let Some(top) = section {
                let (section, counted) = (&flow.sections[top.index()], &mut self.counted[top.index()]);
                if counted.case != Some(case) {
                    *counted = Counted { case: Some(case), ..Counted::default() };
                }
                let extra = (most - bounds.least).min(section.unassigned - counted.unassigned).max(0.0);
                counted.unassigned += extra;
                watts = bounds.least + extra;
                let may_have_excess =
                    cord.rack.is_none() && (cord.feed == top || site[cord.feed].other_load.is_none());
                if may_have_excess && !std::mem::replace(&mut counted.has_excess, true) {
                    watts += section.unlisted;
                    maybe_loss += weight * section.maybe_loss;
                    maybe_lag += weight * section.maybe_lag;
                }
            }
            gain.is_metered &= section.is_some();
            gain.until = gain.until.min(self.totals[section.unwrap_or(cord.feed).index()].watts.until);
            if watts.is_infinite() {
                return Gain { watts, is_metered: false, ..gain };
            }
            gain.watts += weight * watts;
            transfer_losses +=
                weight * watts * (self.losses[transfer.onto.index()] / self.losses[survivor.index()] - 1.0);
            if let Some(imbalance) = self.imbalance {
                let sure = if section.is_some() { bounds.least } else { watts };
                imbalances.add(&imbalance.cords[transfer.cord], weight, sure, watts - sure);
            }
            if let Some(rack) = cord.rack {
                let left = self.max_per_cord[rack.index()] * at_top - watts;
                // A rack that reads above its declared maximum has no known upper bound.
                racks_could_add += if left < -1.0 { f64::INFINITY } else { weight * left.max(0.0) };
            }
        }
        // The transferred load never exceeds what the lost feed carries.
        let max_weight = first.gain / model.at_top[model.cords[first.cord].feed.index()];
        let most = max_weight * self.totals[lost.index()].watts.most;
        if maybe_lag > racks_could_add {
            // The remaining load may be on other racks, but only up to their declared maximum draw.
            racks_could_add +=
                max_weight * (self.totals[lost.index()].watts.most - self.declared_max(lost)).max(0.0);
        }
        let as_load = (gain.watts + maybe_lag.min(racks_could_add)).min(most);
        gain.watts = (as_load + transfer_losses).max((as_load + maybe_loss).min(most));
        if let Some(imbalance) = self.imbalance {
            let of_lost = imbalance.of_feed[lost.index()] * max_weight
                + PerPhase::BALANCED * (most - gain.watts).max(0.0);
            let moved =
                if site[lost].phases == 3 { imbalances.total().min(of_lost) } else { imbalances.total() };
            gain.imbalance = moved.with_losses(1.0 + transfer_losses / as_load.max(1.0));
        }
        gain
    }

    /// A feed's declared maximum load in normal running, in top-feed watts (see [`Flow`]).
    fn declared_max(&self, feed: FeedId) -> f64 {
        let (site, model) = (self.site, &self.site.power);
        let racks: f64 = site[feed].racks.iter().map(|&rack| self.max_per_cord[rack.index()]).sum();
        (racks + model.constraints[model.of_feed(feed).start].other_load.0) * model.at_top[feed.index()]
    }

    /// A feed's `other_load` bound also applies while a partner is lost, so only the unused part of that
    /// bound can transfer onto the feed.
    fn room_for_unlisted(&self, feed: FeedId) -> f64 {
        let Some(declared) = self.site[feed].other_load else { return f64::INFINITY };
        let Some(top) = self.flow.section_of[feed.index()] else { return 0.0 };
        let (section, own) = (&self.flow.sections[top.index()], self.flow.cords[feed.index()].most);
        let on_other_cords = section.cords.most - section.cords.least - own;
        let drawn = (section.unassigned - on_other_cords).clamp(0.0, own);
        declared.0 - drawn / self.site.power.at_top[feed.index()]
    }
}
