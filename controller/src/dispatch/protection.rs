//! What cannot wait for a tick: an overload, a meter that has gone silent, and an order to stop.

use std::collections::BTreeSet;

use unstrand_model::entity::{FeedId, RackId};
use unstrand_model::site::power::Limited;
use unstrand_model::time::{Span, Time};

use super::Dispatcher;
use crate::Rule;
use crate::guard::safe_hold_reason;
use crate::plan::LimitReason;
use crate::state::State;

/// An overload that outlasts this share of the ride-through has not been cured by safe caps.
const LAST_RESORT: f64 = 0.45;

pub(super) struct Protection {
    /// By limit.
    over_since: Vec<Option<Time>>,
    /// By rack.
    dangers: Vec<Option<Danger>>,
}

/// In rising order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Danger {
    Unmetered(FeedId),
    Overloaded(FeedId),
    StillOverloaded(FeedId),
}

impl Protection {
    pub fn new(state: &State) -> Self {
        Self {
            over_since: vec![None; state.site().power.constraints.len()],
            dangers: vec![None; state.site().racks.len()],
        }
    }

    /// Only while every feed above the rack has a fresh reading within its limit.
    pub fn may_lease(&self, rack: RackId) -> bool {
        self.dangers[rack.index()].is_none()
    }

    pub fn is_overloaded(&self, rack: RackId) -> bool {
        matches!(self.dangers[rack.index()], Some(Danger::Overloaded(_) | Danger::StillOverloaded(_)))
    }

    /// The feeds that safe caps have not brought within their limits.
    pub fn lasting_overloads(&self, state: &State) -> BTreeSet<FeedId> {
        let limits = state.site().power.constraints.iter().zip(&self.over_since);
        let lasting = limits.filter_map(|(limit, since)| match limit.of {
            Limited::Feed(id) => (state.now() - (*since)? >= patience(state, id)).then_some(id),
            _ => None,
        });
        lasting.collect()
    }

    fn look(&mut self, state: &State, answered: &[FeedId], heeds_overloads: bool) {
        let (site, mut dangers) = (state.site(), vec![None; self.over_since.len()]);
        for (index, (constraint, load)) in site.power.constraints.iter().zip(state.loads()).enumerate() {
            let Limited::Feed(id) = constraint.of else { continue };
            let (since, limit) = (&mut self.over_since[index], state.feed_limit(id).0);
            let is_over = heeds_overloads && (load.now > limit || answered.contains(&id));
            *since = is_over.then(|| since.unwrap_or(state.now()));
            dangers[index] = match *since {
                Some(since) if state.now() - since >= patience(state, id) => {
                    Some(Danger::StillOverloaded(id))
                }
                Some(_) => Some(Danger::Overloaded(id)),
                None => (!load.is_metered || (heeds_overloads && load.at_worst > limit))
                    .then_some(Danger::Unmetered(id)),
            };
        }
        for (rack, danger) in site.rack_ids().zip(&mut self.dangers) {
            *danger = state.weights().constraints_on(rack).map(|index| dangers[index]).max().flatten();
        }
    }
}

fn patience(state: &State, feed: FeedId) -> Span {
    Span((state.site()[feed].ride_through.0 as f64 * LAST_RESORT) as i64)
}

impl Dispatcher {
    /// An overload that the reflex has `answered` counts even if a later reading no longer shows it.
    pub(super) fn protect_at_once(&mut self, state: &State, answered: &[FeedId]) {
        self.protection.look(state, answered, self.sabotaged != Some(Rule::Overload));
        let (site, control) = (state.site(), &state.control);
        let has_orders = control.is_stopped || !control.let_go.is_empty() || state.has_holds();
        if !has_orders && self.protection.dangers.iter().all(Option::is_none) {
            return;
        }
        for index in 0..self.points.len() {
            let point = &self.points[index];
            let Some(gpu) = point.gpu() else { continue };
            let danger = self.protection.dangers[site.rack_of(gpu).index()];
            if danger.is_none() && !has_orders {
                continue;
            }
            let fallback = self.fallbacks.of(site, site[gpu].node);
            let is_ordered = state.control.stops(gpu.into()) || state.hold_on(gpu).is_some();
            let ceiling = match danger {
                Some(Danger::StillOverloaded(_)) => state.range(point.kind, gpu.into()).min,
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
                _ if let Some(why) = self.parting(gpu.into()) => why.into(),
                _ => format!(
                    "ordered by {}",
                    safe_hold_reason(state, gpu.into())
                        .unwrap_or(LimitReason::Stopped)
                        .describe(state, gpu.into())
                ),
            };
            // Shared caps have a policy that asks for them again.
            if !is_ordered && !point.consent.shares_power {
                self.owe(state, index);
            }
            self.protect(state, index, value, "protection", &why);
        }
    }
}
