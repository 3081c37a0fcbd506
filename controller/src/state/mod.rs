//! Everything that the controller knows about the site at one moment.

mod caps;
mod changes;
mod checkpoint;
mod cooling_meter;
mod cross_check;
mod derive;
pub(crate) mod estimates;
mod feed_states;
mod heating;
mod jobs;
mod leakage;
mod learning;
mod limits;
mod loads;
mod maintenance;
mod mismatch;
mod overloads;
mod power;
mod power_limit;
#[cfg(test)]
mod power_tests;
mod rack_draws;
mod readings;
mod remembered;
mod sensor_checks;
mod series;
mod statistics;
mod table;
#[cfg(test)]
mod tests;
mod thresholds;
mod totals;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use unstrand_model::entity::{Entity, EntityKind, FeedId, GpuId, JobId, NodeId};
use unstrand_model::message::{Fault, Inputs, Sample};
use unstrand_model::reading::Reading;
use unstrand_model::report::MeterMismatch;
use unstrand_model::signal::{Signal, SignalId, split_job_signal};
use unstrand_model::site::{PlausibleRanges, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::{Celsius, Measure, Watts};

use self::caps::CapConsent;
pub use self::checkpoint::{Rows, StateCheckpoint};
pub(crate) use self::cooling_meter::SAMPLE_EVERY;
pub use self::estimates::COOLING_MEMORY;
pub use self::feed_states::FeedState;
pub use self::heating::Heating;
pub use self::jobs::Jobs;
pub use self::mismatch::Mismatch;
pub(crate) use self::power::METER_TOLERANCE;
pub use self::readings::Readings;
pub use self::statistics::{Statistic, WindowGap};
pub use self::table::WindowSpec;
pub(crate) use self::thresholds::Thresholds;
pub use self::totals::Summary;
pub(crate) use self::totals::Totals;
pub use self::window::HistoryBucket;
use crate::actuation::Actuation;

/// A window with less of its time covered by good readings gives no statistic.
pub(crate) const MIN_COVERAGE: f64 = 0.8;

/// Below this utilisation a GPU counts as idle.
pub(crate) const IDLE_UTIL: f64 = 0.05;

/// Where no source tells that a GPU is held by its cap, a draw of this share of the cap does.
pub(crate) const PINNED_DRAW: f64 = 0.95;

/// How long an overload is remembered. A swinging load exceeds its limit only intermittently, and the
/// recommendation should not flap with it.
const OVERLOAD_REMEMBERED: Span = Span::minutes(60);

/// How much the state works out from the inputs that it takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ingest {
    /// Only what protection needs, which is cheap enough to do whenever something arrives.
    Fast,
    /// Also the derived signals, the cross-checks and the learnt models.
    Full,
}

#[derive(Debug)]
pub struct State {
    site: Arc<Site>,
    pub(crate) thresholds: Thresholds,
    power: power::PowerState,
    feed_states: feed_states::FeedStates,
    /// The lower limits that holds put on feeds and on the site.
    hold_limits: BTreeMap<Entity, Watts>,
    /// By GPU.
    cap_consents: Vec<CapConsent>,
    now: Time,
    /// When derived signals were last brought up to date.
    derived: Time,
    changes: changes::Changes,
    derivation: derive::Derivation,
    /// Derived values stay fresh at least until this time, when the next derivation is due. Their inputs may
    /// be renewed before then, so a derived value must not expire in between.
    next_derived: Time,
    learning: learning::Learning,
    cooling_meter: cooling_meter::CoolingMeter,
    maintenance: maintenance::Maintenance,
    table: table::Table,
    /// By GPU.
    caps: Vec<caps::CapReadings>,
    plausible: PlausibleRanges,
    jobs: Jobs,
    /// The job slots freed since the last call to [`Self::take_ended_jobs`].
    ended_jobs: Vec<JobId>,
    heating: heating::Estimator,
    checks: cross_check::CrossChecks,
    sensor_checks: sensor_checks::SensorChecks,
    remembered: remembered::RememberedValues,
    has_dew_point_sensor: bool,
    has_gpu_points: bool,
    has_phase_points: bool,
    has_status_points: bool,
}

