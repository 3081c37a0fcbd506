//! DCGM's fields as GPU signals.

use unstrand_model::signal::Signal;

use crate::nvml::fields::{POWER_REASONS, THERMAL_REASONS};

/// DCGM marks a field that it could not read with this number or higher. No real value that we read is near
/// it.
const BLANK: f64 = 2_147_483_632.0;

#[derive(Clone, Copy)]
enum Rule {
    Times(f64),
    AnyBit(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub signal: Signal,
    /// The metric names in order of preference. The first one that is exported is used.
    pub metrics: &'static [&'static str],
    rule: Rule,
    /// Whether MIG reports this field for each instance, in which case it does not describe the whole GPU.
    pub is_per_instance: bool,
}

const fn whole(signal: Signal, metrics: &'static [&'static str], rule: Rule) -> Field {
    Field { signal, metrics, rule, is_per_instance: false }
}

const fn by_instance(signal: Signal, metrics: &'static [&'static str], factor: f64) -> Field {
    Field { signal, metrics, rule: Rule::Times(factor), is_per_instance: true }
}

const REASONS: &[&str] = &["DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"];
const AS_IS: Rule = Rule::Times(1.0);

pub(crate) const FIELDS: [Field; 12] = [
    whole(Signal::Power, &["DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_BOARD_POWER_WATTS"], AS_IS),
    // The enforced limit is never above the requested one, so falling back to the second metric errs high.
    whole(Signal::PowerCap, &["DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "DCGM_FI_DEV_POWER_MGMT_LIMIT"], AS_IS),
    whole(Signal::PowerCapMin, &["DCGM_FI_DEV_POWER_MGMT_LIMIT_MIN"], AS_IS),
    whole(Signal::PowerCapMax, &["DCGM_FI_DEV_POWER_MGMT_LIMIT_MAX"], AS_IS),
    whole(Signal::Temp, &["DCGM_FI_DEV_GPU_TEMP"], AS_IS),
    whole(Signal::Clock, &["DCGM_FI_DEV_SM_CLOCK"], AS_IS),
    whole(Signal::ThermalThrottle, REASONS, Rule::AnyBit(THERMAL_REASONS.bits())),
    whole(Signal::PowerThrottle, REASONS, Rule::AnyBit(POWER_REASONS.bits())),
    by_instance(Signal::Util, &["DCGM_FI_DEV_GPU_UTIL"], 0.01),
    by_instance(Signal::SmActive, &["DCGM_FI_PROF_SM_ACTIVE"], 1.0),
    by_instance(Signal::TensorActive, &["DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"], 1.0),
    by_instance(Signal::MemoryUsed, &["DCGM_FI_DEV_FB_USED"], 1024.0 * 1024.0),
];

impl Field {
    /// Converts a raw value. Returns `None` for DCGM's blank marker or a value that is not finite.
    pub fn value(self, raw: f64) -> Option<f64> {
        (raw.is_finite() && raw < BLANK).then(|| match self.rule {
            // Dividing makes 57% into 0.57, and not 0.5700000000000001.
            Rule::Times(factor) if factor < 1.0 => raw / factor.recip(),
            Rule::Times(factor) => raw * factor,
            Rule::AnyBit(bits) => f64::from(raw as u64 & bits != 0),
        })
    }
}
