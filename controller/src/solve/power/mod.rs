//! Divides each power limit among GPUs, by priority and then by marginal gain per watt, so that it holds with
//! any one feed lost.
//!
//! In `guaranteed` mode the worst-case draw under the caps must fit. In `measured` mode the expected draw
//! must, with room for its swings, and the worst case must fit once every lease has ended.

mod budget;
mod fill;
mod groups;
mod leases;
mod top_up;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, RackId};
use unstrand_model::site::ActionKind;
use unstrand_model::site::power::{LimitKind, PerPhase};
use unstrand_model::units::Watts;

use self::budget::Budget;
use self::fill::fill;
use self::groups::Group;
use self::top_up::top_up;
use crate::plan::{LimitReason, Plan, PlanningInput, Shortfall};

pub(super) fn fit_caps(input: &PlanningInput, plan: &mut Plan) {
    allocate(input, plan, &Group::TARGETS);
}

/// Like [`fit_caps`], but lowers a cap only to fit a limit, and not because its GPU has no use for it.
pub(super) fn fit_caps_to_limits(input: &PlanningInput, plan: &mut Plan) {
    allocate(input, plan, &[Group::TARGETS.as_slice(), &[|group| group.ceiling]].concat());
}

fn allocate(input: &PlanningInput, plan: &mut Plan, targets: &[fn(&Group) -> Watts]) {
    if !plan.has(ActionKind::PowerCap) {
        return;
    }
    hold_beside_unknown_loads(input, plan);
    hold_on_abnormal_feeds(input, plan);
    leases::settle_leases(input, plan);
    let mut groups = groups::of(input, plan);
    let mut budget = Budget::at_minimum(input, &groups);
    plan.shortfalls = shortfalls(input, &groups, &budget.shortfalls);

    groups.sort_by_key(|group| (Reverse(group.priority), group.is_lending));
    for &target in targets {
        for tier in groups.chunk_by_mut(|a, b| (a.priority, a.is_lending) == (b.priority, b.is_lending)) {
            fill(input, tier, target, &mut budget);
            top_up(input, tier, target, &mut budget);
        }
    }
    for group in &groups {
        let reason = match group.stopped_by {
            Some(limit) => LimitReason::Power(input.site().power.constraints[limit].of),
            None if group.cap < group.ceiling => LimitReason::DemandMet,
            None => LimitReason::SynchronousJob,
        };
        for member in &group.members {
            for gpu in member.gpus() {
                plan.get_mut(ActionKind::PowerCap, gpu)
                    .into_iter()
                    .for_each(|step| step.limit_to(group.cap.max(member.min_cap).0, reason));
            }
        }
    }
}

/// An undeclared load is unknown, not zero, so no cap rises on a feed that carries one.
fn hold_beside_unknown_loads(input: &PlanningInput, plan: &mut Plan) {
    let site = input.site();
    let unknown_in = |id: RackId| -> Option<Entity> {
        let rack = &site[id];
        let has_nothing_listed =
            rack.feeds.is_empty() || (rack.nodes.is_empty() && rack.other_load.is_none());
        let node = rack.nodes.iter().find(|&&node| site[node].overhead.is_none());
        let gpu = || site.gpus_in(id).find(|&gpu| input.counted_cap(gpu).is_none());
        has_nothing_listed
            .then(|| id.into())
            .or(node.map(|&node| node.into()))
            .or_else(|| gpu().map(Entity::from))
    };
    let in_rack: Vec<_> = site.rack_ids().map(unknown_in).collect();
    let on_feed: Vec<_> =
        site.feeds.iter().map(|feed| feed.racks.iter().find_map(|rack| in_rack[rack.index()])).collect();
    for rack in site.rack_ids() {
        let mut above = site[rack].feeds.iter().flat_map(|&feed| site.upstream(feed));
        let Some(unknown) = in_rack[rack.index()].or_else(|| above.find_map(|feed| on_feed[feed.index()]))
        else {
            continue;
        };
        for gpu in site.gpus_in(rack) {
            plan.hold(ActionKind::PowerCap, gpu, LimitReason::UnknownLoad(unknown));
        }
    }
}

/// Stops caps from rising on abnormal feeds. This runs before power is allocated, so that no cap is lowered
/// to make room for a rise that the guard would refuse.
fn hold_on_abnormal_feeds(input: &PlanningInput, plan: &mut Plan) {
    let site = input.site();
    for (rack, feed) in site.rack_ids().filter_map(|rack| Some((rack, input.abnormal_feed_of(rack)?))) {
        site.gpus_in(rack)
            .for_each(|gpu| plan.hold(ActionKind::PowerCap, gpu, LimitReason::AbnormalFeed(feed)));
    }
}

/// The largest shortfall over all failure cases, for the site and for each feed that has managed GPUs.
fn shortfalls(input: &PlanningInput, groups: &[Group], excess: &[PerPhase]) -> Vec<Shortfall> {
    let mut worst: BTreeMap<LimitKind, Shortfall> = BTreeMap::new();
    if excess.iter().all(|excess| excess.worst() <= 0.0) {
        return Vec::new();
    }
    let members = groups.iter().flat_map(|group| &group.members);
    for index in members
        .flat_map(|member| input.weights().constraints_on(member.rack))
        .filter(|&index| excess[index].worst() > 0.0)
    {
        let (limit, watts) = (&input.site().power.constraints[index], Watts(excess[index].worst()));
        if worst.get(&limit.of).is_none_or(|earlier| watts > earlier.watts) {
            worst.insert(limit.of, Shortfall { of: limit.of, lost: limit.lost, watts });
        }
    }
    worst.into_values().collect()
}
