//! The JSON that a webhook gets. Its keys are public: add, but never rename.

use serde::Serialize;
use serde_json::json;
use unstrand_model::time::Time;

use super::Receiver;
use super::delivery::Backlog;
use super::notice::{Details, Identity, Notices};

/// The limit on each list of one message.
const MAX_LISTED: usize = 1000;

#[derive(Serialize)]
struct Notice<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    #[serde(flatten)]
    details: &'a Details,
}

/// Sends the changes in as many messages as they need. `is_settled` is false just after a start.
pub(super) async fn send(
    receiver: &Receiver,
    batch: &Backlog,
    is_settled: bool,
    now: Time,
) -> Result<(), String> {
    let [open, opened, ended] = [&batch.open, &batch.opened, &batch.ended].map(list);
    let longest = opened.len().max(ended.len()).max(1);
    for first in (0..longest).step_by(MAX_LISTED) {
        let body = json!({
            "site": receiver.site,
            "time": now,
            "opened": page(&opened, first),
            "ended": page(&ended, first),
            "open": page(&open, 0),
            "open_is_complete": is_settled && open.len() <= MAX_LISTED,
        });
        receiver.post(receiver.url.clone(), &body).await?;
    }
    Ok(())
}

fn list(notices: &Notices) -> Vec<Notice<'_>> {
    notices.iter().map(|(identity, details)| Notice { identity, details }).collect()
}

fn page<T>(all: &[T], first: usize) -> &[T] {
    &all[first.min(all.len())..(first + MAX_LISTED).min(all.len())]
}
