//! Readings as `read` and the HTTP API give them.

use std::collections::HashMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_controller::signal::SignalId;
use unstrand_controller::state::{Quality, Reading, State};
use unstrand_controller::time::Time;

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

/// Every point, and each derived signal that has a value. `notes` are the sources' own.
pub fn views(
    state: &State,
    readings: impl Iterator<Item = (SignalId, Reading)>,
    notes: &HashMap<SignalId, String>,
) -> IndexMap<String, SignalView> {
    let shown = readings.filter(|(id, reading)| !id.signal.is_derived() || reading.value().is_some());
    let view = |(id, reading): (SignalId, Reading)| {
        let dimension = id.signal.dimension();
        let note = match reading {
            Reading::Good { .. } | Reading::NeverSeen => None,
            Reading::Stale { last, .. } => Some(format!("its last value was {}", dimension.show(last))),
            Reading::Faulty { fault, .. } => {
                Some(notes.get(&id).cloned().unwrap_or_else(|| fault.to_string()))
            }
        };
        let (value, quality, time) = (reading.value(), reading.quality(), reading.time());
        let age_seconds = time.map(|time| (state.now() - time).as_seconds());
        (
            state.signal_name(id),
            SignalView { value, unit: dimension.symbol(), quality, time, age_seconds, note, id },
        )
    };
    shown.map(view).collect()
}
