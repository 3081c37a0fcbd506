//! What each GPU does in one second, as its latest readings show. It holds until they are replaced or go stale.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use foldhash::HashMap;
use unstrand_model::entity::{Entity, GpuId, NodeId};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::efficiency::Power;
use super::sum_tree::SumTree;
use super::usage::Usage;
use crate::state::State;

/// What a GPU draws while its job waits, as a share of its maximum cap. It was measured on an H100.
const WAITING_DRAW: f64 = 0.17;
/// The width of a clock bin, in MHz.
const CLOCK_STEP: f64 = 15.0;

/// Whether a busy GPU is throttled, its temperature and its clock.
type ClockBin = (bool, i32, i32);

/// What a group of GPUs adds to the totals each second.
#[derive(Clone, Copy)]
pub(super) struct Activity {
    pub usage: Usage,
    pub power: Power,
    /// How many of them run kernels.
    pub busy: f64,
    /// The most memory that any of them uses.
    pub memory: Option<f64>,
    /// When the first of them goes stale.
    pub until: Time,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            usage: Usage::default(),
            power: Power::default(),
            busy: 0.0,
            memory: None,
            until: Time::FAR_AHEAD,
        }
    }
}

impl AddAssign for Activity {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        self.power += other.power;
        self.busy += other.busy;
        self.memory = self.memory.into_iter().chain(other.memory).reduce(f64::max);
        self.until = self.until.min(other.until);
    }
}

impl Activity {
    fn unmeasured() -> Self {
        Self { usage: Usage { total: 1.0, ..Usage::default() }, ..Self::default() }
    }

