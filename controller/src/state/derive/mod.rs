//! Signals computed from other signals.

mod feeds;
mod roll_ups;
mod waits;

use std::cell::Cell;
use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, EntityKind, LoopId};
use unstrand_model::message::JobState;
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::{Kelvin, LitresPerMinute};

use super::State;

/// Job updates arrive only on change, so the queue's length stays valid from one derivation to the next.
const QUEUE_FRESH_FOR: Span = Span::minutes(60);

pub(super) fn update(state: &mut State, elapsed: Span) {
    let site = state.site.clone();
    if !state.has_dew_point_sensor {
        dew_point(state);
    }
    site.loop_ids().for_each(|id| heat(state, id));
    queues(state);

    if state.has_gpu_points {
        let mut heating = std::mem::take(&mut state.heating);
        heating.update(state, elapsed);
        state.heating = heating;
        roll_ups::update(state);
        if state.jobs.ever_had_source() {
            waits::update(state);
        }
    }

    if !state.is_controlled() {
        state.update_rack_draws();
    }
    let fresh_until = feeds::update_headroom(state, elapsed);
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
        let Some(series) = self.table.get_mut(id) else { return };
        match value {
            Some(value) => series.record(Ok(value), self.now, until.max(self.next_derived)),
            None => series.expire(self.now),
        }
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
    if first_stale < Time::FAR_AHEAD { first_stale } else { state.now + QUEUE_FRESH_FOR }
}

/// Sets `queued_gpus` for the site and for each rack. A rack counts only the jobs that may run in its
/// partition.
fn queues(state: &mut State) {
    let (site, until) = (state.site.clone(), state.now + QUEUE_FRESH_FOR);
    let waiting = |state: &State, partition: Option<&str>| {
        let jobs =
            state.jobs.iter().filter(|(_, job)| job.state == JobState::Waiting && job.may_run_in(partition));
        state.jobs.has_source().then(|| jobs.fold(0.0, |sum, (_, job)| sum + job.request()))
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
