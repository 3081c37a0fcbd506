//! Turns one message into samples.

use std::cell::LazyCell;

use serde_json::Value;
use unstrand_controller::input::{Fault, Sample};
use unstrand_controller::site::Site;
use unstrand_controller::time::{Span, Time};

use super::TopicPoint;
use crate::Clock;
use crate::inbox::{Flaw, noted};

pub(crate) const LARGEST_PAYLOAD: usize = 1024 * 1024;
/// Clocks that differ by no more than this are taken to agree.
const CLOCK_SKEW: Span = Span::seconds(5);

pub(super) struct Message<'a> {
    pub payload: &'a [u8],
    pub is_retained: bool,
}

impl Message<'_> {
    pub fn samples(
        &self,
        points: &[TopicPoint],
        fresh_for: Span,
        site: &Site,
        clock: &Clock,
    ) -> Vec<(Sample, Option<String>)> {
        let now = clock.now();
        let document = LazyCell::new(|| serde_json::from_slice::<Value>(self.payload));
        let find = |pointer: &str| match &*document {
            Ok(document) => pointed_at(document, pointer)
                .ok_or_else(|| unreadable(format!("the message has nothing at {pointer}"))),
            Err(cause) => Err(unreadable(format!("the message is not JSON: {cause}"))),
        };
        let read = |TopicPoint { point, json, time, .. }: &TopicPoint| -> Result<(f64, Span), Flaw> {
            if self.payload.len() > LARGEST_PAYLOAD {
                return Err(unreadable(format!(
                    "a message of {} bytes is past the limit of 1 MiB; publish smaller ones",
                    self.payload.len()
                )));
            }
            let value = point.value(match json {
                Some(pointer) => json_number(find(pointer)?, point.is_flag())?,
                None => text_number(&String::from_utf8_lossy(self.payload), point.is_flag())?,
            });
            if !site.plausible(point.signal).contains(&value) {
                let unit = point.signal.signal.dimension().symbol();
                return Err((
                    Fault::Absurd,
                    format!("{value:?} {unit} is impossible; check the point's unit and scale"),
                ));
            }
            match time {
                Some(pointer) => Ok((value, age(find(pointer)?, clock)?)),
                None if self.is_retained => Err((
                    Fault::UnknownAge,
                    "a retained value of unknown age; point `time` at its timestamp".into(),
                )),
                None => Ok((value, Span::ZERO)),
            }
        };
        points.iter().map(|each| noted(each.point.signal, read(each), now, fresh_for)).collect()
    }
}

/// `Value::pointer` copies each key twice to undo its escapes, which costs more than parsing the message.
fn pointed_at<'a>(document: &'a Value, pointer: &str) -> Option<&'a Value> {
    let quickly = pointer.strip_prefix('/').filter(|keys| !keys.contains('~')).and_then(|keys| {
        keys.split('/').try_fold(document, |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            _ => value.get(key),
        })
    });
    quickly.or_else(|| document.pointer(pointer))
}

/// Of a reading with this timestamp.
pub(crate) fn age(stamp: &Value, clock: &Clock) -> Result<Span, Flaw> {
    match clock.date() - timestamp(stamp)? {
        age if age.0 < -CLOCK_SKEW.0 => Err((Fault::FromFuture, Fault::FromFuture.to_string())),
        age => Ok(age.max(Span::ZERO)),
    }
}

fn unreadable(note: String) -> Flaw {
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

fn text_number(text: &str, is_flag: bool) -> Result<f64, Flaw> {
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

/// RFC 3339, or a count since 1970. From 2001 to 2286, a count's size tells its unit.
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
