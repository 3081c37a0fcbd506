//! Finds the sensors of a GPU's die and memory.
//!
//! NVIDIA's BMCs give a GPU's distance to its throttling point as its temperature. Only the sensor that the reading comes
//! from shows that, and the true temperatures are in the sensors beside it.

use serde_json::Value;
use unstrand_model::entity::GpuId;
use unstrand_model::signal::Signal::{MemoryTemp, Temp};

use super::service::{Resource, name_of};
use super::walk::Walk;
use crate::web::HttpError;

/// A GPU has a few temperature sensors. More names that begin alike belong to other parts too.
const MAX_SIBLINGS: usize = 6;

pub(super) async fn find(walk: &mut Walk<'_>, gpu: GpuId, metrics: &Resource) -> Result<(), HttpError> {
    let Some(source) = metrics.json["TemperatureCelsius"]["DataSourceUri"].as_str() else {
        walk.layout.bind(gpu, Some(metrics), &[(Temp, "/TemperatureCelsius/Reading")]);
        return Ok(());
    };
    // In `HGX_GPU_1_TEMP_0`, what comes before `TEMP` names the GPU.
    let (source, name) = (source.trim_end_matches('/'), name_of(source));
    let stem = name.split_once("temp").map(|(stem, _)| stem).filter(|stem| stem.contains(char::is_numeric));
    let is_sibling = |path: &String| {
        let other = name_of(path);
        let rest = stem.and_then(|stem| other.strip_prefix(stem));
        other != name && rest.is_some_and(|rest| rest.contains("temp") && !rest.starts_with(char::is_numeric))
    };
    let mut siblings =
        walk.list(source.rsplit_once('/').filter(|_| stem.is_some()).map(|(parent, _)| parent)).await?;
    siblings.retain(is_sibling);
    let (mut dies, mut memories) = (Vec::new(), Vec::new());
    let siblings = siblings.iter().map(String::as_str).filter(|_| siblings.len() <= MAX_SIBLINGS);
    for path in [source].into_iter().chain(siblings) {
        let Some(sensor) = walk.get(path).await?.filter(|sensor| !is_headroom(path, &sensor.json)) else {
            continue;
        };
        let is_memory = ["dram", "hbm", "mem"].iter().any(|word| name_of(path).contains(word));
        if is_memory { memories.push(sensor) } else { dies.push(sensor) }
    }
    for (signal, sensors) in [(Temp, dies), (MemoryTemp, memories)] {
        let certain = sensors.first().filter(|first| first.path == source || sensors.len() == 1);
        walk.layout.bind(gpu, certain, &[(signal, "/Reading")]);
    }
    Ok(())
}

/// Whether a sensor counts down to a limit. Older firmware shows that only by having no threshold but lower ones.
fn is_headroom(path: &str, sensor: &Value) -> bool {
    let thresholds = sensor["Thresholds"].as_object().into_iter().flatten();
    let set: Vec<_> = thresholds.filter(|(_, threshold)| threshold["Reading"].is_number()).collect();
    sensor["ReadingBasis"].as_str().is_some_and(|basis| basis != "Zero")
        || (!set.is_empty() && set.iter().all(|(name, _)| name.starts_with("Lower")))
        || ["tlimit", "margin", "headroom"].iter().any(|word| name_of(path).contains(word))
}
