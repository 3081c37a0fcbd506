//! The second-by-second load on each constraint of the power model. It has two independent estimates: the
//! feed meters, and the GPUs' reported power with all other loads at their maximum. The higher one is used,
//! so one stuck meter cannot hide an overload.

use std::cell::LazyCell;

use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::report::MismatchKind;
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::site::power::{Constraint, FeedLoads, Flow, LimitKind};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;

use super::State;
use super::overloads::{LoadReading, OverloadHistory};
use super::power::Sampling;
use crate::actuation::Actuation;

/// Averaging and decay times, in seconds.
const AVERAGING: f64 = 120.0;
const UNLISTED_AVERAGING: f64 = 20.0;
const OVERLOAD_FADES: f64 = 30.0;
/// The swing that is assumed until one has been measured, as a fraction of the load.
const DEFAULT_SWING: f64 = 0.04;
/// Meter error alone can put a reading this fraction above the estimate from the GPUs.
const METER_ERROR: f64 = 0.005;
/// Below this share of its limit, a feed's reading is too small to give the load for each metered watt.
const MIN_LOAD_FOR_RATIO: f64 = 0.05;

/// The load on one constraint, in watts on the worst phase.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub now: f64,
    /// The load if every GPU that is not reporting drew its maximum.
    pub at_worst: f64,
    /// The constraint's load per watt on its feed's own meter, and per watt on the meter of its `partner`.
    /// For a failover case this is `None` while a feed is out, since the sum would then model a second loss.
    pub per_metered_watt: Option<[f64; 2]>,
    /// Whether its meters are fresh.
    pub is_metered: bool,
    /// The average amount by which the meters exceed the listed loads, beyond their error.
    unlisted: f64,
    /// That amount at the last whole second.
    unlisted_before: f64,
    pub overloads: OverloadHistory,
    /// The largest recent excess over the limit, which decays with time.
    pub overload: f64,
    variance: Option<f64>,
    /// The load at the last whole second.
    before: Option<f64>,
}

impl Load {
    /// The load to allow for beyond what the site file lists. Where there is any, the meter's error is added to it, so
    /// that the meter then reads below the limit.
    pub fn unlisted(&self, now: Time) -> f64 {
        let unlisted = self.unlisted.max(self.overloads.reserve(now).unlisted);
        unlisted + unlisted.min(2.0 * METER_ERROR * self.now)
    }

    /// The standard deviation of its swings from one second to the next.
    pub fn swing(&self) -> f64 {
        self.variance.map_or(DEFAULT_SWING * self.now, f64::sqrt)
    }
}

