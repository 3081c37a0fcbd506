//! Lists one device's objects, with their names, units and values.

use bacnet_types::enums::{ObjectType, PropertyIdentifier};
use bacnet_types::primitives::{ObjectIdentifier, PropertyValue};
use unstrand_model::problem::KeyPath;

use super::link::Link;
use super::properties::{Answer, Property, Reader};
use super::{object, target, values};
use crate::latest_queue::Fence;

/// The limit on one device's objects.
const MAX_OBJECTS: u64 = 100_000;
/// The types of object that hold a number which a point can read.
const READABLE: [ObjectType; 13] = [
    ObjectType::ANALOG_INPUT,
    ObjectType::ANALOG_OUTPUT,
    ObjectType::ANALOG_VALUE,
    ObjectType::BINARY_INPUT,
    ObjectType::BINARY_OUTPUT,
    ObjectType::BINARY_VALUE,
    ObjectType::MULTI_STATE_INPUT,
    ObjectType::MULTI_STATE_OUTPUT,
    ObjectType::MULTI_STATE_VALUE,
    ObjectType::ACCUMULATOR,
    ObjectType::INTEGER_VALUE,
    ObjectType::POSITIVE_INTEGER_VALUE,
    ObjectType::LARGE_ANALOG_VALUE,
];

pub struct Survey {
    pub name: Option<String>,
    pub objects: Vec<FoundObject>,
}

pub struct FoundObject {
    /// As a site file writes it.
    pub object: String,
    pub name: Option<String>,
    pub unit: Option<String>,
    /// The present value, or why it is not usable.
    pub value: Result<f64, String>,
    pub is_commandable: bool,
}

pub async fn survey(address: &str, network: Option<u16>, mac: Option<&str>) -> Result<Survey, String> {
    use PropertyIdentifier as Id;
    let target = target(address, network, mac, &KeyPath::default()).map_err(|problem| problem.message)?;
    let mut reader = Reader::new(Link::new(&target, Fence::default()));
    // Most devices answer for themselves under the wildcard number, and name their real one in the answer.
    let any_device = ObjectIdentifier::new(ObjectType::DEVICE, ObjectIdentifier::WILDCARD_INSTANCE)
        .map_err(|cause| cause.to_string())?;
    let identity =
        reader.read(&[Property { object: any_device, id: Id::OBJECT_IDENTIFIER, index: None }]).await?;
    let device = match identity[0].as_deref() {
        Ok(&[PropertyValue::ObjectIdentifier(device)]) => device,
        _ => Link::new(&target, Fence::default()).who_is().await.map_err(|_| {
            format!("{target} answers, but does not say which device it is; list its `points` by hand")
        })?,
    };
    let of_device = |id, index| Property { object: device, id, index };
    let head = reader.read(&[of_device(Id::OBJECT_NAME, None), of_device(Id::OBJECT_LIST, Some(0))]).await?;
    let count = match head[1].as_deref() {
        Ok(&[PropertyValue::Unsigned(count @ ..=MAX_OBJECTS)]) => count as u32,
        Ok(_) => return Err(format!("{target} has more than the limit of {MAX_OBJECTS} objects")),
        Err(refusal) => return Err(format!("{target} does not list its objects: {refusal}")),
    };
    // The list is read by index, since a long one fits no single answer.
    let list = reader
        .read(&Vec::from_iter((1..=count).map(|index| of_device(Id::OBJECT_LIST, Some(index)))))
        .await?;
    let readable = |entry: &Answer| match entry.as_deref() {
        Ok(&[PropertyValue::ObjectIdentifier(id)]) if READABLE.contains(&id.object_type()) => Some(id),
        _ => None,
    };
    let ids: Vec<_> = list.iter().filter_map(readable).collect();
    let wanted = [Id::OBJECT_NAME, Id::PRESENT_VALUE, Id::STATUS_FLAGS, Id::UNITS, Id::RELINQUISH_DEFAULT];
    let asked = ids.iter().flat_map(|&object| wanted.map(|id| Property { object, id, index: None }));
    let answers = reader.read(&Vec::from_iter(asked)).await?;
    let found = |(&id, [name, value, flags, units, default]): (_, &[Answer; 5])| FoundObject {
        object: object::name(id),
        name: text(name),
        unit: values::unit_name(units),
        value: values::present_value(value, flags).map_err(|(_, why)| why),
        is_commandable: default.is_ok(),
    };
    Ok(Survey { name: text(&head[0]), objects: ids.iter().zip(answers.as_chunks().0).map(found).collect() })
}

fn text(answer: &Answer) -> Option<String> {
    if let Ok([PropertyValue::CharacterString(text)]) = answer.as_deref() { Some(text.clone()) } else { None }
}
