//! One point of a BACnet source: its object, and how that object's properties become a reading.

use std::ops::RangeInclusive;

use bacnet_types::enums::{ObjectType, PropertyIdentifier};
use bacnet_types::primitives::{ObjectIdentifier, PropertyValue};
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::EntityKind;
use unstrand_model::message::Priorities;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;
use unstrand_model::units::{Dimension, Unit};
use unstrand_model::wiring::Route;

use super::link::standard_name;
use super::properties::{Answer, Property};
use super::values;
use crate::inbox::{Flaw, Reading};
use crate::point::{CommonKeys, Point};
use crate::values::unreadable;

/// Lower numbers belong to safety and to operators, and higher ones to the building system's own programs.
const OUR_PRIORITIES: RangeInclusive<u8> = 9..=14;
const PRIORITY_COUNT: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ObjectFile {
    object: String,
    /// The object's number, if `object` is only its type.
    instance: Option<u32>,
    is: Option<Vec<f64>>,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
    #[serde(default)]
    writable: bool,
    priority: Option<u8>,
}

#[derive(Clone)]
pub(super) struct Object {
    pub id: ObjectIdentifier,
    pub point: Point,
    /// Whether the site file gives the unit, which then outranks the object's own.
    has_stated_unit: bool,
    flag_values: Option<Vec<f64>>,
    /// Set if it is writable.
    pub priority: Option<u8>,
}

impl Object {
    pub fn new(signal: SignalId, written: ObjectFile, at: &KeyPath) -> Result<Self, Problem> {
        let ObjectFile { object, instance, is, scale, offset, unit, writable, priority } = written;
        let id = parse(&object, instance).ok_or_else(|| {
            at.key("object").problem(format!(
                "`{object}` is not an object; write its type and number in quotes, such as \"analog-input,1\""
            ))
        })?;
        let is_analog = matches!(id.object_type(), ObjectType::ANALOG_VALUE | ObjectType::ANALOG_OUTPUT);
        let mistakes = [
            ("priority", !writable && priority.is_some(), "is for a `writable` point"),
            (
                "writable",
                writable && priority.is_none(),
                "needs a `priority` from 9 to 14 that nothing else uses",
            ),
            (
                "priority",
                priority.is_some_and(|priority| !OUR_PRIORITIES.contains(&priority)),
                "must lie between 9 and 14, so that operators and safety programs outrank unstrand",
            ),
            ("writable", writable && !is_analog, "only an analog-value or an analog-output can be written"),
            (
                "writable",
                writable && signal.entity.kind() != EntityKind::CoolingLoop,
                "over BACnet, only a cooling loop's setpoints and heartbeat can be written",
            ),
            ("is", writable && is.is_some(), "is for a flag that is only read"),
        ];
        if let Some((key, _, why)) = mistakes.into_iter().find(|mistake| mistake.1) {
            return Err(at.key(key).problem(format!("{key}: {why}")));
        }
        let dimension = signal.signal.dimension();
        let keys = CommonKeys { scale, offset, unit: unit.or(Some(Unit::base(dimension))), writable };
        let mut point = Point::new(signal, keys, at)?;
        if writable && signal.signal != Signal::Heartbeat {
            point = point.written_by(Some(Route::PriorityArray));
        }
        let has_stated_unit = unit.is_some() || dimension == Dimension::Count || is.is_some();
        Ok(Self { id, point, has_stated_unit, flag_values: is, priority })
    }

    pub fn is_setpoint(&self) -> bool {
        self.point.route == Some(Route::PriorityArray)
    }

