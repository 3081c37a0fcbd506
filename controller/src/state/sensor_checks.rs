//! Finds the sensors that cannot be trusted although their source calls them good: those that are frozen, and those
//! that read far outside the site file's range.

use unstrand_model::entity::{Entity, EntityKind, FeedId, GpuId, LoopId};
use unstrand_model::message::Fault;
use unstrand_model::reading::Reading;
use unstrand_model::report::MismatchKind;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::power::Bounds;
use unstrand_model::site::{ActionKind, Medium, Range};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::{LitresPerMinute, Unit, Watts};

use super::cross_check::on_feeds;
use super::{METER_TOLERANCE, Mismatch, PINNED_DRAW, State};
use crate::lists::grown_to;

/// A reading is unusually steady once it has not changed for this long, and for [`USUAL_PAUSES`] of its usual pauses.
const MIN_STEADY_TIME: Span = Span::minutes(1);
const USUAL_PAUSES: i64 = 3;
const MAX_USUAL_PAUSE: Span = Span::minutes(30);
/// Related signals are averaged over this time, so that a brief swing between two readings does not count as a move.
const AVERAGING: Span = Span::seconds(30);
/// How far a related signal must move before a working sensor is sure to follow: in kelvin, as a share of a flow, as
/// a share of a GPU's highest cap, and as a change of utilisation.
const SURE_KELVIN: f64 = 3.0;
const SURE_FLOW_SHARE: f64 = 0.2;
const SURE_POWER_SHARE: f64 = 0.3;
const SURE_UTIL: f64 = 0.6;
/// Some meters count in whole kilowatts.
const METER_RESOLUTION: f64 = 1000.0;
/// A temperature this many kelvin outside its range is far outside it. Any other value is at this factor.
const FAR_KELVIN: f64 = 10.0;
const FAR_FACTOR: f64 = 2.0;

/// How long one sensor has shown the same value.
#[derive(Clone, Copy, Debug, Default)]
struct Steadiness {
    /// The value, and the time of the first reading that had it.
    latest: Option<(f64, Time)>,
    steady_for: Span,
    /// The longest recent time between two changes. `None` until the value has been seen to change.
    usual_pause: Option<Span>,
    related_mean: f64,
    /// The related signal's mean and its value shortly after the sensor last changed, the lower one first.
    related_then: (f64, f64),
    /// When that value was read.
    related_read_at: Option<Time>,
    /// Since when the related signal has been far from that.
    moved_since: Option<Time>,
}

impl Steadiness {
    fn follow(&mut self, value: f64, time: Time) {
        let is_new = self.latest.is_none_or(|(latest, _)| latest != value);
        let pause = self.latest.map(|(_, since)| time - since);
        self.steady_for = pause.filter(|_| !is_new).unwrap_or(Span::ZERO);
        if is_new {
            let fading = self.usual_pause.map(|usual| Span(usual.0 * 9 / 10));
            (self.latest, self.usual_pause) =
                (Some((value, time)), pause.max(fading).min(Some(MAX_USUAL_PAUSE)));
        }
    }

    /// Whether the value has stood still for more than `factor` times what counts as unusual.
    fn is_steadier_than(&self, factor: i64) -> bool {
        self.steady_for > MIN_STEADY_TIME.max(self.usual_pause.unwrap_or(Span::ZERO) * USUAL_PAUSES) * factor
    }
}

#[derive(Debug, Default)]
pub(super) struct SensorChecks {
    /// Indexed by kind of entity, then by signal, and then by entity.
    sensors: [Vec<Vec<Steadiness>>; EntityKind::ALL.len()],
    dew_point: Steadiness,
    weight: f64,
    found: Vec<Mismatch>,
}

impl SensorChecks {
    /// Returns a mismatch for each sensor in doubt.
    pub fn update(&mut self, state: &State, elapsed: Span) -> Vec<Mismatch> {
        let site = &state.site;
        self.weight = (elapsed.as_seconds() / AVERAGING.as_seconds()).min(1.0);
        // A derived dew point follows the air temperature even while its hygrometer is frozen.
        let moisture = if state.has_dew_point_sensor { Signal::DewPoint } else { Signal::Humidity };
        if let Reading::Good { value, time, .. } = state.reading(moisture.of(Entity::Site)) {
            self.dew_point.follow(value, time);
        }
        // A rack with several cords may draw on any of them, so a feed follows the load of its whole set. That is certain
        // only of a pair that shares its load.
        let is_shared = |set: &&Vec<FeedId>| set.len() == 2 && !set.iter().any(|&feed| site[feed].is_catcher);
        let alone =
            site.feed_ids().filter(|&feed| site[feed].backups.is_empty() || site[feed].own_racks.is_empty());
        let pairs =
            site.redundant_sets.iter().filter(is_shared).filter(|pair| !site[pair[0]].own_racks.is_empty());
        alone.for_each(|feed| self.check_feeds(state, &[feed]));
        pairs.for_each(|pair| self.check_feeds(state, pair));
        for (rack, draw) in site.rack_ids().zip(&state.power.racks) {
            self.check_meter(state, rack.into(), (!draw.has_silent_gpus).then_some(draw.parts));
        }
        site.loop_ids().for_each(|id| self.check_loop(state, id));
        if state.is_controlled() && state.has_gpu_points {
            site.gpu_ids().for_each(|gpu| self.check_gpu(state, gpu));
        }
        std::mem::take(&mut self.found)
    }

