//! Turns one message into samples.

use std::cell::LazyCell;

use serde_json::Value;
use unstrand_model::message::{Fault, Sample};
use unstrand_model::site::Site;
use unstrand_model::time::Span;

use super::TopicPoint;
use crate::clock::Clock;
use crate::inbox::{Flaw, sample_with_note};
use crate::values::{age_in_zone, json_number, text_number, unreadable};

pub(crate) const MAX_PAYLOAD_BYTES: usize = 1024 * 1024;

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
        let read = |TopicPoint { point, json, time, zone, .. }: &TopicPoint| -> Result<(f64, Span), Flaw> {
            if self.payload.len() > MAX_PAYLOAD_BYTES {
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
                Some(pointer) => Ok((value, age_in_zone(find(pointer)?, zone.as_ref(), clock)?)),
                None if self.is_retained => Err((
                    Fault::UnknownAge,
                    "a retained value of unknown age; point `time` at its timestamp".into(),
                )),
                None => Ok((value, Span::ZERO)),
            }
        };
        points.iter().map(|each| sample_with_note(each.point.signal, read(each), now, fresh_for)).collect()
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
