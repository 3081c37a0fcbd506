//! Holds the latest assessment of the last day, so that a scrape or a page never waits for one.

use std::sync::Arc;

use tokio::sync::{Notify, watch};
use unstrand_adapters::Clock;
use unstrand_controller::assessment::Assessment;
use unstrand_model::entity::FeedId;
use unstrand_model::time::{Span, Time};

use super::review::{DEFAULT_PERIOD, Request, Reviewer};
use crate::snapshot::Snapshot;

/// A new assessment is made at least this often, so that a report has few records left to replay.
const MAX_INTERVAL: Span = Span::minutes(5);
/// While the indices are being looked at, a new one is made after this many ticks.
const MIN_TICKS_BETWEEN: i64 = 12;
/// The assessment keeps a second state of the site, at about 10 kB for each GPU. A larger site spends that only once the
/// indices are asked for.
const MAX_GPUS_ASSESSED_UNASKED: usize = 50_000;

#[derive(Clone)]
pub(super) struct RecentIndices {
    latest: watch::Receiver<Option<Latest>>,
    wanted: Arc<Notify>,
}

struct Latest {
    assessment: Option<Arc<Assessment>>,
    time: Time,
    /// The feeds that were closed to new load at that time.
    closed_feeds: Vec<FeedId>,
}

impl RecentIndices {
    /// Also returns the task that makes the assessments.
    pub fn start(
        reviewer: Reviewer,
        clock: Clock,
        snapshots: watch::Receiver<Arc<Snapshot>>,
    ) -> (Self, impl Future<Output = ()>) {
        let ((publish, latest), wanted) = (watch::channel(None), Arc::new(Notify::new()));
        let indices = Self { latest, wanted: wanted.clone() };
        let keep_up = async move {
            let mut is_kept_up = snapshots.borrow().hall.site.gpus.len() <= MAX_GPUS_ASSESSED_UNASKED;
            loop {
                tokio::select! {
                    () = wanted.notified() => is_kept_up = true,
                    () = clock.sleep_until(clock.now() + MAX_INTERVAL), if is_kept_up => {}
                }
                let request = Request::new(&snapshots.borrow(), DEFAULT_PERIOD, clock.now());
                let (time, closed_feeds) = (request.end, request.closed_feeds.clone());
                let mut assessment = (reviewer.last_day(request).await)
                    .map_err(|cause| tracing::warn!("the indices are left out of /metrics: {cause}"))
                    .ok();
                assessment.iter_mut().for_each(|each| each.loads.forget_series());
                publish.send_replace(Some(Latest {
                    assessment: assessment.map(Arc::new),
                    time,
                    closed_feeds,
                }));
            }
        };
        (indices, keep_up)
    }

    /// Returns the latest assessment, and asks for the next if it is due. An assessment from before a hold or an outage is
    /// withheld, because it would offer room that no longer exists.
    pub fn latest(&self, snapshot: &Snapshot) -> Option<Arc<Assessment>> {
        let latest = self.latest.borrow();
        let is_current = |latest: &Latest| {
            snapshot.time - latest.time < snapshot.hall.site.tick * MIN_TICKS_BETWEEN
                && latest.closed_feeds == snapshot.closed_feeds
        };
        if !latest.as_ref().is_some_and(is_current) {
            self.wanted.notify_one();
        }
        let Latest { assessment, closed_feeds, .. } = latest.as_ref()?;
        assessment
            .clone()
            .filter(|_| snapshot.closed_feeds.iter().all(|feed| closed_feeds.binary_search(feed).is_ok()))
    }
}
