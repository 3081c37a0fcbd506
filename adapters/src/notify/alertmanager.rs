//! Alertmanager's API, version 2.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use unstrand_model::time::{Span, Time};

use super::Receiver;
use super::delivery::Backlog;
use super::notice::{Details, Identity};
use crate::web::{Url, below};

const ALERTS_PATH: &str = "/api/v2/alerts";
const ALERTS_PER_REQUEST: usize = 1000;
/// Alertmanager announces an alert as resolved once its end passes. If that were soon, our own death would look like recovery.
const OPEN_FOR: Span = Span::days(365);

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredAlert {
    labels: Labels,
    annotations: Labels,
    starts_at: String,
}

/// Sends the changes, and with `is_full` all that is open.
pub(super) async fn send(
    receiver: &Receiver,
    batch: &Backlog,
    is_full: bool,
    now: Time,
) -> Result<(), String> {
    let alert = |(identity, details): (&Identity, &Details), end: Time| {
        json!({
            "labels": labels(&receiver.site, identity),
            "annotations": { "summary": format!("{}: {}", identity.entity, details.message) },
            "startsAt": details.since.min(now),
            "endsAt": end,
            "generatorURL": details.link,
        })
    };
    let firing = batch
        .open
        .iter()
        .filter(|(identity, its)| (is_full && !its.is_silenced) || batch.opened.contains_key(identity));
    let mut alerts: Vec<Value> = firing.map(|notice| alert(notice, now + OPEN_FOR)).collect();
    alerts.extend(batch.ended.iter().map(|notice| alert(notice, now)));
    post(receiver, &alerts).await
}

/// Ends the alerts that an earlier run left open and that no longer apply.
pub(super) async fn end_leftovers(receiver: &Receiver, batch: &Backlog, now: Time) -> Result<(), String> {
    let open: BTreeSet<_> = batch.open.keys().map(|identity| labels(&receiver.site, identity)).collect();
    let is_left_over = |stored: &StoredAlert| {
        stored.labels.get("site") == Some(&receiver.site) && !open.contains(&stored.labels)
    };
    let end = |StoredAlert { labels, annotations, starts_at }| {
        let start = starts_at.parse().map_or(now, |start: Time| start.min(now));
        json!({ "labels": labels, "annotations": annotations, "startsAt": start, "endsAt": now })
    };
    post(receiver, &Vec::from_iter(stored(receiver).await?.into_iter().filter(is_left_over).map(end))).await
}

fn url(receiver: &Receiver) -> Url {
    match receiver.url.path().trim_end_matches('/').ends_with(ALERTS_PATH) {
        true => receiver.url.clone(),
        false => below(&receiver.url, ALERTS_PATH),
    }
}

async fn post(receiver: &Receiver, alerts: &[Value]) -> Result<(), String> {
    // An empty request shows whether the receiver can be reached.
    for first in (0..alerts.len().max(1)).step_by(ALERTS_PER_REQUEST) {
        let part = &alerts[first..alerts.len().min(first + ALERTS_PER_REQUEST)];
        receiver.post(url(receiver), &part.into()).await?;
    }
    Ok(())
}

/// The alerts that Alertmanager holds from any unstrand.
async fn stored(receiver: &Receiver) -> Result<Vec<StoredAlert>, String> {
    let mut url = url(receiver);
    url.query_pairs_mut().append_pair("filter", "sender=\"unstrand\"");
    let mut all: Vec<StoredAlert> = receiver.web.get(url).await?.json()?;
    all.retain(|alert| alert.labels.get("sender").is_some_and(|sender| sender == "unstrand"));
    Ok(all)
}

/// The labels are an alert's identity, so they hold no figure.
fn labels(site: &str, identity: &Identity) -> Labels {
    let Identity { r#type, name, entity, severity, policy } = identity;
    let fixed = [
        ("sender", "unstrand"),
        ("site", site),
        ("type", r#type),
        ("alertname", name),
        ("entity", entity),
        ("severity", severity),
    ];
    let all = fixed.into_iter().chain(policy.as_deref().map(|policy| ("policy", policy)));
    all.map(|(name, value)| (name.into(), value.into())).collect()
}
