//! The last good reading of each of the building's points, and the last good version of each policy.

use std::collections::BTreeMap;

use unstrand_controller::policy::LastGoodPolicy;
use unstrand_model::time::Time;

use crate::error::StoreError;
use crate::store::Store;

const READINGS: &str = "last-readings/";
const POLICIES: &str = "last-policies/";

/// By point, a value and its time.
pub type LastReadings = BTreeMap<String, (f64, Time)>;

impl Store {
    pub fn last_readings(&self) -> Result<LastReadings, StoreError> {
        self.long_json(READINGS)
    }

    /// A point that is not among `readings` keeps its stored one.
    pub fn save_readings(&self, readings: LastReadings) -> Result<(), StoreError> {
        let mut all = self.last_readings()?;
        all.extend(readings);
        self.set_long_json(READINGS, &all)
    }

    pub fn last_good_policies(&self) -> Result<Vec<LastGoodPolicy>, StoreError> {
        self.long_json(POLICIES)
    }

    pub fn save_policies(&self, policies: &[LastGoodPolicy]) -> Result<(), StoreError> {
        self.set_long_json(POLICIES, &policies)
    }
}
