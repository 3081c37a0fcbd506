//! Publishes setpoint requests and heartbeats, each on the topic that the metadata assigns to our
//! integration.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::{Span, Time};

use super::bus::{Bus, unit};
use super::{Config, Meaning, Metadata};
use crate::inbox::SampleSender;

/// The controller sends a heartbeat at least every 5 s. This limit reduces that to the specified one per 10
/// s.
const MIN_HEARTBEAT_INTERVAL: Span = Span(9500);
/// The specification requires every value to be repeated every 100 s.
const REPEAT_INTERVAL: Span = Span::seconds(90);

type Message = (String, String);

pub(super) struct Requests<'a> {
    config: &'a Config,
    sender: &'a SampleSender,
    /// The points that we may write, by topic suffix.
    granted: BTreeMap<String, Metadata>,
    last_requests: HashMap<Entity, (f64, Time)>,
    last_heartbeat: Time,
    /// The latest heartbeat of each of the building system's clients.
    bms_heartbeats: HashMap<String, f64>,
}

impl<'a> Requests<'a> {
    pub fn new(config: &'a Config, sender: &'a SampleSender) -> Self {
        Self {
            config,
            sender,
            granted: BTreeMap::new(),
            last_requests: HashMap::new(),
            last_heartbeat: Time::LONG_AGO,
            bms_heartbeats: HashMap::new(),
        }
    }

    pub fn describe(&mut self, key: &str, metadata: Option<&Metadata>) {
        match metadata.filter(|metadata| {
            metadata.integration.is_some() && metadata.integration == self.config.integration
        }) {
            Some(metadata) => self.granted.insert(key.into(), metadata.clone()),
            None => self.granted.remove(key),
        };
    }

    /// Explains why we cannot write, if an integration is configured but has no heartbeat point.
    pub fn problem(&self) -> Option<String> {
        let is_lacking =
            self.config.integration.is_some() && self.points(Meaning::OwnHeartbeat).next().is_none();
        is_lacking.then(|| self.ungranted("HeartbeatTimestampIntegration"))
    }

    fn ungranted(&self, point: &str) -> String {
        let name = self.config.integration.as_deref().unwrap_or_default();
        format!(
            "the building system has no single {point} for `{name}`; ask for one, or correct `integration`"
        )
    }

    pub fn record_heartbeat(&mut self, system: &str, beat: f64) {
        self.bms_heartbeats.insert(system.into(), beat);
    }

    pub fn send(&mut self, point: SignalId, value: f64, bus: &Bus) -> Vec<Message> {
        if point.signal == Signal::Heartbeat {
            return self.beat(point.entity, bus);
        }
        let request = self.request(point.entity, value);
        Vec::from_iter(request.map_err(|why| self.sender.refuse(point, &why)))
    }

    fn points(&self, meaning: Meaning) -> impl Iterator<Item = (&String, &Metadata)> {
        self.granted.iter().filter(move |(_, metadata)| metadata.meaning() == Some(meaning))
    }

    fn request(&mut self, cdu: Entity, celsius: f64) -> Result<Message, String> {
        // Without our heartbeat, the building system could not tell when to fall back to its own setpoint.
        self.problem().map_or(Ok(()), Err)?;
        let is_for_cdu = |(_, metadata): &(_, &Metadata)| {
            self.config.entity(EntityKind::CoolingLoop, metadata.id()) == Some(cdu)
        };
        let [(key, metadata)] = Vec::from_iter(self.points(Meaning::SupplyRequest).filter(is_for_cdu))[..]
        else {
            return Err(self.ungranted("LiquidTemperatureSpRequest of this CDU"));
        };
        let unit = unit(metadata, Signal::SupplySetpoint).map_err(|(_, why)| why)?;
        let raw = (celsius - unit.to_base(0.0)) / (unit.to_base(1.0) - unit.to_base(0.0));
        let message = self.message(key, ((raw * 1e3).round() / 1e3).into());
        self.last_requests.insert(cdu, (celsius, self.sender.clock.now()));
        Ok(message)
    }

    fn beat(&mut self, cdu: Entity, bus: &Bus) -> Vec<Message> {
        let (now, mut messages) = (self.sender.clock.now(), Vec::new());
        if now - self.last_heartbeat >= MIN_HEARTBEAT_INTERVAL {
            messages.extend(
                self.points(Meaning::OwnHeartbeat)
                    .map(|(key, _)| self.message(key, self.sender.clock.date().0.into())),
            );
            if !messages.is_empty() {
                self.last_heartbeat = now;
            }
            let echoes = self
                .points(Meaning::OwnEcho)
                .filter_map(|(key, metadata)| Some((key, *self.bms_heartbeats.get(metadata.id())?)));
            messages.extend(echoes.map(|(key, beat)| self.message(key, (beat as i64).into())));
        }
        // A request is repeated only while it is in force. Otherwise it would undo an operator's later
        // change.
        let is_in_force = |value: f64| {
            bus.value(Signal::SupplySetpoint.of(cdu)).is_some_and(|read| (read - value).abs() < 0.06)
        };
        if let Some(&(value, _)) = self
            .last_requests
            .get(&cdu)
            .filter(|&&(value, sent)| now - sent >= REPEAT_INTERVAL && is_in_force(value))
        {
            messages.extend(self.request(cdu, value));
        }
        messages
    }

    fn message(&self, key: &str, value: Value) -> Message {
        let topic = format!("BMS/v1/{}/Value/{key}", self.config.integration.as_deref().unwrap_or_default());
        (topic, json!({ "value": value, "timestamp": self.sender.clock.date().0, "quality": 1 }).to_string())
    }
}
