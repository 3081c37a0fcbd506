//! Adds the readings up into the steps of the thinned history, which remain after `keep`.

use foldhash::HashMap;
use smol_str::SmolStr;
use unstrand_controller::recording::DerivedValues;
use unstrand_model::entity::EntityKind;
use unstrand_model::message::{Fault, Sample};
use unstrand_model::site::PlausibleRanges;
use unstrand_model::time::{Span, Time};

use crate::error::StoreError;
use crate::frames;
use crate::history::History;
use crate::legend::{Numbering, SignalNames, job_name};
use crate::name_table;
use crate::segment_dir::SegmentWriter;
use crate::thinned::{EXTENSION, StepHeader, StoredStep, Tier};
use crate::validity::checked_value;

/// Each tier's share of `max_size`.
const TIER_SHARE: f64 = 1.0 / 8.0;
const FILES_PER_TIER: f64 = 16.0;
const MAX_STEPS_PER_FILE: u32 = 288;
/// About what one signal takes in a step, before compression.
const BYTES_PER_SIGNAL: usize = 12;

/// One signal in the current step. There can be a million, and a step keeps only five digits, so the fields are
/// narrow. Times are milliseconds since the step began.
#[derive(Clone, Copy)]
struct Tally {
    signal: u8,
    /// The latest good reading, which is not counted yet, with the start and the end of its validity.
    value: f32,
    time: i32,
    until: i32,
    /// The time that is counted so far, and the statistics of that time.
    held: i32,
    min: f32,
    mean: f32,
    max: f32,
}

impl Tally {
    fn new(signal: u8) -> Self {
        let (min, max) = (f32::INFINITY, f32::NEG_INFINITY);
        Self { signal, value: 0.0, time: i32::MIN, until: i32::MIN, held: 0, min, mean: 0.0, max }
    }

    /// Adds the latest reading, weighted by how long it was valid before `to`.
    #[inline]
    fn count(&mut self, to: i32) {
        let held = to.min(self.until).saturating_sub(self.time.max(0));
        if held > 0 {
            self.held = self.held.saturating_add(held);
            let share = f64::from(held) / f64::from(self.held);
            self.mean = (f64::from(self.mean) * (1.0 - share) + f64::from(self.value) * share) as f32;
            (self.min, self.max) = (self.min.min(self.value), self.max.max(self.value));
        }
    }

    /// A reading without a value ends the latest one. One that is older than the latest is not counted.
    #[inline]
    fn take(&mut self, value: Option<f64>, time: i32, until: i32) {
        match value.map(|value| value as f32).filter(|value| value.is_finite()) {
            Some(_) if time < self.time => {}
            Some(value) => {
                self.count(time);
                (self.value, self.time, self.until) = (value, time, until);
            }
            None => self.until = self.until.min(time),
        }
    }
}

/// The tallies of one entity.
#[derive(Clone, Default)]
struct Tallies(Vec<Tally>);

impl Tallies {
    /// `hint` is where the signal probably is. It is moved on, since signals mostly come in the same order.
    #[inline]
    fn of(&mut self, signal: u8, hint: &mut usize) -> &mut Tally {
        if self.0.get(*hint).is_none_or(|tally| tally.signal != signal) {
            *hint = self.0.iter().position(|tally| tally.signal == signal).unwrap_or_else(|| {
                self.0.reserve_exact(1);
                self.0.push(Tally::new(signal));
                self.0.len() - 1
            });
        }
        *hint += 1;
        &mut self.0[*hint - 1]
    }

    fn counted(&self) -> impl Iterator<Item = &Tally> {
        self.0.iter().filter(|tally| tally.held > 0)
    }
}

pub(crate) struct Thinner {
    tier: Tier,
    history: History,
    numbering: Numbering,
    /// By entity number.
    of_site: Vec<Tallies>,
    /// By stored name.
    of_jobs: HashMap<SmolStr, Tallies>,
    plausible: PlausibleRanges,
    /// The start of the current step. The first step starts at the first record rather than on a round time.
    from: Option<Time>,
    /// The newest file, and how many steps it has.
    file: Option<(SegmentWriter, u32)>,
}

