//! A copy of the state's windows, which spares a large site most of its replay at a start.
//!
//! It is a cache and no part of the format: one that does not suit this build, site file and policies is passed over.

use serde::{Deserialize, Serialize};

use super::frames::{self, Frames};
use super::{Bookmark, CHECKPOINT, History, HistoryWriter, StoreError, failed, history, replace_file};
use crate::state::{Learnt, State};
use crate::time::Time;

/// Raise it with any change to what [`Learnt`] holds or means.
const LAYOUT: u32 = 1;
/// Room that is not used costs nothing, and growing into it would copy hundreds of megabytes.
const ROOM_PER_GPU: usize = 8 * 1024;

pub struct Checkpoint {
    now: Time,
    learnt: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    made_by: (u32, String, Option<String>),
    now: Time,
    /// After the last record that went into it.
    place: Bookmark,
}

impl Checkpoint {
    /// It must be stored right after the record that the state has last taken in.
    pub fn of(state: &mut State) -> Result<Self, StoreError> {
        let room = Vec::with_capacity(ROOM_PER_GPU * state.site().gpus.len());
        Ok(Self {
            now: state.now(),
            learnt: state.lend_learnt(|learnt| postcard::to_io(learnt, room)).map_err(failed)?,
        })
    }
}

impl HistoryWriter {
    pub fn keep(&self, Checkpoint { now, learnt }: Checkpoint) -> Result<(), StoreError> {
        let (Some((history, place)), mut file) = (self.place(), Vec::new()) else { return Ok(()) };
        frames::append(
            &mut file,
            &postcard::to_stdvec(&Label { made_by: history.maker(), now, place }).map_err(failed)?,
        )?;
        frames::append(&mut file, &learnt)?;
        Ok(replace_file(&history.store.folder().join(CHECKPOINT), &file)?)
    }
}

impl History {
    fn maker(&self) -> (u32, String, Option<String>) {
        (LAYOUT, env!("CARGO_PKG_VERSION").into(), self.site.version.as_deref().map(Into::into))
    }

    /// Brings the state up to a checkpoint from that period, if there is one that has all of its windows.
    pub(super) fn resume(&self, state: &mut State, start: Time, end: Time) -> Option<Bookmark> {
        let mut frames = Frames::open(&self.store.folder().join(CHECKPOINT)).ok()??;
        let Label { made_by, now, place } = history::next(&mut frames).ok()??;
        if made_by != self.maker() || !(start..=end).contains(&now) {
            return None;
        }
        state.adopt_learnt(history::next::<Learnt>(&mut frames).ok()??).then_some(place)
    }
}
