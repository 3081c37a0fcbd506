//! Looks back: runs stored history through the controller again, as it ran or with other policies.
//!
//! History holds the inputs. The tape adds all else that a decision rests on: when the controller looked and ticked,
//! what the dispatcher had a hold on, and which files ran.

mod backtest;
mod difference;
mod rerun;
mod signal_history;
#[cfg(test)]
mod tests;

pub use self::backtest::{Backtest, Backtester, PolicyChange, PolicyChangeKind};
pub use self::difference::{FindingChange, FindingChangeKind, RecommendationChange, When};
pub use self::signal_history::{Row, SignalHistory, SignalQuery};
use crate::error::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// What was asked cannot be answered. It says what to ask instead.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}