    fn check_feeds(&mut self, state: &State, feeds: &[FeedId]) {
        if feeds
            .iter()
            .all(|&feed| !state.is_dead(feed) && state.metered(feed).is_some() && is_load_known(state, feed))
        {
            let load = on_feeds(state, feeds).times(1.0 / feeds.len() as f64);
            feeds.iter().for_each(|&feed| self.check_meter(state, feed.into(), Some(load)));
        }
    }

    fn check_meter(&mut self, state: &State, meter: Entity, load_below: Option<Bounds>) {
        let sensor = Signal::Power.of(meter);
        if let Some(watts) = state.value(sensor) {
            self.check_frozen(state, sensor, load_below, METER_RESOLUTION.max(METER_TOLERANCE * watts));
        }
    }

    fn check_loop(&mut self, state: &State, id: LoopId) {
        use Signal::{Dp, DpSetpoint, Flow, FlowSetpoint, ReturnTemp, SupplySetpoint, SupplyTemp};
        let (cooling, read) = (&state.site[id], |signal: Signal| state.value(signal.of(id)));
        for signal in [SupplySetpoint, FlowSetpoint, DpSetpoint, SupplyTemp, Flow, Dp] {
            self.check_range(state, signal.of(id));
        }
        let plausible =
            |signal: Signal| state.bounds(signal.of(id)).filter(|_| !state.is_implausible(signal.of(id)));
        self.check_frozen(state, SupplyTemp.of(id), plausible(SupplySetpoint), SURE_KELVIN);
        let asked = plausible(FlowSetpoint).or(plausible(DpSetpoint));
        self.check_frozen(
            state,
            Flow.of(id),
            asked,
            SURE_FLOW_SHARE * asked.map_or(0.0, |asked| asked.least),
        );
        // An air handler may hold its return steady on purpose.
        let expected_return = || {
            let flow = read(Flow).filter(|&flow| flow > 0.0 && cooling.medium == Medium::Liquid)?;
            let heat = state
                .bounds(Signal::GpuPower.of(id))
                .filter(|_| state.coverage(Signal::GpuPower.of(id)) == 1.0)?;
            let expected =
                read(SupplyTemp)? + cooling.coolant.rise(LitresPerMinute(flow), Watts(heat.least)).0;
            Some(heat.with(expected, expected))
        };
        self.check_frozen(state, ReturnTemp.of(id), expected_return(), SURE_KELVIN);
    }

    #[inline]
    fn check_gpu(&mut self, state: &State, gpu: GpuId) {
        let Some(highest) = state.highest_cap(gpu) else { return };
        let power = state.steady_power(gpu);
        // A GPU that throttles holds its temperature, and one at its cap holds its power.
        let is_throttled = state.value(Signal::ThermalThrottle.of(gpu)) == Some(1.0);
        self.check_frozen(
            state,
            Signal::Temp.of(gpu),
            power.filter(|_| !is_throttled).map(|watts| Bounds::NOTHING.with(watts, watts)),
            SURE_POWER_SHARE * highest.0,
        );
        let is_below_cap =
            power.zip(state.enforced_cap(gpu)).is_some_and(|(power, cap)| power < PINNED_DRAW * cap);
        // A kernel that only waits raises `util`, but not the power.
        let util = state
            .bounds(Signal::SmActive.of(gpu))
            .or(state.bounds(Signal::Util.of(gpu)))
            .filter(|_| is_below_cap);
        self.check_frozen(state, Signal::Power.of(gpu), util, SURE_UTIL);
        self.check_range(state, Signal::PowerCap.of(gpu));
    }

