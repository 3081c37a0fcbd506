//! PSCI and MFU: how much of the contracted power, and of the GPUs' peak FLOPS, became compute.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::site::Site;

use super::usage::Usage;
use super::{Gaps, ratio};
use crate::state::MIN_COVERAGE;

/// The stranded capacity index, and the three parts that add up to it.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Psci {
    pub total: Option<f64>,
    pub facility: Option<f64>,
    pub it: Option<f64>,
    pub workload: Option<f64>,
    /// Whether `workload` rests on `util` alone, which counts waiting as computing.
    pub workload_lower_bound: bool,
    pub peak_it_watts: Option<f64>,
    /// How far that peak passed the contracted power.
    pub excess_watts: Option<f64>,
}

/// The energy of computing GPUs with their share of node overhead, and the GPU time that it is known for.
#[derive(Clone, Copy, Default)]
pub(super) struct Power {
    pub joules: f64,
    pub gpu_seconds: f64,
}

impl AddAssign for Power {
    fn add_assign(&mut self, other: Self) {
        self.joules += other.joules;
        self.gpu_seconds += other.gpu_seconds;
    }
}

impl Power {
    pub fn over(self, seconds: f64) -> Self {
        Self { joules: self.joules * seconds, gpu_seconds: self.gpu_seconds * seconds }
    }

    /// The mean computing power of all the site's GPUs. A GPU without readings counts as the average.
    pub fn mean(self, site: &Site, all: Usage) -> Option<f64> {
        let per_gpu =
            ratio(self.joules, self.gpu_seconds).filter(|_| self.gpu_seconds >= MIN_COVERAGE * all.total);
        Some(per_gpu? * site.gpus.len() as f64)
    }
}

impl Psci {
    pub(super) fn of(site: &Site, peak: Option<f64>, power: Power, gpus: Usage, gaps: &mut Gaps) -> Self {
        let contracted = site.contracted_power.map(|power| power.0);
        let f = match (peak, contracted) {
            (Some(peak), Some(contracted)) => Ok((peak / contracted).min(1.0)),
            (Some(_), None) => Err("`contracted_power` in the site file"),
            (None, Some(_)) => Err("site.it_power"),
            (None, None) => Err("site.it_power, and `contracted_power` in the site file"),
        };
        let f = gaps.note("PSCI, facility part", f);
        let w = gpus.check_coverage().and_then(|()| {
            let computing =
                power.mean(site, gpus).ok_or("the GPUs' power, and their nodes' `overhead` or power")?;
            let share = peak.filter(|_| f.is_some()).and_then(|peak| ratio(computing, peak));
            Ok(share.ok_or("the facility part")?.min(1.0))
        });
        let fw = f.zip(gaps.note("PSCI, workload part", w));
        let h = gpus.throughput_ratio().and_then(|h| Ok(fw.map(|_| h).ok_or("the workload part")?));
        let fwh = fw.zip(gaps.note("PSCI, IT part and total", h));
        Self {
            total: fwh.map(|((f, w), h)| 1.0 - f * w * h),
            facility: f.map(|f| 1.0 - f),
            it: fwh.map(|((f, w), h)| f * w * (1.0 - h)),
            workload: fw.map(|(f, w)| f * (1.0 - w)),
            workload_lower_bound: fw.is_some() && !gpus.is_profiled(),
            peak_it_watts: peak,
            excess_watts: peak.zip(contracted).map(|(peak, contracted)| (peak - contracted).max(0.0)),
        }
    }
}

/// Achieved FLOPS over the peak of every GPU, all the time.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Mfu {
    pub value: Option<f64>,
    /// Whether the clock is not known, and so taken to be the top one.
    pub upper_bound: bool,
    pub losses: MfuLosses,
}

/// With the MFU they add up to 1. One that is not measured lies within `memory`; `stalls`, within `scheduling`.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct MfuLosses {
    pub scheduling: Option<f64>,
    pub stalls: Option<f64>,
    pub network: Option<f64>,
    pub caps: Option<f64>,
    pub heat: Option<f64>,
    pub memory: Option<f64>,
}

impl MfuLosses {
    pub fn named(self) -> [(&'static str, Option<f64>); 6] {
        let Self { scheduling, stalls, network, caps, heat, memory } = self;
        [
            ("scheduling", scheduling),
            ("stalls", stalls),
            ("network", network),
            ("caps", caps),
            ("heat", heat),
            ("memory", memory),
        ]
    }
}

impl Mfu {
    pub(super) fn of(gpus: Usage, allocated: Option<Usage>, gaps: &mut Gaps) -> Self {
        let etr = gaps.note("MFU", gpus.throughput_ratio());
        if gpus.check_coverage().is_err() {
            return Self::default();
        }
        let share = |gpu_seconds: f64| gpu_seconds / gpus.measured;
        let no_kernel = 1.0 - share(gpus.kernel);
        let stalls = allocated.map(|held| share(held.measured - held.kernel).clamp(0.0, no_kernel.max(0.0)));
        let slowed = Some((share(gpus.caps), share(gpus.heat))).filter(|_| gpus.covers(gpus.explained));
        let needs = "the GPUs' clock and thermal_throttle, and `gpu_clock` in the site file";
        let (caps, heat) = gaps.note("MFU lost to caps and heat", slowed.ok_or(needs)).unzip();
        let network = gpus.is_profiled().then(|| share(gpus.kernel - gpus.computing));
        let network = gaps.note("MFU lost to the network", network.ok_or("every GPU's sm_active"));

        let value = etr.map(|etr| etr * share(gpus.computing));
        let named: f64 = [network, caps, heat].into_iter().flatten().sum();
        let memory = value.map(|value| (1.0 - no_kernel - named - value).max(0.0));
        Self {
            value,
            upper_bound: value.is_some() && !gpus.covers(gpus.clocked),
            losses: MfuLosses {
                scheduling: Some(no_kernel - stalls.unwrap_or(0.0)),
                stalls,
                network,
                caps,
                heat,
                memory,
            },
        }
    }
}
