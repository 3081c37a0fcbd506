//! Combines the several points that may map to one signal into a single value.

use std::collections::BTreeMap;

use unstrand_model::message::Fault;
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;
use unstrand_model::units::{Dimension, dew_point};

use super::Metadata;
use crate::inbox::{Flaw, Reading};

pub(super) struct Member<'a> {
    /// The suffix of the point's topic.
    pub tag: &'a str,
    pub metadata: &'a Metadata,
    pub signal: Signal,
    pub time: Time,
    pub reading: Reading,
}

/// A value, with the times of the oldest and the newest reading that it is based on.
pub(super) type Merged = Result<(f64, Time, Time), Flaw>;

pub(super) fn merge(signal: Signal, members: &[Member]) -> Option<Merged> {
    let has = |wanted| members.iter().any(|member| member.signal == wanted);
    if signal == Signal::DewPoint && !(has(Signal::AirTemp) && has(Signal::Humidity)) {
        return None;
    }
    let good: Vec<_> =
        members.iter().filter_map(|member| Some((member, *member.reading.as_ref().ok()?))).collect();
    let fault = members.iter().find_map(|member| member.reading.clone().err());
    let set: Vec<_> = good.iter().copied().filter(|&(_, flag)| signal.is_alarm() && flag != 0.0).collect();
    let based_on = |used: &[(&Member, f64)], value| {
        let times = || used.iter().map(|(member, _)| member.time);
        Some(Ok((value, times().min()?, times().max()?)))
    };
    match (signal, fault) {
        _ if !set.is_empty() => based_on(&set, 1.0),
        // The unreadable point may be the one in alarm, or the one with the highest dew point.
        (Signal::Alarm | Signal::Leak | Signal::DewPoint, Some(fault)) => Some(Err(fault)),
        (Signal::DewPoint, None) => based_on(&good, highest_dew_point(&good)?),
        (_, Some(fault)) if good.is_empty() => Some(Err(fault)),
        _ => {
            let (low, high) = (
                good.iter().min_by(|a, b| a.1.total_cmp(&b.1))?,
                good.iter().max_by(|a, b| a.1.total_cmp(&b.1))?,
            );
            if high.1 - low.1 <= tolerance(signal, high.1) {
                return based_on(&good, high.1);
            }
            let [low, high] = [low, high]
                .map(|(member, value)| format!("{} at {}", signal.dimension().show(*value), member.tag));
            Some(Err((
                Fault::Contradicted,
                format!("two points disagree: {low}, and {high}; list the wrong one under `ignore`"),
            )))
        }
    }
}

fn tolerance(signal: Signal, value: f64) -> f64 {
    match signal.dimension() {
        _ if signal == Signal::SupplySetpoint => 0.05,
        Dimension::Temperature => 1.0,
        _ => 0.05 * value.abs(),
    }
}

/// Metadata does not pair thermometers with hygrometers, so each area uses its highest temperature and its
/// highest humidity. An area without a thermometer uses the highest temperature of all. Both choices err
/// high.
fn highest_dew_point(sensors: &[(&Member, f64)]) -> Option<f64> {
    let mut areas: BTreeMap<_, [Option<f64>; 2]> = BTreeMap::new();
    for &(member, value) in sensors {
        let area = areas.entry((member.metadata.id(), member.metadata.areas())).or_default();
        let highest = &mut area[usize::from(member.signal == Signal::Humidity)];
        *highest = Some(highest.map_or(value, |highest| highest.max(value)));
    }
    let hottest = areas.values().filter_map(|[temp, _]| *temp).reduce(f64::max);
    areas
        .into_values()
        .filter_map(|[temp, humidity]| Some(dew_point(temp.or(hottest)?, humidity?)))
        .reduce(f64::max)
}
