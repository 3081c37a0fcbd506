//! Serves the console: gathers the data that a view needs besides the snapshot, and renders the page.

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use headers::{Cookie, HeaderMapExt};
use unstrand_controller::state::HistoryBucket;
use unstrand_model::journal::{AuditEntry, AuditEvent};

use super::gate::Caller;
use super::insight::{explanation, policy_text};
use super::query::Query;
use super::{Shared, or_failure};
use crate::console::{self, Asset, Choice, Extra, Look, Page, ROWS, View};
use crate::snapshot::Snapshot;

/// If injected text got past the escaping, this policy would stop it from running, loading or sending
/// anything.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'";

pub(super) async fn asset(asset: Asset) -> Response {
    // Pages put the version in the asset's URL, so the asset is safe to cache.
    (
        [
            (header::CONTENT_TYPE, format!("{}; charset=utf-8", asset.media_type)),
            (header::CACHE_CONTROL, "private, max-age=86400".into()),
        ],
        asset.text,
    )
        .into_response()
}

pub(super) async fn page(
    view: View,
    State(shared): State<Shared>,
    Query(choice): Query<Choice>,
    headers: HeaderMap,
    Extension(Caller(token)): Extension<Caller>,
) -> Response {
    let (cookies, snapshot) = (headers.typed_get::<Cookie>(), shared.snapshot());
    let look =
        Look::chosen(|key| choice.get(key).or_else(|| cookies.as_ref()?.get(&format!("unstrand-{key}"))));
    let set_cookies = look.settings().into_iter().filter(|(key, _)| choice.get(key).is_some());
    let set_cookies = set_cookies.map(|(key, value)| {
        (header::SET_COOKIE, format!("unstrand-{key}={value}; Max-Age=31536000; SameSite=Lax"))
    });
    let (set_cookies, is_stuck) =
        (AppendHeaders(set_cookies.collect::<Vec<_>>()), shared.is_stuck(&snapshot));

    let extra = gather(view, &choice, &shared, &snapshot).await;
    let draw = move || {
        Page {
            view,
            snapshot: &snapshot,
            choice: &choice,
            extra: &extra,
            look,
            needs_token: token.is_some(),
            is_stuck,
        }
        .html()
    };
    or_failure(tokio::task::spawn_blocking(draw).await.map_err(Into::into).map(|(is_found, html)| {
        let status = if is_found { StatusCode::OK } else { StatusCode::NOT_FOUND };
        (status, set_cookies, [(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)], Html(html))
    }))
}

async fn gather(view: View, choice: &Choice, shared: &Shared, snapshot: &Snapshot) -> Extra {
    let mut extra = Extra::default();
    match view {
        View::Overview | View::Power | View::Jobs => extra.assessment = shared.indices.latest(snapshot),
        View::Finding if let Some(finding) = choice.get("id").and_then(|id| snapshot.finding(id)) => {
            let evidence = finding.evidence.clone();
            let windows = shared.ask(move |engine| {
                let state = engine.state();
                let window = |read: &unstrand_model::report::Evidence| -> Option<Vec<HistoryBucket>> {
                    Some(state.history(state.signal_named(&read.signal)?, read.window()))
                };
                evidence.iter().map(|read| window(read).unwrap_or_default()).collect()
            });
            extra.windows = windows.await.unwrap_or_default();
            extra.explanation = Some(explanation(shared, snapshot, finding).await);
        }
        View::Policy
            if let Some(policy) =
                snapshot.policies.iter().find(|policy| Some(&*policy.name) == choice.get("name")) =>
        {
            extra.policy_text =
                policy_text(shared, choice.get("version").or(policy.version.as_deref())).await;
            if let Some((name, entity)) =
                choice.get("entity").map(|entity| (policy.name.clone(), entity.to_owned()))
            {
                extra.why = shared.ask(move |engine| engine.policies().why(&name, &entity)).await;
            }
        }
        View::History if let Some(signal) = choice.get("signal") => {
            extra.signal_history = shared
                .history_cache
                .latest((&shared.site, &shared.reviewer), signal, console::looks_back(choice), snapshot.time)
                .await;
        }
        View::Statement => {
            extra.statement = Some(match console::statement_period(choice, snapshot.time) {
                Ok(period) => {
                    shared.reviewer.clone().statement(period).await.map_err(|error| error.to_string())
                }
                Err(why) => Err(why),
            });
        }
        View::Audit => {
            let store = shared.store.clone();
            let concerns = match super::control::entries_about(&shared.site, choice.get("entity")) {
                Ok(filter) => filter,
                Err(why) => return Extra { audit: Some(Err(why)), ..extra },
            };
            let (before, only_orders) = (
                choice.get("before").and_then(|number| number.parse().ok()),
                choice.get("show") == Some("orders"),
            );
            let is_wanted = move |entry: &AuditEntry| {
                concerns(entry)
                    && !(only_orders
                        && matches!(
                            entry.event,
                            AuditEvent::Write | AuditEvent::ProtectiveWrite | AuditEvent::Confirmed
                        ))
            };
            let read =
                tokio::task::spawn_blocking(move || store.audit(before.unwrap_or(u64::MAX), ROWS, is_wanted))
                    .await;
            extra.audit = read.ok().map(|entries| entries.map_err(|error| error.to_string()));
        }
        _ => {}
    }
    extra
}
