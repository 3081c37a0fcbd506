//! Summarises a whole period: one finding per pattern and entity, the indices, and what could be recovered.

mod assessor;
mod bad_samples;
mod calls;
#[cfg(test)]
mod change_tests;
mod findings;
mod ledger;
mod load_history;
mod load_series;
mod mismatches;
mod pace;
mod period;
mod recoverable;
mod room;
mod set_aside;
#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::report::Report;
use unstrand_model::time::Time;

pub use self::assessor::Assessor;
pub use self::load_history::{LoadHistory, NewRackSpec};
pub use self::period::{FeedUse, Peaks};
pub use self::recoverable::{Action, HOURS_PER_YEAR, Recoverable, Stranded, Wasted};
pub use self::room::{Binding, RoomAt, RoomSummary};
pub use self::set_aside::{SetAside, SetAsideKind};
use crate::indices::Indices;
use crate::state::Summary;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Assessment {
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub signals: IndexMap<String, Summary>,
    /// Its recommendations are those that stand at the end of the period.
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    pub indices: Indices,
    pub recoverable: Recoverable,
    /// The new load that the feeds and the contract could take.
    pub room: Option<RoomSummary>,
    pub set_aside: Vec<SetAside>,
    #[serde(skip)]
    pub loads: LoadHistory,
    pub peaks: Peaks,
    pub feeds: Vec<FeedUse>,
    /// Whether any policy came to a judgement, or at least none was kept from one.
    #[serde(skip)]
    pub could_judge: bool,
}
