//! A reading that disagrees with others or with its limit.

use unstrand_model::entity::Entity;
use unstrand_model::report::{MeterMismatch, MismatchKind};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;
use unstrand_model::units::{Dimension, Unit};

use super::State;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mismatch {
    pub entity: Entity,
    pub kind: MismatchKind,
    /// The sensor that is frozen or out of range. Other kinds compare several signals, and ignore this.
    pub signal: Signal,
    /// When the compared readings last agreed, if they ever did.
    pub agreed: Option<Time>,
    /// Whether the feed was compared together with its redundant partners.
    pub(super) with_partners: bool,
    pub(super) measured: f64,
    pub(super) expected: f64,
}

impl Mismatch {
    pub(super) fn of_sensor(
        SignalId { entity, signal }: SignalId,
        kind: MismatchKind,
        measured: f64,
    ) -> Self {
        Self { entity, kind, signal, agreed: None, with_partners: false, measured, expected: measured }
    }

    /// What to check about a point that is far outside its range. It names the likely unit, if one explains the value.
    pub(crate) fn range_advice(state: &State, point: SignalId) -> &'static str {
        let is_temperature = point.signal.dimension() == Dimension::Temperature;
        let fits = |value: f64| is_temperature && !state.is_far_outside_range(point, value);
        match state.value(point) {
            Some(value) if fits(Unit::FAHRENHEIT.to_base(value)) => {
                "the device probably counts in °F, so map it with `unit: F`"
            }
            Some(value) if fits(Unit::FAHRENHEIT.express(value)) => {
                "the device probably counts in °C, so map it with `unit: C`"
            }
            _ => "check the point's address, unit and scale, and the equipment itself",
        }
    }

    /// What disagrees, and what to check.
    pub fn describe(&self, state: &State) -> String {
        let is_loop = matches!(self.entity, Entity::CoolingLoop(_));
        let dimension = match self.kind {
            MismatchKind::ReturnBelowSupply | MismatchKind::TooHot => Dimension::Temperature,
            MismatchKind::OverCurrentLimit => Dimension::Current,
            _ if is_loop => Dimension::Flow,
            _ => Dimension::Power,
        };
        let (measured, expected) = (dimension.show(self.measured), dimension.show(self.expected));
        let name = state.name_of(self.entity);
        let reads = if self.with_partners {
            format!("{name} and its partners read")
        } else {
            format!("{name} reads")
        };
        let sensor = self.signal.of(self.entity);
        let sensor_reads =
            || format!("{} reads {}", state.signal_name(sensor), self.signal.show(self.measured));
        match self.kind {
            MismatchKind::Frozen => {
                format!(
                    "{} without any change, while related readings have moved; check the sensor",
                    sensor_reads()
                )
            }
            MismatchKind::OutOfRange => {
                format!(
                    "{}, far outside its range in the site file; {}",
                    sensor_reads(),
                    Self::range_advice(state, sensor)
                )
            }
            MismatchKind::BelowParts => {
                format!(
                    "{reads} {measured}, but what it supplies takes {expected}; check the points' addresses and units"
                )
            }
            MismatchKind::AboveParts => {
                let remedy = match self.entity {
                    Entity::CoolingLoop(_) => "mark the loop `partial`",
                    Entity::Node(_) => "raise `overhead`",
                    Entity::Feed(_) => "declare `other_load` or an `efficiency`",
                    _ => "declare `other_load`",
                };
                format!(
                    "{reads} {measured}, but what is listed on it takes at most {expected}; check the points, or {remedy}"
                )
            }
            MismatchKind::BelowTopFeeds => {
                format!(
                    "site.it_power reads {measured}, but the top feeds supply {expected}, so that counts against the contract; check the points' addresses and units"
                )
            }
            MismatchKind::AboveTopFeeds => {
                format!(
                    "site.it_power reads {measured}, but the top feeds supply only {expected}; check the points, or list the feeds that supply the rest"
                )
            }
            MismatchKind::OverLimit => {
                format!(
                    "{reads} {measured}, over its limit of {expected}: an overload, or a wrong address, unit or limit"
                )
            }
            MismatchKind::OverLimitOnFailover => {
                format!(
                    "{name} could carry {measured} on its worst phase with a partner lost, over its limit of {expected}; check the points, meter what it supplies, or shed load"
                )
            }
            MismatchKind::TooHot => {
                let stream = if is_loop { "returns" } else { "takes in air" };
                format!(
                    "{name} {stream} at {measured}, over its limit of {expected}; check its cooling and its sensor"
                )
            }
            MismatchKind::NextToNothing => {
                format!(
                    "{reads} {measured}, next to nothing for a limit of {expected}; check the point's unit and scale"
                )
            }
            MismatchKind::OverCurrentLimit => {
                format!(
                    "{reads} {measured} on one phase, over the limit of {expected} that its meter states: an overload, or a wrong limit in the meter"
                )
            }
            MismatchKind::VoltsAndAmps => {
                format!(
                    "{reads} {measured}, but its volts times its amps are {:.0} VA; the device may use other scales than its profile, so map its points with their own `scale`",
                    self.expected
                )
            }
            MismatchKind::NoVoltage => {
                format!("{reads} {measured} at no voltage; check the meter's voltage inputs and its points")
            }
            MismatchKind::ReturnBelowSupply => {
                format!(
                    "{name} returns at {measured}, colder than its supply of {expected}; the two points may be swapped"
                )
            }
        }
    }
}

impl Mismatch {
    pub fn reported(&self, state: &State) -> MeterMismatch {
        let (entity, message) = (state.name_of(self.entity).into(), self.describe(state));
        MeterMismatch { entity, kind: self.kind, message, since: None, until: None, seconds: None }
    }
}
