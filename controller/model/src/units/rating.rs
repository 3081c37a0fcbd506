//! How the site file gives a feed's ratings and its efficiency.

use serde::Deserialize;

use super::{Dimension, Quantity};
use crate::yaml::Scalar;

const CHOICES: &str = "one such as kW, kVA or A";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Scalar")]
pub enum Rating {
    Watts(f64),
    VoltAmps(f64),
    Amps(f64),
}

impl TryFrom<Scalar> for Rating {
    type Error = String;

    fn try_from(Scalar(text): Scalar) -> Result<Self, String> {
        let lower_case = text.trim_end().to_lowercase();
        let apparent = [("kva", 1e3), ("mva", 1e6), ("va", 1.0)]
            .into_iter()
            .find_map(|(unit, size)| Some(lower_case.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size));
        if let Some(volt_amps) = apparent {
            return Ok(Self::VoltAmps(volt_amps));
        }
        let quantity = Quantity::parse(&text, CHOICES)?;
        match quantity.unit.dimension {
            Dimension::Power => Ok(Self::Watts(quantity.in_base_unit())),
            Dimension::Current => Ok(Self::Amps(quantity.in_base_unit())),
            other => Err(format!(
                "`{text}` is a {}, but a power or a current belongs here; use kW, kVA or A",
                other.name()
            )),
        }
    }
}

/// A share of 1, written as `0.96` or `96%`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Fraction(pub f64);

impl TryFrom<Scalar> for Fraction {
    type Error = String;

    fn try_from(Scalar(text): Scalar) -> Result<Self, String> {
        let as_percent = |_| Quantity::of(&text, Dimension::Fraction).map(Quantity::in_base_unit);
        text.trim().parse().or_else(as_percent).map(Self)
    }
}
