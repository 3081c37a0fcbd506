//! Finds and reads leak detectors. The schema has moved them twice, and devices have them in all three places.

use std::collections::BTreeSet;

use serde_json::Value;
use unstrand_model::message::Fault;
use unstrand_model::signal::SignalId;

use super::service::{Resource, paths};
use super::walk::Walk;
use crate::inbox::Reading;
use crate::web::HttpError;

/// In place of a JSON pointer, this means every leak state in the resource.
pub(super) const ANY_STATE: &str = "";

/// Binds `signals` to all leak detection of a CDU or a chassis.
pub(super) async fn find(
    walk: &mut Walk<'_>,
    unit: &Resource,
    signals: &[SignalId],
) -> Result<(), HttpError> {
    walk.report_failure_if(true);
    let mut found = BTreeSet::new();
    let thermal = walk.follow(unit, "ThermalSubsystem").await?;
    for path in
        [Some(unit), thermal.as_ref()].into_iter().flatten().filter_map(|each| each.link("LeakDetection"))
    {
        found.insert(path.to_owned());
        let Some(detection) = walk.get(path).await? else { continue };
        found.extend(walk.list(detection.link("LeakDetectors")).await?);
        let listed = groups(&detection.json).flat_map(detectors);
        let without_state = listed.filter(|detector| detector["DetectorState"].is_null());
        found.extend(
            without_state.filter_map(|detector| detector["DataSourceUri"].as_str().map(String::from)),
        );
    }
    found.extend(walk.list(unit.link("LeakDetectors")).await?);
    for path in paths(&unit.json["Links"]["Chassis"]) {
        let chassis = walk.get(path).await?;
        found.extend(walk.list(chassis.as_ref().and_then(|chassis| chassis.link("LeakDetectors"))).await?);
    }
    if walk.failure.is_some() && !found.is_empty() {
        walk.layout.incomplete_leaks.extend(signals);
    }
    walk.report_failure_if(true);
    for path in found {
        signals.iter().for_each(|&signal| walk.layout.add(signal, &path, ANY_STATE));
    }
    Ok(())
}

fn groups(detection: &Value) -> impl Iterator<Item = &Value> {
    detection["LeakDetectorGroups"].as_array().into_iter().flatten()
}

fn detectors(group: &Value) -> impl Iterator<Item = &Value> {
    group["Detectors"].as_array().into_iter().flatten()
}

/// Reads a detector, or a `LeakDetection` with its groups. `None` if it states nothing, or the detector is not fitted.
pub(super) fn read(resource: &Value) -> Option<Reading> {
    let parts = groups(resource).flat_map(|group| detectors(group).chain([group])).chain([resource]);
    let fitted =
        parts.filter(|part| part["Status"]["State"] != "Absent" && part["DetectorState"] != "Absent");
    let unknown = || Err((Fault::NotAvailable, "a leak detector does not give its state".into()));
    let flags = fitted.flat_map(|part| {
        let states = ["/DetectorState", "/Status/Health", "/Status/HealthRollup"].map(|at| part.pointer(at));
        let is_blind =
            part["Status"]["State"] == "UnavailableOffline" || states[0].is_some_and(Value::is_null);
        let flags = states.into_iter().filter_map(|state| state?.as_str()).map(move |state| match state {
            "OK" => Ok(0.0),
            "Warning" | "Critical" => Ok(1.0),
            _ => unknown(),
        });
        flags.chain(is_blind.then(unknown))
    });
    flags.min_by_key(urgency)
}

/// Ranks leak detectors: one in alarm comes first, then an unreadable one, then one that is clear.
pub(super) fn urgency(flag: &Reading) -> u8 {
    flag.as_ref().map_or(1, |&flag| if flag == 0.0 { 2 } else { 0 })
}
