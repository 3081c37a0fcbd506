//! What each feed would carry with a partner lost, what that leaves, and whose it is to count.

use super::InputReader;
use crate::entity::{Entity, FeedId, RackId};
use crate::signal::Signal;
use crate::site::{Failure, Site, Transfer};
use crate::state::State;
use crate::time::Time;

/// Below this share of its limit, a feed's phases say little about how a full load would divide.
const LIGHT_LOAD: f64 = 0.25;

/// A feed's limit less its failover power, and until when that holds.
pub(super) type Room = Option<(f64, Time)>;

/// Sets `failover_power` and `headroom`, and returns each feed's own room.
pub(super) fn update_headroom(state: &mut State) -> Vec<Room> {
    let site = state.site.clone();
    let mut rooms = Vec::with_capacity(site.feeds.len());
    for feed in site.feed_ids() {
        let inputs = InputReader::new(state);
        let power = failover_power(&inputs, feed);
        let (imbalance, until) =
            (state.has_phase_points.then(|| imbalance(state, feed)).flatten(), inputs.until());
        rooms.push(power.map(|power| (site[feed].limit.0 - power, until)));
        state.imbalance[feed.index()] = imbalance.unwrap_or(state.imbalance[feed.index()]);
        state.set_derived(Signal::FailoverPower.of(feed), power, until);
    }
    for feed in site.feed_ids() {
        let (headroom, until) = least_room(site.upstream(feed), &rooms).unzip();
        state.set_derived(Signal::Headroom.of(feed), headroom, until.unwrap_or(state.now));
    }
    rooms
}

fn least_room(mut feeds: impl Iterator<Item = FeedId>, rooms: &[Room]) -> Room {
    feeds.try_fold((f64::INFINITY, Time::FAR_AHEAD), |(least, first), feed| {
        rooms[feed.index()].map(|(room, until)| (room.min(least), until.min(first)))
    })
}

/// Sets `spare`: headroom divided so that no watt counts twice. The lowest feeds take theirs first,
/// in proportion where a parent cannot serve them all, and a redundant set's goes to its first feed.
pub(super) fn update_spare(state: &mut State, rooms: &[Room]) {
    let site = state.site.clone();
    let mut rooms = rooms.to_vec();
    for mismatch in state.mismatches().iter().filter(|mismatch| mismatch.kind.overstates_headroom()) {
        if let Entity::Feed(feed) = mismatch.entity {
            rooms[feed.index()] = None;
        }
    }
    // A rack whose cords are not known may have one on each of two partners, and would then move more load than is counted.
    if site.racks.iter().any(|rack| rack.feeds.is_empty()) {
        site.feed_ids()
            .filter(|&feed| !site[feed].failures.is_empty())
            .for_each(|feed| rooms[feed.index()] = None);
    }
    let (mut asked, mut granted) = (vec![0.0; site.feeds.len()], vec![0.0; site.feeds.len()]);
    for level in &site.sharing_levels {
        let sets = || level.iter().map(|share| (&site.redundant_sets[share.set], &share.loaded));
        let asks: Vec<_> = sets().map(|(set, loaded)| ask(state, set, loaded, &rooms)).collect();
        asked.fill(0.0);
        for ((_, loaded), (watts, _)) in sets().zip(&asks) {
            loaded.iter().for_each(|feed| asked[feed.index()] += watts);
        }
        for ((granted, room), &asked) in granted.iter_mut().zip(&rooms).zip(&asked) {
            *granted = room.filter(|_| asked > 0.0).map_or(0.0, |(room, _)| (room / asked).clamp(0.0, 1.0));
        }
        for ((set, loaded), (watts, until)) in sets().zip(asks) {
            let known = loaded.iter().filter(|feed| rooms[feed.index()].is_some());
            let spare = watts * known.map(|feed| granted[feed.index()]).fold(1.0, f64::min);
            for feed in loaded {
                rooms[feed.index()].iter_mut().for_each(|(room, _)| *room -= spare);
            }
            for (place, &feed) in set.iter().enumerate() {
                let own = until.map(|_| if place == 0 { spare } else { 0.0 });
                state.set_derived(Signal::Spare.of(feed), own, until.unwrap_or(state.now));
            }
        }
    }
}

/// The watts that a redundant set could take, and until when that is known.
fn ask(state: &State, set: &[FeedId], loaded: &[FeedId], rooms: &[Room]) -> (f64, Option<Time>) {
    match least_room(loaded.iter().copied(), rooms) {
        Some((watts, until)) => (watts.max(0.0), Some(until)),
        // Its finding may still be open, so a silent feed's watts must not pass to its parent or its siblings.
        None if set.iter().any(|&feed| state.is_silent(Signal::Power.of(feed))) => {
            (set.iter().map(|&feed| state.site[feed].limit.0).fold(f64::INFINITY, f64::min), None)
        }
        None => (0.0, None),
    }
}