impl State {
    pub fn new(site: Arc<Site>) -> Self {
        let mut state = Self {
            thresholds: Thresholds::new(&site, |_, _| None),
            caps: Vec::new(),
            plausible: PlausibleRanges::new(&site),
            learning: learning::Learning::new(&site),
            cooling_meter: cooling_meter::CoolingMeter::new(&site),
            maintenance: maintenance::Maintenance::default(),
            hold_limits: BTreeMap::new(),
            cap_consents: site.gpu_ids().map(|gpu| CapConsent::new(&site, gpu)).collect(),
            power: power::PowerState::new(&site),
            feed_states: feed_states::FeedStates::new(&site),
            derived: Time::LONG_AGO,
            changes: changes::Changes::new(&site),
            derivation: derive::Derivation::new(&site),
            next_derived: Time::LONG_AGO,
            now: Time::LONG_AGO,
            table: table::Table::new(&site),
            jobs: Jobs::new(site.gpus.len()),
            ended_jobs: Vec::new(),
            heating: heating::Estimator::new(&site),
            checks: cross_check::CrossChecks::default(),
            sensor_checks: sensor_checks::SensorChecks::default(),
            remembered: BTreeMap::new(),
            has_dew_point_sensor: false,
            has_gpu_points: false,
            has_phase_points: false,
            has_status_points: false,
            site,
        };
        state.gather_caps();
        state
    }

    /// Creates a state that expects these points and keeps these windows.
    pub fn with_windows(site: Arc<Site>, points: &[SignalId], windows: Vec<WindowSpec>) -> Self {
        let mut state = Self::new(site);
        points.iter().for_each(|&point| state.expect(point));
        state.set_windows(windows);
        state
    }

    /// An empty state that derives signals as this one does, for filling new windows from history.
    pub fn for_backfill(&self, points: &[SignalId], windows: Vec<WindowSpec>) -> Self {
        Self { thresholds: self.thresholds, ..Self::with_windows(self.site.clone(), points, windows) }
    }

    pub(crate) fn set_thresholds(&mut self, thresholds: Thresholds) {
        self.thresholds = thresholds;
        self.changes.everything(&self.site);
    }

    /// For a policy's tests: gives a derived signal a value that no derivation replaces.
    pub(crate) fn pin(&mut self, sample: Sample) {
        // A job has no series until something is derived for it.
        if sample.signal.entity.index() >= self.table.rows(sample.signal.entity.kind()) {
            self.table.clear(sample.signal.entity);
        }
        self.table.get_mut(sample.signal).into_iter().for_each(|series| series.pin(sample));
        self.changes.everything(&self.site);
    }

    /// Notes that a source supplies this point, so that its silence counts as missing data.
    pub fn expect(&mut self, point: SignalId) {
        self.note_point(point);
        self.changes.reading(point);
        if let Some(series) = self.table.get_mut(point) {
            series.is_mapped = true;
        }
    }

    /// Notes that a source may supply this point, so that its history counts though it has not been seen yet.
    pub fn allow(&mut self, point: SignalId) {
        self.table.get_mut(point).into_iter().for_each(|series| series.is_allowed = true);
    }

    pub fn may_have(&self, id: SignalId) -> bool {
        id.signal == Signal::Maintenance
            || self.table.get(id).is_some_and(|series| series.is_mapped || series.is_allowed)
    }

    pub(crate) fn allowed(&self) -> Vec<SignalId> {
        self.table.iter().filter(|(_, series)| series.is_allowed).map(|(id, _)| id).collect()
    }

    #[inline]
    fn note_point(&mut self, point: SignalId) {
        self.has_dew_point_sensor |= point.signal == Signal::DewPoint;
        self.has_phase_points |= Signal::PHASE_CURRENTS.contains(&point.signal);
        self.has_status_points |= FeedState::is_status(point.signal);
        if point.signal == Signal::Maintenance && !self.maintenance.flagged.contains(&point.entity) {
            self.maintenance.flagged.push(point.entity);
        }
        if point.entity.kind() == EntityKind::Gpu && !std::mem::replace(&mut self.has_gpu_points, true) {
            self.changes.has_roll_ups = true;
            self.changes.everything(&self.site);
        }
    }

    /// A full ingest, for a state that no dispatcher acts on.
    pub fn observe(&mut self, inputs: &Inputs, now: Time) {
        self.ingest(inputs, now, Ingest::Full, &Actuation::default());
    }

