//! What it costs to let GPUs get warmer. No cooling meter shows this, so it goes by the site's stated constants.

use unstrand_model::entity::{GpuId, LoopId};
use unstrand_model::message::JobState;
use unstrand_model::signal::Signal;
use unstrand_model::time::Span;

use super::{IDLE_UTIL, State};

const LONG_WAIT: Span = Span::minutes(15);
/// Where no job waits, a slower GPU only draws its working power for longer. That is about half of what the hall draws for it.
const WITHOUT_BACKLOG: f64 = 0.5;

impl State {
    /// Whether a GPU works or a job holds it, if that is known.
    pub(crate) fn is_busy(&self, gpu: GpuId) -> Option<bool> {
        Some(self.jobs().on_gpu(gpu).is_some() || self.value(Signal::Util.of(gpu))? >= IDLE_UTIL)
    }

    /// The watts that a kelvin costs a GPU at work. Under a cap, leakage costs speed instead of power.
    pub(crate) fn leakage_at_work(&self, gpu: GpuId) -> Option<f64> {
        let (cap, highest, stated) = (self.worst_cap(gpu)?, self.highest_cap(gpu)?, &self.thresholds);
        let at_cap =
            stated.leakage_at_cap * if self.cooling_meter.has_backlog { 1.0 } else { WITHOUT_BACKLOG };
        Some(stated.leakage * highest.0 * if cap < highest * 0.9 { at_cap } else { 1.0 })
    }

    /// Whether any job has waited long for GPUs, so that lost speed is lost work.
    pub(super) fn has_backlog(&self) -> bool {
        let waiting = self.jobs().iter().filter(|(_, job)| job.state == JobState::Waiting);
        waiting.filter_map(|(_, job)| job.submitted).any(|submitted| self.now - submitted >= LONG_WAIT)
    }

    /// The watts that a kelvin on a loop's supply costs the GPUs that are now at work on it.
    pub(crate) fn leakage_per_kelvin(&self, id: LoopId) -> f64 {
        let busy = self.site.gpus_cooled_by(id).filter(|&gpu| self.is_busy(gpu) != Some(false));
        busy.filter_map(|gpu| self.leakage_at_work(gpu)).sum()
    }

    /// The watts that a loop's GPUs would leak beyond what they do, at another supply temperature and flow.
    pub(crate) fn leakage_at(&self, id: LoopId, warmer: f64, flows: Option<(f64, f64)>) -> f64 {
        let of_gpu = |gpu: GpuId| {
            let heat = self.rack_heat(self.site.rack_of(gpu));
            let by_flow = || {
                let (now, then) = flows?;
                Some((heat.kelvin_per_watt(then)? - heat.kelvin_per_watt(now)?) * self.steady_power(gpu)?)
            };
            self.is_busy(gpu)?.then_some(self.leakage_at_work(gpu)? * (warmer + by_flow().unwrap_or(0.0)))
        };
        self.site.gpus_cooled_by(id).filter_map(of_gpu).sum()
    }
}
