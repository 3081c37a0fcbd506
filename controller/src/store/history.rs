//! The inputs, recorded as the controller saw them, so that they replay to the same state.
//!
//! Tree `names` maps a number to a signal's or GPU's name. Tree `history` maps a [`Position`] to a [`Part`].

use std::collections::HashMap;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cues::CueTrees;
use super::job_records::{self, JobNews, StoredJob};
use super::{Store, StoreError, failed};
use crate::input::{Fault, Inputs, Sample};
use crate::replay::Cues;
use crate::signal::SignalId;
use crate::site::Site;
use crate::time::{Span, Time};

/// About 32 KiB a value. sled is slow with tiny values, and leaks disk with very large ones.
const SAMPLES_PER_PART: usize = 2000;
/// A longer gap between two records is time spent stopped, or a step of the clock, and ages nothing.
const LONGEST_COUNTED_GAP: Span = Span::minutes(5);

/// A place between two records: the key of the part before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bookmark(pub(super) [u8; 16]);

impl Bookmark {
    pub(crate) const END: Self = Self([u8::MAX; 16]);
}

/// How much had been recorded up to and including a part. Retention counts in these, never by the clock.
#[derive(Clone, Copy, Default)]
struct Position {
    millis: u64,
    bytes: u64,
}

impl Position {
    fn key(self) -> [u8; 16] {
        (u128::from(self.millis) << 64 | u128::from(self.bytes)).to_be_bytes()
    }

    fn from_key(key: &[u8]) -> Result<Self, StoreError> {
        let both = u128::from_be_bytes(key.try_into().map_err(failed)?);
        Ok(Self { millis: (both >> 64) as u64, bytes: both as u64 })
    }
}

/// Encoded with postcard, so the order of fields is the format.
#[derive(Serialize, Deserialize)]
struct Part {
    now: i64,
    /// Whether it completes the inputs of its moment.
    is_last: bool,
    samples: Vec<StoredSample>,
    jobs: Vec<StoredJob>,
}

#[derive(Serialize, Deserialize)]
struct StoredSample {
    name: u32,
    age: i64,
    fresh_for: i64,
    value: Result<f64, Fault>,
}

#[derive(Clone)]
pub struct History {
    site: Arc<Site>,
    names: sled::Tree,
    parts: sled::Tree,
    pub(crate) cues: CueTrees,
    /// It shows only the records between these two.
    view: (Bookmark, Bookmark),
}

impl History {
    pub(super) fn open(db: &sled::Db, site: Arc<Site>) -> Result<Self, StoreError> {
        let (names, parts) = (db.open_tree("names")?, db.open_tree("history")?);
        Ok(Self { site, names, parts, cues: CueTrees::open(db)?, view: (Bookmark::default(), Bookmark::END) })
    }

    pub(crate) fn between(&self, start: Bookmark, end: Bookmark) -> Self {
        Self { view: (start.max(self.view.0), end.min(self.view.1)), ..self.clone() }
    }

    fn names(&self) -> Result<Vec<String>, StoreError> {
        self.names.iter().values().map(|name| String::from_utf8(name?.to_vec()).map_err(failed)).collect()
    }

    /// Gives each moment from `start` to `end` at which something arrived, in order. What the site no longer lists is
    /// left out.
    pub fn replay(
        &self,
        start: Time,
        end: Time,
        mut observe: impl FnMut(&mut Inputs, Time),
    ) -> Result<(), StoreError> {
        self.records(start, end, |mut inputs, now, _| {
            if inputs != Inputs::default() {
                observe(&mut inputs, now);
            }
            Ok(true)
        })
    }

    /// The same for every record, with the place after it, for as long as `take` wants more.
    pub(crate) fn records(
        &self,
        start: Time,
        end: Time,
        mut take: impl FnMut(Inputs, Time, Bookmark) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        if self.view.0 >= self.view.1 {
            return Ok(());
        }
        let mut keys = None;
        for entry in self.parts.range((Excluded(self.view.0.0), Included(self.view.1.0))).rev() {
            let (key, part) = entry?;
            if time_of(&part)? < start {
                break;
            }
            keys.get_or_insert((key.clone(), key.clone())).0 = key.clone();
        }
        let Some((first, last)) = keys else { return Ok(()) };

        let names = self.names()?;
        let points: Vec<_> = names.iter().map(|name| self.site.point(name)).collect();
        let entity = |number: u32| self.site.entity(names.get(number as usize)?);
        let (mut inputs, mut latest) = (Inputs::default(), Time::LONG_AGO);
        for entry in self.parts.range(first..=last) {
            let (key, bytes) = entry?;
            // Records out of order were made before the clock was set back.
            if !(latest..=end).contains(&time_of(&bytes)?) {
                continue;
            }
            let (part, rest): (Part, _) = postcard::take_from_bytes(&bytes).map_err(failed)?;
            let now = Time(part.now);
            latest = now;
            inputs.samples.extend(part.samples.into_iter().filter_map(
                |StoredSample { name, age, fresh_for, value }| {
                    Some(Sample {
                        signal: (*points.get(name as usize)?)?,
                        time: now - Span(age),
                        value,
                        fresh_for: Span(fresh_for),
                    })
                },
            ));
            let news = if rest.is_empty() {
                JobNews::default()
            } else {
                postcard::from_bytes(rest).map_err(failed)?
            };
            inputs.append(job_records::decode(part.jobs, news, entity));
            if part.is_last
                && !take(std::mem::take(&mut inputs), now, Bookmark(Position::from_key(&key)?.key()))?
            {
                break;
            }
        }
        Ok(())
    }

