//! The JSON Schema of the site file's `sources`.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;
use unstrand_model::yaml::{Scalar, Scalars};

use super::{PointDiscovery, SourceKind};

pub fn sources_schema(kinds: &[SourceKind], schemas: &mut SchemaGenerator) -> Schema {
    let case = |kind: &SourceKind| {
        let mut keys = (kind.schema)(schemas).to_value();
        (keys["properties"]["id"], keys["properties"]["kind"]) = (json!({}), json!({}));
        if kind.discovery != PointDiscovery::Listed {
            keys["properties"]["signals"] = schemas.subschema_for::<Scalars>().into();
        }
        json!({ "if": { "properties": { "kind": { "const": kind.name } }, "required": ["kind"] }, "then": keys })
    };
    let cases: Vec<_> = kinds.iter().map(case).collect();
    let names: Vec<_> = kinds.iter().map(|kind| kind.name).collect();
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "properties": { "id": schemas.subschema_for::<Scalar>(), "kind": { "enum": names } },
            "required": ["id", "kind"],
            "allOf": cases,
        },
    })
}
