//! Requests to one BACnet/IP device, directly or through a router.
//!
//! The socket is connected to that one address. So nothing is broadcast, and no other host can reach us through it.

use std::net::{Ipv4Addr, SocketAddr};

use bacnet_encoding::apdu::{Apdu, ConfirmedRequest, UnconfirmedRequest, decode_apdu, encode_apdu};
use bacnet_encoding::npdu::view::NetworkMessageType;
use bacnet_encoding::npdu::{Npdu, NpduAddress, decode_npdu, encode_npdu};
use bacnet_services::who_is::IAmRequest;
use bacnet_types::enums::{ConfirmedServiceChoice, ErrorCode, RejectReason, UnconfirmedServiceChoice};
use bacnet_types::primitives::ObjectIdentifier;
use bytes::{BufMut, Bytes, BytesMut};
use tokio::net::UdpSocket;
use tokio::time::timeout;
use unstrand_model::time::Span;

use crate::address::Address;
use crate::latest_queue::Fence;

/// The header's first two bytes for a message that is sent to one BACnet/IP address. Its length follows.
const UNICAST: [u8; 2] = [0x81, 0x0A];
const HEADER_LENGTH: usize = 4;
const MAX_APDU: u16 = 1476;
/// What fits a frame of MS/TP, which is the usual network behind a router.
const MAX_ROUTED_APDU: u16 = 480;
const ATTEMPTS: usize = 2;

#[derive(Clone, Debug)]
pub(super) struct Target {
    pub address: Address,
    /// The device's network and address, if `address` is that of a router.
    pub behind_router: Option<NpduAddress>,
    pub timeout: Span,
}

/// Why a device that answered did not do what was asked.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Refusal {
    Error(ErrorCode),
    UnknownService,
    /// The request was aborted or rejected, as happens if it or its answer is too large.
    Aborted(String),
}

pub(super) struct Link<'a> {
    pub target: &'a Target,
    socket: Option<UdpSocket>,
    invoke_id: u8,
    fence: Fence,
}

impl<'a> Link<'a> {
    pub fn new(target: &'a Target, fence: Fence) -> Self {
        Self { target, socket: None, invoke_id: 0, fence }
    }

    /// The outer error is a failure to get an answer, with advice.
    pub async fn request(
        &mut self,
        service_choice: ConfirmedServiceChoice,
        service_request: Bytes,
    ) -> Result<Result<Bytes, Refusal>, String> {
        self.invoke_id = self.invoke_id.wrapping_add(1);
        let asked = (self.invoke_id, service_choice);
        let request = ConfirmedRequest {
            segmented: false,
            more_follows: false,
            segmented_response_accepted: false,
            max_segments: None,
            max_apdu_length: if self.target.behind_router.is_some() { MAX_ROUTED_APDU } else { MAX_APDU },
            invoke_id: self.invoke_id,
            sequence_number: None,
            proposed_window_size: None,
            service_choice,
            service_request,
        };
        let answer = |apdu| {
            Some(match apdu {
                Apdu::SimpleAck(ack) if (ack.invoke_id, ack.service_choice) == asked => Ok(Bytes::new()),
                Apdu::ComplexAck(ack) if (ack.invoke_id, ack.service_choice) == asked => {
                    match ack.segmented {
                        true => Err(Refusal::Aborted("the answer is too large".into())),
                        false => Ok(ack.service_ack),
                    }
                }
                Apdu::Error(error) if (error.invoke_id, error.service_choice) == asked => {
                    Err(Refusal::Error(error.error_code))
                }
                Apdu::Reject(reject) if reject.invoke_id == asked.0 => Err(match reject.reject_reason {
                    RejectReason::UNRECOGNIZED_SERVICE => Refusal::UnknownService,
                    reason => Refusal::Aborted(standard_name(reason)),
                }),
                Apdu::Abort(abort) if abort.invoke_id == asked.0 => {
                    Err(Refusal::Aborted(standard_name(abort.abort_reason)))
                }
                _ => return None,
            })
        };
        self.exchange(&Apdu::ConfirmedRequest(request), answer).await
    }

    /// Asks this one device which it is. Some devices broadcast their answer, which we then do not hear.
    pub async fn who_is(&mut self) -> Result<ObjectIdentifier, String> {
        let request = UnconfirmedRequest {
            service_choice: UnconfirmedServiceChoice::WHO_IS,
            service_request: Bytes::new(),
        };
        let answer = |apdu| match apdu {
            Apdu::UnconfirmedRequest(reply) if reply.service_choice == UnconfirmedServiceChoice::I_AM => {
                Some(IAmRequest::decode(&reply.service_request).ok()?.object_identifier)
            }
            _ => None,
        };
        self.exchange(&Apdu::UnconfirmedRequest(request), answer).await
    }

