//! What faults do to the hall and to its readings.

use std::collections::BTreeMap;

use unstrand_model::entity::Entity;
use unstrand_model::message::Sample;
use unstrand_model::signal::SignalId;
use unstrand_model::time::Span;
use unstrand_model::units::Dimension;

use super::Hall;
use super::hall::Upsets;
use super::rng::Rng;
use crate::faults::{Episode, Fault};

/// In kelvin a minute.
const DEW_POINT_RATE: f64 = 1.0;
/// In seconds.
const FULL_DRIFT_AFTER: f64 = 120.0;

pub(super) fn upset(hall: &mut Hall, episodes: &[Episode], elapsed: Span) {
    (hall.upsets, hall.power_tree.lost) = (Upsets::default(), None);
    hall.loops.iter_mut().for_each(|each| (each.pump_capacity, each.has_lost_chiller) = (1.0, false));
    for episode in episodes.iter().filter(|episode| episode.is_on(elapsed)) {
        match episode.fault {
            Fault::FeedLost(feed) => hall.power_tree.lost = Some(feed),
            Fault::PumpLost(id, left) => hall.loops[id.index()].pump_capacity = left,
            Fault::ChillerLost => {
                hall.loops
                    .iter_mut()
                    .zip(&hall.site.cooling_loops)
                    .for_each(|(each, spec)| each.has_lost_chiller = spec.parent.is_none());
            }
            Fault::HeatWave(by) => hall.upsets.wet_bulb_rise = by,
            Fault::DewPointRises(by) => {
                hall.upsets.dew_point_rise =
                    by.min(DEW_POINT_RATE * (elapsed - episode.from).as_seconds() / 60.0);
            }
            Fault::Leap => hall.upsets.is_leaping = true,
            Fault::Reboot(node) => {
                hall.upsets.booting = Some(node);
                for gpu in &hall.site[node].gpus {
                    hall.gpus[gpu.index()].cap = hall.gpus[gpu.index()].max_cap;
                }
            }
            _ => {}
        }
    }
}

/// Sensors that are stuck, each with its value.
#[derive(Default)]
pub(super) struct BadSensors(BTreeMap<SignalId, f64>);

impl BadSensors {
    pub fn spoil(&mut self, samples: &mut Vec<Sample>, episodes: &[Episode], elapsed: Span, rng: &mut Rng) {
        for episode in episodes.iter().filter(|episode| episode.is_on(elapsed)) {
            let grown = ((elapsed - episode.from).as_seconds() / FULL_DRIFT_AFTER).min(1.0);
            let off_by = |sample: &mut Sample, share: f64| {
                let is_temperature = sample.signal.signal.dimension() == Dimension::Temperature;
                sample.value =
                    sample.value.map(|value| value + share * if is_temperature { 10.0 } else { value });
            };
            samples.retain_mut(|sample| {
                match episode.fault {
                    Fault::Silent(id) => return sample.signal != id,
                    Fault::Stuck(id) if sample.signal == id => {
                        sample.value = sample.value.map(|value| *self.0.entry(id).or_insert(value))
                    }
                    Fault::Drifts(id, by) if sample.signal == id => off_by(sample, by * grown),
                    Fault::Noisy(id, by) if sample.signal == id => off_by(sample, rng.noise(by)),
                    Fault::ClockJump(by) if !matches!(sample.signal.entity, Entity::Gpu(_)) => {
                        sample.time = sample.time + by
                    }
                    _ => {}
                }
                true
            });
        }
    }
}
