//! The kube-scheduler extender. If we may not steer a pod, or run out of time, the response is neutral.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use unstrand_adapters::kubernetes::Pod;
use unstrand_controller::placement::{Candidate, ClosedReason, Offer, Refusal, Request};
use unstrand_model::entity::{Entity, NodeId};

use super::json_body::JsonBody;
use super::{Shared, bad_request};
use crate::snapshot::Snapshot;

/// Without `nodeCacheCapable`, the scheduler sends the full object of every node.
const MAX_REQUEST_BYTES: usize = 64 * 1024 * 1024;
/// The time allowed for ranking, which is well within the scheduler's own timeout.
const RANKING_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_SCORE: u8 = 10;
/// The score of a node that we cannot rank.
const NEUTRAL_SCORE: u8 = 5;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
#[schemars(rename = "ExtenderArgs")]
pub(super) struct Arguments {
    #[serde(alias = "pod")]
    #[schemars(with = "Value")]
    pod: Pod,
    #[serde(alias = "nodes")]
    nodes: Option<NodeList>,
    #[serde(alias = "nodenames")]
    node_names: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct NodeList {
    #[schemars(with = "Option<Vec<Value>>")]
    items: Option<Vec<NodeObject>>,
}

/// A node as the scheduler sent it. Only its name is parsed, since a tree of the rest would take many times its size.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Box<RawValue>", into = "Box<RawValue>")]
struct NodeObject {
    name: String,
    json: Box<RawValue>,
}

impl From<Box<RawValue>> for NodeObject {
    fn from(json: Box<RawValue>) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            name: String,
        }
        Self {
            name: serde_json::from_str(json.get()).map_or(String::new(), |node: Object| node.metadata.name),
            json,
        }
    }
}

impl From<NodeObject> for Box<RawValue> {
    fn from(node: NodeObject) -> Self {
        node.json
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
#[schemars(rename = "ExtenderFilterResult")]
pub(super) struct Filtered {
    nodes: Option<NodeList>,
    node_names: Option<Vec<String>>,
    /// No eviction would help these.
    failed_and_unresolvable_nodes: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
#[schemars(rename = "HostPriority")]
pub(super) struct Priority {
    host: String,
    score: u8,
}

impl Arguments {
    fn parse(body: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(body)
            .map_err(|cause| format!("this is no request of kube-scheduler: {:.200}", cause.to_string()))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let node_objects = self
            .nodes
            .iter()
            .filter(|_| self.node_names.is_none())
            .flat_map(|list| list.items.iter().flatten());
        self.node_names
            .iter()
            .flatten()
            .map(String::as_str)
            .chain(node_objects.map(|node| node.name.as_str()))
    }

    /// The request's nodes that we may filter or score for this pod.
    fn steered(&self, shared: &Shared, snapshot: &Snapshot) -> BTreeSet<NodeId> {
        let may_steer = self.pod.gpus(&shared.gpu_resource) > 0 && !shared.is_stuck(snapshot);
        let steered = |name| match shared.site.entity(name)? {
            Entity::Node(node) if may_steer && snapshot.steering.bands.contains_key(&node) => Some(node),
            _ => None,
        };
        self.names().filter_map(steered).collect()
    }
}

/// The scheduler knows best what fits and what is cordoned, so only alarms and holds keep a pod off a node.
pub(super) async fn filter(
    State(shared): State<Shared>,
    JsonBody(body): JsonBody<MAX_REQUEST_BYTES>,
) -> Response {
    let (mut arguments, snapshot) = match Arguments::parse(&body) {
        Ok(arguments) => (arguments, shared.snapshot()),
        Err(why) => return bad_request(why),
    };
    let closed = |node: NodeId| {
        let closure = snapshot.hall.closure(node).filter(|&closure| closure != ClosedReason::Drained)?;
        Some((shared.site[node].id.clone(), Refusal::Closed(closure).reason(&snapshot.hall)))
    };
    let failed: BTreeMap<_, _> =
        arguments.steered(&shared, &snapshot).into_iter().filter_map(closed).collect();
    arguments.node_names.iter_mut().for_each(|names| names.retain(|name| !failed.contains_key(name)));
    let node_objects = arguments.nodes.iter_mut().flat_map(|list| &mut list.items);
    node_objects.for_each(|nodes| nodes.retain(|node| !failed.contains_key(&node.name)));
    Json(Filtered {
        nodes: arguments.nodes,
        node_names: arguments.node_names,
        failed_and_unresolvable_nodes: failed,
    })
    .into_response()
}

pub(super) async fn prioritize(
    State(shared): State<Shared>,
    JsonBody(body): JsonBody<MAX_REQUEST_BYTES>,
) -> Response {
    let (arguments, snapshot) = match Arguments::parse(&body) {
        Ok(arguments) => (arguments, shared.snapshot()),
        Err(why) => return bad_request(why),
    };
    let candidates: Vec<_> = arguments.steered(&shared, &snapshot).into_iter().map(Candidate::new).collect();
    let is_judged = !candidates.is_empty();
    let gpus = arguments.pod.gpus(&shared.gpu_resource);
    let request = Request {
        node_count: Some(1),
        training: arguments.pod.trains(),
        candidates: Some(candidates),
        ..Request::new(gpus)
    };
    let rank = async {
        let mut placer = shared.placer.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || placer.place(&snapshot.hall, &request).ranking).await.ok()
    };
    let ranking =
        if is_judged { tokio::time::timeout(RANKING_TIMEOUT, rank).await.ok().flatten() } else { None }
            .unwrap_or_default();
    let scores: HashMap<_, _> =
        scores(&ranking).map(|(node, score)| (shared.site[node].id.as_str(), score)).collect();
    let default_score = if scores.is_empty() { 0 } else { NEUTRAL_SCORE };
    let priority = |name: &str| Priority {
        host: name.into(),
        score: scores.get(name).copied().unwrap_or(default_score),
    };
    Json(Vec::from_iter(arguments.names().map(priority))).into_response()
}

/// Only the first node gets the top score, because the scheduler breaks ties at random. The other scores fall
/// as the cost rises.
fn scores(ranking: &[Offer]) -> impl Iterator<Item = (NodeId, u8)> {
    let cost = |offer: Option<&Offer>| offer.map_or(0.0, |offer| offer.costs.total());
    let (least, spread) = (cost(ranking.first()), (cost(ranking.last()) - cost(ranking.first())).max(1e-6));
    ranking.iter().enumerate().map(move |(place, offer)| {
        let falling = f64::from(MAX_SCORE - 1) * (1.0 - (offer.costs.total() - least) / spread);
        (offer.node, if place == 0 { MAX_SCORE } else { falling.round() as u8 })
    })
}
