//! Derives feeds, loops and racks from the metadata on which object serves which.

use std::collections::{BTreeMap, BTreeSet};

use unstrand_adapters::dsx::Metadata;
use unstrand_model::yaml::PLACEHOLDER;

use crate::show::names;
use crate::yaml_lines::{Line, scalar};

const MAX_ID_LENGTH: usize = 180;

/// Maps each object's id to the ids of the objects that it serves.
type Objects<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

#[derive(Default)]
pub(super) struct Plant<'a> {
    meters: Objects<'a>,
    cdus: Objects<'a>,
    racks: BTreeSet<&'a str>,
    /// The ids of all objects that have metadata, whatever their type.
    described: BTreeSet<&'a str>,
    unmetered: BTreeSet<&'a str>,
}

impl<'a> Plant<'a> {
    pub fn of(points: impl Iterator<Item = &'a Metadata>) -> Self {
        let (mut plant, mut equipment) = (Self::default(), Objects::new());
        for point in points.filter(|point| is_id(point.id())) {
            let served = point.serves().filter(|id| is_id(id));
            plant.described.insert(point.id());
            match point.object_type.as_str() {
                "PowerMeter" => plant.meters.entry(point.id()).or_default().extend(served),
                "CDU" => plant.cdus.entry(point.id()).or_default().extend(served),
                "Rack" => _ = plant.racks.insert(point.id()),
                _ => equipment.entry(point.id()).or_default().extend(served),
            }
        }
        equipment.retain(|id, served| {
            !served.is_empty()
                && !plant.meters.contains_key(id)
                && !plant.cdus.contains_key(id)
                && !plant.racks.contains(id)
        });
        plant
            .meters
            .values_mut()
            .chain(plant.cdus.values_mut())
            .for_each(|served| pass_through(served, &equipment));
        plant.unmetered = plant.find_unmetered();
        plant
    }

    pub fn is_empty(&self) -> bool {
        self.meters.is_empty() && self.cdus.is_empty() && self.racks.is_empty()
    }

    pub fn lines(&self) -> Vec<Line> {
        let feeds = self
            .meters
            .keys()
            .copied()
            .chain(self.unmetered.iter().copied())
            .map(|id| self.feed(id))
            .collect();
        let loops = self.cdus.keys().map(|id| self.cooling_loop(id)).collect();
        let racks = self.racks.iter().map(|id| self.rack(id)).collect();
        let sections: [(&str, Vec<Line>); 3] =
            [("feeds:", feeds), ("cooling_loops:", loops), ("racks:", racks)];
        let section = |(heading, items): (&str, Vec<Line>)| [Line::new(heading)].into_iter().chain(items);
        sections.into_iter().filter(|(_, items)| !items.is_empty()).flat_map(section).collect()
    }

    /// The source's `ids` mapping, for objects whose own id would clash with another id in the site file.
    pub fn renamed(&self) -> impl Iterator<Item = Line> {
        let feeds = self.meters.keys().map(|&id| (self.feed_id(id), id));
        let all = feeds
            .chain(self.cdus.keys().map(|&id| (self.loop_id(id), id)))
            .chain(self.racks.iter().map(|&id| (rack_id(id), id)));
        let pairs: Vec<_> = all
            .filter(|(ours, theirs)| ours != theirs)
            .map(|(ours, theirs)| format!("{}: {}", scalar(&ours), scalar(theirs)))
            .collect();
        (!pairs.is_empty()).then(|| Line::new(format!("ids: {{ {} }}", pairs.join(", ")))).into_iter()
    }

    fn feed_id(&self, id: &str) -> String {
        if id == "site" || self.racks.contains(id) || self.cdus.contains_key(id) {
            format!("{id}-feed")
        } else {
            id.into()
        }
    }

    fn loop_id(&self, id: &str) -> String {
        if id == "site" || self.racks.contains(id) { format!("{id}-loop") } else { id.into() }
    }

