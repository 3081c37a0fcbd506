//! The models that are learnt online for the solvers. Each model tracks its prediction error, and is used
//! only while that error is small.

mod gpu_response;
mod memory_peak;
mod rack_heat;
mod temp_regression;
#[cfg(test)]
mod tests;

pub(crate) use self::gpu_response::{GpuResponseModel, SpeedCurve};
pub(crate) use self::memory_peak::MemoryPeak;
pub(crate) use self::rack_heat::RackHeat;
pub(crate) use self::temp_regression::TempRegression;
