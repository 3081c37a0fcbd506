//! Summaries of the GPUs under each node, rack, feed, loop and job, and under the site.

use std::array;

use unstrand_model::entity::{EntityKind, FeedId, GpuId, JobId};
use unstrand_model::signal::Signal;
use unstrand_model::signal::roll_ups::{self, COUNT, Combine, GpuValue, GpuValues, RollUp};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::time::Time;

use super::InputReader;
use crate::lists::Marks;
use crate::state::State;

/// The aggregates of a set of GPUs. The arrays are in the order of [`roll_ups::ALL`].
#[derive(Clone, Copy, Debug)]
struct Group {
    gpus: u32,
    /// When the last of its GPUs goes stale.
    until: Time,
    /// When the oldest of its GPUs' good readings of `util` was taken.
    util_read_at: Time,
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
        Self {
            gpus: 0,
            until: Time::LONG_AGO,
            util_read_at: Time::FAR_AHEAD,
            totals,
            reporting: [0; COUNT],
            is_mapped: [false; COUNT],
        }
    };

    fn of_gpu(state: &State, gpu: GpuId) -> Self {
        let inputs = InputReader::new(state);
        let parts = roll_ups::contributions(&gpu_values(state, &inputs, gpu));
        Self {
            gpus: 1,
            until: if parts.iter().any(|part| part.now.is_some()) { inputs.until() } else { Time::LONG_AGO },
            util_read_at: state.bounds(Signal::Util.of(gpu)).map_or(Time::FAR_AHEAD, |util| util.oldest),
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
        self.util_read_at = self.util_read_at.min(other.util_read_at);
    }
}

/// Records the aggregates one signal at a time, which matches the table's layout in memory.
fn publish<'a>(
    state: &mut State,
    kind: EntityKind,
    groups: impl Iterator<Item = (usize, &'a Group)> + Clone,
) {
    let (now, next_derived) = (state.now, state.next_derived);
    for (index, RollUp { signal, combine, .. }) in roll_ups::ALL.into_iter().enumerate() {
        let mut mapped = groups.clone().filter(|(_, group)| group.is_mapped[index]).peekable();
        if mapped.peek().is_none() {
            continue;
        }
        let column = state.table.column(kind, signal);
        for (row, group) in mapped {
            let series = &mut column[row];
            let (total, reporting) = (group.totals[index], group.reporting[index]);
            let coverage =
                if reporting == group.gpus { 1.0 } else { f64::from(reporting) / f64::from(group.gpus) };
            let value = match combine {
                Combine::Max | Combine::Min => total,
                Combine::Mean => total / f64::from(reporting),
                Combine::Sum => total / coverage,
            };
            series.derive((reporting > 0).then_some(value), now, group.until.max(next_derived));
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

/// The groups of the nodes and the racks, kept so that only those that change are summed again.
#[derive(Debug, Default)]
pub(super) struct RollUps {
    nodes: Vec<Group>,
    racks: Vec<Group>,
}

impl RollUps {
    pub fn new(site: &Site) -> Self {
        Self { nodes: vec![Group::EMPTY; site.nodes.len()], racks: vec![Group::EMPTY; site.racks.len()] }
    }

    /// Sums up these nodes and jobs again, and everything above the nodes.
    pub fn update(&mut self, state: &mut State, nodes: &Marks, jobs: &[JobId]) {
        let site = state.site.clone();
        let mut racks = Marks::default();
        for node in nodes.iter() {
            self.nodes[node] = Group::of_gpus(state, &site.nodes[node].gpus);
            racks.mark(site.nodes[node].rack.index());
        }
        for rack in racks.iter() {
            self.racks[rack] = merged(&self.nodes, site.racks[rack].nodes.iter().map(|node| node.index()));
        }
        publish(state, EntityKind::Node, nodes.iter().map(|node| (node, &self.nodes[node])));
        publish(state, EntityKind::Rack, racks.iter().map(|rack| (rack, &self.racks[rack])));
        if !racks.is_empty() {
            self.update_above_racks(state, &racks);
        }

        // Readings from before a job started show the job before it, or none.
        let of_job = |&slot: &JobId| {
            let job = state.jobs.get(slot)?;
            let group = self.of_job(state, &job.gpus);
            let started =
                job.started.map(|started| started.min(state.jobs.seen_running(slot).unwrap_or(started)));
            started.is_none_or(|started| group.util_read_at >= started).then_some((slot.index(), group))
        };
        let jobs: Vec<_> = jobs.iter().filter_map(of_job).collect();
        if let Some(&(slot, _)) = jobs.last().filter(|last| last.0 >= state.table.rows(EntityKind::Job)) {
            state.table.clear(EntityKind::Job.entity(slot));
        }
        publish(state, EntityKind::Job, jobs.iter().map(|(slot, group)| (*slot, group)));
    }

    fn update_above_racks(&self, state: &mut State, changed: &Marks) {
        let site = state.site.clone();
        let mut loops = vec![Group::EMPTY; site.cooling_loops.len()];
        for (rack, group) in site.racks.iter().zip(&self.racks) {
            for id in site.loops_upstream(rack.gpu_loop()) {
                loops[id.index()].merge(group);
            }
        }

        // A feed's headroom is that of its peak within the tick. Policies subtract the unused power from it, so that must
        // be of the same moment, or each swing of a training job would count twice.
        let unused = roll_ups::ALL.iter().position(|each| each.signal == Signal::UnusedPower);
        let of_feed = |feed: FeedId| {
            let mut group = merged(&self.racks, site[feed].racks.iter().map(|rack| rack.index()));
            if let Some(watts) = unused.map(|index| &mut group.totals[index]) {
                *watts = (*watts - state.gpu_fall_since_peak(feed)).max(0.0);
            }
            (feed.index(), group)
        };
        let feeds =
            site.feed_ids().filter(|&feed| site[feed].racks.iter().any(|rack| changed.has(rack.index())));
        let feeds: Vec<_> = feeds.map(of_feed).collect();

        publish(state, EntityKind::Site, [(0, &merged(&self.racks, 0..self.racks.len()))].into_iter());
        publish(state, EntityKind::CoolingLoop, loops.iter().enumerate());
        publish(state, EntityKind::Feed, feeds.iter().map(|(feed, group)| (*feed, group)));
    }

    fn of_job(&self, state: &State, gpus: &[GpuId]) -> Group {
        let (site, mut group) = (&state.site, Group::EMPTY);
        for on_node in gpus.chunk_by(|&a, &b| site[a].node == site[b].node) {
            let node = site[on_node[0]].node;
            if on_node == site[node].gpus {
                group.merge(&self.nodes[node.index()]);
            } else {
                group.merge(&Group::of_gpus(state, on_node));
            }
        }
        group
    }
}
