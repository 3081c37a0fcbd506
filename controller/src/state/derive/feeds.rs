//! The feeds' derived signals, from the power model.

use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::signal::Signal;
use unstrand_model::site::power::{LimitKind, Room};
use unstrand_model::time::{Span, Time};

use crate::state::State;
use crate::state::power::Sampling;

/// Sets `failover_power` and `headroom`, and returns the time until which each feed's values are fresh.
pub(super) fn update_headroom(state: &mut State, elapsed: Span) -> Vec<Time> {
    let site = state.site.clone();
    let model = &site.power;
    let (flow, measured) = state.measure_feeds(Sampling::Highest);
    let contracted = state.contracted_load(&flow, Sampling::Highest);
    let at_grid = state.top_feeds_power().map(|watts| watts.most).or(contracted);
    state.power.losses.update(&site, &flow, elapsed);
    state.power.weights.correct(&site, measured.corrections);
    state.power.flow = flow;
    state.power.loads = measured.cases.iter().map(|case| case.most).chain([contracted, at_grid]).collect();
    leave_out_second_losses(state);

    let mut rooms = Vec::with_capacity(site.feeds.len());
    for feed in site.feed_ids() {
        let power =
            model.of_feed(feed).try_fold(0.0, |worst: f64, case| Some(worst.max(state.power.loads[case]?)));
        let until =
            model.of_feed(feed).map(|case| measured.cases[case].until).fold(Time::FAR_AHEAD, Time::min);
        let until = super::fresh_until(state, until);
        rooms.push((power.map(|power| state.feed_limit(feed).0 - power), until));
        state.set_derived(Signal::FailoverPower.of(feed), power, until);
    }
    let update = |feed: FeedId| {
        let above = || site.upstream(feed).map(|above| rooms[above.index()]);
        let headroom = above().try_fold(f64::INFINITY, |least, (room, _)| Some(least.min(room?)));
        let until = above().map(|room| room.1).fold(Time::FAR_AHEAD, Time::min);
        state.set_derived(Signal::Headroom.of(feed), headroom, until);
        until
    };
    site.feed_ids().map(update).collect()
}

/// The budget allows for one lost feed, so no second loss is added to an actual outage. The case that has
/// happened takes its load from the meters. Every other case is computed from the same loads with all feeds
/// back in service.
fn leave_out_second_losses(state: &mut State) {
    let site = state.site.clone();
    let affected: Vec<_> = site.feed_ids().filter(|&feed| state.is_affected_by_outage(feed)).collect();
    if affected.is_empty() {
        return;
    }
    let rebuilt = state.rebuilt_loads();
    let out: Vec<_> =
        state.abnormal_feeds().iter().map(|each| each.0).filter(|&feed| state.is_dead(feed)).collect();
    for feed in affected {
        let present = state.power.loads[site.power.of_feed(feed).start];
        for case in site.power.of_feed(feed).skip(1) {
            let lost = site.power.constraints[case].lost;
            let has_happened = lost.is_some_and(|lost| out.iter().any(|&out| site.is_under(out, lost)));
            state.power.loads[case] =
                present.map(|now| rebuilt[case].max(if has_happened { now } else { 0.0 }));
        }
    }
}

/// Sets `spare` and `room`, which divide the room for new load so that no watt counts twice.
pub(super) fn update_room(state: &mut State, fresh_until: &[Time]) {
    let site = state.site.clone();
    let model = &site.power;
    // A rack with unknown cords may be connected to both feeds of a redundant pair. A failover would then
    // move more load than the model counts.
    let has_unknown_cords = site.racks.iter().any(|rack| rack.feeds.is_empty());
    let mut is_doubted: Vec<_> =
        site.feeds.iter().map(|feed| has_unknown_cords && !feed.backups.is_empty()).collect();
    for mismatch in state.mismatches().iter().filter(|mismatch| mismatch.kind.overstates_headroom()) {
        if let Entity::Feed(feed) = mismatch.entity {
            is_doubted[feed.index()] = true;
        }
    }
    state.power.is_doubted = is_doubted;
    let slack = |(index, constraint): (usize, &unstrand_model::site::power::Constraint)| match constraint.of {
        LimitKind::Feed(feed) if state.is_closed_to_new_load(feed) => Some(0.0),
        of => {
            state.ceiling(of).map_or(Some(f64::INFINITY), |limit| Some(limit.0 - state.trusted_load(index)?))
        }
    };
    let room =
        Room::new(&site, &state.power.weights, model.constraints.iter().enumerate().map(slack).collect());
    let places = room.share_out();
    let (spare, rooms) = (room.spare_by_feed(&places), room.by_head(&places));
    (state.power.slack, state.power.places) = (room.slack, places);
    for feed in site.feed_ids() {
        state.set_derived(Signal::Spare.of(feed), spare[feed.index()], fresh_until[feed.index()]);
        state.set_derived(Signal::Room.of(feed), rooms[feed.index()], fresh_until[feed.index()]);
    }
}
