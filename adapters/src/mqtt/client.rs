//! An `mqtt` source: messages to samples and jobs, and commands to messages.

use std::sync::Arc;

use serde_json::{Value, json};
use unstrand_model::message::{Command, Fault};
use unstrand_model::site::Site;

use super::Config;
use super::payload::{MAX_PAYLOAD_BYTES, Message};
use super::session::{Session, SessionEvent, refusal};
use crate::inbox::SampleSender;
use crate::job_message::{JobMessage, MAX_MESSAGE_BYTES};

pub(crate) async fn run(config: Config, site: Arc<Site>, sender: SampleSender) {
    let session = Session {
        broker: &config.broker,
        will: None,
        max_payload: if config.jobs_topic.is_some() { MAX_MESSAGE_BYTES } else { MAX_PAYLOAD_BYTES },
        topics: config.topics.keys().map(String::as_str).collect(),
        outgoing: sender.queue.as_ref(),
        encode: |command| encode(&config, command),
    };
    let mut last_refusal = None;
    let listen = session.run(|event| match event {
        SessionEvent::Up => sender.up(),
        SessionEvent::Down(why) => sender.down(why),
        SessionEvent::Refused(topic) => report_refusal(&config, topic, &sender),
        SessionEvent::Message(publish) => {
            // A retained message may be of any age, and would come again with every connection.
            if config.jobs_topic.as_ref() == Some(&publish.topic) && !publish.retain {
                take_jobs(&publish.payload, &site, &sender, &mut last_refusal);
            }
            if let Some(points) = config.topics.get(&publish.topic) {
                let message = Message { payload: &publish.payload, is_retained: publish.retain };
                sender.send(message.samples(points, config.stale_after, &site, &sender.clock));
            }
        }
    });
    listen.await;
}

fn encode(config: &Config, command: Command) -> Option<(String, String)> {
    let Command::Set { point, value } = command else { return None };
    let target = config.topics.values().flatten().find(|target| target.point.signal == point)?;
    let (topic, pointer) = target.write.as_ref()?;
    let raw = target.point.raw(value);
    let number = if raw.fract() == 0.0 { Value::from(raw as i64) } else { raw.into() };
    let keys = pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"));
    let payload = keys.collect::<Vec<_>>().into_iter().rfold(number, |inner, key| json!({ key: inner }));
    Some((topic.clone(), payload.to_string()))
}

/// MQTT cannot reject a message, so the reason is logged. Consecutive identical reasons are logged once.
fn take_jobs(payload: &[u8], site: &Site, sender: &SampleSender, last_refusal: &mut Option<String>) {
    match JobMessage::parse(payload, site, sender.clock.now()) {
        Ok(message) => _ = sender.inbox.add_jobs(message.job_inputs),
        Err(why) if last_refusal.as_ref() == Some(&why) => {}
        Err(why) => tracing::warn!(
            source = sender.source,
            "a message on `jobs_topic` was ignored: {}",
            last_refusal.insert(why)
        ),
    }
}

fn report_refusal(config: &Config, topic: &str, sender: &SampleSender) {
    let note = refusal(topic);
    if config.jobs_topic.as_deref() == Some(topic) {
        tracing::warn!(source = sender.source, "{note}");
    }
    let points = config.topics.get(topic).into_iter().flatten();
    sender.send_now(
        config.stale_after,
        points.map(|each| (each.point.signal, Err((Fault::Refused, note.clone())))),
    );
}
