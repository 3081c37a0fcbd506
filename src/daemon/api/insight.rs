//! The routes that report the daemon's status, and that explain its findings.

use std::collections::HashSet;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::policy::PolicyStatus;
use unstrand_model::problem::printable;
use unstrand_model::report::Finding;

use super::query::Query;
use super::{EXITING, Shared, bad_request, failure};
use crate::insight::{Explanation, Status};
use crate::snapshot::Snapshot;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    /// A finding's.
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Call {
    policy: String,
    entity: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Policies<'a> {
    policies: &'a [PolicyStatus],
}

pub(super) async fn status(State(shared): State<Shared>) -> Response {
    Json(Status::of(&shared.snapshot())).into_response()
}

pub(super) async fn gains(State(shared): State<Shared>) -> Response {
    Json(shared.snapshot().gains.clone()).into_response()
}

pub(super) async fn policies(State(shared): State<Shared>) -> Response {
    Json(Policies { policies: &shared.snapshot().policies }).into_response()
}

pub(super) async fn why(
    State(shared): State<Shared>,
    Query(Call { policy, entity }): Query<Call>,
) -> Response {
    match shared.ask(move |engine| engine.policies().why(&policy, &entity)).await {
        Some(Ok(why)) => Json(why).into_response(),
        Some(Err(why)) => bad_request(printable(&why)),
        None => failure(StatusCode::SERVICE_UNAVAILABLE, EXITING),
    }
}

pub(super) async fn explain(State(shared): State<Shared>, Query(Which { id }): Query<Which>) -> Response {
    let snapshot = shared.snapshot();
    match snapshot.finding(&id) {
        Some(finding) => Json(explanation(&shared, &snapshot, finding).await).into_response(),
        None => bad_request(format!(
            "no open finding has the id `{}`; `unstrand findings` lists them",
            printable(&id)
        )),
    }
}

pub(super) async fn explanation(shared: &Shared, snapshot: &Snapshot, finding: &Finding) -> Explanation {
    let asked = finding.clone();
    let proposed =
        shared.ask(move |engine| engine.policies().proposed_with(&asked)).await.unwrap_or_default();
    let proposed: HashSet<_> = proposed.iter().map(|(kind, target)| (*kind, target.as_str())).collect();
    let advice =
        snapshot.report.recommendations.iter().filter(|each| proposed.contains(&(each.kind, &*each.target)));
    let text = policy_text(shared, finding.policy_version.as_deref()).await;
    Explanation::new(finding.clone(), text.as_deref(), advice.cloned().collect())
}

/// The text of a policy version. An open finding may come from a version that no longer runs, which is then
/// read from the store.
pub(super) async fn policy_text(shared: &Shared, version: Option<&str>) -> Option<String> {
    let (version, store) = (version?.to_owned(), shared.store.clone());
    let running = shared.ask(|engine| engine.policies().running()).await.unwrap_or_default();
    match running.into_iter().find(|file| file.version().as_deref() == Some(&version)) {
        Some(file) => file.text.ok(),
        None => tokio::task::spawn_blocking(move || store.text(&version).ok()?).await.ok()?,
    }
}
