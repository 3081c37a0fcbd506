//! Listens for the metadata of every point, to draft a site file from.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use unstrand_model::time::Span;

use super::{MAX_POINTS, METADATA, Metadata, TOPICS};
use crate::mqtt::payload::MAX_PAYLOAD_BYTES;
use crate::mqtt::session::{Broker, Session, SessionEvent, refusal};

#[derive(Default)]
pub struct Survey {
    /// The points by topic suffix. The value is `None` where the metadata cannot be parsed.
    pub points: BTreeMap<String, Option<Metadata>>,
    failure: Option<String>,
}

/// Waits up to `timeout` for the first point, and then until no new one has come for `quiet`.
pub async fn survey(broker: &Broker, timeout: Span, quiet: Span) -> Result<Survey, String> {
    let (found, mut changes) = watch::channel(Survey::default());
    let session = Session {
        broker,
        topics: TOPICS[..1].into(),
        outgoing: None::<&crate::latest_queue::LatestQueue<()>>,
        encode: |()| None,
        will: None,
        max_payload: MAX_PAYLOAD_BYTES,
    };
    let listen = session.run(|event| {
        found.send_if_modified(|survey| match event {
            SessionEvent::Up => false,
            SessionEvent::Down(why) => survey.failure.replace(why).is_none(),
            SessionEvent::Refused(topic) => survey.failure.replace(refusal(topic)).is_none(),
            SessionEvent::Message(publish) => {
                publish.topic.strip_prefix(METADATA).filter(|_| survey.points.len() < MAX_POINTS).is_some_and(
                    |key| survey.points.insert(key.into(), Metadata::parse(&publish.payload)).is_none(),
                )
            }
        });
    });
    let wait = async {
        let mut deadline = Instant::now() + Duration::from(timeout);
        while timeout_at(deadline, changes.changed()).await.is_ok() && changes.borrow().failure.is_none() {
            deadline = Instant::now() + Duration::from(quiet);
        }
    };
    tokio::select! {
        () = listen => {}
        () = wait => {}
    }
    match found.send_replace(Survey::default()) {
        Survey { failure: Some(why), .. } => Err(why),
        survey if survey.points.is_empty() => Err(format!(
            "no metadata came from {} within {timeout}; check that the building system publishes to {METADATA}",
            broker.address
        )),
        survey => Ok(survey),
    }
}
