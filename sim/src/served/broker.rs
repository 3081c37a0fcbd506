//! A small MQTT 3.1.1 broker inside this process, for the demo and the tests. rumqttc reads and writes its packets.
//!
//! It keeps retained messages and wills, delivers at QoS 0, keeps no sessions, and asks for no login.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use bytes::BytesMut;
use rumqttc::mqttbytes::{self, QoS};
use rumqttc::{
    ConnAck, ConnectReturnCode, Packet, PubAck, PubComp, PubRec, Publish, SubAck, SubscribeReasonCode,
    UnsubAck,
};

const MAX_MESSAGE_BYTES: usize = 4 * 1024 * 1024;
const MAX_CLIENTS: usize = 100;
/// A client that falls this many packets behind misses the next ones.
const MAX_QUEUED: usize = 20_000;
/// The id of the process itself among the clients.
const LOCAL: usize = 0;

pub struct Broker {
    pub address: SocketAddr,
    router: SharedRouter,
    received: Receiver<Packet>,
}

#[derive(Clone, Default)]
struct SharedRouter(Arc<Mutex<Router>>);

#[derive(Default)]
struct Router {
    clients: BTreeMap<usize, Client>,
    retained: BTreeMap<String, Publish>,
}

struct Client {
    outgoing: SyncSender<Packet>,
    filters: Vec<String>,
    will: Option<Publish>,
}

impl Broker {
    /// Listens on loopback until the process ends. A port of 0 takes a free one.
    pub fn start(port: u16) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot serve MQTT on port {port}; choose another"))?;
        let router = SharedRouter::default();
        let received = router.lock().add_client(LOCAL);
        let broker = Self { address: listener.local_addr()?, router: router.clone(), received };
        std::thread::Builder::new().name("broker".into()).spawn(move || {
            for (id, stream) in (LOCAL + 1..).zip(listener.incoming().flatten()) {
                if router.lock().clients.len() <= MAX_CLIENTS {
                    let (outgoing, router) = (router.lock().add_client(id), router.clone());
                    std::thread::spawn(move || router.serve(id, &stream, outgoing));
                }
            }
        })?;
        Ok(broker)
    }

    pub(super) fn subscribe(&self, filter: String) {
        self.router.lock().clients.entry(LOCAL).and_modify(|client| client.filters.push(filter));
    }

    /// The topics and payloads that have come for its subscriptions since the last call.
    pub(super) fn take_messages(&self) -> impl Iterator<Item = (String, String)> {
        self.received.try_iter().filter_map(|packet| match packet {
            Packet::Publish(message) => {
                Some((message.topic, String::from_utf8_lossy(&message.payload).into()))
            }
            _ => None,
        })
    }

    pub fn publish(&self, topic: &str, payload: String) {
        self.router.lock().publish(Publish::new(topic, QoS::AtMostOnce, payload));
    }
}

impl SharedRouter {
    fn lock(&self) -> MutexGuard<'_, Router> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once the client has gone, or has sent something that is not MQTT.
    fn serve(&self, id: usize, stream: &TcpStream, outgoing: Receiver<Packet>) {
        _ = stream.set_nodelay(true);
        std::thread::scope(|scope| {
            scope.spawn(|| write_packets(stream, outgoing));
            _ = self.read_packets(id, stream);
            _ = stream.shutdown(Shutdown::Both);
            let mut router = self.lock();
            if let Some(will) = router.clients.remove(&id).and_then(|client| client.will) {
                router.publish(will);
            }
        });
    }

    fn read_packets(&self, id: usize, mut stream: &TcpStream) -> io::Result<()> {
        let (mut buffer, mut chunk) = (BytesMut::new(), vec![0; 64 * 1024]);
        loop {
            match Packet::read(&mut buffer, MAX_MESSAGE_BYTES) {
                Ok(packet) => self.lock().receive(id, packet),
                Err(mqttbytes::Error::InsufficientBytes(_)) => match stream.read(&mut chunk)? {
                    0 => return Ok(()),
                    count => buffer.extend_from_slice(&chunk[..count]),
                },
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }
}

fn write_packets(mut stream: &TcpStream, outgoing: Receiver<Packet>) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    for packet in outgoing {
        if packet.write(&mut buffer, MAX_MESSAGE_BYTES).is_ok() {
            stream.write_all(&buffer.split())?;
        }
    }
    Ok(())
}

impl Router {
    fn add_client(&mut self, id: usize) -> Receiver<Packet> {
        let (outgoing, packets) = sync_channel(MAX_QUEUED);
        self.clients.insert(id, Client { outgoing, filters: Vec::new(), will: None });
        packets
    }

    fn receive(&mut self, id: usize, packet: Packet) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let send = |packet| drop(client.outgoing.try_send(packet));
        match packet {
            Packet::Connect(connect) => {
                send(Packet::ConnAck(ConnAck::new(ConnectReturnCode::Success, false)));
                client.will = connect.last_will.map(|will| Publish {
                    retain: will.retain,
                    ..Publish::from_bytes(will.topic, will.qos, will.message)
                });
            }
            Packet::Publish(message) => {
                match message.qos {
                    QoS::AtMostOnce => {}
                    QoS::AtLeastOnce => send(Packet::PubAck(PubAck::new(message.pkid))),
                    QoS::ExactlyOnce => send(Packet::PubRec(PubRec::new(message.pkid))),
                }
                self.publish(message);
            }
            Packet::Subscribe(request) => {
                let granted = vec![SubscribeReasonCode::Success(QoS::AtMostOnce); request.filters.len()];
                send(Packet::SubAck(SubAck::new(request.pkid, granted)));
                for filter in request.filters {
                    let retained =
                        self.retained.values().filter(|each| mqttbytes::matches(&each.topic, &filter.path));
                    retained.for_each(|message| send(Packet::Publish(message.clone())));
                    client.filters.push(filter.path);
                }
            }
            Packet::Unsubscribe(request) => {
                client.filters.retain(|filter| !request.topics.contains(filter));
                send(Packet::UnsubAck(UnsubAck::new(request.pkid)));
            }
            Packet::PubRel(release) => send(Packet::PubComp(PubComp::new(release.pkid))),
            Packet::PingReq => send(Packet::PingResp),
            Packet::Disconnect => client.will = None,
            _ => {}
        }
    }

    fn publish(&mut self, message: Publish) {
        let live = Publish::from_bytes(message.topic, QoS::AtMostOnce, message.payload);
        if message.retain && live.payload.is_empty() {
            self.retained.remove(&live.topic);
        } else if message.retain {
            self.retained.insert(live.topic.clone(), Publish { retain: true, ..live.clone() });
        }
        let wants =
            |client: &&Client| client.filters.iter().any(|filter| mqttbytes::matches(&live.topic, filter));
        for client in self.clients.values().filter(wants) {
            _ = client.outgoing.try_send(Packet::Publish(live.clone()));
        }
    }
}
