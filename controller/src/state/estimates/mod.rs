//! What the solvers learn on line. Each model says whether its predictions have held, and is used only then.

mod appetite;
mod rack_heat;
#[cfg(test)]
mod tests;

pub(crate) use self::appetite::{Appetite, IDLE_DRAW, SpeedCurve};
pub(crate) use self::rack_heat::RackHeat;
