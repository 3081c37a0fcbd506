//! Signals computed from other signals.

mod feeds;
mod roll_ups;
mod waits;

use std::cell::Cell;
use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, EntityKind, LoopId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::{Kelvin, LitresPerMinute};

use super::State;
use crate::lists::Marks;

/// How long a value stays fresh that rests on no reading: the length of the queue, or a load that the site file bounds.
const CONSTANT_FRESH_FOR: Span = Span::minutes(60);
/// Such a value is derived again after this time, so that it does not go stale.
const CONSTANT_RENEWED_AFTER: Span = Span::minutes(29);

/// What is kept from one derivation to the next.
#[derive(Debug)]
pub(super) struct Derivation {
    roll_ups: roll_ups::RollUps,
    waits: waits::Waits,
    /// The nodes that had new or stale GPU readings at the last derivation.
    pub nodes_read: Marks,
    /// When the building's signals, and the queue, were last derived.
    pub building_at: Time,
    queue_at: Time,
    /// Whether any feed had a failover load at the last derivation.
    has_known_loads: bool,
    /// False if the caller needs only the loads of the feeds and racks.
    pub wants_roll_ups: bool,
}

impl Derivation {
    pub fn new(site: &Site) -> Self {
        Self {
            roll_ups: roll_ups::RollUps::new(site),
            waits: waits::Waits::default(),
            nodes_read: Marks::default(),
            building_at: Time::LONG_AGO,
            queue_at: Time::LONG_AGO,
            has_known_loads: false,
            wants_roll_ups: true,
        }
    }

    pub fn resume_at(&mut self, time: Time) {
        (self.building_at, self.queue_at) = (time, time);
    }
}

/// Derives the roll-ups of the GPUs and jobs that have changed.
pub(super) fn update_gpus(state: &mut State) {
    let mut changes = std::mem::take(&mut state.changes);
    let has_roll_ups = state.has_gpu_points && state.derivation.wants_roll_ups;
    if has_roll_ups {
        let mut heating = std::mem::take(&mut state.heating);
        heating.update(state, &mut changes);
        state.heating = heating;
    }
    if has_roll_ups && (changes.queue || !changes.roll_ups.is_empty()) {
        let mut roll_ups = std::mem::take(&mut state.derivation.roll_ups);
        let mut waits = std::mem::take(&mut state.derivation.waits);
        let jobs = state.jobs.iter().filter(|(slot, job)| changes.affect_job(*slot, &job.gpus));
        let jobs: Vec<_> = jobs.map(|(slot, _)| slot).collect();
        roll_ups.update(state, &changes.roll_ups, &jobs);
        if state.jobs.ever_had_source() {
            waits.update(state, &changes.roll_ups, &jobs);
        }
        (state.derivation.roll_ups, state.derivation.waits) = (roll_ups, waits);
    }
    std::mem::swap(&mut changes.read, &mut state.derivation.nodes_read);
    [&mut changes.read, &mut changes.roll_ups, &mut changes.jobs].into_iter().for_each(Marks::clear);
    state.changes = changes;
}

/// Derives the queue and the signals of the site, its feeds and its loops, and checks the readings against each other.
pub(super) fn update_building(state: &mut State) {
    let (site, now) = (state.site.clone(), state.now);
    if std::mem::take(&mut state.changes.queue) || now - state.derivation.queue_at >= CONSTANT_RENEWED_AFTER {
        queues(state);
    }
    let elapsed = now - state.derivation.building_at;
    if !state.changes.building && (elapsed < CONSTANT_RENEWED_AFTER || !state.derivation.has_known_loads) {
        return;
    }
    (state.changes.building, state.derivation.building_at) = (false, now);
    if !state.has_dew_point_sensor {
        dew_point(state);
    }
    site.loop_ids().for_each(|id| heat(state, id));
    if !state.is_controlled() {
        state.update_rack_draws();
    }
    let fresh_until = feeds::update_headroom(state, elapsed);
    state.derivation.has_known_loads =
        site.feed_ids().any(|feed| state.value(Signal::FailoverPower.of(feed)).is_some());
    let mut checks = std::mem::take(&mut state.checks);
    checks.update(state, elapsed);
    let mut sensor_checks = std::mem::take(&mut state.sensor_checks);
    checks.mismatches.extend(sensor_checks.update(state, elapsed));
    state.sensor_checks = sensor_checks;
    state.checks = checks;
    state.power.swings.fill(None);
    state.power.gpu_peaks.fill((0.0, 0.0));
    feeds::update_room(state, &fresh_until);

    let phases = Signal::PHASE_CURRENTS.into_iter().take(if state.has_phase_points { 3 } else { 0 });
    for signal in phases.chain([Signal::Power]) {
        state.table.column(EntityKind::Feed, signal).iter_mut().for_each(super::series::Series::forget_peak);
    }
    state.table.column(EntityKind::Site, Signal::ItPower)[0].forget_peak();
}

