//! The JSON Schemas of the site file's custom value types.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::time::Span;
use crate::units::{
    Bytes, Celsius, Fraction, Kelvin, Kilopascals, LitresPerMinute, Megahertz, Rating, Unit, Volts, Watts,
};
use crate::yaml::{Raw, Scalar, Scalars};

/// Implements `JsonSchema` with an explicit schema, for a type that has custom deserialisation.
#[macro_export]
macro_rules! schema {
    ($($name:ident => $schema:tt;)*) => {$(
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    )*};
}

const WITH_UNIT: &str = r"^\s*[-+]?[0-9.]+([eE][-+]?[0-9]+)?\s*[^0-9\s.,]";

schema! {
    Fraction => { "type": ["number", "string"], "description": "A share of 1, such as 0.96 or 96%." };
}

macro_rules! quantities {
    ($($name:ident $description:literal,)*) => {
        schema! { $($name => { "type": "string", "pattern": WITH_UNIT, "description": $description };)* }
    };
}

quantities! {
    Span "A length of time, such as 90s, 15m, 4h or 7d.",
    Watts "A power with its unit, such as 450 W or 54 kW.",
    Rating "A power, an apparent power or a current with its unit, such as 54 kW, 500 kVA or 63 A.",
    Volts "A voltage with its unit, such as 400 V.",
    Celsius "A temperature with its unit, such as 32 C or 90 F.",
    Kelvin "A difference of temperatures with its unit, such as 3 K.",
    LitresPerMinute "A flow with its unit, such as 150 L/min or 40 gpm.",
    Kilopascals "A pressure with its unit, such as 200 kPa or 2 bar.",
    Megahertz "A frequency with its unit, such as 1980 MHz.",
    Bytes "A size with its unit, such as 4 GiB.",
}

schema! {
    Raw => {};
    Scalar => { "type": ["string", "number", "boolean"] };
    Scalars => { "type": ["string", "number", "array"], "items": { "type": ["string", "number", "boolean"] } };
    Unit => { "type": ["string", "integer"], "description": "The unit of the raw value, such as kW, A, C, L/min, kPa or %." };
}

/// For `schema_with`: a `T`, or a list of them.
pub fn one_or_many<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Schema {
    let one = schemas.subschema_for::<T>();
    json_schema!({ "if": { "type": "array" }, "then": { "items": one }, "else": one })
}

/// For `schema_with`: a source's points, in which any integer may be a `{ from, step }` counter over an id
/// range.
pub fn points<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Schema {
    let count = json!({
        "type": "object",
        "properties": { "from": { "type": "integer" }, "step": { "type": "integer" } },
        "required": ["from"],
        "additionalProperties": false,
    });
    let mut point = T::json_schema(schemas);
    let keys = point
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|keys| keys.values_mut());
    for key in keys.filter(|key| key["type"] == "integer" || key["type"][0] == "integer") {
        *key = json!({ "anyOf": [key.take(), count] });
    }
    json_schema!({ "type": "object", "description": "By <entity>.<signal>.", "additionalProperties": point })
}
