//! The JSON Schema of the site file's `sources`.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use unstrand_model::yaml::{Scalar, Scalars};

use super::Sources;
use super::adapter::Kind;
use crate::files::{self, csv, jobs, nvidia_smi};
use crate::prometheus::{dcgm, exporter};
use crate::{agent, dsx, kubernetes, modbus, mqtt, nvml, redfish, simulated, slurm};

impl Sources {
    pub fn schema(schemas: &mut SchemaGenerator) -> Schema {
        let names =
            Kind::json_schema(schemas).get("enum").and_then(Value::as_array).cloned().unwrap_or_default();
        let case = |name: &Value| {
            let kind: Kind = serde_json::from_value(name.clone()).ok()?;
            let mut keys = keys_of(kind)(schemas).to_value();
            (keys["properties"]["id"], keys["properties"]["kind"]) = (json!({}), json!({}));
            if kind.finds_its_points() {
                keys["properties"]["signals"] = schemas.subschema_for::<Scalars>().into();
            }
            Some(
                json!({ "if": { "properties": { "kind": { "const": name } }, "required": ["kind"] }, "then": keys }),
            )
        };
        let cases: Vec<_> = names.iter().filter_map(case).collect();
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
}

fn keys_of(kind: Kind) -> fn(&mut SchemaGenerator) -> Schema {
    match kind {
        Kind::Modbus => modbus::File::json_schema,
        Kind::Mqtt => mqtt::File::json_schema,
        Kind::Dsx => dsx::File::json_schema,
        Kind::Nvml => nvml::File::json_schema,
        Kind::Agents => agent::File::json_schema,
        Kind::Dcgm => dcgm::File::json_schema,
        Kind::Prometheus => exporter::File::json_schema,
        Kind::Redfish => redfish::File::json_schema,
        Kind::Slurm => slurm::File::json_schema,
        Kind::Kubernetes => kubernetes::File::json_schema,
        Kind::Csv => csv::File::json_schema,
        Kind::NvidiaSmi => nvidia_smi::File::json_schema,
        Kind::Sacct => jobs::sacct::File::json_schema,
        Kind::Jobs => jobs::mapped::File::json_schema,
        Kind::PrometheusHistory => files::prometheus::File::json_schema,
        Kind::Sim => simulated::File::json_schema,
    }
}
