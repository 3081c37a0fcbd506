//! Keeps the assessment of the last day up to date, on a thread of its own, so that a request replays only the latest records.

use std::sync::{Arc, mpsc};

use anyhow::Context;
use tokio::sync::oneshot;
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::policy::PolicyFile;
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_store::Store;

use super::control_loop::STACK_BYTES;
use super::history_replay::HistoryReplay;
use super::review::{DEFAULT_PERIOD, Request};

/// The lowest priority, so that a tick never waits for this thread.
const NICENESS: i32 = 19;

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
            let mut kept: Option<(Arc<[PolicyFile]>, HistoryReplay)> = None;
            for (request, answer) in questions {
                // The whole day is judged by the policies that run now.
                kept.take_if(|(policies, _)| *policies != request.policies);
                let (_, replay) = kept.get_or_insert_with(|| {
                    let assessor =
                        Assessor::rolling(site.clone(), &request.policies, &points, DEFAULT_PERIOD);
                    (
                        request.policies.clone(),
                        HistoryReplay::new(assessor, store.history(site.clone()), request.start),
                    )
                });
                let assessment = replay.assess(&request, &|| !answer.is_closed());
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
