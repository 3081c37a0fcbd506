//! The routes that replay history.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::policy::PolicyFile;
use unstrand_model::problem::printable;
use unstrand_model::site::Params;
use unstrand_model::time::{Span, Time};
use unstrand_store::replay::ReplayError;

use super::json_body::JsonBody;
use super::query::Query;
use super::{Shared, bad_request, or_failure};
use crate::period::{DEFAULT_BACKTEST, DEFAULT_HISTORY, Period};
use crate::policies::{MAX_POLICIES, MAX_POLICY_BYTES};

const MAX_TRIAL_BYTES: usize = 16 * 1024 * 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    /// Such as `pdu-1.power`, or `job/ID.gpu_power`.
    signal: String,
    /// `1h` unless given.
    last: Option<Span>,
    from: Option<Time>,
    to: Option<Time>,
    /// Without it, every reading is a row.
    step: Option<Span>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// Each one's text, by name. They take the place of all that ran.
    pub policies: IndexMap<String, String>,
    /// In place of the site file's.
    pub params: Option<Params>,
    /// `6h` unless given.
    pub last: Option<Span>,
    pub from: Option<Time>,
    pub to: Option<Time>,
}

pub(super) async fn history(
    State(shared): State<Shared>,
    Query(Selection { signal, last, from, to, step }): Query<Selection>,
) -> Response {
    // A period excludes its end, so add a millisecond to include the latest values.
    match (Period { last, from, to }).resolve(DEFAULT_HISTORY, shared.snapshot().time + Span(1)) {
        Ok(period) => {
            let history = shared.reviewer.history(signal, period, step).await;
            answer(history.and_then(|history| Ok(([(CONTENT_TYPE, "application/json")], history.to_json()?))))
        }
        Err(why) => bad_request(why),
    }
}

pub(super) async fn backtest(
    State(shared): State<Shared>,
    JsonBody(body): JsonBody<MAX_TRIAL_BYTES>,
) -> Response {
    let Trial { policies, params, last, from, to } = match serde_json::from_slice(&body) {
        Ok(trial) => trial,
        Err(cause) => return bad_request(cause),
    };
    if policies.len() > MAX_POLICIES || policies.values().any(|text| text.len() as u64 > MAX_POLICY_BYTES) {
        return bad_request(format!("send at most {MAX_POLICIES} policies, of at most 1 MiB each"));
    }
    let policies = policies.iter().map(|(name, text)| PolicyFile::new(&printable(name), text)).collect();
    match (Period { last, from, to }).resolve(DEFAULT_BACKTEST, shared.snapshot().time) {
        Ok(period) => answer(shared.reviewer.backtest(policies, params, period).await.map(Json)),
        Err(why) => bad_request(why),
    }
}

fn answer(result: anyhow::Result<impl IntoResponse>) -> Response {
    match result.as_ref().err().and_then(anyhow::Error::downcast_ref) {
        Some(ReplayError::Refused(why)) => bad_request(printable(why)),
        _ => or_failure(result),
    }
}
