//! Writes the hall's scenario and site files.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_sim::scenario::Scenario;

use crate::hall;

pub const KEY: &str = "the key of the benchmark's hall";

pub fn scenario(gpus: usize, folder: &Path) -> Result<Scenario> {
    std::fs::write(folder.join("scenario.yaml"), hall::scenario(gpus).to_string())?;
    Scenario::open("scenario.yaml", &folder.join("site.yaml")).map_err(|errors| anyhow!("{errors}"))
}

/// Writes `NAME.yaml`, with these keys beside the hall's own.
pub fn write(gpus: usize, folder: &Path, name: &str, keys: &Value) -> Result<()> {
    let mut site = hall::scenario(gpus)["site"].take();
    keys.as_object().into_iter().flatten().for_each(|(key, value)| site[key] = value.clone());
    std::fs::write(folder.join("site.key"), KEY)?;
    Ok(std::fs::write(folder.join(format!("{name}.yaml")), site.to_string())?)
}

/// Writes a site file that has the simulator as its source, plus these keys.
pub fn write_simulated(gpus: usize, folder: &Path, mut keys: Value) -> Result<()> {
    scenario(gpus, folder)?;
    keys["sources"] = json!([{ "id": "plant", "kind": "sim", "scenario": "scenario.yaml" }]);
    write(gpus, folder, "site", &keys)
}

pub fn all_nodes(site: &Site) -> String {
    format!("n[00001-{:05}]", site.nodes.len())
}

/// The sources for a hall on MQTT: an agent on each node, and one topic for each other entity. Each node also
/// has a topic for the signals that agents do not report.
pub fn on_broker(site: &Site, building: &[SignalId], port: u16) -> Value {
    let (address, mut points) = (format!("127.0.0.1:{port}"), json!({}));
    for &id in building {
        let (topic, unit) = (format!("hall/{}", site.name_of(id.entity)), id.signal.dimension().symbol());
        points[site.signal_name(id)] =
            json!({ "topic": topic, "json": format!("/{}", id.signal.name()), "unit": unit });
    }
    // These topics are the nodes' numbers.
    let topic = json!({ "from": 1, "step": 1 });
    points[format!("{}.fabric_util", all_nodes(site))] = json!({ "topic": topic, "json": "/fabric_util" });
    for slot in 0..8 {
        points[format!("{}/gpu{slot}.sm_active", all_nodes(site))] =
            json!({ "topic": topic, "json": format!("/sm_active/{slot}") });
    }
    json!([
        { "id": "agents", "kind": "agents", "address": address, "key": { "file": "site.key" }, "stale_after": "15s" },
        { "id": "bms", "kind": "mqtt", "address": address, "stale_after": "15s", "points": points, "jobs_topic": "hall/jobs" },
    ])
}
