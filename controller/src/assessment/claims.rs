//! Fits all stranded watts into the power tree at once, since each would have to be drawn through it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::period::Period;
use crate::entity::{Entity, FeedId, RackId};
use crate::signal::Signal;
use crate::site::Site;

/// A finding's watts in one place, and the feeds that may have to carry all of them.
struct Claim {
    finding: usize,
    watts: f64,
    feeds: BTreeSet<FeedId>,
}

/// Takes each finding's entity, a job's racks and the watts, and returns the watts that fit.
pub(super) fn fit(period: &Period, findings: &[(Entity, &[RackId], f64)]) -> Vec<f64> {
    let site = period.site;
    let mut claims = Vec::new();
    for (finding, &(entity, job_racks, watts)) in findings.iter().enumerate().filter(|(_, each)| each.2 > 0.0)
    {
        let places = places(site, entity, job_racks);
        let watts = watts / places.len() as f64;
        claims.extend(places.into_iter().map(|feeds| Claim { finding, watts, feeds }));
    }
    let mut on_feed = vec![Vec::new(); site.feeds.len()];
    for (index, claim) in claims.iter().enumerate() {
        claim.feeds.iter().for_each(|feed| on_feed[feed.index()].push(index));
    }

    let mut feeds: Vec<_> = site.feed_ids().collect();
    feeds.sort_by_cached_key(|&feed| Reverse(site.upstream(feed).count()));
    for feed in feeds {
        let Some(load) = period.summary(Signal::FailoverPower, feed) else { continue };
        share_out(&mut claims, &on_feed[feed.index()], site[feed].limit.0 - load.mean);
    }
    if let Some((contracted, load)) = site.contracted_power.zip(period.summary(Signal::ItPower, Entity::Site))
    {
        let all: Vec<_> = (0..claims.len()).collect();
        share_out(&mut claims, &all, contracted.0 - load.mean);
    }

    let mut fitted = vec![0.0; findings.len()];
    claims.iter().for_each(|claim| fitted[claim.finding] += claim.watts);
    fitted
}

fn places(site: &Site, entity: Entity, job_racks: &[RackId]) -> Vec<BTreeSet<FeedId>> {
    let of_rack = |rack: RackId| site.feeds_above(rack).into_iter().collect();
    match entity {
        Entity::Feed(feed) => {
            let set = site.partners(feed).into_iter().chain([feed]);
            vec![set.flat_map(|feed| site.upstream(feed)).collect()]
        }
        Entity::Rack(rack) => vec![of_rack(rack)],
        Entity::Node(node) => vec![of_rack(site[node].rack)],
        _ if job_racks.is_empty() => vec![BTreeSet::new()],
        _ => job_racks.iter().map(|&rack| of_rack(rack)).collect(),
    }
}

fn share_out(claims: &mut [Claim], members: &[usize], room: f64) {
    let asked: f64 = members.iter().map(|&index| claims[index].watts).sum();
    if asked > room.max(0.0) {
        members.iter().for_each(|&index| claims[index].watts *= room.max(0.0) / asked);
    }
}
