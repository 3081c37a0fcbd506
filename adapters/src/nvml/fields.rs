//! Reads one GPU's fields. Every call here may block, or hang on a failing GPU.

use std::time::{Duration, Instant};

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PerformancePolicy, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_MEMORY_TEMP;
use unstrand_model::message::Fault;
use unstrand_model::signal::Signal;

use crate::inbox::{Flaw, Reading};

pub(crate) const SIGNALS: [Signal; 16] = [
    Signal::Power,
    Signal::PowerCap,
    Signal::PowerCapRequested,
    Signal::PowerCapMin,
    Signal::PowerCapMax,
    Signal::Temp,
    Signal::MemoryTemp,
    Signal::Energy,
    Signal::Util,
    Signal::SmActive,
    Signal::TensorActive,
    Signal::MemoryActive,
    Signal::Clock,
    Signal::MemoryUsed,
    Signal::ThermalThrottle,
    Signal::PowerThrottle,
];

/// DCGM and `nvidia-smi` give the same bits.
pub(crate) const THERMAL_REASONS: ThrottleReasons =
    ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN);
pub(crate) const POWER_REASONS: ThrottleReasons =
    ThrottleReasons::SW_POWER_CAP.union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

/// In the order of [`SIGNALS`], each a value or what is wrong with it.
pub(crate) type Fields = [Reading; SIGNALS.len()];

/// GPU performance monitoring (GPM) compares two samples, which must be at least this far apart.
const MIN_PROFILE_TIME: Duration = Duration::from_millis(110);
const PROFILED: [GpmMetricId; 3] = [GpmMetricId::SmUtil, GpmMetricId::AnyTensorUtil, GpmMetricId::DramBwUtil];
/// Any program that has a GPU open holds more of its memory than this.
const IDLE_MEMORY_BYTES: f64 = 64e6;

pub(crate) fn value(fields: &Fields, signal: Signal) -> Option<f64> {
    SIGNALS.iter().zip(fields).find(|(each, _)| **each == signal)?.1.as_ref().ok().copied()
}

pub(super) fn is_idle(fields: &Fields) -> bool {
    value(fields, Signal::Util).is_none_or(|util| util == 0.0)
        && value(fields, Signal::MemoryUsed).is_none_or(|used| used < IDLE_MEMORY_BYTES)
}

pub(super) fn is_lost(fields: &Fields) -> bool {
    fields.iter().any(|field| matches!(field, Err((Fault::Lost, _))))
}

/// Keeps the earlier samples of the counters, from which shares of time are computed.
#[derive(Default)]
pub(super) struct Sampler<'a> {
    /// The GPM sample, when it was taken, and the shares that it gave.
    profile: Option<(GpmSample<'a>, Instant, [Reading; 3])>,
    /// The nanoseconds for which the cap had slowed the GPU, and when that was read.
    held: Option<(u64, Instant)>,
}

impl<'a> Sampler<'a> {
    pub fn read(&mut self, device: &Device<'a>) -> Fields {
        let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
        let util = device.utilization_rates().map(|percent| f64::from(percent.gpu) / 100.0).map_err(explain);
        let [sm_active, tensor_active, memory_active] =
            self.profile(device, util == Ok(0.0)).unwrap_or_else(|flaw| [(); 3].map(|()| Err(flaw.clone())));
        let bounds = device.power_management_limit_constraints().map_err(explain);
        let reasons = device.current_throttle_reasons().map_err(explain);
        let is_throttled = |causes| reasons.clone().map(|reasons| f64::from(reasons.intersects(causes)));
        [
            device.power_usage().map(watts).map_err(explain),
            device.enforced_power_limit().map(watts).map_err(explain),
            device.power_management_limit().map(watts).map_err(explain),
            bounds.clone().map(|bounds| watts(bounds.min_limit)),
            bounds.map(|bounds| watts(bounds.max_limit)),
            device.temperature(TemperatureSensor::Gpu).map(f64::from).map_err(explain),
            memory_temp(device).map_err(explain),
            device.total_energy_consumption().map(|millijoules| (millijoules / 1000) as f64).map_err(explain),
            util,
            sm_active,
            tensor_active,
            memory_active,
            device.clock_info(Clock::SM).map(f64::from).map_err(explain),
            device.memory_info().map(|memory| memory.used as f64).map_err(explain),
            is_throttled(THERMAL_REASONS),
            self.held_share(device).map_or_else(|| is_throttled(POWER_REASONS), Ok),
        ]
    }

