//! The first answer to an overload: orders made ready beforehand, which go out as the meter's reading comes in.
//!
//! It runs on the thread of the meter's source, so no tick, policy or disk is ever in its way. It only lowers caps.
//! The dispatcher is told at its next step, and then journals, repeats and reads back as for any overload.

use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;
use unstrand_model::agent::ROUNDING;
use unstrand_model::entity::{Entity, FeedId, NodeId};
use unstrand_model::message::{Command, Sample};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::site::power::OutageDetector;
use unstrand_model::time::Time;
use unstrand_model::wiring::Route;

use super::Dispatcher;
use crate::Controller;

/// What the dispatcher would do about an overload, as of its latest step.
#[derive(Default)]
pub struct TripTable {
    /// By feed, the limits that its meter bears on.
    limits: Vec<Vec<TripLimit>>,
    /// By node.
    cuts: Vec<Cut>,
}

#[derive(Clone, Copy)]
struct TripLimit {
    feed: FeedId,
    partner: Option<FeedId>,
    /// What the feed carries for each watt on its own meter and on its partner's.
    per_metered_watt: [f64; 2],
    limit: f64,
}

#[derive(Clone, Default)]
struct Cut {
    ceiling: Option<f64>,
    commands: SmallVec<[Command; 1]>,
}

pub struct OverloadTrip {
    site: Arc<Site>,
    arming: TripTable,
    /// By feed, its latest good reading.
    meters: Vec<Option<Sample>>,
    outages: OutageDetector,
    /// These two last until the dispatcher has been told.
    overloads: Vec<FeedId>,
    is_cut: Vec<bool>,
}

impl Dispatcher {
    pub fn arming(&self, controller: &Controller) -> TripTable {
        let state = controller.state();
        let site = state.site();
        if !self.can_write() {
            return TripTable::default();
        }
        let mut limits = vec![Vec::new(); site.feeds.len()];
        for (constraint, load) in site.power.constraints.iter().zip(state.loads()) {
            let Some((feed, per_metered_watt)) = constraint.of.feed().zip(load.per_metered_watt) else {
                continue;
            };
            let tripwire = TripLimit {
                feed,
                partner: constraint.partner,
                per_metered_watt,
                limit: state.feed_limit(feed).0,
            };
            // Any backup's reading may show that a rise was no transfer.
            let backups = site[feed].backups.iter().copied().filter(|_| constraint.partner.is_some());
            for meter in backups.chain(constraint.partner).chain([feed]).collect::<BTreeSet<_>>() {
                limits[meter.index()].push(tripwire);
            }
        }
        let mut cuts: Vec<_> = site
            .node_ids()
            .map(|node| Cut { ceiling: self.fallbacks.of(site, node), commands: SmallVec::new() })
            .collect();
        for point in self.points.stirred_points().filter(|point| point.route != Route::Agent) {
            let Some(cut) = point.gpu().map(|gpu| &mut cuts[site[gpu].node.index()]) else { continue };
            let value = cut.ceiling.and_then(|ceiling| point.lowered_to(ceiling));
            cut.commands.extend(value.map(|value| Command::Set { point: point.signal, value }));
        }
        for agent in &self.points.agents {
            let cut = &mut cuts[agent.node.index()];
            let is_above = |ceiling, index| match self.points.calm(index) {
                Some((_, known)) => known > ceiling + ROUNDING,
                // As after a takeover, a cap that is not known yet may be high.
                None => {
                    self.points[index].aim().is_none() || self.points[index].lowered_to(ceiling).is_some()
                }
            };
            let ceiling =
                cut.ceiling.filter(|&ceiling| agent.indices.clone().any(|index| is_above(ceiling, index)));
            cut.commands.extend(ceiling.and_then(|ceiling| self.cut_order(agent.node, ceiling, state.now())));
        }
        TripTable { limits, cuts }
    }
}

