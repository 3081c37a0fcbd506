//! Shares each feed's limit among GPUs, so that the worst-case draw fits with any one feed lost.
//!
//! Caps fill like water. A GPU's speed gains less from each further watt, so equal caps buy the most work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::PowerTree;
use crate::entity::{Entity, GpuId, JobId, RackId};
use crate::plan::{Bound, Plan, Shortfall};
use crate::site::ActionKind;
use crate::state::State;
use crate::units::Watts;

/// A cap that a feed limits is a multiple of this.
const FINEST_STEP: Watts = Watts(5.0);
const COARSEST_STEP: Watts = Watts(160.0);

/// GPUs that get one cap: a synchronous job, or else a single GPU.
struct Group {
    members: Vec<Member>,
    /// `None` for idle GPUs, which come last.
    priority: Option<i32>,
    ceiling: Watts,
    safe: Watts,
    level: Watts,
    /// The limit that stopped it.
    stopped_by: Option<usize>,
}

struct Member {
    gpu: GpuId,
    rack: RackId,
    floor: Watts,
}

pub(super) fn fit_caps(state: &State, tree: &PowerTree, plan: &mut Plan) {
    if !plan.has(ActionKind::PowerCap) {
        return;
    }
    hold_beside_unknown_loads(state, plan);
    let mut groups = groups(state, plan);
    let mut slack = slack_at_minimum(state, tree, plan);
    plan.shortfalls = shortfalls(tree, &groups, &slack);

    // Every GPU first gets its safe cap, so that a job can start on any of them. The rest goes by priority.
    groups.sort_by_key(|group| Reverse(group.priority));
    for target in [|group: &Group| group.safe.min(group.ceiling), |group: &Group| group.ceiling] {
        for tier in groups.chunk_by_mut(|a, b| a.priority == b.priority) {
            fill(tree, tier, target, &mut slack);
        }
    }
    for group in &groups {
        let bound = group.stopped_by.map_or(Bound::InStep, |limit| Bound::Feed(tree.limits[limit].feed));
        for member in &group.members {
            if let Some(step) = plan.get_mut(ActionKind::PowerCap, member.gpu) {
                step.limit_to(group.level.max(member.floor).0, bound);
            }
        }
    }
}

/// Raises a tier's groups together, until each has reached its target or met a full feed.
fn fill(tree: &PowerTree, tier: &mut [Group], target: fn(&Group) -> Watts, slack: &mut [Watts]) {
    let is_rising = |group: &Group| group.stopped_by.is_none() && group.level < target(group);
    let mut step = COARSEST_STEP;
    while let Some(lowest) =
        tier.iter().filter(|group| is_rising(group)).map(|group| group.level).reduce(Watts::min)
    {
        let water = FINEST_STEP * ((lowest + step) / FINEST_STEP).floor();
        let next_level = |group: &Group| {
            if is_rising(group) { water.min(target(group)).max(group.level) } else { group.level }
        };
        let extra = |group: &Group, member: &Member| {
            next_level(group).max(member.floor) - group.level.max(member.floor)
        };

        let mut per_rack = vec![Watts::ZERO; tree.loaded_by.len()];
        for group in tier.iter() {
            group.members.iter().for_each(|member| per_rack[member.rack.index()] += extra(group, member));
        }
        let asked = tree.spread(&per_rack);
        let is_full = |limit: usize| asked[limit] > Watts::ZERO && asked[limit] > slack[limit];

        if !(0..asked.len()).any(is_full) {
            slack.iter_mut().zip(&asked).for_each(|(slack, &asked)| *slack -= asked);
            tier.iter_mut().for_each(|group| group.level = next_level(group));
            step = (step * 2.0).min(COARSEST_STEP);
        } else if step > FINEST_STEP {
            step = step * 0.5;
        } else {
            for group in tier.iter_mut().filter(|group| is_rising(group)) {
                let asking = group.members.iter().filter(|member| extra(group, member) > Watts::ZERO);
                group.stopped_by =
                    asking.flat_map(|member| tree.limits_on(member.rack)).find(|&limit| is_full(limit));
            }
        }
    }
}

