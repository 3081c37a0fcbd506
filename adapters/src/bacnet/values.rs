//! What an object's properties mean: its number, its status and its unit.

use bacnet_types::enums::EngineeringUnits;
use bacnet_types::primitives::PropertyValue;
use unstrand_model::message::Fault;

use super::link::standard_name;
use super::properties::Answer;
use crate::inbox::Reading;
use crate::values::unreadable;

/// The status flags that make a value unusable. The fourth, in-alarm, says only that the value is out of bounds.
const BAD_FLAGS: [(u8, &str); 3] =
    [(0x40, "faulty"), (0x20, "overridden at the device"), (0x10, "out of service")];

const UNITS: [(EngineeringUnits, &str); 28] = [
    (EngineeringUnits::WATTS, "W"),
    (EngineeringUnits::KILOWATTS, "kW"),
    (EngineeringUnits::MEGAWATTS, "MW"),
    (EngineeringUnits::WATT_HOURS, "Wh"),
    (EngineeringUnits::KILOWATT_HOURS, "kWh"),
    (EngineeringUnits::MILLIAMPERES, "mA"),
    (EngineeringUnits::AMPERES, "A"),
    (EngineeringUnits::VOLTS, "V"),
    (EngineeringUnits::KILOVOLTS, "kV"),
    (EngineeringUnits::DEGREES_CELSIUS, "C"),
    (EngineeringUnits::DEGREES_FAHRENHEIT, "F"),
    (EngineeringUnits::DEGREES_KELVIN, "K"),
    (EngineeringUnits::PERCENT, "%"),
    (EngineeringUnits::PERCENT_RELATIVE_HUMIDITY, "%RH"),
    (EngineeringUnits::PASCALS, "Pa"),
    (EngineeringUnits::HECTOPASCALS, "mbar"),
    (EngineeringUnits::KILOPASCALS, "kPa"),
    (EngineeringUnits::MILLIBARS, "mbar"),
    (EngineeringUnits::BARS, "bar"),
    (EngineeringUnits::POUNDS_FORCE_PER_SQUARE_INCH, "psi"),
    (EngineeringUnits::LITERS_PER_SECOND, "L/s"),
    (EngineeringUnits::LITERS_PER_MINUTE, "L/min"),
    (EngineeringUnits::LITERS_PER_HOUR, "L/h"),
    (EngineeringUnits::US_GALLONS_PER_MINUTE, "gpm"),
    (EngineeringUnits::CUBIC_FEET_PER_MINUTE, "cfm"),
    (EngineeringUnits::CUBIC_METERS_PER_SECOND, "m3/s"),
    (EngineeringUnits::CUBIC_METERS_PER_HOUR, "m3/h"),
    (EngineeringUnits::SECONDS, "s"),
];

pub(super) fn number(value: &PropertyValue) -> Option<f64> {
    match *value {
        // By way of its shortest decimal form, so that 23.3 does not become 23.299999237060547.
        PropertyValue::Real(real) => real.to_string().parse().ok(),
        PropertyValue::Double(double) => Some(double),
        PropertyValue::Unsigned(whole) => Some(whole as f64),
        PropertyValue::Signed(whole) => Some(whole.into()),
        PropertyValue::Enumerated(state) => Some(state.into()),
        PropertyValue::Boolean(flag) => Some(flag.into()),
        _ => None,
    }
}

/// The present value in the object's own unit. A faulty sensor still gives a plausible number, so the flags decide.
pub(super) fn present_value(value: &Answer, flags: &Answer) -> Reading {
    let value = value
        .as_ref()
        .map_err(|refusal| (Fault::Refused, format!("the device answered {refusal}; check the `object`")))?;
    let Ok([PropertyValue::BitString { data, .. }]) = flags.as_deref() else {
        return Err((Fault::Distrusted, "the object gives no status flags; check the `object`".into()));
    };
    let bits = data.first().copied().unwrap_or_default();
    if let Some((_, status)) = BAD_FLAGS.iter().find(|&&(flag, _)| bits & flag != 0) {
        return Err((Fault::Distrusted, format!("the object is {status}")));
    }
    match value.first().and_then(number) {
        Some(number) if number.is_finite() => Ok(number),
        Some(_) => Err((Fault::NotAvailable, "the object holds no finite number".into())),
        None => Err(unreadable("the object's present value is not a number".into())),
    }
}

/// The unit as a site file spells it, or else by the standard's name. An object may have none.
pub(super) fn unit_name(units: &Answer) -> Option<String> {
    let Ok(&[PropertyValue::Enumerated(code)]) = units.as_deref() else { return None };
    let units =
        Some(EngineeringUnits::from_raw(code)).filter(|&units| units != EngineeringUnits::NO_UNITS)?;
    Some(
        UNITS
            .iter()
            .find(|known| known.0 == units)
            .map_or_else(|| standard_name(units), |known| known.1.into()),
    )
}
