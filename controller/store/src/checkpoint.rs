//! A copy of the state's windows, which spares a large site most of its replay at a start.
//!
//! It is a cache and no part of the format: one that does not suit this build, site file and policies is passed over.
//!
//! The series are copied a piece at a time while the state moves on, so that control never waits for long. A replay
//! begins where the copying did, and a series passes over the samples that it already has.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unstrand_controller::recording::HistoryPosition;
use unstrand_controller::state::{Gathered, Rows, State, WindowSpec};
use unstrand_model::time::{Span, Time};

use crate::error::{StoreError, failed};
use crate::frames::{self, Frames};
use crate::history::History;
use crate::layout::{CHECKPOINT, Draft};
use crate::recording::HistoryWriter;

/// Raise it with any change to what [`Gathered`] or a series holds or means.
const LAYOUT: u32 = 3;
/// For this long, a replay would derive signals from readings that are ahead of it.
const MAX_COPY_TIME: Span = Span::minutes(1);

pub struct Checkpoint(Gathered);

/// One that has yet to be copied.
pub struct Piece {
    rows: Rows,
    began: Time,
    windows: Arc<[WindowSpec]>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    made_by: (u32, String, Option<String>),
    now: Time,
    /// After the last record that went into all of it.
    place: HistoryPosition,
}

impl Checkpoint {
    /// It must be kept right after the record that the state has last taken in.
    pub fn of(state: &State) -> Self {
        Self(state.gathered())
    }
}

impl Piece {
    /// `None` if it would not fit the pieces before it.
    pub fn copy(&self, state: &State) -> Option<Vec<u8>> {
        let fits = state.now() - self.began <= MAX_COPY_TIME && state.windows() == &*self.windows;
        fits.then(|| postcard::to_io(&state.series_in(&self.rows), Vec::new()).ok())?
    }
}

impl HistoryWriter {
    /// Where `copy` fails to give a piece, the checkpoint before stays.
    pub fn keep(
        &self,
        Checkpoint(gathered): Checkpoint,
        mut copy: impl FnMut(Piece) -> Option<Vec<u8>>,
    ) -> Result<(), StoreError> {
        let Some((history, place)) = self.place() else { return Ok(()) };
        let mut draft = Draft::of(history.store.folder().join(CHECKPOINT))?;
        let label = Label { made_by: history.maker(), now: gathered.now, place };
        for body in [postcard::to_stdvec(&label), postcard::to_stdvec(&gathered)] {
            frames::append(&mut draft.file, &body.map_err(failed)?)?;
        }
        let (began, windows) = (gathered.now, Arc::<[_]>::from(gathered.windows));
        for rows in gathered.rows {
            let Some(body) = copy(Piece { rows, began, windows: windows.clone() }) else { return Ok(()) };
            frames::append(&mut draft.file, &body)?;
        }
        Ok(draft.replace_original()?)
    }
}

impl History {
    fn maker(&self) -> (u32, String, Option<String>) {
        (LAYOUT, env!("CARGO_PKG_VERSION").into(), self.site.version.as_deref().map(Into::into))
    }

    /// Brings the state up to a checkpoint from that period, if there is one that has all of its windows.
    pub(crate) fn resume(&self, state: &mut State, start: Time, end: Time) -> Option<HistoryPosition> {
        let mut frames = Frames::open(&self.store.folder().join(CHECKPOINT)).ok()??;
        let Label { made_by, now, place } = frames.next_value().ok()??;
        if made_by != self.maker() || !(start..=end).contains(&now) {
            return None;
        }
        let gathered = frames.next_value().ok()??;
        state.adopt_gathered(gathered, || frames.next_value().ok()?).map(|()| place)
    }
}
