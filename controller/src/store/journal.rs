//! The audit log, the operators' orders, each writable point's record, and the scheduler's own node weights, in JSON.

use std::sync::PoisonError;

use super::database::Changes;
use super::{JOURNAL, Store, StoreError, failed, log};
use crate::act::{AuditEntry, Batch, Recollection, WeightRecords};
use crate::site::Retention;

/// Of `max_size`.
const SHARE: f64 = 1.0 / 16.0;
const LEAST_BYTES: u64 = 4 * 1024 * 1024;
const ORDERS: &str = "orders";
const WEIGHTS: &str = "weights";
const POINT: &str = "point/";
/// How many entries the audit log had at least, so that a lost file of it is noticed.
pub(super) const AUDITED: &str = "audited";

impl Store {
    pub fn recollection(&self) -> Result<Recollection, StoreError> {
        let point = |(key, json): (Vec<u8>, Vec<u8>)| {
            Ok((
                String::from_utf8_lossy(&key[POINT.len()..]).into(),
                serde_json::from_slice(&json).map_err(failed)?,
            ))
        };
        let points = self.0.database.starting_with(POINT).map(|entry| point(entry?));
        Ok(Recollection {
            orders: self.json(ORDERS)?.unwrap_or_default(),
            points: points.collect::<Result<_, StoreError>>()?,
        })
    }

    /// Returns once the batch is on the disk. The records go first: with them alone, a write is looked for on its
    /// device and found not to have been made.
    pub fn journal(&self, batch: &Batch, retention: Retention) -> Result<(), StoreError> {
        let (mut log, mut changes) =
            (self.0.journal.lock().unwrap_or_else(PoisonError::into_inner), Changes::default());
        for (name, record) in &batch.points {
            changes.set(format!("{POINT}{name}"), serde_json::to_vec(record).map_err(failed)?);
        }
        if let Some(orders) = &batch.orders {
            changes.set(ORDERS, serde_json::to_vec(orders).map_err(failed)?);
        }
        changes.set(AUDITED, log.count.to_string());
        self.0.database.commit(changes)?;
        log.append(&batch.entries, LEAST_BYTES.max((retention.max_size.0 * SHARE) as u64), u64::MAX)
    }

    pub fn weights(&self) -> Result<WeightRecords, StoreError> {
        Ok(self.json(WEIGHTS)?.unwrap_or_default())
    }

    /// Returns once they are on the disk.
    pub fn keep_weights(&self, records: &WeightRecords) -> Result<(), StoreError> {
        let mut changes = Changes::default();
        changes.set(WEIGHTS, serde_json::to_vec(records).map_err(failed)?);
        self.0.database.commit(changes)
    }

    /// The latest `count` that are wanted and numbered below `before`, newest first, each with its number.
    pub fn audit(
        &self,
        before: u64,
        count: usize,
        is_wanted: impl Fn(&AuditEntry) -> bool,
    ) -> Result<Vec<(u64, AuditEntry)>, StoreError> {
        log::latest(&self.shelf(JOURNAL), before, count, is_wanted)
    }
}
