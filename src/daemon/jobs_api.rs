//! `/api/v1/jobs`: where schedulers describe jobs, and jobs report their phases.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use unstrand_adapters::job_message::JobMessage;
use unstrand_controller::input::Job;

use super::http::{Shared, failure};

const UNKNOWN_SHOWN: usize = 20;

pub(super) async fn take(
    State(shared): State<Shared>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    // A browser sends this type to another site only with that site's leave, so no web page can post jobs.
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json")) {
        return failure(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send JSON, with the header `Content-Type: application/json`",
        );
    }
    let body = match body {
        Ok(body) => body,
        Err(refusal) => return failure(refusal.status(), format!("{refusal}; a message is at most 16 MiB")),
    };
    let (site, now) = (shared.site.clone(), shared.clock.now());
    let JobMessage { news, unknown, .. } =
        match tokio::task::spawn_blocking(move || JobMessage::parse(&body, &site, now)).await {
            Ok(Ok(message)) => message,
            Ok(Err(why)) => return failure(StatusCode::BAD_REQUEST, why),
            Err(cause) => return failure(StatusCode::INTERNAL_SERVER_ERROR, cause),
        };
    let unknown: Vec<_> = unknown.into_iter().take(UNKNOWN_SHOWN).collect();
    let receipt =
        json!({ "jobs": news.jobs.len(), "reports": news.progress.len(), "unknown_nodes": unknown });
    if shared.inbox.add_jobs(news) {
        Json(receipt).into_response()
    } else {
        failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "jobs arrive faster than they are taken in; try again in a second",
        )
    }
}

pub(super) async fn list(State(shared): State<Shared>) -> Json<Value> {
    let site = &shared.site;
    let view = |job: &Job| {
        json!({
            "id": job.id, "state": job.state, "tenant": job.tenant, "priority": job.priority, "training": job.synchronous,
            "partition": job.partition, "gpus": job.gpus_requested, "gpu_share": job.gpu_share, "node_count": job.nodes_requested,
            "nodes": site.nodes_of(job).into_iter().map(|node| &site[node].id).collect::<Vec<_>>(),
            "submitted": job.submitted, "started": job.started,
        })
    };
    Json(json!({ "jobs": shared.snapshot().jobs.iter().map(view).collect::<Vec<_>>() }))
}
