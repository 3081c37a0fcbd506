//! Replays the daemon's stored history, off the control loop. The history is assessed in the same way as
//! `assess` treats a site's exports.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::{Mutex, oneshot};
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::policy::PolicyFile;
use unstrand_controller::statement::Statement;
use unstrand_model::entity::FeedId;
use unstrand_model::journal::AuditEvent;
use unstrand_model::report::Report;
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Params, Site};
use unstrand_model::time::{Span, Time};
use unstrand_store::replay::{Backtest, Backtester, ReplayError, SignalHistory, SignalQuery};
use unstrand_store::{MAX_ENDED, Store};

use super::control_loop::STACK_BYTES;
use super::history_replay::HistoryReplay;
use super::last_day::LastDay;
use crate::report::{Origin, Page, Writes};
use crate::setup::Setup;
use crate::snapshot::Snapshot;

pub(super) const DEFAULT_PERIOD: Span = Span::days(1);

#[derive(Clone)]
pub(super) struct Reviewer {
    site: Arc<Site>,
    points: Arc<[SignalId]>,
    store: Store,
    /// Admits one replay at a time, because a replay uses a whole core and the ticks need one too.
    replay_lock: Arc<Mutex<()>>,
    /// A separate lock for queries of one signal, which are much quicker and should not wait for a day's
    /// assessment.
    signal_query_lock: Arc<Mutex<()>>,
    page_lock: Arc<Mutex<()>>,
    last_day: LastDay,
    /// The console asks for the same statement again and again. The lock also admits only one at a time.
    last_statement: Arc<Mutex<Option<Arc<Statement>>>>,
}

#[derive(Clone)]
pub(super) struct Request {
    pub start: Time,
    pub end: Time,
    /// What the daemon recommends now.
    pub live: Arc<Report>,
    /// The policies that are running. After a broken edit, these differ from the files on disk.
    pub policies: Arc<[PolicyFile]>,
    pub closed_feeds: Vec<FeedId>,
}

impl Request {
    pub fn new(snapshot: &Snapshot, last: Span, end: Time) -> Self {
        Self {
            start: end - last,
            end,
            live: snapshot.report.clone(),
            policies: snapshot.policy_files.clone(),
            closed_feeds: snapshot.closed_feeds.clone(),
        }
    }
}

impl Reviewer {
    pub fn new(setup: &Setup, store: Store) -> std::io::Result<Self> {
        Ok(Self {
            last_day: LastDay::start(setup.site.clone(), setup.points(), store.clone())?,
            page_lock: Arc::default(),
            last_statement: Arc::default(),
            site: setup.site.clone(),
            points: setup.points(),
            store,
            replay_lock: Arc::default(),
            signal_query_lock: Arc::default(),
        })
    }

    pub async fn assessment(self, request: Request) -> anyhow::Result<Assessment> {
        self.run_exclusive(&self.replay_lock, move |reviewer, should_continue| {
            reviewer.replay(&request, should_continue)
        })
        .await
    }

    /// The assessment that is kept up as the daemon runs. `request` must be for the [`DEFAULT_PERIOD`].
    pub async fn last_day(&self, request: Request) -> anyhow::Result<Assessment> {
        self.last_day.assessment(request).await
    }

    pub async fn page(self, request: Request) -> anyhow::Result<String> {
        let assessment = match request.end - request.start {
            DEFAULT_PERIOD => self.last_day(request.clone()).await?,
            _ => self.clone().assessment(request.clone()).await?,
        };
        self.run_exclusive(&self.page_lock, move |reviewer, _| {
            let request = Request {
                start: assessment.start.map_or(request.start, |start| start.min(request.start)),
                ..request
            };
            Ok(Page::new(&reviewer.site, &assessment, Origin::Daemon(reviewer.writes(&request)?)).html())
        })
        .await
    }

    pub async fn backtest(
        self,
        policies: Vec<PolicyFile>,
        params: Option<Params>,
        (start, end): (Time, Time),
    ) -> anyhow::Result<Backtest> {
        self.run_exclusive(&self.replay_lock, move |reviewer, should_continue| {
            Ok(Backtester { policies: &policies, params: params.as_ref(), start, end, should_continue }
                .run(&reviewer.store)?)
        })
        .await
    }

