//! The results that a restart takes up again. These field names are stored as JSON: add, but never rename.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unstrand_model::report::{Finding, Name, Recommendation};
use unstrand_model::site::ActionKind;
use unstrand_model::version::Version;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedResults {
    pub findings: Vec<Finding>,
    pub recommendations: Vec<Recommendation>,
    pub proposals: Vec<StoredProposal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredProposal {
    pub policy: Arc<str>,
    pub kind: ActionKind,
    pub targets: Vec<Name>,
    pub value: Option<f64>,
    pub gain: Option<f64>,
    pub reason: Arc<str>,
    pub author: Option<Name>,
    pub version: Option<Version>,
}