fn groups(state: &State, plan: &Plan) -> Vec<Group> {
    let (site, jobs) = (state.site(), state.jobs());
    let mut groups: Vec<Group> = Vec::new();
    let mut of_job: BTreeMap<JobId, usize> = BTreeMap::new();
    for gpu in site.gpu_ids() {
        let Some((floor, ceiling)) = managed(state, plan, gpu) else { continue };
        let job = jobs.on_gpu(gpu).and_then(|id| Some((id, jobs.get(id)?)));
        let safe = site.node_of(gpu).gpu_cap.safe.unwrap_or(floor);
        let index = match job.filter(|(_, job)| job.synchronous) {
            Some((id, _)) => *of_job.entry(id).or_insert(groups.len()),
            None => groups.len(),
        };
        if index == groups.len() {
            let priority = job.map(|(_, job)| job.priority);
            groups.push(Group {
                members: Vec::new(),
                priority,
                ceiling,
                safe,
                level: floor,
                stopped_by: None,
            });
        }
        let group = &mut groups[index];
        group.members.push(Member { gpu, rack: site.rack_of(gpu), floor });
        (group.ceiling, group.safe, group.level) =
            (group.ceiling.min(ceiling), group.safe.min(safe), group.level.min(floor));
    }
    groups
}

/// The least and the most that the plan may give a GPU, if it has a say.
fn managed(state: &State, plan: &Plan, gpu: GpuId) -> Option<(Watts, Watts)> {
    let ceiling = Watts(plan.planned(ActionKind::PowerCap, gpu)?);
    Some((Watts(state.range(ActionKind::PowerCap, gpu.into()).min?).min(ceiling), ceiling))
}

/// What each limit has left with managed GPUs at their minimum and every other known load at its worst.
fn slack_at_minimum(state: &State, tree: &PowerTree, plan: &Plan) -> Vec<Watts> {
    let site = state.site();
    let rack_load = |id: RackId| {
        let overheads = site[id].nodes.iter().filter_map(|&node| site[node].overhead);
        let gpus = site
            .gpus_in(id)
            .filter_map(|gpu| managed(state, plan, gpu).map(|(floor, _)| floor).or(state.worst_cap(gpu)));
        overheads.chain(gpus).chain(site[id].other_load).sum()
    };
    let loads = tree.spread(&site.rack_ids().map(rack_load).collect::<Vec<Watts>>());
    tree.limits
        .iter()
        .zip(loads)
        .map(|(limit, load)| state.usable_limit(limit.feed) - limit.other_load - load)
        .collect()
}

/// An undeclared load is unknown, not zero, so no cap rises on a feed that carries one.
fn hold_beside_unknown_loads(state: &State, plan: &mut Plan) {
    let site = state.site();
    let unknown_in = |id: RackId| -> Option<Entity> {
        let rack = &site[id];
        let is_bare = rack.feeds.is_empty() || (rack.nodes.is_empty() && rack.other_load.is_none());
        let node = rack.nodes.iter().find(|&&node| site[node].overhead.is_none());
        let gpu = || site.gpus_in(id).find(|&gpu| state.worst_cap(gpu).is_none());
        is_bare.then(|| id.into()).or(node.map(|&node| node.into())).or_else(|| gpu().map(Entity::from))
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
            plan.hold(ActionKind::PowerCap, gpu, Bound::UnknownLoad(unknown));
        }
    }
}

/// For each feed with managed GPUs on it, the loss under which it falls furthest short.
fn shortfalls(tree: &PowerTree, groups: &[Group], slack: &[Watts]) -> Vec<Shortfall> {
    let mut worst: BTreeMap<_, Shortfall> = BTreeMap::new();
    let members = groups.iter().flat_map(|group| &group.members);
    for index in
        members.flat_map(|member| tree.limits_on(member.rack)).filter(|&index| slack[index] < Watts::ZERO)
    {
        let (limit, watts) = (&tree.limits[index], Watts::ZERO - slack[index]);
        if worst.get(&limit.feed).is_none_or(|earlier| watts > earlier.watts) {
            worst.insert(limit.feed, Shortfall { feed: limit.feed, lost: limit.lost, watts });
        }
    }
    worst.into_values().collect()
}
