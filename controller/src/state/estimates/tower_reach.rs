//! How cold a cooling tower can make its water. With its fans at full speed its duty is nearly the same in any weather.

use super::cooling_terms::{Conditions, tower_duty};
use super::regression::Regression;

/// A supply this far above a setpoint that has stood still, twice in a row, shows that the fans are at full speed.
const SETPOINT_TOLERANCE: f64 = 0.3;
/// The highest duty that is assumed at first. It errs high, so that colder water is tried.
const FIRST_DUTY: f64 = -2.6;
const DUTY_ERROR: f64 = 0.05;

#[derive(Clone, Debug)]
pub(super) struct TowerReach {
    highest_duty: Regression,
    setpoint: Option<f64>,
    /// The kelvin by which the setpoint has lately moved.
    unsettled: f64,
    was_above: bool,
}

impl Default for TowerReach {
    fn default() -> Self {
        Self { highest_duty: Regression::new(3, 0), setpoint: None, unsettled: 0.0, was_above: false }
    }
}

impl TowerReach {
    /// Learns from an interval, and returns the coldest supply that the tower could have reached in it.
    pub fn follow(&mut self, now: &Conditions, supply: f64, setpoint: f64) -> f64 {
        let moved = self.setpoint.replace(setpoint).map_or(0.0, |before| (setpoint - before).abs());
        self.unsettled = 0.5 * self.unsettled + moved;
        let is_above = supply > setpoint + SETPOINT_TOLERANCE + 2.0 * self.unsettled;
        let is_at_full_speed = std::mem::replace(&mut self.was_above, is_above) && is_above;
        let (terms, duty) =
            ([0.6, 0.15 * (now.wet_bulb - 15.0) / 10.0, 0.2 * (now.load - 1.0)], tower_duty(supply, now));
        let highest = FIRST_DUTY + self.highest_duty.mean(&terms);
        if is_at_full_speed || duty > highest {
            self.highest_duty.observe(&terms, duty - FIRST_DUTY, DUTY_ERROR.powi(2));
        }
        // A tower that holds its setpoint can go at least a kelvin colder, whatever has been learnt.
        let spare_kelvin = if supply <= setpoint + SETPOINT_TOLERANCE { 1.0 } else { 0.0 };
        let is_reachable = |&colder: &f64| {
            !is_at_full_speed
                && colder > now.wet_bulb
                && (supply - colder <= spare_kelvin || tower_duty(colder, now) <= highest)
        };
        (1..400)
            .map(|tenths| supply - 0.1 * f64::from(tenths))
            .take_while(is_reachable)
            .last()
            .unwrap_or(supply)
    }
}
