//! The inputs, recorded as the controller saw them, so that they replay to the same state.
//!
//! Each file holds a [`FileHeader`] followed by [`StoredRecord`]s. Both are encoded with postcard, so the
//! order of their fields is part of the format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use unstrand_controller::recording::{HistoryPosition, RecordedEvent, ReplayHeader};
use unstrand_model::message::Inputs;
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use crate::error::{StoreError, failed};
use crate::frames::Frames;
use crate::job_records::StoredJobs;
use crate::layout::HISTORY;
use crate::packing::{Legend, Packed, Unpacker};
use crate::segment_dir::{Segment, SegmentDir};
use crate::store::Store;

/// The extensions of history files. A replay can start at a `REPLAY_START` file, must restart at a `BREAK`
/// file, and can only continue through a `CONTINUATION` file.
pub(crate) const REPLAY_START: &str = "entrance";
pub(crate) const BREAK: &str = "break";
pub(crate) const CONTINUATION: &str = "sequel";

#[derive(Serialize, Deserialize)]
pub(crate) struct FileHeader {
    pub legend: Legend,
    /// An encoded [`ReplayHeader`]. It is empty in a `CONTINUATION` file.
    pub replay_header: ByteBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRecord {
    pub now: i64,
    pub samples: Packed,
    pub jobs: StoredJobs,
    /// A list of [`RecordedEvent`]s.
    pub events: ByteBuf,
}

pub(crate) struct Record {
    pub inputs: Inputs,
    pub now: Time,
    /// The position after this record.
    pub place: HistoryPosition,
    events: ByteBuf,
}

impl Record {
    pub fn events(&self) -> Result<Vec<RecordedEvent>, StoreError> {
        postcard::from_bytes(&self.events).map_err(failed)
    }
}

/// Where a replay can begin.
#[derive(Clone)]
pub(crate) struct ReplayStart {
    pub place: HistoryPosition,
    pub time: Time,
    /// Whether a replay must restart here, because the daemon started here or earlier records were lost.
    pub is_break: bool,
    segment: Segment,
}

impl ReplayStart {
    pub fn replay_header(&self) -> Result<Option<ReplayHeader>, StoreError> {
        let Some(mut frames) = Frames::open(&self.segment.path)? else { return Ok(None) };
        let file_header = frames.next_value::<FileHeader>()?;
        file_header
            .map(|file_header| {
                postcard::from_bytes(&file_header.replay_header).map_err(|cause| frames.damage(cause))
            })
            .transpose()
    }
}

#[derive(Clone)]
pub struct History {
    pub(crate) site: Arc<Site>,
    pub(crate) store: Store,
    /// The points that a source may or may not have.
    pub(crate) optional: Arc<[SignalId]>,
    /// Only the records between these two positions are visible.
    view: (HistoryPosition, HistoryPosition),
    /// If set, only this signal's samples are returned.
    only: Option<SignalId>,
}

impl Store {
    pub fn history(&self, site: Arc<Site>) -> History {
        History {
            site,
            store: self.clone(),
            optional: Arc::default(),
            view: (HistoryPosition::default(), HistoryPosition::END),
            only: None,
        }
    }

    /// The positions at which a replay can begin, oldest first.
    pub(crate) fn replay_starts(&self) -> Result<Vec<ReplayStart>, StoreError> {
        let replay_start = |segment: Segment| ReplayStart {
            place: HistoryPosition(segment.number, 0),
            time: segment.time,
            is_break: segment.mark == BREAK,
            segment,
        };
        Ok(self
            .segment_dir(HISTORY)
            .segments()?
            .into_iter()
            .filter(|segment| segment.mark != CONTINUATION)
            .map(replay_start)
            .collect())
    }

    /// When the latest record was made.
    pub fn last_recorded(&self) -> Result<Option<Time>, StoreError> {
        for segment in self.segment_dir(HISTORY).segments()?.iter().rev() {
            if let Some(time) = last_time(segment)? {
                return Ok(Some(time));
            }
        }
        Ok(None)
    }
}

pub(crate) fn last_time(segment: &Segment) -> Result<Option<Time>, StoreError> {
    let Some(mut frames) = Frames::open(&segment.path)? else { return Ok(None) };
    frames.next()?;
    frames.last()?.map(|bytes| Ok(Time(postcard::from_bytes(&bytes).map_err(failed)?))).transpose()
}

impl History {
    /// Window fills also load these points, in addition to the points that the state expects.
    pub fn with_optional(self, optional: Arc<[SignalId]>) -> Self {
        Self { optional, ..self }
    }

    pub(crate) fn between(&self, start: HistoryPosition, end: HistoryPosition) -> Self {
        Self { view: (start.max(self.view.0), end.min(self.view.1)), ..self.clone() }
    }

    pub(crate) fn of_signal(&self, only: Option<SignalId>) -> Self {
        Self { only, ..self.clone() }
    }

    /// The time at which history begins, if retention has deleted older files.
    pub(crate) fn cut_off(&self) -> Result<Option<Time>, StoreError> {
        Ok(self
            .store
            .segment_dir(HISTORY)
            .segments()?
            .first()
            .filter(|first| first.number > 1)
            .map(|first| first.time))
    }

    /// Calls `observe`, in order, for each time from `start` to `end` at which inputs arrived. Entities that
    /// the site no longer lists are left out.
    pub fn replay(
        &self,
        start: Time,
        end: Time,
        mut observe: impl FnMut(&mut Inputs, Time),
    ) -> Result<(), StoreError> {
        self.replay_while(start, end, |inputs, now| {
            observe(inputs, now);
            true
        })
    }

    /// Like [`Self::replay`], but stops when `observe` returns `false`.
    pub fn replay_while(
        &self,
        start: Time,
        end: Time,
        mut observe: impl FnMut(&mut Inputs, Time) -> bool,
    ) -> Result<(), StoreError> {
        self.records(start, end, |Record { mut inputs, now, .. }| {
            Ok(inputs == Inputs::default() || observe(&mut inputs, now))
        })
    }

    /// Like [`Self::replay`], but visits every record, and stops when `take` returns `false`.
    pub(crate) fn records(
        &self,
        start: Time,
        end: Time,
        mut take: impl FnMut(Record) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let (mut segments, (after, up_to)) = (self.store.segment_dir(HISTORY).segments()?, self.view);
        segments.retain(|segment| segment.number >= after.0 && HistoryPosition(segment.number, 0) < up_to);
        let mut latest = start;
        for segment in SegmentDir::during(segments, start, end) {
            let Some(mut frames) = Frames::open(&segment.path)? else { continue };
            let Some(FileHeader { legend, .. }) = frames.next_value()? else { continue };
            let mut unpacker = Unpacker::new(&legend, &self.site, self.only);
            for place in
                (1..).map(|count| HistoryPosition(segment.number, count)).take_while(|&place| place <= up_to)
            {
                let record = frames.next_value::<StoredRecord>()?.filter(|record| Time(record.now) <= end);
                let Some(StoredRecord { now, samples, jobs, events }) = record else { break };
                let now = Time(now);
                let samples =
                    unpacker.unpack(&samples, now).ok_or_else(|| frames.damage("a record makes no sense"))?;
                // Records out of order were made after the clock was set back.
                if place > after && now >= latest {
                    latest = now;
                    let inputs = Inputs { samples, ..jobs.decode(|number| unpacker.entity(number)) };
                    if !take(Record { inputs, now, place, events })? {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}