fn since(from: Time, time: Time) -> i32 {
    time.0.saturating_sub(from.0).clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

impl Thinner {
    pub fn new(tier: Tier, history: &History) -> Self {
        let (site, numbering) = (&history.site, Numbering::new(&history.site));
        let kinds =
            EntityKind::ALL.into_iter().filter(|&kind| tier == Tier::Machines || Tier::of(kind) == tier);
        Self {
            tier,
            history: history.clone(),
            numbering,
            of_site: vec![Tallies::default(); kinds.map(|kind| site.count(kind)).sum()],
            of_jobs: HashMap::default(),
            plausible: PlausibleRanges::new(site),
            from: None,
            file: None,
        }
    }

    pub fn add(
        &mut self,
        samples: &[Sample],
        derived: Option<&DerivedValues>,
        now: Time,
    ) -> Result<(), StoreError> {
        let (mut from, step) = (*self.from.get_or_insert(now), self.tier.step());
        let (end, mut closed) = (from.floor(step) + step, Ok(()));
        if (from..end).contains(&now) {
            self.take(samples.iter(), from, now);
        } else {
            self.take(samples.iter().filter(|sample| sample.time < end), from, now);
            closed = self.close(end);
            from = self.begin_step(from, now.floor(step));
            self.take(samples.iter().filter(|sample| sample.time >= end), from, now);
        }
        derived.into_iter().for_each(|derived| self.take_derived(derived, from, now));
        closed
    }

    fn take<'a>(&mut self, samples: impl Iterator<Item = &'a Sample>, from: Time, now: Time) {
        let (mut hint, mut previous) = (0, usize::MAX);
        for &Sample { signal: id, time, value, fresh_for } in samples {
            if Tier::of(id.entity.kind()) != self.tier || value == Err(Fault::UnknownAge) {
                continue;
            }
            let (number, signal) = (self.numbering.of(id.entity), id.signal.index());
            let Some(tallies) = self.of_site.get_mut(number) else { continue };
            let is_plausible = |value| self.plausible.contain(&self.history.site, id, value);
            let value = checked_value(value, time > now, is_plausible).ok();
            if std::mem::replace(&mut previous, number) != number {
                hint = 0;
            }
            // A point that its device does not offer must not take a tally.
            if value.is_none() && tallies.0.iter().all(|tally| usize::from(tally.signal) != signal) {
                continue;
            }
            tallies.of(signal as u8, &mut hint).take(
                value,
                since(from, time.min(now)),
                since(from, time + fresh_for),
            );
        }
    }

    fn take_derived(&mut self, derived: &DerivedValues, from: Time, now: Time) {
        let (time, until) = (since(from, now), since(from, now + derived.fresh_for));
        for values in derived.by_entity().filter(|values| Tier::of(values.entity.kind()) == self.tier) {
            let (tallies, mut hint) = match values.job {
                Some(id) => (self.of_jobs.entry(job_name(id)).or_default(), 0),
                None => (&mut self.of_site[self.numbering.of(values.entity)], 0),
            };
            values.iter().for_each(|(signal, value)| tallies.of(signal, &mut hint).take(value, time, until));
        }
    }

    fn all_tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        self.of_site.iter_mut().chain(self.of_jobs.values_mut()).flat_map(|tallies| &mut tallies.0)
    }

    /// Starts every tally again but for its latest reading, and forgets the jobs that have ended.
    fn begin_step(&mut self, previous: Time, from: Time) -> Time {
        for tally in self.all_tallies() {
            let [time, until] =
                [tally.time, tally.until].map(|time| since(from, previous + Span(time.into())));
            *tally = Tally { value: tally.value, time, until, ..Tally::new(tally.signal) };
        }
        self.of_jobs.retain(|_, tallies| tallies.0.iter().any(|tally| tally.until > 0));
        *self.from.insert(from)
    }

    /// Writes the current step, as ending at `to`.
    pub fn close(&mut self, to: Time) -> Result<(), StoreError> {
        let Some(from) = self.from.filter(|&from| from < to) else { return Ok(()) };
        let mut signals = 0;
        for tally in self.all_tallies() {
            tally.count(since(from, to));
            signals += usize::from(tally.held > 0);
        }
        if signals == 0 {
            return Ok(());
        }
        let (site, stored) = (&self.history.site, |tally: &Tally| {
            let statistics = [tally.min, tally.mean, tally.max].map(f64::from);
            StoredStep::new(tally.signal, (to - from - Span(tally.held.into())).max(Span::ZERO), statistics)
        });
        let names = EntityKind::ALL
            .into_iter()
            .flat_map(|kind| site.entities(kind))
            .map(|entity| site.name_of(entity));
        let entities =
            names.zip(&self.of_site).chain(self.of_jobs.iter().map(|(name, tallies)| (&**name, tallies)));
        let (directory, table) = name_table::encode(
            entities.filter(|(_, tallies)| tallies.counted().next().is_some()),
            signals * BYTES_PER_SIGNAL,
            |tallies| Vec::from_iter(tallies.counted().map(stored)),
        )?;
        let (mut file, steps) = self.take_file(from)?;
        file.append(&frames::encode(&StepHeader { from, to, directory })?)?;
        file.append_frames(&table)?;
        self.file = Some((file, steps + 1));
        Ok(())
    }

    /// The file is to be put back only once a whole step has been written to it.
    fn take_file(&mut self, from: Time) -> Result<(SegmentWriter, u32), StoreError> {
        let (segment_dir, site) = (self.tier.segment_dir(&self.history), &self.history.site);
        let budget = site.history.max_size.0 * TIER_SHARE;
        let has_room = |(file, steps): &(SegmentWriter, u32)| {
            *steps < MAX_STEPS_PER_FILE && (file.bytes as f64) < budget / FILES_PER_TIER
        };
        if let Some(open) = self.file.take().filter(has_room) {
            return Ok(open);
        }
        segment_dir.prune(budget as u64, 0)?;
        Ok((segment_dir.begin(from, u64::MAX, EXTENSION, &frames::encode(&SignalNames::of(site))?)?, 0))
    }
}