impl State {
    #[inline]
    fn set_derived(&mut self, id: SignalId, value: Option<f64>, until: Time) {
        if value.is_none() && !self.is_mapped(id) {
            return;
        }
        let Some(series) = self.table.get_mut(id) else { return };
        series.derive(value, self.now, until.max(self.next_derived));
    }
}

/// Reads a derived value's inputs, and notes when the first of them will go stale.
struct InputReader<'a> {
    state: &'a State,
    until: Cell<Time>,
}

impl<'a> InputReader<'a> {
    fn new(state: &'a State) -> Self {
        Self { state, until: Cell::new(Time::FAR_AHEAD) }
    }

    #[inline]
    fn value(&self, id: SignalId) -> Option<f64> {
        let Reading::Good { value, until, .. } = self.state.reading(id) else { return None };
        self.until.set(self.until.get().min(until));
        Some(value)
    }

    fn until(&self) -> Time {
        fresh_until(self.state, self.until.get())
    }
}

/// The expiry time of a derived value, given when its first input goes stale. A value that depends only on
/// constants gets a fixed lifetime, which every derivation renews.
fn fresh_until(state: &State, first_stale: Time) -> Time {
    if first_stale < Time::FAR_AHEAD { first_stale } else { state.now + CONSTANT_FRESH_FOR }
}

/// Sets `queued_gpus` for the site and for each rack. A rack counts only the jobs that may run in its
/// partition.
fn queues(state: &mut State) {
    let (site, until) = (state.site.clone(), state.now + CONSTANT_FRESH_FOR);
    state.derivation.queue_at = state.now;
    let waiting = |state: &State, partition: Option<&str>| {
        state.jobs.has_source().then(|| state.jobs.queued_gpus(partition))
    };
    let all = waiting(state, None);
    state.set_derived(Signal::QueuedGpus.of(Entity::Site), all, until);
    // No policy can use a rack's queue without GPU readings.
    if state.has_gpu_points && state.jobs.ever_had_source() {
        let mut by_partition = BTreeMap::from([(None, all)]);
        for rack in site.rack_ids() {
            let partition = site[rack].partition.as_deref();
            let gpus = *by_partition.entry(partition).or_insert_with(|| waiting(state, partition));
            state.set_derived(Signal::QueuedGpus.of(rack), gpus, until);
        }
    }
}

fn dew_point(state: &mut State) {
    let inputs = InputReader::new(state);
    let read = |signal: Signal| inputs.value(signal.of(Entity::Site));
    let dew_point = read(Signal::AirTemp)
        .zip(read(Signal::Humidity))
        .map(|(temp, humidity)| unstrand_model::units::dew_point(temp, humidity));
    let until = inputs.until();
    state.set_derived(Signal::DewPoint.of(Entity::Site), dew_point, until);
}

fn heat(state: &mut State, id: LoopId) {
    let inputs = InputReader::new(state);
    let read = |signal: Signal| inputs.value(signal.of(id));
    let rise = read(Signal::ReturnTemp).zip(read(Signal::SupplyTemp)).map(|(back, out)| Kelvin(back - out));
    let heat = read(Signal::Flow)
        .zip(rise)
        .map(|(flow, rise)| state.site[id].coolant.heat(LitresPerMinute(flow), rise).0);
    let until = inputs.until();
    state.set_derived(Signal::Heat.of(id), heat, until);
}