/// `elapsed` is `None` between whole seconds, when nothing is averaged.
pub(super) fn update(state: &State, actuation: &Actuation, loads: &mut [Load], elapsed: Option<Span>) {
    let (site, racks): (&Site, _) = (&state.site, &state.power.racks);
    let listed =
        state.weights().with_other_loads(site, &Vec::from_iter(racks.iter().map(|rack| rack.listed)));
    let silent = state.weights().spread(
        site,
        &Vec::from_iter(site.rack_ids().zip(racks).map(|(id, rack)| {
            if rack.has_silent_gpus { state.silent_draw(id, actuation) } else { Watts::ZERO }
        })),
    );
    let (flow, measured) = state.measure_feeds(Sampling::Latest);
    let (at_top, it_power) = (state.top_feeds_power(), state.value(Signal::ItPower.of(Entity::Site)));

    let at_caps = LazyCell::new(|| loads_at_caps(state, actuation));
    for (index, (constraint, load)) in site.power.constraints.iter().zip(loads).enumerate() {
        let by_meters = match constraint.of {
            LimitKind::Feed(_) => {
                Some(measured.cases[index]).filter(|case| case.is_metered).and_then(|case| case.most)
            }
            LimitKind::Contract if at_top.is_some() => contracted_load(state, &flow),
            _ => at_top.map(|watts| watts.most).or(it_power),
        };
        load.is_metered = by_meters.is_some();
        // Load that a feed has taken over from another must not count as unlisted load, and no second loss
        // may be added to it.
        let (is_out, may_be_out) = constraint.of.feed().map_or((false, false), |feed| {
            let outages = &state.feed_states.evidence.outages;
            (state.feed_states.is_affected[feed.index()], outages.has_idle_backup(site, feed, state.now))
        });
        let is_moving = may_be_out
            || constraint
                .of
                .feed()
                .into_iter()
                .chain(constraint.partner)
                .any(|feed| state.is_taking_over(feed));
        let is_settled = if constraint.lost.is_some() { !is_out && !is_moving } else { is_out || !is_moving };
        let beyond = match by_meters {
            Some(_) if constraint.lost.is_some() && !is_settled => load.unlisted,
            Some(watts) => watts - listed[index],
            None => 0.0,
        };
        load.now = listed[index] + beyond.max(0.0);
        load.at_worst = load.now.max(listed[index] + silent[index].worst());
        // Overloads are tracked only for feeds. A site-wide limit may be exceeded merely because it was just
        // lowered.
        if let LimitKind::Feed(feed) = constraint.of {
            let limit = state.feed_limit(feed).0;
            load.overload = load.overload.max(load.now - limit);
            let reading =
                LoadReading { load: load.now, listed: listed[index] + silent[index].worst(), limit };
            load.overloads.follow(reading, state.now, || at_caps[index]);
            load.per_metered_watt = match load.per_metered_watt {
                _ if constraint.lost.is_some() && (is_out || may_be_out) => None,
                Some(known) if !is_settled => Some(known),
                _ => Some(per_metered_watt(state, &measured, feed, (index, constraint))),
            };
        }
        let Some(seconds) = elapsed.map(Span::as_seconds) else { continue };
        let weight = |lag: f64| (seconds / lag).min(1.0);
        load.overload *= 1.0 - weight(OVERLOAD_FADES);
        // A silent GPU already counts at its cap, and must not count again as unlisted.
        if load.is_metered && is_settled && silent[index].worst() == 0.0 {
            let unlisted = (beyond - METER_ERROR * load.now).max(0.0);
            // A GPU's power reading lags by a second, so a step in its load shows once on the meters alone.
            let lasting = unlisted.min(std::mem::replace(&mut load.unlisted_before, unlisted));
            load.unlisted += weight(UNLISTED_AVERAGING) * (lasting - load.unlisted);
        }
        if let Some(before) = load.before.replace(load.now) {
            let (variance, change) = (load.swing().powi(2), load.now - before);
            // A cap cut is not a load swing, so the contribution of any one step is limited.
            let seen = (change * change / 2.0).min(9.0 * variance + (METER_ERROR * load.now).powi(2));
            load.variance = Some(variance + weight(AVERAGING) * (seen - variance));
        }
    }
}

/// Each constraint's load if every GPU drew the highest cap that it may have, a commanded one included.
fn loads_at_caps(state: &State, actuation: &Actuation) -> Vec<f64> {
    let cap = |gpu| actuation.highest_possible_cap(gpu, state.worst_cap(gpu)?, state.highest_cap(gpu));
    state.weights().with_other_loads(&state.site, &state.site.rack_loads(cap))
}

/// `site.it_power` is often updated less frequently than the feed meters, so a value above the feeds' total
/// is used only if the excess persists.
fn contracted_load(state: &State, flow: &Flow) -> Option<f64> {
    let load = state.contracted_load(flow, Sampling::Latest)?;
    let stays_above = state.mismatches().iter().any(|mismatch| mismatch.kind == MismatchKind::AboveTopFeeds);
    Some(if stays_above { load } else { load.min(flow.it_load(&state.site).most) })
}

/// Without readings to go by, a partner's load is taken to divide evenly among the feeds that would take it
/// over.
fn per_metered_watt(
    state: &State,
    measured: &FeedLoads,
    feed: FeedId,
    (index, constraint): (usize, &Constraint),
) -> [f64; 2] {
    let site = &state.site;
    let meter = |feed: FeedId| {
        state.value(Signal::Power.of(feed)).filter(|&watts| watts > MIN_LOAD_FOR_RATIO * site[feed].limit.0)
    };
    let own = measured.cases[site.power.of_feed(feed).start].most;
    let of_partner = |partner: FeedId| {
        let moved = measured.cases[index].most.zip(own).map(|(in_case, own)| in_case - own);
        moved
            .zip(meter(partner))
            .map_or((site[partner].backups.len().max(1) as f64).recip(), |(moved, watts)| moved / watts)
    };
    [
        own.zip(meter(feed)).map_or(1.0, |(load, watts)| load / watts),
        constraint.partner.map_or(0.0, of_partner),
    ]
}
