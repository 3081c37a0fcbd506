//! What all of the API's objects and lists have in common.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use unstrand_model::time::Time;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub labels: HashMap<String, String>,
    pub owner_references: Vec<Owner>,
    pub creation_timestamp: Option<Time>,
    pub resource_version: String,
    pub r#continue: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Owner {
    pub kind: String,
}

impl Metadata {
    pub fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }
}

/// A number of devices, which is written as text or as a number.
pub(super) fn device_count(amount: &Value) -> f64 {
    amount.to_string().trim_matches('"').parse::<u16>().map_or(0.0, f64::from)
}
