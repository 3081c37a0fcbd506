//! The site file's `notify`: tells a webhook or an Alertmanager when something opens and when it ends.

mod alertmanager;
mod delivery;
mod notice;
#[cfg(test)]
mod tests;
mod webhook;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use tokio::sync::watch;
use unstrand_model::change::Update;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::report::Report;
use unstrand_model::site::Site;
use unstrand_model::status::{ControlMode, ControlStatus};
use unstrand_model::text_file::MIB;
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::{Raw, Scalar, any_case};

use crate::access::{Access, Secret, Tls};
use crate::clock::Clock;
use crate::inbox::Inbox;
use crate::sink::Sink;
use crate::source::Task;
use crate::web::{Url, Web, parse_url};

pub(crate) const KEY: &str = "notify";
const MAX_RECEIVERS: usize = 20;
const TIMEOUT: Span = Span::seconds(10);
const MAX_ANSWER_BYTES: u64 = 64 * MIB;

/// One receiver, or a list of them.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct File(Raw);

impl JsonSchema for File {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Receivers".into()
    }

    fn json_schema(schemas: &mut SchemaGenerator) -> Schema {
        unstrand_model::schema::one_or_many::<ReceiverFile>(schemas)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReceiverFile {
    #[serde(deserialize_with = "any_case")]
    kind: ReceiverKind,
    url: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    token: Option<Secret>,
    tls: Option<Tls>,
    /// The console's address as the people who are told reach it.
    console: Option<String>,
    /// How long a change may wait for approval before that is sent.
    approval_wait: Option<Span>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ReceiverKind {
    Webhook,
    Alertmanager,
}

struct Receiver {
    kind: ReceiverKind,
    url: Url,
    web: Web,
    console: Option<Url>,
    approval_wait: Span,
    site: String,
}

pub(crate) struct Notifier {
    receivers: Arc<[Receiver]>,
    /// `None` before the first tick, and on a standby.
    latest: watch::Sender<Option<Results>>,
}

#[derive(Clone)]
struct Results {
    time: Time,
    report: Arc<Report>,
    status: Arc<ControlStatus>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Notifier, Problem> {
        let written = self.0.one_or_many(at);
        if written.len() > MAX_RECEIVERS {
            return Err(at.problem(format!("notify: has more than the limit of {MAX_RECEIVERS} receivers")));
        }
        let receiver = |(raw, at): (Raw, KeyPath)| {
            let ReceiverFile { kind, url, username, password, token, tls, console, approval_wait } =
                raw.parse(&at)?;
            let access = Access { username, password, token, tls }.resolve(site_path, &at)?;
            let console = console.map(|text| parse_url(&text, &Access::default(), &at)).transpose();
            Ok(Receiver {
                kind,
                url: parse_url(&url, &access, &at)?,
                web: Web::new(access, TIMEOUT, MAX_ANSWER_BYTES),
                console: console.map_err(|problem| at.key("console").problem(problem.message))?,
                approval_wait: approval_wait.unwrap_or(Span::minutes(15)),
                site: site.name.clone(),
            })
        };
        let receivers = written.into_iter().map(receiver).collect::<Result<_, Problem>>()?;
        Ok(Notifier { receivers, latest: watch::Sender::new(None) })
    }
}

impl Sink for Notifier {
    fn send(&self, update: &Update) {
        if update.is_exiting {
            return;
        }
        let report = update.report.filter(|_| update.status.mode != ControlMode::Standby);
        let results = |report: &Arc<Report>| Results {
            time: update.time,
            report: report.clone(),
            status: update.status.clone(),
        };
        self.latest.send_replace(report.map(results));
    }

    fn start(&self, inbox: &Inbox, clock: &Clock, console: &Url) -> Option<Task> {
        let name =
            |index| if self.receivers.len() == 1 { KEY.into() } else { format!("{KEY} {}", index + 1) };
        let healths = Vec::from_iter(
            (0..self.receivers.len()).map(|index: usize| inbox.sender(&name(index), clock.clone())),
        );
        let (receivers, latest, console) = (self.receivers.clone(), self.latest.subscribe(), console.clone());
        Some(Box::pin(async move {
            let each = receivers.iter().zip(&healths);
            join_all(
                each.map(|(receiver, health)| delivery::run(receiver, latest.clone(), health, &console)),
            )
            .await;
        }))
    }

    fn warnings(&self) -> Vec<String> {
        let warnings = self.receivers.iter().flat_map(|receiver| receiver.web.warnings(&receiver.url));
        warnings.map(|warning| format!("{KEY}: {warning}")).collect()
    }
}

impl Receiver {
    async fn post(&self, url: Url, body: &serde_json::Value) -> Result<(), String> {
        let with_body = |request: reqwest::RequestBuilder| {
            request.header(reqwest::header::CONTENT_TYPE, "application/json").body(body.to_string())
        };
        let answer = self.web.send(reqwest::Method::POST, url, with_body).await?;
        Ok(answer.accepted().map(drop)?)
    }
}
