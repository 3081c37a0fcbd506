//! A scripted MQTT broker.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// The broker's side of one connection, written from the protocol's packet layout. It retains no messages.
pub struct Session(pub TcpStream);

impl Session {
    /// Returns once the client has subscribed to `topics` topics. A topic called `secret` is refused.
    pub async fn accept(listener: &TcpListener, topics: usize) -> Self {
        let mut session = Self(listener.accept().await.unwrap().0);
        session.receive().await;
        session.send(0x20, &[0, 0]).await;
        let mut subscribed = 0;
        while subscribed < topics {
            let packet = session.receive().await;
            let (mut answer, mut rest) = (packet[..2].to_vec(), &packet[2..]);
            while let [high, low, tail @ ..] = rest {
                let (topic, tail) = tail.split_at(u16::from_be_bytes([*high, *low]).into());
                answer.push(if topic == b"secret" { 0x80 } else { 0 });
                (rest, subscribed) = (&tail[1..], subscribed + 1);
            }
            session.send(0x90, &answer).await;
        }
        session
    }

    pub async fn receive(&mut self) -> Vec<u8> {
        self.0.read_u8().await.unwrap();
        let mut length = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.0.read_u8().await.unwrap();
            length |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await.unwrap();
        body
    }

    pub async fn send(&mut self, first_byte: u8, body: &[u8]) {
        let (mut packet, mut length) = (vec![first_byte], body.len());
        while length >= 0x80 {
            packet.push(length as u8 | 0x80);
            length >>= 7;
        }
        self.0.write_all(&[&packet, &[length as u8][..], body].concat()).await.unwrap();
    }

    pub async fn publish(&mut self, topic: &str, payload: &str, is_retained: bool) {
        self.send(
            0x30 | u8::from(is_retained),
            &[&(topic.len() as u16).to_be_bytes(), topic.as_bytes(), payload.as_bytes()].concat(),
        )
        .await;
    }
}
