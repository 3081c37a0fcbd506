//! Keeps the assessment of the last day up to date, on a thread of its own, so that a request replays only the latest records.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use anyhow::{Context, anyhow};
use tokio::sync::oneshot;
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::policy::PolicyFile;
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_store::Store;

use super::control_loop::STACK_BYTES;
use super::history_replay::HistoryReplay;
use super::review::{DEFAULT_PERIOD, Request};

/// The lowest priority, so that a tick never waits for this thread.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 19;
/// A rolling day is up to 28 hours long, and a little more until the next record.
const MAX_PERIOD: Span = Span::minutes(28 * 60 + 10);

type Question = (Request, oneshot::Sender<anyhow::Result<Assessment>>);

/// The thread ends when the last clone of this is dropped.
#[derive(Clone)]
pub(super) struct LastDay(mpsc::Sender<Question>);

impl LastDay {
    pub fn start(site: Arc<Site>, points: Arc<[SignalId]>, store: Store) -> std::io::Result<Self> {
        let (sender, questions) = mpsc::channel::<Question>();
        std::thread::Builder::new().name("last day".into()).stack_size(STACK_BYTES).spawn(move || {
            // On Linux, this sets the priority of the calling thread alone.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::setpriority_process(None, NICENESS);
            let mut follower = Follower { site, points, store, kept: None };
            answer_all(questions, |request, should_continue| follower.assess(request, should_continue));
        })?;
        Ok(Self(sender))
    }

    pub async fn assessment(&self, request: Request) -> anyhow::Result<Assessment> {
        let (answer, answered) = oneshot::channel();
        drop(self.0.send((request, answer)));
        answered.await.context("the assessment of the last day has stopped")?
    }
}

/// `assess` is passed a function that returns whether the caller is still waiting for the result.
fn answer_all(
    questions: mpsc::Receiver<Question>,
    mut assess: impl FnMut(&Request, &dyn Fn() -> bool) -> anyhow::Result<Assessment>,
) {
    for (request, answer) in questions {
        let assessment = assess(&request, &|| !answer.is_closed());
        drop(answer.send(assessment));
    }
}

struct Follower {
    site: Arc<Site>,
    points: Arc<[SignalId]>,
    store: Store,
    /// The replay so far, and the policies that it runs.
    kept: Option<(HistoryReplay, Arc<[PolicyFile]>)>,
}

impl Follower {
    /// A panic fails this request alone. It may leave the replay half updated, so the next request starts afresh.
    fn assess(
        &mut self,
        request: &Request,
        should_continue: &dyn Fn() -> bool,
    ) -> anyhow::Result<Assessment> {
        catch_unwind(AssertUnwindSafe(|| self.catch_up(request, should_continue))).unwrap_or_else(|_| {
            self.kept = None;
            Err(anyhow!("the assessment of the last day failed; the next request starts it afresh"))
        })
    }

    fn catch_up(
        &mut self,
        request: &Request,
        should_continue: &dyn Fn() -> bool,
    ) -> anyhow::Result<Assessment> {
        // The whole day is judged by the policies that run now.
        if let Some((replay, _)) = self.kept.as_mut().filter(|(_, policies)| *policies == request.policies) {
            // The period moves on only with new records, and a damaged record stays in the way. Either needs a new start.
            match replay.assess(request, should_continue) {
                Ok(assessment) if assessment.start.is_some_and(|start| request.end - start > MAX_PERIOD) => {}
                Err(_) if should_continue() => {}
                result => return result,
            }
        }
        self.kept = None;
        let assessor = Assessor::rolling(self.site.clone(), &request.policies, &self.points, DEFAULT_PERIOD);
        let replay = HistoryReplay::new(assessor, self.store.history(self.site.clone()), request.start);
        self.kept.insert((replay, request.policies.clone())).0.assess(request, should_continue)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::super::test_history::{RECORDS, START, TestHistory, abandon, pause};
    use super::*;

    fn follower(history: &TestHistory) -> Follower {
        let TestHistory { setup, store, .. } = history;
        Follower { site: setup.site.clone(), points: setup.points(), store: store.clone(), kept: None }
    }

    fn samples(assessment: &Assessment) -> serde_json::Value {
        serde_json::to_value(assessment.signals["f.power"]).unwrap()["samples"].clone()
    }

    #[test]
    fn the_request_after_a_panic_starts_afresh() {
        let history = TestHistory::new();
        let (mut follower, request, calls) =
            (follower(&history), history.request(DEFAULT_PERIOD), Cell::new(0));
        let panics_midway = || {
            assert!(calls.replace(calls.get() + 1) < RECORDS / 2, "a fault in the replay");
            true
        };
        assert!(follower.assess(&request, &panics_midway).is_err());
        assert!(follower.kept.is_none());
        assert_eq!(samples(&follower.assess(&request, &|| true).unwrap()), RECORDS);
    }

    #[tokio::test]
    async fn an_abandoned_request_stops_the_replay_and_the_next_resumes_it() {
        let history = TestHistory::new();
        let request = history.request(DEFAULT_PERIOD);
        let ((replay_side, caller_side), (sender, questions)) = (pause(), mpsc::channel());
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let (mut follower, mut replay_side) = (follower(&history), Some(replay_side));
            answer_all(questions, |request, should_continue| {
                let mut assess =
                    |should_continue: &dyn Fn() -> bool| follower.assess(request, should_continue);
                match replay_side.take() {
                    Some(pause) => pause.run(should_continue, assess),
                    None => assess(should_continue),
                }
            });
        });
        let last_day = LastDay(sender);
        abandon(last_day.assessment(request.clone()), caller_side).await;
        assert_eq!(samples(&last_day.assessment(request).await.unwrap()), RECORDS);
        drop(last_day);
        thread.unwrap().join().unwrap();
    }

    #[test]
    fn a_day_that_no_record_moves_on_is_renewed() {
        let history = TestHistory::new();
        let (mut follower, request) = (follower(&history), history.request(DEFAULT_PERIOD));
        let mut start_at = |end| {
            let request = Request { start: end - DEFAULT_PERIOD, end, ..request.clone() };
            follower.assess(&request, &|| true).unwrap().start
        };
        assert_eq!(start_at(request.end), Some(START));
        assert_eq!(start_at(START + MAX_PERIOD), Some(START));
        assert_eq!(start_at(START + MAX_PERIOD + Span::minutes(1)), None);
    }
}
