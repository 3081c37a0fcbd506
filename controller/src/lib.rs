//! The deciding half of unstrand. Internal: its API may change in any release.
//!
//! [`Controller`] takes inputs and a time, and gives findings and recommendations. It reads no clock,
//! socket or disk, so the daemon, `assess` and the simulator differ only in who feeds it.

pub mod act;
pub mod agent;
pub mod assessment;
mod by_target;
mod controller;
pub mod entity;
mod explain;
mod finding_limits;
mod guard;
pub mod indices;
pub mod input;
mod job;
mod learn;
mod ledger;
mod links;
pub mod placement;
mod plan;
pub mod planning;
pub mod policy;
pub mod power;
pub mod problem;
mod recall;
pub mod replay;
pub mod report;
pub mod schema;
pub mod signal;
pub mod site;
mod solve;
pub mod state;
pub mod store;
pub mod text_file;
pub mod time;
pub mod units;
pub mod version;
pub mod yaml;

#[cfg(test)]
mod testing;

pub use controller::{Controller, Sabotage};
pub use guard::Rule;

/// Compiles a pattern that is written in our own source, so that a mistake in it fails the first test.
pub fn pattern(source: &'static str) -> regex::Regex {
    regex::Regex::new(source).expect("a pattern in the source is valid")
}

/// The item at `index`, once the list is long enough to have one.
fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
