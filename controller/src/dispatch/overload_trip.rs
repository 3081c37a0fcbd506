//! The first response to an overload. Cap cuts are prepared after each step, and sent as soon as a meter's
//! reading shows an overload.
//!
//! The trip runs on the thread of the meter's source, so no tick, policy or disk can delay it, and it only
//! ever lowers caps. The dispatcher learns of a cut at its next step, and then journals it, repeats it and
//! reads it back.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;
use unstrand_model::agent::ROUNDING;
use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::message::{Command, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::site::power::OutageDetector;
use unstrand_model::time::Time;
use unstrand_model::wiring::Route;

use super::agent_links::AgentLinks;
use super::points::Points;
use crate::plan::Fallbacks;
use crate::state::State;

/// When to cut, and the commands that do it, as of the latest step.
#[derive(Default)]
pub(super) struct TripTable {
    /// By feed, the limits to check when its meter reports.
    limits: Vec<Vec<TripLimit>>,
    /// By node.
    cuts: Vec<Cut>,
}

#[derive(Clone, Copy)]
struct TripLimit {
    feed: FeedId,
    /// The partner feed that this limit assumes to be lost, if any.
    partner: Option<FeedId>,
    /// What the feed carries for each watt on its own meter, and on its partner's.
    per_metered_watt: [f64; 2],
    watts: f64,
}

struct Cut {
    ceiling: Option<f64>,
    commands: SmallVec<[Command; 1]>,
}

impl TripTable {
    pub fn new(
        state: &State,
        points: &Points,
        agents: &AgentLinks,
        fallbacks: &Fallbacks,
        epoch: u64,
    ) -> Self {
        let site = state.site();
        if points.is_empty() {
            return Self::default();
        }
        let mut limits = vec![Vec::new(); site.feeds.len()];
        for (constraint, load) in site.power.constraints.iter().zip(state.loads()) {
            let Some((feed, per_metered_watt)) = constraint.of.feed().zip(load.per_metered_watt) else {
                continue;
            };
            let limit = TripLimit {
                feed,
                partner: constraint.partner,
                per_metered_watt,
                watts: state.feed_limit(feed).0,
            };
            // Any backup's reading may show that a rise was not a transfer of load.
            let backups = site[feed].backups.iter().copied().filter(|_| constraint.partner.is_some());
            for meter in backups.chain(constraint.partner).chain([feed]).collect::<BTreeSet<_>>() {
                limits[meter.index()].push(limit);
            }
        }

        let no_cut = |node| Cut { ceiling: fallbacks.of(site, node), commands: SmallVec::new() };
        let mut cuts: Vec<_> = site.node_ids().map(no_cut).collect();
        for point in points.active_points().filter(|point| point.route != Route::Agent) {
            let Some(gpu) = point.actuator.capped_gpu() else { continue };
            let cut = &mut cuts[site[gpu].node.index()];
            let value = cut.ceiling.and_then(|ceiling| point.lowered_to(ceiling));
            cut.commands.extend(value.map(|value| Command::Set { point: point.signal(), value }));
        }
        for agent in &points.agents {
            let cut = &mut cuts[agent.node.index()];
            let is_above = |ceiling, index| match points.idle(index) {
                Some((_, known)) => known > ceiling + ROUNDING,
                // A cap that is not known yet, as after a takeover, may be high.
                None => points[index].intended().is_none() || points[index].lowered_to(ceiling).is_some(),
            };
            let ceiling =
                cut.ceiling.filter(|&ceiling| agent.indices.clone().any(|index| is_above(ceiling, index)));
            cut.commands.extend(
                ceiling.and_then(|ceiling| agents.cut_order(agent.node, ceiling, epoch, state.now())),
            );
        }
        Self { limits, cuts }
    }
}

/// Clones share one trip: the sources hold one, and the dispatcher another.
#[derive(Clone)]
pub struct OverloadTrip(Arc<Mutex<Trip>>);

struct Trip {
    site: Arc<Site>,
    table: TripTable,
    /// By feed, its latest good reading.
    meters: Vec<Option<Sample>>,
    outages: OutageDetector,
    /// The feeds that have tripped since the last `take_overloads`. `is_cut` marks the nodes that were cut in
    /// that time.
    overloads: Vec<FeedId>,
    is_cut: Vec<bool>,
}

impl OverloadTrip {
    pub fn new(site: Arc<Site>) -> Self {
        Self(Arc::new(Mutex::new(Trip {
            table: TripTable::default(),
            meters: vec![None; site.feeds.len()],
            outages: OutageDetector::new(&site),
            overloads: Vec::new(),
            is_cut: vec![false; site.nodes.len()],
            site,
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Trip> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a sample as it arrives, and sends the cuts if it shows an overload.
    pub fn on_sample(&self, sample: Sample, now: Time, send: &mut dyn FnMut(Command)) {
        if let Some(meter) = sample.metered_feed() {
            self.lock().on_reading(meter, sample, now, send);
        }
    }

    pub(super) fn arm(&self, table: TripTable) {
        // The old table is dropped after the lock is released, so no reading waits for that.
        let _old = std::mem::replace(&mut self.lock().table, table);
    }

    /// Sends one of the dispatcher's commands, unless it was decided before a cut and would undo it.
    pub(super) fn send_unless_cut(&self, command: Command, send: &mut dyn FnMut(Command)) {
        // The lock is held while sending, or a cut could slip in between and be overwritten.
        let mut trip = self.lock();
        if trip.permits(&command) {
            send(command);
        }
    }

    /// The feeds that have tripped since the last call. The dispatcher's next commands must allow for them.
    pub(super) fn take_overloads(&self) -> Vec<FeedId> {
        let mut trip = self.lock();
        trip.is_cut.fill(false);
        std::mem::take(&mut trip.overloads)
    }
}

impl Trip {
    /// Checks a meter's reading against the trip table. As in the state, a reading that is implausible,
    /// stale, out of order or from the future causes no action.
    fn on_reading(&mut self, meter: FeedId, sample: Sample, now: Time, send: &mut dyn FnMut(Command)) {
        let (site, latest) = (&self.site, &mut self.meters[meter.index()]);
        let watts = sample
            .value
            .ok()
            .filter(|watts| site.plausible(sample.signal).contains(watts) && sample.time <= now);
        if watts.is_some() && latest.is_some_and(|latest| sample.time < latest.time) {
            return;
        }
        *latest = watts.map(|_| sample);
        if let Some(watts) = watts {
            self.outages.record(site, meter, watts, sample.time, sample.time + sample.fresh_for);
        }
        let read = |feed: FeedId| {
            self.meters[feed.index()].filter(|last| now <= last.time + last.fresh_for)?.value.ok()
        };
        for &TripLimit { feed, partner, per_metered_watt, watts } in
            self.table.limits.get(meter.index()).into_iter().flatten()
        {
            let meters = [feed].into_iter().chain(partner).zip(per_metered_watt);
            let load: Option<f64> = meters.map(|(meter, factor)| Some(read(meter)? * factor)).sum();
            if load.is_none_or(|load| load <= watts) || self.overloads.contains(&feed) {
                continue;
            }
            // If a feed of the set is failing now, that is the failure that the limit allows for, so no second
            // failure is assumed. Either meter may be the first to show it.
            let is_taking_over = |feed| self.outages.is_taking_over(site, feed, now);
            if partner.is_some_and(|partner| {
                is_taking_over(feed)
                    || is_taking_over(partner)
                    || self.outages.has_idle_backup(site, feed, now)
            }) {
                continue;
            }
            self.overloads.push(feed);
            for node in site[feed].racks.iter().flat_map(|&rack| &site[rack].nodes) {
                let commands = &mut self.table.cuts[node.index()].commands;
                // If there was nothing to cut, the dispatcher's orders must still pass, as they may go lower.
                self.is_cut[node.index()] |= !commands.is_empty();
                commands.drain(..).for_each(&mut *send);
            }
        }
    }

    fn permits(&mut self, command: &Command) -> bool {
        match *command {
            Command::Agent { node, .. } => !self.is_cut[node.index()],
            Command::Set {
                point: point @ SignalId { signal: Signal::PowerCap, entity: Entity::Gpu(gpu) },
                value,
            } => {
                let node = self.site[gpu].node.index();
                let Some(cut) = self.table.cuts.get_mut(node) else { return true };
                let is_low = cut.ceiling.is_some_and(|ceiling| value <= ceiling);
                if is_low {
                    // The prepared cut would now raise this cap.
                    cut.commands.retain(
                        |prepared| !matches!(*prepared, Command::Set { point: prepared_point, .. } if prepared_point == point),
                    );
                }
                is_low || !self.is_cut[node]
            }
            Command::Set { .. } | Command::Relinquish { .. } => true,
        }
    }
}
