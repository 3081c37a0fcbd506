//! Every route, with who may use it. The router, the gate and the OpenAPI description are all made from this list.
//! Routes are public: add, but never rename.

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{self, MethodRouter};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use unstrand_controller::assessment::Assessment;
use unstrand_controller::dispatch::Gains;
use unstrand_controller::policy::Why;
use unstrand_controller::statement::Statement;
use unstrand_model::status::ControlStatus;
use unstrand_store::replay::{Backtest, SignalHistory};

use super::{
    Shared, backup, console, control, extender, insight, jobs, past, placement, placement_request, statement,
    views,
};
use crate::console::{ASSETS, View};
use crate::http_settings::Role;
use crate::insight::{Explanation, Status};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Access {
    Nothing,
    Role(Role),
    /// Needs a token with the `jobs` role or a client certificate, because kube-scheduler cannot send a
    /// token.
    Extender,
}

impl Access {
    pub fn role(self) -> Option<Role> {
        match self {
            Self::Nothing => None,
            Self::Role(role) => Some(role),
            Self::Extender => Some(Role::Jobs),
        }
    }
}

pub(super) const STOP: &str = "/api/v1/stop";

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub need: Access,
    pub summary: &'static str,
    pub handler: MethodRouter<Shared>,
    pub query: Option<Describe>,
    pub body: Option<Describe>,
    pub media_type: &'static str,
    pub answer: Describe,
}

fn get<Answer: JsonSchema, T: 'static>(
    path: &'static str,
    handler: impl Handler<T, Shared>,
    summary: &'static str,
) -> Route {
    Route {
        method: Method::GET,
        path,
        need: Access::Role(Role::View),
        summary,
        handler: routing::get(handler),
        query: None,
        body: None,
        media_type: "application/json",
        answer: SchemaGenerator::subschema_for::<Answer>,
    }
}

fn post<Body: JsonSchema, Answer: JsonSchema, T: 'static>(
    path: &'static str,
    need: Access,
    handler: impl Handler<T, Shared>,
    summary: &'static str,
) -> Route {
    Route {
        method: Method::POST,
        need,
        handler: routing::post(handler.clone()),
        body: Some(SchemaGenerator::subschema_for::<Body>),
        ..get::<Answer, T>(path, handler, summary)
    }
}

fn order(verb: &'static str, path: &'static str, summary: &'static str) -> Route {
    let handler = move |shared, caller, peer, body| control::order(verb, shared, caller, peer, body);
    post::<control::Request, control::Done, _>(path, Access::Role(Role::Operate), handler, summary)
}

impl Route {
    fn of_type(self, media_type: &'static str) -> Self {
        Self { media_type, ..self }
    }

    fn with_query<Query: JsonSchema>(self) -> Self {
        Self { query: Some(Query::json_schema), ..self }
    }
}

