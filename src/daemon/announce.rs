//! What `publish` sends. Its topics and keys are public: add, but never rename.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;
use unstrand_adapters::{Clock, Inbox, Publisher};
use unstrand_model::status::ControlStatus;
use unstrand_model::time::{Span, Time};

use super::Snapshot;

/// Brokers refuse a message of much more than a megabyte.
const MAX_LISTED: usize = 1000;
/// And as many entities in each.
const MAX_ALERTS: usize = 100;
/// Watts and evidence move with every tick, and are sent this often.
const REFRESH: Span = Span::minutes(1);

/// A standby stays off the broker, since both controllers would have the same topics.
pub(super) async fn run(
    publisher: Publisher,
    mut snapshots: watch::Receiver<Arc<Snapshot>>,
    inbox: Inbox,
    clock: Clock,
) {
    let is_standby = |snapshot: &Arc<Snapshot>| snapshot.control.mode == ControlStatus::STANDBY;
    while snapshots.wait_for(|snapshot| !is_standby(snapshot)).await.is_ok() {
        let announcing = announce(&publisher, snapshots.clone(), inbox.clone(), clock.clone());
        tokio::select! {
            () = announcing => {}
            has_ended = async { snapshots.wait_for(is_standby).await.is_err() } => if has_ended { return },
        }
    }
}

async fn announce(
    publisher: &Publisher,
    mut snapshots: watch::Receiver<Arc<Snapshot>>,
    inbox: Inbox,
    clock: Clock,
) {
    let connection = publisher.clone().run(json!({ "online": false }).to_string(), inbox, clock);
    let follow = async {
        let mut told: Option<Arc<Snapshot>> = None;
        while snapshots.changed().await.is_ok() {
            let snapshot = snapshots.borrow().clone();
            // Before the first tick, no findings would not mean that there are none.
            let is_news =
                |told: &Arc<Snapshot>| snapshot.time - told.time >= REFRESH || differ(told, &snapshot);
            if snapshot.last_tick.is_some() && told.as_ref().is_none_or(is_news) {
                let Snapshot { time, report, control, .. } = &*snapshot;
                let mut control = control.as_ref().clone();
                control.alerts.truncate(MAX_ALERTS);
                control.alerts.iter_mut().for_each(|alert| alert.entities.truncate(MAX_ALERTS));
                publisher.publish(vec![
                    list("findings", &report.findings, *time),
                    list("recommendations", &report.recommendations, *time),
                    ("status", json!({ "online": true, "time": time, "control": control }).to_string()),
                ]);
                told = Some(snapshot);
            }
        }
    };
    tokio::join!(connection, follow);
}

fn differ(a: &Snapshot, b: &Snapshot) -> bool {
    let [findings, later_findings] = [a, b].map(|each| {
        each.report
            .findings
            .iter()
            .map(|its| (&its.pattern, &its.entity, its.since, &its.acknowledged, &its.silenced))
    });
    let [advice, later_advice] =
        [a, b].map(|each| each.report.recommendations.iter().map(|its| (&its.id, &its.status)));
    a.control != b.control || findings.ne(later_findings) || advice.ne(later_advice)
}

fn list(key: &'static str, all: &[impl Serialize], time: Time) -> (&'static str, String) {
    let listed = &all[..all.len().min(MAX_LISTED)];
    (key, json!({ "time": time, key: listed, "omitted": all.len() - listed.len() }).to_string())
}
