//! Where a point's value is in a device's resources, and how to read it there.

use serde_json::Value;
use unstrand_model::message::Fault;
use unstrand_model::signal::Signal;

use super::{leaks, limit};
use crate::inbox::Reading;
use crate::point::Point;
use crate::values::json_number;

#[derive(Clone)]
pub(super) struct Binding {
    pub point: Point,
    pub path: String,
    pub pointer: String,
}

/// `None` if there is nothing to read, and that is no fault.
pub(super) fn read(binding: &Binding, resource: &Value) -> Option<Reading> {
    if binding.pointer == leaks::ANY_STATE {
        leaks::read(resource)
    } else {
        Some(read_value(binding, resource))
    }
}

fn read_value(Binding { point, pointer, .. }: &Binding, resource: &Value) -> Reading {
    let mut pointer = pointer.as_str();
    let owner = pointer.rsplit_once('/').and_then(|(owner, _)| resource.pointer(owner)).unwrap_or(resource);
    if [owner, resource]
        .iter()
        .any(|each| ["Absent", "UnavailableOffline"].iter().any(|state| each["Status"]["State"] == *state))
    {
        return Err((Fault::Lost, "the device marks it as absent or offline".into()));
    } else if point.signal.signal == Signal::PowerCap && !limit::is_enforced(owner) {
        pointer = "/PowerLimitWatts/AllowableMax";
    }
    match resource.pointer(pointer) {
        None => Err((Fault::NotAvailable, format!("the resource has nothing at {pointer}"))),
        Some(health) if point.is_flag() && health == "OK" => Ok(0.0),
        Some(health) if point.is_flag() && (health == "Warning" || health == "Critical") => Ok(1.0),
        Some(value) => Ok(point.value(json_number(value, point.is_flag())?)),
    }
}
