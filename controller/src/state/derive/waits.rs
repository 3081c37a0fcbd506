//! Attributes the waiting time of synchronous jobs to the node or the rack that causes it.

use unstrand_model::entity::{Entity, GpuId, JobId, NodeId, RackId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use crate::lists::{Marks, grown_to};
use crate::state::State;

/// Waiting time as an equivalent number of GPUs, and the watts of cap that it leaves unused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Wait {
    gpus: f64,
    watts: f64,
    lacks_watts: bool,
}

impl Wait {
    fn add(&mut self, share: f64, cap: Option<f64>) {
        self.gpus += share;
        self.watts += share * cap.unwrap_or(0.0);
        self.lacks_watts |= cap.is_none();
    }

    fn merge(&mut self, other: Self) {
        (self.gpus, self.watts) = (self.gpus + other.gpus, self.watts + other.watts);
        self.lacks_watts |= other.lacks_watts;
    }

    fn watts(self) -> Option<f64> {
        (!self.lacks_watts).then_some(self.watts)
    }
}

/// A GPU that takes part in its job.
struct Rank {
    gpu: GpuId,
    util: f64,
    sm_active: Option<f64>,
    clock: Option<f64>,
    /// The cap that goes unused while the GPU waits. Thermally throttled time is excluded, since
    /// `throttled_power` already counts it.
    cap: Option<f64>,
}

/// The waiting of one job.
#[derive(Debug, Default)]
struct Charges {
    straggler: Option<(NodeId, Wait)>,
    /// Each with the traffic of the GPUs that wait.
    paths: Vec<(RackId, Wait, f64)>,
}

#[derive(Debug, Default)]
pub(super) struct Waits {
    /// By the job's slot.
    charges: Vec<Charges>,
    /// What was last published, by node and by rack, and whether jobs were known then.
    on_node: Vec<Wait>,
    on_path: Vec<(Wait, f64)>,
    had_jobs: Option<bool>,
}

impl Waits {
    /// Charges the `changed` jobs again. The roll-ups of `nodes` have changed too.
    pub fn update(&mut self, state: &mut State, nodes: &Marks, changed: &[JobId]) {
        for &slot in changed {
            let gpus = state.jobs.get(slot).filter(|job| job.synchronous).map_or(&[][..], |job| &job.gpus);
            let ranks: Vec<_> = gpus.iter().filter_map(|&gpu| Rank::read(state, gpu)).collect();
            *grown_to(&mut self.charges, slot.index()) =
                Charges { straggler: charge_straggler(state, &ranks), paths: charge_path(state, &ranks) };
        }
        let mut on_node = vec![Wait::default(); state.site.nodes.len()];
        let mut on_path = vec![(Wait::default(), 0.0); state.site.racks.len()];
        for charges in state.jobs.iter().filter_map(|(slot, _)| self.charges.get(slot.index())) {
            charges.straggler.into_iter().for_each(|(node, wait)| on_node[node.index()].merge(wait));
            for &(rack, wait, traffic) in &charges.paths {
                on_path[rack.index()].0.merge(wait);
                on_path[rack.index()].1 += traffic;
            }
        }
        let (site, has_jobs) = (state.site.clone(), Some(state.jobs.has_source()));
        let is_all_new = std::mem::replace(&mut self.had_jobs, has_jobs) != has_jobs;
        for (index, &wait) in on_node.iter().enumerate() {
            if is_all_new || nodes.has(index) || wait != self.on_node[index] {
                publish_node(state, &site, NodeId::new(index), wait);
            }
        }
        for (index, (rack, &path)) in site.racks.iter().zip(&on_path).enumerate() {
            if is_all_new
                || path != self.on_path[index]
                || rack.nodes.iter().any(|node| nodes.has(node.index()))
            {
                publish_rack(state, &site, RackId::new(index), path);
            }
        }
        (self.on_node, self.on_path) = (on_node, on_path);
    }
}

fn publish_node(state: &mut State, site: &Site, id: NodeId, wait: Wait) {
    let lacks_readings = |&gpu: &GpuId| {
        state.is_silent(Signal::SmActive.of(gpu)) && state.value(Signal::Clock.of(gpu)).is_none()
    };
    let until = watched_until(state, id.into()).filter(|_| !site[id].gpus.iter().all(lacks_readings));
    let values = [(Signal::StragglerGpus, Some(wait.gpus)), (Signal::StragglerPower, wait.watts())];
    publish(state, id.into(), until, values);
}

