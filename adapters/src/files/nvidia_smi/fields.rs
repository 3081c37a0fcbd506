//! The fields of `nvidia-smi --query-gpu` that are signals, and their columns in one log.

use unstrand_model::signal::Signal;

use crate::files::numbers::flag;
use crate::files::table::{Row, plain};
use crate::nvml::fields::{POWER_REASONS, THERMAL_REASONS};

/// Each signal's unit, and the fields that supply it in order of preference.
pub(super) const MEASURES: [(Signal, &str, &[&str]); 9] = [
    (Signal::Power, "W", &["power.draw", "power.draw.average", "power.draw.instant"]),
    (Signal::PowerCap, "W", &["enforced.power.limit", "power.limit"]),
    (Signal::PowerCapMin, "W", &["power.min_limit"]),
    (Signal::PowerCapMax, "W", &["power.max_limit"]),
    (Signal::Temp, "C", &["temperature.gpu"]),
    (Signal::MemoryTemp, "C", &["temperature.memory"]),
    (Signal::Util, "%", &["utilization.gpu"]),
    (Signal::Clock, "MHz", &["clocks.current.sm", "clocks.sm", "clocks.current.graphics", "clocks.gr"]),
    (Signal::MemoryUsed, "MiB", &["memory.used"]),
];

/// Each throttle signal's reasons, both as separate fields and as bits of the `active` field.
pub(super) const THROTTLES: [(Signal, [&str; 2], u64); 2] = [
    (Signal::ThermalThrottle, ["sw_thermal_slowdown", "hw_thermal_slowdown"], THERMAL_REASONS.bits()),
    (Signal::PowerThrottle, ["sw_power_cap", "hw_power_brake_slowdown"], POWER_REASONS.bits()),
];

/// Fields that tell GPUs apart where there is no `index`.
const IDENTITIES: [&str; 6] = ["pci.bus_id", "gpu_bus_id", "uuid", "gpu_uuid", "serial", "gpu_serial"];

pub(in crate::files) struct Columns {
    pub time: Option<usize>,
    pub index: Option<usize>,
    pub identity: Option<usize>,
    /// In the order of [`MEASURES`].
    pub(super) measures: [Vec<usize>; MEASURES.len()],
    /// In the order of [`THROTTLES`].
    reasons: [Vec<usize>; THROTTLES.len()],
    reason_bits: Option<usize>,
}

impl Columns {
    pub fn of(header: &Row) -> Self {
        // Strip the unit, and normalise to the field name that newer drivers use.
        let field = |cell: &str| {
            plain(cell.split('[').next().unwrap_or(cell)).replace("clocksthrottle", "clocksevent")
        };
        let fields: Vec<_> = header.cells().map(field).collect();
        let find = |name: &str| {
            let name = plain(name);
            fields.iter().position(|field| *field == name)
        };
        let reason = |name: &str| find(&format!("clocks_event_reasons.{name}"));
        Self {
            time: find("timestamp"),
            index: find("index"),
            identity: IDENTITIES.into_iter().find_map(find),
            measures: MEASURES.map(|(.., names)| names.iter().copied().filter_map(find).collect()),
            reasons: THROTTLES.map(|(_, names, _)| names.into_iter().filter_map(reason).collect()),
            reason_bits: reason("active"),
        }
    }

    /// How many signals the log has.
    pub fn signals(&self) -> usize {
        let throttles = (0..THROTTLES.len()).filter(|&throttle| self.has_throttle(throttle)).count();
        throttles + self.measures.iter().filter(|columns| !columns.is_empty()).count()
    }

    pub(super) fn has_throttle(&self, throttle: usize) -> bool {
        self.reason_bits.is_some() || !self.reasons[throttle].is_empty()
    }

    /// Whether the given entry of [`THROTTLES`] is active. `None` if none of its cells can be read.
    pub(super) fn is_throttled(&self, row: &Row, throttle: usize) -> Option<bool> {
        let bits = self.reason_bits.and_then(|column| {
            u64::from_str_radix(
                row.cell(column).strip_prefix("0x").or(row.cell(column).strip_prefix("0X"))?,
                16,
            )
            .ok()
        });
        let flags = self.reasons[throttle].iter().filter_map(|&column| flag(row.cell(column)));
        flags.chain(bits.map(|bits| bits & THROTTLES[throttle].2 != 0)).reduce(|a, b| a || b)
    }
}
