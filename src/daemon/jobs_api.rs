//! `/api/v1/jobs`: where schedulers describe jobs, and jobs report their phases.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use unstrand_adapters::job_message::{JobMessage, LARGEST_MESSAGE};
use unstrand_controller::input::Job;

use super::http::{Shared, failure};
use super::json_body::JsonBody;

const UNKNOWN_SHOWN: usize = 20;

pub(super) async fn take(
    State(shared): State<Shared>,
    JsonBody(body): JsonBody<LARGEST_MESSAGE>,
) -> Response {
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
