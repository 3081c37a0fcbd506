//! Adds up, for each interval, how the plant differs from what it would be without the controller's writes.

use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, GpuId, LoopId};
use unstrand_model::ledger::{CoolingSettings, LedgerEntry, TenantUse, interval_end};
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind::{self, Flow, PowerCap, SupplyTemp};
use unstrand_model::time::Time;
use unstrand_model::units::JOULES_PER_KWH;

use super::points::Points;
use crate::state::estimates::{SATURATED_UTIL, SpeedCurve};
use crate::state::{IDLE_UTIL, SAMPLE_EVERY, State};

const SECONDS_PER_HOUR: f64 = 3600.0;
/// A job that no cap holds back draws about this share of its bursts, on average.
const MEAN_OVER_BURSTS: f64 = 0.85;

#[derive(Default)]
pub(super) struct Ledger {
    sampled: Option<Time>,
    /// The entry of the unfinished interval. Its `undo` is a sum over time, which `close` turns into a mean.
    open: Option<LedgerEntry>,
}

impl Ledger {
    /// Takes a sample if one is due. Returns the entry of an interval that has ended.
    pub fn follow(&mut self, state: &State, points: &Points) -> Option<LedgerEntry> {
        let (now, end) = (state.now(), interval_end(state.now()));
        let since = now - *self.sampled.get_or_insert(now);
        let has_ended = self.open.as_ref().is_some_and(|open| open.end != end);
        let closed = has_ended.then(|| self.close(state)).flatten();
        if since >= SAMPLE_EVERY {
            self.sampled = Some(now);
            // After a stall, nothing is claimed for the time that was not seen.
            let seconds = since.min(SAMPLE_EVERY.max(state.site().tick) * 2).as_seconds();
            let new = || LedgerEntry {
                end,
                seconds: 0.0,
                cooling: None,
                undo: None,
                leakage_kwh: 0.0,
                tenants: BTreeMap::new(),
            };
            let entry = self.open.get_or_insert_with(new);
            entry.seconds += seconds;
            add_cooling(entry, state, points, seconds);
            add_gpus(entry, state, points, seconds);
        }
        closed
    }

    pub fn close(&mut self, state: &State) -> Option<LedgerEntry> {
        let entry = self.open.take()?;
        let mean = |sum: &CoolingSettings| {
            let mut mean = CoolingSettings::default();
            mean.add(sum, entry.seconds.recip());
            mean
        };
        let (cooling, undo) =
            (state.cooling_readings_until(entry.end).cloned(), entry.undo.as_ref().map(mean));
        Some(LedgerEntry { cooling, undo, ..entry })
    }
}

/// A value from before our first write, while our writes keep the point away from it.
fn former_value(points: &Points, kind: ActionKind, target: impl Into<Entity>) -> Option<f64> {
    Some(points[points.index_of((kind, target.into()))?].record.origin?.value)
}

/// What would have to be added to the present cooling settings to undo our writes, if there are any.
pub(super) fn undo_cooling(state: &State, points: &Points) -> Option<CoolingSettings> {
    let former = |kind, id: LoopId| former_value(points, kind, id);
    state.site().loop_ids().find(|&id| former(SupplyTemp, id).or(former(Flow, id)).is_some())?;
    let mut undo = CoolingSettings::default();
    if let Some((former, present)) = state.cooling_settings(former).zip(state.cooling_settings(|_, _| None)) {
        undo = former;
        undo.add(&present, -1.0);
    }
    Some(undo)
}

fn add_cooling(entry: &mut LedgerEntry, state: &State, points: &Points, seconds: f64) {
    let Some(undo) = undo_cooling(state, points) else { return };
    entry.undo.get_or_insert_default().add(&undo, seconds);
    for id in state.site().loop_ids() {
        let change = |kind| state.present(kind, id.into()).zip(former_value(points, kind, id));
        let (supplies, flows) = (change(SupplyTemp), change(Flow));
        if supplies.or(flows).is_some() {
            let warmer = supplies.map_or(0.0, |(present, former)| former - present);
            entry.leakage_kwh -= state.leakage_at(id, warmer, flows) * seconds / JOULES_PER_KWH;
        }
    }
}

fn add_gpus(entry: &mut LedgerEntry, state: &State, points: &Points, seconds: f64) {
    if points.is_empty() {
        return;
    }
    let mut by_tenant = BTreeMap::<&str, TenantUse>::new();
    for gpu in state.site().gpu_ids() {
        let Some(draw) = state.steady_power(gpu) else { continue };
        let job = state.jobs().on_gpu(gpu).and_then(|job| state.jobs().get(job));
        let (speed, watts) = (former_value(points, PowerCap, gpu))
            .and_then(|former| cap_effect(state, gpu, former, draw, job.is_some_and(|job| job.synchronous)))
            .unwrap_or_default();
        by_tenant.entry(job.and_then(|job| job.tenant.as_deref()).unwrap_or_default()).or_default().add(
            TenantUse {
                gpu_kwh: draw * seconds / JOULES_PER_KWH,
                gained_gpu_hours: speed.max(0.0) * seconds / SECONDS_PER_HOUR,
                lost_gpu_hours: (-speed).max(0.0) * seconds / SECONDS_PER_HOUR,
                added_kwh: watts * seconds / JOULES_PER_KWH,
            },
        );
    }
    for (tenant, used) in by_tenant {
        entry.tenants.entry(tenant.into()).or_default().add(used);
    }
}

/// The share of full speed, and the watts at the server's input, that a GPU has beyond what its former cap would give it.
fn cap_effect(state: &State, gpu: GpuId, former: f64, draw: f64, is_training: bool) -> Option<(f64, f64)> {
    let (cap, highest) = (state.enforced_cap(gpu)?, state.highest_cap(gpu)?.0);
    let util = state.value(Signal::Util.of(gpu)).filter(|&util| util >= IDLE_UTIL)?;
    // The part of a cap that a job does not reach gains it nothing.
    let used = if state.is_held_by_cap(gpu)? { cap } else { (draw / util / MEAN_OVER_BURSTS).min(cap) };
    if used < cap && used <= former {
        return None;
    }
    let curve = state.gpu_response(gpu).curve().unwrap_or(SpeedCurve::DEFAULT);
    let [speed, former_speed] = [used, former].map(|watts| curve.speed((watts / highest).min(1.0)).max(0.0));
    let (work, wants_more) = (util * speed, is_training || util >= SATURATED_UTIL);
    let former_work = if wants_more { util * former_speed } else { work.min(former_speed) };
    // Work that is done faster keeps the GPU busy for less of the time.
    let former_draw = draw * former / used * former_work / (util * former_speed).max(f64::MIN_POSITIVE);
    Some((work - former_work, (draw - former_draw) * state.site().node_of(gpu).per_gpu_watt))
}
