//! `/api/v1/jobs`: where schedulers describe jobs, and jobs report their phases.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_adapters::job_message::{Entry, Envelope, JobMessage, MAX_MESSAGE_BYTES};
use unstrand_model::message::{Job, JobState};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::json_body::JsonBody;
use super::{Shared, bad_request, failure};

const UNKNOWN_SHOWN: usize = 20;

#[derive(JsonSchema)]
#[schemars(untagged, rename = "Jobs")]
#[expect(dead_code, reason = "it describes what `JobMessage::parse` takes")]
pub(super) enum Message {
    One(Box<Entry>),
    Several(Vec<Entry>),
    All(Envelope<'static>),
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Receipt {
    jobs: usize,
    reports: usize,
    unknown_nodes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OpenJobs")]
pub(super) struct List<'a> {
    jobs: Vec<OpenJob<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct OpenJob<'a> {
    id: &'a str,
    state: JobState,
    tenant: Option<&'a str>,
    priority: i32,
    training: bool,
    partition: Option<&'a str>,
    gpus: u32,
    gpu_share: f64,
    node_count: Option<u32>,
    nodes: Vec<&'a str>,
    submitted: Option<Time>,
    started: Option<Time>,
}

pub(super) async fn take(
    State(shared): State<Shared>,
    JsonBody(body): JsonBody<MAX_MESSAGE_BYTES>,
) -> Response {
    let (site, now) = (shared.site.clone(), shared.clock.now());
    let JobMessage { job_inputs, unknown, .. } =
        match tokio::task::spawn_blocking(move || JobMessage::parse(&body, &site, now)).await {
            Ok(Ok(message)) => message,
            Ok(Err(why)) => return bad_request(why),
            Err(cause) => return failure(StatusCode::INTERNAL_SERVER_ERROR, cause),
        };
    let unknown: Vec<_> = unknown.into_iter().take(UNKNOWN_SHOWN).collect();
    let receipt =
        Receipt { jobs: job_inputs.jobs.len(), reports: job_inputs.progress.len(), unknown_nodes: unknown };
    if shared.inbox.add_jobs(job_inputs) {
        Json(receipt).into_response()
    } else {
        failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "jobs arrive faster than they are taken in; try again in a second",
        )
    }
}

pub(super) async fn list(State(shared): State<Shared>) -> Response {
    Json(List { jobs: shared.snapshot().jobs.iter().map(|job| describe(job, &shared.site)).collect() })
        .into_response()
}

fn describe<'a>(job: &'a Job, site: &'a Site) -> OpenJob<'a> {
    OpenJob {
        id: &job.id,
        state: job.state,
        tenant: job.tenant.as_deref(),
        priority: job.priority,
        training: job.synchronous,
        partition: job.partition.as_deref(),
        gpus: job.gpus_requested,
        gpu_share: job.gpu_share,
        node_count: job.nodes_requested,
        nodes: site.nodes_of(job).into_iter().map(|node| site[node].id.as_str()).collect(),
        submitted: job.submitted,
        started: job.started,
    }
}
