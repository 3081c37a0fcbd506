//! Turns a site file into a [`Site`], and checks that it makes sense.

use std::iter::successors;

use super::file::{self, Coolant, Medium};
use super::{CoolingLoop, Feed, Gpu, Node, Rack, Range, Site, id_ranges, redundancy};
use crate::entity::{Entity, EntityKind, FeedId, GpuId, LoopId, NodeId, RackId};
use crate::problem::{FileErrors, KeyPath, Problem};
use crate::time::Span;
use crate::units::{Amps, Dimension, Kelvin, Measure, Quantity, Watts};
use crate::version;
use crate::yaml::{Document, Raw, Scalar};

const LONGEST_ID: usize = 200;
const DEEPEST_TREE: usize = 32;
const MOST_FEEDS_PER_RACK: usize = 16;
const USUAL_RIDE_THROUGH: Span = Span::seconds(10);
const MOST_ENTITIES: usize = 1_000_000;

/// A checked site, and the blocks that only the adapters and the daemon can read.
pub struct SiteFile {
    pub site: Site,
    pub sources: Vec<Raw>,
    pub http: Option<Raw>,
    pub publish: Option<Raw>,
    pub standby: Option<Raw>,
}

impl SiteFile {
    pub fn from_document(document: &Document) -> Result<Self, FileErrors> {
        let mut file = Self::from_yaml(document.root(), &KeyPath::default())
            .map_err(|problems| document.locate(problems))?;
        file.site.version = Some(version::of(document.text()));
        Ok(file)
    }

    /// Reads the site that stands at `at` in a document.
    pub fn from_yaml(raw: &Raw, at: &KeyPath) -> Result<Self, Vec<Problem>> {
        let top: file::Top = raw.parse(at)?;
        raw.refuse_blanks_in(&["sources", "http", "publish", "standby"], at)?;
        if top.history.max_size.0 <= 0.0 {
            return Err(at
                .key("history")
                .key("max_size")
                .problem("max_size: would keep nothing; give the room that the store may take")
                .into());
        }
        let usual = Site::blank();
        let site = Site {
            name: top.name.0,
            tick: top.tick.unwrap_or(usual.tick),
            contracted_power: top.contracted_power,
            dew_point_margin: top.dew_point_margin.unwrap_or(usual.dew_point_margin),
            history: top.history,
            prices: top.prices,
            largest_node: top.nodes.iter().map(|node| u32::from(node.gpus)).max().unwrap_or(0),
            params: top.params,
            ..usual
        };
        let mut builder = Builder { site, problems: Vec::new() };
        builder.check_top(at);
        builder.add_feeds(top.feeds, &at.key("feeds"));
        builder.add_loops(top.cooling_loops, &at.key("cooling_loops"));
        // What follows walks the trees, which must hold no cycle.
        if builder.problems.is_empty() {
            builder.add_racks(top.racks, &at.key("racks"));
            builder.add_nodes(top.nodes, &at.key("nodes"));
        }
        let Builder { mut site, mut problems } = builder;
        if problems.is_empty() {
            site.act = top.act.resolve(&site, &at.key("act"), &mut problems);
            redundancy::analyse(&mut site);
        }
        if problems.is_empty() {
            Ok(Self {
                site,
                sources: top.sources,
                http: top.http,
                publish: top.publish,
                standby: top.standby,
            })
        } else {
            Err(problems)
        }
    }
}

impl Site {
    /// With nothing in it, and every default.
    pub(crate) fn blank() -> Self {
        Self {
            name: String::new(),
            version: None,
            tick: Span::seconds(5),
            contracted_power: None,
            dew_point_margin: Kelvin(3.0),
            history: Default::default(),
            prices: Default::default(),
            feeds: Vec::new(),
            redundant_sets: Vec::new(),
            sharing_levels: Vec::new(),
            cooling_loops: Vec::new(),
            racks: Vec::new(),
            nodes: Vec::new(),
            gpus: Vec::new(),
            largest_node: 0,
            params: Default::default(),
            act: super::Act::default(),
            names: [("site".to_owned(), Entity::Site)].into_iter().collect(),
        }
    }
}

