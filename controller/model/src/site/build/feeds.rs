//! The site file's `feeds`, with every limit in watts.

use super::Builder;
use crate::entity::{EntityKind, FeedId};
use crate::problem::KeyPath;
use crate::site::{Feed, file};
use crate::time::Span;
use crate::units::{Amps, Fraction, Rating, Watts};

const DEFAULT_RIDE_THROUGH: Span = Span::seconds(10);
const POWER_FACTORS: std::ops::RangeInclusive<f64> = 0.1..=1.0;

impl Builder {
    pub(super) fn add_feeds(&mut self, feeds: Vec<file::Feed>, at: &KeyPath) {
        let parents = feeds.iter().map(|feed| feed.parent.clone()).collect();
        let factors = feeds
            .iter()
            .filter_map(|feed| Some(feed.power_factor?.0))
            .filter(|factor| POWER_FACTORS.contains(factor));
        let lowest_factor = factors.reduce(f64::min);
        for (index, mut feed) in feeds.into_iter().enumerate() {
            // Power factor is a property of the load, and a UPS carries the same kind of load as the other
            // feeds. A feed rated in VA therefore defaults to the lowest declared power factor.
            if matches!(feed.limit, Rating::VoltAmps(_)) {
                feed.power_factor = feed.power_factor.or(lowest_factor.map(Fraction));
            }
            self.declare(&feed.id.0, FeedId::new(index), &at.index(index));
            self.label([FeedId::new(index)], &feed.labels, &at.index(index));
            let feed = self.feed(feed, &at.index(index));
            self.site.feeds.push(feed);
        }
        for (index, parent) in self.tree(parents, EntityKind::Feed, at).into_iter().enumerate() {
            let Some(parent) = parent else { continue };
            self.site.feeds[index].parent = Some(FeedId::new(parent));
            self.site.feeds[parent].children.push(FeedId::new(index));
        }
        if self.problems.is_empty() {
            for id in self.site.feed_ids() {
                let is_catcher = self.site.upstream(id).any(|above| self.site[above].is_catcher);
                let is_mechanical = self.site.upstream(id).any(|above| self.site[above].is_mechanical);
                let feed = &mut self.site.feeds[id.index()];
                (feed.is_catcher, feed.is_mechanical) = (is_catcher, is_mechanical);
            }
        }
    }

    fn feed(&mut self, feed: file::Feed, at: &KeyPath) -> Feed {
        let power_factor = feed.power_factor.map(|share| share.0);
        if feed.phases.is_some_and(|phases| phases != 1 && phases != 3) {
            self.refuse(at, "phases", "phases: must be 1 or 3");
        }
        if power_factor.is_some_and(|factor| !POWER_FACTORS.contains(&factor)) {
            self.refuse(at, "power_factor", "power_factor: must lie between 0.1 and 1");
        }
        if feed.phase.is_some() && feed.phases != Some(1) {
            self.refuse(at, "phase", "phase: says which phase a single-phase feed is on; add `phases: 1`");
        }
        let efficiency = feed.efficiency.map_or(1.0, |share| share.0);
        if !(0.5..=1.0).contains(&efficiency) {
            self.refuse(at, "efficiency", "efficiency: must lie between 50% and 100%; write 96% or 0.96");
        }
        if feed.voltage.is_some_and(|voltage| !(1.0..=70e3).contains(&voltage.0)) {
            self.refuse(at, "voltage", "voltage: must lie between 1 V and 70 kV; check the unit");
        }
        let watts_per_amp = feed.voltage.zip(feed.phases).map(|(voltage, phases)| {
            voltage.0 * if phases == 3 { 3f64.sqrt() } else { 1.0 } * power_factor.unwrap_or(1.0)
        });
        let mut watts = |key: &str, rating: Rating, least: f64| {
            let value = match rating {
                Rating::Watts(watts) => Ok(watts),
                Rating::Amps(amps) => (watts_per_amp.map(|factor| amps * factor))
                    .ok_or("a value in amps needs `voltage` and `phases`; add them".to_owned()),
                Rating::VoltAmps(volt_amps) => Ok(volt_amps * power_factor.unwrap_or(1.0)),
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
            phase: feed.phase.map(|phase| phase.0),
            limits_current: watts_per_amp.is_some() || matches!(feed.limit, Rating::VoltAmps(_)),
            efficiency,
            is_catcher: feed.catcher,
            is_mechanical: feed.mechanical,
            voltage: feed.voltage,
            power_factor,
            static_cap: feed.static_cap.map(|cap| watts("static_cap", cap, 0.0)),
            other_load: feed.other_load.map(|load| watts("other_load", load, 0.0)),
            ride_through: feed.ride_through.unwrap_or(DEFAULT_RIDE_THROUGH),
            own_racks: Vec::new(),
            racks: Vec::new(),
            set: 0,
            backups: Vec::new(),
        }
    }
}
