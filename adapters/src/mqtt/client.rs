//! Stays subscribed to one broker for as long as the task lives.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use rumqttc::{
    AsyncClient, ConnectionError, Event, MqttOptions, Packet, QoS, SubscribeFilter, SubscribeReasonCode,
};
use unstrand_controller::input::{Fault, Sample};
use unstrand_controller::site::Site;

use super::Config;
use super::payload::Message;
use crate::backoff::Backoff;
use crate::inbox::Outlet;
use crate::job_message::JobMessage;

/// The protocol's own limit. At any lower one, a large retained message would drop every new connection.
const LARGEST_PACKET: usize = 256 * 1024 * 1024;
const TOPICS_PER_SUBSCRIBE: usize = 100;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) async fn run(config: Config, site: Arc<Site>, outlet: Outlet) {
    let mut backoff = Backoff::default();
    loop {
        let Err(cause) = session(&config, &site, &outlet, &mut backoff).await;
        outlet.down(format!(
            "no connection to the broker at {}: {cause}; check the address and the broker",
            config.address
        ));
        backoff.wait().await;
    }
}

/// One connection, with a client of its own, so that nothing queued for an earlier one is sent on it.
async fn session(
    config: &Config,
    site: &Site,
    outlet: &Outlet,
    backoff: &mut Backoff,
) -> Result<std::convert::Infallible, ConnectionError> {
    // Two clients with one id would evict each other, as `read` beside the daemon would.
    let id = format!("unstrand{:012x}", RandomState::new().hash_one(()) >> 16);
    let mut options = MqttOptions::new(id, &config.address.host, config.address.port);
    options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(LARGEST_PACKET, LARGEST_PACKET);
    let (client, mut events) = AsyncClient::new(options, 4);

    let topics: Vec<&String> = config.topics.keys().collect();
    let mut unsubscribed: VecDeque<_> = topics.chunks(TOPICS_PER_SUBSCRIBE).collect();
    let mut last_refusal = None;
    loop {
        match events.poll().await? {
            Event::Incoming(Packet::Publish(publish)) => {
                // A retained message may be of any age, and would come again with every connection.
                if config.jobs_topic.as_ref() == Some(&publish.topic) && !publish.retain {
                    take_jobs(&publish.payload, site, outlet, &mut last_refusal);
                }
                if let Some(points) = config.topics.get(&publish.topic) {
                    let message = Message { payload: &publish.payload, is_retained: publish.retain };
                    outlet.send(message.samples(points, config.stale_after, site, &outlet.clock));
                }
                continue;
            }
            Event::Incoming(Packet::ConnAck(_)) => {}
            Event::Incoming(Packet::SubAck(answer)) => {
                let answers = unsubscribed.pop_front().unwrap_or_default().iter().zip(answer.return_codes);
                answers
                    .filter(|(_, code)| *code == SubscribeReasonCode::Failure)
                    .for_each(|(topic, _)| report_refusal(config, topic, outlet));
            }
            _ => continue,
        }
        // One request at a time, each after the last one's answer, so the queue has room and this loop never waits on it.
        let Some(batch) = unsubscribed.front() else {
            backoff.reset();
            outlet.up();
            continue;
        };
        let filters = batch.iter().map(|&topic| SubscribeFilter::new(topic.clone(), QoS::AtMostOnce));
        client.try_subscribe_many(filters).map_err(|_| ConnectionError::RequestsDone)?;
    }
}

/// MQTT has no answer to refuse with, so the log says why, once for each reason in a row.
fn take_jobs(payload: &[u8], site: &Site, outlet: &Outlet, last_refusal: &mut Option<String>) {
    match JobMessage::parse(payload, site, outlet.clock.now()) {
        Ok(message) => _ = outlet.inbox.add_jobs(message.news),
        Err(why) if last_refusal.as_ref() == Some(&why) => {}
        Err(why) => tracing::warn!(
            source = outlet.source,
            "a message on `jobs_topic` was ignored: {}",
            last_refusal.insert(why)
        ),
    }
}

fn report_refusal(config: &Config, topic: &str, outlet: &Outlet) {
    let note = format!("the broker refused the subscription to {topic}; check its access rules");
    if config.jobs_topic.as_deref() == Some(topic) {
        tracing::warn!(source = outlet.source, "{note}");
    }
    outlet.send(config.topics.get(topic).into_iter().flatten().map(|subscriber| {
        let sample = Sample {
            signal: subscriber.point.signal,
            time: outlet.clock.now(),
            value: Err(Fault::Refused),
            fresh_for: config.stale_after,
        };
        (sample, Some(note.clone()))
    }));
}
