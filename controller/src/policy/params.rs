//! A policy's parameters: what the script declares, and what the site file sets.

use indexmap::IndexMap;
use rhai::{Dynamic, Position};
use strum::{EnumString, IntoStaticStr, VariantNames};
use unstrand_model::site::Param;
use unstrand_model::time::Span;
use unstrand_model::units::{Dimension, Kelvin, Quantity};
use unstrand_model::yaml::Scalar;

/// The values under one policy's name in the site file's `params`.
pub(super) type SiteValues = IndexMap<String, Param>;

#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(super) enum ParamUnit {
    #[strum(serialize = "W")]
    Watts,
    /// A difference of temperatures.
    #[strum(serialize = "K")]
    Kelvin,
    #[strum(serialize = "C")]
    Celsius,
    #[strum(serialize = "L/min")]
    LitresPerMinute,
    #[strum(serialize = "kPa")]
    Kilopascals,
    Share,
    Number,
    /// Text such as `"15m"`, as windows take it.
    Duration,
    Text,
    Flag,
}

/// One call of `declare_param`.
#[derive(Clone, Debug)]
pub(super) struct Declaration {
    pub default: Dynamic,
    pub unit: ParamUnit,
    pub meaning: String,
    pub at: Position,
}

/// The parameters that a script declares or reads.
#[derive(Default)]
pub(super) struct ParamsUsed {
    pub declared: IndexMap<String, Declaration>,
    /// The names that it passes to `param(name, default)`, each with its default if that is a constant.
    pub undeclared: IndexMap<String, Option<Dynamic>>,
    pub has_computed_names: bool,
}

/// What a running script gets from `param`.
#[derive(Default)]
pub(super) struct Params {
    /// The site's value of each declared parameter, or else its default.
    pub declared: IndexMap<String, Dynamic>,
    pub site: SiteValues,
}

impl ParamUnit {
    /// Converts a value to what the script sees. The error tells the user what to give instead.
    pub fn read(self, value: &Param) -> Result<Dynamic, String> {
        let number = match (self, value) {
            (Self::Flag, Param::Flag(flag)) => return Ok((*flag).into()),
            (Self::Flag, _) => return Err("give true or false".into()),
            (Self::Text, Param::Text(text)) => return Ok(text.into()),
            (Self::Text, _) => return Err("give text, in quotes".into()),
            (Self::Duration, Param::Text(text)) => return text.parse::<Span>().map(|_| text.into()),
            (Self::Duration, _) => return Err("give a length of time with its unit, such as 15m".into()),
            (_, Param::Whole(whole)) => *whole as f64,
            (_, Param::Number(number)) if number.is_finite() => *number,
            (_, Param::Number(_) | Param::Flag(_)) => return Err("give a number".into()),
            (Self::Kelvin, Param::Text(text)) => Kelvin::try_from(Scalar(text.clone()))?.0,
            (Self::Celsius, Param::Text(text)) => Quantity::of(text, Dimension::Temperature)?.in_base_unit(),
            (Self::Watts, Param::Text(text)) => Quantity::of(text, Dimension::Power)?.in_base_unit(),
            (Self::LitresPerMinute, Param::Text(text)) => Quantity::of(text, Dimension::Flow)?.in_base_unit(),
            (Self::Kilopascals, Param::Text(text)) => Quantity::of(text, Dimension::Pressure)?.in_base_unit(),
            (Self::Share, Param::Text(text)) => Quantity::of(text, Dimension::Fraction)?.in_base_unit(),
            (Self::Number, Param::Text(text)) => Quantity::of(text, Dimension::Fraction)
                .or(Err("give a number without a unit"))?
                .in_base_unit(),
        };
        match self {
            Self::Share if !(0.0..=1.0).contains(&number) => {
                Err("a share is from 0 to 1; write 0.05 or 5%".into())
            }
            Self::Watts | Self::Kelvin | Self::LitresPerMinute | Self::Kilopascals if number < 0.0 => {
                Err("give a value that is not negative".into())
            }
            _ => Ok(number.into()),
        }
    }
}

impl Declaration {
    pub fn value(&self, name: &str, set: Option<&Param>) -> Result<Dynamic, String> {
        let Some(set) = set else { return Ok(self.default.clone()) };
        self.unit.read(set).map_err(|why| format!("the value of `{name}` cannot be used; {why}"))
    }
}

impl ParamsUsed {
    /// `None` if the script computes a name, since it may then read any.
    pub fn names(&self) -> Option<Vec<&str>> {
        let names = self.declared.keys().chain(self.undeclared.keys());
        (!self.has_computed_names).then(|| names.map(String::as_str).collect())
    }

    /// Returns the reason if the script would reject this value.
    pub fn refusal(&self, name: &str, set: &Param) -> Option<String> {
        match self.declared.get(name) {
            Some(declaration) => declaration.value(name, Some(set)).err(),
            None => read_like_default(name, set, self.undeclared.get(name)?.as_ref()?).err(),
        }
    }
}

/// Reads the value of a parameter that has a default but no unit.
pub(super) fn read_like_default(name: &str, set: &Param, default: &Dynamic) -> Result<Dynamic, String> {
    let wants_number = default.is_float() || default.is_int();
    let value = match set {
        Param::Flag(flag) if default.is_bool() => Some((*flag).into()),
        Param::Whole(whole) if default.is_int() => Some((*whole).into()),
        Param::Whole(whole) if wants_number => Some((*whole as f64).into()),
        Param::Number(number) if wants_number => Some((*number).into()),
        Param::Text(text) if default.is_string() => Some(text.into()),
        // Only the script knows whether `3 F` is a temperature or a difference.
        Param::Text(text) if wants_number => (Quantity::try_from(Scalar(text.clone())).ok())
            .filter(|quantity| quantity.unit.dimension != Dimension::Temperature)
            .map(|quantity| quantity.in_base_unit().into()),
        _ => None,
    };
    value.ok_or_else(|| {
        format!("the site file's `{name}` is of the wrong type; give a value like the default, {default:?}")
    })
}
