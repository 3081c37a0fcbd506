//! Combines the several points that may map to one signal into a single value.

use std::collections::HashMap;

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
    let pairs = if signal == Signal::DewPoint { sensor_pairs(members) } else { Vec::new() };
    let members: Vec<_> = match signal {
        Signal::DewPoint => pairs.iter().flatten().copied().collect(),
        _ => members.iter().collect(),
    };
    let good: Vec<_> =
        members.iter().filter_map(|&member| Some((member, *member.reading.as_ref().ok()?))).collect();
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
        (Signal::DewPoint, None) => based_on(&good, highest_dew_point(&pairs)?),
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

/// Pairs each hygrometer with the thermometers that measure the same air: those of the same object and area, or else those
/// of the same area. A sensor on a rack is never paired with one elsewhere.
fn sensor_pairs<'a>(members: &'a [Member<'a>]) -> Vec<[&'a Member<'a>; 2]> {
    let mut thermometers: HashMap<_, Vec<_>> = HashMap::new();
    let place = |member: &'a Member| (member.metadata.associate(), member.metadata.areas());
    for member in members.iter().filter(|member| member.signal == Signal::AirTemp) {
        thermometers.entry(place(member)).or_default().push(member);
    }
    let mut pairs = Vec::new();
    for hygrometer in members.iter().filter(|member| member.signal == Signal::Humidity) {
        let near = thermometers.get(&place(hygrometer)).map_or(&[][..], Vec::as_slice);
        let is_own = |thermometer: &Member| thermometer.metadata.id() == hygrometer.metadata.id();
        // Without an area, only a lone thermometer is sure to be in the same room.
        let takes_all = !near.iter().any(|each| is_own(each))
            && (near.len() == 1 || !hygrometer.metadata.areas().is_empty());
        pairs.extend(
            near.iter()
                .filter(|each| takes_all || is_own(each))
                .map(|&thermometer| [thermometer, hygrometer]),
        );
    }
    pairs
}

fn highest_dew_point(pairs: &[[&Member; 2]]) -> Option<f64> {
    let value = |member: &Member| member.reading.as_ref().ok().copied();
    pairs
        .iter()
        .filter_map(|[temp, humidity]| Some(dew_point(value(temp)?, value(humidity)?)))
        .reduce(f64::max)
}
