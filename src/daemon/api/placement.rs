//! `/api/v1/placement`: where a scheduler asks which nodes a job should get. The keys are public: add, but never rename.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_controller::placement::{Costs, Extent, HallView, Offer, Placement};
use unstrand_model::time::Time;

use super::json_body::JsonBody;
use super::placement_request::Question;
use super::{Shared, bad_request, failure};
use crate::snapshot::Snapshot;

/// Room for every node of a hall of 100,000 GPUs as a candidate, twice over.
const MAX_REQUEST_BYTES: usize = 4 * 1024 * 1024;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Placement")]
pub(super) struct Answer<'a> {
    time: Time,
    placed: bool,
    nodes_needed: usize,
    nodes_fitting: usize,
    nodes_refused: usize,
    nodes: Vec<OfferedNode<'a>>,
    fabric: Option<Fabric>,
    shortfalls: Vec<Lack<'a>>,
    ranking: Vec<OfferedNode<'a>>,
    refused: Vec<RefusedNode<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct OfferedNode<'a> {
    node: &'a str,
    rack: &'a str,
    gpus: Vec<&'a str>,
    whole_node: bool,
    cost: f64,
    costs: Costs,
    reasons: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Fabric {
    within: Extent,
    cost: f64,
}

#[derive(Serialize, JsonSchema)]
struct Lack<'a> {
    feed: &'a str,
    watts: f64,
}

#[derive(Serialize, JsonSchema)]
struct RefusedNode<'a> {
    node: &'a str,
    reason: String,
}

pub(super) async fn place(
    State(shared): State<Shared>,
    JsonBody(body): JsonBody<MAX_REQUEST_BYTES>,
) -> Response {
    let mut placer = shared.placer.clone().lock_owned().await;
    let snapshot = shared.snapshot();
    let work = move || match Question::parse(&body, &snapshot.hall.site) {
        Ok(Question { request, limit }) => {
            Json(answer(&placer.place(&snapshot.hall, &request), &snapshot, limit)).into_response()
        }
        Err(why) => bad_request(why),
    };
    let response = tokio::task::spawn_blocking(work).await;
    response.unwrap_or_else(|cause| failure(StatusCode::INTERNAL_SERVER_ERROR, cause))
}

fn answer<'a>(placement: &Placement, snapshot: &'a Snapshot, limit: usize) -> Answer<'a> {
    let Placement { chosen, nodes_needed, ranking, refused } = placement;
    let (hall, site) = (&snapshot.hall, &snapshot.hall.site);
    let shortfalls = chosen.iter().flat_map(|group| &group.shortfalls);
    Answer {
        time: snapshot.time,
        placed: chosen.is_some(),
        nodes_needed: *nodes_needed,
        nodes_fitting: ranking.len(),
        nodes_refused: refused.len(),
        nodes: chosen.iter().flat_map(|group| &group.offers).map(|offer| describe(offer, hall)).collect(),
        fabric: chosen.as_ref().map(|group| Fabric { within: group.spread, cost: group.fabric_cost }),
        shortfalls: shortfalls.map(|&(feed, watts)| Lack { feed: &site[feed].id, watts }).collect(),
        ranking: ranking.iter().take(limit).map(|offer| describe(offer, hall)).collect(),
        refused: (refused.iter().take(limit))
            .map(|&(node, why)| RefusedNode { node: &site[node].id, reason: why.reason(hall) })
            .collect(),
    }
}

fn describe<'a>(offer: &Offer, hall: &'a HallView) -> OfferedNode<'a> {
    let site = &hall.site;
    OfferedNode {
        node: &site[offer.node].id,
        rack: &site[site[offer.node].rack].id,
        gpus: offer.gpus.iter().map(|&gpu| site[gpu].id.as_str()).collect(),
        whole_node: offer.whole_node,
        cost: offer.costs.total(),
        costs: offer.costs,
        reasons: offer.reasons(hall),
    }
}
