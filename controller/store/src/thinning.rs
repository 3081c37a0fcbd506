//! The downsampled history that remains after `keep`: each signal's minimum, mean and maximum over fixed
//! steps.
//!
//! Each file holds a [`Legend`] followed by [`Step`]s, encoded with postcard.

use serde::{Deserialize, Serialize};
use strum::{EnumCount, VariantArray};
use unstrand_controller::state::HistoryBucket;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::message::{Fault, Sample};
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};

use crate::error::{StoreError, failed};
use crate::frames::Frames;
use crate::history::History;
use crate::layout::{THINNED_BUILDING, THINNED_MACHINES};
use crate::packing::{Grid, Legend, Numbering, Packed, Packer, Unpacker};
use crate::segment_dir::{SegmentDir, SegmentWriter};

/// Each tier's share of `max_size`.
const TIER_SHARE: f64 = 1.0 / 8.0;
const FILES_PER_TIER: f64 = 16.0;
const MAX_STEPS_PER_FILE: u32 = 288;
const SIGNIFICANT_DIGITS: i32 = 5;

/// Nodes and GPUs have their own tier, because they are so numerous that they would crowd out the building's
/// signals.
#[derive(Clone, Copy, PartialEq, EnumCount, VariantArray)]
pub(crate) enum Tier {
    Building,
    Machines,
}

impl Tier {
    pub(crate) const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("it has them all");

    pub fn of(entity: Entity) -> Self {
        if entity.kind() < EntityKind::Node { Self::Building } else { Self::Machines }
    }

    pub fn step(self) -> Span {
        Span::minutes(if self == Self::Building { 5 } else { 15 })
    }

    fn segment_dir(self, history: &History) -> SegmentDir {
        history.store.segment_dir(if self == Self::Building { THINNED_BUILDING } else { THINNED_MACHINES })
    }
}

#[derive(Serialize, Deserialize)]
struct Step {
    from: i64,
    to: i64,
    /// The minimum, the mean and the maximum. A sample's `fresh_for` holds how long the signal was good
    /// during the step.
    statistics: [Packed; 3],
}

#[derive(Default)]
struct Tally {
    /// The latest good reading, which is not counted yet: its signal, its value, and the start and end of its
    /// validity.
    latest: Option<(SignalId, f64, Time, Time)>,
    value_seconds: f64,
    seconds: f64,
    min: f64,
    max: f64,
}

impl Tally {
    /// Adds the latest reading, weighted by how long it was valid between `from` and `to`.
    fn count(&mut self, from: Time, to: Time) {
        let Some((_, value, time, until)) = self.latest else { return };
        let seconds = (to.min(until) - from.max(time)).as_seconds();
        if seconds > 0.0 {
            (self.min, self.max) =
                if self.seconds > 0.0 { (self.min.min(value), self.max.max(value)) } else { (value, value) };
            (self.value_seconds, self.seconds) =
                (self.value_seconds + value * seconds, self.seconds + seconds);
        }
    }
}

pub(crate) struct Thinner {
    tier: Tier,
    history: History,
    numbering: Numbering,
    tallies: Grid<Tally>,
    /// The start of the current step. The first step starts at the first record rather than on a round time.
    from: Option<Time>,
    file: Option<(SegmentWriter, Packer, u32)>,
}

impl Thinner {
    pub fn new(tier: Tier, history: &History) -> Self {
        let numbering = Numbering::new(&history.site);
        Self { tier, history: history.clone(), numbering, tallies: Grid::default(), from: None, file: None }
    }

