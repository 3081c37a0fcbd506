//! A simulated hall, and trials of the controller against it. Internal: its API may change in any release.
//!
//! The [`plant`] takes commands and gives samples. It never looks at the controller's state, and the
//! controller sees nothing of it but its sensors.

pub mod campaign;
pub mod faults;
pub mod harness;
pub mod plant;
pub mod random_hall;
pub mod scenario;
mod scheme;
pub mod score;
pub mod served;
pub mod source;
pub mod trial;
