//! What each feed carries by the meters, now and with each other feed lost.
//!
//! Where the meters cannot tell whose a load is, it is taken to be the one that would move the most.

use super::bounds::Bounds;
use super::flow::{Flow, Meter};
use super::losses::LossEstimator;
use super::outages::OutageDetector;
use super::phases::{Imbalance, ImbalanceSum, LIGHT_LOAD, PerPhase};
use super::weights::{Corrections, Weights};
use crate::entity::{FeedId, RackId};
use crate::site::Site;
use crate::time::Time;

/// One constraint's load on its worst phase, in watts.
#[derive(Clone, Copy, Debug)]
pub struct CaseLoad {
    /// `None` where the meters and the site file do not bound it.
    pub most: Option<f64>,
    /// Whether fresh meters of feeds show all of it.
    pub is_metered: bool,
    /// When the first of those readings goes stale.
    pub until: Time,
}

#[derive(Debug)]
pub struct FeedLoads {
    /// By constraint, without the two of the whole site.
    pub cases: Vec<CaseLoad>,
    pub corrections: Corrections,
}

/// All that is on a feed and below it, in the watts of [`Flow`].
#[derive(Clone, Copy)]
struct Total {
    watts: Bounds,
    /// The part of `watts.most` that is only what racks without readings might draw.
    unmeasured: f64,
    likely: f64,
    /// How much the apparent power exceeds the real, as far as currents are measured.
    reactive: Option<f64>,
}

/// What one case of failure has drawn from a section so far.
#[derive(Clone, Copy, Default)]
struct Drawn {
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
    /// By rack, the most that the site file lets it draw.
    rack_maxima: &'a [f64],
    drawn: Vec<Drawn>,
}

impl FeedLoads {
    /// Corrections that no meter shows now stay as they were `before`.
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
            rack_maxima,
            drawn: vec![Drawn::default(); site.feeds.len()],
        };
        let mut cases = Vec::with_capacity(model.constraints.len());
        for ((id, feed), total) in site.feed_ids().zip(&site.feeds).zip(&totals) {
            let (meter, to_own) = (&flow.meters[id.index()], model.at_top[id.index()].recip());
            let real = total.likely * to_own;
            // What its current would be in watts at the declared power factor, beyond its real power.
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
                // A load over the limit counts as unknown if it rests on what racks without readings might draw.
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

    /// By constraint, what the loads that are seen now would put on it in the intact tree. It stands in where the
    /// meters' own sums cannot: while a feed is out, or a meter is silent.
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

/// What a loss moves onto a feed, in that feed's own watts.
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
        let (mut its_losses, mut maybe_loss, mut maybe_lag, mut racks_could_add) = (0.0, 0.0, 0.0, 0.0);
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
                let (section, drawn) = (&flow.sections[top.index()], &mut self.drawn[top.index()]);
                if drawn.case != Some(case) {
                    *drawn = Drawn { case: Some(case), ..Drawn::default() };
                }
                let extra = (most - bounds.least).min(section.unassigned - drawn.unassigned).max(0.0);
                drawn.unassigned += extra;
                watts = bounds.least + extra;
                let may_have_excess =
                    cord.rack.is_none() && (cord.feed == top || site[cord.feed].other_load.is_none());
                if may_have_excess && !std::mem::replace(&mut drawn.has_excess, true) {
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
            its_losses +=
                weight * watts * (self.losses[transfer.onto.index()] / self.losses[survivor.index()] - 1.0);
            if let Some(imbalance) = self.imbalance {
                let sure = if section.is_some() { bounds.least } else { watts };
                imbalances.add(&imbalance.cords[transfer.cord], weight, sure, watts - sure);
            }
            if let Some(rack) = cord.rack {
                let left = self.most_on_a_cord(rack) * at_top - watts;
                // A rack that reads more than the site file allows it may draw anything.
                racks_could_add += if left < -1.0 { f64::INFINITY } else { weight * left.max(0.0) };
            }
        }
        // It is never more than the lost feed carries.
        let most_weight = first.gain / model.at_top[model.cords[first.cord].feed.index()];
        let most = most_weight * self.totals[lost.index()].watts.most;
        if maybe_lag > racks_could_add {
            // The rest is on other racks, but only as far as the site file lets those draw it.
            racks_could_add +=
                most_weight * (self.totals[lost.index()].watts.most - self.declared_most(lost)).max(0.0);
        }
        let as_load = (gain.watts + maybe_lag.min(racks_could_add)).min(most);
        gain.watts = (as_load + its_losses).max((as_load + maybe_loss).min(most));
        if let Some(imbalance) = self.imbalance {
            let of_lost = imbalance.of_feed[lost.index()] * most_weight
                + PerPhase::BALANCED * (most - gain.watts).max(0.0);
            let moved =
                if site[lost].phases == 3 { imbalances.total().min(of_lost) } else { imbalances.total() };
            gain.imbalance = moved.with_losses(1.0 + its_losses / as_load.max(1.0));
        }
        gain
    }

    fn most_on_a_cord(&self, rack: RackId) -> f64 {
        let cords = self.site[rack].feeds.iter().filter(|&&cord| !self.site[cord].is_catcher);
        self.rack_maxima[rack.index()] / cords.count().max(1) as f64
    }

    /// What the site file lets a feed carry in normal running, in the watts of [`Flow`].
    fn declared_most(&self, feed: FeedId) -> f64 {
        let (site, model) = (self.site, &self.site.power);
        let racks: f64 = site[feed].racks.iter().map(|&rack| self.most_on_a_cord(rack)).sum();
        (racks + model.constraints[model.of_feed(feed).start].other_load.0) * model.at_top[feed.index()]
    }

    /// A feed's `other_load` holds also while a partner is lost, so only what it has not drawn yet can move onto it.
    fn room_for_unlisted(&self, feed: FeedId) -> f64 {
        let Some(declared) = self.site[feed].other_load else { return f64::INFINITY };
        let Some(top) = self.flow.section_of[feed.index()] else { return 0.0 };
        let (section, own) = (&self.flow.sections[top.index()], self.flow.cords[feed.index()].most);
        let on_other_cords = section.cords.most - section.cords.least - own;
        let drawn = (section.unassigned - on_other_cords).clamp(0.0, own);
        declared.0 - drawn / self.site.power.at_top[feed.index()]
    }
}
