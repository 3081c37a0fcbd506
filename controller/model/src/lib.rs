//! The vocabulary that the other crates share: units, time, entities, signals, the site with its power model, and the
//! messages between crates. Internal: its API may change in any release.

pub mod agent;
pub mod entity;
pub mod job;
pub mod journal;
pub mod message;
pub mod problem;
pub mod reading;
pub mod report;
pub mod schema;
pub mod signal;
pub mod site;
pub mod status;
pub mod text_file;
pub mod time;
pub mod units;
pub mod version;
pub mod wiring;
pub mod yaml;

#[cfg(any(test, feature = "testing"))]
pub mod testing;

/// Compiles a pattern that is written in our own source, so that a mistake in it fails the first test.
pub fn pattern(source: &'static str) -> regex::Regex {
    regex::Regex::new(source).expect("a pattern in the source is valid")
}
