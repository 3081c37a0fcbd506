//! How hot a GPU's memory gets.
//!
//! The memory's temperature depends on the kind of work more than on the power, and may be highest well below the cap. So
//! it is expected to reach its recent peak again under the same load, and to follow more power as the die does.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryPeak {
    /// In kelvin above the coolant.
    pub rise: f64,
    /// The power at which it is expected, in watts.
    pub power: f64,
}

impl MemoryPeak {
    /// The intercept of the line through this peak that has the die's slope.
    pub fn offset(self, kelvin_per_watt: f64) -> f64 {
        self.rise - kelvin_per_watt * self.power
    }

    /// Takes a higher reading as the new peak, and moves toward a lower one by the share `fading`.
    pub fn follow(&mut self, now: Self, kelvin_per_watt: f64, fading: f64) {
        let weight = if now.offset(kelvin_per_watt) >= self.offset(kelvin_per_watt) { 1.0 } else { fading };
        self.rise += weight * (now.rise - self.rise);
        self.power += weight * (now.power - self.power);
    }
}