    #[inline]
    fn read(state: &State, gpu: GpuId, overhead: Option<f64>) -> Self {
        let Some((mut usage, until)) = Usage::of(state, gpu) else { return Self::unmeasured() };
        let (node, mut power) = (state.site().node_of(gpu), Power::default());
        if let Some(watts) = state.value(Signal::Power.of(gpu)) {
            // The declared overhead is that of a busy node, so the node's `base_load` is more accurate for an idle GPU.
            let base_load = node.base_load.map(|base| base.0 / node.gpus.len() as f64);
            let idle_overhead = overhead.into_iter().chain(base_load).reduce(f64::min);
            let node_share = if usage.is_active() { overhead } else { idle_overhead };
            let idle =
                WAITING_DRAW * node.gpu_cap.max.map_or(watts, |cap| cap.0) + idle_overhead.unwrap_or(0.0);
            usage.add_draw(watts + node_share.unwrap_or(0.0), idle);
            if let Some(overhead) = overhead {
                power = Power { joules: usage.computing * (watts + overhead), gpu_seconds: 1.0 };
            }
        }
        Self {
            usage,
            power,
            busy: f64::from(usage.is_active()),
            memory: state.value(Signal::MemoryUsed.of(gpu)),
            until,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Gpus {
    by_gpu: Vec<(Activity, Option<ClockBin>)>,
    by_node: SumTree<Activity>,
    /// By node, the counted time up to which its GPUs are in `clocks`.
    counted_to: Vec<Span>,
    clocks: HashMap<ClockBin, f64>,
}

impl Gpus {
    pub fn new(site: &Site) -> Self {
        let mut gpus = Self {
            by_gpu: vec![(Activity::unmeasured(), None); site.gpus.len()],
            counted_to: vec![Span::ZERO; site.nodes.len()],
            ..Self::default()
        };
        site.node_ids().for_each(|node| gpus.change(site, node, Span::ZERO, |_, _| ()));
        gpus
    }

    /// Takes a node's latest readings. `counted` is how much of the period has been counted so far.
    pub fn read(&mut self, state: &State, node: NodeId, counted: Span) {
        let overhead = overhead_per_gpu(state, node);
        self.change(state.site(), node, counted, |gpu, entry| {
            let activity = Activity::read(state, gpu, overhead);
            *entry = (activity, (activity.usage.kernel > 0.5).then(|| clock_bin(state, gpu)).flatten());
        });
    }

    /// Forgets the readings that are stale after `now`, and returns their nodes.
    pub fn expire(&mut self, site: &Site, now: Time, counted: Span) -> Vec<NodeId> {
        let is_stale =
            |node: &NodeId| self.by_node.get(node.index()).is_some_and(|activity| activity.until <= now);
        let nodes: Vec<_> = site.node_ids().filter(is_stale).collect();
        for &node in &nodes {
            self.change(site, node, counted, |_, entry| {
                if entry.0.until <= now {
                    *entry = (Activity::unmeasured(), None);
                }
            });
        }
        nodes
    }

    fn change(
        &mut self,
        site: &Site,
        node: NodeId,
        counted: Span,
        change: impl Fn(GpuId, &mut (Activity, Option<ClockBin>)),
    ) {
        let seconds = (counted - std::mem::replace(&mut self.counted_to[node.index()], counted)).as_seconds();
        let mut sum = Activity::default();
        for &gpu in &site[node].gpus {
            let entry = &mut self.by_gpu[gpu.index()];
            if let Some(bin) = entry.1.filter(|_| seconds > 0.0) {
                *self.clocks.entry(bin).or_default() += seconds;
            }
            change(gpu, entry);
            sum += entry.0;
        }
        self.by_node.set(node.index(), sum);
    }

    pub fn of_site(&mut self) -> Activity {
        self.by_node.total()
    }

    /// The sum of some of a node's GPUs, which are distinct.
    #[inline]
    pub fn on_node(&self, site: &Site, node: NodeId, gpus: impl Iterator<Item = GpuId> + Clone) -> Activity {
        if gpus.clone().count() == site[node].gpus.len() {
            return self.by_node.get(node.index()).copied().unwrap_or_default();
        }
        let mut sum = Activity::default();
        gpus.for_each(|gpu| sum += self.by_gpu[gpu.index()].0);
        sum
    }

    /// The GPU-seconds of busy GPUs in each bin.
    pub fn clocks(&mut self, site: &Site, counted: Span) -> BTreeMap<ClockBin, f64> {
        site.node_ids().for_each(|node| self.change(site, node, counted, |_, _| ()));
        self.clocks.drain().collect()
    }
}

fn clock_bin(state: &State, gpu: GpuId) -> Option<ClockBin> {
    let read = |signal: Signal| state.value(signal.of(gpu));
    let (temp, clock) = read(Signal::Temp).zip(read(Signal::Clock))?;
    let is_throttled = read(Signal::ThermalThrottle).is_some_and(|share| share >= 0.5);
    let nearest = |value: f64| (value + 0.5) as i32;
    Some((is_throttled, nearest(temp), nearest(clock / CLOCK_STEP) * CLOCK_STEP as i32))
}

/// Each GPU's share of its node's overhead, from the node's meter. Without that meter, it is the lower of the
/// figures from the rack's meter and the site file.
fn overhead_per_gpu(state: &State, id: NodeId) -> Option<f64> {
    let (site, node) = (state.site(), &state.site()[id]);
    let beside_gpus = |entity: Entity, gpus: &mut dyn Iterator<Item = GpuId>, other_load: f64| {
        let watts = state.value(Signal::Power.of(entity))? - state.value(Signal::GpuPower.of(entity))?;
        Some((watts - other_load).max(0.0) / gpus.count() as f64)
    };
    let declared = node.overhead.map(|most| most.0 / node.gpus.len() as f64);
    beside_gpus(id.into(), &mut node.gpus.iter().copied(), 0.0).or_else(|| {
        let other_load = site[node.rack].other_load.map_or(0.0, |most| most.0);
        let by_rack = beside_gpus(node.rack.into(), &mut site.gpus_in(node.rack), other_load);
        by_rack.into_iter().chain(declared).reduce(f64::min)
    })
}
