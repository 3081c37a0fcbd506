//! The site file's keys, exactly as users write them.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::Range;
use super::act::ActFile;
use super::floors::{FloorFile, Shedding};
use super::labels::LabelsFile;
use crate::problem::{KeyPath, suggest};
use crate::signal::SignalFile;
use crate::time::Span;
use crate::units::{
    Bytes, Celsius, Fraction, Kelvin, Kilopascals, LitresPerMinute, Megahertz, Rating, Volts, Watts,
};
use crate::yaml::{Raw, Scalar, any_case};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Top {
    pub name: Scalar,
    pub tick: Option<Span>,
    pub time_zone: Option<Scalar>,
    #[serde(default)]
    pub(super) signals: IndexMap<String, SignalFile>,
    #[serde(default)]
    pub(super) labels: LabelsFile,
    pub contracted_power: Option<Watts>,
    pub dew_point_margin: Option<Kelvin>,
    #[serde(default)]
    pub history: Retention,
    #[serde(default)]
    pub prices: Prices,
    #[serde(default)]
    pub(super) feeds: Vec<Feed>,
    #[serde(default)]
    pub(super) cooling_loops: Vec<CoolingLoop>,
    #[serde(default)]
    pub(super) racks: Vec<Rack>,
    #[serde(default)]
    pub(super) nodes: Vec<Node>,
    #[serde(default)]
    pub sources: Vec<Raw>,
    #[serde(default)]
    pub params: Params,
    #[serde(default)]
    pub(super) act: ActFile,
    #[serde(default)]
    pub(super) floors: Vec<FloorFile>,
    #[serde(default, deserialize_with = "any_case")]
    pub shedding: Shedding,
    pub http: Option<Raw>,
    // The sinks read these two keys directly from the document.
    #[serde(rename = "publish")]
    _publish: Option<Raw>,
    #[serde(rename = "notify")]
    _notify: Option<Raw>,
    pub standby: Option<Raw>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Feed {
    pub id: Scalar,
    pub parent: Option<Scalar>,
    pub limit: Rating,
    pub voltage: Option<Volts>,
    pub phases: Option<u8>,
    pub phase: Option<Phase>,
    pub power_factor: Option<Fraction>,
    pub efficiency: Option<Fraction>,
    #[serde(default)]
    pub catcher: bool,
    #[serde(default)]
    pub mechanical: bool,
    pub static_cap: Option<Rating>,
    pub other_load: Option<Rating>,
    pub ride_through: Option<Span>,
    #[serde(default)]
    pub labels: LabelsFile,
}

/// From 0 for L1.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(extend("enum" = ["L1", "L2", "L3", "l1", "l2", "l3", 1, 2, 3]))]
pub(super) struct Phase(pub usize);

impl TryFrom<Scalar> for Phase {
    type Error = &'static str;

    fn try_from(Scalar(text): Scalar) -> Result<Self, Self::Error> {
        let number = text.strip_prefix(['L', 'l']).unwrap_or(&text);
        ["1", "2", "3"].iter().position(|&its| its == number).map(Self).ok_or("write L1, L2 or L3")
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CoolingLoop {
    pub id: Scalar,
    pub parent: Option<Scalar>,
    #[serde(default, deserialize_with = "any_case")]
    pub medium: Medium,
    pub coolant: Option<Coolant>,
    pub approach: Option<Kelvin>,
    #[serde(default)]
    pub supply_temp: Range<Celsius>,
    #[serde(default)]
    pub return_temp: Range<Celsius>,
    #[serde(default)]
    pub flow: Range<LitresPerMinute>,
    #[serde(default)]
    pub dp: Range<Kilopascals>,
    pub capacity: Option<Watts>,
    #[serde(default)]
    pub partial: bool,
    #[serde(default)]
    pub condenser: bool,
    #[serde(default)]
    pub labels: LabelsFile,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rack {
    pub id: Scalar,
    #[serde(default)]
    pub feeds: Vec<Scalar>,
    pub cooling_loop: Option<Scalar>,
    pub air_loop: Option<Scalar>,
    pub zone: Option<Scalar>,
    pub partition: Option<Scalar>,
    pub other_load: Option<Watts>,
    #[serde(default)]
    pub inlet_temp: Range<Celsius>,
    #[serde(default)]
    pub labels: LabelsFile,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Node {
    pub id: Scalar,
    pub rack: Scalar,
    pub gpus: u8,
    pub overhead: Option<Watts>,
    pub idle_overhead: Option<Watts>,
    #[serde(default)]
    pub gpu_cap: Range<Watts>,
    #[serde(default)]
    pub gpu_temp: Range<Celsius>,
    #[serde(default)]
    pub gpu_memory_temp: Range<Celsius>,
    pub gpu_clock: Option<Megahertz>,
    #[serde(default)]
    pub labels: LabelsFile,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Medium {
    #[default]
    Liquid,
    Air,
}

/// A fluid's properties near 30 °C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coolant {
    /// In kg/m³.
    pub density: f64,
    /// In J/kg/K.
    pub specific_heat: f64,
}

impl Coolant {
    pub const WATER: Self = Self { density: 996.0, specific_heat: 4180.0 };
    pub const PG25: Self = Self { density: 1019.0, specific_heat: 3940.0 };
    pub const AIR: Self = Self { density: 1.165, specific_heat: 1006.0 };

    /// The heat that `flow` carries away as it warms by `rise`.
    pub fn heat(self, flow: LitresPerMinute, rise: Kelvin) -> Watts {
        Watts(self.density * self.specific_heat * flow.0 / 60_000.0 * rise.0)
    }

    /// How much `flow` warms as it takes up `heat`.
    pub fn rise(self, flow: LitresPerMinute, heat: Watts) -> Kelvin {
        Kelvin(heat / self.heat(flow, Kelvin(1.0)))
    }
}

impl<'de> Deserialize<'de> for Coolant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Properties {
            density: f64,
            specific_heat: f64,
        }

        let raw = Raw::deserialize(deserializer)?;
        if let Some(name) = raw.as_text() {
            return match name.to_lowercase().as_str() {
                "water" => Ok(Self::WATER),
                "pg25" => Ok(Self::PG25),
                _ => Err(D::Error::custom(format!(
                    "unknown coolant `{name}`; {}",
                    suggest(name, ["water", "pg25"])
                ))),
            };
        }
        let Properties { density, specific_heat } =
            raw.parse(&KeyPath::default()).map_err(|problem| D::Error::custom(problem.message))?;
        if !(0.3..=2500.0).contains(&density) || !(500.0..=6000.0).contains(&specific_heat) {
            return Err(D::Error::custom(
                "give density in kg/m3 and specific_heat in J/kg/K, as water's 996 and 4180",
            ));
        }
        Ok(Self { density, specific_heat })
    }
}

/// For how long the store keeps every sample, and the budget of the whole data folder.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub keep: Span,
    pub max_size: Bytes,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep: Span::days(8), max_size: Bytes(4.0 * 1024.0 * 1024.0 * 1024.0) }
    }
}

/// What capacity and resources cost here. A figure whose price is left out is not given in money.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub currency: Option<String>,
    pub per_kwh: Option<f64>,
    pub per_kw_month: Option<f64>,
    pub per_gpu_hour: Option<f64>,
    pub per_m3_water: Option<f64>,
    pub water_litres_per_kwh: Option<f64>,
}

/// By policy, then by parameter.
pub type Params = IndexMap<String, IndexMap<String, Param>>;

/// The value of a policy's parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a parameter is a number, true, false or text")]
pub enum Param {
    Flag(bool),
    Whole(i64),
    Number(f64),
    Text(String),
}

crate::schema! {
    Coolant => { "anyOf": [
        { "enum": ["water", "pg25"] },
        {
            "type": "object",
            "properties": {
                "density": { "type": "number", "description": "In kg/m3." },
                "specific_heat": { "type": "number", "description": "In J/kg/K." },
            },
            "required": ["density", "specific_heat"],
            "additionalProperties": false,
        },
    ] };
}

/// The JSON Schema of the site file, with any value for the sections that other crates read.
pub fn schema(schemas: &mut schemars::SchemaGenerator) -> schemars::Schema {
    Top::json_schema(schemas)
}
