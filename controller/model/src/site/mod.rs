//! The site model: what is installed, how it is connected, and its limits.

mod act;
mod allocation;
mod build;
mod dependants;
mod file;
mod floors;
mod freezes;
mod gaps;
mod heat_shares;
pub mod id_ranges;
mod labels;
mod local_time;
mod plausible;
pub mod power;
mod rack_types;
mod redundancy;
#[cfg(test)]
mod tests;

use std::iter::successors;
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::act::{Act, ActMode, ActionKind, Consent, DEFAULT_SUPPLY_STEP, Leasing, PowerMode};
pub use self::build::SiteFile;
pub use self::file::{Coolant, Medium, Param, Params, Prices, Retention, schema};
pub use self::floors::{Floor, Shedding};
pub use self::freezes::{DAY_NAMES, Freeze, day_name};
pub use self::labels::Labels;
pub use self::local_time::time_zone;
pub use self::plausible::PlausibleRanges;
use crate::entity::{Entity, EntityKind, FeedId, GpuId, LoopId, NodeId, RackId};
use crate::problem::suggest;
use crate::signal::{Signal, SignalId, Signals};
use crate::site::power::{LimitKind, PowerModel};
use crate::time::Span;
use crate::units::{Amps, Celsius, Kelvin, Kilopascals, LitresPerMinute, Megahertz, Volts, Watts};
use crate::version::Version;

#[derive(Debug)]
pub struct Site {
    pub name: String,
    /// The version of the site file. A site that is embedded in a scenario has none.
    pub version: Option<Version>,
    pub tick: Span,
    pub time_zone: Option<jiff::tz::TimeZone>,
    pub signals: Arc<Signals>,
    pub labels: Labels,
    pub contracted_power: Option<Watts>,
    pub dew_point_margin: Kelvin,
    pub history: Retention,
    pub prices: Prices,
    pub feeds: Vec<Feed>,
    /// Feeds that back each other up, and so share their spare watts. Every feed is in exactly one set.
    pub redundant_sets: Vec<Vec<FeedId>>,
    pub power: PowerModel,
    pub cooling_loops: Vec<CoolingLoop>,
    pub racks: Vec<Rack>,
    pub nodes: Vec<Node>,
    pub gpus: Vec<Gpu>,
    /// The most GPUs on one node.
    pub largest_node: u32,
    pub params: Params,
    pub act: Act,
    pub floors: Vec<Floor>,
    pub shedding: Shedding,
    names: HashMap<String, Entity>,
}

#[derive(Debug)]
pub struct Feed {
    pub id: String,
    pub parent: Option<FeedId>,
    pub children: Vec<FeedId>,
    pub limit: Watts,
    /// The limit of each phase, where the voltage is known.
    pub phase_limit: Option<Amps>,
    pub phases: u8,
    /// For a single-phase feed, the phase of its parent that it is on, from 0.
    pub phase: Option<usize>,
    /// Whether the limit is on current or apparent power, so that a poor power factor reaches it sooner.
    pub limits_current: bool,
    /// The feed's output power divided by its input power.
    pub efficiency: f64,
    /// Whether the feed is a catcher or lies below one. It then carries a rack only when the rack's other
    /// feeds are lost.
    pub is_catcher: bool,
    /// Whether it or a feed above it supplies the building's plant, and not IT equipment.
    pub is_mechanical: bool,
    pub voltage: Option<Volts>,
    pub power_factor: Option<f64>,
    pub static_cap: Option<Watts>,
    pub other_load: Option<Watts>,
    /// How long the feed may carry more than its limit.
    pub ride_through: Span,
    /// The racks plugged into this feed itself.
    pub own_racks: Vec<RackId>,
    /// The racks on it or anywhere below it.
    pub racks: Vec<RackId>,
    /// The index of the feed's set in [`Site::redundant_sets`].
    pub set: usize,
    /// The feeds at its own level that take over some of its load when it is lost.
    pub backups: Vec<FeedId>,
}

