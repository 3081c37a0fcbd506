//! Work on the daemon's own history, off the control loop. It is assessed as `assess` does a site's exports.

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
    /// A replay takes a whole core, and the ticks need one too.
    turn: Arc<Mutex<()>>,
    /// One signal takes far less, and should not wait for a whole day to be assessed.
    short_turn: Arc<Mutex<()>>,
}

#[derive(Clone)]
pub(super) struct Request {
    pub start: Time,
    pub end: Time,
    /// What the daemon recommends now.
    pub live: Arc<Report>,
    /// As they run, which after a broken edit is not as their files are.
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
            turn: Arc::default(),
            short_turn: Arc::default(),
        }
    }

    pub async fn assessment(self, request: Request) -> anyhow::Result<Assessment> {
        self.in_turn(&self.turn, move |reviewer, _| reviewer.assess(&request)).await
    }

    pub async fn page(self, request: Request) -> anyhow::Result<String> {
        self.in_turn(&self.turn, move |reviewer, _| {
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
        self.in_turn(&self.turn, move |reviewer, goes_on| {
            Ok(Backtester { policies: &policies, params: params.as_ref(), start, end, goes_on }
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
        self.in_turn(&self.short_turn, move |Self { site, points, store, .. }, goes_on| {
            Ok(SignalQuery { site, points, signal: &signal, start, end, step, goes_on }.run(store)?)
        })
        .await
    }

    /// The work is given a way to ask whether anyone still waits for it.
    async fn in_turn<T: Send + 'static>(
        &self,
        turn: &Arc<Mutex<()>>,
        work: impl FnOnce(&Self, &dyn Fn() -> bool) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let reviewer = self.clone();
        let turn = turn.clone().lock_owned().await;
        let (done, result) = oneshot::channel();
        std::thread::Builder::new().name("review".into()).stack_size(STACK_BYTES).spawn(move || {
            let outcome = work(&reviewer, &|| !done.is_closed());
            drop(done.send(outcome));
            // Only now, even if the request has been given up.
            drop(turn);
        })?;
        result.await.context("the replay failed")?
    }

    fn assess(
        &self,
        &Request { start, end, ref live, ref policies, ref closed_feeds }: &Request,
    ) -> anyhow::Result<Assessment> {
        let mut assessor = Assessor::new(self.site.clone(), policies, self.points.iter().copied());
        let longest_silence = JOB_LIST_INTERVAL * 2;
        let (mut carried, mut last_record, mut has_begun) = (Inputs::default(), None, false);
        let mut take = |inputs: Inputs, now: Time, is_record: bool| {
            let is_unbroken = last_record.is_some_and(|last| now - last <= longest_silence);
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
                assessor.expect_period(now, end - longest_silence);
                if is_unbroken && carried != Inputs::default() {
                    assessor.observe(&still_open(std::mem::take(&mut carried)), start);
                }
            } else if !is_unbroken {
                assessor.forget_jobs();
            }
            assessor.observe(&inputs, now);
        };
        let history = self.store.history(self.site.clone());
        history
            .replay(start - longest_silence, end, |inputs, now| take(std::mem::take(inputs), now, true))?;
        // Jobs run on while nothing is recorded of them.
        take(Inputs::default(), end, false);
        let mut assessment = assessor.finish_without_room_on(closed_feeds);
        assessment.report.recommendations.clone_from(&live.recommendations);
        Ok(assessment)
    }

    fn writes(&self, request: &Request) -> anyhow::Result<Writes> {
        let mut ended = self.store.ended_recommendations(MAX_ENDED as usize)?;
        ended.retain(|each| each.ended >= request.start);
        let is_cut_short = ended.len() as u64 == MAX_ENDED;
        // The store may already list as ended what the snapshot still shows.
        let ids: HashSet<_> = ended.iter().map(|each| &each.last.id).collect();
        let standing = request.live.recommendations.iter().filter(|each| !ids.contains(&each.id));
        let standing: Vec<_> = standing.map(|each| (each.clone(), None)).collect();
        let all = ended.into_iter().rev().map(|each| (each.last, Some(each.ended))).chain(standing).collect();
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

/// Jobs that ended before the period are no part of it.
fn still_open(mut news: Inputs) -> Inputs {
    let latest: indexmap::IndexMap<_, _> = news.jobs.drain(..).map(|job| (job.id.clone(), job)).collect();
    news.jobs.extend(latest.into_values().filter(|job| job.state != JobState::Ended));
    news
}
