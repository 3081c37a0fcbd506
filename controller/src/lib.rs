//! Every decision that unstrand makes, with no I/O. Internal: its API may change in any release.
//!
//! Start reading at [`Engine::step`].

// Each module imports only those that are listed before it.
mod lists;
mod by_target;
pub mod actuation;
pub mod state;
pub mod policy;
mod findings;
pub mod plan;
pub mod placement;
mod guard;
mod solve;
mod planner;
pub mod dispatch;
pub mod recording;
mod engine;
pub mod policy_tests;
pub mod indices;
pub mod assessment;
pub mod capacity;
pub mod statement;

#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use engine::{Effects, Engine, Event};
pub use guard::Rule;
pub use lists::grown_to;
pub use planner::FaultInjection;
