//! The routes through which operators give orders, and read the audit log.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use unstrand_controller::dispatch::{Marking, Order};
use unstrand_model::entity::EntityKind;
use unstrand_model::journal::AuditEntry;
use unstrand_model::status::ControlStatus;
use unstrand_model::time::Span;
use unstrand_model::units::Watts;

use super::gate::Caller;
use super::json_body::JsonBody;
use super::query::Query;
use super::{Shared, bad_request, failure, from_store};
use crate::daemon::control_loop::{Message, Reply};

const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;
const MAX_TEXT_LENGTH: usize = 1000;
const MAX_ENTRIES: usize = 10_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Order")]
pub(super) struct Request {
    by: Option<String>,
    why: Option<String>,
    entity: Option<String>,
    #[serde(rename = "for")]
    #[schemars(with = "Option<String>", example = &"4h")]
    span: Option<Span>,
    #[schemars(with = "Option<String>", example = &"80 kW")]
    limit: Option<Watts>,
    ids: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    entity: Option<String>,
    before: Option<u64>,
    last: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Done<'a> {
    done: String,
    control: &'a ControlStatus,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Log {
    /// The newest first.
    entries: Vec<NumberedEntry>,
}

#[derive(Serialize, JsonSchema)]
struct NumberedEntry {
    #[serde(flatten)]
    entry: AuditEntry,
    number: u64,
}

pub(super) async fn status(State(shared): State<Shared>) -> Response {
    Json(shared.snapshot().control.clone()).into_response()
}

fn parse(verb: &str, body: &[u8]) -> Result<(Order, String, String), String> {
    let Request { by, why, entity, span, limit, ids } = if body.is_empty() {
        Request::default()
    } else {
        serde_json::from_slice(body).map_err(|cause| cause.to_string())?
    };
    if [&by, &why, &entity].into_iter().flatten().any(|text| text.len() > MAX_TEXT_LENGTH) {
        return Err(format!("`by`, `why` and `entity` are at most {MAX_TEXT_LENGTH} bytes each"));
    }
    let order = match (verb, entity, span, limit, ids) {
        ("stop", None, None, None, None) => Order::Stop,
        ("resume", entity, None, None, None) => Order::Resume(entity),
        ("hold", Some(entity), Some(span), limit, None) => Order::Hold { entity, span, limit },
        ("approve", None, None, None, Some(ids)) => Order::Approve(ids),
        ("reject", None, span, None, Some(ids)) => Order::Reject(ids, span),
        ("acknowledge", None, span, None, Some(ids)) => Order::Mark(Marking::Acknowledge, ids, span),
        ("silence", None, span, None, Some(ids)) => Order::Mark(Marking::Silence, ids, span),
        ("reopen", None, None, None, Some(ids)) => Order::Mark(Marking::Reopen, ids, None),
        ("stop", ..) => return Err("a stop takes only `by` and `why`; to stop one part, hold it".into()),
        ("resume", ..) => return Err("a resume takes only `entity`, `by` and `why`".into()),
        ("hold", ..) => {
            return Err("a hold needs `entity` and `for`, and may have `limit`, `by` and `why`".into());
        }
        ("approve" | "reopen", ..) => return Err("this needs `ids`, and may have `by` and `why`".into()),
        _ => return Err("this needs `ids`, and may have `for`, `by` and `why`".into()),
    };
    Ok((
        order,
        by.filter(|name| !name.trim().is_empty()).unwrap_or("an operator".into()),
        why.unwrap_or_default(),
    ))
}

pub(super) async fn order(
    verb: &str,
    State(shared): State<Shared>,
    Extension(Caller(token)): Extension<Caller>,
    JsonBody(body): JsonBody<MAX_REQUEST_BYTES>,
) -> Response {
    let (reply, answer) = oneshot::channel();
    match parse(verb, &body) {
        Ok((order, by, why)) => {
            // `by` is not verified, so the name of the caller's token is recorded with it.
            let by = token.map(|token| format!("{by} (token {token})")).unwrap_or(by);
            drop(shared.messages.send(Message::Order { order, by, why, reply }));
        }
        Err(why) => return bad_request(why),
    }
    match answer.await {
        Ok(Reply::Done(done)) => Json(Done { done, control: &shared.snapshot().control }).into_response(),
        Ok(Reply::Refused(why)) => bad_request(why),
        Ok(Reply::Standby(notice)) => {
            failure(StatusCode::CONFLICT, format!("the order was not taken: {notice}"))
        }
        Ok(Reply::NotStored(why)) => failure(
            StatusCode::INSUFFICIENT_STORAGE,
            format!("the order is in force, but might not outlive a restart or a takeover: {why}"),
        ),
        Err(_) => failure(StatusCode::SERVICE_UNAVAILABLE, super::EXITING),
    }
}

pub(super) async fn audit(
    State(Shared { site, store, .. }): State<Shared>,
    Query(Selection { entity, before, last }): Query<Selection>,
) -> Response {
    if last > Some(MAX_ENTRIES) {
        return bad_request(format!("`last` is at most {MAX_ENTRIES}; page with `before`"));
    }
    if let Some(Err(why)) = entity.as_ref().map(|name| site.find(name, &EntityKind::ALL)) {
        return bad_request(why);
    }
    let read = move || {
        let entries = store.audit(before.unwrap_or(u64::MAX), last.unwrap_or(100), |entry| {
            entity.as_deref().is_none_or(|name| entry.concerns(name))
        })?;
        Ok(Log {
            entries: entries.into_iter().map(|(number, entry)| NumberedEntry { entry, number }).collect(),
        })
    };
    from_store(read).await
}
