//! The site file's `feeds`, with every limit in watts.

use super::Builder;
use crate::entity::{EntityKind, FeedId};
use crate::problem::KeyPath;
use crate::site::{Feed, file};
use crate::time::Span;
use crate::units::{Amps, Dimension, Quantity, Watts};

const USUAL_RIDE_THROUGH: Span = Span::seconds(10);

impl Builder {
    pub(super) fn add_feeds(&mut self, feeds: Vec<file::Feed>, at: &KeyPath) {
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
}
