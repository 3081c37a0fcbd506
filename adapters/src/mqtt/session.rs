//! Stays connected to one broker, subscribed to some topics, for as long as the task lives.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use rumqttc::{
    AsyncClient, ConnectionError, Event, MqttOptions, Packet, Publish, QoS, SubscribeFilter,
    SubscribeReasonCode,
};
use tokio::sync::Notify;

use crate::address::Address;
use crate::backoff::Backoff;
use crate::outbox::{self, Mailbox};

/// The protocol's own limit. At any lower one, a large retained message would drop every new connection.
const LARGEST_PACKET: usize = 256 * 1024 * 1024;
const TOPICS_PER_SUBSCRIBE: usize = 100;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) enum News<'a> {
    /// Subscribed to every topic.
    Up,
    /// With what to check.
    Down(String),
    Message(&'a Publish),
    Refused(&'a str),
}

pub(crate) struct Session<'a, T, Encode> {
    pub address: &'a Address,
    pub topics: Vec<&'a str>,
    pub outgoing: Option<&'a Mailbox<T>>,
    /// Gives a message's topic and payload.
    pub encode: Encode,
}

impl<T, Encode: Fn(T) -> Option<(String, String)>> Session<'_, T, Encode> {
    pub async fn run(self, mut tell: impl FnMut(News)) {
        let mut backoff = Backoff::default();
        loop {
            let Err(cause) = self.connection(&mut tell, &mut backoff).await;
            tell(News::Down(format!(
                "no connection to the broker at {}: {cause}; check the address and the broker",
                self.address
            )));
            backoff.wait().await;
        }
    }

    /// Each has a client of its own, so that nothing queued for an earlier one is sent on it.
    async fn connection(
        &self,
        tell: &mut impl FnMut(News),
        backoff: &mut Backoff,
    ) -> Result<Infallible, ConnectionError> {
        // Two clients with one id would evict each other, as `read` beside the daemon would.
        let id = format!("unstrand{:012x}", RandomState::new().hash_one(()) >> 16);
        let mut options = MqttOptions::new(id, &self.address.host, self.address.port);
        options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(LARGEST_PACKET, LARGEST_PACKET);
        let ((client, mut events), subscribed) = (AsyncClient::new(options, 4), Notify::new());

        let listen = async {
            let mut unsubscribed: VecDeque<_> = self.topics.chunks(TOPICS_PER_SUBSCRIBE).collect();
            loop {
                match events.poll().await? {
                    Event::Incoming(Packet::Publish(publish)) => {
                        tell(News::Message(&publish));
                        continue;
                    }
                    Event::Incoming(Packet::ConnAck(_)) => {}
                    Event::Incoming(Packet::SubAck(answer)) => {
                        let answers =
                            unsubscribed.pop_front().unwrap_or_default().iter().zip(answer.return_codes);
                        answers
                            .filter(|(_, code)| *code == SubscribeReasonCode::Failure)
                            .for_each(|(topic, _)| tell(News::Refused(topic)));
                    }
                    _ => continue,
                }
                // One request at a time, each after the last one's answer, so the queue has room and this loop never waits on it.
                let Some(batch) = unsubscribed.front() else {
                    backoff.reset();
                    tell(News::Up);
                    subscribed.notify_one();
                    continue;
                };
                let filters = batch.iter().map(|&topic| SubscribeFilter::new(topic.into(), QoS::AtMostOnce));
                client.try_subscribe_many(filters).map_err(|_| ConnectionError::RequestsDone)?;
            }
        };
        // Neither retained nor repeated by the broker, either of which could deliver a command long after its time.
        let publish = async {
            subscribed.notified().await;
            loop {
                let Some((topic, payload)) = (self.encode)(outbox::next(self.outgoing, |_| true).await)
                else {
                    continue;
                };
                client
                    .publish(topic, QoS::AtMostOnce, false, payload)
                    .await
                    .map_err(|_| ConnectionError::RequestsDone)?;
            }
        };
        tokio::select! {
            failure = listen => failure,
            failure = publish => failure,
        }
    }
}
