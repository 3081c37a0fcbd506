//! The power model, fed with the present readings.

use unstrand_model::entity::{Entity, FeedId, NodeId, RackId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::site::power::{
    Bounds, FeedLoads, Flow, LossEstimator, Meter, MeterReading, PerPhase, Room, Weights,
};
use unstrand_model::units::Watts;

use super::State;
use super::rack_draws::RackDraw;

/// Conversion losses and meter error explain a difference of this share.
pub(crate) const METER_TOLERANCE: f64 = 0.1;
/// Top feeds that read within this share of `site.power` supply the whole building.
const SAME_READING: f64 = 0.03;

#[derive(Debug)]
pub(super) struct PowerState {
    pub weights: Weights,
    pub losses: LossEstimator,
    /// By rack, the most that the site file lets it draw.
    rack_maxima: Vec<f64>,
    pub racks: Vec<RackDraw>,
    /// By rack, the lowest and highest listed draw since the signals were last derived.
    pub swings: Vec<Option<(f64, f64)>>,
    /// By feed, its GPUs' latest draw, and their highest since the signals were last derived.
    pub gpu_peaks: Vec<(f64, f64)>,
    /// This field and those below it date from when the signals were last derived.
    pub flow: Flow,
    /// Each constraint's load on its worst phase. `slack` is what that leaves for new load.
    pub loads: Vec<Option<f64>>,
    pub slack: Vec<Option<f64>>,
    /// Each place's share of the room for new load.
    pub places: Vec<Option<f64>>,
    /// By feed, whether its meter fails a cross-check in a way that would overstate its room.
    pub is_doubted: Vec<bool>,
}

impl PowerState {
    pub fn new(site: &Site) -> Self {
        let most =
            |rack| site.rack_draw_at(rack, |node| node.gpu_cap.max).map_or(f64::INFINITY, |most| most.0);
        Self {
            weights: Weights::new(site),
            losses: LossEstimator::new(site),
            rack_maxima: site.rack_ids().map(most).collect(),
            racks: Vec::new(),
            swings: vec![None; site.racks.len()],
            gpu_peaks: vec![(0.0, 0.0); site.feeds.len()],
            flow: Flow::default(),
            loads: vec![None; site.power.constraints.len()],
            slack: vec![None; site.power.constraints.len()],
            places: site.power.place_feeds().map(|_| None).collect(),
            is_doubted: vec![false; site.feeds.len()],
        }
    }
}

/// Selects which of a meter's readings since the last derivation is used.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sampling {
    Latest,
    Highest,
}

impl State {
    pub(crate) fn weights(&self) -> &Weights {
        &self.power.weights
    }

    /// A constraint's load on its worst phase, unless that is unknown or rests on a doubted meter.
    pub(crate) fn trusted_load(&self, constraint: usize) -> Option<f64> {
        let feed = self.site.power.constraints[constraint].of.feed();
        self.power.loads[constraint].filter(|_| feed.is_none_or(|feed| !self.power.is_doubted[feed.index()]))
    }

    /// The load that the observed draws would put on each constraint if every feed were in service.
    pub(crate) fn rebuilt_loads(&self) -> Vec<f64> {
        FeedLoads::rebuilt(
            &self.site,
            &self.power.flow,
            &self.power.weights,
            &self.feed_states.evidence.outages,
        )
    }

    /// The best estimate of each rack's draw, or `None` if there is no evidence.
    pub(crate) fn likely_rack_draws(&self) -> Vec<Option<Watts>> {
        let by_cords = self.power.flow.rack_draws(&self.site).into_iter();
        let draw = |((watts, is_known), own): ((Watts, bool), &RackDraw)| match own.whole {
            Bounds { least, most, .. } if least == most => Some(Watts(most)),
            _ if is_known => Some(watts),
            Bounds { most, .. } => most.is_finite().then_some(Watts(most)),
        };
        by_cords.zip(&self.power.racks).map(draw).collect()
    }

    /// The room for new load now, and each place's share of it.
    pub(crate) fn room(&self) -> (Room<'_>, &[Option<f64>]) {
        (Room::new(&self.site, &self.power.weights, self.power.slack.clone()), &self.power.places)
    }

    pub(super) fn update_rack_draws(&mut self) {
        let mut racks = std::mem::take(&mut self.power.racks);
        let has_changed = |node: &NodeId| self.changes.draws.has(node.index());
        for id in self.site.rack_ids() {
            if racks.len() == id.index() {
                racks.push(self.rack_draw(id));
            } else if self.site[id].nodes.iter().any(has_changed) {
                racks[id.index()] = self.rack_draw(id);
            }
            let draw = &mut racks[id.index()];
            draw.whole = self.metered(id).unwrap_or(draw.without_meter);
        }
        self.power.racks = racks;
        self.changes.draws.clear();
        for (swing, rack) in self.power.swings.iter_mut().zip(&self.power.racks) {
            let watts = rack.listed.0;
            *swing = (!rack.has_silent_gpus)
                .then(|| swing.map_or((watts, watts), |(low, high)| (low.min(watts), high.max(watts))));
        }
        for (feed, peak) in self.site.feeds.iter().zip(&mut self.power.gpu_peaks) {
            let watts = feed.racks.iter().map(|rack| self.power.racks[rack.index()].gpus).sum();
            *peak = (watts, peak.1.max(watts));
        }
    }

