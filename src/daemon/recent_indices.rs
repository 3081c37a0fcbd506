//! The indices of the last day. They take a replay, so a scrape or a page gets the latest that is done.

use std::sync::{Arc, Mutex, PoisonError};

use unstrand_adapters::Clock;
use unstrand_controller::assessment::Assessment;
use unstrand_controller::time::Time;

use super::Snapshot;
use super::review::{Request, Reviewer, USUAL_PERIOD};

const TICKS_BETWEEN: i64 = 12;
/// A replay is followed by a rest of this many times its length.
const REST: i64 = 20;

#[derive(Clone)]
pub(super) struct RecentIndices {
    reviewer: Reviewer,
    clock: Clock,
    /// With when the next is due.
    latest: Arc<Mutex<(Option<Arc<Assessment>>, Time)>>,
}

impl RecentIndices {
    pub fn new(reviewer: Reviewer, clock: Clock) -> Self {
        Self { reviewer, clock, latest: Arc::new(Mutex::new((None, Time::LONG_AGO))) }
    }

    /// Starts the next if it is due, so that nothing is replayed where nobody looks.
    pub fn latest(&self, snapshot: &Snapshot) -> Option<Arc<Assessment>> {
        let (latest, due) = &mut *self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let (end, tick) = (self.clock.now(), snapshot.hall.site.tick);
        if end >= *due {
            *due = Time::FAR_AHEAD;
            let Self { reviewer, clock, latest } = self.clone();
            let request = Request::new(snapshot, USUAL_PERIOD, end);
            tokio::spawn(async move {
                let assessment = reviewer.assessment(request).await;
                let assessment = assessment
                    .map_err(|cause| tracing::warn!("the indices are left out of /metrics: {cause}"));
                let due = clock.now() + ((clock.now() - end) * REST).max(tick * TICKS_BETWEEN);
                *latest.lock().unwrap_or_else(PoisonError::into_inner) = (assessment.ok().map(Arc::new), due);
            });
        }
        latest.clone()
    }
}