    /// There must be only one writer at a time.
    pub fn writer(&self) -> Result<HistoryWriter, StoreError> {
        let numbers = self.names()?.into_iter().zip(0..).collect();
        let position =
            self.parts.last()?.map(|(key, _)| Position::from_key(&key)).transpose()?.unwrap_or_default();
        Ok(HistoryWriter {
            history: self.clone(),
            numbers,
            by_signal: HashMap::new(),
            position,
            last_time: None,
        })
    }
}

impl Store {
    /// When the latest record was made.
    pub fn last_recorded(&self) -> Result<Option<Time>, StoreError> {
        self.db.open_tree("history")?.last()?.map(|(_, part)| time_of(&part)).transpose()
    }
}

fn time_of(part: &[u8]) -> Result<Time, StoreError> {
    Ok(Time(postcard::take_from_bytes(part).map_err(failed)?.0))
}

pub struct HistoryWriter {
    history: History,
    numbers: HashMap<String, u32>,
    by_signal: HashMap<SignalId, u32>,
    position: Position,
    last_time: Option<Time>,
}

impl HistoryWriter {
    pub fn append(&mut self, inputs: &Inputs, now: Time) -> Result<(), StoreError> {
        self.append_with(inputs, &Cues::default(), now)
    }

    pub fn append_with(&mut self, inputs: &Inputs, cues: &Cues, now: Time) -> Result<(), StoreError> {
        self.position.bytes += self.history.cues.begin(Bookmark(self.position.key()), cues)?;
        let gap = self
            .last_time
            .replace(now)
            .map_or(Span::ZERO, |last| (now - last).clamp(Span::ZERO, LONGEST_COUNTED_GAP));
        self.position.millis += gap.0.unsigned_abs();

        let part_count = inputs.samples.len().div_ceil(SAMPLES_PER_PART).max(1);
        let mut chunks = inputs.samples.chunks(SAMPLES_PER_PART);
        for number in 1..=part_count {
            let is_last = number == part_count;
            let samples = chunks
                .next()
                .unwrap_or_default()
                .iter()
                .map(|sample| self.sample(sample, now))
                .collect::<Result<_, _>>()?;
            let (jobs, news) = if is_last {
                job_records::encode(inputs, |entity| self.number(self.history.site.name_of(entity).into()))?
            } else {
                (Vec::new(), None)
            };
            let mut bytes =
                postcard::to_stdvec(&Part { now: now.0, is_last, samples, jobs }).map_err(failed)?;
            if let Some(news) = news {
                bytes = postcard::to_extend(&news, bytes).map_err(failed)?;
            }
            self.position.bytes += (bytes.len() + size_of::<Position>()) as u64;
            if is_last {
                let script = postcard::to_stdvec(&cues.script).map_err(failed)?;
                self.position.bytes += script.len() as u64;
                self.history.cues.end(Bookmark(self.position.key()), &script)?;
            }
            self.history.parts.insert(self.position.key(), bytes)?;
        }
        self.prune()
    }

    fn prune(&self) -> Result<(), StoreError> {
        let retention = self.history.site.history;
        while let Some((key, _)) = self.history.parts.first()? {
            let oldest = Position::from_key(&key)?;
            let (age, size) = (self.position.millis - oldest.millis, self.position.bytes - oldest.bytes);
            if age <= retention.keep.0.unsigned_abs() && size as f64 <= retention.max_size.0 {
                break;
            }
            self.history.parts.remove(key)?;
            self.history.cues.prune(Bookmark(oldest.key()))?;
        }
        Ok(())
    }

    fn sample(&mut self, sample: &Sample, now: Time) -> Result<StoredSample, StoreError> {
        let name = match self.by_signal.get(&sample.signal) {
            Some(&number) => number,
            None => {
                let number = self.number(self.history.site.signal_name(sample.signal))?;
                self.by_signal.insert(sample.signal, number);
                number
            }
        };
        Ok(StoredSample {
            name,
            age: (now - sample.time).0,
            fresh_for: sample.fresh_for.0,
            value: sample.value,
        })
    }

    fn number(&mut self, name: String) -> Result<u32, StoreError> {
        if let Some(&number) = self.numbers.get(&name) {
            return Ok(number);
        }
        let number = self.numbers.len() as u32;
        self.history.names.insert(number.to_be_bytes(), name.as_bytes())?;
        self.numbers.insert(name, number);
        Ok(number)
    }
}
