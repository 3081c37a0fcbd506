//! How much of each GPU is free, as far as jobs and readings tell.

use unstrand_model::entity::GpuId;
use unstrand_model::message::JobState;
use unstrand_model::signal::Signal;

use super::request::{Share, WHOLE, share_of};
use crate::state::{IDLE_UTIL, State};

/// The free share of each GPU, or `None` where neither the jobs nor the readings show it.
pub(super) fn free_shares(state: &State) -> Vec<Option<Share>> {
    let site = state.site();
    let running = || state.jobs().iter().map(|(_, job)| job).filter(|job| job.state == JobState::Running);
    let mut left = vec![WHOLE; site.gpus.len()];
    for job in running() {
        let share = share_of(job.gpu_share).max(1);
        job.gpus.iter().for_each(|gpu| left[gpu.index()] = left[gpu.index()].saturating_sub(share));
    }
    // If a scheduler reports only how many GPUs a job has, assume the busiest GPUs that have room for the
    // job.
    for job in running() {
        let share = share_of(job.gpu_share).max(1);
        for &(node, count) in &job.unnamed_gpus {
            let mut gpus = site[node].gpus.clone();
            gpus.sort_by_cached_key(|&gpu| {
                let busy = activity(state, gpu).map(share_of);
                (left[gpu.index()] < share, std::cmp::Reverse(busy), left[gpu.index()])
            });
            for gpu in gpus.into_iter().take(count as usize) {
                left[gpu.index()] = left[gpu.index()].saturating_sub(share);
            }
        }
    }

    let knows_every_holder =
        state.jobs().has_source() && running().all(|job| job.is_located() || job.gpus_requested == 0);
    let free = |gpu: GpuId| match activity(state, gpu) {
        _ if left[gpu.index()] < WHOLE => Some(left[gpu.index()]),
        Some(activity) => Some(if activity < IDLE_UTIL { WHOLE } else { 0 }),
        None => knows_every_holder.then_some(WHOLE),
    };
    site.gpu_ids().map(free).collect()
}

fn activity(state: &State, gpu: GpuId) -> Option<f64> {
    let readings = [Signal::Util, Signal::SmActive].map(|signal| state.value(signal.of(gpu)));
    readings.into_iter().flatten().reduce(f64::max)
}
