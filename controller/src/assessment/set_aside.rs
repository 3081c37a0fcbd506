//! The periods and samples that an assessment excluded or treated specially. These field names are public
//! JSON: add, but never rename.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::bad_samples::BadSample;
use crate::state::{FeedState, State};

/// A signal that flaps would otherwise fill the memory.
const MAX_PERIODS: usize = 10_000;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SetAside {
    pub kind: SetAsideKind,
    pub entity: String,
    pub from: Time,
    pub to: Time,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SetAsideKind {
    /// By the user.
    Excluded,
    /// A feed was out, on battery, on bypass or on generator.
    FeedNotNormal,
    Maintenance,
    Sample,
}

#[derive(Clone, Default)]
pub(super) struct SetAsideLog {
    /// The periods that have not ended, each with its start time. The key of a hold has no feed state.
    open: BTreeMap<(Entity, Option<FeedState>), Time>,
    lagging: BTreeSet<(Entity, Option<FeedState>)>,
    ended: Vec<SetAside>,
}

impl SetAsideLog {
    pub fn observe(&mut self, state: &State) {
        let feeds = state.abnormal_feeds().iter().map(|&(feed, feed_state)| (feed.into(), Some(feed_state)));
        let mut present: Vec<_> = feeds.chain(state.holds().iter().map(|&entity| (entity, None))).collect();
        // A feed with a slow meter shows its recovery later than the feed above it does. That lag is not an
        // outage of its own.
        let site = state.site();
        let is_below_outage = |feed: FeedId| {
            site.upstream(feed)
                .skip(1)
                .any(|above| self.open.contains_key(&(above.into(), Some(FeedState::Off))))
        };
        self.lagging.retain(|key| present.contains(key));
        self.lagging.extend(
            present.iter().filter(
                |key| matches!(key.0, Entity::Feed(feed) if key.1.is_some() && is_below_outage(feed)),
            ),
        );
        present.retain(|key| !self.lagging.contains(key));
        self.close(site, state.now(), |key| !present.contains(key));
        present.into_iter().for_each(|key| _ = self.open.entry(key).or_insert(state.now()));
    }

    fn close(&mut self, site: &Site, to: Time, has_ended: impl Fn(&(Entity, Option<FeedState>)) -> bool) {
        for ((entity, feed_state), from) in self.open.extract_if(.., |key, _| has_ended(key)) {
            let name = site.name_of(entity);
            let (kind, message) = match feed_state {
                Some(FeedState::Off) => (
                    SetAsideKind::FeedNotNormal,
                    format!(
                        "{name} was out of service. The load that its partners carried counts, but no second loss is added to it"
                    ),
                ),
                Some(other) => (
                    SetAsideKind::FeedNotNormal,
                    format!("{name} was {}. Its load counts as usual", other.describe()),
                ),
                None => (
                    SetAsideKind::Maintenance,
                    format!("{name} was under maintenance. Only load that other meters confirm counts"),
                ),
            };
            if self.ended.len() < MAX_PERIODS {
                self.ended.push(SetAside { kind, entity: name.into(), from, to, message });
            }
        }
    }

    pub fn finish(
        mut self,
        site: &Site,
        end: Time,
        excluded: &[(Time, Time)],
        samples: &[BadSample],
    ) -> Vec<SetAside> {
        self.close(site, end, |_| true);
        let excluded = excluded.iter().map(|&(from, to)| SetAside {
            kind: SetAsideKind::Excluded,
            entity: "site".into(),
            from,
            to,
            message: "All readings are left out, as was asked".into(),
        });
        let samples = samples.iter().take(MAX_PERIODS).filter_map(|&BadSample { sample, before }| {
            let show = |value| Signal::show(sample.signal.signal, value);
            Some(SetAside {
                kind: SetAsideKind::Sample,
                entity: site.name_of(sample.signal.entity).into(),
                from: sample.time,
                to: sample.time,
                message: format!(
                    "{} read {} once, after {}. Other meters contradict that, so it is left out",
                    site.signal_name(sample.signal),
                    show(sample.value.ok()?),
                    show(before)
                ),
            })
        });
        excluded.chain(self.ended).chain(samples).collect()
    }
}