    /// Takes in what has arrived by `now`. Time never goes back.
    pub(crate) fn ingest(&mut self, inputs: &Inputs, now: Time, depth: Ingest, actuation: &Actuation) {
        self.take(inputs, now);
        self.collect_changes();
        self.follow_power(actuation);
        if depth == Ingest::Full {
            let elapsed = self.now - std::mem::replace(&mut self.derived, self.now);
            if self.is_controlled() {
                self.next_derived = self.now + elapsed.min(self.site.tick);
                // The models that control learns move with time alone, and the roll-ups depend on them.
                self.changes.read.mark_all(self.site.nodes.len());
                (self.changes.queue, self.changes.building) = (true, true);
            }
            derive::update_gpus(self);
            derive::update_building(self);
            self.learn(elapsed);
        }
    }

    /// Records the readings and the jobs, and leaves what derives from them for the next ingest. Its cost does not grow with
    /// the site.
    pub(crate) fn take(&mut self, inputs: &Inputs, now: Time) {
        if self.now == self.derived {
            self.feed_states.was_affected.clone_from(&self.feed_states.is_affected);
        }
        self.take_samples(inputs, now);
        let ended = self.jobs.update(inputs, self.now, &mut self.changes);
        self.release(ended);
        self.update_maintenance();
        self.update_feed_states();
    }

    /// Brings only the GPUs' roll-ups up to date.
    pub(crate) fn derive_gpus(&mut self) {
        self.collect_changes();
        derive::update_gpus(self);
    }

    /// For a caller that needs only the loads of the feeds and racks.
    pub(crate) fn skip_roll_ups(&mut self) {
        self.derivation.wants_roll_ups = false;
    }

    /// The nodes that had new or stale GPU readings when the roll-ups were last brought up to date.
    pub(crate) fn nodes_read(&self) -> impl Iterator<Item = NodeId> {
        self.derivation.nodes_read.iter().map(NodeId::new)
    }

    /// When anything that the feeds' signals depend on last changed.
    pub(crate) fn building_derived_at(&self) -> Time {
        self.derivation.building_at
    }

    /// Notes the readings that have gone stale as changes, and gathers the caps of the GPUs that changed.
    fn collect_changes(&mut self) {
        self.table.visit_newly_stale(self.now, |id| self.changes.reading(id));
        self.gather_caps();
    }

    /// Records the highest value of the interval that a signal's latest reading is the mean of.
    pub(crate) fn take_maximum(&mut self, Sample { signal, time, value, .. }: Sample) {
        let value = value.ok().filter(|value| self.site.plausible(signal).contains(value));
        if let Some((series, value)) = self.table.get_mut(signal).zip(value) {
            series.record_maximum(value, time);
        }
    }

    pub fn take_samples(&mut self, inputs: &Inputs, now: Time) {
        self.now = self.now.max(now);
        for sample in &inputs.samples {
            let is_plausible = |value| self.plausible.contain(&self.site, sample.signal, value);
            let value = sample.value.and_then(|value| match is_plausible(value) {
                _ if sample.time > self.now => Err(Fault::FromFuture),
                true => Ok(value),
                false => Err(Fault::Absurd),
            });
            let until = sample.time + sample.fresh_for;
            let Some(series) = self.table.get_to_record(sample.signal, until) else { continue };
            self.changes.reading(sample.signal);
            // The site's dew point may be marked as mapped only because it was derived, so site samples are
            // always treated as new.
            let is_new = !series.is_mapped || sample.signal.entity == Entity::Site;
            series.record(value, sample.time.min(self.now), until);
            if (sample.signal.entity.kind() < EntityKind::Node || sample.signal.signal == Signal::Leak)
                && let Some((value, time)) = series.last_good().filter(|last| last.1 == sample.time)
            {
                remembered::note(&mut self.remembered, sample.signal, value, time);
            }
            if let (Entity::Feed(feed), Signal::Power, Ok(watts)) =
                (sample.signal.entity, sample.signal.signal, value)
            {
                self.feed_states.record_power(&self.site, feed, watts, (sample.time, until));
            }
            if is_new {
                self.note_point(sample.signal);
            }
            self.feed_states.may_have_changed |=
                self.has_status_points && FeedState::is_status(sample.signal.signal);
        }
    }

    /// Drops all jobs. This is for a gap in the job updates, during which any job may have ended unnoticed.
    pub fn forget_jobs(&mut self) {
        let ended = self.jobs.forget(&mut self.changes);
        self.release(ended);
    }

    fn release(&mut self, slots: Vec<JobId>) {
        let rows = self.table.rows(EntityKind::Job);
        slots.iter().filter(|slot| slot.index() < rows).for_each(|&slot| self.table.clear(slot.into()));
        self.ended_jobs.extend(slots);
    }

