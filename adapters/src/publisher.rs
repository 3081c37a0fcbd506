//! The site file's `publish`: the daemon's results as retained MQTT messages. Its topics and keys are public:
//! add, but never rename.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use unstrand_model::change::{Change, Update};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::report::Report;
use unstrand_model::site::Site;
use unstrand_model::status::{ControlMode, ControlStatus};
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::Scalar;

use crate::access::{Access, Secret, Tls};
use crate::agent::{resolve_prefix, topic};
use crate::clock::Clock;
use crate::inbox::Inbox;
use crate::latest_queue::LatestQueue;
use crate::mqtt::session::{Broker, Session, SessionEvent};
use crate::sink::Sink;
use crate::source::Task;
use crate::web::Url;

pub(crate) const KEY: &str = "publish";
/// Brokers refuse a message of much more than a megabyte.
const MAX_LISTED: usize = 1000;
/// This also limits the number of entities in each alert.
const MAX_ALERTS: usize = 100;
/// Watts and evidence vary on every tick without counting as a change, so they are republished this often.
const REFRESH_INTERVAL: Span = Span::minutes(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    tls: Option<Tls>,
    prefix: Option<Scalar>,
}

#[derive(Clone)]
pub(crate) struct Publisher {
    broker: Broker,
    prefix: String,
    site: String,
    latest: watch::Sender<Option<Results>>,
}

#[derive(Clone)]
struct Results {
    time: Time,
    report: Option<Arc<Report>>,
    status: Arc<ControlStatus>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Publisher, Problem> {
        let Self { address, username, password, tls, prefix } = self;
        let prefix = resolve_prefix(prefix, at)?;
        Ok(Publisher {
            broker: Broker::new(&address, Access { username, password, token: None, tls }, site_path, at)?,
            // No node is called `site`, so these topics cannot clash with an agent's.
            prefix: format!("{prefix}/site"),
            site: site.name.clone(),
            latest: watch::Sender::new(None),
        })
    }
}

impl Sink for Publisher {
    fn send(&self, update: &Update) {
        let is_published = |change: &Change| {
            use Change::{FindingClosed, FindingMarked, FindingOpened, Recommendations, Status};
            matches!(
                change,
                FindingOpened(_) | FindingClosed(_) | FindingMarked(_) | Recommendations(_) | Status(_)
            )
        };
        let is_due = |last: &Results| last.report.is_none() || update.time - last.time >= REFRESH_INTERVAL;
        if update.changes.iter().any(is_published) || self.latest.borrow().as_ref().is_none_or(is_due) {
            let (time, report, status) = (update.time, update.report.cloned(), update.status.clone());
            self.latest.send_replace(Some(Results { time, report, status }));
        }
    }

    /// A standby controller does not connect to the broker, since both controllers use the same topics.
    fn start(&self, inbox: &Inbox, clock: &Clock, _: &Url) -> Option<Task> {
        let (publisher, inbox, clock, mut latest) =
            (self.clone(), inbox.clone(), clock.clone(), self.latest.subscribe());
        let is_active = |results: &Option<Results>| {
            results.as_ref().is_some_and(|its| its.status.mode != ControlMode::Standby)
        };
        Some(Box::pin(async move {
            while latest.wait_for(is_active).await.is_ok() {
                tokio::select! {
                    () = publisher.stay_connected(&inbox, &clock) => {}
                    _ = latest.wait_for(|results| !is_active(results)) => {}
                }
            }
        }))
    }

    fn warnings(&self) -> Vec<String> {
        self.broker.warnings().into_iter().map(|warning| format!("{KEY}: {warning}")).collect()
    }
}

impl Publisher {
    async fn stay_connected(&self, inbox: &Inbox, clock: &Clock) {
        let (health, topic) =
            (inbox.sender(KEY, clock.clone()), |leaf| topic(&self.prefix, &self.site, leaf));
        let (outgoing, mut latest) = (LatestQueue::new(), self.latest.subscribe());
        let queue_latest = || outgoing.put((), self.latest.borrow().clone());
        let session = Session {
            broker: &self.broker,
            topics: Vec::new(),
            max_payload: 0,
            outgoing: Some(&outgoing),
            encode: |results: Option<Results>| {
                let documents = results.and_then(|results| results.documents()).into_iter().flatten();
                Vec::from_iter(documents.map(|(leaf, payload)| (topic(leaf), payload)))
            },
            will: Some((topic("status"), json!({ "online": false }).to_string())),
        };
        let connection = session.run(|event| match event {
            SessionEvent::Up => {
                health.up();
                // A broker may have forgotten its retained messages.
                queue_latest();
            }
            SessionEvent::Down(why) => health.down(why),
            SessionEvent::Message(_) | SessionEvent::Refused(_) => {}
        });
        let follow = async {
            while latest.changed().await.is_ok() {
                queue_latest();
            }
        };
        tokio::join!(connection, follow);
    }
}

impl Results {
    /// The payloads to publish, each with the last level of its topic.
    fn documents(&self) -> Option<[(&'static str, String); 3]> {
        let (time, report, mut control) = (self.time, self.report.as_ref()?, self.status.as_ref().clone());
        control.alerts.truncate(MAX_ALERTS);
        control.alerts.iter_mut().for_each(|alert| alert.entities.truncate(MAX_ALERTS));
        Some([
            list("findings", &report.findings, time),
            list("recommendations", &report.recommendations, time),
            ("status", json!({ "online": true, "time": time, "control": control }).to_string()),
        ])
    }
}

fn list(key: &'static str, all: &[impl Serialize], time: Time) -> (&'static str, String) {
    let listed = &all[..all.len().min(MAX_LISTED)];
    (key, json!({ "time": time, key: listed, "omitted": all.len() - listed.len() }).to_string())
}
