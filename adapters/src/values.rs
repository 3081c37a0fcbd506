//! Numbers and timestamps as live sources send them, in JSON or as plain text.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::Value;
use unstrand_model::message::Fault;
use unstrand_model::time::{Span, Time};

use crate::clock::Clock;
use crate::inbox::Flaw;

/// Clocks that differ by no more than this are taken to agree.
const CLOCK_SKEW: Span = Span::seconds(5);

/// The age of a reading with this timestamp.
pub(crate) fn age(stamp: &Value, clock: &Clock) -> Result<Span, Flaw> {
    age_at(timestamp(stamp)?, clock)
}

/// The age of a reading whose timestamp may be a local time in `zone`. In the hour that a clock change repeats,
/// that is the later of its two instants which has already passed.
pub(crate) fn age_in_zone(stamp: &Value, zone: Option<&TimeZone>, clock: &Clock) -> Result<Span, Flaw> {
    let local =
        stamp.as_str().filter(|_| timestamp(stamp).is_err()).and_then(|text| text.parse::<DateTime>().ok());
    let Some(local) = local else { return age(stamp, clock) };
    let zone =
        zone.ok_or_else(|| unreadable("the timestamp has no offset; give the source its `zone`".into()))?;
    let instants = zone.to_ambiguous_timestamp(local);
    let age_of = |instant: Result<jiff::Timestamp, jiff::Error>| {
        age_at(instant.map_err(|cause| unreadable(cause.to_string()))?.into(), clock)
    };
    age_of(instants.later()).or_else(|_| age_of(instants.earlier()))
}

fn age_at(time: Time, clock: &Clock) -> Result<Span, Flaw> {
    match clock.date() - time {
        age if age.0 < -CLOCK_SKEW.0 => Err((Fault::FromFuture, Fault::FromFuture.to_string())),
        age => Ok(age.max(Span::ZERO)),
    }
}

pub(crate) fn unreadable(note: String) -> Flaw {
    (Fault::Unreadable, note)
}

pub(crate) fn json_number(value: &Value, is_flag: bool) -> Result<f64, Flaw> {
    match value {
        Value::Null => Err((Fault::NotAvailable, "the value is null".into())),
        Value::Number(number) if let Some(number) = number.as_f64() => Ok(number),
        Value::String(text) => text_number(text, is_flag),
        other => text_number(&other.to_string(), is_flag),
    }
}

pub(crate) fn text_number(text: &str, is_flag: bool) -> Result<f64, Flaw> {
    let text = text.trim().trim_matches('"');
    let flag = || {
        ["false", "true"]
            .iter()
            .position(|flag| is_flag && text.eq_ignore_ascii_case(flag))
            .map(|flag| flag as f64)
    };
    text.parse().ok().filter(|number: &f64| number.is_finite()).or_else(flag).ok_or_else(|| {
        let advice = if text.starts_with(['{', '[']) { "; point `json` at the number" } else { "" };
        unreadable(format!("`{}` is not a number{advice}", text.chars().take(40).collect::<String>()))
    })
}

/// Parses RFC 3339, or a Unix time. Between 2001 and 2286, the magnitude of a Unix time determines its unit.
fn timestamp(value: &Value) -> Result<Time, Flaw> {
    if let Some(timestamp) = value.as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok()) {
        return Ok(timestamp.into());
    }
    let count = json_number(value, false).ok();
    let millis = [1e3, 1.0, 1e-3, 1e-6]
        .into_iter()
        .filter_map(|unit| Some(count? * unit))
        .find(|millis| (1e12..1e13).contains(millis));
    let not_a_time =
        || unreadable("the timestamp is neither RFC 3339 with an offset nor a count since 1970".into());
    millis.map(|millis| Time(millis as i64)).ok_or_else(not_a_time)
}
