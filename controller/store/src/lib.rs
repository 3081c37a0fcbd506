//! The data folder: a sled database for the state, files for the history, backups, and replays. This crate is
//! internal, and its API may change in any release.

// Each module imports only those that are listed before it.
mod error;
mod layout;
mod frames;
mod segment_dir;
mod log;
mod database;
mod spare_room;
mod bits;
mod decimal;
mod sample_coding;
mod legend;
mod name_table;
mod block;
mod open_block;
mod store;
mod journal;
mod texts;
mod saved_results;
mod ledger;
mod last_known;
mod job_records;
mod format_2;
mod history_files;
mod sample_source;
mod history;
mod validity;
mod thinned;
mod thinning;
mod recording;
mod checkpoint;
mod fill;
mod owner;
mod backup;
mod restore;
mod open;
pub mod replay;
#[cfg(test)]
mod history_tests;
#[cfg(test)]
mod tests;

pub use backup::is_backup;
pub use checkpoint::{Checkpoint, CheckpointPiece};
pub use error::StoreError;
pub use history::History;
pub use last_known::LastReadings;
pub use ledger::LedgerWriter;
pub use recording::HistoryWriter;
pub use restore::{is_restore_waiting, stage_restore};
pub use saved_results::{Ended, MAX_ENDED, SavedResultsWriter};
pub use store::Store;