struct Builder {
    site: Site,
    problems: Vec<Problem>,
}

impl Builder {
    fn refuse(&mut self, at: &KeyPath, key: &str, message: impl Into<String>) {
        self.problems.push(at.key(key).problem(message));
    }

    fn check_top(&mut self, at: &KeyPath) {
        if self.site.name.contains(char::is_control) {
            self.refuse(at, "name", "name: remove the line break or other control character");
        }
        if !(Span(10)..=Span::minutes(60)).contains(&self.site.tick) {
            self.refuse(at, "tick", "tick: must lie between 10ms and 1h");
        }
        if self.site.contracted_power.is_some_and(|power| power < Watts(1.0)) {
            self.refuse(at, "contracted_power", "contracted_power: must be at least 1 W; check the unit");
        }
        let (prices, at) = (self.site.prices.clone(), at.key("prices"));
        if prices.currency.is_some_and(|name| name.len() > 16 || name.contains(char::is_control)) {
            self.refuse(&at, "currency", "currency: give a short name, such as USD");
        }
        for (key, price) in [
            ("per_kwh", prices.per_kwh),
            ("per_kw_month", prices.per_kw_month),
            ("per_gpu_hour", prices.per_gpu_hour),
            ("per_m3_water", prices.per_m3_water),
            ("water_litres_per_kwh", prices.water_litres_per_kwh),
        ] {
            if price.is_some_and(|price| !(0.0..=1e12).contains(&price)) {
                self.refuse(&at, key, format!("{key}: must lie between 0 and 1e12"));
            }
        }
    }

    fn declare(&mut self, id: &str, entity: impl Into<Entity>, at: &KeyPath) {
        if id.trim().is_empty() || id.len() > LONGEST_ID || id.contains(char::is_control) {
            self.refuse(at, "id", format!("an id is one line of 1 to {LONGEST_ID} characters"));
        } else if let Some(earlier) = self.site.entity(id) {
            self.refuse(
                at,
                "id",
                format!("the id `{id}` is already taken by a {}; rename one of them", earlier.kind().name()),
            );
        } else {
            self.site.names.insert(id.to_owned(), entity.into());
        }
    }

    /// The index of the entity that `name` refers to.
    fn reference(
        &mut self,
        name: Option<&Scalar>,
        kind: EntityKind,
        at: &KeyPath,
        key: &str,
    ) -> Option<usize> {
        self.site.find(&name?.0, &[kind]).map_err(|why| self.refuse(at, key, why)).ok().map(Entity::index)
    }

    fn check_range<T: Measure>(&mut self, range: &Range<T>, at: &KeyPath, key: &str) {
        let (min, safe, max) = (("min", range.min), ("safe", range.safe), ("max", range.max));
        for ((low_name, low), (high_name, high)) in [(min, max), (min, safe), (safe, max)] {
            if let Some((low, high)) = low.zip(high).filter(|(low, high)| low > high) {
                return self.refuse(
                    at,
                    key,
                    format!("{key}: {low_name} ({low}) is above {high_name} ({high}); correct one"),
                );
            }
        }
    }

    /// Resolves each member's `parent`, and refuses cycles.
    fn tree(&mut self, parents: Vec<Option<Scalar>>, kind: EntityKind, at: &KeyPath) -> Vec<Option<usize>> {
        let parents: Vec<_> = (parents.iter().enumerate())
            .map(|(index, parent)| self.reference(parent.as_ref(), kind, &at.index(index), "parent"))
            .collect();
        let chain = |start: usize| successors(Some(start), |&member| parents[member]).take(DEEPEST_TREE + 1);
        let cycle = (0..parents.len())
            .find_map(|start| Some((start, chain(start).skip(1).position(|member| member == start)?)));
        if let Some((start, length)) = cycle {
            let names: Vec<_> =
                chain(start).take(length + 2).map(|member| self.site.name_of(kind.entity(member))).collect();
            let message = format!("the parents form a cycle ({}); remove one `parent`", names.join(" -> "));
            self.refuse(&at.index(start), "parent", message);
        } else if let Some(start) = (0..parents.len()).find(|&start| chain(start).count() > DEEPEST_TREE) {
            self.refuse(
                &at.index(start),
                "parent",
                format!("the parents form a cycle, or more than {DEEPEST_TREE} levels"),
            );
        }
        parents
    }

