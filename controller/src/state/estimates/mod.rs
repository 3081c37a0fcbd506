//! What the solvers learn on line. Each model says whether its predictions have held, and is used only then.

mod gpu_response;
mod rack_heat;
#[cfg(test)]
mod tests;

pub(crate) use self::gpu_response::{GpuResponseModel, IDLE_DRAW, SpeedCurve};
pub(crate) use self::rack_heat::RackHeat;
