//! The daemon's HTTP API.

mod backup;
mod connections;
mod console;
mod control;
mod extender;
mod gate;
mod insight;
mod jobs;
mod json_body;
mod local_user;
mod openapi;
mod past;
mod placement;
mod placement_request;
mod query;
mod routes;
mod server;
mod statement;
mod views;

use std::sync::{Arc, mpsc};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{Mutex, oneshot, watch};
use unstrand_adapters::{Clock, Inbox};
use unstrand_controller::Engine;
use unstrand_controller::placement::Placer;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_store::Store;

pub use self::openapi::openapi;
pub use self::past::Trial;
pub use self::server::{Server, bind};
use super::control_loop::Message;
use super::history_cache::HistoryCache;
use super::metrics::Metrics;
use super::recent_indices::RecentIndices;
use super::review::Reviewer;
use crate::snapshot::Snapshot;

/// A control loop that has published nothing for this long, and for three ticks, is stuck.
const MAX_SILENCE: Span = Span::seconds(15);

#[derive(Clone)]
pub(super) struct Shared {
    pub site: Arc<Site>,
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub store: Store,
    pub inbox: Inbox,
    pub reviewer: Reviewer,
    pub messages: mpsc::Sender<Message>,
    /// The lock admits one placement request at a time, so that a flood of them uses one core and leaves the
    /// others to the tick.
    pub placer: Arc<Mutex<Placer>>,
    /// The Kubernetes resource name under which pods request GPUs.
    pub gpu_resource: Arc<str>,
    /// Admits one query or order to the control loop at a time, so that a cycle waits for at most one.
    pub query_lock: Arc<Mutex<()>>,
    /// The same for stops, which wait for no other request.
    pub stop_lock: Arc<Mutex<()>>,
    pub history_cache: HistoryCache,
    pub metrics: Metrics,
    pub indices: RecentIndices,
    pub clock: Clock,
}

impl Shared {
    fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Runs `question` on the control loop's thread. Returns `None` if the daemon is exiting or reloading.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Engine) -> T + Send + 'static,
    ) -> Option<T> {
        let guard = self.query_lock.clone().lock_owned().await;
        let (reply, answer) = oneshot::channel();
        let ask = move |engine: &Engine| {
            drop(reply.send(question(engine)));
            // The lock is held until the query has run, even if the HTTP request has been cancelled.
            drop(guard);
        };
        drop(self.messages.send(Message::Ask(Box::new(ask))));
        answer.await.ok()
    }

    fn is_stuck(&self, snapshot: &Snapshot) -> bool {
        self.clock.now() - snapshot.time > MAX_SILENCE.max(self.site.tick * 3)
    }
}

#[derive(Serialize, JsonSchema)]
struct Refusal {
    /// What is wrong, and what to do.
    error: String,
}

fn failure(status: StatusCode, why: impl ToString) -> Response {
    (status, Json(Refusal { error: why.to_string() })).into_response()
}

const EXITING: &str = "the daemon is exiting or reloading; try again";

fn bad_request(why: impl ToString) -> Response {
    failure(StatusCode::BAD_REQUEST, why)
}

fn or_failure(result: anyhow::Result<impl IntoResponse>) -> Response {
    result.map_or_else(|cause| failure(StatusCode::INTERNAL_SERVER_ERROR, cause), IntoResponse::into_response)
}

/// Runs `read`, which may block on the disk, on a blocking thread and responds with its result.
async fn from_store<T: Serialize + Send + 'static>(
    read: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Response {
    or_failure(tokio::task::spawn_blocking(read).await.unwrap_or_else(|cause| Err(cause.into())).map(Json))
}