pub(super) fn all() -> Vec<Route> {
    let (reports_jobs, extends) = (Access::Role(Role::Jobs), Access::Extender);
    let pages = View::ALL.iter().map(|&view| {
        let handler =
            move |shared, query, headers, caller| console::page(view, shared, query, headers, caller);
        get::<String, _>(view.path(), handler, view.summary()).of_type("text/html")
    });
    let assets = ASSETS.map(|asset| {
        get::<String, _>(asset.path, move || console::asset(asset), "A part of the console")
            .of_type(asset.media_type)
    });
    let others = [
        Route {
            need: Access::Nothing,
            ..get::<views::Health, _>("/healthz", views::health, "Whether the control loop runs")
        },
        Route {
            need: Access::Nothing,
            ..get::<views::Health, _>("/readyz", views::readiness, "The same, and whether it is no standby")
        },
        Route {
            need: Access::Role(Role::Operate),
            ..get::<String, _>("/api/v1/backup", backup::download, "A backup of the store")
                .of_type("application/x-tar")
        },
        get::<String, _>("/metrics", views::metrics, "Prometheus metrics").of_type("text/plain"),
        get::<String, _>("/report", views::report, "The report on the daemon's history")
            .of_type("text/html")
            .with_query::<views::LookBack>(),
        get::<serde_json::Value, _>("/api/v1/openapi.json", views::description, "This description"),
        get::<views::Signals, _>(
            "/api/v1/signals",
            views::signals,
            "Every reading, and each source's health",
        ),
        get::<views::Findings, _>(
            "/api/v1/findings",
            views::findings,
            "What is stranded, and what could not be judged",
        ),
        get::<views::Advice, _>("/api/v1/recommendations", views::recommendations, "What to change"),
        get::<views::Past, _>(
            "/api/v1/ended",
            views::ended,
            "Findings and recommendations that no longer stand",
        ),
        get::<Assessment, _>("/api/v1/assessment", views::assessment, "The indices of the daemon's history")
            .with_query::<views::LookBack>(),
        get::<ControlStatus, _>("/api/v1/control", control::status, "The mode, holds and alerts"),
        get::<control::Log, _>("/api/v1/audit", control::audit, "Who or what changed which value")
            .with_query::<control::Selection>(),
        get::<Status, _>("/api/v1/status", insight::status, "The daemon at a glance"),
        get::<Explanation, _>(
            "/api/v1/explain",
            insight::explain,
            "A finding, with its lines of policy and its advice",
        )
        .with_query::<insight::Which>(),
        get::<Gains, _>(
            "/api/v1/gains",
            insight::gains,
            "What the standing changes were expected to win, and have",
        ),
        get::<Statement, _>(
            "/api/v1/statement",
            statement::json,
            "What acting gained and cost over a period",
        )
        .with_query::<statement::StatementPeriod>(),
        get::<String, _>("/api/v1/statement.csv", statement::csv, "The same as CSV")
            .of_type("text/csv")
            .with_query::<statement::StatementPeriod>(),
        get::<insight::Policies, _>(
            "/api/v1/policies",
            insight::policies,
            "Each policy as it runs, and what each shadow would change",
        ),
        get::<Why, _>("/api/v1/why", insight::why, "Why a policy does or does not fire on an entity")
            .with_query::<insight::Call>(),
        get::<SignalHistory, _>("/api/v1/history", past::history, "One signal's past")
            .with_query::<past::Selection>(),
        post::<past::Trial, Backtest, _>(
            "/api/v1/backtest",
            Access::Role(Role::Operate),
            past::backtest,
            "Replay history through other policies",
        ),
        get::<jobs::List, _>("/api/v1/jobs", jobs::list, "The jobs that wait or run"),
        post::<jobs::Message, jobs::Receipt, _>(
            "/api/v1/jobs",
            reports_jobs,
            jobs::take,
            "Describe jobs, or report their phases",
        ),
        post::<placement_request::Body, placement::Answer, _>(
            "/api/v1/placement",
            reports_jobs,
            placement::place,
            "Ask where a job should run",
        ),
        post::<extender::Arguments, extender::Filtered, _>(
            "/api/v1/extender/filter",
            extends,
            extender::filter,
            "The nodes that may take a pod",
        ),
        post::<extender::Arguments, Vec<extender::Priority>, _>(
            "/api/v1/extender/prioritize",
            extends,
            extender::prioritize,
            "A score for each node",
        ),
        order("stop", STOP, "Return every loosened value to its safe one"),
        order("resume", "/api/v1/resume", "End a stop or an entity's hold, or clear its remembered values"),
        order("hold", "/api/v1/hold", "Keep one part at its safe values"),
        order("approve", "/api/v1/approve", "Approve recommendations"),
        order("reject", "/api/v1/reject", "Keep recommendations from being carried out for a time"),
        order("acknowledge", "/api/v1/acknowledge", "Mark findings as seen"),
        order("silence", "/api/v1/silence", "Set findings aside for a time"),
        order("reopen", "/api/v1/reopen", "Take an acknowledgement or a silence back"),
    ];
    pages.chain(assets).chain(others).collect()
}
