//! Makes the writes that cannot wait for a tick: an overload, a meter that has gone silent, a stop and a hold.

use std::collections::BTreeSet;

use unstrand_model::entity::{Entity, FeedId, RackId};
use unstrand_model::journal::Actor;
use unstrand_model::site::power::LimitKind;
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::time::{Span, Time};

use super::order_book::OrderBook;
use super::writes::Writes;
use crate::guard::safe_hold_reason;
use crate::plan::{Fallbacks, LimitReason, PlanningInput};
use crate::state::State;

/// If safe caps have not ended an overload within this share of the feed's ride-through, caps go to their
/// minimum.
const ESCALATION_SHARE: f64 = 0.45;

/// An overload that lasts this share of the ride-through gets a tick at once, so that the solver can shed what is needed
/// before all caps go to their minimum.
const REPLANNING_SHARE: f64 = 0.08;

pub(super) struct Protection {
    /// By constraint of the power model.
    overloaded_since: Vec<Option<Time>>,
    /// By constraint, whether its present overload has had its extra tick.
    was_replanned: Vec<bool>,
    /// By rack, the worst danger on any feed that carries it.
    dangers: Vec<Option<Danger>>,
}

/// In order of severity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Danger {
    /// The feed has no fresh reading, or so many of its GPUs are silent that it could be over its limit.
    Unmetered(FeedId),
    Overloaded(FeedId),
    /// Safe caps have not ended the overload in time.
    StillOverloaded(FeedId),
}

impl Protection {
    pub fn new(site: &Site) -> Self {
        Self {
            overloaded_since: vec![None; site.power.constraints.len()],
            was_replanned: vec![false; site.power.constraints.len()],
            dangers: vec![None; site.racks.len()],
        }
    }

    /// Leases are renewed only while every feed above the rack has a fresh reading within its limit.
    pub fn may_lease(&self, rack: RackId) -> bool {
        self.dangers[rack.index()].is_none()
    }

    pub fn is_overloaded(&self, rack: RackId) -> bool {
        matches!(self.dangers[rack.index()], Some(Danger::Overloaded(_) | Danger::StillOverloaded(_)))
    }

    /// The feeds that safe caps have not brought within their limits.
    pub fn persistent_overloads(&self, state: &State) -> BTreeSet<FeedId> {
        let constraints = state.site().power.constraints.iter().zip(&self.overloaded_since);
        let persistent = constraints.filter_map(|(constraint, &since)| {
            let feed = constraint.of.feed()?;
            (state.now() - since? >= ride_through(state, feed, ESCALATION_SHARE)).then_some(feed)
        });
        persistent.collect()
    }

    /// Whether an overload needs a tick now. It says so once for each overload.
    pub fn take_need_for_tick(&mut self, state: &State) -> bool {
        let mut is_needed = false;
        let constraints = state.site().power.constraints.iter().zip(&self.overloaded_since);
        for ((constraint, since), was_replanned) in constraints.zip(&mut self.was_replanned) {
            let overload = constraint.of.feed().zip(*since);
            let is_due = overload.is_some_and(|(feed, since)| {
                state.now() - since >= ride_through(state, feed, REPLANNING_SHARE)
            });
            is_needed |= !std::mem::replace(was_replanned, is_due) && is_due;
        }
        is_needed
    }

    /// Updates each rack's danger. A feed in `tripped` counts as overloaded even if a later reading is within
    /// its limit.
    pub fn update(&mut self, state: &State, tripped: &[FeedId], detects_overloads: bool) {
        let (site, mut dangers) = (state.site(), vec![None; self.overloaded_since.len()]);
        for (index, (constraint, load)) in site.power.constraints.iter().zip(state.loads()).enumerate() {
            let LimitKind::Feed(id) = constraint.of else { continue };
            let (since, limit) = (&mut self.overloaded_since[index], state.feed_limit(id).0);
            let is_over = detects_overloads && (load.now > limit || tripped.contains(&id));
            *since = is_over.then(|| since.unwrap_or(state.now()));
            dangers[index] = match *since {
                Some(since) if state.now() - since >= ride_through(state, id, ESCALATION_SHARE) => {
                    Some(Danger::StillOverloaded(id))
                }
                Some(_) => Some(Danger::Overloaded(id)),
                None => (!load.is_metered || (detects_overloads && load.at_worst > limit))
                    .then_some(Danger::Unmetered(id)),
            };
        }
        for (rack, danger) in site.rack_ids().zip(&mut self.dangers) {
            *danger = state.weights().constraints_on(rack).map(|index| dangers[index]).max().flatten();
        }
    }

