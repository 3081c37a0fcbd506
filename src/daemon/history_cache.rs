//! Caches signal histories for the console, whose pages refresh often. One that reaches into history of format 2
//! needs a replay, so a page gets the latest finished result.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;
use tokio::task::JoinSet;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_store::replay::SignalQuery;

use super::review::Reviewer;
use crate::snapshot::CachedHistory;

const MAX_ENTRIES: usize = 16;
/// About the number of time steps in a chart.
const STEPS: i64 = 240;
const MIN_REFRESH_INTERVAL: Span = Span::seconds(30);
/// How long a page waits for its history before it is served without the chart.
const PAGE_TIMEOUT: Duration = Duration::from_millis(500);

struct Entry {
    asked: Time,
    latest: watch::Sender<Option<CachedHistory>>,
    /// The running query. Dropping the set cancels it.
    work: JoinSet<()>,
}

#[derive(Clone, Default)]
pub(super) struct HistoryCache(Arc<Mutex<IndexMap<(String, Span), Entry>>>);

impl HistoryCache {
    pub async fn latest(
        &self,
        (site, reviewer): (&Site, &Reviewer),
        signal: &str,
        last: Span,
        now: Time,
    ) -> Option<CachedHistory> {
        let mut latest = self.start((site, reviewer), signal, last, now);
        tokio::time::timeout(PAGE_TIMEOUT, latest.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }

    fn start(
        &self,
        (site, reviewer): (&Site, &Reviewer),
        signal: &str,
        last: Span,
        now: Time,
    ) -> watch::Receiver<Option<CachedHistory>> {
        let (mut entries, key) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), (signal.to_owned(), last));
        let new = || Entry { asked: Time::LONG_AGO, latest: watch::Sender::new(None), work: JoinSet::new() };
        let mut entry = entries.shift_remove(&key).unwrap_or_else(new);
        let step = SignalQuery::chart_step(site, signal, last, STEPS);
        entry.work.try_join_next();
        if entry.work.is_empty() && now - entry.asked >= step.max(MIN_REFRESH_INTERVAL) {
            let (history, latest) = (
                reviewer.clone().history(key.0.clone(), (now - last, now), Some(step)),
                entry.latest.clone(),
            );
            entry.asked = now;
            entry.work.spawn(async move {
                drop(latest.send_replace(Some(
                    history.await.map(|history| (Arc::new(history), now)).map_err(|error| error.to_string()),
                )))
            });
        }
        let (latest, surplus) = (entry.latest.subscribe(), entries.len().saturating_sub(MAX_ENTRIES - 1));
        entries.drain(..surplus);
        entries.insert(key, entry);
        latest
    }
}