    /// The period is rounded down to whole minutes.
    pub async fn statement(self, (from, to): (Time, Time)) -> anyhow::Result<Arc<Statement>> {
        let period = (from.floor(Span::minutes(1)), to.floor(Span::minutes(1)));
        let mut last = self.last_statement.clone().lock_owned().await;
        let work = move || match last.as_ref().filter(|last| (last.from, last.to) == period) {
            Some(same) => Ok(same.clone()),
            None => {
                let statement = Statement::of(&self.site, &self.store.ledger_for_statement(period)?, period);
                Ok(last.insert(statement.into()).clone())
            }
        };
        tokio::task::spawn_blocking(work).await?
    }

    pub async fn history(
        self,
        signal: String,
        (start, end): (Time, Time),
        step: Option<Span>,
    ) -> anyhow::Result<SignalHistory> {
        SignalQuery::signal_of(&self.site, &signal).map_err(ReplayError::Refused)?;
        let (guard, (done, result)) = (self.signal_query_lock.clone().lock_owned().await, oneshot::channel());
        // Starting a thread would take longer than most queries do, so this uses one from the runtime's pool.
        tokio::task::spawn_blocking(move || {
            let (site, points, should_continue) = (&self.site, &self.points, &|| !done.is_closed());
            let history = SignalQuery { site, points, signal: &signal, start, end, step, should_continue }
                .run(&self.store);
            drop((done.send(history), guard));
        });
        Ok(result.await.context("the history could not be read")??)
    }

    /// Runs `work` on its own thread while holding `lock`. `work` is passed a function that returns whether
    /// the caller is still waiting for the result.
    async fn run_exclusive<T: Send + 'static>(
        &self,
        lock: &Arc<Mutex<()>>,
        work: impl FnOnce(&Self, &dyn Fn() -> bool) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let reviewer = self.clone();
        let guard = lock.clone().lock_owned().await;
        let (done, result) = oneshot::channel();
        std::thread::Builder::new().name("review".into()).stack_size(STACK_BYTES).spawn(move || {
            let outcome = work(&reviewer, &|| !done.is_closed());
            drop(done.send(outcome));
            // The lock is held until the work has ended, even if the request has been cancelled.
            drop(guard);
        })?;
        result.await.context("the replay failed")?
    }

    fn replay(&self, request: &Request, should_continue: &dyn Fn() -> bool) -> anyhow::Result<Assessment> {
        let assessor = Assessor::new(self.site.clone(), &request.policies, self.points.iter().copied());
        let mut replay = HistoryReplay::new(assessor, self.store.history(self.site.clone()), request.start);
        replay.assess(request, should_continue)
    }

    fn writes(&self, request: &Request) -> anyhow::Result<Writes> {
        let mut ended = self.store.ended_recommendations(MAX_ENDED as usize)?;
        ended.retain(|each| each.ended >= request.start);
        let is_cut_short = ended.len() as u64 == MAX_ENDED;
        // The store may already list a recommendation as ended while the snapshot still shows it.
        let ids: HashSet<_> = ended.iter().map(|each| &each.last.id).collect();
        let active = request.live.recommendations.iter().filter(|each| !ids.contains(&each.id));
        let active: Vec<_> = active.map(|each| (each.clone(), None)).collect();
        let all = ended.into_iter().rev().map(|each| (each.last, Some(each.ended))).chain(active).collect();
        let latest = self.store.audit(u64::MAX, 1, |entry| {
            matches!(entry.event, AuditEvent::Write | AuditEvent::ProtectiveWrite)
        })?;
        Ok(Writes {
            all,
            is_cut_short,
            has_acted: latest.iter().any(|(_, entry)| entry.time >= request.start),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::test_history::{START, TestHistory, abandon, pause};
    use super::*;

    #[tokio::test]
    async fn an_abandoned_request_stops_its_replay_and_admits_the_next() {
        let history = TestHistory::new();
        let reviewer = Reviewer::new(&history.setup, history.store.clone()).unwrap();
        let (request, (replay_side, caller_side)) = (history.request(Span::minutes(60)), pause());
        let abandoned = request.clone();
        let replay = reviewer.run_exclusive(&reviewer.replay_lock, move |reviewer, should_continue| {
            replay_side.run(should_continue, |should_continue| reviewer.replay(&abandoned, should_continue))
        });
        abandon(replay, caller_side).await;
        assert_eq!(reviewer.assessment(request).await.unwrap().start, Some(START));
    }
}
