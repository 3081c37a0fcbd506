//! The fields of `nvidia-smi --query-gpu` that are signals, and their columns in one log.

use unstrand_model::problem::FileError;
use unstrand_model::signal::Signal;

use crate::files::numbers::flag;
use crate::files::table::{Cells, Header, Row, plain};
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

/// The fields that the columns of `dmon` stand for.
const DMON: [(&str, &str); 12] = [
    ("date", "timestamp"),
    ("time", "clock"),
    ("gpu", "index"),
    ("pwr", "power.draw"),
    ("temp", "temperature.gpu"),
    ("gtemp", "temperature.gpu"),
    ("mtemp", "temperature.memory"),
    ("sm", "utilization.gpu"),
    ("pclk", "clocks.sm"),
    ("fb", "memory.used"),
    ("tviol", "clocks_event_reasons.sw_thermal_slowdown"),
    ("pviol", "power_capped"),
];

pub struct Columns {
    pub time: Option<usize>,
    /// The time of day, where `time` holds only the date.
    pub clock: Option<usize>,
    /// The number of cells in a whole row.
    pub(super) width: usize,
    pub index: Option<usize>,
    pub identity: Option<usize>,
    /// The node's name, which a script may have added.
    pub host: Option<usize>,
    /// In the order of [`MEASURES`].
    pub(super) measures: [Vec<usize>; MEASURES.len()],
    /// In the order of [`THROTTLES`].
    reasons: [Vec<usize>; THROTTLES.len()],
    reason_bits: Option<usize>,
    /// The percentage of time in which the cap slows the GPU.
    power_capped: Option<usize>,
}

impl Columns {
    pub fn of(header: &Cells) -> Self {
        // Strip the unit, and normalise to the field name that newer drivers use.
        let is_dmon = header.cell(0).starts_with('#') && header.cells().any(|cell| cell.ends_with("gpu"));
        let field = |cell: &str| {
            let name = plain(cell.split('[').next().unwrap_or(cell).trim_start_matches('#'));
            let of_dmon = DMON.iter().find(|field| is_dmon && field.0 == name);
            of_dmon.map_or_else(|| name.replace("clocksthrottle", "clocksevent"), |field| plain(field.1))
        };
        let fields: Vec<_> = header.cells().map(field).collect();
        let find = |name: &str| {
            let name = plain(name);
            fields.iter().position(|field| *field == name)
        };
        let reason = |name: &str| find(&format!("clocks_event_reasons.{name}"));
        Self {
            time: find("timestamp"),
            clock: find("clock").filter(|_| is_dmon),
            width: header.width(),
            power_capped: find("power_capped").filter(|_| is_dmon),
            index: find("index"),
            host: ["hostname", "host", "node"].into_iter().find_map(find),
            identity: IDENTITIES.into_iter().find_map(find),
            measures: MEASURES.map(|(.., names)| names.iter().copied().filter_map(find).collect()),
            reasons: THROTTLES.map(|(_, names, _)| names.into_iter().filter_map(reason).collect()),
            reason_bits: reason("active"),
        }
    }

    /// The columns of a header that can be read, and that of the time.
    pub fn with_time(header: &Header) -> Result<(Self, usize), FileError> {
        let columns = Self::of(&header.row);
        match columns.time {
            Some(time) if columns.signals() > 0 => Ok((columns, time)),
            _ => Err(header.error(
                "this is no header with `timestamp` and a field such as `power.draw`; log both, run `dmon` with `-o DT`, and for a log without a header give the source its `query`",
            )),
        }
    }

    /// How many signals the log has.
    pub fn signals(&self) -> usize {
        let throttles = (0..THROTTLES.len()).filter(|&throttle| self.has_throttle(throttle)).count();
        throttles + self.measures.iter().filter(|columns| !columns.is_empty()).count()
    }

    pub(super) fn has_throttle(&self, throttle: usize) -> bool {
        self.reason_bits.or(self.share_of_time(throttle)).is_some() || !self.reasons[throttle].is_empty()
    }

    fn share_of_time(&self, throttle: usize) -> Option<usize> {
        self.power_capped.filter(|_| THROTTLES[throttle].0 == Signal::PowerThrottle)
    }

    /// The value of the given entry of [`THROTTLES`]. `None` if none of its cells can be read.
    pub(super) fn throttled(&self, row: &Row, throttle: usize) -> Option<f64> {
        if let Some(column) = self.share_of_time(throttle) {
            return Some(f64::from(row.cell(column).parse::<u8>().ok()?) / 100.0);
        }
        let bits = self.reason_bits.and_then(|column| {
            u64::from_str_radix(
                row.cell(column).strip_prefix("0x").or(row.cell(column).strip_prefix("0X"))?,
                16,
            )
            .ok()
        });
        let flags = self.reasons[throttle].iter().filter_map(|&column| flag(row.cell(column)));
        flags.chain(bits.map(|bits| bits & THROTTLES[throttle].2 != 0)).reduce(|a, b| a || b).map(f64::from)
    }
}
