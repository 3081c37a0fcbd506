//! Replays stored history through the controller, either as it ran or with other policies.
//!
//! History holds the inputs. The recorded events add everything else that a decision depends on: when the
//! controller ingested and ticked, the dispatcher's actuation state, and which policy files ran.

mod backtest;
mod difference;
mod rerun;
mod rows;
mod signal_history;
mod signal_json;
#[cfg(test)]
mod tests;

pub use self::backtest::{Backtest, Backtester, PolicyChange, PolicyChangeKind};
pub use self::difference::{FindingChange, FindingChangeKind, RecommendationChange, When};
pub use self::rows::Row;
pub use self::signal_history::{SignalHistory, SignalQuery};
use crate::error::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// The request cannot be answered. The message says what to ask instead.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}