impl Feed {
    /// Whether the site file lists no feed and no rack on it.
    pub fn has_nothing_listed(&self) -> bool {
        self.children.is_empty() && self.own_racks.is_empty()
    }
}

#[derive(Debug)]
pub struct CoolingLoop {
    pub id: String,
    pub parent: Option<LoopId>,
    pub children: Vec<LoopId>,
    pub medium: Medium,
    pub coolant: Coolant,
    /// How much colder than this loop's supply its parent's must be.
    pub approach: Kelvin,
    pub supply_temp: Range<Celsius>,
    pub return_temp: Range<Celsius>,
    pub flow: Range<LitresPerMinute>,
    /// The differential pressure range, for a loop whose flow is set by pressure.
    pub dp: Range<Kilopascals>,
    /// The most heat that the loop can remove.
    pub capacity: Option<Watts>,
    pub partial: bool,
    /// Whether it carries the chillers' heat to the towers. It then has no parent, children or racks.
    pub is_condenser: bool,
    /// The racks that name it as their `cooling_loop` or `air_loop`.
    pub racks: Vec<RackId>,
}

impl CoolingLoop {
    /// Whether this is a liquid loop that serves racks directly, so that its supply must stay above the dew
    /// point.
    pub fn can_condense(&self) -> bool {
        self.medium == Medium::Liquid && !self.racks.is_empty()
    }
}

#[derive(Debug)]
pub struct Rack {
    pub id: String,
    pub feeds: Vec<FeedId>,
    pub cooling_loop: Option<LoopId>,
    pub air_loop: Option<LoopId>,
    pub zone: Option<String>,
    /// The scheduler moves work only between racks of the same partition.
    pub partition: Option<String>,
    pub other_load: Option<Watts>,
    pub inlet_temp: Range<Celsius>,
    pub nodes: Vec<NodeId>,
}

impl Rack {
    /// The loop that carries its GPUs' heat.
    pub fn gpu_loop(&self) -> Option<LoopId> {
        self.cooling_loop.or(self.air_loop)
    }
}

#[derive(Debug)]
pub struct Node {
    pub id: String,
    pub rack: RackId,
    pub gpus: Vec<GpuId>,
    pub overhead: Option<Watts>,
    /// The node's draw per watt of GPU power, including fans and conversion losses.
    pub per_gpu_watt: f64,
    /// The node's draw when its GPUs draw nothing.
    pub base_load: Option<Watts>,
    pub gpu_cap: Range<Watts>,
    pub gpu_temp: Range<Celsius>,
    /// Its `max` is that of `gpu_temp`, unless the site file gives one.
    pub gpu_memory_temp: Range<Celsius>,
    /// The clock at which its GPUs reach their peak FLOPS.
    pub gpu_clock: Option<Megahertz>,
}

impl Node {
    /// How much hotter a GPU's memory may run than its die.
    pub fn memory_allowance(&self) -> Kelvin {
        self.gpu_memory_temp.max.zip(self.gpu_temp.max).map_or(Kelvin::ZERO, |(memory, die)| memory - die)
    }

    /// The node's maximum draw while its GPUs together draw `gpus`.
    pub fn draw(&self, gpus: Watts) -> Option<Watts> {
        Some(self.base_load? + gpus * self.per_gpu_watt)
    }
}

#[derive(Debug)]
pub struct Gpu {
    pub id: String,
    pub node: NodeId,
    /// A copy of the node's rack, for fast lookup.
    rack: RackId,
}

/// The bounds of a value, and the value held when the controller is not in control.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Range<T> {
    pub min: Option<T>,
    pub max: Option<T>,
    pub safe: Option<T>,
}

impl<T> Default for Range<T> {
    fn default() -> Self {
        Self { min: None, max: None, safe: None }
    }
}

impl<T: crate::units::Measure> Range<T> {
    /// The same range in plain numbers, for code that treats every kind of value alike.
    pub fn to_f64(&self) -> Range<f64> {
        Range { min: self.min.map(T::value), max: self.max.map(T::value), safe: self.safe.map(T::value) }
    }
}

