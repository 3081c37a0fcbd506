//! The files of the downsampled history: each signal's minimum, mean and maximum over fixed steps.
//!
//! A file starts with the names of its signals. Each step is then a [`StepHeader`] and a table of the entities
//! by name. All are encoded with postcard, so the order of fields is part of the format.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use strum::{EnumCount, VariantArray};
use unstrand_controller::state::HistoryBucket;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::{Span, Time};

use crate::decimal::{Decimal, rounded};
use crate::error::StoreError;
use crate::format_2;
use crate::frames::Frames;
use crate::history::History;
use crate::layout::{THINNED_BUILDING, THINNED_MACHINES};
use crate::legend::SignalNames;
use crate::name_table::Directory;
use crate::segment_dir::SegmentDir;

pub(crate) const EXTENSION: &str = "tables";

/// Nodes, GPUs and jobs have their own tier, because they are so numerous that they would crowd out the building's
/// signals.
#[derive(Clone, Copy, PartialEq, EnumCount, VariantArray)]
pub(crate) enum Tier {
    Building,
    Machines,
}

impl Tier {
    pub(crate) const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("it has them all");

    #[inline]
    pub fn of(kind: EntityKind) -> Self {
        if kind < EntityKind::Node { Self::Building } else { Self::Machines }
    }

    pub fn step(self) -> Span {
        Span::minutes(if self == Self::Building { 5 } else { 15 })
    }

    pub fn segment_dir(self, history: &History) -> SegmentDir {
        history.store.segment_dir(if self == Self::Building { THINNED_BUILDING } else { THINNED_MACHINES })
    }
}

/// A signal that is to be read.
pub(crate) struct Wanted {
    /// The stored name of its entity.
    pub name: SmolStr,
    /// `None` for a job.
    pub entity: Option<Entity>,
    pub signal: Signal,
}

impl Wanted {
    pub fn point(&self) -> Option<SignalId> {
        self.entity.map(|entity| self.signal.of(entity))
    }

    pub fn tier(&self) -> Tier {
        Tier::of(self.entity.map_or(EntityKind::Job, Entity::kind))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StepHeader {
    pub from: Time,
    pub to: Time,
    pub directory: Directory,
}

/// One signal in one step.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredStep {
    signal: u8,
    /// The whole seconds for which it had no good value.
    missing: u16,
    /// The decimal places of the minimum, the mean and the maximum.
    places: [u8; 3],
    /// The digits of each, less those of the one before.
    digits: [i64; 3],
}

impl StoredStep {
    pub fn new(signal: u8, missing: Span, statistics: [f64; 3]) -> Self {
        let values = statistics.map(|value| Ok(rounded(value)));
        // With the same places, the three differ by little.
        let most = values.iter().map(|&value| Decimal::shortest(value).places).max().unwrap_or(0);
        let [min, mean, max] =
            values.map(|value| Decimal::with(most, value).unwrap_or_else(|| Decimal::shortest(value)));
        Self {
            signal,
            missing: (missing.0 / 1000) as u16,
            places: [min.places, mean.places, max.places],
            digits: [min.digits, mean.digits.wrapping_sub(min.digits), max.digits.wrapping_sub(mean.digits)],
        }
    }

    /// Returns `None` if it is malformed.
    fn read(&self, from: Time, to: Time) -> Option<(HistoryBucket, Span)> {
        let mut digits = 0_i64;
        let [min, mean, max] = std::array::from_fn(|index| {
            digits = digits.wrapping_add(self.digits[index]);
            Decimal { digits, places: self.places[index] }.value()?.ok()
        });
        let good_for = to - from - Span::seconds(self.missing.into());
        Some((HistoryBucket { from, to, min: min?, mean: mean?, max: max? }, good_for))
    }
}

impl History {
    /// Calls `take` with each of a signal's steps that overlap the period and how long the signal was good in
    /// it, for as long as `should_continue` says.
    pub(crate) fn thinned(
        &self,
        wanted: &Wanted,
        (start, end): (Time, Time),
        should_continue: &dyn Fn() -> bool,
        mut take: impl FnMut(HistoryBucket, Span),
    ) -> Result<(), StoreError> {
        let (files, mut latest) = (wanted.tier().segment_dir(self).segments()?, start);
        for file in SegmentDir::during(&files, start, end).take_while(|_| should_continue()) {
            let Some(frames) = Frames::open(&file.path)? else { continue };
            let steps = match (&*file.mark, wanted.point()) {
                (EXTENSION, _) => steps(frames, wanted, start, end)?,
                (format_2::STEPS, Some(id)) => format_2::steps(frames, &self.site, id, end)?,
                _ => continue,
            };
            // Steps out of order were made after the clock was set back.
            for (step, good_for) in steps {
                if step.to > latest {
                    latest = step.to;
                    take(step, good_for);
                }
            }
        }
        Ok(())
    }
}

fn steps(
    mut frames: Frames,
    wanted: &Wanted,
    start: Time,
    end: Time,
) -> Result<Vec<(HistoryBucket, Span)>, StoreError> {
    let names = frames.next_value::<SignalNames>()?;
    let Some(signal) = names.and_then(|names| names.number_of(wanted.signal)) else { return Ok(Vec::new()) };
    let mut steps = Vec::new();
    while let Some(StepHeader { from, to, directory }) =
        frames.next_value::<StepHeader>()?.filter(|step| step.from < end)
    {
        if to <= start {
            directory.skip(&mut frames)?;
            continue;
        }
        let entries = directory.find::<Vec<StoredStep>>(&mut frames, &wanted.name)?.unwrap_or_default();
        if let Some(step) = entries.iter().flatten().find(|step| step.signal == signal) {
            steps.push(step.read(from, to).ok_or_else(|| frames.damage("a step makes no sense"))?);
        }
    }
    Ok(steps)
}