    /// The share of the time since the last reading in which the cap slowed the GPU, if its counter has moved.
    fn held_share(&mut self, device: &Device) -> Option<f64> {
        let counter = device.violation_status(PerformancePolicy::Power).ok()?.violation_time;
        let (earlier, then) = self.held.replace((counter, Instant::now()))?;
        let held = Duration::from_nanos(counter.checked_sub(earlier).filter(|&nanoseconds| nanoseconds > 0)?);
        Some(thousandths(held.div_duration_f64(then.elapsed()).min(1.0)))
    }

    /// The shares of [`PROFILED`] since the last reading.
    fn profile(&mut self, device: &Device<'a>, runs_no_kernel: bool) -> Result<[Reading; 3], Flaw> {
        // GPM fails in several ways where MIG is on, or another profiler has the counters.
        let unavailable = |error| match explain(error) {
            (Fault::Refused, why) => {
                (Fault::Unsupported, format!("its profiling counters are not available: {why}"))
            }
            flaw => flaw,
        };
        let earlier = match self.profile.take() {
            Some(recent) if recent.1.elapsed() < MIN_PROFILE_TIME => {
                return Ok(self.profile.insert(recent).2.clone());
            }
            Some((sample, ..)) => sample,
            None if !device.gpm_support().map_err(unavailable)? => {
                return Err(explain(NvmlError::NotSupported));
            }
            None => {
                let first = device.gpm_sample().map_err(unavailable)?;
                if runs_no_kernel {
                    return Ok(self
                        .profile
                        .insert((first, Instant::now(), [Ok(0.0), Ok(0.0), Ok(0.0)]))
                        .2
                        .clone());
                }
                std::thread::sleep(MIN_PROFILE_TIME);
                first
            }
        };
        let sample = device.gpm_sample().map_err(unavailable)?;
        let mut percents =
            gpm_metrics_get(device.nvml(), &earlier, &sample, &PROFILED).map_err(unavailable)?.into_iter();
        let shares = PROFILED.map(|_| {
            let percent = percents.next().unwrap_or(Err(NvmlError::NotSupported)).map_err(unavailable)?.value;
            if percent.is_nan() {
                return Err((Fault::NotAvailable, "its profiling counters gave no number this time".into()));
            }
            // The counters are not read at quite the same moment, so a full load can show as a little more.
            Ok(thousandths(if (100.0..105.0).contains(&percent) { 1.0 } else { percent / 100.0 }))
        });
        Ok(self.profile.insert((sample, Instant::now(), shares)).2.clone())
    }
}

/// More digits would be noise, and would take room in every report and in the history.
fn thousandths(share: f64) -> f64 {
    (share * 1000.0).round() / 1000.0
}

/// A GPU without the sensor may answer with 0 °C.
fn memory_temp(device: &Device) -> Result<f64, NvmlError> {
    let sample = device.field_values_for(&[FieldId(NVML_FI_DEV_MEMORY_TEMP)])?.pop();
    let celsius = match sample.ok_or(NvmlError::NotSupported)??.value? {
        SampleValue::F64(celsius) => celsius,
        SampleValue::U32(celsius) => celsius.into(),
        SampleValue::U64(celsius) => celsius as f64,
        SampleValue::I64(celsius) => celsius as f64,
    };
    if celsius == 0.0 { Err(NvmlError::NotSupported) } else { Ok(celsius) }
}

pub(super) fn explain(error: NvmlError) -> Flaw {
    match error {
        NvmlError::NotSupported => (Fault::Unsupported, "this GPU does not offer it".into()),
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            (Fault::Unsupported, "this driver is too old to offer it".into())
        }
        NvmlError::GpuLost | NvmlError::ResetRequired => {
            (Fault::Lost, "the GPU is lost or needs a reset; see the kernel's log".into())
        }
        other => (Fault::Refused, other.to_string()),
    }
}
