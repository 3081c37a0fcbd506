//! Stays connected to one broker, subscribed to some topics, for as long as the task lives.

use std::convert::Infallible;
use std::hash::{BuildHasher, Hash, RandomState};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rumqttc::{
    Connect, ConnectReturnCode, LastWill, Packet, Publish, QoS, Subscribe, SubscribeFilter,
    SubscribeReasonCode,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, interval_at, timeout};
use tokio_rustls::TlsConnector;
use unstrand_model::problem::{KeyPath, Problem};

use super::packets;
use crate::access::{Access, tls};
use crate::address::Address;
use crate::backoff::Backoff;
use crate::latest_queue::{self, LatestQueue};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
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

    /// Returns a connection on which the broker has accepted our login, or why there is none.
    async fn connect(&self, will: Option<(String, String)>) -> Result<Box<dyn Stream>, String> {
        // The id is random because clients with the same id evict each other, as `read` and the daemon would.
        let mut connect = Connect::new(format!("unstrand{:012x}", RandomState::new().hash_one(()) >> 16));
        connect.keep_alive = KEEP_ALIVE.as_secs() as u16;
        connect.last_will =
            will.map(|(topic, payload)| LastWill::new(topic, payload, QoS::AtLeastOnce, true));
        if let Some((name, password)) = self.access.login()? {
            connect.set_login(name, password);
        }
        let tls = self.access.tls.as_ref().map(|tls| tls.client()).transpose()?;
        let greet = async {
            let host = self.address.host.trim_matches(['[', ']']);
            let tcp = TcpStream::connect((host, self.address.port)).await?;
            // A power cut command must not wait for the TCP acknowledgement of the previous message.
            tcp.set_nodelay(true)?;
            let mut stream: Box<dyn Stream> = match tls {
                Some(config) => {
                    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                    Box::new(TlsConnector::from(Arc::new(config)).connect(name, tcp).await?)
                }
                None => Box::new(tcp),
            };
            packets::write(&mut stream, Packet::Connect(connect)).await?;
            Ok((packets::read(&mut stream, 0).await?, stream))
        };
        let greeted = timeout(CONNECT_TIMEOUT, greet).await.unwrap_or_else(|late| Err(late.into()));
        match greeted.map_err(|cause| self.explain(&cause))? {
            (Packet::ConnAck(answer), stream) => match answer.code {
                ConnectReturnCode::Success => Ok(stream),
                ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized => {
                    Err("it refused our login; check the username and password".into())
                }
                code => Err(format!("it refused the connection as {code:?}; check the broker")),
            },
            _ => Err(self.explain(&io::Error::other("it does not answer as a broker does"))),
        }
    }

    fn explain(&self, error: &io::Error) -> String {
        if self.access.tls.is_some() {
            tls::explain(error, "check that this port speaks TLS, and our client certificate if it wants one")
        } else {
            tls::explain(error, "check the address and the broker, and whether it wants TLS")
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(crate) fn refusal(topic: &str) -> String {
    format!("the broker refused the subscription to {topic}; check its access rules")
}

pub(crate) struct Session<'a, T, K, Encode> {
    pub broker: &'a Broker,
    pub topics: Vec<&'a str>,
    /// A longer payload arrives cut short, but still longer than this.
    pub max_payload: usize,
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
            let why = match self.broker.connect(self.will.clone()).await {
                Ok(stream) => {
                    let Err(cause) = self.exchange(stream, &mut on_event, &mut backoff).await;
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

    /// Subscribes, and then receives and publishes until the connection fails.
    async fn exchange(
        &self,
        stream: Box<dyn Stream>,
        on_event: &mut impl FnMut(SessionEvent),
        backoff: &mut Backoff,
    ) -> io::Result<Infallible> {
        let ((reader, mut writer), subscribed) = (tokio::io::split(stream), Notify::new());
        let batches: Vec<_> = self.topics.chunks(TOPICS_PER_SUBSCRIBE).collect();
        let listen = async {
            let (mut reader, mut unanswered) = (BufReader::new(reader), Some(batches.len()));
            loop {
                if unanswered.take_if(|count| *count == 0).is_some() {
                    backoff.reset();
                    on_event(SessionEvent::Up);
                    subscribed.notify_one();
                }
                // The broker answers each ping, so a connection that is silent for two is dead.
                match timeout(2 * KEEP_ALIVE, packets::read(&mut reader, self.max_payload)).await?? {
                    Packet::Publish(publish) => on_event(SessionEvent::Message(&publish)),
                    Packet::SubAck(answer) => {
                        let batch = batches
                            .get(usize::from(answer.pkid).wrapping_sub(1))
                            .copied()
                            .unwrap_or_default();
                        let refused = batch
                            .iter()
                            .zip(answer.return_codes)
                            .filter(|(_, code)| *code == SubscribeReasonCode::Failure);
                        refused.for_each(|(topic, _)| on_event(SessionEvent::Refused(topic)));
                        unanswered = unanswered.map(|count| count - 1);
                    }
                    _ => {}
                }
            }
        };
        // Publish at QoS 0, because a retry by the broker could deliver a command long after it was valid.
        let publish = async {
            for (pkid, batch) in (1..=u16::MAX).zip(&batches) {
                let filters =
                    batch.iter().map(|&topic| SubscribeFilter::new(topic.into(), QoS::AtMostOnce)).collect();
                packets::write(&mut writer, Packet::Subscribe(Subscribe { pkid, filters })).await?;
            }
            subscribed.notified().await;
            let mut pings = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
            loop {
                let messages = tokio::select! {
                    _ = pings.tick() => None,
                    next = latest_queue::next(self.outgoing, |_| true) => Some(Vec::from_iter((self.encode)(next))),
                };
                let Some(messages) = messages else {
                    packets::write(&mut writer, Packet::PingReq).await?;
                    continue;
                };
                for (topic, payload) in messages {
                    let message = Publish {
                        retain: self.will.is_some(),
                        ..Publish::new(topic, QoS::AtMostOnce, payload)
                    };
                    packets::write(&mut writer, Packet::Publish(message)).await?;
                }
            }
        };
        tokio::select! {
            failure = listen => failure,
            failure = publish => failure,
        }
    }
}
