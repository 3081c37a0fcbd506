//! A `dsx` source: its connection, and whether the building system behind the broker is alive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use unstrand_model::message::Command;
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::bus::Bus;
use super::requests::Requests;
use super::{Config, METADATA, Meaning, Metadata, TOPICS, VALUE};
use crate::inbox::SampleSender;
use crate::mqtt::payload::MAX_PAYLOAD_BYTES;
use crate::mqtt::session::{Session, SessionEvent, refusal};

/// Three heartbeats are missed in this time.
const MAX_SILENCE: Span = Span::seconds(35);
const SILENT: &str = "the building system's heartbeat has stopped; check its link to the broker";
/// The time after connecting by which the retained metadata has arrived.
const SETTLING_TIME: Span = Span::seconds(2);

struct Client<'a> {
    config: &'a Config,
    sender: &'a SampleSender,
    bus: Bus<'a>,
    requests: Requests<'a>,
    connected: Option<Time>,
    refusal: Option<String>,
    /// For each client of the building system, the time of its last heartbeat and whether it has timed out.
    heartbeats: BTreeMap<String, (Time, bool)>,
    /// Whether the building system echoes our heartbeat. An echo also proves that our messages reach it.
    echoes: bool,
}

pub(crate) async fn run(config: Config, site: Arc<Site>, sender: SampleSender) {
    let client = Mutex::new(Client {
        config: &config,
        sender: &sender,
        bus: Bus::new(&config, &site, &sender),
        requests: Requests::new(&config, &sender),
        connected: None,
        refusal: None,
        heartbeats: BTreeMap::new(),
        echoes: false,
    });
    let client = || client.lock().unwrap_or_else(PoisonError::into_inner);
    let session = Session {
        broker: &config.broker,
        topics: TOPICS.into(),
        outgoing: sender.queue.as_ref(),
        encode: |command| {
            let (Command::Set { point, value }, Client { requests, bus, .. }) = (command, &mut *client())
            else {
                return Vec::new();
            };
            requests.send(point, value, bus)
        },
        will: None,
        max_payload: MAX_PAYLOAD_BYTES,
    };
    let watch = async {
        loop {
            sender.clock.sleep_until(sender.clock.now() + Span::seconds(1)).await;
            client().check();
        }
    };
    tokio::join!(session.run(|event| client().take(event)), watch);
}

impl Client<'_> {
    fn take(&mut self, event: SessionEvent) {
        match event {
            SessionEvent::Up => self.connected = Some(self.sender.clock.now()),
            SessionEvent::Down(why) => {
                (self.connected, self.refusal) = (None, None);
                self.sender.down(why);
            }
            SessionEvent::Refused(topic) => self.refusal = Some(refusal(topic)),
            SessionEvent::Message(publish)
                if self.config.ignored.iter().any(|end| is_end_of(end, &publish.topic)) => {}
            SessionEvent::Message(publish) => {
                if let Some(key) = publish.topic.strip_prefix(METADATA) {
                    let metadata = Metadata::parse(&publish.payload);
                    self.echoes |=
                        metadata.as_ref().is_some_and(|metadata| is_our_echo(metadata, self.config));
                    self.requests.describe(key, metadata.as_ref());
                    self.bus.describe(key, metadata);
                } else if let Some(key) = publish.topic.strip_prefix(VALUE) {
                    self.take_value(key, &publish.payload);
                }
            }
        }
    }

    fn take_value(&mut self, key: &str, payload: &[u8]) {
        let Some((metadata, value)) = self.bus.take(key, payload) else { return };
        let is_beat = metadata.meaning() == Some(Meaning::BmsHeartbeat);
        if is_beat {
            self.heartbeats.insert(key.into(), (self.sender.clock.now(), false));
            self.requests.record_heartbeat(metadata.id(), value);
        }
        if is_our_echo(metadata, self.config) || (is_beat && !self.echoes) {
            let beats = self.config.points.iter().filter(|point| point.signal.signal == Signal::Heartbeat);
            self.sender.send_now(MAX_SILENCE, beats.map(|point| (point.signal, Ok(value))));
        }
    }

    fn check(&mut self) {
        let now = self.sender.clock.now();
        // Which points a `scope` covers is not standardised, so one silent client invalidates all points.
        for (_, is_timed_out) in self
            .heartbeats
            .values_mut()
            .filter(|(beat, is_timed_out)| now - *beat > MAX_SILENCE && !is_timed_out)
        {
            *is_timed_out = true;
            self.bus.invalidate(SILENT);
        }
        let Some(connected) = self.connected else { return };
        let silence = self
            .heartbeats
            .iter()
            .find(|(_, (_, is_silent))| *is_silent)
            .map(|(key, _)| format!("{SILENT} (at {key})"));
        match self
            .refusal
            .clone()
            .or(silence)
            .or_else(|| self.bus.problem())
            .or_else(|| self.requests.problem())
        {
            None => self.sender.up(),
            Some(why) if now - connected >= SETTLING_TIME => self.sender.down(why),
            Some(_) => {}
        }
    }
}

fn is_our_echo(metadata: &Metadata, config: &Config) -> bool {
    let names = [Some(metadata.id()), metadata.integration.as_deref()];
    metadata.meaning() == Some(Meaning::BmsEcho)
        && config.integration.as_deref().is_some_and(|ours| names.contains(&Some(ours)))
}

fn is_end_of(end: &str, topic: &str) -> bool {
    topic.strip_suffix(end).is_some_and(|rest| rest.ends_with('/'))
}
