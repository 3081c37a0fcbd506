//! The HTTP routes. They are public: add, but never rename.

use std::sync::{Arc, mpsc};

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use unstrand_adapters::{Clock, Inbox};
use unstrand_controller::site::Site;
use unstrand_controller::store::Store;
use unstrand_controller::time::Span;

use super::control_loop::Message;
use super::metrics::Metrics;
use super::review::{Request, Reviewer};
use super::{Snapshot, control_api, jobs_api, placement_api};
use crate::show::account::account;
use crate::show::{control, section};

const ENDED_SHOWN: usize = 1000;
/// A control loop that has published nothing for this long, and for three ticks, is stuck.
const LONGEST_SILENCE: Span = Span::seconds(15);
const USUAL_PERIOD: Span = Span::minutes(24 * 60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Period {
    last: Option<String>,
}

#[derive(Clone)]
pub(super) struct Shared {
    pub site: Arc<Site>,
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub store: Store,
    pub inbox: Inbox,
    pub reviewer: Reviewer,
    pub messages: mpsc::Sender<Message>,
    pub placer: placement_api::SharedPlacer,
    pub metrics: Metrics,
    pub clock: Clock,
}

impl Shared {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    fn request(&self, period: Result<Query<Period>, QueryRejection>) -> Result<Request, String> {
        let last = period
            .map_err(|refusal| refusal.body_text())?
            .0
            .last
            .map_or(Ok(USUAL_PERIOD), |text| text.parse())?;
        let end = self.clock.now();
        Ok(Request { start: end - last, end, live: self.snapshot().report.clone() })
    }
}

pub(super) fn routes(shared: Shared) -> Router {
    Router::new()
        .route("/", get(overview))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/api/v1/signals", get(signals))
        .route("/api/v1/findings", get(findings))
        .route("/api/v1/recommendations", get(recommendations))
        .route("/api/v1/ended", get(ended))
        .route("/api/v1/jobs", get(jobs_api::list).post(jobs_api::take))
        .route("/api/v1/placement", placement_api::route())
        .route("/api/v1/assessment", get(assessment))
        .route("/report", get(report))
        .merge(control_api::routes())
        .fallback(async || failure(StatusCode::NOT_FOUND, "no such route; the page at / lists them"))
        .with_state(shared)
}

pub(super) fn failure(status: StatusCode, why: impl ToString) -> Response {
    (status, Json(json!({ "error": why.to_string() }))).into_response()
}

async fn overview(State(shared): State<Shared>) -> impl IntoResponse {
    let snapshot = shared.snapshot();
    let down = snapshot
        .sources
        .iter()
        .filter_map(|source| Some(format!("{}: {}", source.id, source.problem.as_ref()?)));
    let text = format!(
        "{} at {}. {}{}{}\nAlso: /report /healthz /metrics /api/v1/signals /api/v1/findings /api/v1/recommendations /api/v1/ended /api/v1/jobs /api/v1/placement /api/v1/assessment /api/v1/control /api/v1/audit\n",
        shared.site.name,
        snapshot.time,
        control::status(&snapshot.control),
        section("Sources that are down", down),
        account(&snapshot.report),
    );
    ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::REFRESH, "5")], text)
}

/// Says whether the daemon itself works. A dead device is no reason to restart it.
async fn health(State(shared): State<Shared>) -> Response {
    let snapshot = shared.snapshot();
    if shared.clock.now() - snapshot.time > LONGEST_SILENCE.max(shared.site.tick * 3) {
        return failure(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the control loop has been stuck since {}", snapshot.time),
        );
    }
    Json(json!({ "status": "ok", "mode": snapshot.control.mode, "last_tick": snapshot.last_tick }))
        .into_response()
}

async fn metrics(State(shared): State<Shared>) -> Response {
    match shared.metrics.render(&shared.snapshot()) {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(cause) => failure(StatusCode::INTERNAL_SERVER_ERROR, cause),
    }
}

async fn signals(State(shared): State<Shared>) -> Json<Value> {
    let snapshot = shared.snapshot();
    Json(
        json!({ "signals": snapshot.signals, "sources": snapshot.sources, "mismatches": snapshot.report.mismatches }),
    )
}

async fn findings(State(shared): State<Shared>) -> Json<Value> {
    let report = shared.snapshot().report.clone();
    Json(
        json!({ "findings": report.findings, "abstained": report.abstained, "policy_errors": report.policy_errors, "mismatches": report.mismatches }),
    )
}

async fn recommendations(State(shared): State<Shared>) -> Json<Value> {
    let report = shared.snapshot().report.clone();
    Json(
        json!({ "recommendations": report.recommendations, "held": report.held, "shortfalls": report.shortfalls, "node_ranking": report.node_ranking }),
    )
}

async fn ended(State(Shared { store, .. }): State<Shared>) -> Response {
    let read = move || {
        anyhow::Ok(
            json!({ "findings": store.ended_findings(ENDED_SHOWN)?, "recommendations": store.ended_recommendations(ENDED_SHOWN)? }),
        )
    };
    match tokio::task::spawn_blocking(read).await.unwrap_or_else(|cause| Err(cause.into())) {
        Ok(document) => Json(document).into_response(),
        Err(cause) => failure(StatusCode::INTERNAL_SERVER_ERROR, cause),
    }
}

async fn assessment(State(shared): State<Shared>, period: Result<Query<Period>, QueryRejection>) -> Response {
    match shared.request(period) {
        Ok(request) => reviewed(shared.reviewer.assessment(request).await.map(Json)),
        Err(why) => failure(StatusCode::BAD_REQUEST, why),
    }
}

async fn report(State(shared): State<Shared>, period: Result<Query<Period>, QueryRejection>) -> Response {
    match shared.request(period) {
        Ok(request) => reviewed(shared.reviewer.page(request).await.map(Html)),
        Err(why) => failure(StatusCode::BAD_REQUEST, why),
    }
}

fn reviewed(result: anyhow::Result<impl IntoResponse>) -> Response {
    result.map_or_else(|cause| failure(StatusCode::INTERNAL_SERVER_ERROR, cause), IntoResponse::into_response)
}
