//! Units and quantities as files spell them.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::{Dimension, GIB};
use crate::yaml::Scalar;

/// A unit from a file, and the conversion to its dimension's own unit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Unit {
    pub dimension: Dimension,
    zero: f64,
    scale: f64,
}

impl Unit {
    pub const FAHRENHEIT: Self = Self { dimension: Dimension::Temperature, zero: 32.0, scale: 5.0 / 9.0 };

    /// The unit used inside the program.
    pub fn base(dimension: Dimension) -> Self {
        Self { dimension, zero: 0.0, scale: 1.0 }
    }

    /// The unit of power at which one of this unit of energy is used each second.
    pub fn per_second(self) -> Self {
        Self { dimension: Dimension::Power, ..self }
    }

    #[inline]
    pub fn to_base(self, value: f64) -> f64 {
        (value - self.zero) * self.scale
    }

    /// Expresses a value of the base unit in this unit.
    pub fn express(self, value: f64) -> f64 {
        value / self.scale + self.zero
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        use Dimension::*;
        let plain = text.replace([' ', '°', 'º', '^', '\u{fffd}'], "").replace('³', "3").replace('℃', "C");
        let (dimension, zero, scale) = match plain.to_lowercase().as_str() {
            "mw" if plain == "MW" => (Power, 0.0, 1e6),
            "mw" if plain == "mW" => (Power, 0.0, 1e-3),
            "mw" => return Err(format!("`{text}` could be mega or milli; write MW or mW")),
            "w" | "watt" | "watts" => (Power, 0.0, 1.0),
            "kw" | "kilowatt" | "kilowatts" => (Power, 0.0, 1e3),
            "megawatt" | "megawatts" => (Power, 0.0, 1e6),
            "gw" => (Power, 0.0, 1e9),
            "va" | "kva" | "mva" => {
                return Err(format!(
                    "`{text}` is apparent power; multiply by the power factor, and use W or kW"
                ));
            }
            "j" | "joules" => (Energy, 0.0, 1.0),
            "mj" if plain == "mJ" => (Energy, 0.0, 1e-3),
            "kj" => (Energy, 0.0, 1e3),
            "mj" if plain == "MJ" => (Energy, 0.0, 1e6),
            "wh" => (Energy, 0.0, 3.6e3),
            "kwh" | "kw-hr" => (Energy, 0.0, 3.6e6),
            "mwh" if plain == "mWh" => (Energy, 0.0, 3.6),
            "mwh" => (Energy, 0.0, 3.6e9),
            "gwh" => (Energy, 0.0, 3.6e12),
            "a" | "amp" | "amps" | "ampere" | "amperes" => (Current, 0.0, 1.0),
            "ma" => (Current, 0.0, 1e-3),
            "ka" => (Current, 0.0, 1e3),
            "v" | "volt" | "volts" => (Voltage, 0.0, 1.0),
            "kv" => (Voltage, 0.0, 1e3),
            "c" | "degc" | "celsius" => (Temperature, 0.0, 1.0),
            "f" | "degf" | "fahrenheit" => return Ok(Self::FAHRENHEIT),
            "k" | "kelvin" => (Temperature, 273.15, 1.0),
            "l/min" | "lpm" | "l/m" => (Flow, 0.0, 1.0),
            "l/s" | "lps" | "l/sec" => (Flow, 0.0, 60.0),
            "l/h" | "l/hr" | "lph" => (Flow, 0.0, 1.0 / 60.0),
            "m3/h" | "m3/hr" | "cmh" => (Flow, 0.0, 1000.0 / 60.0),
            "m3/s" => (Flow, 0.0, 60_000.0),
            "gpm" | "gal/min" | "usgpm" => (Flow, 0.0, 3.785_411_784),
            "cfm" => (Flow, 0.0, 28.316_846_592),
            "pa" => (Pressure, 0.0, 1e-3),
            "kpa" => (Pressure, 0.0, 1.0),
            "mbar" => (Pressure, 0.0, 0.1),
            "bar" => (Pressure, 0.0, 100.0),
            "psi" | "psid" => (Pressure, 0.0, 6.894_757_293),
            "mhz" => (Frequency, 0.0, 1.0),
            "ghz" => (Frequency, 0.0, 1e3),
            "b" | "byte" | "bytes" => (Bytes, 0.0, 1.0),
            "kib" => (Bytes, 0.0, 1024.0),
            "mib" => (Bytes, 0.0, GIB / 1024.0),
            "gib" => (Bytes, 0.0, GIB),
            "mb" => (Bytes, 0.0, 1e6),
            "gb" => (Bytes, 0.0, 1e9),
            "s" | "sec" | "seconds" => (Duration, 0.0, 1.0),
            "ms" => (Duration, 0.0, 1e-3),
            "us" | "µs" | "μs" => (Duration, 0.0, 1e-6),
            "ns" => (Duration, 0.0, 1e-9),
            "%" | "percent" | "pct" | "%rh" => (Fraction, 0.0, 0.01),
            "1" | "fraction" => (Fraction, 0.0, 1.0),
            _ => {
                return Err(format!(
                    "`{text}` is not a known unit; use one such as kW, A, C, L/min, kPa, GiB or %"
                ));
            }
        };
        Ok(Self { dimension, zero, scale })
    }
}

impl TryFrom<Scalar> for Unit {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.0.parse()
    }
}

/// A number and the unit written after it.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Quantity {
    number: f64,
    pub unit: Unit,
}

impl Quantity {
    pub fn in_base_unit(self) -> f64 {
        self.unit.to_base(self.number)
    }

    /// The quantity as a difference in the base unit, which ignores the unit's zero offset.
    pub fn as_difference(self) -> f64 {
        self.number * self.unit.scale
    }

    /// `choices` lists the acceptable units for the error message.
    pub(super) fn parse(text: &str, choices: &str) -> Result<Self, String> {
        static SHAPE: LazyLock<Regex> =
            LazyLock::new(|| crate::pattern(r"^\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*$"));
        let not_a_quantity = || format!("`{text}` is not a number with a unit ({choices})");
        let parts = SHAPE.captures(text).ok_or_else(not_a_quantity)?;
        match &parts[2] {
            "" => Err(format!("`{text}` has no unit; add {choices}")),
            rest if rest.starts_with(|c: char| c == ',' || c.is_ascii_digit()) => {
                Err(format!("write `{text}` with a decimal point and no thousands separator"))
            }
            rest => {
                let number = parts[1].parse().map_err(|_| not_a_quantity())?;
                let quantity = Self { number, unit: rest.parse()? };
                quantity.in_base_unit().is_finite().then_some(quantity).ok_or_else(not_a_quantity)
            }
        }
    }

    pub fn of(text: &str, wanted: Dimension) -> Result<Self, String> {
        let quantity = Self::parse(text, wanted.choices())?;
        let found = quantity.unit.dimension;
        if found == wanted {
            return Ok(quantity);
        }
        Err(format!(
            "`{text}` is a {}, but a {} belongs here; use {}",
            found.name(),
            wanted.name(),
            wanted.choices()
        ))
    }
}

impl TryFrom<Scalar> for Quantity {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        Self::parse(&text.0, "one such as kW or A")
    }
}
