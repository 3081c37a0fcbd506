//! Signals' histories for the console. Each takes a replay, so a page gets the latest that is done.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;
use tokio::task::JoinSet;
use unstrand_model::time::{Span, Time};

use super::review::Reviewer;
use crate::snapshot::CachedHistory;

const MAX_KEPT: usize = 16;
/// In a chart.
const STEPS: i64 = 240;
const MIN_PAUSE: Span = Span::seconds(30);
/// A page waits this long, and else opens without its chart.
const PATIENCE: Duration = Duration::from_millis(500);

struct Entry {
    asked: Time,
    latest: watch::Sender<Option<CachedHistory>>,
    /// Dropping it ends the work.
    work: JoinSet<()>,
}

#[derive(Clone, Default)]
pub(super) struct HistoryCache(Arc<Mutex<IndexMap<(String, Span), Entry>>>);

impl HistoryCache {
    pub async fn latest(
        &self,
        reviewer: &Reviewer,
        signal: &str,
        last: Span,
        now: Time,
    ) -> Option<CachedHistory> {
        let mut latest = self.start(reviewer, signal, last, now);
        tokio::time::timeout(PATIENCE, latest.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }

    fn start(
        &self,
        reviewer: &Reviewer,
        signal: &str,
        last: Span,
        now: Time,
    ) -> watch::Receiver<Option<CachedHistory>> {
        let (mut kept, key) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), (signal.to_owned(), last));
        let new = || Entry { asked: Time::LONG_AGO, latest: watch::Sender::new(None), work: JoinSet::new() };
        let (mut entry, step) =
            (kept.shift_remove(&key).unwrap_or_else(new), Span(last.0 / STEPS).max(Span::seconds(1)));
        entry.work.try_join_next();
        if entry.work.is_empty() && now - entry.asked >= step.max(MIN_PAUSE) {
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
        let (latest, surplus) = (entry.latest.subscribe(), kept.len().saturating_sub(MAX_KEPT - 1));
        kept.drain(..surplus);
        kept.insert(key, entry);
        latest
    }
}