impl OverloadTrip {
    pub fn new(site: Arc<Site>) -> Self {
        let (meters, is_cut) = (vec![None; site.feeds.len()], vec![false; site.nodes.len()]);
        Self {
            outages: OutageDetector::new(&site),
            site,
            arming: TripTable::default(),
            meters,
            overloads: Vec::new(),
            is_cut,
        }
    }

    /// Returns the one before, for the caller to drop where nothing waits for it.
    pub fn arm(&mut self, arming: TripTable) -> TripTable {
        std::mem::replace(&mut self.arming, arming)
    }

    pub fn heeds(sample: &Sample) -> bool {
        sample.signal.signal == Signal::Power && matches!(sample.signal.entity, Entity::Feed(_))
    }

    /// Like the state, it does nothing on a reading that is absurd, stale, overtaken or from the future.
    pub fn hear(&mut self, sample: Sample, now: Time, send: &mut impl FnMut(Command)) {
        let (site, meter) = (&self.site, sample.signal.entity.index());
        let is_good = sample.value.is_ok_and(|watts| site.plausible(sample.signal).contains(&watts))
            && sample.time <= now;
        if is_good && self.meters[meter].is_some_and(|latest| sample.time < latest.time) {
            return;
        }
        self.meters[meter] = is_good.then_some(sample);
        if let (true, Ok(watts)) = (is_good, sample.value) {
            self.outages.record(site, FeedId::new(meter), watts, sample.time, sample.time + sample.fresh_for);
        }
        let read = |feed: FeedId| {
            self.meters[feed.index()].filter(|last| now <= last.time + last.fresh_for)?.value.ok()
        };
        for &TripLimit { feed, partner, per_metered_watt, limit } in
            self.arming.limits.get(meter).into_iter().flatten()
        {
            let meters = [feed].into_iter().chain(partner).zip(per_metered_watt);
            let load: Option<f64> = meters.map(|(meter, factor)| Some(read(meter)? * factor)).sum();
            if load.is_none_or(|watts| watts <= limit) || self.overloads.contains(&feed) {
                continue;
            }
            // A feed that is being lost is the loss that was budgeted for, and is not followed by another.
            if partner.is_some()
                && (self.outages.is_taking_over(site, feed, now)
                    || self.outages.has_idle_backup(site, feed, now))
            {
                continue;
            }
            self.overloads.push(feed);
            for node in site[feed].racks.iter().flat_map(|&rack| &site[rack].nodes) {
                let commands = &mut self.arming.cuts[node.index()].commands;
                // With nothing to cut, the dispatcher's orders must pass: they may go lower still.
                self.is_cut[node.index()] |= !commands.is_empty();
                commands.drain(..).for_each(&mut *send);
            }
        }
    }

    /// Whether a command of the dispatcher may go out. One that knows nothing of a cut must not undo it.
    pub fn lets_pass(&mut self, command: &Command) -> bool {
        let cut_of = |node: NodeId| (self.is_cut[node.index()], node.index());
        match *command {
            Command::Agent { node, .. } => !cut_of(node).0,
            Command::Set { point, value } => {
                let Entity::Gpu(gpu) = point.entity else { return true };
                let (is_cut, node) = cut_of(self.site[gpu].node);
                let Some(cut) = self.arming.cuts.get_mut(node) else { return true };
                let is_low = cut.ceiling.is_some_and(|ceiling| value <= ceiling);
                // Nor may a cut that is ready raise what has gone lower since.
                cut.commands.retain(|ready| {
                    !is_low || !matches!(*ready, Command::Set { point: its, .. } if its == point)
                });
                is_low || !is_cut
            }
        }
    }

    /// For [`unstrand_model::message::Feedback`]. The dispatcher's next commands must follow from it.
    pub fn take_overloads(&mut self) -> Vec<FeedId> {
        self.is_cut.fill(false);
        std::mem::take(&mut self.overloads)
    }
}
