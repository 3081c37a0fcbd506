//! NVIDIA DSX Exchange: a building system that describes its own points, over MQTT.

mod bus;
mod merge;
mod metadata;
mod requests;
mod source;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::{Medium, Site};
use unstrand_model::time::Span;
use unstrand_model::wiring::Route;
use unstrand_model::yaml::{Scalar, Scalars};

pub use self::metadata::{Meaning, Metadata};
pub use self::survey::{Survey, survey};
use crate::access::{Access, Secret, Tls};
use crate::inbox::SampleSender;
use crate::mqtt::session::Broker;
use crate::point::Point;
use crate::source::{SharedConnections, Source, Task};
use crate::template;

const METADATA: &str = "BMS/v1/PUB/Metadata/";
const VALUE: &str = "BMS/v1/PUB/Value/";
const TOPICS: [&str; 2] = ["BMS/v1/PUB/Metadata/#", "BMS/v1/PUB/Value/#"];
const MAX_POINTS: usize = 1_000_000;
/// An unchanged value is repeated every 100 s, and one lost message must not make it stale.
const DEFAULT_STALE_AFTER: Span = Span::seconds(250);
const NAMED_KINDS: [EntityKind; 3] = [EntityKind::Feed, EntityKind::CoolingLoop, EntityKind::Rack];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    tls: Option<Tls>,
    stale_after: Option<Span>,
    integration: Option<Scalar>,
    #[serde(default)]
    ids: IndexMap<String, Scalar>,
    #[serde(default)]
    ignore: Scalars,
}

#[derive(Clone)]
pub(crate) struct Config {
    pub broker: Broker,
    pub stale_after: Span,
    /// Our integration name in the building system. Without it, nothing is published.
    integration: Option<String>,
    /// The site's entities, by kind and the building system's id.
    entities: HashMap<(EntityKind, String), Entity>,
    renamed: BTreeMap<Entity, String>,
    /// The suffixes of the topics to ignore.
    ignored: Vec<String>,
    points: Vec<Point>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Problem> {
        let integration = self.integration.map(|Scalar(name)| name);
        let is_level = |name: &String| {
            !name.is_empty() && name != "PUB" && !name.contains(|c: char| "/+#".contains(c) || c.is_control())
        };
        if !integration.iter().all(is_level) {
            return Err(at.key("integration").problem(
                "integration: is our one level of a topic, so it is not PUB, and has no /, + or #",
            ));
        }
        let mut renamed = BTreeMap::new();
        for (ours, Scalar(theirs)) in &self.ids {
            let entities = template::entities(site, ours, &NAMED_KINDS)
                .map_err(|why| at.key("ids").key(ours).problem(why))?;
            renamed.extend(
                entities.into_iter().map(|entity| (entity, template::fill(theirs, site.name_of(entity)))),
            );
        }
        let (mut entities, mut points) =
            (HashMap::new(), vec![Point::optional(Signal::DewPoint.of(Entity::Site))]);
        for entity in NAMED_KINDS
            .into_iter()
            .flat_map(|kind| (0..site.count(kind)).map(move |index| kind.entity(index)))
        {
            let theirs = renamed.get(&entity).cloned().unwrap_or(site.name_of(entity).into());
            if entities.insert((entity.kind(), theirs.clone()), entity).is_some() {
                return Err(at
                    .key("ids")
                    .problem(format!("ids: two entities would both be `{theirs}`; correct one")));
            }
            points.extend(points_of(entity, integration.is_some(), site));
        }
        let access = Access { username: self.username, password: self.password, token: None, tls: self.tls };
        Ok(Config {
            broker: Broker::new(&self.address, access, site_path, at)?,
            stale_after: self.stale_after.unwrap_or(DEFAULT_STALE_AFTER),
            integration,
            entities,
            renamed,
            ignored: self.ignore.0,
            points,
        })
    }
}

fn points_of(entity: Entity, may_write: bool, site: &Site) -> impl Iterator<Item = Point> {
    use Signal::*;
    let is_writable = may_write
        && matches!(entity, Entity::CoolingLoop(id) if site[id].medium == Medium::Liquid && !site[id].partial);
    let signals: &[Signal] = match entity {
        Entity::Feed(_) => &[Power, CurrentL1, CurrentL2, CurrentL3, CurrentLimit, LineVoltage],
        Entity::CoolingLoop(_) => &[
            SupplyTemp,
            ReturnTemp,
            Flow,
            Dp,
            SupplySetpoint,
            FlowSetpoint,
            DpSetpoint,
            Alarm,
            Leak,
            Heartbeat,
        ],
        _ => &[Power, SupplyTemp, ReturnTemp, Flow, Alarm, Leak],
    };
    signals.iter().filter_map(move |&signal| match signal {
        SupplySetpoint | Heartbeat if is_writable => {
            Some(Point::plain(signal.of(entity)).written_by(Some(Route::Direct(None))))
        }
        Heartbeat => None,
        _ => Some(Point::optional(signal.of(entity))),
    })
}

impl Config {
    fn entity(&self, kind: EntityKind, id: &str) -> Option<Entity> {
        self.entities.get(&(kind, id.to_owned())).copied()
    }
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        self.points.clone()
    }

    /// The topics are unknown until the building system's metadata arrives after connecting.
    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(source::run(self.clone(), site, sender))
    }

    fn stale_after(&self, _: SignalId) -> Option<Span> {
        Some(self.stale_after)
    }

    fn warnings(&self) -> Vec<String> {
        self.broker.warnings()
    }
}
