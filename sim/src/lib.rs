//! A simulated hall, and trials of the controller against it. Internal: its API may change in any release.
//!
//! The [`plant`] takes commands and gives samples. It never looks at the controller's state, and the
//! controller sees nothing of it but its sensors.

// Each module imports only those that are listed before it.
pub mod wiring;
mod scheme;
pub mod faults;
pub mod scenario;
pub mod plant;
pub mod harness;
pub mod trial;
pub mod random_hall;
pub mod score;
pub mod campaign;
pub mod served;
pub mod source;
