//! The state received from the bus: each point's metadata joined to its latest value.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;
use unstrand_model::entity::Entity;
use unstrand_model::message::{Fault, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Unit;

use super::merge::{Member, merge};
use super::{Config, MAX_POINTS, Meaning, Metadata};
use crate::inbox::{Flaw, Reading, SampleSender};
use crate::mqtt::payload::MAX_PAYLOAD_BYTES;
use crate::values::{age, json_number};

const GOOD_QUALITY: f64 = 1.0;
const NO_VALUE_YET: &str = "no value yet; the building system repeats each every 100 s";

pub(super) struct Bus<'a> {
    config: &'a Config,
    site: &'a Site,
    sender: &'a SampleSender,
    /// Keyed by the topic suffix that a point's metadata and value share.
    tags: HashMap<String, Tag>,
    signals: HashMap<SignalId, Contributors>,
}

#[derive(Default)]
struct Tag {
    metadata: Option<Box<Metadata>>,
    /// The signal that this point contributes to, and the quantity that the point itself measures.
    target: Option<(SignalId, Signal)>,
    /// The raw value. It is kept even before the metadata arrives, since the next value may be 100 s away.
    latest: Option<(Time, Reading)>,
}

struct Contributors {
    tags: BTreeSet<String>,
    last_sent: (Time, Option<f64>),
}

impl<'a> Bus<'a> {
    pub fn new(config: &'a Config, site: &'a Site, sender: &'a SampleSender) -> Self {
        Self { config, site, sender, tags: HashMap::new(), signals: HashMap::new() }
    }

    fn tag(&mut self, key: &str) -> Option<&mut Tag> {
        if !self.tags.contains_key(key) && self.tags.len() < MAX_POINTS {
            self.tags.insert(key.into(), Tag::default());
        }
        self.tags.get_mut(key)
    }

    /// Stores a point's metadata. `None` withdraws the point.
    pub fn describe(&mut self, key: &str, metadata: Option<Metadata>) {
        let target = metadata.as_ref().and_then(|metadata| match metadata.meaning()? {
            Meaning::Reading(kind, signal) => {
                Some((signal.of(self.config.entity(kind, metadata.id())?), signal))
            }
            Meaning::Air(signal) => Some((Signal::DewPoint.of(Entity::Site), signal)),
            _ => None,
        });
        let metadata = metadata.map(Box::new);
        let Some(tag) = self.tag(key).filter(|tag| tag.metadata != metadata) else { return };
        tag.metadata = metadata;
        for earlier in signals_of(std::mem::replace(&mut tag.target, target)) {
            self.signals.entry(earlier).and_modify(|contributors| _ = contributors.tags.remove(key));
        }
        for id in signals_of(target) {
            let new = || Contributors { tags: BTreeSet::new(), last_sent: (Time::LONG_AGO, None) };
            self.signals.entry(id).or_insert_with(new).tags.insert(key.into());
            self.send_merged(id);
        }
    }

    /// Returns the point's metadata with its value, if both are there and the value is good and fresh.
    pub fn take(&mut self, key: &str, payload: &[u8]) -> Option<(&Metadata, f64)> {
        let (clock, stale_after) = (&self.sender.clock, self.config.stale_after);
        let (now, read) =
            (clock.now(), parse(payload).and_then(|(value, stamp)| Ok((value, age(&stamp, clock)?))));
        let time = read.as_ref().map_or(now, |&(_, age)| now - age);
        let tag = self.tag(key)?;
        // Ignore a value older than the stored one (reordered or resent). A few milliseconds are only
        // rounding.
        if tag.latest.as_ref().is_some_and(|(latest, earlier)| earlier.is_ok() && *latest - time > Span(50)) {
            return None;
        }
        let value = read.as_ref().ok().filter(|(_, age)| *age < stale_after).map(|&(value, _)| value);
        tag.latest = Some((time, read.map(|(value, _)| value)));
        signals_of(tag.target).for_each(|id| self.send_merged(id));
        self.tags.get(key)?.metadata.as_deref().zip(value)
    }

    pub fn value(&self, id: SignalId) -> Option<f64> {
        self.signals.get(&id)?.last_sent.1
    }

    /// Explains why no point matches the site, or why none matches an entity listed under `ids`.
    pub fn problem(&self) -> Option<String> {
        if !self.signals.is_empty() {
            let found: HashSet<_> = self.signals.keys().map(|id| id.entity).collect();
            let (_, id) = self.config.renamed.iter().find(|(entity, _)| !found.contains(entity))?;
            return Some(format!("no metadata names `{id}`; correct `ids`"));
        }
        let is_reading = |metadata: &&Metadata| matches!(metadata.meaning(), Some(Meaning::Reading(..)));
        Some(
            match self
                .tags
                .values()
                .filter_map(|tag| tag.metadata.as_deref())
                .filter(is_reading)
                .map(Metadata::id)
                .min()
            {
                Some(id) => format!(
                    "none of its ids, such as `{id:.200}`, is in the site file; use the same, or add `ids`"
                ),
                None => "no metadata has come yet; the building system repeats it every 100 s".into(),
            },
        )
    }

