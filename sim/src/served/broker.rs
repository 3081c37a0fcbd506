//! An MQTT broker inside this process.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rumqttd::local::{LinkRx, LinkTx};
use rumqttd::{Config, ConnectionSettings, Notification, RouterConfig, ServerSettings};

const MAX_MESSAGE_BYTES: usize = 4 * 1024 * 1024;

pub struct Broker {
    pub address: SocketAddr,
    link: LinkTx,
    notifications: LinkRx,
}

impl Broker {
    /// Listens on loopback until the process ends. A port of 0 takes a free one.
    pub async fn start(port: u16) -> anyhow::Result<Self> {
        // rumqttd binds by itself and reports neither the port nor a failure, so the port is tried first.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .and_then(|listener| listener.local_addr())
            .with_context(|| format!("cannot serve MQTT on port {port}; choose another"))?;
        let mut broker = rumqttd::Broker::new(config(address));
        let (link, notifications) = broker.link("plant")?;
        let server =
            std::thread::Builder::new().name("broker".into()).spawn(move || broker.start().is_ok())?;
        while tokio::net::TcpStream::connect(address).await.is_err() {
            if server.is_finished() {
                bail!("cannot serve MQTT on {address}; choose another port");
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(Self { address, link, notifications })
    }

    pub(super) fn subscribe(&mut self, filter: &str) -> anyhow::Result<()> {
        self.link.subscribe(filter).map(drop).context("the embedded broker has stopped")
    }

    /// The topics and payloads that have come for its subscriptions since the last call.
    pub(super) fn take_messages(&mut self) -> Vec<(String, String)> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut messages = Vec::new();
        while let Ok(notification) = self.notifications.recv_deadline(Instant::now()) {
            match notification {
                Some(Notification::Forward(each)) => {
                    messages.push((text(&each.publish.topic), text(&each.publish.payload)))
                }
                Some(Notification::Unschedule) => _ = self.notifications.ready(),
                _ => {}
            }
        }
        messages
    }

    pub fn publish(&mut self, topic: &str, payload: String) -> anyhow::Result<()> {
        self.link.publish(topic.to_owned(), payload).map(drop).context("the embedded broker has stopped")
    }
}

fn config(listen: SocketAddr) -> Config {
    let connections = ConnectionSettings {
        connection_timeout_ms: 10_000,
        max_payload_size: MAX_MESSAGE_BYTES,
        max_inflight_count: 100,
        auth: None,
        external_auth: None,
        dynamic_filters: false,
    };
    let server =
        ServerSettings { name: "mqtt".into(), listen, tls: None, next_connection_delay_ms: 1, connections };
    let router = RouterConfig {
        max_connections: 100,
        max_outgoing_packet_count: 200,
        max_segment_size: MAX_MESSAGE_BYTES,
        max_segment_count: 2,
        ..RouterConfig::default()
    };
    Config { router, v4: Some(HashMap::from([("v4".into(), server)])), ..Config::default() }
}
