//! Caches the indices of the last day. They need a replay, so a scrape or a page gets the latest finished
//! result.

use std::sync::{Arc, Mutex, PoisonError};

use unstrand_adapters::Clock;
use unstrand_controller::assessment::Assessment;
use unstrand_model::entity::FeedId;
use unstrand_model::time::Time;

use super::review::{DEFAULT_PERIOD, Request, Reviewer};
use crate::snapshot::Snapshot;

const MIN_TICKS_BETWEEN: i64 = 12;
/// After a replay, the next one waits at least this many times as long as the replay took.
const PAUSE_FACTOR: i64 = 20;

#[derive(Clone)]
pub(super) struct RecentIndices {
    reviewer: Reviewer,
    clock: Clock,
    latest: Arc<Mutex<Latest>>,
}

struct Latest {
    assessment: Option<Arc<Assessment>>,
    /// The feeds that were closed to new load when the assessment was requested.
    closed_feeds: Vec<FeedId>,
    /// When the next assessment is due. It is `None` while one is running.
    due: Option<Time>,
}

impl RecentIndices {
    pub fn new(reviewer: Reviewer, clock: Clock) -> Self {
        let latest = Latest { assessment: None, closed_feeds: Vec::new(), due: Some(Time::LONG_AGO) };
        Self { reviewer, clock, latest: Arc::new(Mutex::new(latest)) }
    }

    /// Returns the latest assessment, and starts the next if it is due, so that replays run only on demand.
    /// An assessment from before a hold or an outage is withheld, because it would offer room that no longer
    /// exists.
    pub fn latest(&self, snapshot: &Snapshot) -> Option<Arc<Assessment>> {
        let latest = &mut *self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let (end, tick) = (self.clock.now(), snapshot.hall.site.tick);
        let is_outdated = latest.closed_feeds != snapshot.closed_feeds;
        if latest.due.take_if(|due| end >= *due || is_outdated).is_some() {
            let Self { reviewer, clock, latest } = self.clone();
            let request = Request::new(snapshot, DEFAULT_PERIOD, end);
            tokio::spawn(async move {
                let closed_feeds = request.closed_feeds.clone();
                let mut assessment = (reviewer.assessment(request).await)
                    .map_err(|cause| tracing::warn!("the indices are left out of /metrics: {cause}"))
                    .ok();
                assessment.iter_mut().for_each(|each| each.loads.forget_series());
                let due =
                    Some(clock.now() + ((clock.now() - end) * PAUSE_FACTOR).max(tick * MIN_TICKS_BETWEEN));
                *latest.lock().unwrap_or_else(PoisonError::into_inner) =
                    Latest { assessment: assessment.map(Arc::new), closed_feeds, due };
            });
        }
        latest.assessment.clone().filter(|_| {
            snapshot.closed_feeds.iter().all(|feed| latest.closed_feeds.binary_search(feed).is_ok())
        })
    }
}