    fn add_feeds(&mut self, feeds: Vec<file::Feed>, at: &KeyPath) {
        let parents = feeds.iter().map(|feed| feed.parent.clone()).collect();
        for (index, feed) in feeds.into_iter().enumerate() {
            self.declare(&feed.id.0, FeedId::new(index), &at.index(index));
            let feed = self.feed(feed, &at.index(index));
            self.site.feeds.push(feed);
        }
        for (index, parent) in self.tree(parents, EntityKind::Feed, at).into_iter().enumerate() {
            let Some(parent) = parent else { continue };
            self.site.feeds[index].parent = Some(FeedId::new(parent));
            self.site.feeds[parent].children.push(FeedId::new(index));
        }
    }

    fn feed(&mut self, feed: file::Feed, at: &KeyPath) -> Feed {
        if feed.phases.is_some_and(|phases| phases != 1 && phases != 3) {
            self.refuse(at, "phases", "phases: must be 1 or 3");
        }
        if feed.power_factor.is_some_and(|factor| !(0.1..=1.0).contains(&factor)) {
            self.refuse(at, "power_factor", "power_factor: must lie between 0.1 and 1");
        }
        if feed.voltage.is_some_and(|voltage| !(1.0..=70e3).contains(&voltage.0)) {
            self.refuse(at, "voltage", "voltage: must lie between 1 V and 70 kV; check the unit");
        }
        let watts_per_amp = feed.voltage.zip(feed.phases).map(|(voltage, phases)| {
            voltage.0 * if phases == 3 { 3f64.sqrt() } else { 1.0 } * feed.power_factor.unwrap_or(1.0)
        });
        let mut watts = |key: &str, quantity: Quantity, least: f64| {
            let value = match (quantity.unit.dimension, watts_per_amp) {
                (Dimension::Power, _) => Ok(quantity.in_base_unit()),
                (Dimension::Current, Some(factor)) => Ok(quantity.in_base_unit() * factor),
                (Dimension::Current, None) => {
                    Err("a value in amps needs `voltage` and `phases`; add them".to_owned())
                }
                (other, _) => Err(format!(
                    "this is a {}, but a power or a current belongs here; use kW or A",
                    other.name()
                )),
            };
            let in_range = |value| (least..=1e12).contains(&value).then_some(value);
            let value = value
                .and_then(|value| in_range(value).ok_or(format!("must lie between {least} W and 1e12 W")));
            Watts(value.map_err(|why| self.refuse(at, key, format!("{key}: {why}"))).unwrap_or(least))
        };
        let limit = watts("limit", feed.limit, 1.0);
        Feed {
            id: feed.id.0,
            parent: None,
            children: Vec::new(),
            limit,
            phase_limit: watts_per_amp.map(|factor| Amps(limit.0 / factor)),
            phases: feed.phases.unwrap_or(3),
            voltage: feed.voltage,
            power_factor: feed.power_factor,
            static_cap: feed.static_cap.map(|cap| watts("static_cap", cap, 0.0)),
            other_load: feed.other_load.map(|load| watts("other_load", load, 0.0)),
            ride_through: feed.ride_through.unwrap_or(USUAL_RIDE_THROUGH),
            own_racks: Vec::new(),
            racks: Vec::new(),
            set: 0,
            failures: Vec::new(),
        }
    }

