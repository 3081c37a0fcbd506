//! Units as files spell them, and quantities in types that keep watts from degrees.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::yaml::Scalar;

/// What a number measures. Each has one unit inside the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Power,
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

    /// A value as people read it: scaled, rounded and with its unit.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Power if value.abs() >= 1e6 => format!("{:.2} MW", value / 1e6),
            Self::Power if value.abs() >= 1e3 => format!("{:.1} kW", value / 1e3),
            Self::Fraction => format!("{:.0}%", value * 100.0),
            Self::Bytes => format!("{:.1} GiB", value / GIB),
            Self::Duration if value < 1e-3 => format!("{:.0} µs", value * 1e6),
            Self::Duration if value < 1.0 => format!("{:.1} ms", value * 1e3),
            Self::Duration if value < 120.0 => format!("{value:.0} s"),
            Self::Duration if value < 7200.0 => format!("{:.0} min", value / 60.0),
            Self::Duration => format!("{:.1} h", value / 3600.0),
            Self::Count => format!("{}", (value * 100.0).round() / 100.0),
            Self::Power | Self::Frequency | Self::Voltage => format!("{value:.0} {}", self.symbol()),
            Self::Flow if value.abs() >= 6e4 => format!("{:.2} m³/s", value / 6e4),
            Self::Flow if value.abs() >= 100.0 => format!("{value:.0} {}", self.symbol()),
            _ => format!("{value:.1} {}", self.symbol()),
        }
    }
}

/// By the Magnus formula, in °C, of air at `temp` with a relative `humidity` from 0 to 1.
pub fn dew_point(temp: f64, humidity: f64) -> f64 {
    let gamma = humidity.ln() + 17.62 * temp / (243.12 + temp);
    243.12 * gamma / (17.62 - gamma)
}

const GIB: f64 = 1024.0 * 1024.0 * 1024.0;

/// A unit from a file, and the conversion to its dimension's own unit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Unit {
    pub dimension: Dimension,
    zero: f64,
    scale: f64,
}

impl Unit {
    /// The unit used inside the program.
    pub fn base(dimension: Dimension) -> Self {
        Self { dimension, zero: 0.0, scale: 1.0 }
    }

