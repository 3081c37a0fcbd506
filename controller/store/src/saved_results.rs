//! Findings, proposals and recommendations, in JSON: those in force, and logs of the latest past ones.

use std::collections::HashSet;
use std::hash::Hash;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use unstrand_controller::recording::SavedResults;
use unstrand_model::report::{Finding, Recommendation};
use unstrand_model::time::Time;

use crate::error::StoreError;
use crate::layout::{ENDED_FINDINGS, ENDED_RECOMMENDATIONS};
use crate::log::{self, LogWriter};
use crate::store::Store;

/// The limit applies to findings and recommendations separately, so that a flood of cap recommendations
/// cannot push findings out.
pub const MAX_ENDED: u64 = 50_000;
const CURRENT_RESULTS: &str = "standing/";

/// A finding that closed, or a recommendation that was met, replaced or withdrawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ended<T> {
    pub ended: Time,
    #[serde(flatten)]
    pub last: T,
}

impl Store {
    pub fn saved_results(&self) -> Result<SavedResults, StoreError> {
        self.long_json(CURRENT_RESULTS)
    }

    /// The latest `count`, newest first.
    pub fn ended_findings(&self, count: usize) -> Result<Vec<Ended<Finding>>, StoreError> {
        self.ended(ENDED_FINDINGS, count)
    }

    /// The latest `count`, newest first.
    pub fn ended_recommendations(&self, count: usize) -> Result<Vec<Ended<Recommendation>>, StoreError> {
        self.ended(ENDED_RECOMMENDATIONS, count)
    }

    fn ended<T: DeserializeOwned>(&self, segment_dir: &str, count: usize) -> Result<Vec<T>, StoreError> {
        Ok(log::latest(&self.segment_dir(segment_dir), u64::MAX, count, |_| true)?
            .into_iter()
            .map(|(_, entry)| entry)
            .collect())
    }

    /// `written` must be the result of [`Self::saved_results`]. There must be only one writer at a time.
    pub fn saved_results_writer(&self, written: SavedResults) -> Result<SavedResultsWriter, StoreError> {
        Ok(SavedResultsWriter {
            store: self.clone(),
            written,
            findings: LogWriter::open(self.segment_dir(ENDED_FINDINGS))?,
            recommendations: LogWriter::open(self.segment_dir(ENDED_RECOMMENDATIONS))?,
        })
    }
}

pub struct SavedResultsWriter {
    store: Store,
    written: SavedResults,
    findings: LogWriter,
    recommendations: LogWriter,
}

impl SavedResultsWriter {
    /// Atomically replaces the stored results with `saved_results`, then logs the findings and
    /// recommendations that ended.
    pub fn save(&mut self, saved_results: SavedResults, now: Time) -> Result<(), StoreError> {
        if saved_results == self.written {
            return Ok(());
        }
        self.store.set_long_json(CURRENT_RESULTS, &saved_results)?;
        let (before, after) = (&std::mem::replace(&mut self.written, saved_results), &self.written);
        let closed = ended(&before.findings, &after.findings, now, |each| (&each.id, each.since));
        self.findings.append(&closed, u64::MAX, MAX_ENDED)?;
        let withdrawn = ended(&before.recommendations, &after.recommendations, now, |each| &each.id);
        self.recommendations.append(&withdrawn, u64::MAX, MAX_ENDED)
    }
}

fn ended<'a, T, K: Eq + Hash>(
    before: &'a [T],
    after: &'a [T],
    now: Time,
    key: impl Fn(&'a T) -> K,
) -> Vec<Ended<&'a T>> {
    let current: HashSet<_> = after.iter().map(&key).collect();
    let gone = before.iter().filter(|each| !current.contains(&key(each)));
    gone.map(|last| Ended { ended: now, last }).take(MAX_ENDED as usize).collect()
}
