//! A checkpoint is a copy of the state's windows. It saves a large site most of its history replay at
//! startup.
//!
//! The checkpoint is a cache and not part of the store format. It is ignored if it does not match this build,
//! site file and policies.
//!
//! The series are copied one piece at a time while the state keeps changing, so that the control loop never
//! waits long. A replay starts from where the copying started, and each series skips the samples that it
//! already has.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unstrand_controller::recording::HistoryPosition;
use unstrand_controller::state::{Rows, State, StateCheckpoint, WindowSpec};
use unstrand_model::time::{Span, Time};

use crate::error::{StoreError, failed};
use crate::frames::{self, Frames};
use crate::history::History;
use crate::layout::{CHECKPOINT, Draft};
use crate::recording::HistoryWriter;

/// Increment this on any change to the content or meaning of [`StateCheckpoint`] or of a series.
const LAYOUT_VERSION: u32 = 6;
/// Limits how long copying may take. For that period, a replay derives signals from readings that are newer
/// than its own position.
const MAX_COPY_TIME: Span = Span::minutes(1);

pub struct Checkpoint(StateCheckpoint);

/// A piece of a checkpoint that has not been copied yet.
pub struct CheckpointPiece {
    rows: Rows,
    began: Time,
    windows: Arc<[WindowSpec]>,
}

#[derive(Serialize, Deserialize)]
struct CheckpointHeader {
    made_by: (u32, String, Option<String>),
    now: Time,
    /// The position after the last record that every piece includes.
    place: HistoryPosition,
}

impl Checkpoint {
    /// Pass the result to [`HistoryWriter::keep`] right after appending the last record that the state has
    /// ingested.
    pub fn of(state: &State) -> Self {
        Self(state.gathered())
    }
}

impl CheckpointPiece {
    /// Returns `None` if the piece would be inconsistent with the earlier ones, because copying took too long
    /// or the windows changed.
    pub fn copy(&self, state: &State) -> Option<Vec<u8>> {
        let fits = state.now() - self.began <= MAX_COPY_TIME && state.windows() == &*self.windows;
        fits.then(|| postcard::to_io(&state.series_in(&self.rows), Vec::new()).ok())?
    }
}

impl HistoryWriter {
    /// Writes a checkpoint. If `copy` returns `None` for any piece, the previous checkpoint is kept.
    pub fn keep(
        &self,
        Checkpoint(gathered): Checkpoint,
        mut copy: impl FnMut(CheckpointPiece) -> Option<Vec<u8>>,
    ) -> Result<(), StoreError> {
        let Some((history, place)) = self.place() else { return Ok(()) };
        let mut draft = Draft::of(history.store.folder().join(CHECKPOINT))?;
        let header = CheckpointHeader { made_by: history.writer_version(), now: gathered.now, place };
        for body in [postcard::to_stdvec(&header), postcard::to_stdvec(&gathered)] {
            frames::append(&mut draft.file, &body.map_err(failed)?)?;
        }
        let (began, windows) = (gathered.now, Arc::<[_]>::from(gathered.windows));
        for rows in gathered.rows {
            let Some(body) = copy(CheckpointPiece { rows, began, windows: windows.clone() }) else {
                return Ok(());
            };
            frames::append(&mut draft.file, &body)?;
        }
        Ok(draft.replace_original()?)
    }
}

impl History {
    fn writer_version(&self) -> (u32, String, Option<String>) {
        (LAYOUT_VERSION, env!("CARGO_PKG_VERSION").into(), self.site.version.as_deref().map(Into::into))
    }

    /// Loads the checkpoint into the state if it was made between `start` and `end` and has all of the
    /// state's windows. Returns the position from which to replay.
    pub(crate) fn resume(&self, state: &mut State, start: Time, end: Time) -> Option<HistoryPosition> {
        let mut frames = Frames::open(&self.store.folder().join(CHECKPOINT)).ok()??;
        let CheckpointHeader { made_by, now, place } = frames.next_value().ok()??;
        if made_by != self.writer_version() || !(start..=end).contains(&now) {
            return None;
        }
        let gathered = frames.next_value().ok()??;
        state.restore_checkpoint(gathered, || frames.next_value().ok()?).map(|()| place)
    }
}
