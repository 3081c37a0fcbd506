//! The power model: which feeds carry which load, on which phase, in normal running and with any one feed lost.
//!
//! Findings, totals, `plan`, the solver, the console and the report all ask it. Only the guard does its own sums.
//!
//! | module | its question |
//! |---|---|
//! | `model`, `places` | What does the site file say: which limits are there, and where can new load be connected? |
//! | `weights` | What does one watt of a rack, or of new load, add to each limit? |
//! | `flow`, `phases`, `losses` | Whose is the power that the meters show? |
//! | `failover` | What would each feed carry with another lost? |
//! | `outages` | Is a feed out now? |
//! | `room`, `programme`, `claims` | How much more fits? |

mod bounds;
mod claims;
mod declared;
mod failover;
mod flow;
mod losses;
mod model;
mod outages;
mod phases;
mod places;
mod programme;
mod room;
#[cfg(test)]
mod tests;
mod weights;

pub(crate) use self::bounds::Bounds;
pub(crate) use self::claims::{Claim, Fitted};
pub(crate) use self::failover::FeedLoads;
pub(crate) use self::flow::{Flow, Meter, MeterReading};
pub(crate) use self::losses::LossEstimator;
pub use self::model::{Constraint, Limited, PowerModel};
pub(crate) use self::outages::OutageDetector;
pub(crate) use self::phases::PerPhase;
pub(crate) use self::places::Connection;
pub(crate) use self::programme::{most_whole_units, units_that_fit};
pub(crate) use self::room::Room;
pub(crate) use self::weights::{Corrections, Share, Weights};
