//! Tenants and jobs, ranked by the GPU time that they held and did not use.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::site::Prices;
use unstrand_model::units::JOULES_PER_KWH;

use super::jobs::{Account, JobAccounts};
use super::ratio;
use crate::state::MIN_COVERAGE;

/// In each list, those that wasted the most GPU-hours come first.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Waste {
    pub tenants: Vec<WasteRow>,
    pub jobs: Vec<WasteRow>,
}

/// Its figures are for the period, and not for a year.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct WasteRow {
    /// Of the tenant or the job.
    pub name: String,
    pub tenant: Option<String>,
    pub jobs: usize,
    pub gpu_hours: f64,
    /// Held without computing, and for training also spent on work that was redone. `None` where it is not measured.
    pub wasted_gpu_hours: Option<f64>,
    /// Whether more was wasted than that: `util` counts waiting in a kernel as work, or some jobs were not measured.
    pub lower_bound: bool,
    /// What those GPUs drew in that time, with their share of their nodes.
    pub wasted_kwh: Option<f64>,
    /// Two prices of the same waste, which do not add up.
    pub cost_as_gpu_hours: Option<f64>,
    pub cost_as_energy: Option<f64>,
}

impl Waste {
    pub(super) fn of(job_accounts: &JobAccounts, prices: &Prices) -> Self {
        let held = job_accounts
            .accounts
            .iter()
            .filter(|(_, account)| account.usage.total > 0.0 || account.training().is_some());
        let mut jobs: Vec<_> = held.map(|(id, account)| WasteRow::of_job(id, account)).collect();
        let mut tenants: BTreeMap<String, WasteRow> = BTreeMap::new();
        for job in &jobs {
            let Some(name) = &job.tenant else { continue };
            let first = || WasteRow { name: name.clone(), ..job.clone() };
            tenants.entry(name.clone()).and_modify(|tenant| tenant.add(job)).or_insert_with(first);
        }
        let mut tenants: Vec<_> = tenants.into_values().collect();
        for rows in [&mut jobs, &mut tenants] {
            for row in rows.iter_mut() {
                row.cost_as_gpu_hours =
                    row.wasted_gpu_hours.zip(prices.per_gpu_hour).map(|(hours, price)| hours * price);
                row.cost_as_energy = row.wasted_kwh.zip(prices.per_kwh).map(|(kwh, price)| kwh * price);
            }
            rows.sort_by(|a, b| {
                b.wasted_gpu_hours.unwrap_or(-1.0).total_cmp(&a.wasted_gpu_hours.unwrap_or(-1.0))
            });
        }
        Self { tenants, jobs }
    }
}

impl WasteRow {
    fn of_job(id: &str, account: &Account) -> Self {
        let (usage, training) = (account.usage, account.training());
        let not_computing = usage.duty_cycle().ok().map(|duty| (1.0 - duty) * usage.total);
        // A job that reports its phases knows of losses that its GPUs' counters do not show.
        let not_advancing = training.map(|(tally, _)| {
            let held = if usage.total > 0.0 { usage.total } else { tally.phases.total() };
            held * (1.0 - tally.phases.compute / tally.phases.total())
        });
        let wasted = not_computing.into_iter().chain(not_advancing).reduce(f64::max);
        // Time without computing is charged at the idle draw. Any further loss happened while computing, so
        // it is charged at the working draw.
        let joules = not_computing.zip(wasted).filter(|_| usage.powered >= MIN_COVERAGE * usage.total).map(
            |(resting, all)| {
                let working_watts =
                    ratio(usage.joules - usage.resting_joules, usage.computing).unwrap_or(0.0);
                usage.resting_joules * usage.total / usage.powered + (all - resting) * working_watts
            },
        );
        let is_exact =
            training.is_some_and(|(_, source)| source == super::Source::Reported) || usage.is_profiled();
        Self {
            name: id.into(),
            tenant: account.tenant.clone(),
            jobs: 1,
            gpu_hours: usage
                .total
                .max(training.filter(|_| usage.total == 0.0).map_or(0.0, |each| each.0.phases.total()))
                / 3600.0,
            wasted_gpu_hours: wasted.map(|seconds| seconds / 3600.0),
            lower_bound: wasted.is_some() && !is_exact,
            wasted_kwh: joules.map(|joules| joules / JOULES_PER_KWH),
            cost_as_gpu_hours: None,
            cost_as_energy: None,
        }
    }

    fn add(&mut self, job: &Self) {
        let sum = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        self.lower_bound |= job.lower_bound
            || self.wasted_gpu_hours.is_some() != job.wasted_gpu_hours.is_some()
            || self.wasted_kwh.is_some() != job.wasted_kwh.is_some();
        (self.jobs, self.gpu_hours) = (self.jobs + 1, self.gpu_hours + job.gpu_hours);
        self.wasted_gpu_hours = sum(self.wasted_gpu_hours, job.wasted_gpu_hours);
        self.wasted_kwh = sum(self.wasted_kwh, job.wasted_kwh);
    }
}