fn publish_rack(state: &mut State, site: &Site, id: RackId, (wait, busy): (Wait, f64)) {
    let is_watched = site[id].nodes.iter().any(|&node| state.value(Signal::FabricUtil.of(node)).is_some())
        && site.gpus_in(id).any(|gpu| state.value(Signal::SmActive.of(gpu)).is_some());
    let until = watched_until(state, id.into()).filter(|_| is_watched);
    let values = [
        (Signal::FabricWaitGpus, Some(wait.gpus)),
        (Signal::FabricWaitPower, wait.watts()),
        (Signal::FabricBusyGpus, Some(busy)),
    ];
    publish(state, id.into(), until, values);
}

impl Rank {
    fn read(state: &State, gpu: GpuId) -> Option<Self> {
        let read = |signal: Signal| state.value(signal.of(gpu));
        Some(Self {
            gpu,
            util: read(Signal::Util).filter(|&util| util >= state.thresholds.idle_util)?,
            sm_active: read(Signal::SmActive),
            clock: read(Signal::Clock).filter(|&clock| clock > 0.0),
            cap: state.worst_cap(gpu).map(|cap| cap.0 * (1.0 - read(Signal::ThermalThrottle).unwrap_or(0.0))),
        })
    }
}

/// Attributes the ranks' waiting to the node of the GPU that computes longest, since that GPU sets the pace.
/// `util` also counts kernels that only wait, so without `sm_active` each GPU's computing time is estimated
/// from its clock.
fn charge_straggler(state: &State, ranks: &[Rank]) -> Option<(NodeId, Wait)> {
    let is_profiled = ranks.iter().all(|rank| rank.sm_active.is_some());
    let slowest_clock = ranks.iter().filter_map(|rank| rank.clock).fold(f64::INFINITY, f64::min);
    let computing = |rank: &Rank| {
        let by_clock = || rank.util * rank.clock.map_or(1.0, |clock| slowest_clock / clock);
        rank.sm_active.filter(|_| is_profiled).unwrap_or_else(by_clock)
    };
    let (longest, slowest) =
        ranks.iter().map(|rank| (computing(rank), rank)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut wait = Wait::default();
    for rank in ranks {
        let share = longest - computing(rank);
        if share > state.thresholds.in_step {
            wait.add(share, rank.cap);
        }
    }
    Some((state.site[slowest.gpu].node, wait))
}

/// If even the slowest GPU runs a kernel without computing, the job is waiting for the fabric. That wait is
/// attributed to the rack with the highest latency, or to each GPU's own rack if latency is unknown.
fn charge_path(state: &State, ranks: &[Rank]) -> Vec<(RackId, Wait, f64)> {
    let node = |rank: &Rank| state.site[rank.gpu].node;
    let waits = ranks.iter().filter_map(|rank| Some(rank.util - rank.sm_active?));
    let Some(share) =
        waits.reduce(f64::min).filter(|_| ranks.iter().any(|rank| node(rank) != node(&ranks[0])))
    else {
        return Vec::new();
    };
    let latencies: Option<Vec<(f64, RackId)>> = (ranks.iter())
        .map(|rank| Some((state.value(Signal::FabricLatency.of(node(rank)))?, state.site.rack_of(rank.gpu))))
        .collect();
    let slowest = latencies.and_then(|all| all.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)));
    let mut paths: Vec<(RackId, Wait, f64)> = Vec::new();
    for rank in ranks {
        let Some(traffic) = state.value(Signal::FabricUtil.of(node(rank))) else { continue };
        let rack = slowest.map_or(state.site.rack_of(rank.gpu), |(_, rack)| rack);
        let (_, mut wait, busy) = paths.pop_if(|last| last.0 == rack).unwrap_or((rack, Wait::default(), 0.0));
        wait.add(share.max(0.0), rank.cap);
        paths.push((rack, wait, busy + traffic));
    }
    paths
}

/// When the entity's wait signals expire. A wait of zero is meaningful only while both job data and the
/// entity's GPU readings are available.
fn watched_until(state: &State, entity: Entity) -> Option<Time> {
    match state.reading(Signal::GpuUtil.of(entity)) {
        Reading::Good { until, .. } if state.jobs.has_source() => Some(until),
        _ => None,
    }
}

fn publish<const N: usize>(
    state: &mut State,
    entity: Entity,
    until: Option<Time>,
    values: [(Signal, Option<f64>); N],
) {
    for (signal, value) in values {
        state.set_derived(signal.of(entity), until.and(value), until.unwrap_or(state.now));
    }
}
