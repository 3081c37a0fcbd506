//! Reads and writes properties, in batches as large as the device takes.

use bacnet_encoding::primitives::{decode_application_value, encode_property_value};
use bacnet_services::read_property::{ReadPropertyACK, ReadPropertyRequest};
use bacnet_services::rpm::{ReadPropertyMultipleACK, ReadPropertyMultipleRequest, ReadResultElement};
use bacnet_services::write_property::WritePropertyRequest;
use bacnet_types::constructed::{PropertyReference, ReadAccessSpecification};
use bacnet_types::enums::{ConfirmedServiceChoice, ErrorCode, PropertyIdentifier};
use bacnet_types::primitives::{ObjectIdentifier, PropertyValue};
use bytes::BytesMut;

use super::link::{Link, Refusal};

/// A request for this many properties fits 480 bytes, which nearly every device accepts.
const FIRST_BATCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Property {
    pub object: ObjectIdentifier,
    pub id: PropertyIdentifier,
    pub index: Option<u32>,
}

/// One value, or the elements of an array.
pub(super) type Answer = Result<Vec<PropertyValue>, Refusal>;

pub(super) struct Reader<'a> {
    link: Link<'a>,
    /// With 1, ReadProperty is used, which every device has.
    batch: usize,
}

impl<'a> Reader<'a> {
    pub fn new(link: Link<'a>) -> Self {
        let batch = if link.target.behind_router.is_some() { FIRST_BATCH / 2 } else { FIRST_BATCH };
        Self { link, batch }
    }

    /// How many properties one request holds.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// One answer for each property, in their order.
    pub async fn read(&mut self, properties: &[Property]) -> Result<Vec<Answer>, String> {
        let (mut answers, mut size) = (Vec::with_capacity(properties.len()), self.batch);
        while answers.len() < properties.len() {
            let rest = &properties[answers.len()..];
            let asked = &rest[..size.min(rest.len())];
            if let [property] = *asked {
                answers.push(self.read_one(property).await?);
                size = (size * 2).min(self.batch);
                continue;
            }
            match self.read_many(asked).await? {
                Ok(batch) => {
                    answers.extend(batch);
                    size = (size * 2).min(self.batch);
                }
                // Some devices fail a whole request for one unknown object.
                Err(Refusal::Error(_)) => size = asked.len() / 2,
                Err(Refusal::Aborted(_)) => (size, self.batch) = (asked.len() / 2, asked.len() / 2),
                Err(Refusal::UnknownService) => (size, self.batch) = (1, 1),
            }
        }
        Ok(answers)
    }

    async fn read_one(&mut self, Property { object, id, index }: Property) -> Result<Answer, String> {
        let is_any_device = object.instance_number() == ObjectIdentifier::WILDCARD_INSTANCE;
        let mut request = BytesMut::new();
        ReadPropertyRequest {
            object_identifier: object,
            property_identifier: id,
            property_array_index: index,
        }
        .encode(&mut request);
        match self.link.request(ConfirmedServiceChoice::READ_PROPERTY, request.freeze()).await? {
            Ok(ack) => (ReadPropertyACK::decode(&ack).ok())
                .filter(|ack| {
                    ack.property_identifier == id && (ack.object_identifier == object || is_any_device)
                })
                .map(|ack| decode(&ack.property_value))
                .ok_or_else(|| self.mismatch()),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    async fn read_many(&mut self, asked: &[Property]) -> Result<Result<Vec<Answer>, Refusal>, String> {
        let reference = |its: &Property| PropertyReference {
            property_identifier: its.id,
            property_array_index: its.index,
        };
        let of_object = |properties: &[Property]| ReadAccessSpecification {
            object_identifier: properties[0].object,
            list_of_property_references: properties.iter().map(reference).collect(),
        };
        let list_of_read_access_specs = asked.chunk_by(|a, b| a.object == b.object).map(of_object).collect();
        let mut request = BytesMut::new();
        let encoded = ReadPropertyMultipleRequest { list_of_read_access_specs }.encode(&mut request);
        encoded.map_err(|cause| cause.to_string())?;
        let ack = match self
            .link
            .request(ConfirmedServiceChoice::READ_PROPERTY_MULTIPLE, request.freeze())
            .await?
        {
            Ok(ack) => ReadPropertyMultipleACK::decode(&ack).map_err(|_| self.mismatch())?,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let results = ack.list_of_read_access_results.iter();
        let results =
            results.flat_map(|its| its.list_of_results.iter().map(|each| (its.object_identifier, each)));
        let answered = results.clone().map(|(object, each)| (object, each.property_identifier));
        if answered.ne(asked.iter().map(|its| (its.object, its.id))) {
            return Err(self.mismatch());
        }
        let answer = |(_, each): (_, &ReadResultElement)| match (&each.property_value, each.error) {
            (Some(bytes), None) => decode(bytes),
            (_, error) => Err(Refusal::Error(error.map_or(ErrorCode::OTHER, |(_, code)| code))),
        };
        Ok(Ok(results.map(answer).collect()))
    }

    fn mismatch(&self) -> String {
        format!("{} sent an answer that does not match the request", self.link.target)
    }
}

fn decode(bytes: &[u8]) -> Answer {
    let (mut values, mut offset) = (Vec::new(), 0);
    while offset < bytes.len() {
        let (value, next) = decode_application_value(bytes, offset)
            .map_err(|_| Refusal::Error(ErrorCode::INVALID_DATA_TYPE))?;
        values.push(value);
        offset = next;
    }
    Ok(values)
}

/// Writes an object's present value. `Null` relinquishes the priority.
pub(super) async fn write(
    link: &mut Link<'_>,
    object: ObjectIdentifier,
    value: &PropertyValue,
    priority: u8,
) -> Result<(), String> {
    let (mut encoded, mut request) = (BytesMut::new(), BytesMut::new());
    encode_property_value(&mut encoded, value).map_err(|cause| cause.to_string())?;
    let parameters = WritePropertyRequest {
        object_identifier: object,
        property_identifier: PropertyIdentifier::PRESENT_VALUE,
        property_array_index: None,
        property_value: encoded.to_vec(),
        priority: Some(priority),
    };
    parameters.encode(&mut request).map_err(|cause| cause.to_string())?;
    let answer = link.request(ConfirmedServiceChoice::WRITE_PROPERTY, request.freeze()).await?;
    answer.map(drop).map_err(|refusal| format!("the device answered {refusal}"))
}
