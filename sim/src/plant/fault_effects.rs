//! What faults do to the hall and to its readings.

use std::collections::BTreeMap;

use unstrand_model::entity::Entity;
use unstrand_model::message::Sample;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Span;
use unstrand_model::units::Dimension;

use super::Hall;
use super::hall::FaultEffects;
use super::rng::Rng;
use crate::faults::{Episode, Fault, SILENT_AFTER};

/// How fast the dew point rises, in kelvin per minute.
const DEW_POINT_RATE: f64 = 1.0;
/// The time, in seconds, that a drifting sensor takes to reach its full error.
const FULL_DRIFT_AFTER: f64 = 120.0;

const BURST: Span = Span::seconds(3);

pub(super) fn apply_faults(hall: &mut Hall, episodes: &[Episode], elapsed: Span) {
    (hall.fault_effects, hall.power_tree.lost) = (FaultEffects::default(), None);
    hall.loops
        .iter_mut()
        .for_each(|each| (each.pump_capacity, each.has_lost_chiller, each.offset) = (1.0, false, 0.0));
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
            Fault::HeatWave(by) => hall.fault_effects.wet_bulb_rise = by,
            Fault::DewPointRises(by) => {
                hall.fault_effects.dew_point_rise =
                    by.min(DEW_POINT_RATE * (elapsed - episode.from).as_seconds() / 60.0);
            }
            Fault::FullPowerStep => hall.fault_effects.is_stress_testing = true,
            Fault::Bursts(period) => {
                hall.fault_effects.is_stress_testing |= (elapsed - episode.from).0 % period.0 < BURST.0
            }
            Fault::SupplyOffset(id, by) => hall.loops[id.index()].offset = by,
            Fault::UnlistedLoad(rack, share) => {
                hall.fault_effects.unlisted_load =
                    Some((rack, share * hall.site[hall.site[rack].feeds[0]].limit.0));
            }
            Fault::Reboot(node) => {
                hall.fault_effects.booting = Some(node);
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
    pub fn corrupt(&mut self, samples: &mut Vec<Sample>, episodes: &[Episode], elapsed: Span, rng: &mut Rng) {
        for episode in episodes.iter().filter(|episode| episode.is_on(elapsed)) {
            let grown = ((elapsed - episode.from).as_seconds() / FULL_DRIFT_AFTER).min(1.0);
            let off_by = |sample: &mut Sample, share: f64| {
                let is_temperature = sample.signal.signal.dimension() == Dimension::Temperature;
                sample.value =
                    sample.value.map(|value| value + share * if is_temperature { 10.0 } else { value });
            };
            let is_silent = elapsed - episode.from >= SILENT_AFTER;
            samples.retain_mut(|sample| {
                match episode.fault {
                    Fault::Silent(id) => return sample.signal != id,
                    Fault::AlarmFallsSilent(rack) if is_silent => {
                        return sample.signal != Signal::Alarm.of(rack);
                    }
                    Fault::GridLimitFallsSilent(_) if is_silent => {
                        return sample.signal.signal != Signal::PowerLimit;
                    }
                    Fault::WrongUnit(id) if sample.signal == Signal::SupplySetpoint.of(id) => {
                        sample.value = sample.value.map(|celsius| celsius * 1.8 + 32.0)
                    }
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
