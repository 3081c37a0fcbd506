//! Summaries of the GPUs under each node, rack, feed, loop and job, and under the site.

use std::array;
use std::iter::successors;

use unstrand_model::entity::{EntityKind, FeedId, GpuId};
use unstrand_model::signal::Signal;
use unstrand_model::signal::roll_ups::{self, COUNT, Combine, GpuValue, GpuValues, RollUp};
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;

use super::InputReader;
use crate::state::State;

/// The aggregates of a set of GPUs. The arrays are in the order of [`roll_ups::ALL`].
#[derive(Clone, Copy)]
struct Group {
    gpus: u32,
    /// When the last of its GPUs goes stale.
    until: Time,
    totals: [f64; COUNT],
    reporting: [u32; COUNT],
    is_mapped: [bool; COUNT],
}

fn gpu_values(state: &State, inputs: &InputReader, gpu: GpuId) -> GpuValues {
    let read = |signal: Signal| GpuValue {
        now: inputs.value(signal.of(gpu)),
        is_mapped: state.is_mapped(signal.of(gpu)),
    };
    let (temp, power, util, enforced) =
        (read(Signal::Temp), read(Signal::Power), read(Signal::Util), read(Signal::PowerCap));
    let (cap, maximum) = (state.worst_cap(gpu), state.range(ActionKind::PowerCap, gpu.into()).max);
    let limit = state.site.node_of(gpu).gpu_temp.max;
    let temp_at_cap = || Some(state.heating(gpu)?.temp_at(cap?).max(state.hottest_temp(gpu)?));
    // A `util` in the wrong unit must not make a working GPU idle.
    let idle = util.now.map(|util| {
        f64::from(util.max(read(Signal::SmActive).now.unwrap_or(0.0)) < state.thresholds.idle_util)
    });
    let at_cap = power
        .now
        .zip(enforced.now)
        .map(|(power, cap)| f64::from(power >= state.thresholds.pinned_draw * cap));
    let throttle = read(Signal::PowerThrottle);
    GpuValues {
        temp,
        power,
        util,
        clock: read(Signal::Clock),
        margin: GpuValue {
            now: limit.zip(temp_at_cap()).map(|(limit, temp)| (limit - temp).0),
            is_mapped: limit.is_some() && temp.is_mapped,
        },
        unused: GpuValue {
            now: cap.zip(power.now).map(|(cap, power)| (cap.0 - power).max(0.0)),
            is_mapped: power.is_mapped && cap.is_some(),
        },
        throttled: read(Signal::ThermalThrottle),
        idle: GpuValue { now: idle, ..util },
        pinned: GpuValue {
            now: throttle.now.or(at_cap),
            is_mapped: enforced.is_mapped && maximum.is_some() && (throttle.is_mapped || power.is_mapped),
        },
        below_maximum: enforced.now.zip(maximum).map(|(cap, maximum)| (maximum - cap).max(0.0)),
        has_job: state.jobs.on_gpu(gpu).is_some(),
        was_seen_under_load: state.heating.was_seen_under_load(gpu),
    }
}

impl Group {
    const EMPTY: Self = {
        let (mut totals, mut index) = ([0.0; COUNT], 0);
        while index < COUNT {
            totals[index] = roll_ups::ALL[index].combine.identity();
            index += 1;
        }
        Self { gpus: 0, until: Time::LONG_AGO, totals, reporting: [0; COUNT], is_mapped: [false; COUNT] }
    };

    fn of_gpu(state: &State, gpu: GpuId) -> Self {
        let inputs = InputReader::new(state);
        let parts = roll_ups::contributions(&gpu_values(state, &inputs, gpu));
        Self {
            gpus: 1,
            until: if parts.iter().any(|part| part.now.is_some()) { inputs.until() } else { Time::LONG_AGO },
            totals: array::from_fn(|index| parts[index].now.unwrap_or(Self::EMPTY.totals[index])),
            reporting: array::from_fn(|index| parts[index].now.is_some().into()),
            is_mapped: array::from_fn(|index| parts[index].is_mapped),
        }
    }

    fn of_gpus(state: &State, gpus: &[GpuId]) -> Self {
        let mut group = Self::EMPTY;
        gpus.iter().for_each(|&gpu| group.merge(&Self::of_gpu(state, gpu)));
        group
    }

