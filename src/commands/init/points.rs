//! The `points` of a drafted source, and the series that it leaves out.

use indexmap::IndexMap;

use super::LeftOut;
use super::blanks::blank;
use super::draft::ranges;
use crate::yaml_lines::{Line, scalar};

/// Fewer points than this are easier to check on lines of their own than as a range.
const MIN_RANGE: usize = 4;

#[derive(Clone)]
pub(super) struct Point {
    pub entity: String,
    pub signal: &'static str,
    /// The YAML keys that select it in the file.
    pub keys: String,
    /// The value of `unit`, and any keys that follow from it.
    pub unit: String,
    /// Its name in the file.
    pub label: String,
    pub is_maximum: bool,
    pub remarks: Line,
}

#[derive(Default)]
pub(super) struct Points {
    by_name: IndexMap<String, Point>,
    /// The line for the user to complete, if no series was recognised.
    asked: Option<Line>,
    /// By the keys that would select each.
    left: IndexMap<String, LeftOut>,
}

impl Points {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.asked.is_none()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.by_name.keys()
    }

    pub fn left(&self) -> Vec<LeftOut> {
        self.left.values().cloned().collect()
    }

    pub fn add(&mut self, point: Point) {
        let name = format!("{}.{}", point.entity, point.signal);
        match self.by_name.get(&name) {
            Some(taken) if taken.keys == point.keys => {}
            Some(taken) => {
                let hint = if point.is_maximum {
                    "; if this is each interval's peak, make it that point's `max_column`"
                } else {
                    ""
                };
                self.leave(&point.keys, point.label, format!("{name} is read from `{}`{hint}", taken.label))
            }
            None => _ = self.by_name.insert(name, point),
        }
    }

    pub fn leave(&mut self, keys: &str, name: String, why: String) {
        self.left.insert(keys.into(), LeftOut { name, why });
    }

    /// `feed` is the entity that the point has while the draft is tried.
    pub fn ask_for(&mut self, keys: &str, feed: String) {
        self.left.shift_remove(keys);
        let (name, unit) = (blank(&format!("{feed}.power")), blank("W, scale: 1e-9"));
        let line = Line::new(format!("{name}: {{ {keys}, unit: {unit} }}"));
        self.asked = Some(line.need("its entity and signal, such as pdu-1.power").need("its unit"));
    }

    /// Whether the two have a point in common, and find each such point in the same way.
    pub fn continue_each_other(&self, other: &Self) -> bool {
        let mut common = self
            .by_name
            .iter()
            .filter_map(|(name, point)| Some((point, other.by_name.get(name)?)))
            .peekable();
        common.peek().is_some()
            && common.all(|(ours, theirs)| ours.keys == theirs.keys && ours.unit == theirs.unit)
    }

    pub fn append(&mut self, other: Self) {
        other.by_name.into_values().for_each(|point| self.add(point));
        self.left.extend(other.left);
    }

    pub fn lines(&self) -> Vec<Line> {
        // Points whose keys differ only in their entity's id share a line for each range of ids.
        let mut alike = IndexMap::<_, Vec<&Point>>::new();
        for point in self.by_name.values() {
            let (id, is_plain) = (&point.entity, !point.keys.contains(['{', '}']));
            let is_within = |value: &str| value.contains(id.as_str()) && !value.contains(['\\', ':']);
            let template = |pair: &str| match pair.split_once(": ") {
                Some((key, value)) if is_within(value) => {
                    format!("{key}: \"{}\"", value.trim_matches('"').replace(id, "{id}"))
                }
                _ => pair.into(),
            };
            let has_comma = point.label.contains(',');
            let keys: Vec<_> = point.keys.split(", ").map(template).collect();
            let keys = if is_plain && !has_comma { keys.join(", ") } else { point.keys.clone() };
            alike.entry((point.signal, keys, &point.unit, &point.remarks.guesses)).or_default().push(point);
        }
        let line = |entity: &str, keys: &str, point: &Point| Line {
            yaml: format!(
                "{}: {{ {keys}, unit: {} }}",
                scalar(&format!("{entity}.{}", point.signal)),
                point.unit
            ),
            ..point.remarks.clone()
        };
        let mut lines = Vec::from_iter(self.asked.clone());
        for ((_, template, ..), points) in &alike {
            if points.len() < MIN_RANGE || *template == points[0].keys {
                lines.extend(points.iter().map(|point| line(&point.entity, &point.keys, point)));
            } else {
                let entities = entity_ranges(points.iter().map(|point| point.entity.as_str()).collect());
                lines.extend(entities.iter().map(|range| line(range, template, points[0])));
            }
        }
        if !self.left.is_empty() {
            lines.push(Line::new(
                "# These are not read. To read one, name its entity and signal, and add its unit.",
            ));
        }
        let comment = |(keys, left): (&String, &LeftOut)| {
            Line::new(format!(
                "# ENTITY.SIGNAL: {{ {keys} }}   # {}",
                left.why.replace(|c: char| !c.is_alphanumeric() && !c.is_ascii_graphic(), " ")
            ))
        };
        lines.into_iter().chain(self.left.iter().map(comment)).collect()
    }
}

/// Writes GPUs as `n[01-04]/gpu[0-7]`, and other entities as `pdu-[1-4]`.
fn entity_ranges(mut ids: Vec<&str>) -> Vec<String> {
    ids.sort_unstable();
    let by_last_number = ranges(ids.into_iter().map(|id| (id, ())));
    let mut split: Vec<_> = by_last_number
        .iter()
        .map(|(range, ())| range.split_at(range.rfind("/gpu").unwrap_or(range.len())))
        .collect();
    split.sort_by_key(|(node, gpus)| (*gpus, *node));
    ranges(split).into_iter().map(|(nodes, gpus)| nodes + gpus).collect()
}
