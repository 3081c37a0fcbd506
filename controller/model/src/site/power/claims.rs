//! Limits the stranded watts that findings claim to the available headroom, because the feeds would have to
//! carry those watts.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::programme::{Demand, units_that_fit};
use super::room::{Room, fill};
use super::weights::Share;
use crate::entity::{Entity, FeedId, RackId};

pub struct RaisedFinding<'a> {
    pub entity: Entity,
    /// For a claim on a job, the racks that the job runs in.
    pub racks: &'a [RackId],
    pub watts: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Fitted {
    /// The headroom at the claim's location if no other claim is granted.
    pub room: f64,
    /// The watts granted to this claim when all claims share the headroom.
    pub watts: f64,
}

#[derive(PartialEq, Eq, Hash)]
enum Location {
    Feed(FeedId),
    Racks(Vec<RackId>),
    Anywhere,
}

impl Room<'_> {
    /// Shares the headroom among the claims. A claim on a feed is spread over the feed's places in proportion
    /// to `places`. A constraint whose load is unknown still bounds the claims by its declared limit.
    pub fn fit(&self, places: &[Option<f64>], claims: &[RaisedFinding]) -> Vec<Fitted> {
        let site = self.site;
        let mut asked: IndexMap<Location, f64> = IndexMap::new();
        let mut add = |claim: &RaisedFinding| {
            let location = match claim.entity {
                Entity::Feed(feed) => Location::Feed(feed),
                Entity::Rack(rack) => Location::Racks(vec![rack]),
                Entity::Node(node) => Location::Racks(vec![site[node].rack]),
                _ if claim.racks.is_empty() => Location::Anywhere,
                _ => Location::Racks(claim.racks.to_vec()),
            };
            let entry = asked.entry(location);
            let index = entry.index();
            *entry.or_default() += claim.watts;
            index
        };
        let locations: Vec<_> = claims.iter().map(&mut add).collect();
        let columns: Vec<_> = asked.keys().map(|location| self.shares_at(location, places)).collect();
        let demands: Vec<_> =
            columns.iter().zip(asked.values()).map(|(shares, &most)| Demand { shares, most }).collect();

        let limits = self.slack.iter().zip(site.power.declared_limits(site));
        let mut slack: Vec<_> = limits.map(|(slack, limit)| slack.unwrap_or(limit).max(0.0)).collect();
        let rooms: Vec<_> = columns.iter().map(|shares| units_that_fit(shares, &slack)).collect();
        let granted = fill(&mut slack, &demands);
        let fitted = |(claim, index): (&RaisedFinding, usize)| {
            let share = if granted[index] < (1.0 - 1e-9) * asked[index] {
                granted[index] / asked[index]
            } else {
                1.0
            };
            Fitted { room: rooms[index] * (1.0 + 1e-9), watts: claim.watts * share }
        };
        claims.iter().zip(locations).map(fitted).collect()
    }

    fn shares_at(&self, location: &Location, places: &[Option<f64>]) -> Vec<Share> {
        let (site, model) = (self.site, &self.site.power);
        let room_at = |indices: &[usize]| indices.iter().filter_map(|&index| places[index]).sum::<f64>();
        let among = |indices: &[usize]| -> Vec<(&[Share], f64)> {
            let has_room = room_at(indices) > 0.0;
            let part = |index: usize| if has_room { places[index].unwrap_or(0.0) } else { 1.0 };
            indices
                .iter()
                .filter_map(|&index| Some((self.weights.of_place(site, index)?, part(index))))
                .collect()
        };
        let parts = match *location {
            Location::Racks(ref racks) => {
                racks.iter().map(|&rack| (self.weights.of_rack(rack), 1.0)).collect()
            }
            Location::Feed(feed) => match model.places_reported_by(site, feed) {
                own if room_at(own) > 0.0 => among(own),
                _ => among(model.places_below(site, feed)),
            },
            Location::Anywhere => among(&Vec::from_iter(0..places.len())),
        };
        let whole: f64 = parts.iter().map(|part| part.1).sum();
        let mut sums = BTreeMap::new();
        for (shares, part) in parts.into_iter().filter(|part| part.1 > 0.0) {
            shares
                .iter()
                .for_each(|share| *sums.entry(share.constraint).or_default() += share.weight * part / whole);
        }
        sums.entry(model.contract()).or_insert(1.0);
        sums.into_iter().map(|(constraint, weight)| Share::new(constraint, None, weight)).collect()
    }
}