    /// Marks every value as lost. Values that are sent only on change are meaningless once their publisher is
    /// gone.
    pub fn invalidate(&mut self, why: &str) {
        let now = self.sender.clock.now();
        self.tags.values_mut().for_each(|tag| tag.latest = Some((now, Err((Fault::Lost, why.into())))));
        Vec::from_iter(self.signals.keys().copied()).into_iter().for_each(|id| self.send_merged(id));
    }

    fn send_merged(&mut self, signal: SignalId) {
        let (now, stale_after) = (self.sender.clock.now(), self.config.stale_after);
        let Some(contributors) = self.signals.get(&signal) else { return };
        let members: Vec<_> = contributors.tags.iter().filter_map(|key| self.member(key, now)).collect();
        let (time, value, fresh_for, note) = match merge(signal.signal, &members) {
            None => return,
            Some(Ok((value, oldest, newest))) => {
                let time = newest.max(contributors.last_sent.0);
                (time, Ok(value), (oldest + stale_after - time).max(Span::ZERO), None)
            }
            Some(Err((fault, note))) => (now, Err(fault), stale_after, Some(note)),
        };
        self.signals.entry(signal).and_modify(|contributors| contributors.last_sent = (time, value.ok()));
        self.sender.send([(Sample { signal, time, value, fresh_for }, note)]);
    }

    fn member<'b>(&'b self, key: &'b str, now: Time) -> Option<Member<'b>> {
        let Tag { metadata, target, latest } = self.tags.get(key)?;
        let (metadata, (id, signal)) = (metadata.as_ref()?, (*target)?);
        let (time, raw) = latest.clone().unwrap_or((now, Err((Fault::UnknownAge, NO_VALUE_YET.into()))));
        let reading = raw.and_then(|raw| match in_own_unit(raw, metadata, signal)? {
            _ if now - time > self.config.stale_after => {
                Err((Fault::UnknownAge, format!("the last value at {key} is from {time}")))
            }
            value if self.site.plausible(signal.of(id.entity)).contains(&value) => Ok(value),
            _ => Err((
                Fault::Absurd,
                format!(
                    "{raw:?} {} at {key} is impossible",
                    metadata.eng_unit.as_deref().unwrap_or_default()
                ),
            )),
        });
        Some(Member { tag: key, metadata, signal, time, reading })
    }
}

/// The signals that a point contributes to. A leak is an alarm too. It comes first, since an alarm alone raises the flow.
fn signals_of(target: Option<(SignalId, Signal)>) -> impl Iterator<Item = SignalId> {
    target.into_iter().flat_map(|(id, _)| {
        [id].into_iter().chain((id.signal == Signal::Leak).then_some(Signal::Alarm.of(id.entity)))
    })
}

/// The value and its timestamp.
fn parse(payload: &[u8]) -> Result<(f64, Value), Flaw> {
    let message = Some(payload)
        .filter(|payload| payload.len() <= MAX_PAYLOAD_BYTES)
        .and_then(|json| serde_json::from_slice(json).ok());
    let mut message: Value = message
        .filter(|message: &Value| {
            ["value", "timestamp", "quality"].iter().all(|key| message.get(key).is_some())
        })
        .ok_or((
            Fault::Unreadable,
            "the message is not JSON of at most 1 MiB with a value, a timestamp and a quality".into(),
        ))?;
    if message["quality"].as_f64() != Some(GOOD_QUALITY) {
        return Err((
            Fault::Distrusted,
            format!("the building system gives it quality {:.20}", message["quality"].to_string()),
        ));
    }
    Ok((json_number(&message["value"], false)?, message["timestamp"].take()))
}

pub(super) fn unit(metadata: &Metadata, signal: Signal) -> Result<Unit, Flaw> {
    let written = metadata.eng_unit.as_deref().unwrap_or_default();
    let unit = written.parse::<Unit>().ok().filter(|unit| unit.dimension == signal.dimension());
    unit.ok_or_else(|| {
        (
            Fault::Unreadable,
            format!(
                "its engUnit `{written:.20}` is no {}; have its metadata corrected",
                signal.dimension().name()
            ),
        )
    })
}

fn in_own_unit(raw: f64, metadata: &Metadata, signal: Signal) -> Reading {
    if signal.is_alarm() { Ok(raw) } else { Ok(unit(metadata, signal)?.to_base(raw)) }
}
