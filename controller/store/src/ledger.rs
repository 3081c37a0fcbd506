//! The ledger: a log with one JSON entry for each quarter of an hour, for the cooling model and for statements.

use unstrand_controller::state::COOLING_MEMORY;
use unstrand_model::ledger::{INTERVAL, LedgerEntry};
use unstrand_model::site::Retention;
use unstrand_model::time::{Span, Time};

use crate::error::StoreError;
use crate::layout::LEDGER;
use crate::log::{self, LogWriter};
use crate::store::Store;

/// The ledger's share of `max_size`. The clock never deletes from it.
const LEDGER_SHARE: f64 = 1.0 / 32.0;
const MIN_LEDGER_BYTES: u64 = 4 * 1024 * 1024;
const DAY: Span = Span::days(1);

pub struct LedgerWriter {
    log: LogWriter,
    max_bytes: u64,
}

impl LedgerWriter {
    /// Returns once the entry is on disk.
    pub fn append(&mut self, entry: &LedgerEntry) -> Result<(), StoreError> {
        self.log.append(&[entry], self.max_bytes, u64::MAX)
    }
}

impl Store {
    /// There must be only one writer at a time.
    pub fn ledger_writer(&self, retention: Retention) -> Result<LedgerWriter, StoreError> {
        let max_bytes = MIN_LEDGER_BYTES.max((retention.max_size.0 * LEDGER_SHARE) as u64);
        Ok(LedgerWriter { log: LogWriter::open(self.segment_dir(LEDGER))?, max_bytes })
    }

    /// The entries that end after `from` and no later than `to`, oldest first.
    pub fn ledger(&self, from: Time, to: Time) -> Result<Vec<LedgerEntry>, StoreError> {
        let mut entries = log::back_to(&self.segment_dir(LEDGER), |entry: &LedgerEntry| entry.end <= from)?;
        entries.retain(|entry| entry.end > from && entry.end <= to);
        entries.sort_by_key(|entry| entry.end);
        Ok(entries)
    }

    /// The entries of a period, and before them those that the cooling model still learns from. They begin with a whole
    /// day, so that a replay learns from the same ones as the daemon did.
    pub fn ledger_with_memory(&self, from: Time, to: Time) -> Result<Vec<LedgerEntry>, StoreError> {
        self.ledger(from.floor(DAY) - COOLING_MEMORY, to)
    }

    /// The entries that a [`Statement`](unstrand_controller::statement::Statement) of this period needs.
    pub fn ledger_for_statement(&self, (from, to): (Time, Time)) -> Result<Vec<LedgerEntry>, StoreError> {
        self.ledger_with_memory(from, to + INTERVAL)
    }
}
