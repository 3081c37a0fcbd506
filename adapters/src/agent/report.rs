//! What an agent publishes. These field names are public: add, but never rename.
//!
//! A large site sends a million readings in a few seconds, so signal names are parsed without being copied.

use std::fmt;

use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use unstrand_model::agent::AgentStatus;
use unstrand_model::entity::EntityKind;
use unstrand_model::signal::Signal;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub status: AgentStatus,
    pub gpus: Vec<GpuReport>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct GpuReport {
    pub readings: Readings,
    /// Why the GPU's cap could not be set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// A JSON object keyed by signal name. Signals that the GPU does not support are left out.
#[derive(Clone)]
pub(super) struct Readings(pub Vec<(Signal, Reading)>);

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(super) enum Reading {
    Value(f64),
    Trouble(String),
}

impl Serialize for Readings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(signal, reading)| (signal.name(), reading)))
    }
}

impl<'de> Deserialize<'de> for Readings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ReadingsVisitor)
    }
}

struct ReadingsVisitor;

impl<'de> Visitor<'de> for ReadingsVisitor {
    type Value = Readings;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("readings by their signal")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Readings, A::Error> {
        let signals = EntityKind::Gpu.built_in_signals();
        let mut readings = Vec::with_capacity(signals.len());
        while let Some(name) = map.next_key::<&str>()? {
            match signals.iter().find(|signal| signal.name() == name) {
                Some(&signal) => readings.push((signal, map.next_value()?)),
                // A newer agent may report signals that this version does not know.
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(Readings(readings))
    }
}

impl<'de> Deserialize<'de> for Reading {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ReadingVisitor)
    }
}

struct ReadingVisitor;

impl Visitor<'_> for ReadingVisitor {
    type Value = Reading;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, or what is wrong")
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Reading, E> {
        Ok(Reading::Value(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Reading, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Reading, E> {
        self.visit_f64(value as f64)
    }

    fn visit_str<E: de::Error>(self, why: &str) -> Result<Reading, E> {
        Ok(Reading::Trouble(why.into()))
    }
}
