//! What the controller records for each quarter of an hour: the cooling plant's readings, from which it learns, and
//! what its own changes amounted to. These field names are stored as JSON: add, but never rename.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::{Span, Time};

pub const INTERVAL: Span = Span::minutes(15);

/// The end of the interval that a reading at this time belongs to.
pub fn interval_end(time: Time) -> Time {
    (time - Span(1)).floor(INTERVAL) + INTERVAL
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub end: Time,
    /// For how much of the interval the controller ran.
    pub seconds: f64,
    /// `None` if a reading was missing for much of the interval.
    pub cooling: Option<CoolingReadings>,
    /// What would have to be added to the cooling settings to undo the controller's changes, if it had made any.
    pub undo: Option<CoolingSettings>,
    /// The energy that GPUs leaked because of those changes, by the site's stated constants.
    pub leakage_kwh: f64,
    /// By tenant. GPUs that no known tenant holds are under the empty name.
    pub tenants: BTreeMap<String, TenantUse>,
}

/// Means over one interval, in watts and degrees Celsius.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoolingReadings {
    pub power: f64,
    pub it_power: f64,
    pub wet_bulb: Option<f64>,
    /// The measured supply of each loop in `settings.supplies`.
    pub supplies: BTreeMap<String, f64>,
    pub settings: CoolingSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoolingSettings {
    /// The supply setpoints of the loops that have no parent, by id.
    pub supplies: BTreeMap<String, f64>,
    /// By how many kelvin the other loops that `act` covers are warmer than their parents, on average.
    pub above_parents: f64,
    /// The power of the pumps whose flow has a setpoint, by the site's stated constants.
    pub pumps: f64,
    /// The mean, over the air loops whose flow has a setpoint, of the cube of its share of the maximum.
    pub fans: f64,
}

/// What a tenant's GPUs drew, and what the controller's caps changed for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TenantUse {
    pub gpu_kwh: f64,
    /// In GPU-hours at full speed.
    pub gained_gpu_hours: f64,
    pub lost_gpu_hours: f64,
    /// What its servers drew beyond what they would have under their former caps. It is negative if they drew less.
    pub added_kwh: f64,
}

impl CoolingSettings {
    pub fn add(&mut self, other: &Self, factor: f64) {
        add_by_name(&mut self.supplies, &other.supplies, factor);
        self.above_parents += factor * other.above_parents;
        self.pumps += factor * other.pumps;
        self.fans += factor * other.fans;
    }
}

impl CoolingReadings {
    pub fn add(&mut self, other: &Self, factor: f64) {
        self.power += factor * other.power;
        self.it_power += factor * other.it_power;
        self.wet_bulb = other.wet_bulb.map(|celsius| self.wet_bulb.unwrap_or(0.0) + factor * celsius);
        add_by_name(&mut self.supplies, &other.supplies, factor);
        self.settings.add(&other.settings, factor);
    }
}

impl TenantUse {
    pub fn add(&mut self, other: Self) {
        self.gpu_kwh += other.gpu_kwh;
        self.gained_gpu_hours += other.gained_gpu_hours;
        self.lost_gpu_hours += other.lost_gpu_hours;
        self.added_kwh += other.added_kwh;
    }
}

fn add_by_name(sums: &mut BTreeMap<String, f64>, values: &BTreeMap<String, f64>, factor: f64) {
    for (name, value) in values {
        *sums.entry(name.clone()).or_default() += factor * value;
    }
}
