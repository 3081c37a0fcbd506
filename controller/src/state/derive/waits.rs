//! What synchronous jobs wait for, laid at the door of the node or the rack that they wait on.

use unstrand_model::entity::{Entity, GpuId, RackId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;

use crate::state::State;

/// GPUs' worth of time, and their caps.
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
    /// The watts that its waiting leaves unused. A throttled GPU's are in `throttled_power` already.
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
        let is_blind = |&gpu: &GpuId| {
            state.is_silent(Signal::SmActive.of(gpu)) && state.value(Signal::Clock.of(gpu)).is_none()
        };
        let until = watched_until(state, id.into()).filter(|_| !site[id].gpus.iter().all(is_blind));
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

/// The GPU that computes longest sets the pace. Without `sm_active`, each is taken to compute for as long
/// as its clock needs, since a kernel that only waits counts in `util` too.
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

/// While even the slowest GPU runs a kernel without computing, the job waits for the fabric. That goes to
/// the rack with the highest latency, or where latency is not known, to each GPU's own.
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

/// "Nobody waits" is a value only while jobs and the entity's GPUs are both in sight.
fn watched_until(state: &State, entity: Entity) -> Option<Time> {
    match state.reading(Signal::GpuUtil.of(entity)) {
        Reading::Good { until, .. } if state.jobs.is_fed() => Some(until),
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
