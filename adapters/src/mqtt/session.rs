//! Stays connected to one broker, subscribed to some topics, for as long as the task lives.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash, RandomState};
use std::path::Path;
use std::time::Duration;

use rumqttc::{
    AsyncClient, ConnectReturnCode, ConnectionError, Event, LastWill, MqttOptions, Packet, Publish, QoS,
    SubscribeFilter, SubscribeReasonCode, Transport,
};
use tokio::sync::Notify;
use unstrand_model::problem::{KeyPath, Problem};

use crate::access::{Access, tls};
use crate::address::Address;
use crate::backoff::Backoff;
use crate::latest_queue::{self, LatestQueue};

/// The protocol's own limit. With a lower limit, a large retained message would break every new connection.
const MAX_PACKET_BYTES: usize = 256 * 1024 * 1024;
const TOPICS_PER_SUBSCRIBE: usize = 100;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) enum SessionEvent<'a> {
    /// The session is connected, and the broker has answered every subscription.
    Up,
    /// The connection failed. The text says why, and what to check.
    Down(String),
    Message(&'a Publish),
    Refused(&'a str),
}

#[derive(Clone, Debug)]
pub struct Broker {
    pub(crate) address: Address,
    access: Access,
}

impl Broker {
    pub fn new(address: &str, access: Access, site_path: &Path, at: &KeyPath) -> Result<Self, Problem> {
        let usual_port = if access.tls.is_some() { 8883 } else { 1883 };
        Ok(Self { address: Address::parse(address, usual_port, at)?, access: access.resolve(site_path, at)? })
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.access.warnings(&self.address.host, self.access.tls.is_some())
    }

    fn options(&self) -> Result<MqttOptions, String> {
        // The id is random because clients with the same id evict each other, as `read` and the daemon would.
        let id = format!("unstrand{:012x}", RandomState::new().hash_one(()) >> 16);
        let mut options = MqttOptions::new(id, &self.address.host, self.address.port);
        options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        if let Some((name, password)) = self.access.login()? {
            options.set_credentials(name, password);
        }
        if let Some(tls) = &self.access.tls {
            options.set_transport(Transport::tls_with_config(tls.client()?.into()));
        }
        Ok(options)
    }

    fn explain(&self, error: &ConnectionError) -> String {
        use ConnectReturnCode::{BadUserNamePassword, NotAuthorized};
        match error {
            ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized) => {
                "it refused our login; check the username and password".into()
            }
            _ if self.access.tls.is_some() => tls::explain(
                error,
                "check that this port speaks TLS, and our client certificate if it wants one",
            ),
            _ => tls::explain(error, "check the address and the broker, and whether it wants TLS"),
        }
    }
}

pub(crate) fn refusal(topic: &str) -> String {
    format!("the broker refused the subscription to {topic}; check its access rules")
}

pub(crate) struct Session<'a, T, K, Encode> {
    pub broker: &'a Broker,
    pub topics: Vec<&'a str>,
    pub outgoing: Option<&'a LatestQueue<T, K>>,
    /// Gives the topic and payload of each message to send.
    pub encode: Encode,
    /// The last will, which the broker sends once we disconnect. Setting it also makes our messages retained,
    /// so it must never be set for commands.
    pub will: Option<(String, String)>,
}

impl<T, K: Copy + Eq + Hash, Messages, Encode> Session<'_, T, K, Encode>
where
    Encode: Fn(T) -> Messages,
    Messages: IntoIterator<Item = (String, String)>,
{
    pub async fn run(self, mut on_event: impl FnMut(SessionEvent)) {
        let mut backoff = Backoff::default();
        loop {
            let why = match self.broker.options() {
                Ok(options) => {
                    let Err(cause) = self.connection(options, &mut on_event, &mut backoff).await;
                    self.broker.explain(&cause)
                }
                Err(why) => why,
            };
            on_event(SessionEvent::Down(format!(
                "no connection to the broker at {}: {why}",
                self.broker.address
            )));
            backoff.wait().await;
        }
    }

    /// Runs one connection. Each has a new client, so that nothing queued for an earlier connection is sent.
    async fn connection(
        &self,
        mut options: MqttOptions,
        on_event: &mut impl FnMut(SessionEvent),
        backoff: &mut Backoff,
    ) -> Result<Infallible, ConnectionError> {
        if let Some((topic, payload)) = self.will.clone() {
            options.set_last_will(LastWill::new(topic, payload, QoS::AtLeastOnce, true));
        }
        let ((client, mut events), subscribed) = (AsyncClient::new(options, 4), Notify::new());
        // A power cut command must not wait for the TCP acknowledgement of the previous message.
        events.network_options.set_tcp_nodelay(true);

        let listen = async {
            let mut unsubscribed: VecDeque<_> = self.topics.chunks(TOPICS_PER_SUBSCRIBE).collect();
            loop {
                match events.poll().await? {
                    Event::Incoming(Packet::Publish(publish)) => {
                        on_event(SessionEvent::Message(&publish));
                        continue;
                    }
                    Event::Incoming(Packet::ConnAck(_)) => {}
                    Event::Incoming(Packet::SubAck(answer)) => {
                        let answers =
                            unsubscribed.pop_front().unwrap_or_default().iter().zip(answer.return_codes);
                        answers
                            .filter(|(_, code)| *code == SubscribeReasonCode::Failure)
                            .for_each(|(topic, _)| on_event(SessionEvent::Refused(topic)));
                    }
                    _ => continue,
                }
                // Subscribe to one batch at a time, after the previous answer, so the request queue always
                // has room and this loop never blocks on it.
                let Some(batch) = unsubscribed.front() else {
                    backoff.reset();
                    on_event(SessionEvent::Up);
                    subscribed.notify_one();
                    continue;
                };
                let filters = batch.iter().map(|&topic| SubscribeFilter::new(topic.into(), QoS::AtMostOnce));
                client.try_subscribe_many(filters).map_err(|_| ConnectionError::RequestsDone)?;
            }
        };
        // Publish at QoS 0, because a retry by the broker could deliver a command long after it was valid.
        let publish = async {
            subscribed.notified().await;
            loop {
                let messages =
                    Vec::from_iter((self.encode)(latest_queue::next(self.outgoing, |_| true).await));
                for (topic, payload) in messages {
                    let sent = client.publish(topic, QoS::AtMostOnce, self.will.is_some(), payload);
                    sent.await.map_err(|_| ConnectionError::RequestsDone)?;
                }
            }
        };
        tokio::select! {
            failure = listen => failure,
            failure = publish => failure,
        }
    }
}
