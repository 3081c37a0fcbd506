//! Summaries of the GPUs under each node, rack, feed, loop and job, and under the site.

use std::array;
use std::iter::successors;

use super::Inputs;
use crate::entity::{Entity, GpuId};
use crate::signal::Signal;
use crate::site::ActionKind;
use crate::state::{IDLE_UTIL, PINNED_DRAW, State};
use crate::time::Time;
use crate::units::Celsius;

/// One roll-up, over the GPUs seen so far.
#[derive(Clone, Copy)]
struct Tally {
    reporting: u32,
    /// A sum, or an extreme for the two temperatures.
    value: f64,
    is_mapped: bool,
}

#[derive(Clone, Copy)]
struct Group {
    gpus: u32,
    /// When the last of its GPUs goes stale.
    until: Time,
    /// In the order of [`Signal::ROLL_UPS`].
    tallies: [Tally; Signal::ROLL_UPS.len()],
}

impl Group {
    const EMPTY: Self = Self {
        gpus: 0,
        until: Time::LONG_AGO,
        tallies: [Tally { reporting: 0, value: 0.0, is_mapped: false }; Signal::ROLL_UPS.len()],
    };

    fn of_gpu(state: &State, gpu: GpuId) -> Self {
        let inputs = Inputs::new(state);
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
        let part = |signal| match signal {
            Signal::GpuTemp => (temp, mapped(Signal::Temp)),
            Signal::GpuPower => (power, mapped(Signal::Power)),
            Signal::GpuUtil => (util, mapped(Signal::Util)),
            Signal::ThermalMargin => (
                limit.zip(temp_at_cap()).map(|(limit, temp)| (limit - temp).0),
                limit.is_some() && mapped(Signal::Temp),
            ),
            Signal::ThrottledGpus => (throttled, mapped(Signal::ThermalThrottle)),
            Signal::ThrottledPower => {
                (throttled.zip(unused).map(|(share, watts)| share * watts), mapped(Signal::ThermalThrottle))
            }
            Signal::IdleGpus => (idle, mapped(Signal::Util)),
            Signal::FreeGpus => (
                idle.map(|idle| if state.jobs.on_gpu(gpu).is_some() { 0.0 } else { idle }),
                mapped(Signal::Util),
            ),
            Signal::UnusedPower => (unused, mapped(Signal::Power) && cap.is_some()),
            Signal::UntriedGpus => {
                (temp.map(|_| f64::from(u8::from(!state.heating.is_tried(gpu)))), mapped(Signal::Temp))
            }
            Signal::PinnedGpus => (pinned, shows_pinned),
            Signal::PinnedPower => (pinned.zip(room).map(|(share, watts)| share * watts), shows_pinned),
            Signal::BusyClock => (
                read(Signal::Clock).filter(|_| idle == Some(0.0)),
                mapped(Signal::Clock) && mapped(Signal::Util),
            ),
            _ => (
                idle.zip(unused).map(|(share, watts)| share * watts),
                mapped(Signal::Util) && mapped(Signal::Power) && cap.is_some(),
            ),
        };
        let tallies: [_; Signal::ROLL_UPS.len()] = array::from_fn(|index| {
            let (value, is_mapped) = part(Signal::ROLL_UPS[index]);
            Tally { reporting: u32::from(value.is_some()), value: value.unwrap_or(0.0), is_mapped }
        });
        let reports = tallies.iter().any(|tally| tally.reporting > 0);
        Self { gpus: 1, until: if reports { inputs.until() } else { Time::LONG_AGO }, tallies }
    }

    fn merge(&mut self, other: &Self) {
        if other.gpus == 0 {
            return;
        }
        self.gpus += other.gpus;
        self.until = self.until.max(other.until);
        for ((ours, theirs), signal) in self.tallies.iter_mut().zip(&other.tallies).zip(Signal::ROLL_UPS) {
            ours.value = match signal {
                _ if theirs.reporting == 0 => ours.value,
                _ if ours.reporting == 0 => theirs.value,
                Signal::GpuTemp => ours.value.max(theirs.value),
                Signal::ThermalMargin => ours.value.min(theirs.value),
                _ => ours.value + theirs.value,
            };
            ours.reporting += theirs.reporting;
            ours.is_mapped |= theirs.is_mapped;
        }
    }

    fn publish(&self, state: &mut State, entity: Entity) {
        if self.gpus == 0 {
            return;
        }
        for (tally, signal) in self.tallies.iter().zip(Signal::ROLL_UPS).filter(|(tally, _)| tally.is_mapped)
        {
            let coverage = f64::from(tally.reporting) / f64::from(self.gpus);
            let value = match signal {
                Signal::GpuTemp | Signal::ThermalMargin => tally.value,
                Signal::GpuUtil | Signal::BusyClock => tally.value / f64::from(tally.reporting),
                // A silent GPU is not zero: it counts as the average of the others.
                _ => tally.value / coverage,
            };
            state.set_derived(signal.of(entity), (tally.reporting > 0).then_some(value), self.until);
            if let Some(series) = state.table.get_mut(signal.of(entity)) {
                (series.is_mapped, series.coverage) = (true, coverage);
            }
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
    let gpus: Vec<_> = site.gpu_ids().map(|gpu| Group::of_gpu(state, gpu)).collect();
    let of_gpus = |members: &[GpuId]| merged(&gpus, members.iter().map(|gpu| gpu.index()));
    let nodes: Vec<_> = site.nodes.iter().map(|node| of_gpus(&node.gpus)).collect();
    let racks: Vec<_> =
        site.racks.iter().map(|rack| merged(&nodes, rack.nodes.iter().map(|node| node.index()))).collect();
    let mut loops = vec![Group::EMPTY; site.cooling_loops.len()];
    for (rack, group) in site.racks.iter().zip(&racks) {
        for id in successors(rack.gpu_loop(), |&id| site[id].parent) {
            loops[id.index()].merge(group);
        }
    }

    merged(&racks, 0..racks.len()).publish(state, Entity::Site);
    site.node_ids().for_each(|id| nodes[id.index()].publish(state, id.into()));
    site.rack_ids().for_each(|id| racks[id.index()].publish(state, id.into()));
    site.loop_ids().for_each(|id| loops[id.index()].publish(state, id.into()));
    site.feed_ids().for_each(|id| {
        merged(&racks, site[id].racks.iter().map(|rack| rack.index())).publish(state, id.into())
    });

    let jobs: Vec<_> = state.jobs.iter().map(|(id, job)| (id, of_gpus(&job.gpus))).collect();
    for (id, group) in jobs {
        if state.table.get(Signal::GpuTemp.of(id)).is_none() {
            state.table.clear(id.into());
        }
        group.publish(state, id.into());
    }
}
