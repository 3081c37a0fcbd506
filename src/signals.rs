//! Readings as `read` and the HTTP API give them.

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::reading::{Quality, Reading};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SignalView {
    /// `None` unless the quality is good.
    pub value: Option<f64>,
    pub unit: &'static str,
    pub quality: Quality,
    pub time: Option<Time>,
    pub age_seconds: Option<f64>,
    /// What is wrong, and what to check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip)]
    pub id: SignalId,
}

/// Whether a signal is a point, that is, one that a source supplies.
pub fn is_point(id: SignalId) -> bool {
    !id.signal.is_derived() && id.signal != Signal::Maintenance
}

/// Whether a reading is listed. Every point is listed, and a derived signal is listed only if it has a value.
pub fn is_shown((id, reading): &(SignalId, Reading)) -> bool {
    !id.signal.is_derived() || reading.value().is_some()
}

impl SignalView {
    /// `note` is the source's own description of a fault, if it gave one.
    pub fn new((id, reading): (SignalId, Reading), now: Time, note: Option<&String>) -> Self {
        let dimension = id.signal.dimension();
        let note = match reading {
            Reading::Good { .. } | Reading::NeverSeen => None,
            Reading::Stale { last, .. } => Some(format!("its last value was {}", dimension.show(last))),
            Reading::Faulty { fault, .. } => Some(note.cloned().unwrap_or_else(|| fault.to_string())),
        };
        let (value, quality, time) = (reading.value(), reading.quality(), reading.time());
        let age_seconds = time.map(|time| (now - time).as_seconds());
        Self {
            value,
            unit: if let Signal::Own(_) = id.signal { id.signal.symbol() } else { dimension.symbol() },
            quality,
            time,
            age_seconds,
            note,
            id,
        }
    }
}
