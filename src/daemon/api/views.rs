//! The routes that show what the daemon sees. Their keys are public: add, but never rename.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use unstrand_model::report::{
    Abstention, FeedShortfall, Finding, Held, MeterMismatch, Name, PolicyError, Recommendation,
};
use unstrand_model::status::ControlMode;
use unstrand_model::time::Time;
use unstrand_store::Ended;

use super::query::Query;
use super::{Shared, bad_request, failure, from_store, openapi, or_failure};
use crate::daemon::review::{DEFAULT_PERIOD, Request};
use crate::signals::{self, SignalView};
use crate::snapshot::{Snapshot, SourceView};

const ENDED_SHOWN: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LookBack {
    /// How far to look back; `24h` unless given.
    last: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Health<'a> {
    status: &'a str,
    mode: ControlMode,
    last_tick: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Signals<'a> {
    #[schemars(with = "IndexMap<String, SignalView>")]
    #[serde(serialize_with = "each_signal")]
    signals: &'a Snapshot,
    sources: &'a [SourceView],
    mismatches: &'a [MeterMismatch],
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Findings<'a> {
    findings: &'a [Finding],
    abstained: &'a [Abstention],
    policy_errors: &'a [PolicyError],
    mismatches: &'a [MeterMismatch],
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Advice<'a> {
    recommendations: &'a [Recommendation],
    held: &'a [Held],
    shortfalls: &'a [FeedShortfall],
    node_ranking: &'a [Name],
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Past {
    findings: Vec<Ended<Finding>>,
    recommendations: Vec<Ended<Recommendation>>,
}

/// Says whether the daemon itself works. A dead device is no reason to restart it.
pub(super) async fn health(State(shared): State<Shared>) -> Response {
    let snapshot = shared.snapshot();
    if shared.is_stuck(&snapshot) {
        return failure(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the control loop has been stuck since {}", snapshot.time),
        );
    }
    Json(Health { status: "ok", mode: snapshot.control.mode, last_tick: snapshot.last_tick }).into_response()
}

/// Fails on the standby, so that a Kubernetes Service routes only to the active controller.
pub(super) async fn readiness(shared: State<Shared>) -> Response {
    match shared.snapshot().control.standby_notice() {
        Some(notice) => failure(StatusCode::SERVICE_UNAVAILABLE, notice),
        None => health(shared).await,
    }
}

pub(super) async fn metrics(State(shared): State<Shared>) -> Response {
    let snapshot = shared.snapshot();
    let text = shared.metrics.render(&snapshot, shared.indices.latest(&snapshot).as_deref());
    or_failure(text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)).map_err(Into::into))
}

pub(super) async fn description() -> impl IntoResponse {
    Json(openapi())
}

pub(super) async fn signals(State(shared): State<Shared>) -> Response {
    let snapshot = shared.snapshot();
    let (sources, mismatches) = (&snapshot.sources, &snapshot.report.mismatches);
    tokio::task::block_in_place(|| Json(Signals { signals: &snapshot, sources, mismatches }).into_response())
}

/// Serialises the signals one at a time, since there may be a million.
fn each_signal<S: Serializer>(snapshot: &Snapshot, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(snapshot.views(snapshot.readings.iter().filter(signals::is_shown)))
}

pub(super) async fn findings(State(shared): State<Shared>) -> Response {
    let report = &shared.snapshot().report;
    Json(Findings {
        findings: &report.findings,
        abstained: &report.abstained,
        policy_errors: &report.policy_errors,
        mismatches: &report.mismatches,
    })
    .into_response()
}

pub(super) async fn recommendations(State(shared): State<Shared>) -> Response {
    let report = &shared.snapshot().report;
    Json(Advice {
        recommendations: &report.recommendations,
        held: &report.held,
        shortfalls: &report.shortfalls,
        node_ranking: &report.node_ranking,
    })
    .into_response()
}

pub(super) async fn ended(State(Shared { store, .. }): State<Shared>) -> Response {
    from_store(move || {
        Ok(Past {
            findings: store.ended_findings(ENDED_SHOWN)?,
            recommendations: store.ended_recommendations(ENDED_SHOWN)?,
        })
    })
    .await
}

pub(super) async fn assessment(State(shared): State<Shared>, Query(look_back): Query<LookBack>) -> Response {
    match request(&shared, look_back) {
        Ok(request) => or_failure(shared.reviewer.assessment(request).await.map(Json)),
        Err(why) => bad_request(why),
    }
}

pub(super) async fn report(State(shared): State<Shared>, Query(look_back): Query<LookBack>) -> Response {
    match request(&shared, look_back) {
        Ok(request) => or_failure(shared.reviewer.page(request).await.map(Html)),
        Err(why) => bad_request(why),
    }
}

fn request(shared: &Shared, LookBack { last }: LookBack) -> Result<Request, String> {
    let (last, end) = (last.map_or(Ok(DEFAULT_PERIOD), |text| text.parse())?, shared.clock.now());
    Ok(Request::new(&shared.snapshot(), last, end))
}
