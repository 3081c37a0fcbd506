//! The routes for a statement of what acting gained and cost.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_controller::statement::Statement;
use unstrand_model::time::Span;

use super::query::Query;
use super::{Shared, bad_request, or_failure};
use crate::period::{DEFAULT_STATEMENT, Period};
use crate::show;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StatementPeriod {
    /// `30d` unless given.
    last: Option<Span>,
    /// A time, or a date for the midnight in UTC at which it begins.
    from: Option<String>,
    to: Option<String>,
}

pub(super) async fn json(State(shared): State<Shared>, Query(period): Query<StatementPeriod>) -> Response {
    answer(shared, period, |statement| Ok(Json(statement).into_response())).await
}

pub(super) async fn csv(State(shared): State<Shared>, Query(period): Query<StatementPeriod>) -> Response {
    let write = |statement: Arc<Statement>| {
        Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], show::statement::csv(&statement)?).into_response())
    };
    answer(shared, period, write).await
}

async fn answer(
    shared: Shared,
    StatementPeriod { last, from, to }: StatementPeriod,
    write: impl FnOnce(Arc<Statement>) -> anyhow::Result<Response>,
) -> Response {
    let period = Period::parse(last, from.as_deref(), to.as_deref())
        .and_then(|period| Ok(period.resolve(DEFAULT_STATEMENT, shared.snapshot().time)?));
    match period {
        Ok(period) => or_failure(shared.reviewer.statement(period).await.and_then(write)),
        Err(why) => bad_request(unstrand_model::problem::printable(&why)),
    }
}
