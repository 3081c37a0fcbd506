//! What numbers measure, and the one unit that each has inside the program.

mod measure;
mod rating;
mod spelling;
#[cfg(test)]
mod tests;

pub use self::measure::{
    Amps, Bytes, Celsius, Kelvin, Kilopascals, LitresPerMinute, Measure, Megahertz, Volts, Watts,
};
pub use self::rating::{Fraction, Rating};
pub use self::spelling::{Quantity, Unit};

pub const JOULES_PER_KWH: f64 = 3.6e6;

const GIB: f64 = 1024.0 * 1024.0 * 1024.0;

/// What a number measures. Each has one unit inside the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Power,
    Energy,
    Current,
    Voltage,
    Temperature,
    Flow,
    Pressure,
    Frequency,
    Bytes,
    Duration,
    Fraction,
    Count,
}

impl Dimension {
    /// The unit used inside the program, in Rhai and in JSON.
    pub fn symbol(self) -> &'static str {
        self.facts().1
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// The units that a file may use, for messages.
    pub fn choices(self) -> &'static str {
        self.facts().2
    }

    fn facts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Power => ("power", "W", "W, kW or MW"),
            Self::Energy => ("quantity of energy", "J", "J, mJ, Wh or kWh"),
            Self::Current => ("current", "A", "A or kA"),
            Self::Voltage => ("voltage", "V", "V or kV"),
            Self::Temperature => ("temperature", "°C", "C, F or K"),
            Self::Flow => ("flow", "L/min", "L/min, L/s, m3/h, gpm or cfm"),
            Self::Pressure => ("pressure", "kPa", "kPa, Pa, bar or psi"),
            Self::Frequency => ("frequency", "MHz", "MHz or GHz"),
            Self::Bytes => ("memory", "bytes", "bytes, MiB or GiB"),
            Self::Duration => ("length of time", "s", "s, ms, us or ns"),
            Self::Fraction => ("share", "1", "% or fraction"),
            Self::Count => ("plain number", "1", "no unit"),
        }
    }

    /// Formats a value for display: scaled, rounded and with its unit.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Power if value.abs() >= 1e6 => format!("{:.2} MW", value / 1e6),
            Self::Power if value.abs() >= 1e3 => format!("{:.1} kW", value / 1e3),
            Self::Energy => format!("{:.1} kWh", value / JOULES_PER_KWH),
            Self::Fraction => format!("{:.0}%", value * 100.0),
            Self::Bytes => format!("{:.1} GiB", value / GIB),
            Self::Duration if value.abs() < 1e-3 => format!("{:.0} µs", value * 1e6),
            Self::Duration if value.abs() < 1.0 => format!("{:.1} ms", value * 1e3),
            Self::Duration if value.abs() < 120.0 => format!("{value:.0} s"),
            Self::Duration if value.abs() < 7200.0 => format!("{:.0} min", value / 60.0),
            Self::Duration => format!("{:.1} h", value / 3600.0),
            Self::Count => format!("{}", (value * 100.0).round() / 100.0),
            Self::Power | Self::Frequency | Self::Voltage => format!("{value:.0} {}", self.symbol()),
            Self::Flow if value.abs() >= 6e4 => format!("{:.2} m³/s", value / 6e4),
            Self::Flow if value.abs() >= 100.0 => format!("{value:.0} {}", self.symbol()),
            _ => format!("{value:.1} {}", self.symbol()),
        }
    }
}

/// The dew point in °C of air at `temp` with a relative `humidity` from 0 to 1, by the Magnus formula.
pub fn dew_point(temp: f64, humidity: f64) -> f64 {
    let gamma = humidity.ln() + 17.62 * temp / (243.12 + temp);
    243.12 * gamma / (17.62 - gamma)
}
