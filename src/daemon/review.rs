//! Replays the daemon's stored history, off the control loop. The history is assessed in the same way as
//! `assess` treats a site's exports.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::{Mutex, oneshot};
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::policy::PolicyFile;
use unstrand_controller::recording::JOB_LIST_INTERVAL;
use unstrand_model::entity::FeedId;
use unstrand_model::journal::AuditEvent;
use unstrand_model::message::{Inputs, JobState};
use unstrand_model::report::Report;
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Params, Site};
use unstrand_model::time::{Span, Time};
use unstrand_store::replay::{Backtest, Backtester, ReplayError, SignalHistory, SignalQuery};
use unstrand_store::{MAX_ENDED, Store};

use super::control_loop::STACK_BYTES;
use crate::report::{Origin, Page, Writes};
use crate::setup::Setup;
use crate::snapshot::Snapshot;

pub(super) const DEFAULT_PERIOD: Span = Span::minutes(24 * 60);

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
    pub fn new(setup: &Setup, store: Store) -> Self {
        Self {
            site: setup.site.clone(),
            points: setup.points(),
            store,
            replay_lock: Arc::default(),
            signal_query_lock: Arc::default(),
        }
    }

    pub async fn assessment(self, request: Request) -> anyhow::Result<Assessment> {
        self.run_exclusive(&self.replay_lock, move |reviewer, _| reviewer.assess(&request)).await
    }

    pub async fn page(self, request: Request) -> anyhow::Result<String> {
        self.run_exclusive(&self.replay_lock, move |reviewer, _| {
            let (assessment, writes) = (reviewer.assess(&request)?, reviewer.writes(&request)?);
            Ok(Page::new(&reviewer.site, &assessment, Origin::Daemon(writes)).html())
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

    pub async fn history(
        self,
        signal: String,
        (start, end): (Time, Time),
        step: Option<Span>,
    ) -> anyhow::Result<SignalHistory> {
        SignalQuery::signal_of(&self.site, &signal).map_err(ReplayError::Refused)?;
        self.run_exclusive(
            &self.signal_query_lock,
            move |Self { site, points, store, .. }, should_continue| {
                Ok(SignalQuery { site, points, signal: &signal, start, end, step, should_continue }
                    .run(store)?)
            },
        )
        .await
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

    fn assess(
        &self,
        &Request { start, end, ref live, ref policies, ref closed_feeds }: &Request,
    ) -> anyhow::Result<Assessment> {
        let mut assessor = Assessor::new(self.site.clone(), policies, self.points.iter().copied());
        let max_gap = JOB_LIST_INTERVAL * 2;
        let (mut carried, mut last_record, mut has_begun) = (Inputs::default(), None, false);
        let mut take = |inputs: Inputs, now: Time, is_record: bool| {
            let is_unbroken = last_record.is_some_and(|last| now - last <= max_gap);
            if !is_record && !is_unbroken {
                return;
            }
            last_record = Some(now);
            if now < start {
                carried.append(Inputs {
                    jobs: inputs.jobs,
                    has_every_job: inputs.has_every_job,
                    ..Inputs::default()
                });
                return;
            }
            if !std::mem::replace(&mut has_begun, true) {
                // The last record may be a little older than the request.
                assessor.expect_period(now, end - max_gap);
                if is_unbroken && carried != Inputs::default() {
                    assessor.observe(&still_open(std::mem::take(&mut carried)), start);
                }
            } else if !is_unbroken {
                assessor.forget_jobs();
            }
            assessor.observe(&inputs, now);
        };
        let history = self.store.history(self.site.clone());
        history.replay(start - max_gap, end, |inputs, now| take(std::mem::take(inputs), now, true))?;
        // Jobs keep running after the last record, so advance to the end of the period.
        take(Inputs::default(), end, false);
        let mut assessment = assessor.finish_without_room_on(closed_feeds);
        assessment.report.recommendations.clone_from(&live.recommendations);
        Ok(assessment)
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

/// Keeps each job's latest state, and drops the jobs that ended before the period.
fn still_open(mut inputs: Inputs) -> Inputs {
    let latest: indexmap::IndexMap<_, _> = inputs.jobs.drain(..).map(|job| (job.id.clone(), job)).collect();
    inputs.jobs.extend(latest.into_values().filter(|job| job.state != JobState::Ended));
    inputs
}
