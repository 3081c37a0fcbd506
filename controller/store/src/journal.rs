//! Stores the audit log, the operators' orders, each writable point's record and the scheduler's own node
//! weights, as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::PoisonError;

use serde::{Deserialize, Serialize};
use unstrand_controller::dispatch::WeightRecords;
use unstrand_model::journal::{AuditEntry, Batch, DispatcherState, Orders, PointRecord};
use unstrand_model::site::Retention;

use crate::database::Changes;
use crate::error::{StoreError, failed};
use crate::layout::{AUDITED, JOURNAL};
use crate::store::Store;
use crate::{log, spare_room};

/// The audit log's share of `max_size`.
const AUDIT_LOG_SHARE: f64 = 1.0 / 16.0;
const MIN_AUDIT_LOG_BYTES: u64 = 4 * 1024 * 1024;
const ORDERS: &str = "orders";
const WEIGHTS: &str = "weights";
/// Each batch's point records are stored as one part, which overrides earlier parts. With one key per GPU,
/// sled would take seconds.
const POINTS: &str = "points/";
const PARTS: &str = "point-parts";
/// The parts are merged once there are this many, or they hold each point about four times.
const MAX_PARTS: usize = 200;
const MAX_REPEATS: usize = 4;
#[derive(Default, Serialize, Deserialize)]
struct Parts {
    count: usize,
    records: usize,
    records_in_first: usize,
}

fn part_key(number: usize) -> String {
    format!("{POINTS}{number:04}/")
}

impl Store {
    pub fn dispatcher_state(&self) -> Result<DispatcherState, StoreError> {
        let _no_batch = self.0.journal.lock().unwrap_or_else(PoisonError::into_inner);
        let stored: Orders = self.json(ORDERS)?.unwrap_or_default();
        let orders = spare_room::read_orders(self.folder())
            .filter(|spare| spare.revision >= stored.revision)
            .unwrap_or(stored);
        Ok(DispatcherState { orders, points: self.points()? })
    }

    fn points(&self) -> Result<BTreeMap<String, PointRecord>, StoreError> {
        let mut points = BTreeMap::new();
        for number in 0..self.json::<Parts>(PARTS)?.unwrap_or_default().count {
            let json = self.0.database.long(&part_key(number))?.unwrap_or_default();
            points.extend(serde_json::from_slice::<Vec<(String, PointRecord)>>(&json).map_err(failed)?);
        }
        Ok(points)
    }

    fn add_points(&self, changes: &mut Changes, new: &[(String, PointRecord)]) -> Result<(), StoreError> {
        let (mut parts, mut records) = (self.json::<Parts>(PARTS)?.unwrap_or_default(), Cow::from(new));
        if parts.count >= MAX_PARTS || parts.records > MAX_REPEATS * parts.records_in_first {
            let mut all = self.points()?;
            all.extend(new.iter().cloned());
            self.0.database.set_long(changes, POINTS, None)?;
            (parts, records) = (Parts::default(), all.into_iter().collect());
        }
        let json = serde_json::to_vec(&records).map_err(failed)?;
        self.0.database.set_long(changes, &part_key(parts.count), Some(&json))?;
        let records_in_first = if parts.count == 0 { records.len() } else { parts.records_in_first };
        let parts =
            Parts { count: parts.count + 1, records: parts.records + records.len(), records_in_first };
        changes.set(PARTS, serde_json::to_vec(&parts).map_err(failed)?);
        Ok(())
    }

    /// Returns once the batch is on disk. The point records are written before the audit entries. If a crash
    /// leaves only the records, the write is later checked against its device and found not to have been
    /// made.
    pub fn journal(&self, batch: &Batch, retention: Retention) -> Result<(), StoreError> {
        let stored = self.store_batch(batch, retention);
        match (&batch.orders, &stored) {
            (Some(orders), Err(_)) => _ = spare_room::write_orders(self.folder(), Some(orders)),
            (Some(_), Ok(())) if spare_room::read_orders(self.folder()).is_some() => {
                spare_room::write_orders(self.folder(), None)?
            }
            _ => {}
        }
        stored
    }

    fn store_batch(&self, batch: &Batch, retention: Retention) -> Result<(), StoreError> {
        let (mut log, mut changes) =
            (self.0.journal.lock().unwrap_or_else(PoisonError::into_inner), Changes::default());
        if !batch.points.is_empty() {
            self.add_points(&mut changes, &batch.points)?;
        }
        if let Some(orders) = &batch.orders {
            changes.set(ORDERS, serde_json::to_vec(orders).map_err(failed)?);
        }
        changes.set(AUDITED, log.count.to_string());
        self.0.database.commit(changes)?;
        log.append(
            &batch.entries,
            MIN_AUDIT_LOG_BYTES.max((retention.max_size.0 * AUDIT_LOG_SHARE) as u64),
            u64::MAX,
        )
    }

    pub fn weights(&self) -> Result<WeightRecords, StoreError> {
        Ok(self.json(WEIGHTS)?.unwrap_or_default())
    }

    /// Returns once the records are on disk.
    pub fn save_weights(&self, records: &WeightRecords) -> Result<(), StoreError> {
        let mut changes = Changes::default();
        changes.set(WEIGHTS, serde_json::to_vec(records).map_err(failed)?);
        self.0.database.commit(changes)
    }

    /// The latest `count` entries that pass `is_wanted` and are numbered below `before`, newest first, each
    /// with its number.
    pub fn audit(
        &self,
        before: u64,
        count: usize,
        is_wanted: impl Fn(&AuditEntry) -> bool,
    ) -> Result<Vec<(u64, AuditEntry)>, StoreError> {
        log::latest(&self.segment_dir(JOURNAL), before, count, is_wanted)
    }
}
