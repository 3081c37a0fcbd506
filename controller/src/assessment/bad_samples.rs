//! Finds single power readings that other meters contradict, so that one glitch does not determine the result
//! for a whole month.
//!
//! A reading that jumps is compared with two references that are read as often and at the same time: the sum
//! of the meters below it, and the meter above it minus that meter's other branches. The reading is withheld
//! if one reference contradicts it and neither confirms it. It is restored if the next reading still shows
//! the jump, or if a reference shows the jump one reading later.

use std::borrow::Cow;

use foldhash::HashMap;
use unstrand_model::entity::{Entity, FeedId, RackId};
use unstrand_model::message::{Inputs, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use crate::state::METER_TOLERANCE;

/// The smallest jump that is checked, as a share of the feed's limit. A smaller one does not affect the
/// result.
const MIN_JUMP: f64 = 0.02;
/// A reference that differed from the meter by more than this factor before the jump does not measure the
/// same load.
const MAX_LOAD_RATIO: f64 = 1.25;
/// The longest allowed interval between a reference's readings, in quarters of the checked meter's interval.
const MAX_REFERENCE_INTERVAL_QUARTERS: i64 = 6;

#[derive(Clone, Copy)]
struct Reading {
    value: f64,
    time: Time,
}

/// A signal's two latest readings, without those that are withheld.
#[derive(Clone, Copy, Default)]
struct RecentReadings {
    latest: Option<Reading>,
    previous: Option<Reading>,
}

/// The lowest and the highest value that a meter should read, according to other meters.
type Reference = Option<(f64, f64)>;

struct Suspect {
    sample: Sample,
    before: f64,
    /// The references before the jump.
    references: [Reference; 2],
}

#[derive(Clone, Copy)]
pub(super) struct BadSample {
    pub sample: Sample,
    /// The value of the previous reading.
    pub before: f64,
}

pub(super) struct SampleFilter {
    /// The site's `it_power`; then each feed's power and currents; then each rack's power.
    tracks: Vec<RecentReadings>,
    suspects: HashMap<SignalId, Suspect>,
    found: Vec<BadSample>,
}

const FEED_SIGNALS: [Signal; 4] = [Signal::Power, Signal::CurrentL1, Signal::CurrentL2, Signal::CurrentL3];

fn slot(site: &Site, id: SignalId) -> Option<usize> {
    match (id.entity, id.signal) {
        (Entity::Site, Signal::ItPower) => Some(0),
        (Entity::Feed(feed), signal) => {
            Some(1 + 4 * feed.index() + FEED_SIGNALS.iter().position(|&other| other == signal)?)
        }
        (Entity::Rack(rack), Signal::Power) => Some(1 + 4 * site.feeds.len() + rack.index()),
        _ => None,
    }
}

/// The readings at one time, to within a quarter of the checked meter's interval.
#[derive(Clone, Copy)]
struct Moment<'a> {
    filter: &'a SampleFilter,
    site: &'a Site,
    time: Time,
    within: Span,
}

impl SampleFilter {
    pub fn new(site: &Site) -> Self {
        let tracks = vec![RecentReadings::default(); 1 + 4 * site.feeds.len() + site.racks.len()];
        Self { tracks, suspects: HashMap::default(), found: Vec::new() }
    }