fn failover_power(inputs: &InputReader, feed: FeedId) -> Option<f64> {
    let failures = &inputs.state.site[feed].failures;
    let worst_gain =
        failures.iter().try_fold(0.0, |worst: f64, failure| Some(worst.max(gain(inputs, failure)?)))?;
    Some(load(inputs, feed)? + worst_gain)
}

/// The load that a failure moves onto the survivor. It is never more than the lost feed carried.
fn gain(inputs: &InputReader, failure: &Failure) -> Option<f64> {
    let moved: Option<f64> = failure.transfers.iter().map(|transfer| moved(inputs, transfer)).sum();
    moved.into_iter().chain(load(inputs, failure.lost)).reduce(f64::min)
}

fn moved(inputs: &InputReader, transfer: &Transfer) -> Option<f64> {
    let site: &Site = &inputs.state.site;
    let racks = |are_redundant| {
        site[transfer.from]
            .own_racks
            .iter()
            .copied()
            .filter(move |&rack| (site[rack].feeds.len() > 1) == are_redundant)
    };
    // A rack with no other cord goes dark, so its load stays behind.
    let dark: f64 = racks(false).filter_map(|rack| rack_load(inputs, rack)).sum();
    // Rack meters tell how the rest divides among several partners. Without them, all of it may come this way.
    let cord_load = |rack: RackId| Some(rack_load(inputs, rack)? / site[rack].feeds.len() as f64);
    let share = match racks(true).map(cord_load).sum::<Option<f64>>().filter(|&total| total > 0.0) {
        Some(total) => {
            transfer.racks.iter().map(|&(rack, share)| Some(cord_load(rack)? * share)).sum::<Option<f64>>()?
                / total
        }
        None => transfer.racks.iter().map(|&(_, share)| share).fold(0.0, f64::max),
    };
    Some((load(inputs, transfer.from)? - dark).max(0.0) * share)
}

/// A feed's draw, as if every phase carried what its worst one does.
fn load(inputs: &InputReader, id: FeedId) -> Option<f64> {
    let (state, feed) = (inputs.state, &inputs.state.site[id]);
    let (mut phases, mut all_phases, mut worst_phase) = (0, 0.0, 0.0_f64);
    for phase in Signal::PHASE_CURRENTS
        .map(|signal| signal.of(id))
        .into_iter()
        .filter(|&phase| state.has_phase_points && state.is_mapped(phase))
    {
        let current = inputs.peak(phase)?;
        (phases, all_phases, worst_phase) = (phases + 1, all_phases + current, worst_phase.max(current));
    }
    let by_current = feed.phase_limit.map(|limit| feed.limit.0 * worst_phase / limit.0);

    if state.is_mapped(Signal::Power.of(id)) {
        let power = inputs.peak(Signal::Power.of(id))?;
        let mean_phase = all_phases / 3.0;
        let by_balance =
            if phases == 3 && mean_phase > 0.0 { power * worst_phase / mean_phase } else { power };
        return Some(by_current.unwrap_or(0.0).max(by_balance));
    }
    if by_current.is_some() && phases >= feed.phases {
        return by_current;
    }
    // With no meter of its own, a feed is known only if the site file says what else it carries.
    let children = feed.children.iter().map(|&child| load(inputs, child));
    let racks =
        feed.own_racks.iter().map(|&rack| Some(rack_load(inputs, rack)? * state.site.share(rack, id, None)));
    Some(feed.other_load?.0 + children.chain(racks).sum::<Option<f64>>()?)
}

fn rack_load(inputs: &InputReader, id: RackId) -> Option<f64> {
    let rack = &inputs.state.site[id];
    if inputs.state.is_mapped(Signal::Power.of(id)) {
        return inputs.value(Signal::Power.of(id));
    }
    let nodes: Option<f64> = rack.nodes.iter().map(|&node| inputs.value(Signal::Power.of(node))).sum();
    match rack.other_load {
        Some(other) => Some(nodes? + other.0),
        None => nodes.filter(|_| !rack.nodes.is_empty()),
    }
}

fn imbalance(state: &State, id: FeedId) -> Option<f64> {
    let current = |phase: usize| state.value(Signal::PHASE_CURRENTS[phase].of(id));
    let (a, b, c) = (current(0)?, current(1)?, current(2)?);
    let (worst, mean) = (a.max(b).max(c), (a + b + c) / 3.0);
    let basis = state.site[id].phase_limit.map_or(mean, |limit| mean.max(LIGHT_LOAD * limit.0));
    (basis > 0.0).then(|| 1.0 + (worst - mean) / basis)
}
