//! The audit log, and what must outlive a crash. These field names are stored and public: add, but never rename.

use std::collections::{BTreeMap, VecDeque};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gains::Origin;
use super::marks::{MarkedFinding, Rejection};
use crate::site::ActionKind;
use crate::time::Time;
use crate::version::Version;

/// Past this many, the oldest entries that could not be stored are lost.
const LONGEST_BACKLOG: usize = 10_000;
const MOST_IN_FLIGHT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Spends margin, so it is stored before it is sent.
    Write,
    /// Sent at once, and stored afterwards.
    ProtectiveWrite,
    Confirmed,
    Cancelled,
    Refused,
    Ignored,
    Overridden,
    FellBack,
    Approved,
    Stopped,
    Resumed,
    Held,
    Rejected,
    Acknowledged,
    Silenced,
    Reopened,
    /// An edited policy, or the site file.
    Loaded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub time: Time,
    pub event: Event,
    /// A policy, a person, or a part of unstrand.
    pub by: String,
    pub kind: Option<ActionKind>,
    pub targets: Vec<String>,
    pub from: Option<f64>,
    pub to: Option<f64>,
    pub unit: Option<String>,
    pub why: String,
    /// Of the policy that it follows from, if any.
    pub policy_version: Option<Version>,
    pub site_version: Option<Version>,
}

/// A node includes its GPUs.
pub(super) fn is_part_of(target: &str, entity: &str) -> bool {
    target.strip_prefix(entity).is_some_and(|rest| rest.is_empty() || rest.starts_with("/gpu"))
}

impl AuditEntry {
    pub fn concerns(&self, entity: &str) -> bool {
        self.targets.iter().any(|target| is_part_of(target, entity))
    }

    /// One that concerns no value.
    pub fn new(time: Time, event: Event, by: &str, targets: Vec<String>, why: &str) -> Self {
        let (by, why) = (by.into(), crate::problem::printable(why));
        Self {
            time,
            event,
            by,
            kind: None,
            targets,
            from: None,
            to: None,
            unit: None,
            why,
            policy_version: None,
            site_version: None,
        }
    }
}

/// What operators have ordered, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub epoch: u64,
    pub stopped: Option<Stop>,
    pub holds: Vec<Hold>,
    #[serde(default)]
    pub(crate) rejections: Vec<Rejection>,
    #[serde(default)]
    pub(crate) findings: Vec<MarkedFinding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub since: Time,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub entity: String,
    pub until: Time,
    /// In watts.
    pub limit: Option<f64>,
    pub by: String,
}

/// One writable point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PointRecord {
    /// What the device was last known to hold.
    pub known: Option<f64>,
    /// The highest write that it has not confirmed.
    pub unconfirmed: Option<f64>,
    pub is_ours: bool,
    pub is_yielded: bool,
    pub last_write: Option<Time>,
    /// When its present day of writes began, and how many that has had.
    pub day: Option<(Time, u32)>,
    /// While it stands elsewhere because of us.
    pub origin: Option<Origin>,
}

/// To be stored whole or not at all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub number: u64,
    pub entries: Vec<AuditEntry>,
    pub points: Vec<(String, PointRecord)>,
    pub orders: Option<Orders>,
}

/// What the stored batches add up to, entries apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recollection {
    pub orders: Orders,
    pub points: BTreeMap<String, PointRecord>,
}

impl Recollection {
    pub fn add(&mut self, batch: Batch) {
        self.points.extend(batch.points);
        batch.orders.into_iter().for_each(|orders| self.orders = orders);
    }
}

#[derive(Default)]
pub(super) struct Journal {
    backlog: Vec<AuditEntry>,
    /// By batch, the entries to try again if it fails.
    in_flight: VecDeque<(u64, Vec<AuditEntry>)>,
    next: u64,
    /// Why the last batch was not stored.
    pub failure: Option<String>,
    site_version: Option<Version>,
}

impl Journal {
    pub fn new(site_version: Option<Version>) -> Self {
        Self { site_version, ..Self::default() }
    }

    /// Entries that differ only in their target become one.
    pub fn note(&mut self, mut entry: AuditEntry) {
        entry.site_version.clone_from(&self.site_version);
        let is_alike = |other: &&mut AuditEntry| {
            (other.time, other.event, other.kind, other.from, other.to)
                == (entry.time, entry.event, entry.kind, entry.from, entry.to)
                && (&other.by, &other.why, &other.policy_version)
                    == (&entry.by, &entry.why, &entry.policy_version)
        };
        match self.backlog.iter_mut().rev().take(64).find(is_alike) {
            Some(other) => other.targets.append(&mut entry.targets),
            None => self.backlog.push(entry),
        }
    }

    /// Takes the entries of one that has given out no batch.
    pub fn adopt(&mut self, mut other: Self) {
        self.backlog.append(&mut other.backlog);
    }

    /// The number of the batch that will hold what is noted now.
    pub fn next_number(&self) -> u64 {
        self.next
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < MOST_IN_FLIGHT
    }

    pub fn take_batch(
        &mut self,
        points: Vec<(String, PointRecord)>,
        orders: Option<Orders>,
    ) -> Option<Batch> {
        if self.backlog.is_empty() && points.is_empty() && orders.is_none() {
            return None;
        }
        let (number, entries) = (self.next, std::mem::take(&mut self.backlog));
        self.next += 1;
        // A write that was not stored is never sent, so nothing is left to say of it.
        self.in_flight.push_back((
            number,
            entries.iter().filter(|entry| entry.event != Event::Write).cloned().collect(),
        ));
        Some(Batch { number, entries, points, orders })
    }

    pub fn settle(&mut self, number: u64, failure: Option<String>) {
        let Some((_, mut entries)) = self.in_flight.pop_front_if(|(oldest, _)| *oldest == number) else {
            return;
        };
        if failure.is_some() {
            entries.append(&mut self.backlog);
            self.backlog = entries;
            self.trim();
        }
        self.failure = failure;
    }

    pub fn trim(&mut self) {
        self.backlog.drain(..self.backlog.len().saturating_sub(LONGEST_BACKLOG));
    }
}