    pub fn site(&self) -> &Arc<Site> {
        &self.site
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    /// The index of the floor that applies to a GPU now, and the cap that it promises.
    #[inline]
    pub(crate) fn floor_of(&self, gpu: GpuId) -> Option<(usize, Watts)> {
        if self.site.floors.is_empty() {
            return None;
        }
        self.site.floor_of(gpu, self.jobs.on_gpu(gpu).and_then(|job| self.jobs.get(job)))
    }

    pub(crate) fn take_ended_jobs(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.ended_jobs)
    }

    pub fn entities(&self, kind: EntityKind) -> Vec<Entity> {
        match kind {
            EntityKind::Job => self.jobs.iter().map(|(id, _)| id.into()).collect(),
            _ => self.site.entities(kind).collect(),
        }
    }

    pub fn name_of(&self, entity: Entity) -> &str {
        match entity {
            Entity::Job(id) => self.jobs.get(id).map_or("an ended job", |job| &job.id),
            _ => self.site.name_of(entity),
        }
    }

    pub fn signal_name(&self, id: SignalId) -> String {
        match id.entity {
            Entity::Job(_) => id.signal.name_for_job(self.name_of(id.entity)),
            _ => self.site.signal_name(id),
        }
    }

    /// The reverse of [`Self::signal_name`].
    pub fn signal_named(&self, name: &str) -> Option<SignalId> {
        let of_job = || {
            let (job, signal) = split_job_signal(name)?;
            Some(Signal::built_in(signal)?.of(self.jobs.slot_of(job)?))
        };
        self.site.point(name).or_else(of_job)
    }

    #[inline]
    pub fn reading(&self, id: SignalId) -> Reading {
        self.table.get(id).map_or(Reading::NeverSeen, |series| series.reading(self.now))
    }

    /// The signal's value, if it is good now.
    #[inline]
    pub fn value(&self, id: SignalId) -> Option<f64> {
        self.reading(id).value()
    }

    #[inline]
    pub fn measure<T: Measure>(&self, id: SignalId) -> Option<T> {
        debug_assert_eq!(id.signal.dimension(), T::DIMENSION);
        self.value(id).map(T::new)
    }

    /// Whether any source supplies the signal or what it is derived from, good or not.
    #[inline]
    pub fn is_mapped(&self, id: SignalId) -> bool {
        self.table.get(id).is_some_and(|series| series.is_mapped)
    }

    /// Whether a signal that should have a good value has none.
    pub fn is_silent(&self, id: SignalId) -> bool {
        self.is_mapped(id) && self.value(id).is_none() && !self.is_cleared(id)
    }

    /// The share of a roll-up's GPUs that report; 1 or 0 for any other signal.
    pub fn coverage(&self, id: SignalId) -> f64 {
        self.table.get(id).filter(|_| self.value(id).is_some()).map_or(0.0, |series| series.coverage())
    }

    /// The latest reading of every mapped signal. A `maintenance` flag is included only while its hold is
    /// active.
    pub fn readings(&self) -> Readings {
        let mut readings = self.table.readings(self.now);
        let lifted = self.maintenance.flagged.iter().filter(|&&entity| self.hold_on(entity).is_none());
        lifted.for_each(|&entity| readings.remove(Signal::Maintenance.of(entity)));
        readings
    }

    pub fn mismatches(&self) -> &[Mismatch] {
        &self.checks.mismatches
    }

    pub fn reported_mismatches(&self) -> Vec<MeterMismatch> {
        self.mismatches().iter().map(|mismatch| mismatch.reported(self)).collect()
    }

    pub fn was_lately_overloaded(&self, feed: FeedId) -> bool {
        self.checks.overloads.get(&feed).is_some_and(|&when| self.now - when <= OVERLOAD_REMEMBERED)
    }

    pub fn heating(&self, gpu: GpuId) -> Option<Heating> {
        self.heating.get(gpu)
    }

    /// Whether [`Self::heating`] rests on too few readings to add cooling for.
    pub(crate) fn is_heating_rough(&self, gpu: GpuId) -> bool {
        self.heating.has_few_readings(gpu, self.now)
    }

    /// The temperature to compare with `gpu_temp.max`: the die's, or the memory's less its allowance if that is higher.
    /// It is unknown while the sensor of either has failed.
    #[inline]
    pub fn hottest_temp(&self, gpu: GpuId) -> Option<Celsius> {
        self.heating.fits[gpu.index()].hottest_temp(self, gpu)
    }
}
