//! Turns the calls of a period into its findings, each within the room that the period left.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::report::Finding;
use unstrand_model::units::Watts;

use super::calls::Calls;
use super::period::Period;
use crate::findings::limits::{Location, fitted, limit_stranded, limit_wasted};
use crate::findings::links;

pub(super) struct PeriodFindings<'a> {
    pub findings: Vec<Finding>,
    /// By finding, the calls that it comes from.
    pub calls: Vec<&'a Calls>,
    /// The largest share of the limits that any finding asks to keep free.
    pub margin: f64,
}

impl<'a> PeriodFindings<'a> {
    /// `all` yields each entity with its name and one policy's calls for it.
    pub fn new(period: &Period, all: impl Iterator<Item = (Entity, &'a str, &'a Calls)>) -> Self {
        let (mut found, mut margin) = (IndexMap::new(), 0.0_f64);
        for (entity, name, calls) in all {
            margin = margin.max(calls.margin.unwrap_or(0.0));
            for finding in calls.findings(period) {
                found
                    .entry((finding.pattern.clone(), entity.kind(), name))
                    .or_insert((finding, (entity, calls)));
            }
        }
        let (mut findings, sources): (Vec<_>, Vec<_>) = found.into_values().unzip();
        let locations: Vec<Location> =
            sources.iter().map(|&(entity, calls)| (entity, calls.racks.clone())).collect();
        let calls: Vec<_> = sources.into_iter().map(|source| source.1).collect();

        let places = claim_room(period, &mut findings, &locations, &calls, margin);
        links::count_once(&mut findings, |finding| finding.counted_watts);
        let at_mean = period.room.at(&period.room.means, 0.0);
        let rooms_at_mean = fitted(&findings, &locations, &at_mean, &at_mean.share_out());
        for (finding, fitted) in findings.iter_mut().zip(rooms_at_mean) {
            finding.mean_stranded_watts =
                finding.mean_stranded_watts.zip(fitted).map(|(mean, fitted)| mean.min(fitted.room));
        }
        limit_stranded(&mut findings, &locations, &period.room.at(&period.room.peaks, 0.0), &places);
        limit_wasted(&mut findings, &locations, |id| period.summaries.get(&id).map(|summary| summary.mean));
        Self { findings, calls, margin }
    }
}

/// Sizes each finding that has a `margin` to the room of its feed's group, which comes from one linear
/// programme over the period's peaks. Returns how the room is divided among the places where load can be
/// added.
fn claim_room(
    period: &Period,
    findings: &mut [Finding],
    locations: &[Location],
    calls: &[&Calls],
    margin: f64,
) -> Vec<Option<f64>> {
    let head_of = |finding: &Finding, origin: &Location| match origin.0 {
        Entity::Feed(feed) if finding.margin.is_some() => Some(feed),
        _ => None,
    };
    let heads: BTreeSet<_> =
        findings.iter().zip(locations).filter_map(|(finding, origin)| head_of(finding, origin)).collect();
    if heads.is_empty() {
        return period.room.at(&period.room.peaks, 0.0).best(|_| true);
    }
    let room = period.room.at(&period.room.peaks, margin);
    let places = room.best(|head| heads.contains(&head));
    let by_head = room.by_head(&places);
    for ((finding, origin), calls) in findings.iter_mut().zip(locations).zip(calls) {
        let Some(head) = head_of(finding, origin) else { continue };
        let free = by_head[head.index()].unwrap_or(0.0);
        // The call saw only one window, which may have had more room than the period's peak left. The
        // held-back watts are therefore limited to the room at the peak.
        let held_back =
            calls.least_with_held_back.map(|(claim, held_back)| held_back.min(free - claim).clamp(0.0, free));
        let stranded = free - held_back.unwrap_or(0.0);
        (finding.stranded_watts, finding.counted_watts) = (Some(stranded), Some(stranded));
        finding.mean_stranded_watts = finding.mean_stranded_watts.map(|mean| mean.max(stranded));
        finding.held_back_watts = held_back.filter(|&watts| watts > 0.0);
        finding.upper_bound = period.peaks.upper_bound;
        finding.message = describe(period, head, free);
        finding.remedy.take_if(|_| stranded <= 0.0);
    }
    places
}

fn describe(period: &Period, head: FeedId, free: f64) -> String {
    let (site, feed) = (period.site, &period.site[head]);
    let case = if feed.backups.is_empty() { "" } else { ", even with a partner lost" };
    let capacity = site.power.capacity(site, head);
    let cap = feed.static_cap.map(|cap| format!("; its static cap is {:.0}%", 100.0 * (cap / feed.limit)));
    if free > 0.0 {
        format!(
            "{} of its {capacity} stayed unused throughout, beyond the margin{case}{}",
            Watts(free),
            cap.unwrap_or_default()
        )
    } else {
        format!(
            "part of its {capacity} was unused at times, but at the peak nothing was spare, on it or on a limit above it"
        )
    }
}