    pub fn cut_caps(
        &self,
        input: &PlanningInput,
        orders: &OrderBook,
        fallbacks: &Fallbacks,
        writes: &mut Writes,
    ) {
        let (site, actuation) = (input.site(), input.actuation);
        let has_orders = actuation.is_stopped || !actuation.released.is_empty() || input.has_holds();
        if !has_orders && self.dangers.iter().all(Option::is_none) {
            return;
        }
        for index in 0..writes.points.len() {
            let point = &writes.points[index];
            let Some(gpu) = point.actuator.capped_gpu() else { continue };
            let danger = self.dangers[site.rack_of(gpu).index()];
            if danger.is_none() && !has_orders {
                continue;
            }
            let fallback = fallbacks.of(site, site[gpu].node);
            let is_ordered = is_ordered_to_safe(input, orders, gpu.into());
            let ceiling = match danger {
                Some(Danger::StillOverloaded(_)) => input.range(point.kind(), gpu.into()).min,
                Some(Danger::Overloaded(_)) => fallback,
                _ if is_ordered => fallback,
                Some(Danger::Unmetered(_)) if point.consent.leasing.is_some() => fallback,
                _ => continue,
            };
            let Some(value) = ceiling.and_then(|ceiling| point.lowered_to(ceiling)) else { continue };
            let why = match danger {
                Some(Danger::StillOverloaded(feed)) => format!("{} stayed over its limit", site[feed].id),
                Some(Danger::Overloaded(feed)) => {
                    format!("{} is over its limit, or would be with a partner lost", site[feed].id)
                }
                Some(Danger::Unmetered(feed)) if !is_ordered => {
                    format!("{} has no fresh reading, or too many of its GPUs are silent", site[feed].id)
                }
                _ => order_reason(input, orders, gpu.into()),
            };
            // Shared caps need no restoring, since their policy asks for them again on every tick.
            if !is_ordered && !point.consent.shares_power {
                writes.restore_later(input, index);
            }
            writes.begin_protective(input, index, value, Actor::Protection, &why);
        }
    }
}

/// On a stop or a hold, returns each setpoint that we have loosened to its safe value. It needs no reading, so a device
/// that hangs delays nothing.
pub(super) fn undo_loosened_setpoints(input: &PlanningInput, orders: &OrderBook, writes: &mut Writes) {
    for id in input.site().loop_ids().filter(|&id| is_ordered_to_safe(input, orders, id.into())) {
        for index in writes.points.of_loop(id).collect::<Vec<_>>() {
            let point = &writes.points[index];
            let Some(safe) =
                point.safe_value(input).filter(|_| point.record.is_ours && !point.record.is_yielded)
            else {
                continue;
            };
            if point.intended().is_some_and(|intended| point.is_looser(intended, safe)) {
                let (value, why) = (point.route.round(safe, safe), order_reason(input, orders, id.into()));
                writes.begin_protective(input, index, value, Actor::Protection, &why);
            }
        }
    }
}

/// The plan moves no setpoint that cannot be read. But one of ours must not stay too cold for the dew point meanwhile.
pub(super) fn warm_unread_supplies(state: &State, writes: &mut Writes) {
    for id in state.site().loop_ids().filter(|&id| state.site()[id].can_condense()) {
        let is_supply = |&index: &usize| writes.points[index].kind() == ActionKind::SupplyTemp;
        let Some(index) = writes.points.of_loop(id).find(is_supply) else { continue };
        let point = &writes.points[index];
        if state.value(point.signal()).is_some() || !point.record.is_ours || !point.is_controlled() {
            continue;
        }
        let safe = point.range.safe.filter(|_| !state.has_live_dew_point());
        let floor = state.dew_floor().map(|floor| floor.0).into_iter().chain(safe).reduce(f64::max);
        let Some(floor) = floor.map(|floor| floor.min(point.range.max.unwrap_or(floor))) else { continue };
        if point.intended().is_some_and(|intended| point.is_looser(floor, intended)) {
            let value = point.route.round(floor, f64::MAX);
            writes.begin_protective(state, index, value, Actor::Guard, "needed for the dew point");
        }
    }
}

/// Whether a stop or a hold covers the target.
pub(super) fn is_ordered_to_safe(state: &State, orders: &OrderBook, target: Entity) -> bool {
    orders.stops(target) || state.hold_on(target).is_some()
}

fn order_reason(input: &PlanningInput, orders: &OrderBook, target: Entity) -> String {
    let reason = || safe_hold_reason(input, target).unwrap_or(LimitReason::Stopped).describe(input, target);
    orders.release_reason(target).map_or_else(|| format!("ordered by {}", reason()), String::from)
}

/// A share of a feed's ride-through.
fn ride_through(state: &State, feed: FeedId, share: f64) -> Span {
    Span((state.site()[feed].ride_through.0 as f64 * share) as i64)
}
