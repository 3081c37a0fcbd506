//! The indices of a period: PSCI, PUE, MFU, the GPU funnel and effective training time.
//!
//! Their field names are public JSON: add, but never rename. `None` is "not measured", never a typical value.

mod allocation;
mod alpha;
mod charts;
mod efficiency;
mod energy;
mod ett;
mod fragmentation;
mod funnel;
mod gpus;
mod jobs;
mod meter;
mod phases_estimated;
mod phases_reported;
mod schedule;
mod sum_tree;
#[cfg(test)]
mod tests;
mod timeline;
mod usage;
mod waste;

use schemars::JsonSchema;
use serde::Serialize;

pub use self::alpha::{Alpha, UDC_ALONE};
pub use self::charts::{Charts, Heat, Steps};
pub use self::efficiency::{Mfu, MfuLosses, Psci};
pub use self::ett::{CheckpointAdvice, Ett, JobEtt, Source, TrainingTime};
pub use self::funnel::{FullNode, Funnel, Group, Secondary};
pub use self::jobs::JobTotals;
pub(crate) use self::meter::Meter;
pub use self::timeline::Series;
pub use self::waste::{Waste, WasteRow};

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

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