    /// Returns the inputs without the samples that are withheld now, and with the earlier ones that have
    /// since been confirmed.
    pub fn pass<'a>(&mut self, site: &Site, inputs: &'a Inputs) -> Cow<'a, Inputs> {
        let (mut jumps, mut followed) = (Vec::new(), Vec::new());
        for sample in inputs.samples.iter().filter(|sample| !matches!(sample.signal.entity, Entity::Gpu(_))) {
            let (Some(slot), Ok(value)) = (slot(site, sample.signal), sample.value) else { continue };
            let track = &mut self.tracks[slot];
            if !site.plausible(sample.signal).contains(&value)
                || track.latest.is_some_and(|last| last.time >= sample.time)
            {
                continue;
            }
            track.previous = track.latest.replace(Reading { value, time: sample.time });
            let has_jumped =
                track.previous.is_some_and(|last| (value - last.value).abs() > METER_TOLERANCE * last.value);
            match (!self.suspects.is_empty()).then(|| self.suspects.remove(&sample.signal)).flatten() {
                Some(suspect) => followed.push((suspect, *sample)),
                None if has_jumped => jumps.push(*sample),
                None => {}
            }
        }
        let mut restored = Vec::new();
        for (suspect, next) in followed {
            if self.is_confirmed(site, &suspect, next) {
                restored.push(suspect.sample);
            } else {
                self.found.push(BadSample { sample: suspect.sample, before: suspect.before });
            }
        }
        // A meter that confirms a restored jump one reading late must not become a suspect itself.
        let suspects: Vec<_> = jumps
            .into_iter()
            .filter(|_| restored.is_empty())
            .filter_map(|sample| self.suspect(site, sample))
            .collect();
        // Two meters are unlikely to fail at the same time, so jumps on several entities are accepted as
        // real.
        let is_alone =
            suspects.windows(2).all(|pair| pair[0].sample.signal.entity == pair[1].sample.signal.entity);
        let suspects = if is_alone { suspects } else { Vec::new() };
        if suspects.is_empty() && restored.is_empty() {
            return Cow::Borrowed(inputs);
        }
        let mut passed = inputs.clone();
        for suspect in suspects {
            passed.samples.retain(|sample| *sample != suspect.sample);
            if let Some(track) = slot(site, suspect.sample.signal).map(|slot| &mut self.tracks[slot]) {
                track.latest = track.previous;
            }
            self.suspects.insert(suspect.sample.signal, suspect);
        }
        passed.samples.splice(..0, restored);
        Cow::Owned(passed)
    }

    /// The bad samples in order of time. Those that are still withheld count as bad.
    pub fn bad_samples(&self) -> Vec<BadSample> {
        let withheld =
            self.suspects.values().map(|each| BadSample { sample: each.sample, before: each.before });
        let mut all: Vec<_> = self.found.iter().copied().chain(withheld).collect();
        all.sort_by_key(|each| (each.sample.time, each.sample.signal));
        all
    }

    pub fn forget_before(&mut self, time: Time) {
        self.found.retain(|bad| bad.sample.time >= time);
    }

    /// Whether another meter shows the same load as this feed's latest reading.
    pub fn confirms(&self, site: &Site, feed: FeedId) -> bool {
        let id = Signal::Power.of(feed);
        let Some([_, (latest, moment)]) = self.moments(site, id) else { return false };
        let agrees = |(least, _): (f64, f64)| (least - latest).abs() <= METER_TOLERANCE * latest;
        moment.references(id).into_iter().flatten().any(agrees)
    }

    /// A signal's two latest values, each with its moment.
    fn moments<'a>(&'a self, site: &'a Site, id: SignalId) -> Option<[(f64, Moment<'a>); 2]> {
        let track = self.tracks[slot(site, id)?];
        let (previous, latest) = track.previous.zip(track.latest)?;
        let within = Span((latest.time - previous.time).0 / 4);
        Some(
            [previous, latest]
                .map(|each| (each.value, Moment { filter: self, site, time: each.time, within })),
        )
    }

    fn suspect(&self, site: &Site, sample: Sample) -> Option<Suspect> {
        let id = sample.signal;
        let [(before, then), (value, now)] =
            self.moments(site, id).filter(|both| both[1].1.time == sample.time)?;
        let (jump, references) = (value - before, then.references(id));
        if let (Entity::Feed(feed), Signal::Power) = (id.entity, id.signal) {
            (jump.abs() > MIN_JUMP * site[feed].limit.0).then_some(())?;
        }
        let mut is_contradicted = false;
        for ((least_before, most_before), (least, most)) in
            references.into_iter().zip(now.references(id)).filter_map(|(a, b)| a.zip(b))
        {
            if (least - least_before) / jump >= 0.5 {
                return None;
            }
            is_contradicted |= if jump > 0.0 {
                before <= MAX_LOAD_RATIO * most_before && value > (1.0 + METER_TOLERANCE) * most
            } else {
                before * MAX_LOAD_RATIO >= least_before && value < (1.0 - METER_TOLERANCE) * least
            };
        }
        is_contradicted.then_some(Suspect { sample, before, references })
    }

    fn is_confirmed(&self, site: &Site, suspect: &Suspect, next: Sample) -> bool {
        let (Ok(value), Ok(after)) = (suspect.sample.value, next.value) else { return false };
        let shows_jump = |now: f64, before: f64| (now - before) / (value - suspect.before) >= 0.5;
        let moment = Moment { filter: self, site, time: next.time, within: next.time - suspect.sample.time };
        let mut references = moment.references(next.signal).into_iter().zip(suspect.references);
        shows_jump(after, suspect.before)
            || references
                .any(|(now, before)| now.zip(before).is_some_and(|(now, before)| shows_jump(now.0, before.0)))
    }
}