    /// How much more a feed's GPUs drew at the peak that its headroom is judged by than they do now.
    pub(super) fn gpu_fall_since_peak(&self, feed: FeedId) -> f64 {
        let above_latest = |&member: &FeedId| {
            let meter = Signal::Power.of(member);
            Some(self.table.get(meter)?.peak(self.now)? - self.value(meter)?)
        };
        let (latest, highest) = self.power.gpu_peaks[feed.index()];
        (highest - latest).min(self.site.redundant_set(feed).iter().filter_map(above_latest).sum())
    }

    /// How far a rack's draw has ranged since the last derivation. Readings from different moments may differ by this much.
    pub(super) fn swing(&self, rack: RackId) -> f64 {
        self.power.swings[rack.index()].map_or(0.0, |(low, high)| high - low)
    }

    /// Computes the power flow and the feed loads. Call [`Self::update_rack_draws`] first.
    pub(super) fn measure_feeds(&self, sampling: Sampling) -> (Flow, FeedLoads) {
        let (site, power) = (&self.site, &self.power);
        let meters = site.feed_ids().map(|feed| self.meter(feed, sampling)).collect();
        let racks: Vec<_> = power.racks.iter().map(|rack| rack.whole).collect();
        let flow = Flow::new(site, meters, &racks, &self.feed_states.is_dead, &power.losses);
        let loads =
            FeedLoads::new(site, &flow, &power.rack_maxima, &power.losses, power.weights.corrections());
        (flow, loads)
    }

    fn sampled(&self, id: SignalId, sampling: Sampling) -> Option<Bounds> {
        let latest = self.bounds(id)?;
        let value =
            if sampling == Sampling::Highest { self.table.get(id)?.peak(self.now)? } else { latest.most };
        Some(latest.with(value, value))
    }

    fn meter(&self, id: FeedId, sampling: Sampling) -> Meter {
        // The meter of a feed that is out of service is often unpowered and cannot respond.
        if self.is_dead(id) {
            return Meter::DEAD;
        }
        let feed = &self.site[id];
        let (mut amps, mut count, mut all_amps) = ([0.0; 3], 0, Bounds::NOTHING);
        for phase in Signal::PHASE_CURRENTS.map(|signal| signal.of(id)) {
            if self.has_phase_points && self.is_mapped(phase) {
                let Some(current) = self.sampled(phase, sampling) else { return Meter::Silent };
                (amps[count], count, all_amps) = (current.most, count + 1, all_amps + current);
            }
        }
        // A phase without a reading is assumed to carry as much as the highest measured phase.
        let typical = if count == 3 { all_amps.most / 3.0 } else { PerPhase(amps).worst() };
        let by_current = feed.phase_limit.filter(|_| count > 0).map(|limit| feed.limit.0 * typical / limit.0);
        let phases =
            (count == 3 && feed.phases == 3 && typical > 0.0).then(|| PerPhase(amps) * typical.recip());
        let watts = match by_current {
            _ if self.is_mapped(Signal::Power.of(id)) => self.sampled(Signal::Power.of(id), sampling),
            Some(watts) if count >= feed.phases.into() => Some(all_amps.with(watts, watts)),
            _ => return Meter::Absent { phases },
        };
        watts.map_or(Meter::Silent, |watts| {
            Meter::Good(MeterReading {
                watts,
                phases,
                volt_amps: by_current.map(|watts| watts / feed.power_factor.unwrap_or(1.0)),
            })
        })
    }

    /// The sum of these feeds' meters. A feed that is out carries nothing, whatever its meter last said.
    pub(super) fn feeds_power(&self, feeds: impl Iterator<Item = FeedId>) -> Option<Bounds> {
        feeds.map(|feed| if self.is_dead(feed) { Some(Bounds::NOTHING) } else { self.metered(feed) }).sum()
    }

    pub(super) fn top_feeds_power(&self) -> Option<Bounds> {
        self.feeds_power(self.site.root_feeds()).filter(|_| !self.site.feeds.is_empty())
    }

    /// Bounds on the IT load from the feed meters. If the feeds supply the whole building, including cooling,
    /// the lower bound is zero.
    pub(super) fn it_load_by_feeds(&self, flow: &Flow) -> Option<Bounds> {
        let load = (!self.site.feeds.is_empty()).then(|| flow.it_load(&self.site))?;
        let read = |signal: Signal| self.value(signal.of(Entity::Site));
        let both = self.top_feeds_power().zip(read(Signal::Power));
        let is_whole_building =
            both.is_some_and(|(feeds, site)| (feeds.most - site).abs() <= SAME_READING * site);
        let cooling =
            if is_whole_building { f64::INFINITY } else { read(Signal::CoolingPower).unwrap_or(0.0) };
        Some(load.with((load.least - cooling).max(0.0), load.most))
    }

    /// What counts against the contract: `site.it_power`, unless the feeds show clearly more.
    pub(super) fn contracted_load(&self, flow: &Flow, sampling: Sampling) -> Option<f64> {
        let own = self.sampled(Signal::ItPower.of(Entity::Site), sampling).map(|watts| watts.most);
        match (own, self.it_load_by_feeds(flow)) {
            (Some(own), Some(feeds)) if own < (1.0 - METER_TOLERANCE) * feeds.least => Some(feeds.least),
            (own, feeds) => own.or(feeds.map(|feeds| feeds.most)),
        }
    }
}
