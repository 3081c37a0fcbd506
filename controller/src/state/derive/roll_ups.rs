//! Summaries of the GPUs under each node, rack, feed, loop and job, and under the site.

use std::array;
use std::iter::successors;

use unstrand_model::entity::{EntityKind, GpuId};
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Time;
use unstrand_model::units::Celsius;

use super::InputReader;
use crate::state::{IDLE_UTIL, PINNED_DRAW, State};

const COUNT: usize = Signal::ROLL_UPS.len();
/// The places of the two roll-ups that are extremes. All others are sums.
const HOTTEST: usize = 0;
const MIN_MARGIN: usize = 3;
const _: () = assert!(matches!(
    (Signal::ROLL_UPS[HOTTEST], Signal::ROLL_UPS[MIN_MARGIN]),
    (Signal::GpuTemp, Signal::ThermalMargin)
));

/// The GPUs seen so far. Its lists are in the order of [`Signal::ROLL_UPS`].
#[derive(Clone, Copy)]
struct Group {
    gpus: u32,
    /// When the last of its GPUs goes stale.
    until: Time,
    values: [f64; COUNT],
    reporting: [u32; COUNT],
    /// One bit for each.
    mapped: u16,
}

impl Group {
    const EMPTY: Self = {
        let mut values = [0.0; COUNT];
        (values[HOTTEST], values[MIN_MARGIN]) = (f64::NEG_INFINITY, f64::INFINITY);
        Self { gpus: 0, until: Time::LONG_AGO, values, reporting: [0; COUNT], mapped: 0 }
    };

    fn of_gpu(state: &State, gpu: GpuId) -> Self {
        let inputs = InputReader::new(state);
        let read = |signal: Signal| inputs.value(signal.of(gpu));
        let mapped = |signal: Signal| state.is_mapped(signal.of(gpu));
        let (temp, power, util, throttled) =
            (read(Signal::Temp), read(Signal::Power), read(Signal::Util), read(Signal::ThermalThrottle));
        let cap = state.worst_cap(gpu);
        let limit = state.site.node_of(gpu).gpu_temp.max;

        // A `util` in the wrong unit must not make a working GPU idle.
        let idle = util
            .map(|util| if util.max(read(Signal::SmActive).unwrap_or(0.0)) < IDLE_UTIL { 1.0 } else { 0.0 });
        let unused = cap.zip(power).map(|(cap, power)| (cap.0 - power).max(0.0));
        let temp_at_cap = || Some(state.heating(gpu)?.temp_at(cap?).max(Celsius(temp?)));
        let (enforced, most) = (read(Signal::PowerCap), state.range(ActionKind::PowerCap, gpu.into()).max);
        let room = enforced.zip(most).map(|(cap, most)| (most - cap).max(0.0));
        let pinned = if mapped(Signal::PowerThrottle) {
            read(Signal::PowerThrottle)
        } else {
            power.zip(enforced).map(|(power, cap)| f64::from(u8::from(power >= PINNED_DRAW * cap)))
        };
        let shows_pinned = mapped(Signal::PowerCap)
            && most.is_some()
            && (mapped(Signal::PowerThrottle) || mapped(Signal::Power));
        // In the order of `ROLL_UPS`.
        let parts: [_; COUNT] = [
            (temp, mapped(Signal::Temp)),
            (power, mapped(Signal::Power)),
            (util, mapped(Signal::Util)),
            (
                limit.zip(temp_at_cap()).map(|(limit, temp)| (limit - temp).0),
                limit.is_some() && mapped(Signal::Temp),
            ),
            (throttled, mapped(Signal::ThermalThrottle)),
            (throttled.zip(unused).map(|(share, watts)| share * watts), mapped(Signal::ThermalThrottle)),
            (idle, mapped(Signal::Util)),
            (
                idle.zip(unused).map(|(share, watts)| share * watts),
                mapped(Signal::Util) && mapped(Signal::Power) && cap.is_some(),
            ),
            (
                idle.map(|idle| if state.jobs.on_gpu(gpu).is_some() { 0.0 } else { idle }),
                mapped(Signal::Util),
            ),
            (temp.map(|_| f64::from(u8::from(!state.heating.is_tried(gpu)))), mapped(Signal::Temp)),
            (unused, mapped(Signal::Power) && cap.is_some()),
            (pinned, shows_pinned),
            (pinned.zip(room).map(|(share, watts)| share * watts), shows_pinned),
            (
                read(Signal::Clock).filter(|_| idle == Some(0.0)),
                mapped(Signal::Clock) && mapped(Signal::Util),
            ),
        ];
        Self {
            gpus: 1,
            until: if parts.iter().any(|part| part.0.is_some()) { inputs.until() } else { Time::LONG_AGO },
            values: array::from_fn(|index| parts[index].0.unwrap_or(Self::EMPTY.values[index])),
            reporting: parts.map(|part| part.0.is_some().into()),
            mapped: parts.iter().rfold(0, |bits, part| bits << 1 | u16::from(part.1)),
        }
    }

    fn of_gpus(state: &State, gpus: &[GpuId]) -> Self {
        let mut group = Self::EMPTY;
        gpus.iter().for_each(|&gpu| group.merge(&Self::of_gpu(state, gpu)));
        group
    }

    fn merge(&mut self, other: &Self) {
        let hottest = self.values[HOTTEST].max(other.values[HOTTEST]);
        let least_margin = self.values[MIN_MARGIN].min(other.values[MIN_MARGIN]);
        self.values.iter_mut().zip(other.values).for_each(|(ours, theirs)| *ours += theirs);
        (self.values[HOTTEST], self.values[MIN_MARGIN]) = (hottest, least_margin);
        self.reporting.iter_mut().zip(other.reporting).for_each(|(ours, theirs)| *ours += theirs);
        (self.gpus, self.until, self.mapped) =
            (self.gpus + other.gpus, self.until.max(other.until), self.mapped | other.mapped);
    }
}

/// Signal by signal, which is the order in which the table has them.
fn publish(state: &mut State, kind: EntityKind, groups: &[Group]) {
    let (now, next_derived) = (state.now, state.next_derived);
    for (index, signal) in Signal::ROLL_UPS.into_iter().enumerate() {
        let column = state.table.column(kind, signal).iter_mut().zip(groups);
        for (series, group) in column.filter(|(_, group)| group.mapped >> index & 1 == 1) {
            let (sum, reporting) = (group.values[index], group.reporting[index]);
            let coverage =
                if reporting == group.gpus { 1.0 } else { f64::from(reporting) / f64::from(group.gpus) };
            let value = match signal {
                Signal::GpuTemp | Signal::ThermalMargin => sum,
                Signal::GpuUtil | Signal::BusyClock => sum / f64::from(reporting),
                // A silent GPU is not zero: it counts as the average of the others.
                _ => sum / coverage,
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

    let feeds: Vec<_> =
        site.feeds.iter().map(|feed| merged(&racks, feed.racks.iter().map(|rack| rack.index()))).collect();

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
