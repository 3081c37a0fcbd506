//! The indices of a period: PSCI, PUE, MFU, the GPU funnel and effective training time.
//!
//! Their field names are public JSON: add, but never rename. `None` is "not measured", never a typical value.

mod alpha;
mod charts;
mod efficiency;
mod energy;
mod ett;
mod fragmentation;
mod funnel;
mod jobs;
mod phases_estimated;
mod phases_reported;
mod pools;
#[cfg(test)]
mod tests;
mod timeline;
mod usage;
mod waste;

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::Entity;
use unstrand_model::message::Inputs;
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;

pub use self::alpha::{Alpha, UDC_ALONE};
pub use self::charts::{Charts, Heat, Steps};
use self::efficiency::Power;
pub use self::efficiency::{Mfu, MfuLosses, Psci};
use self::energy::Energy;
pub use self::ett::{CheckpointAdvice, Ett, JobEtt, Source, TrainingTime};
pub use self::funnel::{FullNode, Funnel, Group, Secondary};
use self::jobs::JobAccounts;
pub use self::jobs::JobTotals;
pub use self::timeline::Series;
use self::usage::Usage;
pub use self::waste::{Waste, WasteRow};
use crate::state::State;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Indices {
    pub pue: Option<f64>,
    pub psci: Psci,
    pub mfu: Mfu,
    pub funnel: Funnel,
    pub ett: Ett,
    pub jobs: Option<JobTotals>,
    pub waste: Waste,
    pub not_measured: Vec<NotMeasured>,
    #[serde(skip)]
    pub charts: Charts,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NotMeasured {
    pub figure: &'static str,
    pub needs: String,
}

/// Collects why figures are missing.
#[derive(Default)]
pub(crate) struct Gaps(pub Vec<NotMeasured>);

impl Gaps {
    pub fn note<T>(&mut self, figure: &'static str, result: Result<T, impl Into<String>>) -> Option<T> {
        result.map_err(|needs| self.0.push(NotMeasured { figure, needs: needs.into() })).ok()
    }
}

/// Accumulates the indices from the state over time.
#[derive(Default)]
pub(crate) struct Meter {
    energy: Energy,
    /// Over every GPU of the site.
    gpus: Usage,
    power: Power,
    jobs: JobAccounts,
    charts: charts::Recorder,
}

impl Meter {
    /// Accounts for the time from the state's own time until `end`, or until its readings go stale.
    pub fn advance(&mut self, state: &State, end: Time) {
        let seconds = (end - state.now()).as_seconds();
        if seconds <= 0.0 {
            return;
        }
        let mut usages: Vec<_> = state.site().gpu_ids().map(|gpu| Usage::of(state, gpu, end)).collect();
        let all = usages.iter().copied().sum();
        self.gpus += all;
        let power = Power::of(state, &mut usages);
        self.power += power;
        self.jobs.advance(state, &usages, seconds);
        self.charts.advance(state, end, &usages, all, power);
    }

    /// Records the inputs that the state has just ingested.
    pub fn observe(&mut self, state: &State, inputs: &Inputs) {
        let readings = [Signal::Power, Signal::ItPower].map(|signal| state.reading(signal.of(Entity::Site)));
        self.energy.advance(state.now(), readings);
        self.jobs.observe(state, inputs);
    }

    pub fn finish(mut self, state: &State, peak_it_power: Option<f64>) -> Indices {
        let (site, mut gaps) = (state.site(), Gaps::default());
        self.jobs.close_all();
        let pue = gaps.note("PUE", self.energy.pue().ok_or("site.power and site.it_power"));
        let psci = Psci::of(site, peak_it_power, self.power, self.gpus, &mut gaps);
        let mfu = Mfu::of(self.gpus, self.jobs.allocated(), &mut gaps);
        let ett = Ett::of(&self.jobs, &mut gaps);
        let funnel = Funnel::of(site, self.gpus, &self.jobs, &ett, &mut gaps);
        let charts = self.charts.finish(site, self.jobs.featured());
        let waste = Waste::of(&self.jobs, &site.prices);
        Indices { pue, psci, mfu, funnel, ett, jobs: self.jobs.totals(), waste, not_measured: gaps.0, charts }
    }
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