    fn add_loops(&mut self, loops: Vec<file::CoolingLoop>, at: &KeyPath) {
        let parents = loops.iter().map(|written| written.parent.clone()).collect();
        for (index, written) in loops.into_iter().enumerate() {
            let at = at.index(index);
            self.declare(&written.id.0, LoopId::new(index), &at);
            self.check_range(&written.supply_temp, &at, "supply_temp");
            self.check_range(&written.return_temp, &at, "return_temp");
            self.check_range(&written.flow, &at, "flow");
            self.check_range(&written.dp, &at, "dp");
            let usual_coolant = if written.medium == Medium::Air { Coolant::AIR } else { Coolant::WATER };
            let coolant = written.coolant.unwrap_or(usual_coolant);
            if (coolant.density < 100.0) != (written.medium == Medium::Air) {
                self.refuse(
                    &at,
                    "coolant",
                    "coolant: does not suit the loop's `medium`; density is in kg/m3",
                );
            }
            self.site.cooling_loops.push(CoolingLoop {
                id: written.id.0,
                parent: None,
                children: Vec::new(),
                medium: written.medium,
                coolant,
                approach: written.approach.unwrap_or(Kelvin(if written.medium == Medium::Air {
                    8.0
                } else {
                    5.0
                })),
                supply_temp: written.supply_temp,
                return_temp: written.return_temp,
                flow: written.flow,
                dp: written.dp,
                capacity: written.capacity,
                partial: written.partial,
                racks: Vec::new(),
            });
        }
        for (index, parent) in self.tree(parents, EntityKind::CoolingLoop, at).into_iter().enumerate() {
            let Some(parent) = parent else { continue };
            self.site.cooling_loops[index].parent = Some(LoopId::new(parent));
            self.site.cooling_loops[parent].children.push(LoopId::new(index));
        }
    }

    fn add_racks(&mut self, racks: Vec<file::Rack>, at: &KeyPath) {
        for (index, written) in racks.into_iter().enumerate() {
            let (id, at) = (RackId::new(index), at.index(index));
            self.declare(&written.id.0, id, &at);
            self.check_range(&written.inlet_temp, &at, "inlet_temp");
            let mut find_loop = |name: &Option<Scalar>, key| {
                self.reference(name.as_ref(), EntityKind::CoolingLoop, &at, key).map(LoopId::new)
            };
            let cooling_loop = find_loop(&written.cooling_loop, "cooling_loop");
            let air_loop = find_loop(&written.air_loop, "air_loop");
            if air_loop.is_some_and(|air_loop| self.site[air_loop].medium != Medium::Air) {
                self.refuse(
                    &at,
                    "air_loop",
                    "air_loop: names a liquid loop; give that loop `medium: air`, or use `cooling_loop`",
                );
            }
            let rack = Rack {
                id: written.id.0,
                feeds: self.rack_feeds(&written.feeds, &at),
                cooling_loop,
                air_loop,
                zone: written.zone.map(|zone| zone.0),
                partition: written.partition.map(|partition| partition.0),
                other_load: written.other_load,
                inlet_temp: written.inlet_temp,
                nodes: Vec::new(),
            };
            rack.feeds.iter().for_each(|feed| self.site.feeds[feed.index()].own_racks.push(id));
            self.site.racks.push(rack);
            for feed in self.site.feeds_above(id) {
                self.site.feeds[feed.index()].racks.push(id);
            }
            for serving in [cooling_loop, air_loop.filter(|_| air_loop != cooling_loop)].into_iter().flatten()
            {
                self.site.cooling_loops[serving.index()].racks.push(id);
            }
        }
    }

    fn rack_feeds(&mut self, names: &[Scalar], at: &KeyPath) -> Vec<FeedId> {
        let mut feeds: Vec<FeedId> = Vec::new();
        if names.len() > MOST_FEEDS_PER_RACK {
            self.refuse(at, "feeds", format!("feeds: a rack has at most {MOST_FEEDS_PER_RACK}"));
            return feeds;
        }
        for name in names {
            let Some(feed) = self.reference(Some(name), EntityKind::Feed, at, "feeds").map(FeedId::new)
            else {
                continue;
            };
            match feeds
                .iter()
                .find(|&&other| self.site.is_under(feed, other) || self.site.is_under(other, feed))
            {
                Some(&other) if other == feed => {
                    self.refuse(at, "feeds", format!("feeds: `{}` is listed twice", name.0))
                }
                Some(&other) => {
                    let other = &self.site[other].id;
                    let message = format!(
                        "feeds: one of `{other}` and `{}` supplies the other; list only the nearer",
                        name.0
                    );
                    self.refuse(at, "feeds", message);
                }
                None => feeds.push(feed),
            }
        }
        feeds
    }

