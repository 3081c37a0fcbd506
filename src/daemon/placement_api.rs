//! `/api/v1/placement`: where a scheduler asks which nodes a job should get. The keys are public: add, but never rename.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use unstrand_controller::placement::{HallView, Offer, Placement, Placer};

use super::Snapshot;
use super::http::{Shared, failure};
use super::json_body::JsonBody;
use super::placement_request::Question;

/// Room for every node of a hall of 100,000 GPUs as a candidate, twice over.
const LARGEST_REQUEST: usize = 4 * 1024 * 1024;

pub(super) type SharedPlacer = Arc<Mutex<Placer>>;

pub(super) fn route() -> MethodRouter<Shared> {
    post(place).fallback(async || {
        failure(StatusCode::METHOD_NOT_ALLOWED, r#"POST a job's needs here, such as { "gpus": 8 }"#)
    })
}

async fn place(State(shared): State<Shared>, JsonBody(body): JsonBody<LARGEST_REQUEST>) -> Response {
    // One at a time, so that a flood of requests takes one core and leaves the others to the tick.
    let mut placer = shared.placer.clone().lock_owned().await;
    let snapshot = shared.snapshot();
    let work = move || match Question::parse(&body, &snapshot.hall.site) {
        Ok(Question { request, limit }) => {
            Json(answer(&placer.place(&snapshot.hall, &request), &snapshot, limit)).into_response()
        }
        Err(why) => failure(StatusCode::BAD_REQUEST, why),
    };
    let response = tokio::task::spawn_blocking(work).await;
    response.unwrap_or_else(|cause| failure(StatusCode::INTERNAL_SERVER_ERROR, cause))
}

fn answer(placement: &Placement, snapshot: &Snapshot, limit: usize) -> Value {
    let Placement { chosen, nodes_needed, ranking, refused } = placement;
    let (hall, site) = (&snapshot.hall, &snapshot.hall.site);
    let nodes = chosen.iter().flat_map(|group| &group.offers).map(|offer| describe(offer, hall));
    let shortfalls = chosen.iter().flat_map(|group| &group.shortfalls);
    let refusals = refused.iter().take(limit);
    json!({
        "time": snapshot.time,
        "placed": chosen.is_some(),
        "nodes_needed": nodes_needed,
        "nodes_fitting": ranking.len(),
        "nodes_refused": refused.len(),
        "nodes": Value::from_iter(nodes),
        "fabric": chosen.as_ref().map(|group| json!({ "within": group.spread, "cost": group.fabric_cost })),
        "shortfalls": Value::from_iter(shortfalls.map(|&(feed, watts)| json!({ "feed": site[feed].id, "watts": watts }))),
        "ranking": Value::from_iter(ranking.iter().take(limit).map(|offer| describe(offer, hall))),
        "refused": Value::from_iter(refusals.map(|&(node, why)| json!({ "node": site[node].id, "reason": why.reason(hall) }))),
    })
}

fn describe(offer: &Offer, hall: &HallView) -> Value {
    let site = &hall.site;
    json!({
        "node": site[offer.node].id,
        "rack": site[site[offer.node].rack].id,
        "gpus": Value::from_iter(offer.gpus.iter().map(|&gpu| site[gpu].id.as_str())),
        "whole_node": offer.whole_node,
        "cost": offer.costs.total(),
        "costs": offer.costs,
        "reasons": offer.reasons(hall),
    })
}
