//! The last known power limit, dew point, alarms and leaks. They stay in force while their sources are silent.

use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, EntityKind, LoopId};
use unstrand_model::journal::Remembered;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;
use unstrand_model::units::{self, Celsius};

use super::State;

/// A flag that reads 0 restricts nothing, and has no entry.
pub(super) type RememberedValues = BTreeMap<SignalId, Remembered>;

/// Updates `values` with a good reading.
#[inline]
pub(super) fn note(values: &mut RememberedValues, point: SignalId, value: f64, time: Time) {
    use Signal::{AirTemp, Alarm, DewPoint, Humidity, Leak, PowerLimit};
    match point.signal {
        Alarm | Leak if value == 0.0 => _ = values.remove(&point),
        Alarm | Leak | PowerLimit | DewPoint | AirTemp | Humidity => {
            values.insert(point, Remembered { value: Some(value), time });
        }
        _ => {}
    }
}

impl State {
    pub(crate) fn remembered(&self) -> &RememberedValues {
        &self.remembered
    }

    /// Takes over stored values, except where this state has a later reading or the point has no source any more.
    pub(crate) fn recall(&mut self, stored: &[(SignalId, Remembered)]) {
        for &(point, remembered) in stored {
            let is_known_later = self.reading(point).value().is_some()
                || self.remembered.get(&point).is_some_and(|own| own.time > remembered.time);
            if self.may_have(point) && !is_known_later {
                self.table.get_mut(point).into_iter().for_each(|series| series.is_mapped = true);
                self.remembered.insert(point, remembered);
            }
        }
    }

    pub(crate) fn last_known(&self, point: SignalId) -> Option<f64> {
        self.remembered.get(&point)?.value
    }

    /// The points whose remembered value is in force because they have no good reading now.
    pub(crate) fn remembered_in_force(&self) -> impl Iterator<Item = SignalId> {
        let uncleared = self.remembered.iter().filter(|(_, remembered)| remembered.value.is_some());
        uncleared.map(|(&point, _)| point).filter(|&point| self.value(point).is_none())
    }

    /// Whether an operator has cleared the point's value, and it has not reported since.
    pub(super) fn is_cleared(&self, point: SignalId) -> bool {
        self.remembered.get(&point).is_some_and(|remembered| remembered.value.is_none())
    }

    /// A leak counts as an alarm too.
    pub fn has_alarm(&self, entity: impl Into<Entity>) -> bool {
        let entity = entity.into();
        self.last_known(Signal::Alarm.of(entity)).is_some() || self.has_leak(entity)
    }

    pub(crate) fn has_leak(&self, entity: Entity) -> bool {
        self.leaks().any(|leaking| leaking == entity)
    }

    /// The loop itself, or one of its racks, if that has a leak.
    pub(crate) fn leak_on(&self, id: LoopId) -> Option<Entity> {
        self.leaks().find(|&entity| match entity {
            Entity::Rack(rack) => self.site[rack].cooling_loop == Some(id),
            _ => entity == id.into(),
        })
    }

    /// The loops and racks that leak. A node's leak counts as its rack's.
    fn leaks(&self) -> impl Iterator<Item = Entity> {
        let leaks = self
            .remembered
            .iter()
            .filter(|(point, last)| point.signal == Signal::Leak && last.value.is_some());
        leaks.map(|(point, _)| match point.entity {
            Entity::Node(node) => self.site[node].rack.into(),
            other => other,
        })
    }

    /// The lowest supply temperature at which nothing condenses, by the last known dew point, rounded up
    /// to a tenth of a degree.
    pub fn dew_floor(&self) -> Option<Celsius> {
        let last = |signal: Signal| self.last_known(signal.of(Entity::Site));
        let dew_point =
            self.value(Signal::DewPoint.of(Entity::Site)).or_else(|| match self.has_dew_point_sensor {
                true => last(Signal::DewPoint),
                false => Some(units::dew_point(last(Signal::AirTemp)?, last(Signal::Humidity)?)),
            });
        // The nudge keeps 20.3, which is not exact in binary, from becoming 20.4.
        Some(Celsius(((dew_point? + self.site.dew_point_margin.0) * 10.0 - 1e-6).ceil() / 10.0))
    }

    /// The latest good reading of each measured point of the site, its feeds, loops and racks.
    pub fn last_good_readings(&self) -> Vec<(SignalId, f64, Time)> {
        let kinds = EntityKind::ALL.into_iter().filter(|&kind| kind < EntityKind::Node);
        let points = kinds.flat_map(|kind| {
            let measured = self.site.signals.of(kind).iter().filter(|signal| !signal.is_derived());
            measured.flat_map(move |signal| self.site.entities(kind).map(|entity| signal.of(entity)))
        });
        let last_good = |point| self.table.get(point)?.last_good().map(|(value, time)| (point, value, time));
        points.filter_map(last_good).collect()
    }

    /// Shows a point that has not reported since the start as stale, with its last good reading.
    pub fn restore_reading(&mut self, point: SignalId, value: f64, time: Time) {
        let time = time.min(self.now);
        self.table.get_mut(point).into_iter().for_each(|series| series.restore(value, time));
    }
}
