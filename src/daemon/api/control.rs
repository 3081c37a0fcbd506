//! The routes through which operators give orders, and read the audit log.

use std::collections::HashSet;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use unstrand_controller::dispatch::{Authority, CONFIRMATION_TIME, Marking, Objection, Order};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::journal::AuditEntry;
use unstrand_model::site::Site;
use unstrand_model::status::ControlStatus;
use unstrand_model::time::Span;
use unstrand_model::units::Watts;

use super::gate::{Caller, Peer};
use super::json_body::JsonBody;
use super::query::Query;
use super::{Shared, bad_request, failure, from_store, local_user};
use crate::daemon::control_loop::{GivenOrder, Message, Reply};
use crate::show::names;

const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;
const MAX_TEXT_LENGTH: usize = 1000;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_ENTRIES: usize = 10_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Order")]
pub(super) struct Request {
    by: Option<String>,
    why: Option<String>,
    entity: Option<String>,
    /// When a hold begins, if not now: in RFC 3339, or on the clock of the site's `time_zone`.
    from: Option<String>,
    /// Cancels the hold that is scheduled for `from`.
    #[serde(default)]
    cancel: bool,
    #[serde(rename = "for")]
    #[schemars(with = "Option<String>", example = &"4h")]
    span: Option<Span>,
    #[schemars(with = "Option<String>", example = &"80 kW")]
    limit: Option<Watts>,
    ids: Option<Vec<String>>,
    /// The `revision` of `/api/v1/control` that the giver saw. The order is refused if it would undo a newer one.
    seen: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    entity: Option<String>,
    before: Option<u64>,
    last: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Done {
    done: String,
    control: ControlStatus,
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

fn parse(verb: &str, body: &[u8]) -> Result<(Order, String, String, Option<u64>), String> {
    let Request { by, why, entity, from, cancel, span, limit, ids, seen } = if body.is_empty() {
        Request::default()
    } else {
        serde_json::from_slice(body).map_err(|cause| cause.to_string())?
    };
    if [&by, &why, &entity, &from].into_iter().flatten().any(|text| text.len() > MAX_TEXT_LENGTH) {
        return Err(format!("`by`, `why`, `entity` and `from` are at most {MAX_TEXT_LENGTH} bytes each"));
    }
    let order = match (verb, entity, span, limit, ids) {
        ("hold", Some(entity), None, None, None) if cancel && let Some(from) = from => {
            Order::CancelHold { entity, from }
        }
        _ if cancel => {
            return Err("`cancel` is for a scheduled hold, which needs only `entity` and `from`".into());
        }
        _ if from.is_some() && verb != "hold" => return Err("only a hold takes `from`".into()),
        ("stop", None, None, None, None) => Order::Stop,
        ("resume", entity, None, None, None) => Order::Resume(entity),
        ("hold", Some(entity), Some(span), limit, None) => match from {
            Some(from) => Order::ScheduleHold { entity, from, span, limit },
            None => Order::Hold { entity, span, limit },
        },
        ("approve", None, None, None, Some(ids)) => Order::Approve(ids),
        ("reject", None, span, None, Some(ids)) => Order::Reject(ids, span),
        ("acknowledge", None, span, None, Some(ids)) => Order::Mark(Marking::Acknowledge, ids, span),
        ("silence", None, span, None, Some(ids)) => Order::Mark(Marking::Silence, ids, span),
        ("reopen", None, None, None, Some(ids)) => Order::Mark(Marking::Reopen, ids, None),
        ("stop", ..) => return Err("a stop takes only `by` and `why`; to stop one part, hold it".into()),
        ("resume", ..) => return Err("a resume takes only `entity`, `by` and `why`".into()),
        ("hold", ..) => {
            return Err(
                "a hold needs `entity` and `for`, and may have `from`, `limit`, `by` and `why`".into()
            );
        }
        ("approve" | "reopen", ..) => return Err("this needs `ids`, and may have `by` and `why`".into()),
        _ => return Err("this needs `ids`, and may have `for`, `by` and `why`".into()),
    };
    Ok((
        order,
        by.filter(|name| !name.trim().is_empty()).unwrap_or("an operator".into()),
        why.unwrap_or_default(),
        seen,
    ))
}

pub(super) async fn order(
    verb: &str,
    State(shared): State<Shared>,
    Extension(Caller(token)): Extension<Caller>,
    Extension(peer): Extension<Peer>,
    JsonBody(body): JsonBody<MAX_REQUEST_BYTES>,
) -> Response {
    let (order, by, why, seen) = match parse(verb, &body) {
        Ok(parts) => parts,
        Err(why) => return bad_request(why),
    };
    let (is_stop, makes_safe) = (order == Order::Stop, matches!(order, Order::Stop | Order::Hold { .. }));
    let turn = if is_stop { &shared.stop_lock } else { &shared.query_lock }.clone().lock_owned().await;
    let is_trusted = || tokio::task::spawn_blocking(move || local_user::is_trusted(peer.client, peer.server));
    let may_loosen = !is_stop && (token.is_some() || is_trusted().await.unwrap_or(false));
    // `by` is not verified, so the name of the caller's token is recorded with it.
    let by = token.map(|token| format!("{by} (token {token})")).unwrap_or(by);
    let ((reply, answer), authority) = (oneshot::channel(), Authority { may_loosen, seen });
    drop(shared.messages.send(Message::Order(GivenOrder { order, by, why, authority, reply, _turn: turn })));
    let answer = answer.await;
    let is_taken = matches!(answer, Ok(Reply::Done(_) | Reply::NotStored(_)));
    let not_safe = if makes_safe && is_taken { Some(await_safe_values(&shared).await) } else { None };
    let warning = not_safe.as_ref().filter(|points| !points.is_empty()).map_or(String::new(), |points| {
        format!(
            " NOT SAFE YET: {} did not confirm a safe value. unstrand keeps trying; check at the device.",
            names(points)
        )
    });
    match answer {
        Ok(Reply::Done(done)) => {
            let mut control = ControlStatus::clone(&shared.snapshot().control);
            control.not_safe = not_safe.unwrap_or(control.not_safe);
            Json(Done { done: format!("{done}{warning}"), control }).into_response()
        }
        Ok(Reply::Refused(why)) => bad_request(why),
        Ok(Reply::Objected(Objection::NotAllowed)) => failure(
            StatusCode::FORBIDDEN,
            "this order would loosen something, which only the daemon's own user and root may do; run it as one of them, or configure `http.tokens`",
        ),
        Ok(Reply::Objected(Objection::Outdated(why))) => {
            failure(StatusCode::CONFLICT, format!("the order was not taken: {why}"))
        }
        Ok(Reply::Standby(notice)) => {
            failure(StatusCode::CONFLICT, format!("the order was not taken: {notice}"))
        }
        Ok(Reply::NotStored(why)) => failure(
            StatusCode::INSUFFICIENT_STORAGE,
            format!("the order is in force, but might not outlive a restart or a takeover: {why}.{warning}"),
        ),
        Err(_) => failure(StatusCode::SERVICE_UNAVAILABLE, super::EXITING),
    }
}

/// Waits briefly for the devices to confirm their safe values, and returns the points that have not.
async fn await_safe_values(shared: &Shared) -> Vec<String> {
    let mut not_safe = shared.snapshot().control.not_safe.clone();
    let poll = async {
        while !not_safe.is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
            let asked = shared
                .ask(|engine| engine.dispatcher().map(|dispatcher| dispatcher.not_safe(&engine.state())));
            asked.await.flatten().into_iter().for_each(|points| not_safe = points);
        }
    };
    _ = tokio::time::timeout(CONFIRMATION_TIME.into(), poll).await;
    not_safe
}

pub(super) async fn audit(
    State(Shared { site, store, .. }): State<Shared>,
    Query(Selection { entity, before, last }): Query<Selection>,
) -> Response {
    if last > Some(MAX_ENTRIES) {
        return bad_request(format!("`last` is at most {MAX_ENTRIES}; page with `before`"));
    }
    let concerns = match entries_about(&site, entity.as_deref()) {
        Ok(filter) => filter,
        Err(why) => return bad_request(why),
    };
    let read = move || {
        let entries = store.audit(before.unwrap_or(u64::MAX), last.unwrap_or(100), concerns)?;
        Ok(Log {
            entries: entries.into_iter().map(|(number, entry)| NumberedEntry { entry, number }).collect(),
        })
    };
    from_store(read).await
}

/// A filter for the audit entries about an entity. A feed, a rack or a node includes everything that it supplies or holds.
pub(super) fn entries_about(
    site: &Site,
    name: Option<&str>,
) -> Result<impl Fn(&AuditEntry) -> bool + use<>, String> {
    let parts = |entity: Entity| match entity.kind() {
        EntityKind::Feed | EntityKind::Rack | EntityKind::Node => site.with_dependants(entity),
        _ => vec![entity],
    };
    let entity = name.map(|name| site.find(name, &EntityKind::ALL)).transpose()?;
    let names: Option<HashSet<String>> =
        entity.map(|entity| parts(entity).into_iter().map(|part| site.name_of(part).into()).collect());
    Ok(move |entry: &AuditEntry| {
        names.as_ref().is_none_or(|names| entry.targets.iter().any(|target| names.contains(target)))
    })
}
