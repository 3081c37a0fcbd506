//! The deciding half of unstrand. Internal: its API may change in any release.
//!
//! [`Controller`] takes inputs and a time, and gives findings and recommendations. It reads no clock,
//! socket or disk, so the daemon, `assess` and the simulator differ only in who feeds it.

pub mod assessment;
mod by_target;
pub mod capacity;
mod controller;
pub mod dispatch;
mod explain;
mod finding_limits;
mod guard;
pub mod indices;
mod ledger;
mod links;
pub mod placement;
pub mod plan;
pub mod policy;
mod recall;
pub mod recording;
mod solve;
pub mod state;

#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use controller::{Controller, FaultInjection};
pub use guard::Rule;

/// The item at `index`, once the list is long enough to have one.
pub fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
