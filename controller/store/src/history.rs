//! The inputs, recorded as the controller saw them, so that they replay to the same state.

use std::sync::Arc;

use serde_bytes::ByteBuf;
use unstrand_controller::recording::{HistoryPosition, RecordedEvent, ReplayHeader};
use unstrand_model::message::Inputs;
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use crate::error::{StoreError, failed};
use crate::format_2::Unpacker;
use crate::frames::Frames;
use crate::history_files::{BlockPlace, Entry, FileHeader, FileKind, StoredRecord, entry_of, last_time};
use crate::layout::HISTORY;
use crate::sample_source::{LoadedBlock, SampleSource, Unreadable};
use crate::segment_dir::{Segment, SegmentDir};
use crate::store::Store;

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
    /// If set, files of format 2 give only this signal's samples.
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
        let replay_start = |segment: Segment| {
            let entry = entry_of(&segment).filter(|&entry| entry != Entry::Continuation)?;
            let place = HistoryPosition(segment.number, 0);
            Some(ReplayStart { place, time: segment.time, is_break: entry == Entry::Break, segment })
        };
        Ok(self.record_files()?.into_iter().filter_map(replay_start).collect())
    }

    /// When the latest record was made.
    pub fn last_recorded(&self) -> Result<Option<Time>, StoreError> {
        for segment in self.record_files()?.iter().rev() {
            if let Some(time) = last_time(segment)? {
                return Ok(Some(time));
            }
        }
        Ok(None)
    }
}

impl History {
    pub fn retention(&self) -> unstrand_model::site::Retention {
        self.site.history
    }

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

    /// Calls `observe`, in order, for each time from `start` to `end` at which inputs arrived. Entities that
    /// the site no longer lists are left out. It stops when `observe` returns `false`.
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

    /// Like [`Self::replay_while`], but also visits the records without inputs.
    pub(crate) fn records(
        &self,
        start: Time,
        end: Time,
        mut take: impl FnMut(Record) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let (all, (after, up_to)) = (self.store.segment_dir(HISTORY).segments()?, self.view);
        let (mut files, blocks): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|file| entry_of(file).is_some());
        files.retain(|file| file.number >= after.0 && HistoryPosition(file.number, 0) < up_to);
        let (mut replay, mut loaded) =
            (Replay { view: self.view, latest: start, end, take: &mut take }, None);
        for file in SegmentDir::during(&files, start, end) {
            // A block is written before its records, so it has the samples of all that were there when listed.
            let Some(mut frames) = Frames::open(&file.path)?.map(|frames| frames.up_to(file.bytes)) else {
                continue;
            };
            let should_continue = if let Some(FileKind::Format2(_)) = FileKind::of(file) {
                let Some(FileHeader { legend, .. }) = frames.next_value()? else { continue };
                replay.file(file, frames, &mut Unpacker::new(legend.resolve(&self.site), self.only))?
            } else {
                let Some((FileHeader { legend, .. }, BlockPlace { block, counts })) = frames.next_value()?
                else {
                    continue;
                };
                loaded.take_if(|loaded: &mut LoadedBlock| loaded.number != block);
                if loaded.is_none()
                    && let Some(file) = blocks.iter().find(|file| file.number == block)
                {
                    loaded = LoadedBlock::load(file, &legend, &self.site)?;
                }
                let Some(loaded) = &mut loaded else { continue };
                loaded.skip_to(&counts).ok_or_else(|| frames.damage(MALFORMED))?;
                replay.file(file, frames, loaded)?
            };
            if !should_continue {
                break;
            }
        }
        Ok(())
    }
}

const MALFORMED: &str = "a record makes no sense";

struct Replay<'a> {
    view: (HistoryPosition, HistoryPosition),
    /// The time of the latest record that was taken, and before that the start of the period.
    latest: Time,
    end: Time,
    take: &'a mut dyn FnMut(Record) -> Result<bool, StoreError>,
}

impl Replay<'_> {
    /// Returns whether the replay is to go on with the next file.
    fn file<S: SampleSource>(
        &mut self,
        file: &Segment,
        mut frames: Frames,
        source: &mut S,
    ) -> Result<bool, StoreError> {
        let (after, up_to) = self.view;
        for place in
            (1..).map(|count| HistoryPosition(file.number, count)).take_while(|&place| place <= up_to)
        {
            let record =
                frames.next_value::<StoredRecord<S::Stored>>()?.filter(|record| Time(record.now) <= self.end);
            let Some(StoredRecord { now, samples, jobs, events }) = record else { break };
            // Records out of order were made after the clock was set back.
            let (now, is_wanted) = (Time(now), place > after && Time(now) >= self.latest);
            let samples = match source.read(&samples, now, is_wanted) {
                Ok(samples) => samples,
                Err(Unreadable::CutShort) => break,
                Err(Unreadable::Malformed) => return Err(frames.damage(MALFORMED)),
            };
            if is_wanted {
                self.latest = now;
                let inputs =
                    Inputs { samples, ..jobs.decode(|number| source.legend().entity(number as usize)) };
                if !(self.take)(Record { inputs, now, place, events })? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