macro_rules! tables {
    ($($id:ident => $table:ident: $item:ident, $all:ident;)*) => {$(
        impl Index<$id> for Site {
            type Output = $item;
            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }

        impl Site {
            pub fn $all(&self) -> impl Iterator<Item = $id> + Clone + use<> {
                (0..self.$table.len()).map($id::new)
            }
        }
    )*};
}

tables! {
    FeedId => feeds: Feed, feed_ids;
    LoopId => cooling_loops: CoolingLoop, loop_ids;
    RackId => racks: Rack, rack_ids;
    NodeId => nodes: Node, node_ids;
    GpuId => gpus: Gpu, gpu_ids;
}

impl Site {
    /// How many entities of a kind the site file lists. Jobs are not among them.
    pub fn count(&self, kind: EntityKind) -> usize {
        match kind {
            EntityKind::Site => 1,
            EntityKind::Feed => self.feeds.len(),
            EntityKind::CoolingLoop => self.cooling_loops.len(),
            EntityKind::Rack => self.racks.len(),
            EntityKind::Node => self.nodes.len(),
            EntityKind::Gpu => self.gpus.len(),
            EntityKind::Job => 0,
        }
    }

    pub fn entities(&self, kind: EntityKind) -> impl Iterator<Item = Entity> + use<> {
        (0..self.count(kind)).map(move |index| kind.entity(index))
    }

    /// An entity's id. The site does not know job ids, so every job is named `job`.
    pub fn name_of(&self, entity: impl Into<Entity>) -> &str {
        match entity.into() {
            Entity::Site => "site",
            Entity::Feed(id) => &self[id].id,
            Entity::CoolingLoop(id) => &self[id].id,
            Entity::Rack(id) => &self[id].id,
            Entity::Node(id) => &self[id].id,
            Entity::Gpu(id) => &self[id].id,
            Entity::Job(_) => "job",
        }
    }

    pub fn signal_name(&self, id: SignalId) -> String {
        format!("{}.{}", self.name_of(id.entity), id.signal.name())
    }

    pub fn entity(&self, name: &str) -> Option<Entity> {
        self.names.get(name).copied()
    }

