//! Findings, proposals and recommendations, each as one JSON record.
//!
//! Tree `standing` holds those in force. Trees `ended_findings` and `ended_recommendations` hold the latest past ones.

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Store, StoreError, failed};
use crate::report::{Finding, Recommendation};
use crate::site::ActionKind;
use crate::time::Time;
use crate::version::Version;

/// Of each of the two kinds, so that a flood of caps cannot push findings out.
pub const MOST_ENDED: u64 = 50_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub findings: Vec<Finding>,
    pub recommendations: Vec<Recommendation>,
    pub proposals: Vec<StoredProposal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredProposal {
    pub policy: String,
    pub kind: ActionKind,
    pub target: String,
    pub value: Option<f64>,
    pub gain: Option<f64>,
    pub reason: Arc<str>,
    pub author: Option<String>,
    pub version: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Finding(Box<Finding>),
    Recommendation(Recommendation),
    Proposal(StoredProposal),
}

impl Record {
    /// Ids and patterns hold no control characters, so a line break keeps the parts apart.
    fn key(&self) -> String {
        match self {
            Self::Finding(finding) => {
                format!("f\n{}\n{}\n{}\n{}", finding.policy, finding.pattern, finding.entity, finding.since.0)
            }
            Self::Recommendation(recommendation) => format!("r\n{}", recommendation.id),
            Self::Proposal(proposal) => {
                let author = proposal.author.as_deref().unwrap_or_default();
                format!("p\n{}\n{}\n{}\n{author}", proposal.policy, proposal.kind.name(), proposal.target)
            }
        }
    }
}

/// A finding that closed, or a recommendation that was met, replaced or withdrawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ended<T> {
    pub ended: Time,
    #[serde(flatten)]
    pub last: T,
}

impl Store {
    pub fn memory(&self) -> Result<Memory, StoreError> {
        let mut memory = Memory::default();
        for record in self.standing()?.into_values() {
            match record {
                Record::Finding(finding) => memory.findings.push(*finding),
                Record::Recommendation(recommendation) => memory.recommendations.push(recommendation),
                Record::Proposal(proposal) => memory.proposals.push(proposal),
            }
        }
        memory.recommendations.sort_by(|a, b| (a.kind, &a.target).cmp(&(b.kind, &b.target)));
        Ok(memory)
    }

    fn standing(&self) -> Result<HashMap<String, Record>, StoreError> {
        let read =
            |bytes: sled::Result<sled::IVec>| serde_json::from_slice::<Record>(&bytes?).map_err(failed);
        self.db
            .open_tree("standing")?
            .iter()
            .values()
            .map(|bytes| read(bytes).map(|record| (record.key(), record)))
            .collect()
    }

    /// The latest `count`, newest first.
    pub fn ended_findings(&self, count: usize) -> Result<Vec<Ended<Finding>>, StoreError> {
        self.ended("ended_findings", count)
    }

    /// The latest `count`, newest first.
    pub fn ended_recommendations(&self, count: usize) -> Result<Vec<Ended<Recommendation>>, StoreError> {
        self.ended("ended_recommendations", count)
    }

    fn ended<T: serde::de::DeserializeOwned>(
        &self,
        tree: &str,
        count: usize,
    ) -> Result<Vec<Ended<T>>, StoreError> {
        self.db
            .open_tree(tree)?
            .iter()
            .values()
            .rev()
            .take(count)
            .map(|bytes| serde_json::from_slice(&bytes?).map_err(failed))
            .collect()
    }

    /// There must be only one writer at a time.
    pub fn memory_writer(&self) -> Result<MemoryWriter, StoreError> {
        Ok(MemoryWriter { store: self.clone(), written: self.standing()? })
    }
}

pub struct MemoryWriter {
    store: Store,
    written: HashMap<String, Record>,
}

impl MemoryWriter {
    /// Makes `memory` what stands, writing only what changed, and all of that or none.
    pub fn save(&mut self, memory: Memory, now: Time) -> Result<(), StoreError> {
        let records = (memory.findings.into_iter().map(Box::new).map(Record::Finding))
            .chain(memory.recommendations.into_iter().map(Record::Recommendation))
            .chain(memory.proposals.into_iter().map(Record::Proposal));
        let standing: HashMap<_, _> = records.map(|record| (record.key(), record)).collect();

        let mut batch = sled::Batch::default();
        for (key, record) in standing.iter().filter(|&(key, record)| self.written.get(key) != Some(record)) {
            batch.insert(key.as_bytes(), serde_json::to_vec(record).map_err(failed)?);
        }
        for (key, record) in self.written.iter().filter(|(key, _)| !standing.contains_key(*key)) {
            batch.remove(key.as_bytes());
            match record {
                Record::Finding(last) => self.end("ended_findings", &Ended { ended: now, last })?,
                Record::Recommendation(last) => {
                    self.end("ended_recommendations", &Ended { ended: now, last })?
                }
                Record::Proposal(_) => {}
            }
        }
        self.store.db.open_tree("standing")?.apply_batch(batch)?;
        self.written = standing;
        Ok(())
    }

    fn end(&self, tree: &str, ended: &impl Serialize) -> Result<(), StoreError> {
        let tree = self.store.db.open_tree(tree)?;
        let last = tree
            .last()?
            .map(|(key, _)| key.as_ref().try_into().map(u64::from_be_bytes).map_err(failed))
            .transpose()?;
        let number = last.map_or(0, |last| last + 1);
        tree.insert(number.to_be_bytes(), serde_json::to_vec(ended).map_err(failed)?)?;
        if let Some(oldest) = number.checked_sub(MOST_ENDED) {
            tree.remove(oldest.to_be_bytes())?;
        }
        Ok(())
    }
}