    pub fn to_base(self, value: f64) -> f64 {
        (value - self.zero) * self.scale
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
            "va" | "kva" | "mva" => {
                return Err(format!(
                    "`{text}` is apparent power; multiply by the power factor, and use W or kW"
                ));
            }
            "a" | "amp" | "amps" | "ampere" | "amperes" => (Current, 0.0, 1.0),
            "ma" => (Current, 0.0, 1e-3),
            "ka" => (Current, 0.0, 1e3),
            "v" | "volt" | "volts" => (Voltage, 0.0, 1.0),
            "kv" => (Voltage, 0.0, 1e3),
            "c" | "degc" | "celsius" => (Temperature, 0.0, 1.0),
            "f" | "degf" | "fahrenheit" => (Temperature, 32.0, 5.0 / 9.0),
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

    /// In the base unit, of a scale whose zero does not matter.
    pub(crate) fn as_difference(self) -> f64 {
        self.number * self.unit.scale
    }

    /// `choices` names the units that would do, should the text have none.
    fn parse(text: &str, choices: &str) -> Result<Self, String> {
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

    pub(crate) fn of(text: &str, wanted: Dimension) -> Result<Self, String> {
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

/// A typed quantity, which wraps a number in its dimension's own unit.
pub trait Measure: Copy + PartialOrd + fmt::Display {
    const DIMENSION: Dimension;
    fn new(value: f64) -> Self;
    fn value(self) -> f64;
}

macro_rules! measure {
    ($(#[$doc:meta])* $name:ident, $dimension:ident, $convert:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize)]
        #[serde(try_from = "Scalar")]
        pub struct $name(pub f64);

        impl $name {
            pub fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }

            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }
        }

        impl Measure for $name {
            const DIMENSION: Dimension = Dimension::$dimension;

            fn new(value: f64) -> Self {
                Self(value)
            }

            fn value(self) -> f64 {
                self.0
            }
        }

        impl TryFrom<Scalar> for $name {
            type Error = String;

            fn try_from(text: Scalar) -> Result<Self, String> {
                Quantity::of(&text.0, Self::DIMENSION).and_then($convert).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(&Self::DIMENSION.show(self.0))
            }
        }
    };
}

/// Arithmetic for quantities that add up, which temperatures do not.
macro_rules! additive {
    ($($name:ident),*) => {$(
        impl $name {
            pub const ZERO: Self = Self(0.0);
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                self.0 -= other.0;
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div for $name {
            type Output = f64;
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
                parts.fold(Self::ZERO, Add::add)
            }
        }
    )*};
}

fn not_negative(value: f64) -> Result<f64, String> {
    if value < 0.0 { Err("this cannot be negative; remove the minus sign".into()) } else { Ok(value) }
}

fn amount(quantity: Quantity) -> Result<f64, String> {
    not_negative(quantity.in_base_unit())
}

fn temperature(quantity: Quantity) -> Result<f64, String> {
    match quantity.in_base_unit() {
        celsius @ -60.0..=130.0 => Ok(celsius),
        celsius => Err(format!("{celsius:.0} °C is outside -60 to 130 °C; check the unit")),
    }
}

measure!(Watts, Power, amount);
measure!(Amps, Current, amount);
measure!(Volts, Voltage, amount);
measure!(LitresPerMinute, Flow, amount);
measure!(Kilopascals, Pressure, amount);
measure!(Megahertz, Frequency, amount);
measure!(Bytes, Bytes, amount);
measure!(Celsius, Temperature, temperature);
measure!(
    /// A difference of temperatures, so `1 F` is 0.56 and `2 K` is 2.
    Kelvin,
    Temperature,
    |quantity: Quantity| not_negative(quantity.as_difference())
);
additive!(Watts, LitresPerMinute, Kelvin);

impl Sub for Celsius {
    type Output = Kelvin;
    fn sub(self, other: Self) -> Kelvin {
        Kelvin(self.0 - other.0)
    }
}

impl Add<Kelvin> for Celsius {
    type Output = Self;
    fn add(self, rise: Kelvin) -> Self {
        Self(self.0 + rise.0)
    }
}

impl Sub<Kelvin> for Celsius {
    type Output = Self;
    fn sub(self, fall: Kelvin) -> Self {
        Self(self.0 - fall.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: TryFrom<Scalar, Error = String>>(text: &str) -> Result<T, String> {
        T::try_from(Scalar(text.into()))
    }

    #[test]
    fn usual_spellings_convert() {
        for text in ["120 kW", "120kw", "0.12 MW", "1.2e5 watts", " 120 KW "] {
            assert_eq!(read(text), Ok(Watts(120_000.0)), "{text}");
        }
        for text in ["20 C", "20°C", "20 degC", "68 °F", "293.15 K"] {
            assert!((read::<Celsius>(text).unwrap().0 - 20.0).abs() < 1e-9, "{text}");
        }
        for (text, flow) in [("10 gpm", 37.854), ("2 L/s", 120.0), ("6 m³/h", 100.0), ("5 LPM", 5.0)] {
            assert!((read::<LitresPerMinute>(text).unwrap().0 - flow).abs() < 1e-3, "{text}");
        }
    }

    #[test]
    fn a_difference_of_temperatures_has_no_offset() {
        assert_eq!(read("2 K"), Ok(Kelvin(2.0)));
        assert_eq!(read("9 F"), Ok(Kelvin(5.0)));
    }

    #[test]
    fn doubtful_quantities_are_refused_with_the_cause() {
        for (text, cause) in [
            ("120", "has no unit"),
            ("18 C", "is a temperature, but a power"),
            ("2 mw", "mega or milli"),
            ("1,200 W", "thousands separator"),
            ("1 200 W", "thousands separator"),
            ("100 kVA", "apparent power"),
            ("-5 kW", "negative"),
            ("1e999 W", "not a number"),
        ] {
            assert!(read::<Watts>(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
