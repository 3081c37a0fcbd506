//! One JSON message per node, as an exporter on that node would send.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use unstrand_model::entity::{Entity, GpuId};
use unstrand_model::message::Sample;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;

/// Each GPU's cap is written to a subtopic of this one, named by the GPU's index.
pub(super) const CAP_TOPICS: &str = "hall/caps";

/// Per topic, each point with its GPU's key in the message.
pub(super) struct GpuTopics(BTreeMap<String, Vec<(SignalId, String)>>);

impl GpuTopics {
    pub fn new(site: &Site, points: &[SignalId]) -> Self {
        let mut topics: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &point in points {
            let Entity::Gpu(gpu) = point.entity else { continue };
            let slot = site.node_of(gpu).gpus.iter().position(|&other| other == gpu).unwrap_or_default();
            // The topic uses the node's number, since an id may contain characters that are special in MQTT
            // topics.
            topics
                .entry(format!("hall/nodes/{}", site[gpu].node.index() + 1))
                .or_default()
                .push((point, format!("gpu{slot}")));
        }
        Self(topics)
    }

    pub fn messages(&self, samples: &HashMap<SignalId, &Sample>) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|(topic, points)| {
            let mut message = json!({});
            for (sample, gpu) in points.iter().filter_map(|(point, gpu)| Some((samples.get(point)?, gpu))) {
                message["time"] = sample.time.0.into();
                message[gpu][sample.signal.signal.name()] = sample.value.map_or(Value::Null, Value::from);
            }
            (topic.as_str(), message.to_string())
        })
    }

    /// Each point, with the YAML keys that map it in a site file.
    pub fn site_points(&self, is_writable: bool) -> impl Iterator<Item = (SignalId, String)> {
        self.0.iter().flat_map(move |(topic, points)| {
            points.iter().map(move |(point, gpu)| {
                let (name, unit) = (point.signal.name(), point.signal.dimension().symbol());
                let mut keys = format!("topic: {topic}, json: /{gpu}/{name}, time: /time, unit: {unit}");
                if is_writable && point.signal == Signal::PowerCap {
                    keys += &format!(", writable: true, write_topic: {CAP_TOPICS}/{}", point.entity.index());
                }
                (*point, keys)
            })
        })
    }

    /// The cap that a message sets.
    pub fn written(&self, (topic, payload): (String, String)) -> Option<(SignalId, f64)> {
        let cap = Signal::PowerCap.of(GpuId::new(topic.rsplit('/').next()?.parse().ok()?));
        let watts = payload.parse().ok().filter(|watts: &f64| watts.is_finite())?;
        self.0.values().flatten().any(|point| point.0 == cap).then_some((cap, watts))
    }
}
