//! Typed quantities, so that units such as watts and degrees cannot be mixed up.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

use serde::Deserialize;

use super::{Dimension, Quantity};
use crate::yaml::Scalar;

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
