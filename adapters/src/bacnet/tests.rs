//! The devices that bacpypes3 cannot play: small ones, and those that answer wrongly.

use bacnet_encoding::apdu::{AbortPdu, Apdu, ComplexAck, RejectPdu, decode_apdu, encode_apdu};
use bacnet_encoding::primitives::encode_property_value;
use bacnet_services::read_property::{ReadPropertyACK, ReadPropertyRequest};
use bacnet_types::enums::{
    AbortReason, ConfirmedServiceChoice, ObjectType, PropertyIdentifier, RejectReason,
};
use bacnet_types::primitives::{ObjectIdentifier, PropertyValue};
use bytes::{Bytes, BytesMut};
use tokio::net::UdpSocket;
use unstrand_model::problem::KeyPath;

use super::link::Link;
use super::properties::{Answer, Property, Reader};
use super::{mac_address, target};
use crate::latest_queue::Fence;

fn input(number: u32) -> ObjectIdentifier {
    ObjectIdentifier::new(ObjectType::ANALOG_INPUT, number).unwrap()
}

/// Reads inputs 1 to 5 of a device that refuses every batch. Input N holds N, and the device answers for the input
/// that is `shift` further on. Before each answer, it sends one to an earlier request.
async fn read(refusal: fn(u8) -> Apdu, shift: u32) -> Result<Vec<Answer>, String> {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let target = target(&socket.local_addr().unwrap().to_string(), None, None, &KeyPath::default()).unwrap();
    let answer = move |invoke_id, object: ObjectIdentifier| {
        let (mut value, mut ack) = (BytesMut::new(), BytesMut::new());
        encode_property_value(&mut value, &PropertyValue::Real(object.instance_number() as f32)).unwrap();
        let parameters = ReadPropertyACK {
            object_identifier: input(object.instance_number() + shift),
            property_identifier: PropertyIdentifier::PRESENT_VALUE,
            property_array_index: None,
            property_value: value.to_vec(),
        };
        parameters.encode(&mut ack);
        Apdu::ComplexAck(ComplexAck {
            segmented: false,
            more_follows: false,
            invoke_id,
            sequence_number: None,
            proposed_window_size: None,
            service_choice: ConfirmedServiceChoice::READ_PROPERTY,
            service_ack: ack.freeze(),
        })
    };
    tokio::spawn(async move {
        let mut buffer = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
            let Ok(Apdu::ConfirmedRequest(request)) = decode_apdu(Bytes::copy_from_slice(&buffer[6..length]))
            else {
                panic!("not a request");
            };
            let reply = match request.service_choice {
                ConfirmedServiceChoice::READ_PROPERTY => answer(
                    request.invoke_id,
                    ReadPropertyRequest::decode(&request.service_request).unwrap().object_identifier,
                ),
                _ => refusal(request.invoke_id),
            };
            for apdu in [answer(request.invoke_id.wrapping_sub(1), input(99)), reply] {
                let mut message = BytesMut::from(&[0x81, 0x0A, 0, 0, 1, 0][..]);
                encode_apdu(&mut message, &apdu).unwrap();
                message[3] = message.len() as u8;
                socket.send_to(&message, client).await.unwrap();
            }
        }
    });
    let property =
        |number| Property { object: input(number), id: PropertyIdentifier::PRESENT_VALUE, index: None };
    Reader::new(Link::new(&target, Fence::default())).read(&[1, 2, 3, 4, 5].map(property)).await
}

fn too_large(invoke_id: u8) -> Apdu {
    Apdu::Abort(AbortPdu {
        sent_by_server: true,
        invoke_id,
        abort_reason: AbortReason::SEGMENTATION_NOT_SUPPORTED,
    })
}

#[tokio::test]
async fn a_device_that_takes_no_batches_is_read_one_property_at_a_time() {
    let unknown =
        |invoke_id| Apdu::Reject(RejectPdu { invoke_id, reject_reason: RejectReason::UNRECOGNIZED_SERVICE });
    for refusal in [too_large, unknown] {
        let expected = [1.0, 2.0, 3.0, 4.0, 5.0].map(|value| Ok(vec![PropertyValue::Real(value)]));
        assert_eq!(read(refusal, 0).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn an_answer_for_another_object_is_not_used() {
    assert!(read(too_large, 1).await.unwrap_err().contains("does not match the request"));
}

#[test]
fn no_address_behind_a_router_means_all_devices() {
    let parsed = ["7", "10.0.0.5:47808", "00:1a:2b", "255", "ff:ff", ""].map(mac_address);
    let valid = [vec![7], vec![10, 0, 0, 5, 0xBA, 0xC0], vec![0, 0x1A, 0x2B]].map(Some);
    assert_eq!((&parsed[..3], &parsed[3..]), (&valid[..], &[None, None, None][..]));
    assert!(target("127.0.0.1", Some(u16::MAX), Some("7"), &KeyPath::default()).is_err());
}