    pub fn add<'a>(
        &mut self,
        samples: impl Iterator<Item = &'a Sample> + Clone,
        now: Time,
    ) -> Result<(), StoreError> {
        let (from, step) = (*self.from.get_or_insert(now), self.tier.step());
        let end = from.floor(step) + step;
        if (from..end).contains(&now) {
            samples.for_each(|sample| self.take(sample, from, now));
            return Ok(());
        }
        samples.clone().filter(|sample| sample.time < end).for_each(|sample| self.take(sample, from, now));
        let closed = self.close(end);
        let from = *self.from.insert(now.floor(step));
        samples.filter(|sample| sample.time >= end).for_each(|sample| self.take(sample, from, now));
        closed
    }

    /// Applies the same rules as the state: a sample is not counted if it is implausible, dated in the future
    /// or older than the latest one.
    fn take(&mut self, &Sample { signal: id, time, value, fresh_for }: &Sample, from: Time, now: Time) {
        if Tier::of(id.entity) != self.tier || value == Err(Fault::UnknownAge) {
            return;
        }
        let value = value.ok().filter(|value| time <= now && self.history.site.plausible(id).contains(value));
        let tally = self.tallies.at(id.signal.index(), self.numbering.of(id.entity));
        match (value, &mut tally.latest) {
            (Some(_), Some((_, _, newest, _))) if time < *newest => {}
            (Some(value), _) => {
                tally.count(from, time);
                tally.latest = Some((id, value, time, time + fresh_for));
            }
            (None, Some((.., until))) => *until = time.min(now).min(*until),
            (None, None) => {}
        }
    }

    pub fn close(&mut self, to: Time) -> Result<(), StoreError> {
        let Some(from) = self.from.filter(|&from| from < to) else { return Ok(()) };
        self.tallies.0.iter_mut().flatten().for_each(|tally| tally.count(from, to));
        let has_any = self.tallies.0.iter().flatten().any(|tally| tally.seconds > 0.0);
        let written = if has_any { self.write(from, to) } else { Ok(()) };
        self.tallies
            .0
            .iter_mut()
            .flatten()
            .for_each(|tally| (tally.value_seconds, tally.seconds) = (0.0, 0.0));
        written
    }

    fn write(&mut self, from: Time, to: Time) -> Result<(), StoreError> {
        let (segment_dir, budget) =
            (self.tier.segment_dir(&self.history), self.history.site.history.max_size.0 * TIER_SHARE);
        let has_room = |(file, _, steps): &(SegmentWriter, _, u32)| {
            *steps < MAX_STEPS_PER_FILE && (file.bytes as f64) < budget / FILES_PER_TIER
        };
        let (mut file, mut packer, steps) = match self.file.take().filter(has_room) {
            Some(open) => open,
            None => {
                segment_dir.prune(budget as u64, 0)?;
                let legend = postcard::to_stdvec(&Legend::of(&self.history.site)).map_err(failed)?;
                (segment_dir.begin(from, u64::MAX, "steps", &legend)?, Packer::new(self.numbering), 0)
            }
        };
        let statistics: [fn(&Tally) -> f64; 3] =
            [|tally| tally.min, |tally| tally.value_seconds / tally.seconds, |tally| tally.max];
        let statistics = statistics.map(|statistic| {
            let sample = |tally: &Tally| {
                let (signal, fresh_for) =
                    (tally.latest?.0, Span::seconds((tally.seconds - 1e-6).ceil() as i64));
                (tally.seconds > 0.0).then(|| Sample {
                    signal,
                    time: from,
                    value: Ok(rounded(statistic(tally))),
                    fresh_for,
                })
            };
            packer.pack(self.tallies.0.iter().flatten().filter_map(sample), from)
        });
        file.append(&postcard::to_stdvec(&Step { from: from.0, to: to.0, statistics }).map_err(failed)?)?;
        self.file = Some((file, packer, steps + 1));
        Ok(())
    }
}

/// Rounds to `SIGNIFICANT_DIGITS`. Further digits would be noise, and would take most of the space.
fn rounded(value: f64) -> f64 {
    let places = (SIGNIFICANT_DIGITS - 1 - value.abs().log10().floor().max(-20.0) as i32).clamp(0, 9);
    (value * 10_f64.powi(places)).round() / 10_f64.powi(places)
}

impl History {
    /// Calls `take` with each of a signal's steps that overlap the period and how long the signal was good in
    /// it, until `take` returns `false`.
    pub(crate) fn thinned(
        &self,
        id: SignalId,
        (start, end): (Time, Time),
        mut take: impl FnMut(HistoryBucket, Span) -> bool,
    ) -> Result<(), StoreError> {
        let mut latest = start;
        for segment in SegmentDir::during(Tier::of(id.entity).segment_dir(self).segments()?, start, end) {
            let Some(mut frames) = Frames::open(&segment.path)? else { continue };
            let Some(legend) = frames.next_value()? else { continue };
            let mut unpacker = Unpacker::new(&legend, &self.site, Some(id));
            while let Some(Step { from, to, statistics }) =
                frames.next_value::<Step>()?.filter(|step| Time(step.from) < end)
            {
                let (from, to) = (Time(from), Time(to));
                let samples: Option<Vec<_>> =
                    statistics.iter().map(|packed| unpacker.unpack(packed, from)).collect();
                let samples = samples.ok_or_else(|| frames.damage("a step makes no sense"))?.concat();
                let values: Vec<_> = samples.iter().flat_map(|sample| sample.value).collect();
                if let (&[min, mean, max], true) = (&values[..], to > latest) {
                    latest = to;
                    if !take(HistoryBucket { from, to, min, mean, max }, samples[0].fresh_for) {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}
