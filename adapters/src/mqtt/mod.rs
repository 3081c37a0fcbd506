//! MQTT 3.1.1.

mod client;
mod packets;
pub(crate) mod payload;
pub(crate) mod session;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Site, time_zone};
use unstrand_model::time::Span;
use unstrand_model::units::Unit;
use unstrand_model::yaml::Scalar;

use self::session::Broker;
use crate::access::{Access, Secret, Tls};
use crate::inbox::SampleSender;
use crate::point::{self, CommonKeys, Point, Points};
use crate::source::{SharedConnections, Source, Task};

/// Building systems repeat an unchanged value only every 100 s, and one lost message must not make it stale.
const DEFAULT_STALE_AFTER: Span = Span::minutes(5);
const MAX_TOPIC_LENGTH: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    tls: Option<Tls>,
    stale_after: Option<Span>,
    /// The zone of timestamps that have no offset.
    zone: Option<String>,
    #[serde(default)]
    #[schemars(schema_with = "unstrand_model::schema::points::<PointFile>")]
    points: Points,
    jobs_topic: Option<Scalar>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PointFile {
    topic: Scalar,
    json: Option<String>,
    time: Option<String>,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
    #[serde(default)]
    writable: bool,
    write_topic: Option<Scalar>,
    write_json: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub broker: Broker,
    pub stale_after: Span,
    /// The running task shares these.
    topics: Arc<IndexMap<String, Vec<TopicPoint>>>,
    /// This topic is also a key of `topics`.
    jobs_topic: Option<String>,
}

#[derive(Clone, Debug)]
struct TopicPoint {
    point: Point,
    /// JSON pointers to the value and to its timestamp.
    json: Option<String>,
    time: Option<String>,
    zone: Option<TimeZone>,
    /// The topic to which a new value is written, and the JSON pointer to the value in that payload.
    write: Option<(String, String)>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let access = Access { username: self.username, password: self.password, token: None, tls: self.tls };
        let broker = Broker::new(&self.address, access, site_path, at)?;
        let zone =
            self.zone.map(|name| time_zone(&name).map_err(|why| at.key("zone").problem(why))).transpose()?;
        let mut topics: IndexMap<_, Vec<_>> = IndexMap::new();
        let jobs_topic = self.jobs_topic.map(|topic| exact_topic(topic, "jobs_topic", at)).transpose()?;
        topics.extend(jobs_topic.clone().map(|topic| (topic, Vec::new())));
        if jobs_topic.is_none() || !self.points.is_empty() {
            for (topic, point) in point::resolve_all(self.points, site, at, resolve_point)? {
                topics.entry(topic).or_default().push(TopicPoint { zone: zone.clone(), ..point });
            }
        }
        topics.values_mut().for_each(Vec::shrink_to_fit);
        Ok(Config {
            broker,
            stale_after: self.stale_after.unwrap_or(DEFAULT_STALE_AFTER),
            topics: topics.into(),
            jobs_topic,
        })
    }
}

pub(crate) fn exact_topic(Scalar(topic): Scalar, key: &str, at: &KeyPath) -> Result<String, Problem> {
    if topic.is_empty()
        || topic.len() > MAX_TOPIC_LENGTH
        || topic.contains(|c: char| c == '+' || c == '#' || c.is_control())
    {
        return Err(at.key(key).problem(format!(
            "{key}: give one exact topic of at most {MAX_TOPIC_LENGTH} bytes, with no + or #"
        )));
    }
    Ok(topic)
}

fn resolve_point(
    signal: SignalId,
    written: PointFile,
    at: &KeyPath,
) -> Result<(String, TopicPoint), Problem> {
    let PointFile { topic, json, time, scale, offset, unit, writable, write_topic, write_json } = written;
    let topic = exact_topic(topic, "topic", at)?;
    for (key, pointer) in [("json", &json), ("time", &time), ("write_json", &write_json)] {
        if let Some(pointer) =
            pointer.as_ref().filter(|pointer| !pointer.is_empty() && !pointer.starts_with('/'))
        {
            let fixed = pointer.trim_start_matches(['$', '.']).replace('.', "/");
            return Err(at
                .key(key)
                .problem(format!("{key}: a JSON pointer starts with a slash; did you mean `/{fixed}`?")));
        }
    }
    if time.is_some() && json.is_none() {
        return Err(at
            .key("time")
            .problem("time: needs a JSON payload; add `json`, the pointer to the value"));
    }
    if !writable && (write_topic.is_some() || write_json.is_some()) {
        return Err(at.problem("`write_topic` and `write_json` need `writable: true`; add it"));
    }
    // Without a `write_topic`, a value is written to the topic that it is read from, by default in the same
    // format.
    let write = match write_topic {
        Some(own) => (exact_topic(own, "write_topic", at)?, write_json.unwrap_or_default()),
        None => (topic.clone(), write_json.or(json.clone()).unwrap_or_default()),
    };
    Ok((
        topic,
        TopicPoint {
            point: Point::new(signal, CommonKeys { scale, offset, unit, writable }, at)?,
            json,
            time,
            zone: None,
            write: writable.then_some(write),
        },
    ))
}

impl Config {
    fn place(&self, topic: &str, pointer: &str) -> String {
        let key = if pointer.is_empty() { String::new() } else { format!("`{pointer}` of ") };
        format!("{key}the topic {topic} at {}", self.broker.address)
    }
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        self.topics.values().flatten().map(|each| each.point).collect()
    }

    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        let place = |each: &TopicPoint| {
            let (topic, pointer) = each.write.as_ref()?;
            Some((each.point.signal, self.place(topic, pointer)))
        };
        self.topics.values().flatten().filter_map(place).collect()
    }

    fn read_addresses(&self) -> Vec<(SignalId, String)> {
        let points =
            self.topics.iter().flat_map(|(topic, points)| points.iter().map(move |each| (topic, each)));
        let sensors = points.filter(|(_, each)| each.write.is_none());
        sensors
            .map(|(topic, each)| {
                (each.point.signal, self.place(topic, each.json.as_deref().unwrap_or_default()))
            })
            .collect()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(client::run(self.clone(), site, sender))
    }

    fn stale_after(&self, _: SignalId) -> Option<Span> {
        Some(self.stale_after)
    }

    fn warnings(&self) -> Vec<String> {
        self.broker.warnings()
    }

    fn echoed_points(&self) -> Vec<Point> {
        let points =
            self.topics.iter().flat_map(|(topic, points)| points.iter().map(move |point| (topic, point)));
        points
            .filter(|(topic, point)| point.write.as_ref().is_some_and(|write| write.0 == **topic))
            .map(|(_, each)| each.point)
            .collect()
    }
}