impl Moment<'_> {
    fn read(&self, id: SignalId) -> Option<f64> {
        let RecentReadings { latest, previous } = self.filter.tracks[slot(self.site, id)?];
        // A slower meter may give means, in which a short peak hardly shows.
        latest.zip(previous).filter(|(latest, previous)| {
            latest.time - previous.time <= self.within * MAX_REFERENCE_INTERVAL_QUARTERS
        })?;
        let is_near = |reading: &Reading| (reading.time - self.time).0.abs() <= self.within.0;
        latest.filter(is_near).or(previous.filter(is_near)).map(|reading| reading.value)
    }

    fn references(&self, id: SignalId) -> [Reference; 2] {
        match (id.entity, id.signal) {
            (Entity::Site, _) => {
                let at_top = self.sum(self.site.root_feeds()).filter(|_| !self.site.feeds.is_empty());
                [at_top.map(|watts| (watts, watts)), None]
            }
            (Entity::Feed(feed), Signal::Power) => [Some(self.below(feed)), self.above(feed)],
            (Entity::Feed(feed), phase) => [self.by_power(feed, phase), None],
            _ => [None, None],
        }
    }

    fn sum(&self, feeds: impl Iterator<Item = FeedId>) -> Option<f64> {
        feeds.map(|feed| Some(self.read(Signal::Power.of(feed))? / self.site[feed].efficiency)).sum()
    }

    fn below(&self, id: FeedId) -> (f64, f64) {
        let (site, feed) = (self.site, &self.site[id]);
        let children = feed.children.iter().map(|&child| {
            let (least, most) =
                self.read(Signal::Power.of(child)).map_or_else(|| self.below(child), |watts| (watts, watts));
            (least, most / site[child].efficiency)
        });
        // A rack with a second cord may draw all of its load from this feed, or none. A load that is only
        // declared in the site file is never used to contradict a meter.
        let rack = |&rack: &RackId| match self.read(Signal::Power.of(rack)) {
            Some(watts) => (if site[rack].feeds.len() == 1 { watts } else { 0.0 }, watts),
            None => (0.0, f64::INFINITY),
        };
        let unlisted = if feed.has_nothing_listed() {
            f64::INFINITY
        } else {
            feed.other_load.map_or(0.0, |most| most.0)
        };
        children
            .chain(feed.own_racks.iter().map(rack))
            .fold((0.0, unlisted), |sum, part| (sum.0 + part.0, sum.1 + part.1))
    }

    fn above(&self, id: FeedId) -> Reference {
        let (whole, others) = match self.site[id].parent {
            Some(parent) => (
                Signal::Power.of(parent),
                self.sum(self.site[parent].children.iter().copied().filter(|&other| other != id)),
            ),
            None => (
                Signal::ItPower.of(Entity::Site),
                self.sum(self.site.root_feeds().filter(|&other| other != id)),
            ),
        };
        let left = (self.read(whole)? - others?).max(0.0);
        Some((left, left))
    }

    /// The current that one phase must carry for the feed's power, given the other two.
    fn by_power(&self, id: FeedId, phase: Signal) -> Reference {
        let feed = &self.site[id];
        let all =
            self.read(Signal::Power.of(id))? / feed.limit.0 * feed.phase_limit?.0 * f64::from(feed.phases);
        let others = Signal::PHASE_CURRENTS.into_iter().filter(|&other| other != phase && feed.phases == 3);
        let left = (all - others.map(|other| self.read(other.of(id))).sum::<Option<f64>>()?).max(0.0);
        Some((left, left))
    }
}
