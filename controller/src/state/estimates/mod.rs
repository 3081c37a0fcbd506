//! The models that are learnt online for the solvers. Each model tracks its prediction error, and is used
//! only while that error is small.

mod gpu_response;
mod memory_peak;
mod pauses;
mod rack_heat;
mod speed_curve;
mod temp_regression;
#[cfg(test)]
mod tests;

pub(crate) use self::gpu_response::GpuResponseModel;
pub(crate) use self::memory_peak::MemoryPeak;
pub(crate) use self::rack_heat::RackHeat;
pub(crate) use self::speed_curve::SpeedCurve;
pub(crate) use self::temp_regression::TempRegression;
