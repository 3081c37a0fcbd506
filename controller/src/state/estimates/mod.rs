//! The models that are learnt online for the solvers. Each model tracks its prediction error, and is used
//! only while that error is small.

mod gpu_response;
mod rack_heat;
#[cfg(test)]
mod tests;

pub(crate) use self::gpu_response::{GpuResponseModel, IDLE_DRAW, SpeedCurve};
pub(crate) use self::rack_heat::RackHeat;
