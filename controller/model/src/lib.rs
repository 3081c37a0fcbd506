//! The types that the other crates share: units, time, entities, signals, the site with its power model, and
//! the messages between crates. This crate is internal, and its API may change in any release.

// Each module imports only those that are listed before it.
pub mod problem;
pub mod text_file;
pub mod version;
pub mod yaml;
pub mod time;
pub mod units;
pub mod schema;
pub mod entity;
pub mod signal;
pub mod job;
pub mod agent;
pub mod message;
pub mod reading;
pub mod site;
pub mod wiring;
pub mod report;
pub mod journal;
pub mod ledger;
pub mod status;
pub mod change;

#[cfg(any(test, feature = "testing"))]
pub mod testing;

/// Compiles a pattern that is written in our own source, so that a mistake in it fails the first test.
pub fn pattern(source: &'static str) -> regex::Regex {
    regex::Regex::new(source).expect("a pattern in the source is valid")
}