    /// Sends a request, and waits for the first message that `answer` accepts.
    async fn exchange<T>(&mut self, request: &Apdu, answer: impl Fn(Apdu) -> Option<T>) -> Result<T, String> {
        let target = self.target;
        let message = self.encode(request).map_err(|cause| format!("{target}: {cause}"))?;
        // A socket is kept only after an answer. Otherwise a late one could be taken for that to another request.
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => connect(&target.address).await?,
        };
        for _ in 0..ATTEMPTS {
            if !self.fence.is_open() {
                return Err("this controller is no longer the active one".into());
            }
            socket.send(&message).await.map_err(|cause| unreachable(&target.address, &cause))?;
            if let Ok(answer) = timeout(target.timeout.into(), self.receive(&socket, &answer)).await {
                self.socket = answer.is_ok().then_some(socket);
                return answer;
            }
        }
        let keys =
            if target.behind_router.is_some() { "`address`, `network` and `mac`" } else { "`address`" };
        Err(format!(
            "{target} gave no answer within {}; check the {keys}, and that it speaks BACnet/IP",
            target.timeout
        ))
    }

    fn encode(&self, request: &Apdu) -> Result<BytesMut, bacnet_types::error::Error> {
        let (mut apdu, mut npdu, mut message) = (BytesMut::new(), BytesMut::new(), BytesMut::new());
        encode_apdu(&mut apdu, request)?;
        let header = Npdu {
            expecting_reply: matches!(request, Apdu::ConfirmedRequest(_)),
            destination: self.target.behind_router.clone(),
            hop_count: 255,
            payload: apdu.freeze(),
            ..Npdu::default()
        };
        encode_npdu(&mut npdu, &header)?;
        message.put_slice(&UNICAST);
        message.put_u16((HEADER_LENGTH + npdu.len()) as u16);
        message.put(npdu);
        Ok(message)
    }

    async fn receive<T>(&self, socket: &UdpSocket, answer: impl Fn(Apdu) -> Option<T>) -> Result<T, String> {
        let (Target { address, behind_router, .. }, mut buffer) = (self.target, [0; 1600]);
        loop {
            let length = socket.recv(&mut buffer).await.map_err(|cause| unreachable(address, &cause))?;
            let npdu = buffer[..length].strip_prefix(&UNICAST).and_then(|rest| rest.get(2..));
            let Some(npdu) = npdu.and_then(|bytes| decode_npdu(Bytes::copy_from_slice(bytes)).ok()) else {
                continue;
            };
            if npdu.message_type == Some(NetworkMessageType::REJECT_MESSAGE_TO_NETWORK) {
                return Err(format!("the router at {address} cannot pass the request on; check `network`"));
            }
            let is_from_target = behind_router.is_none() || npdu.source == *behind_router;
            if is_from_target
                && !npdu.is_network_message()
                && let Some(answer) = decode_apdu(npdu.payload).ok().and_then(&answer)
            {
                return Ok(answer);
            }
        }
    }
}

async fn connect(address: &Address) -> Result<UdpSocket, String> {
    let peer = address.resolve().await?;
    let local = if peer.ip().is_loopback() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let socket = async {
        let socket = UdpSocket::bind(SocketAddr::from((local, 0))).await?;
        socket.connect(peer).await.map(|()| socket)
    };
    socket.await.map_err(|cause| unreachable(address, &cause))
}

fn unreachable(address: &Address, cause: &std::io::Error) -> String {
    format!("cannot reach {address}: {cause}; check the `address` and its UDP port")
}

/// A constant's name as the standard writes it, such as `unknown-object`.
pub(super) fn standard_name(constant: impl std::fmt::Display) -> String {
    constant.to_string().to_lowercase().replace('_', "-")
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Error(code) => f.write_str(&standard_name(code)),
            Self::UnknownService => f.write_str("unrecognized-service"),
            Self::Aborted(why) => f.write_str(why),
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(NpduAddress { network, mac_address }) = &self.behind_router {
            match mac_address[..] {
                [station] => write!(f, "device {station}")?,
                _ => write!(f, "device 0x{}", hex::encode(mac_address))?,
            }
            write!(f, " on network {network} behind ")?;
        }
        write!(f, "{}", self.address)
    }
}
