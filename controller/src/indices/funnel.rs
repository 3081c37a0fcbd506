//! The GPU efficiency funnel: what is left of the GPUs after fragmentation, duty cycle and throughput.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::site::Site;

use super::alpha::Alpha;
use super::ett::Ett;
use super::jobs::{Account, GpuTimeSplit, JobAccounts};
use super::usage::Usage;
use super::{Gaps, ratio};
use crate::state::MIN_COVERAGE;

/// The job size classes: the largest GPU request of each class, and its name.
const SIZES: [(f64, &str); 7] = [
    (1.0, "up to 1"),
    (4.0, "2 to 4"),
    (8.0, "5 to 8"),
    (32.0, "9 to 32"),
    (128.0, "33 to 128"),
    (512.0, "129 to 512"),
    (f64::INFINITY, "over 512"),
];
const NEEDS_JOBS: &str =
    "jobs, from a `sacct` or `jobs` source or from /api/v1/jobs, and nodes in the site file";

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Funnel {
    pub gpus: usize,
    /// With the next three, a share of all GPUs. The four add up to 1.
    pub allocated: Option<f64>,
    /// Busy with work that the scheduler does not know.
    pub unscheduled: Option<f64>,
    pub ftr: Option<f64>,
    pub unasked: Option<f64>,
    pub udc: Option<f64>,
    pub udc_upper_bound: bool,
    pub etr: Option<f64>,
    pub etr_upper_bound: bool,
    /// Whether the time that it is taken over includes waiting.
    pub etr_lower_bound: bool,
    pub effective_gpus: Option<f64>,
    pub by_size: Vec<Group>,
    pub by_tenant: Vec<Group>,
    pub alpha: Option<Alpha>,
    pub full_node: Option<FullNode>,
    pub secondary: Secondary,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Group {
    pub name: String,
    pub jobs: usize,
    pub gpu_hours: f64,
    /// The share of all GPUs that was free but of no use to these jobs.
    pub ftr: Option<f64>,
    pub udc: Option<f64>,
    pub etr: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct FullNode {
    pub whole_etr: f64,
    pub shared_etr: f64,
    /// How much higher the first is.
    pub premium: f64,
    /// Shares of all GPUs: what giving every job whole nodes would win, and what it would leave idle.
    pub gain: f64,
    pub ftr_rise: f64,
    pub pays: bool,
}

/// Shares of allocated GPU time. They lie within the losses of UDC and ETR.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Secondary {
    pub io_starvation: Option<f64>,
    pub thermal_throttling: Option<f64>,
    pub redone_work: Option<f64>,
}

/// Whether the running jobs' nodes were known for long enough to judge fragmentation.
fn is_located(gpu_time: &GpuTimeSplit) -> bool {
    gpu_time.located >= MIN_COVERAGE * gpu_time.all
}

impl Funnel {
    pub(super) fn of(
        site: &Site,
        all: Usage,
        job_accounts: &JobAccounts,
        ett: &Ett,
        gaps: &mut Gaps,
    ) -> Self {
        let (gpu_time, gpus) = (job_accounts.gpu_time, site.gpus.len());
        let held = job_accounts.allocated().filter(|_| gpu_time.all > 0.0);
        let allocated = ratio(gpu_time.allocated, gpu_time.all).map(|share| share.min(1.0));
        let unscheduled =
            allocated.map(|allocated| (gpu_time.unscheduled / gpu_time.all).min(1.0 - allocated));
        let taken = allocated.zip(unscheduled).map(|(allocated, unscheduled)| allocated + unscheduled);
        let ftr = taken.ok_or(NEEDS_JOBS).and_then(|taken| {
            let ftr = ratio(gpu_time.fragmented, gpu_time.located).filter(|_| is_located(&gpu_time));
            Ok(ftr.ok_or("each running job's nodes")?.min(1.0 - taken))
        });
        let ftr = gaps.note("FTR", ftr);
        let udc = gaps.note("UDC", held.ok_or(NEEDS_JOBS.into()).and_then(Usage::duty_cycle));
        let working = held.unwrap_or(all);
        let etr = gaps.note("ETR", working.throughput_ratio());
        let needs = "UDC while three different numbers of tenants ran jobs";
        let alpha = gaps.note("alpha", Alpha::fit(&job_accounts.by_tenant_count).ok_or(needs));
        let needs = "FTR, and the ETR of jobs on whole nodes and of jobs on part of one";
        let full_node =
            gaps.note("full-node premium", ftr.and_then(|ftr| FullNode::of(job_accounts, ftr)).ok_or(needs));

        // A job's progress report may cover time before the period, so the ratio is capped at 1.
        let of_allocated =
            |share: f64| Some(share * ratio(ett.fleet.as_ref()?.gpu_hours * 3600.0, held?.total)?.min(1.0));
        let shares = ett.fleet.as_ref().map(|fleet| fleet.shares);
        let size_of = |job: &Account| SIZES.iter().position(|size| job.request <= size.0);
        let mut by_tenant = groups(job_accounts, gpus, |job| job.tenant.clone(), |tenant| tenant);
        by_tenant.sort_by(|a, b| b.gpu_hours.total_cmp(&a.gpu_hours));
        Self {
            gpus,
            allocated,
            unscheduled,
            ftr,
            unasked: taken.zip(ftr).map(|(taken, ftr)| 1.0 - taken - ftr),
            udc,
            udc_upper_bound: udc.is_some() && !working.is_profiled(),
            etr,
            etr_upper_bound: etr.is_some() && !working.covers(working.clocked),
            etr_lower_bound: etr.is_some() && !working.is_profiled(),
            effective_gpus: allocated
                .zip(udc.zip(etr))
                .map(|(share, (udc, etr))| gpus as f64 * share * udc * etr),
            by_size: groups(job_accounts, gpus, size_of, |size| SIZES[size].1.into()),
            by_tenant,
            alpha,
            full_node,
            secondary: Secondary {
                io_starvation: shares.and_then(|shares| of_allocated(shares.data_loading)),
                thermal_throttling: udc
                    .filter(|_| working.covers(working.explained))
                    .map(|_| working.heat / working.measured),
                redone_work: shares.and_then(|shares| of_allocated(shares.redone)),
            },
        }
    }
}

fn groups<K: Ord>(
    job_accounts: &JobAccounts,
    gpus: usize,
    key: impl Fn(&Account) -> Option<K>,
    name: impl Fn(K) -> String,
) -> Vec<Group> {
    let mut members: BTreeMap<K, Vec<&Account>> = BTreeMap::new();
    for job in job_accounts.accounts.values().filter(|job| job.request > 0.0) {
        key(job).into_iter().for_each(|key| members.entry(key).or_default().push(job));
    }
    let is_located = is_located(&job_accounts.gpu_time);
    let group = |(key, jobs): (K, Vec<&Account>)| {
        let usage: Usage = jobs.iter().map(|job| job.usage).sum();
        let (unusable, demand) = jobs
            .iter()
            .fold((0.0, 0.0), |sum, job| (sum.0 + job.demand.unusable, sum.1 + job.demand.seconds));
        Group {
            name: name(key),
            jobs: jobs.len(),
            gpu_hours: usage.total / 3600.0,
            ftr: ratio(unusable, demand * gpus as f64).filter(|_| is_located),
            udc: usage.duty_cycle().ok(),
            etr: usage.throughput_ratio().ok(),
        }
    };
    members.into_iter().map(group).collect()
}

impl FullNode {
    fn of(job_accounts: &JobAccounts, ftr: f64) -> Option<Self> {
        let usage = |is_whole| -> Usage {
            job_accounts
                .accounts
                .values()
                .filter(|job| job.is_whole == Some(is_whole))
                .map(|job| job.usage)
                .sum()
        };
        let (whole_etr, shared_etr) =
            (usage(true).throughput_ratio().ok()?, usage(false).throughput_ratio().ok()?);
        let premium = ratio(whole_etr, shared_etr)? - 1.0;
        let gain = premium * usage(false).total / job_accounts.gpu_time.all;
        let ftr_rise = (job_accounts.gpu_time.padding / job_accounts.gpu_time.located - ftr).max(0.0);
        Some(Self { whole_etr, shared_etr, premium, gain, ftr_rise, pays: gain > ftr_rise })
    }
}
