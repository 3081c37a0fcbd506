//! Reads one GPU's fields. Every call here may block, or hang on a failing GPU.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use unstrand_model::message::Fault;
use unstrand_model::signal::Signal;

use crate::inbox::{Flaw, Reading};

pub(crate) const SIGNALS: [Signal; 10] = [
    Signal::Power,
    Signal::PowerCap,
    Signal::PowerCapMin,
    Signal::PowerCapMax,
    Signal::Temp,
    Signal::Util,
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

pub(super) fn read(device: &Device) -> Fields {
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    let bounds = device.power_management_limit_constraints().map_err(explain);
    let reasons = device.current_throttle_reasons().map_err(explain);
    let is_throttled = |causes| reasons.clone().map(|reasons| f64::from(reasons.intersects(causes)));
    [
        device.power_usage().map(watts).map_err(explain),
        // The lowest of all limiters, which may be below the limit that was requested.
        device.enforced_power_limit().map(watts).map_err(explain),
        bounds.clone().map(|bounds| watts(bounds.min_limit)),
        bounds.map(|bounds| watts(bounds.max_limit)),
        device.temperature(TemperatureSensor::Gpu).map(f64::from).map_err(explain),
        device.utilization_rates().map(|percent| f64::from(percent.gpu) / 100.0).map_err(explain),
        device.clock_info(Clock::SM).map(f64::from).map_err(explain),
        device.memory_info().map(|memory| memory.used as f64).map_err(explain),
        is_throttled(THERMAL_REASONS),
        is_throttled(POWER_REASONS),
    ]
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
