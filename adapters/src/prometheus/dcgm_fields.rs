//! DCGM's fields as GPU signals.

use std::ops::RangeInclusive;

use unstrand_model::signal::Signal;

use crate::nvml::fields::{POWER_REASONS, THERMAL_REASONS};

/// DCGM marks a field that it could not read with a number at the top of a 32-bit integer's range, or from 2^47 up.
const BLANK_32: RangeInclusive<f64> = 2_147_483_632.0..=2_147_483_647.0;
const BLANK_64: f64 = 140_737_488_355_328.0;

#[derive(Clone, Copy)]
enum Rule {
    Times(f64),
    AnyBit(u64),
    /// From 0 to 1 in dcgm-exporter 4.9, but a percentage under the same name in DCGM 4.6.
    RatioOrPercent,
}

/// One of the names under which a field is exported, with the unit that it has there.
#[derive(Clone, Copy)]
pub(crate) struct Metric {
    pub name: &'static str,
    rule: Rule,
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub signal: Signal,
    /// In order of preference. The first one that is exported is used.
    pub metrics: &'static [Metric],
    /// Whether MIG reports this field for each instance, in which case it does not describe the whole GPU.
    pub is_per_instance: bool,
}

macro_rules! fields {
    ($($signal:ident, $is_per_instance:literal, [$($name:literal: $rule:expr),*];)*) => {
        pub(crate) const FIELDS: [Field; [$(Signal::$signal),*].len()] = [$(Field {
            signal: Signal::$signal,
            metrics: &[$(Metric { name: concat!("DCGM_FI_", $name), rule: $rule }),*],
            is_per_instance: $is_per_instance,
        }),*];
    };
}

const AS_IS: Rule = Rule::Times(1.0);
const THERMAL: Rule = Rule::AnyBit(THERMAL_REASONS.bits());
const POWER: Rule = Rule::AnyBit(POWER_REASONS.bits());

fields! {
    Power, false, ["DEV_POWER_USAGE": AS_IS, "DEV_BOARD_POWER_WATTS": AS_IS];
    // The enforced limit is never above the requested one, so falling back to that errs high.
    PowerCap, false, [
        "DEV_ENFORCED_POWER_LIMIT": AS_IS, "DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS": AS_IS,
        "DEV_POWER_MGMT_LIMIT": AS_IS, "DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS": AS_IS
    ];
    PowerCapMin, false, ["DEV_POWER_MGMT_LIMIT_MIN": AS_IS, "DEV_BOARD_POWER_LIMIT_MIN_WATTS": AS_IS];
    PowerCapMax, false, ["DEV_POWER_MGMT_LIMIT_MAX": AS_IS, "DEV_BOARD_POWER_LIMIT_MAX_WATTS": AS_IS];
    Temp, false, ["DEV_GPU_TEMP": AS_IS, "DEV_GPU_TEMP_CELSIUS": AS_IS];
    MemoryTemp, false, ["DEV_MEMORY_TEMP": AS_IS, "DEV_MEMORY_TEMP_CELSIUS": AS_IS];
    Energy, false, ["DEV_TOTAL_ENERGY_CONSUMPTION": Rule::Times(1e-3), "DEV_GPU_ENERGY_JOULES_TOTAL": AS_IS];
    Clock, false, ["DEV_SM_CLOCK": AS_IS, "DEV_SM_CLOCK_HERTZ": Rule::Times(1e-6)];
    ThermalThrottle, false, ["DEV_CLOCKS_EVENT_REASONS": THERMAL, "DEV_CLOCK_THROTTLE_REASONS": THERMAL];
    PowerThrottle, false, ["DEV_CLOCKS_EVENT_REASONS": POWER, "DEV_CLOCK_THROTTLE_REASONS": POWER];
    Util, true, ["DEV_GPU_UTIL": Rule::Times(0.01), "DEV_GPU_UTIL_RATIO": Rule::RatioOrPercent];
    SmActive, true, ["PROF_SM_ACTIVE": AS_IS, "PROF_SM_UTIL_RATIO": AS_IS];
    TensorActive, true, ["PROF_PIPE_TENSOR_ACTIVE": AS_IS, "PROF_TENSOR_UTIL_RATIO": AS_IS];
    MemoryActive, true, ["PROF_DRAM_ACTIVE": AS_IS, "PROF_DRAM_UTIL_RATIO": AS_IS];
    MemoryUsed, true, ["DEV_FB_USED": Rule::Times(1024.0 * 1024.0), "DEV_FB_USED_BYTES": AS_IS];
}

impl Field {
    /// Whether a raw value only says that the GPU has no such sensor or counter.
    pub fn is_absent(&self, raw: f64) -> bool {
        raw == 0.0 && matches!(self.signal, Signal::MemoryTemp | Signal::Energy)
    }
}

impl Metric {
    /// Converts a raw value. Returns `None` for DCGM's blank marker or a value that is not finite.
    pub fn value(self, raw: f64) -> Option<f64> {
        (raw.is_finite() && !BLANK_32.contains(&raw) && raw < BLANK_64).then(|| match self.rule {
            // Dividing makes 57% into 0.57, and not 0.5700000000000001.
            Rule::Times(factor) if factor < 1.0 => raw / factor.recip().round(),
            Rule::Times(factor) => raw * factor,
            Rule::AnyBit(bits) => f64::from(raw as u64 & bits != 0),
            Rule::RatioOrPercent => {
                if raw > 1.0 {
                    raw / 100.0
                } else {
                    raw
                }
            }
        })
    }
}