    /// The objects that a meter serves, but that have no metadata and that no CDU cools.
    fn find_unmetered(&self) -> BTreeSet<&'a str> {
        let cooled: BTreeSet<_> = self.cdus.values().flatten().collect();
        self.meters
            .values()
            .flatten()
            .filter(|id| !self.described.contains(*id) && !cooled.contains(id))
            .copied()
            .collect()
    }

    fn feed(&self, id: &str) -> Line {
        let parents = suppliers(&self.meters, id)
            .into_iter()
            .filter(|&parent| parent != id && !self.racks.contains(id))
            .collect::<Vec<_>>();
        let parent = parents
            .first()
            .map(|parent| format!(", parent: {}", scalar(&self.feed_id(parent))))
            .unwrap_or_default();
        let line =
            Line::new(format!("  - {{ id: {}{parent}, limit: {PLACEHOLDER} }}", scalar(&self.feed_id(id))));
        let mut line = line.need("the kW that it may carry continuously");
        if !self.meters.contains_key(id) {
            line = line.guess("nothing describes it, so it is taken for a feed without a meter");
        }
        let is_listed = |id: &&str| {
            self.meters.contains_key(id) || self.racks.contains(id) || self.unmetered.contains(id)
        };
        let others: Vec<_> =
            self.meters.get(id).into_iter().flatten().copied().filter(|id| !is_listed(id)).collect();
        if !others.is_empty() {
            line = line.guess(format!(
                "it also serves what is not listed ({}); add that as its other_load",
                names(&others)
            ));
        }
        if parents.len() > 1 {
            line = line.guess(format!("it has one parent here, but {} all serve it", names(&parents)));
        }
        line
    }

    fn cooling_loop(&self, id: &str) -> Line {
        let is_its_own =
            |served: &str| self.racks.contains(served) && suppliers(&self.cdus, served).len() == 1;
        let others: Vec<_> = self.cdus[id].iter().copied().filter(|served| !is_its_own(served)).collect();
        let line = |keys: &str| Line::new(format!("  - {{ id: {}{keys} }}", scalar(&self.loop_id(id))));
        let line = match &others[..] {
            _ if self.cdus[id].is_empty() => line(", partial: true").guess("it does not say what it serves, so it is never written to"),
            [] => line(""),
            _ => line(", partial: true").guess(format!("it also serves what is not listed, or is shared with another CDU ({}), so it is never written to", names(&others))),
        };
        line.guess("it carries water, unless you add its coolant; add its supply_temp and flow ranges")
    }

    fn rack(&self, id: &str) -> Line {
        let (feeds, cdus) = (suppliers(&self.meters, id), suppliers(&self.cdus, id));
        let cords: Vec<_> = feeds.iter().map(|feed| scalar(&self.feed_id(feed))).collect();
        let cords = if cords.is_empty() { String::new() } else { format!(", feeds: [{}]", cords.join(", ")) };
        let cooling = cdus
            .first()
            .map(|cdu| format!(", cooling_loop: {}", scalar(&self.loop_id(cdu))))
            .unwrap_or_default();
        let remarks = [
            (feeds.is_empty(), "no meter says that it serves it; add its feeds".into()),
            (feeds.len() > 1, "each of its feeds can carry it alone".into()),
            (cdus.is_empty(), "no CDU says that it serves it; add its loop".into()),
            (cdus.len() > 1, format!("it has one loop here, but {} all serve it", names(&cdus))),
        ];
        let line = Line::new(format!("  - {{ id: {}{cords}{cooling} }}", scalar(&rack_id(id))));
        remarks
            .into_iter()
            .filter(|(applies, _)| *applies)
            .fold(line, |line, (_, remark): (_, String)| line.guess(remark))
    }
}

fn is_id(id: &str) -> bool {
    !id.trim().is_empty()
        && id.len() <= MAX_ID_LENGTH
        && !id.contains(|c: char| {
            c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
        })
}

/// Replaces intermediate equipment in `served`, such as a UPS or a valve, with the objects that it serves.
fn pass_through<'a>(served: &mut BTreeSet<&'a str>, equipment: &Objects<'a>) {
    let (mut open, mut seen) = (Vec::from_iter(std::mem::take(served)), BTreeSet::new());
    while let Some(id) = open.pop() {
        match equipment.get(id) {
            Some(further) if seen.insert(id) => open.extend(further),
            Some(_) => {}
            None => _ = served.insert(id),
        }
    }
}

fn rack_id(id: &str) -> String {
    if id == "site" { "site-rack".into() } else { id.into() }
}

fn suppliers<'a>(objects: &Objects<'a>, served: &str) -> Vec<&'a str> {
    objects.iter().filter(|(_, its)| its.contains(served)).map(|(&id, _)| id).collect()
}
