//! The OpenAPI description, from the list of routes and the types that they take and give.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::Refusal;
use super::routes::{self, Access, Route};

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for route in routes::all() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "unstrand", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION") },
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer", "description": "Needed once the site file has `http.tokens`." },
                "certificate": { "type": "mutualTLS" },
            },
        },
    })
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let tokens = route.need.role().map(|role| json!({ "token": [role.name()] }));
    let certificates = (route.need == Access::Extender).then(|| json!({ "certificate": [] }));
    let mut operation = json!({
        "summary": route.summary,
        "security": Value::from_iter(tokens.into_iter().chain(certificates)),
        "responses": {
            "200": { "description": "Done.", "content": { route.media_type: { "schema": (route.answer)(schemas) } } },
            "default": { "description": "Not done.", "content": { "application/json": { "schema": schemas.subschema_for::<Refusal>() } } },
        },
    });
    if let Some(body) = route.body {
        operation["requestBody"] =
            json!({ "required": true, "content": { "application/json": { "schema": body(schemas) } } });
    }
    if let Some(query) = route.query {
        let keys: Map<_, _> =
            query(schemas).get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        operation["parameters"] = keys
            .into_iter()
            .map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }))
            .collect();
    }
    operation
}