    /// A sensor is frozen if it is unusually steady, and its related signal has meanwhile moved by over `sure_move`.
    #[inline]
    fn check_frozen(&mut self, state: &State, sensor: SignalId, related: Option<Bounds>, sure_move: f64) {
        let signals = &mut self.sensors[sensor.entity.kind() as usize];
        let steadiness = grown_to(grown_to(signals, sensor.signal.index()), sensor.entity.index());
        let (Reading::Good { value, time, until }, Some(related)) = (state.reading(sensor), related) else {
            // The sensor may change unseen meanwhile.
            steadiness.related_read_at = None;
            return;
        };
        let (related, related_read_at) = (related.least, related.oldest.min(time));
        let weight = if steadiness.latest.is_some() { self.weight } else { 1.0 };
        steadiness.related_mean += weight * (related - steadiness.related_mean);
        let (low, high) = (steadiness.related_mean.min(related), steadiness.related_mean.max(related));
        // Either of the two may be the slower one, and need a few readings to follow the other.
        let time_to_follow = (until - time).clamp(MIN_STEADY_TIME, MAX_USUAL_PAUSE);
        steadiness.follow(value, time);
        let changed_at = time - steadiness.steady_for;
        // A sensor may show a change before the mean of the GPUs' reports does, but never before its setpoint.
        let lead = if matches!(sensor.signal, Signal::SupplyTemp | Signal::Flow) {
            Span::ZERO
        } else {
            time_to_follow
        };
        if steadiness.related_read_at.is_none_or(|read_at| read_at - changed_at < lead) {
            (steadiness.related_then, steadiness.related_read_at) = ((low, high), Some(related_read_at));
        }
        let moved = (low - steadiness.related_then.1).max(steadiness.related_then.0 - high);
        steadiness.moved_since = (moved > sure_move).then(|| steadiness.moved_since.unwrap_or(state.now));
        // If the load has moved to what its meter shows, it was the load's reading that stood still before.
        let is_meter = sensor.signal == Signal::Power && sensor.entity.kind() != EntityKind::Gpu;
        if steadiness.moved_since.is_some_and(|since| time - since > time_to_follow)
            && !(is_meter && (value - related).abs() <= sure_move)
            && steadiness.is_steadier_than(1)
        {
            self.found.push(Mismatch::of_sensor(sensor, MismatchKind::Frozen, value));
        }
    }

    #[inline]
    fn check_range(&mut self, state: &State, point: SignalId) {
        if let Some(value) = state.value(point).filter(|&value| state.is_far_outside_range(point, value)) {
            self.found.push(Mismatch::of_sensor(point, MismatchKind::OutOfRange, value));
        }
    }
}

/// Whether everything that a feed supplies has a reading, so that a change of their sum is a change of load.
fn is_load_known(state: &State, feed: FeedId) -> bool {
    let feed = &state.site[feed];
    feed.children.iter().all(|&child| state.metered(child).is_some() || is_load_known(state, child))
        && feed
            .own_racks
            .iter()
            .all(|&rack| state.metered(rack).is_some() || !state.power.racks[rack.index()].has_silent_gpus)
}

impl State {
    /// Whether a point answers with a value that it cannot really hold, which usually means a wrong unit or address.
    pub(crate) fn is_implausible(&self, point: SignalId) -> bool {
        match self.reading(point) {
            Reading::Good { value, .. } => self.is_far_outside_range(point, value),
            reading => matches!(reading, Reading::Faulty { fault: Fault::Absurd, .. }),
        }
    }

    /// The site file's range for a setpoint, or for the measurement that follows that setpoint.
    #[inline]
    pub(super) fn stated_range(&self, SignalId { entity, signal }: SignalId) -> Range<f64> {
        match (signal, entity) {
            (Signal::SupplySetpoint | Signal::SupplyTemp, _) => {
                self.site.range(ActionKind::SupplyTemp, entity)
            }
            (Signal::FlowSetpoint | Signal::Flow, _) => self.site.range(ActionKind::Flow, entity),
            (Signal::DpSetpoint | Signal::Dp, Entity::CoolingLoop(id)) => self.site[id].dp.to_f64(),
            (Signal::PowerCap, _) => self.site.range(ActionKind::PowerCap, entity),
            _ => Range::default(),
        }
    }

    #[inline]
    pub(super) fn is_far_outside_range(&self, point: SignalId, value: f64) -> bool {
        let Range { min, max, .. } = self.stated_range(point);
        if !matches!(point.signal, Signal::SupplySetpoint | Signal::SupplyTemp) {
            return min.is_some_and(|min| value < min / FAR_FACTOR)
                || max.is_some_and(|max| value > max * FAR_FACTOR);
        }
        // A range can be so wide that it holds a cold supply's setpoint in °F too.
        let is_supply_in_fahrenheit = self.value(Signal::SupplyTemp.of(point.entity)).is_some_and(|supply| {
            value > supply + 2.0 * FAR_KELVIN
                && (Unit::FAHRENHEIT.express(supply) - value).abs() < SURE_KELVIN
        });
        min.is_some_and(|min| value < min - FAR_KELVIN)
            || max.is_some_and(|max| value > max + FAR_KELVIN)
            || is_supply_in_fahrenheit
    }

    /// Whether the dew point is fresh and was recently seen to change. Only then may a supply go below its safe value.
    pub(crate) fn has_live_dew_point(&self) -> bool {
        let steadiness = &self.sensor_checks.dew_point;
        self.value(Signal::DewPoint.of(Entity::Site)).is_some()
            && steadiness.usual_pause.is_some()
            && !steadiness.is_steadier_than(1)
    }

    /// Whether a dew point that used to change has stopped doing so.
    pub(crate) fn has_dew_point_stalled(&self) -> bool {
        let steadiness = &self.sensor_checks.dew_point;
        steadiness.usual_pause.is_some() && steadiness.is_steadier_than(2)
    }
}
