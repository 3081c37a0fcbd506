//! The power model: which feeds carry which load, on which phase, in normal running and with any one feed
//! lost.
//!
//! Findings, totals, `plan`, the solver, the console and the report all use this model. Only the guard
//! calculates loads independently.
//!
//! | module | question it answers |
//! |---|---|
//! | `model`, `places` | Which limits does the site file declare, and where can new load be connected? |
//! | `weights` | What does one watt of a rack, or of new load, add to each limit? |
//! | `flow`, `phases`, `losses` | Which loads account for the metered power? |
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
mod weights;

pub use self::bounds::Bounds;
pub use self::claims::{Fitted, RaisedFinding};
pub use self::failover::FeedLoads;
pub use self::flow::{Flow, Meter, MeterReading};
pub use self::losses::LossEstimator;
pub use self::model::{Constraint, LimitKind, PowerModel};
pub use self::outages::OutageDetector;
pub use self::phases::PerPhase;
pub use self::places::{Connection, Place};
pub use self::programme::{most_whole_units, units_that_fit};
pub use self::room::Room;
pub use self::weights::{Corrections, Share, Weights};
