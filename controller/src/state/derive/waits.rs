//! Attributes the waiting time of synchronous jobs to the node or the rack that causes it.

use unstrand_model::entity::{Entity, GpuId, RackId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;

use crate::state::State;

/// Waiting time as an equivalent number of GPUs, and the watts of cap that it leaves unused.
#[derive(Clone, Copy, Default)]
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

pub(super) fn update(state: &mut State) {
    let site = state.site.clone();
    let mut on_node = vec![Wait::default(); site.nodes.len()];
    let mut on_path = vec![(Wait::default(), 0.0); site.racks.len()];
    for (_, job) in state.jobs.iter().filter(|(_, job)| job.synchronous) {
        let ranks: Vec<_> = job.gpus.iter().filter_map(|&gpu| Rank::read(state, gpu)).collect();
        charge_straggler(state, &ranks, &mut on_node);
        charge_path(state, &ranks, &mut on_path);
    }

    for (id, wait) in site.node_ids().zip(on_node) {
        let lacks_readings = |&gpu: &GpuId| {
            state.is_silent(Signal::SmActive.of(gpu)) && state.value(Signal::Clock.of(gpu)).is_none()
        };
        let until = watched_until(state, id.into()).filter(|_| !site[id].gpus.iter().all(lacks_readings));
        let values = [(Signal::StragglerGpus, Some(wait.gpus)), (Signal::StragglerPower, wait.watts())];
        publish(state, id.into(), until, values);
    }
    for (id, (wait, busy)) in site.rack_ids().zip(on_path) {
        let is_watched =
            site[id].nodes.iter().any(|&node| state.value(Signal::FabricUtil.of(node)).is_some())
                && site.gpus_in(id).any(|gpu| state.value(Signal::SmActive.of(gpu)).is_some());
        let until = watched_until(state, id.into()).filter(|_| is_watched);
        let values = [
            (Signal::FabricWaitGpus, Some(wait.gpus)),
            (Signal::FabricWaitPower, wait.watts()),
            (Signal::FabricBusyGpus, Some(busy)),
        ];
        publish(state, id.into(), until, values);
    }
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
fn charge_straggler(state: &State, ranks: &[Rank], on_node: &mut [Wait]) {
    let is_profiled = ranks.iter().all(|rank| rank.sm_active.is_some());
    let slowest_clock = ranks.iter().filter_map(|rank| rank.clock).fold(f64::INFINITY, f64::min);
    let computing = |rank: &Rank| {
        let by_clock = || rank.util * rank.clock.map_or(1.0, |clock| slowest_clock / clock);
        rank.sm_active.filter(|_| is_profiled).unwrap_or_else(by_clock)
    };
    let Some(slowest) = ranks.iter().max_by(|a, b| computing(a).total_cmp(&computing(b))) else { return };
    for rank in ranks {
        let share = computing(slowest) - computing(rank);
        if share > state.thresholds.in_step {
            on_node[state.site[slowest.gpu].node.index()].add(share, rank.cap);
        }
    }
}

/// If even the slowest GPU runs a kernel without computing, the job is waiting for the fabric. That wait is
/// attributed to the rack with the highest latency, or to each GPU's own rack if latency is unknown.
fn charge_path(state: &State, ranks: &[Rank], on_path: &mut [(Wait, f64)]) {
    let node = |rank: &Rank| state.site[rank.gpu].node;
    let waits = ranks.iter().filter_map(|rank| Some(rank.util - rank.sm_active?));
    let Some(share) =
        waits.reduce(f64::min).filter(|_| ranks.iter().any(|rank| node(rank) != node(&ranks[0])))
    else {
        return;
    };
    let latencies: Option<Vec<(f64, RackId)>> = (ranks.iter())
        .map(|rank| Some((state.value(Signal::FabricLatency.of(node(rank)))?, state.site.rack_of(rank.gpu))))
        .collect();
    let slowest = latencies.and_then(|all| all.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)));
    for rank in ranks {
        let Some(traffic) = state.value(Signal::FabricUtil.of(node(rank))) else { continue };
        let rack = slowest.map_or(state.site.rack_of(rank.gpu), |(_, rack)| rack);
        let (wait, busy) = &mut on_path[rack.index()];
        wait.add(share.max(0.0), rank.cap);
        *busy += traffic;
    }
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
