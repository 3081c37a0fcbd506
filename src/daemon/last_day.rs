//! Keeps the assessment of the last day up to date, on a thread of its own, so that a request replays only the latest records.

use std::sync::{Arc, mpsc};

use anyhow::Context;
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
            for (request, answer) in questions {
                let assessment = follower.assess(&request, &|| !answer.is_closed());
                drop(answer.send(assessment));
            }
        })?;
        Ok(Self(sender))
    }

    pub async fn assessment(&self, request: Request) -> anyhow::Result<Assessment> {
        let (answer, answered) = oneshot::channel();
        drop(self.0.send((request, answer)));
        answered.await.context("the assessment of the last day has stopped")?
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
    fn assess(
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