    /// The entity called `name` among `kinds`, or a message with the nearest valid name.
    pub fn find(&self, name: &str, kinds: &[EntityKind]) -> Result<Entity, String> {
        let wanted = kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" or ");
        match self.entity(name) {
            Some(entity) if kinds.contains(&entity.kind()) => Ok(entity),
            Some(entity) => Err(format!("`{name}` is a {}; name a {wanted} here", entity.kind().name())),
            None => {
                let entities = kinds.iter().flat_map(|&kind| self.entities(kind));
                // The spelling comparison runs for every error, so on a huge site only the first names are
                // candidates.
                let names = entities.take(2000).map(|entity| self.name_of(entity));
                let wanted = if kinds.len() == 1 { &wanted } else { "entity" };
                Err(format!("no {wanted} has the id `{name}`; {}", suggest(name, names)))
            }
        }
    }

    /// The signal called `<entity>.<signal>` that a source may supply.
    pub fn find_point(&self, name: &str) -> Result<SignalId, String> {
        let id = self.find_among(name, |signal| !signal.is_derived())?;
        let refuse =
            |inputs| Err(format!("`{}` is computed from {inputs}; map those instead", id.signal.name()));
        id.signal.made_from().map_or(Ok(id), refuse)
    }

    /// Like [`Self::find_point`], but also accepts derived signals.
    pub fn find_signal(&self, name: &str) -> Result<SignalId, String> {
        self.find_among(name, |_| true)
    }

    fn find_among(&self, name: &str, is_suggested: fn(Signal) -> bool) -> Result<SignalId, String> {
        let (entity, signal) = name
            .rsplit_once('.')
            .ok_or_else(|| format!("write `{name}` as <entity>.<signal>, such as pdu-1.power"))?;
        let entity = self.find(entity, &EntityKind::ALL)?;
        Ok(self.signals.find(entity.kind(), signal, is_suggested)?.of(entity))
    }

    /// Like [`Self::find_signal`], without the cost of building an error message.
    pub fn point(&self, name: &str) -> Option<SignalId> {
        let (entity, signal) = name.rsplit_once('.')?;
        let (entity, signal) = (self.entity(entity)?, self.signals.named(signal)?);
        entity.kind().has(signal).then(|| signal.of(entity))
    }

    pub fn root_feeds(&self) -> impl Iterator<Item = FeedId> {
        self.feed_ids().filter(|&feed| self[feed].parent.is_none())
    }

    /// Each rack's load while its GPUs draw `gpu_load`. Loads that the site file does not declare are left out, which is
    /// safe because no cap rises on a feed that has one.
    pub fn rack_loads(&self, gpu_load: impl Fn(GpuId) -> Option<Watts>) -> Vec<Watts> {
        let node_load = |&node: &NodeId| {
            let gpus = self[node].gpus.iter().filter_map(|&gpu| gpu_load(gpu)).sum();
            self[node].draw(gpus).unwrap_or(gpus)
        };
        self.racks.iter().map(|rack| rack.nodes.iter().map(node_load).chain(rack.other_load).sum()).collect()
    }

    pub fn limit_name(&self, of: LimitKind) -> &str {
        match of {
            LimitKind::Feed(feed) => &self[feed].id,
            LimitKind::Contract => "the contracted power",
            LimitKind::Grid => "the site's power limit",
        }
    }

    /// The name of a limit as it appears in the site file and in JSON.
    pub fn limit_id(&self, of: LimitKind) -> &str {
        match of {
            LimitKind::Feed(feed) => &self[feed].id,
            LimitKind::Contract => "contracted_power",
            LimitKind::Grid => "power_limit",
        }
    }

    /// A feed, its parent, and so on to the root.
    pub fn upstream(&self, feed: FeedId) -> impl Iterator<Item = FeedId> {
        successors(Some(feed), |&feed| self[feed].parent)
    }

    /// A cooling loop, its parent, and so on to the root.
    pub fn loops_upstream(&self, first: impl Into<Option<LoopId>>) -> impl Iterator<Item = LoopId> {
        successors(first.into(), |&id| self[id].parent)
    }

    /// Whether `feed` is `top` or lies below it.
    pub fn is_under(&self, feed: FeedId, top: FeedId) -> bool {
        self.upstream(feed).any(|above| above == top)
    }

    /// Every feed that carries some of a rack's load, once each.
    pub fn feeds_above(&self, rack: RackId) -> Vec<FeedId> {
        self.feeds_supplying(&self[rack].feeds)
    }

    /// These feeds and all above them, once each.
    pub fn feeds_supplying(&self, cords: &[FeedId]) -> Vec<FeedId> {
        let mut feeds: Vec<_> = cords.iter().flat_map(|&feed| self.upstream(feed)).collect();
        feeds.sort_unstable();
        feeds.dedup();
        feeds
    }

    #[inline]
    pub fn node_of(&self, gpu: GpuId) -> &Node {
        &self[self[gpu].node]
    }

    #[inline]
    pub fn rack_of(&self, gpu: GpuId) -> RackId {
        self[gpu].rack
    }

    pub fn gpus_in(&self, rack: RackId) -> impl Iterator<Item = GpuId> {
        self[rack].nodes.iter().flat_map(|&node| self[node].gpus.iter().copied())
    }

    pub fn gpus_cooled_by(&self, cooling_loop: LoopId) -> impl Iterator<Item = GpuId> {
        self.racks_cooled_by(cooling_loop).flat_map(|rack| self.gpus_in(rack))
    }

    /// The racks whose GPUs give their heat to this loop itself.
    pub fn racks_cooled_by(&self, cooling_loop: LoopId) -> impl Iterator<Item = RackId> {
        self[cooling_loop]
            .racks
            .iter()
            .copied()
            .filter(move |&rack| self[rack].gpu_loop() == Some(cooling_loop))
    }
}
