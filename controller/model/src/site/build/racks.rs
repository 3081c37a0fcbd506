//! The site file's `racks`. Each rack is also registered on the feeds and loops that serve it.

use super::Builder;
use crate::entity::{EntityKind, FeedId, LoopId, RackId};
use crate::problem::KeyPath;
use crate::site::{Medium, Rack, file};
use crate::yaml::Scalar;

const MAX_FEEDS_PER_RACK: usize = 16;

impl Builder {
    pub(super) fn add_racks(&mut self, racks: Vec<file::Rack>, at: &KeyPath) {
        for (index, written) in racks.into_iter().enumerate() {
            let (id, at) = (RackId::new(index), at.index(index));
            self.declare(&written.id.0, id, &at);
            self.label([id], &written.labels, &at);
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
            if [cooling_loop, air_loop].into_iter().flatten().any(|id| self.site[id].is_condenser) {
                self.refuse(&at, "cooling_loop", "a `condenser` loop cools no rack; name the loop that does");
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
        if names.len() > MAX_FEEDS_PER_RACK {
            self.refuse(at, "feeds", format!("feeds: a rack has at most {MAX_FEEDS_PER_RACK}"));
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
                None if self.site[feed].is_mechanical => {
                    let message = format!(
                        "feeds: `{}` is `mechanical` or lies below such a feed, so it supplies no rack",
                        name.0
                    );
                    self.refuse(at, "feeds", message);
                }
                None => feeds.push(feed),
            }
        }
        feeds
    }
}