    /// What a poll asks for, in the order in which [`Self::read`] takes the answers. A setpoint's unit is always read, since
    /// a write must never be in the wrong one.
    pub fn properties(&self, with_unit: bool) -> impl Iterator<Item = Property> {
        let is_setpoint = self.is_setpoint();
        let wanted = [
            (PropertyIdentifier::PRESENT_VALUE, true),
            (PropertyIdentifier::STATUS_FLAGS, true),
            (PropertyIdentifier::UNITS, is_setpoint || (with_unit && !self.has_stated_unit)),
            (PropertyIdentifier::PRIORITY_ARRAY, is_setpoint),
            (PropertyIdentifier::RELINQUISH_DEFAULT, is_setpoint),
        ];
        let object = self.id;
        wanted.into_iter().filter(|each| each.1).map(move |(id, _)| Property { object, id, index: None })
    }

    /// The point with the unit that applies, given the object's `Units` property.
    pub fn with_unit(&self, units: &Answer) -> Result<Point, Flaw> {
        let (mut point, signal) = (self.point, self.point.signal.signal);
        if !self.has_stated_unit {
            let name = values::unit_name(units);
            let unit = match (&name, signal) {
                (None, Signal::Own(own)) => Some(own.definition().unit),
                _ => name.as_ref().and_then(|name| name.parse::<Unit>().ok()),
            };
            point.unit = unit.filter(|unit| unit.dimension == signal.dimension()).ok_or_else(|| {
                unreadable(format!(
                    "the object's unit is {}, but `{}` is a {}; check the `object`, or give its `unit`",
                    name.as_deref().unwrap_or("not stated"),
                    signal.name(),
                    signal.dimension().name()
                ))
            })?;
        }
        Ok(point)
    }

    pub fn read(&self, point: &Result<Point, Flaw>, value: &Answer, flags: &Answer) -> Reading {
        let raw = values::present_value(value, flags)?;
        Ok(match &self.flag_values {
            Some(flag_values) => flag_values.contains(&raw).into(),
            None => point.clone()?.value(raw),
        })
    }

    /// Who commands a setpoint. It is `None` for an object without a priority array.
    pub fn priorities(
        &self,
        point: &Point,
        array: &Answer,
        default: &Answer,
        time: Time,
    ) -> Option<Priorities> {
        let array = array.as_ref().ok().filter(|array| array.len() == PRIORITY_COUNT)?;
        let (above, [ours, below @ ..]) = array.split_at(usize::from(self.priority? - 1)) else {
            return None;
        };
        let is_filled = |slot: &PropertyValue| *slot != PropertyValue::Null;
        let value = |slot| values::number(slot).filter(|raw| raw.is_finite()).map(|raw| point.value(raw));
        Some(Priorities {
            time,
            ours: is_filled(ours).then(|| value(ours).unwrap_or(f64::NAN)),
            outranked_at: above.iter().position(is_filled).map(|index| index as u8 + 1),
            without_ours: below
                .iter()
                .chain(default.iter().flatten())
                .find(|slot| is_filled(slot))
                .and_then(value),
        })
    }
}

/// Reads `analog-input,1`, `analogInput:1` or `AI 1`.
fn parse(text: &str, instance: Option<u32>) -> Option<ObjectIdentifier> {
    let kind = text.trim().trim_end_matches(|c: char| c.is_ascii_digit());
    let number = match (&text.trim()[kind.len()..], instance) {
        ("", instance) => instance?,
        (digits, None) => digits.parse().ok()?,
        _ => return None,
    };
    let kind = match kind.trim_end_matches([',', ':', ' ', '-']).to_lowercase().replace(' ', "-").as_str() {
        "ai" => ObjectType::ANALOG_INPUT,
        "ao" => ObjectType::ANALOG_OUTPUT,
        "av" => ObjectType::ANALOG_VALUE,
        "bi" => ObjectType::BINARY_INPUT,
        "bo" => ObjectType::BINARY_OUTPUT,
        "bv" => ObjectType::BINARY_VALUE,
        name => name.parse().ok()?,
    };
    ObjectIdentifier::new_addressable(kind, number).ok()
}

/// As a site file writes it.
pub(super) fn name(id: ObjectIdentifier) -> String {
    format!("{},{}", standard_name(id.object_type()), id.instance_number())
}