    fn merge(&mut self, other: &Self) {
        roll_ups::add(&mut self.totals, &other.totals);
        self.reporting.iter_mut().zip(other.reporting).for_each(|(ours, theirs)| *ours += theirs);
        self.is_mapped.iter_mut().zip(other.is_mapped).for_each(|(ours, theirs)| *ours |= theirs);
        (self.gpus, self.until) = (self.gpus + other.gpus, self.until.max(other.until));
    }
}

/// Records the aggregates one signal at a time, which matches the table's layout in memory.
fn publish(state: &mut State, kind: EntityKind, groups: &[Group]) {
    let (now, next_derived) = (state.now, state.next_derived);
    for (index, RollUp { signal, combine, .. }) in roll_ups::ALL.into_iter().enumerate() {
        let column = state.table.column(kind, signal).iter_mut().zip(groups);
        for (series, group) in column.filter(|(_, group)| group.is_mapped[index]) {
            let (total, reporting) = (group.totals[index], group.reporting[index]);
            let coverage =
                if reporting == group.gpus { 1.0 } else { f64::from(reporting) / f64::from(group.gpus) };
            let value = match combine {
                Combine::Max | Combine::Min => total,
                Combine::Mean => total / f64::from(reporting),
                Combine::Sum => total / coverage,
            };
            if reporting > 0 {
                series.record(Ok(value), now, group.until.max(next_derived))
            } else {
                series.expire(now)
            }
            series.is_mapped = true;
            series.set_coverage(coverage);
        }
    }
}

fn merged(groups: &[Group], members: impl IntoIterator<Item = usize>) -> Group {
    let mut group = Group::EMPTY;
    members.into_iter().for_each(|member| group.merge(&groups[member]));
    group
}

pub(super) fn update(state: &mut State) {
    let site = state.site.clone();
    let nodes: Vec<_> = site.nodes.iter().map(|node| Group::of_gpus(state, &node.gpus)).collect();
    let racks: Vec<_> =
        site.racks.iter().map(|rack| merged(&nodes, rack.nodes.iter().map(|node| node.index()))).collect();
    let mut loops = vec![Group::EMPTY; site.cooling_loops.len()];
    for (rack, group) in site.racks.iter().zip(&racks) {
        for id in successors(rack.gpu_loop(), |&id| site[id].parent) {
            loops[id.index()].merge(group);
        }
    }

    // A feed's headroom is that of its peak within the tick. Policies subtract the unused power from it, so that must be
    // of the same moment, or each swing of a training job would count twice.
    let unused = roll_ups::ALL.iter().position(|each| each.signal == Signal::UnusedPower);
    let of_feed = |feed: FeedId| {
        let mut group = merged(&racks, site[feed].racks.iter().map(|rack| rack.index()));
        if let Some(watts) = unused.map(|index| &mut group.totals[index]) {
            *watts = (*watts - state.gpu_fall_since_peak(feed)).max(0.0);
        }
        group
    };
    let feeds: Vec<_> = site.feed_ids().map(of_feed).collect();

    let of_job = |gpus: &[GpuId]| {
        let mut group = Group::EMPTY;
        for on_node in gpus.chunk_by(|&a, &b| site[a].node == site[b].node) {
            let node = site[on_node[0]].node;
            group.merge(&if on_node == site[node].gpus {
                nodes[node.index()]
            } else {
                Group::of_gpus(state, on_node)
            });
        }
        group
    };
    let mut jobs = Vec::new();
    for (id, job) in state.jobs.iter() {
        jobs.resize(id.index(), Group::EMPTY);
        jobs.push(of_job(&job.gpus));
    }
    for slot in state.table.rows(EntityKind::Job)..jobs.len() {
        state.table.clear(EntityKind::Job.entity(slot));
    }

    publish(state, EntityKind::Site, &[merged(&racks, 0..racks.len())]);
    let kinds =
        [EntityKind::Feed, EntityKind::CoolingLoop, EntityKind::Rack, EntityKind::Node, EntityKind::Job];
    kinds
        .into_iter()
        .zip([feeds, loops, racks, nodes, jobs])
        .for_each(|(kind, groups)| publish(state, kind, &groups));
}
