//! The entities and sources that the files suggest, and their YAML. The draft has no limits, because exports
//! do not state any.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use unstrand_model::entity::EntityKind;

use super::LeftOut;
use super::blanks::{blank, for_trial};
use super::meaning::id_from;
use super::points::Points;
use super::sample::Sample;
use crate::yaml_lines::{Line, scalar, scalars};

/// The rack of nodes for which no file gives one.
const DEFAULT_RACK: &str = "unplaced";
const STAND_IN_LIMIT: &str = "1000 MW";
const MAX_ID_LENGTH: usize = 120;

#[derive(Default)]
pub(super) struct Draft {
    /// Feeds, loops, racks and nodes share one set of ids.
    kinds: IndexMap<String, EntityKind>,
    nodes: BTreeMap<String, Node>,
    pub has_node_list: bool,
    pub air_loops: HashSet<String>,
    /// The feeds that exist only while the draft is tried.
    stand_in_feeds: Vec<String>,
    sources: Vec<Source>,
}

#[derive(Clone, Default, PartialEq)]
struct Node {
    gpus: Option<u32>,
    is_listed: bool,
    rack: Option<String>,
}

struct Source {
    id: String,
    kind: &'static str,
    paths: Vec<String>,
    lines: Vec<Line>,
    /// For a file of readings, the keys that all its files must share, and its points.
    readings: Option<(String, Points)>,
}

impl Draft {
    /// Declares an entity, and returns the name that points use for it. For a GPU, `id` is the id of its
    /// node.
    pub fn entity(&mut self, kind: EntityKind, id: &str, gpu: Option<u8>) -> String {
        match kind {
            EntityKind::Site => return "site".into(),
            EntityKind::Gpu => {
                let (node, gpu) = (self.entity(EntityKind::Node, id, None), gpu.unwrap_or(0));
                self.node_seen(&node, Some(u32::from(gpu) + 1));
                return format!("{node}/gpu{gpu}");
            }
            _ => {}
        }
        // In a site file, brackets would be parsed as a range of ids.
        let mut id: String = id
            .replace(|c: char| c.is_control() || c == '[' || c == ']', "-")
            .chars()
            .take(MAX_ID_LENGTH)
            .collect();
        let is_bare_number = kind != EntityKind::Node && id.chars().all(|c| c.is_ascii_digit());
        if id.is_empty() || is_bare_number {
            id = id_from(&format!("{} {id}", kind.name()));
        }
        while id == "site" || self.kinds.get(&id).is_some_and(|&taken| taken != kind) {
            id = format!("{id}-{}", id_from(kind.name()));
        }
        self.kinds.insert(id.clone(), kind);
        if kind == EntityKind::Node {
            self.nodes.entry(id.clone()).or_default();
        }
        id
    }

    /// Notes that a node has at least `gpus`.
    pub fn node_seen(&mut self, id: &str, gpus: Option<u32>) {
        let id = self.entity(EntityKind::Node, id, None);
        if let Some(node) = self.nodes.get_mut(&id).filter(|node| !node.is_listed) {
            node.gpus = node.gpus.max(gpus);
        }
    }

    pub fn node_listed(&mut self, id: &str, gpus: Option<u32>, rack: &str) {
        let rack = (!rack.is_empty()).then(|| self.entity(EntityKind::Rack, rack, None));
        let id = self.entity(EntityKind::Node, id, None);
        self.nodes.insert(id, Node { gpus, is_listed: true, rack });
    }

    /// The node from a node list whose id appears among the words of a file's name.
    pub fn listed_node_in(&self, stem: &str) -> Option<String> {
        let words = format!("-{}-", id_from(stem));
        let listed = self
            .nodes
            .iter()
            .filter(|(id, node)| node.is_listed && words.contains(&format!("-{}-", id_from(id))));
        listed.map(|(id, _)| id.clone()).max_by_key(String::len)
    }

    pub fn stand_in_feed(&mut self) -> String {
        let id = format!("Unnamed_{}", self.stand_in_feeds.len());
        self.stand_in_feeds.push(id.clone());
        id
    }

    /// Files with the same kind and settings become one source.
    pub fn add_source(&mut self, sample: &Sample, kind: &'static str, lines: Vec<Line>) {
        match self.sources.iter_mut().find(|source| source.kind == kind && source.lines == lines) {
            Some(source) => source.paths.push(sample.path.clone()),
            None => self.new_source(sample, kind, lines, None),
        }
    }

    /// Files with the same `layout` become one source if they have points in common. Returns the names of the
    /// points that are read, and what is left.
    pub fn add_readings(
        &mut self,
        sample: &Sample,
        layout: String,
        lines: Vec<Line>,
        points: Points,
    ) -> (Vec<String>, Vec<LeftOut>) {
        let is_continued = |source: &Source| {
            source
                .readings
                .as_ref()
                .is_some_and(|theirs| theirs.0 == layout && theirs.1.continue_each_other(&points))
        };
        let continued = self.sources.iter().position(is_continued);
        let outcome = (points.names().cloned().collect(), points.left());
        match continued.map(|index| &mut self.sources[index]) {
            Some(Source { paths, lines: known, readings: Some((_, theirs)), .. }) => {
                paths.push(sample.path.clone());
                theirs.append(points);
                // What one file leaves open, such as the order of day and month, must be given for all.
                let needs = |lines: &[Line]| lines.iter().map(|line| line.needs.len()).sum::<usize>();
                if needs(&lines) > needs(known) {
                    *known = lines;
                }
            }
            _ => self.new_source(sample, "csv", lines, Some((layout, points))),
        }
        outcome
    }

