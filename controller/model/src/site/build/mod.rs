//! Turns a site file into a [`Site`], and checks that it makes sense.

mod feeds;
mod loops;
mod nodes;
mod racks;

use std::iter::successors;

use super::labels::LabelsFile;
use super::{Range, Site, file, floors, redundancy, time_zone};
use crate::entity::{Entity, EntityKind};
use crate::problem::{FileErrors, KeyPath, Problem};
use crate::signal::Signals;
use crate::site::power::PowerModel;
use crate::time::Span;
use crate::units::{Kelvin, Measure, Watts};
use crate::version;
use crate::yaml::{Document, Raw, Scalar};

const MAX_ID_LENGTH: usize = 200;
const MAX_TREE_DEPTH: usize = 32;

/// A checked site, and the blocks that only the adapters and the daemon can read.
pub struct SiteFile {
    pub site: Site,
    pub sources: Vec<Raw>,
    pub http: Option<Raw>,
    pub standby: Option<Raw>,
}

impl SiteFile {
    pub fn from_document(document: &Document) -> Result<Self, FileErrors> {
        let mut file = Self::from_yaml(document.root(), &KeyPath::default())
            .map_err(|problems| document.locate(problems))?;
        file.site.version = Some(version::of(document.text()));
        Ok(file)
    }

    /// Reads the site at the path `at` in a document.
    pub fn from_yaml(raw: &Raw, at: &KeyPath) -> Result<Self, Vec<Problem>> {
        let top: file::Top = raw.parse(at)?;
        raw.refuse_blanks_in(&["sources", "http", "publish", "notify", "standby"], at)?;
        if top.history.max_size.0 <= 0.0 {
            return Err(at
                .key("history")
                .key("max_size")
                .problem("max_size: would keep nothing; give the room that the store may take")
                .into());
        }
        let defaults = Site::blank();
        let zone = top.time_zone.map(|Scalar(name)| time_zone(&name)).transpose();
        let site = Site {
            time_zone: zone.map_err(|why| at.key("time_zone").problem(why))?,
            signals: Signals::from_file(top.signals, &at.key("signals"))?.into(),
            shedding: top.shedding,
            name: top.name.0,
            tick: top.tick.unwrap_or(defaults.tick),
            contracted_power: top.contracted_power,
            dew_point_margin: top.dew_point_margin.unwrap_or(defaults.dew_point_margin),
            history: top.history,
            prices: top.prices,
            largest_node: top.nodes.iter().map(|node| u32::from(node.gpus)).max().unwrap_or(0),
            params: top.params,
            ..defaults
        };
        let mut builder = Builder { site, problems: Vec::new() };
        builder.check_top(at);
        builder.label([Entity::Site], &top.labels, at);
        builder.add_feeds(top.feeds, &at.key("feeds"));
        builder.add_loops(top.cooling_loops, &at.key("cooling_loops"));
        // The next steps walk the feed and loop trees, so they run only if those have no cycle.
        if builder.problems.is_empty() {
            builder.add_racks(top.racks, &at.key("racks"));
            builder.add_nodes(top.nodes, &at.key("nodes"));
        }
        let Builder { mut site, mut problems } = builder;
        if problems.is_empty() {
            redundancy::analyse(&mut site);
            site.power = PowerModel::new(&site);
            site.act = top.act.resolve(&site, &at.key("act"), &mut problems);
            site.floors = floors::resolve(top.floors, &site, &at.key("floors"))?;
        }
        if problems.is_empty() {
            Ok(Self { site, sources: top.sources, http: top.http, standby: top.standby })
        } else {
            Err(problems)
        }
    }
}

impl Site {
    /// An empty site with every setting at its default.
    pub fn blank() -> Self {
        Self {
            name: String::new(),
            version: None,
            tick: Span::seconds(5),
            time_zone: None,
            signals: Default::default(),
            labels: Default::default(),
            contracted_power: None,
            dew_point_margin: Kelvin(3.0),
            history: Default::default(),
            prices: Default::default(),
            feeds: Vec::new(),
            redundant_sets: Vec::new(),
            power: PowerModel::default(),
            cooling_loops: Vec::new(),
            racks: Vec::new(),
            nodes: Vec::new(),
            gpus: Vec::new(),
            largest_node: 0,
            params: Default::default(),
            act: super::Act::default(),
            floors: Vec::new(),
            shedding: Default::default(),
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
        if id.trim().is_empty() || id.len() > MAX_ID_LENGTH || id.contains(char::is_control) {
            self.refuse(at, "id", format!("an id is one line of 1 to {MAX_ID_LENGTH} characters"));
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

    fn label(
        &mut self,
        entities: impl IntoIterator<Item = impl Into<Entity>>,
        labels: &LabelsFile,
        at: &KeyPath,
    ) {
        if let Err(why) = self.site.labels.add(entities.into_iter().map(Into::into), labels) {
            self.refuse(at, "labels", why);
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
        let chain =
            |start: usize| successors(Some(start), |&member| parents[member]).take(MAX_TREE_DEPTH + 1);
        let cycle = (0..parents.len())
            .find_map(|start| Some((start, chain(start).skip(1).position(|member| member == start)?)));
        if let Some((start, length)) = cycle {
            let names: Vec<_> =
                chain(start).take(length + 2).map(|member| self.site.name_of(kind.entity(member))).collect();
            let message = format!("the parents form a cycle ({}); remove one `parent`", names.join(" -> "));
            self.refuse(&at.index(start), "parent", message);
        } else if let Some(start) = (0..parents.len()).find(|&start| chain(start).count() > MAX_TREE_DEPTH) {
            self.refuse(
                &at.index(start),
                "parent",
                format!("the parents form a cycle, or more than {MAX_TREE_DEPTH} levels"),
            );
        }
        parents
    }
}
