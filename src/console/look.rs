//! The viewer's display settings: the unit of temperature, and the light or dark theme.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unstrand_model::signal::Signal;
use unstrand_model::units::Dimension;

#[derive(Clone, Copy)]
pub struct Look {
    is_fahrenheit: bool,
    pub(super) theme: &'static str,
}

impl Look {
    pub fn chosen<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Self {
        let is = |key, value: &str| setting(key).is_some_and(|chosen| chosen.eq_ignore_ascii_case(value));
        Self {
            is_fahrenheit: is("unit", "F"),
            theme: ["light", "dark"].into_iter().find(|theme| is("theme", theme)).unwrap_or("auto"),
        }
    }

    pub fn settings(self) -> [(&'static str, &'static str); 2] {
        [("unit", if self.is_fahrenheit { "F" } else { "C" }), ("theme", self.theme)]
    }

    pub(super) fn show(self, signal: Signal, value: f64) -> String {
        match self.scale(signal, value) {
            (unit @ "°F", convert) => format!("{:.1} {unit}", convert(value)),
            _ => signal.show(value),
        }
    }

    /// The display unit for values up to `largest`, and the function that converts to it.
    pub(super) fn scale(self, signal: Signal, largest: f64) -> (&'static str, fn(f64) -> f64) {
        match (signal.dimension(), signal == Signal::ThermalMargin) {
            (_, true) if self.is_fahrenheit => ("°F", |kelvin| kelvin * 1.8),
            (_, true) => ("K", |kelvin| kelvin),
            (Dimension::Temperature, _) if self.is_fahrenheit => ("°F", |celsius| celsius * 1.8 + 32.0),
            (Dimension::Power, _) if largest >= 1e7 => ("MW", |watts| watts / 1e6),
            (Dimension::Power, _) if largest >= 2e3 => ("kW", |watts| watts / 1e3),
            (Dimension::Flow, _) if largest >= 6e4 => ("m³/s", |litres| litres / 6e4),
            (Dimension::Fraction, _) => ("%", |share| share * 100.0),
            (Dimension::Bytes, _) => ("GiB", |bytes| bytes / f64::from(1 << 30)),
            (Dimension::Duration, _) => ("µs", |seconds| seconds * 1e6),
            (Dimension::Count, _) => {
                (if let Signal::Own(_) = signal { signal.symbol() } else { "" }, |count| count)
            }
            (dimension, _) => (dimension.symbol(), |value| value),
        }
    }

    /// Converts the temperatures that `celsius()` and `kelvin()` wrote into a text to the viewer's unit.
    pub(super) fn text(self, text: &str) -> String {
        static TEMPERATURE: LazyLock<Regex> =
            LazyLock::new(|| unstrand_model::pattern(r"(^|[\s(])(-?\d+\.\d+) (°C|K)\b"));
        if !self.is_fahrenheit {
            return text.into();
        }
        let convert = |found: &Captures| {
            let signal = if &found[3] == "K" { Signal::ThermalMargin } else { Signal::Temp };
            found[2]
                .parse()
                .map_or(found[0].into(), |value| format!("{}{}", &found[1], self.show(signal, value)))
        };
        TEMPERATURE.replace_all(text, convert).into()
    }
}