    fn add_nodes(&mut self, groups: Vec<file::Node>, at: &KeyPath) {
        for (index, written) in groups.into_iter().enumerate() {
            let at = at.index(index);
            self.check_range(&written.gpu_cap, &at, "gpu_cap");
            self.check_range(&written.gpu_temp, &at, "gpu_temp");
            let caps = [written.gpu_cap.min, written.gpu_cap.safe, written.gpu_cap.max];
            if caps.into_iter().flatten().any(|cap| cap.0 > super::plausible::LARGEST_GPU_WATTS) {
                self.refuse(&at, "gpu_cap", "gpu_cap: is for one GPU, so at most 5 kW; check the unit");
            }
            if let Some(idle) = written.idle_overhead {
                let has_max = written.gpu_cap.max.is_some_and(|max| max.0 > 0.0) && written.gpus > 0;
                if !has_max || written.overhead.is_none_or(|most| most < idle) {
                    let why = "idle_overhead: needs GPUs with a `gpu_cap.max`, and an `overhead` that is no smaller";
                    self.refuse(&at, "idle_overhead", why);
                }
            }
            if written.gpu_clock.is_some_and(|clock| !(100.0..=2e4).contains(&clock.0)) {
                self.refuse(
                    &at,
                    "gpu_clock",
                    "gpu_clock: must lie between 100 MHz and 20 GHz; check the unit",
                );
            }
            let Some(rack) =
                self.reference(Some(&written.rack), EntityKind::Rack, &at, "rack").map(RackId::new)
            else {
                continue;
            };
            let ids = id_ranges::expand(&written.id.0)
                .map_err(|why| self.refuse(&at, "id", why))
                .unwrap_or_default();
            if self.site.names.len() + ids.len() * (usize::from(written.gpus) + 1) > MOST_ENTITIES {
                return self.refuse(
                    &at,
                    "id",
                    format!("a site has at most {MOST_ENTITIES} entities, GPUs included; split it"),
                );
            }
            let problems_before = self.problems.len();
            for id in ids {
                self.add_node(id, rack, &written, &at);
            }
            // One doubled range would otherwise be reported for each of its nodes and GPUs.
            self.problems.truncate(problems_before + 1);
        }
    }

    fn add_node(&mut self, id: String, rack: RackId, written: &file::Node, at: &KeyPath) {
        let node = NodeId::new(self.site.nodes.len());
        self.declare(&id, node, at);
        let gpus: Vec<_> =
            (0..usize::from(written.gpus)).map(|slot| GpuId::new(self.site.gpus.len() + slot)).collect();
        for (slot, &gpu) in gpus.iter().enumerate() {
            let id = format!("{id}/gpu{slot}");
            self.declare(&id, gpu, at);
            self.site.gpus.push(Gpu { id, node, rack });
        }
        self.site.racks[rack.index()].nodes.push(node);
        let file::Node { overhead, idle_overhead, gpu_cap, gpu_temp, gpu_clock, .. } = *written;
        let growth = || Some((overhead? - idle_overhead?) / (gpu_cap.max? * gpus.len() as f64));
        let (per_gpu_watt, base_load) = (1.0 + growth().unwrap_or(0.0), idle_overhead.or(overhead));
        self.site.nodes.push(Node {
            id,
            rack,
            gpus,
            overhead,
            per_gpu_watt,
            base_load,
            gpu_cap,
            gpu_temp,
            gpu_clock,
        });
    }
}
