//! Gathers audit entries into batches, and keeps them until they are stored.

use std::collections::VecDeque;

use unstrand_model::journal::{AuditEntry, AuditEvent, Batch, Orders, PointRecord};
use unstrand_model::version::Version;

/// When the backlog of unstored entries exceeds this length, the oldest entries are dropped.
const MAX_BACKLOG_LENGTH: usize = 10_000;
const MAX_IN_FLIGHT: usize = 16;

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

    /// Adds an entry, and merges it with a recent entry that differs only in its target.
    pub fn add(&mut self, mut entry: AuditEntry) {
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

    /// Takes over the entries of another journal, which must not have issued a batch yet.
    pub fn adopt(&mut self, mut other: Self) {
        self.backlog.append(&mut other.backlog);
    }

    /// The number of the batch that will hold what is added now.
    pub fn next_number(&self) -> u64 {
        self.next
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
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
        // A relaxing write whose entry was not stored is never sent, so that entry is not retried.
        self.in_flight.push_back((
            number,
            entries.iter().filter(|entry| entry.event != AuditEvent::Write).cloned().collect(),
        ));
        Some(Batch { number, entries, points, orders })
    }

    pub fn acknowledge(&mut self, number: u64, failure: Option<String>) {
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
        self.backlog.drain(..self.backlog.len().saturating_sub(MAX_BACKLOG_LENGTH));
    }
}
