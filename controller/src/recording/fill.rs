//! Which records of history went into a state's windows, so that a replay can repeat that.

use serde::{Deserialize, Serialize};

/// The records that went into a state. It is stored in postcard.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowFill {
    pub start: i64,
    pub end: i64,
    pub records: u64,
    pub samples: u64,
    pub reached: HistoryPosition,
    /// Whether the fill started from a checkpoint, in which case a replay cannot repeat it bit for bit.
    pub is_from_checkpoint: bool,
}

/// A position between two records: a file's number, and how many of that file's records come before the
/// position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HistoryPosition(pub u64, pub u64);

impl HistoryPosition {
    pub const END: Self = Self(u64::MAX, 0);
}
