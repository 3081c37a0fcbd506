//! The models that are learnt online for the solvers. Each model tracks its prediction error, and is used
//! only while that error is small.

mod cooling_power;
mod cooling_terms;
mod gpu_response;
mod memory_peak;
mod pump_curve;
mod rack_heat;
mod regression;
mod pauses;
mod speed_curve;
mod temp_regression;
#[cfg(test)]
mod tests;
mod tower_reach;

pub use self::cooling_power::COOLING_MEMORY;
pub(crate) use self::cooling_power::{Changes, CoolingModel, Saving};
pub(crate) use self::cooling_terms::{Conditions, ModelledLoop, modelled_loops};
pub(crate) use self::gpu_response::{GpuResponseModel, SATURATED_UTIL};
pub(crate) use self::memory_peak::MemoryPeak;
pub(crate) use self::pump_curve::PumpCurve;
pub(crate) use self::rack_heat::RackHeat;
pub(crate) use self::speed_curve::SpeedCurve;
pub(crate) use self::temp_regression::TempRegression;
