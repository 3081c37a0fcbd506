//! The routes through which operators stop, resume, hold and approve, and read the audit log.

use std::net::{IpAddr, SocketAddr};

use axum::extract::rejection::QueryRejection;
use axum::extract::{ConnectInfo, Query, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;
use unstrand_controller::act::{AuditEntry, Order};
use unstrand_controller::entity::EntityKind;
use unstrand_controller::time::Span;
use unstrand_controller::units::Watts;

use super::control_loop::{Message, Reply};
use super::http::{Shared, failure};
use super::json_body::JsonBody;

const LARGEST_REQUEST: usize = 16 * 1024 * 1024;
const LONGEST_TEXT: usize = 1000;
const MOST_ENTRIES: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    by: Option<String>,
    why: Option<String>,
    entity: Option<String>,
    #[serde(rename = "for")]
    span: Option<Span>,
    limit: Option<Watts>,
    ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    entity: Option<String>,
    before: Option<u64>,
    last: Option<usize>,
}

pub(super) fn routes() -> Router<Shared> {
    let order = |verb: &'static str| {
        post(move |shared, peer, headers, body| order(verb, shared, peer, headers, body))
    };
    ["stop", "resume", "hold", "approve"]
        .into_iter()
        .fold(Router::new(), |routes, verb| routes.route(&format!("/api/v1/{verb}"), order(verb)))
        .route(
            "/api/v1/control",
            get(async |State(shared): State<Shared>| Json(shared.snapshot().control.clone())),
        )
        .route("/api/v1/audit", get(audit))
}

/// A web page can reach loopback under a name of its own, but not make the browser send another name.
fn is_local(peer: SocketAddr, headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<Authority>().ok());
    let is_plain = |name: &str| {
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    peer.ip().to_canonical().is_loopback() && host.is_some_and(|host| is_plain(host.host()))
}

fn parse(verb: &str, body: &[u8]) -> Result<(Order, String, String), String> {
    let Request { by, why, entity, span, limit, ids } = if body.is_empty() {
        Request::default()
    } else {
        serde_json::from_slice(body).map_err(|cause| cause.to_string())?
    };
    if [&by, &why, &entity].into_iter().flatten().any(|text| text.len() > LONGEST_TEXT) {
        return Err(format!("`by`, `why` and `entity` are at most {LONGEST_TEXT} bytes each"));
    }
    let order = match (verb, entity, span, limit, ids) {
        ("stop", None, None, None, None) => Order::Stop,
        ("resume", entity, None, None, None) => Order::Resume(entity),
        ("hold", Some(entity), Some(span), limit, None) => Order::Hold { entity, span, limit },
        ("approve", None, None, None, Some(ids)) => Order::Approve(ids),
        ("stop", ..) => return Err("a stop takes only `by` and `why`; to stop one part, hold it".into()),
        ("resume", ..) => return Err("a resume takes only `entity`, `by` and `why`".into()),
        ("hold", ..) => {
            return Err("a hold needs `entity` and `for`, and may have `limit`, `by` and `why`".into());
        }
        _ => return Err("an approval needs `ids`, and may have `by` and `why`".into()),
    };
    Ok((
        order,
        by.filter(|name| !name.trim().is_empty()).unwrap_or("an operator".into()),
        why.unwrap_or_default(),
    ))
}

async fn order(
    verb: &str,
    State(shared): State<Shared>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    JsonBody(body): JsonBody<LARGEST_REQUEST>,
) -> Response {
    if !is_local(peer, &headers) {
        return failure(
            StatusCode::FORBIDDEN,
            "orders are taken only from the daemon's own machine, at 127.0.0.1 or localhost",
        );
    }
    let (reply, answer) = oneshot::channel();
    match parse(verb, &body) {
        Ok((order, by, why)) => drop(shared.messages.send(Message::Order { order, by, why, reply })),
        Err(why) => return failure(StatusCode::BAD_REQUEST, why),
    }
    match answer.await {
        Ok(Reply::Done(done)) => {
            Json(json!({ "done": done, "control": shared.snapshot().control })).into_response()
        }
        Ok(Reply::Refused(why)) => failure(StatusCode::BAD_REQUEST, why),
        Ok(Reply::NotStored(why)) => failure(
            StatusCode::INSUFFICIENT_STORAGE,
            format!("the order is in force, but would not outlive a restart: {why}"),
        ),
        Err(_) => failure(StatusCode::SERVICE_UNAVAILABLE, "the daemon is exiting"),
    }
}

async fn audit(
    State(Shared { site, store, .. }): State<Shared>,
    selection: Result<Query<Selection>, QueryRejection>,
) -> Response {
    let Selection { entity, before, last } = match selection {
        Ok(Query(selection)) if selection.last.is_none_or(|last| last <= MOST_ENTRIES) => selection,
        Ok(_) => {
            return failure(
                StatusCode::BAD_REQUEST,
                format!("`last` is at most {MOST_ENTRIES}; page with `before`"),
            );
        }
        Err(refusal) => return failure(StatusCode::BAD_REQUEST, refusal.body_text()),
    };
    if let Some(Err(why)) = entity.as_ref().map(|name| site.find(name, &EntityKind::ALL)) {
        return failure(StatusCode::BAD_REQUEST, why);
    }
    let concerns = move |entry: &AuditEntry| {
        let is_part = |target: &str, name| {
            target.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("/gpu"))
        };
        entity.as_deref().is_none_or(|name| entry.targets.iter().any(|target| is_part(target, name)))
    };
    let read = move || {
        let numbered = |(number, entry)| {
            let mut entry = serde_json::to_value(entry)?;
            entry["number"] = json!(number);
            anyhow::Ok(entry)
        };
        let entries = store.audit(before.unwrap_or(u64::MAX), last.unwrap_or(100), concerns)?;
        entries.into_iter().map(numbered).collect::<Result<Vec<_>, _>>()
    };
    match tokio::task::spawn_blocking(read).await.unwrap_or_else(|cause| Err(cause.into())) {
        Ok(entries) => Json(json!({ "entries": entries })).into_response(),
        Err(cause) => failure(StatusCode::INTERNAL_SERVER_ERROR, cause),
    }
}
