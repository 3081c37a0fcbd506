//! Reads and writes MQTT packets. rumqttc's own event loop either holds a message whole, up to the protocol's 256 MB, or
//! drops the connection over it, which a large retained message would repeat for ever.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use integer_encoding::VarInt;
use rumqttc::Packet;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

/// The protocol's limit on a topic, with its length.
const MAX_TOPIC_BYTES: u64 = 2 + 65_535;
/// A packet's length takes at most this many bytes, of seven bits each.
const LENGTH_BYTES: u32 = 4;
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);

/// Reads one packet. A payload of more than `max_payload` bytes is cut short, though still above that size, so that its
/// receiver refuses it. The rest is read and dropped.
pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin), max_payload: usize) -> io::Result<Packet> {
    let (kind, mut length) = (stream.read_u8().await?, 0);
    for place in 0..LENGTH_BYTES {
        let byte = stream.read_u8().await?;
        length |= u64::from(byte & 0x7f) << (7 * place);
        if byte & 0x80 == 0 {
            break;
        }
    }
    let kept = length.min(MAX_TOPIC_BYTES + max_payload as u64 + 1);
    let mut packet = BytesMut::from(&[&[kind], &*kept.encode_var_vec()].concat()[..]);
    let body = packet.len();
    packet.resize(body + kept as usize, 0);
    stream.read_exact(&mut packet[body..]).await?;
    if length > kept {
        tokio::io::copy(&mut stream.take(length - kept), &mut tokio::io::sink()).await?;
    }
    Packet::read(&mut packet, usize::MAX).map_err(io::Error::other)
}

pub(super) async fn write(stream: &mut (impl AsyncWrite + Unpin), packet: Packet) -> io::Result<()> {
    let mut bytes = BytesMut::new();
    packet.write(&mut bytes, usize::MAX).map_err(io::Error::other)?;
    timeout(WRITE_TIMEOUT, async { stream.write_all(&bytes).await.and(stream.flush().await) }).await?
}

#[cfg(test)]
mod tests {
    use rumqttc::{Publish, QoS};

    use super::*;

    #[tokio::test]
    async fn a_large_message_is_cut_short_and_the_next_one_is_read_whole() {
        let mut stream = Vec::new();
        for size in [3_000_000, 1000] {
            write(&mut stream, Packet::Publish(Publish::new("t", QoS::AtMostOnce, vec![7; size])))
                .await
                .unwrap();
        }
        let mut stream = &stream[..];
        for sizes in [1001..100_000, 1000..1001] {
            let Packet::Publish(publish) = read(&mut stream, 1000).await.unwrap() else {
                panic!("no message")
            };
            assert!(
                publish.topic == "t" && sizes.contains(&publish.payload.len()),
                "{}",
                publish.payload.len()
            );
        }
    }
}