    fn new_source(
        &mut self,
        sample: &Sample,
        kind: &'static str,
        lines: Vec<Line>,
        readings: Option<(String, Points)>,
    ) {
        let stem = Some(id_from(&sample.stem)).filter(|stem| !stem.is_empty()).unwrap_or(kind.into());
        let mut ids = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        let id = ids.find(|id| self.sources.iter().all(|source| source.id != *id)).unwrap_or_default();
        self.sources.push(Source { id, kind, paths: vec![sample.path.clone()], lines, readings });
    }

    pub fn lines(mut self) -> Vec<Line> {
        if self.nodes.values().any(|node| node.rack.is_none()) {
            let rack = self.entity(EntityKind::Rack, DEFAULT_RACK, None);
            self.nodes.values_mut().for_each(|node| _ = node.rack.get_or_insert_with(|| rack.clone()));
        }
        let of_kind = |kind, line: &dyn Fn(&str) -> Line| -> Vec<Line> {
            self.kinds.iter().filter(|entity| *entity.1 == kind).map(|(id, _)| line(id)).collect()
        };
        let mut feeds = of_kind(EntityKind::Feed, &|id| {
            Line::new(format!("- {{ id: {}, limit: {} }}", scalar(id), blank(STAND_IN_LIMIT)))
                .need("what it may carry continuously, in kW")
        });
        let bare = |id: &str| Line::new(format!("- {{ id: {} }}", scalar(id)));
        let cooling_loop = |id: &str| {
            let of_air = Line::new(format!("- {{ id: {}, medium: air }}", scalar(id)));
            if self.air_loops.contains(id) {
                of_air.guess("its medium, from its points' names")
            } else {
                bare(id)
            }
        };
        let title = "feeds:   # give each its `parent`, or the same watts count twice";
        let title = if feeds.is_empty() { for_trial(title).yaml } else { title.into() };
        feeds.extend(
            self.stand_in_feeds
                .iter()
                .map(|id| for_trial(&format!("- {{ id: {id}, limit: {STAND_IN_LIMIT} }}"))),
        );
        let sections = [
            (title.as_str(), feeds),
            (
                "cooling_loops:   # to judge one, give its `supply_temp: { max }` and `flow: { min }`, and any `coolant` but water",
                of_kind(EntityKind::CoolingLoop, &cooling_loop),
            ),
            (
                "racks:   # give each its `feeds` and `cooling_loop`; two feeds that back each other up must share a rack",
                of_kind(EntityKind::Rack, &bare),
            ),
            ("nodes:", self.node_lines()),
            (
                "sources:   # paths are relative to this file",
                self.sources.iter().flat_map(Source::lines).collect(),
            ),
        ];
        let mut lines = vec![
            Line::new("name: my-site"),
            Line::new("# contracted_power:   # usable IT power, with its unit"),
        ];
        for (title, items) in sections.into_iter().filter(|(_, items)| !items.is_empty()) {
            lines.push(Line::new(title));
            lines.extend(items.into_iter().map(|line| line.indented(2)));
        }
        lines
    }

    /// Identical nodes with consecutive numbers share a line.
    fn node_lines(&self) -> Vec<Line> {
        let line = |(id, node): (String, &Node)| {
            let gpus = node.gpus.map_or(blank("8"), |gpus| gpus.to_string());
            let rack = scalar(node.rack.as_deref().unwrap_or(DEFAULT_RACK));
            let line = Line::new(format!("- {{ id: {}, rack: {rack}, gpus: {gpus} }}", scalar(&id)));
            match node.gpus {
                None => line.need("its number of GPUs"),
                Some(_) if node.is_listed => line,
                Some(_) => line.guess("the most GPUs that the files show on it"),
            }
        };
        ranges(self.nodes.iter().map(|(id, node)| (id.as_str(), node))).into_iter().map(line).collect()
    }
}

/// Joins each run of ids with consecutive numbers and equal values into a range, such as `n[01-04]`.
pub(super) fn ranges<'a, T: Copy + PartialEq>(
    ids: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<(String, T)> {
    let numbered = |id: &'a str| {
        let stem = id.trim_end_matches(|c: char| c.is_ascii_digit());
        Some((stem, id.len(), id[stem.len()..].parse::<u32>().ok()?))
    };
    let ids: Vec<_> = ids.into_iter().collect();
    let runs = ids.chunk_by(|a, b| {
        let next =
            numbered(a.0).and_then(|(stem, length, number)| Some((stem, length, number.checked_add(1)?)));
        a.1 == b.1 && next.is_some() && next == numbered(b.0)
    });
    let range = |run: &[(&'a str, T)]| {
        let ((first, value), last) = (run[0], run[run.len() - 1].0);
        match numbered(first).filter(|_| run.len() > 1) {
            Some((stem, ..)) => (format!("{stem}[{}-{}]", &first[stem.len()..], &last[stem.len()..]), value),
            None => (first.into(), value),
        }
    };
    runs.map(range).collect()
}

impl Source {
    fn lines(&self) -> Vec<Line> {
        let path = Line::new(format!("path: {}", scalars(self.paths.iter().map(String::as_str))));
        let path = if self.paths.len() > 1 { path.guess("these files continue each other") } else { path };
        let points = self.readings.iter().flat_map(|(_, points)| {
            [Line::new("points:")].into_iter().chain(points.lines().into_iter().map(|line| line.indented(2)))
        });
        let keys = [Line::new(format!("kind: {}", self.kind)), path]
            .into_iter()
            .chain(self.lines.iter().cloned())
            .chain(points);
        [Line::new(format!("- id: {}", scalar(&self.id)))]
            .into_iter()
            .chain(keys.map(|line| line.indented(2)))
            .collect()
    }
}
