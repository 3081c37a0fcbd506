//! Collects the alerts of the dispatcher's parts. An alert's message does not change while the alert is
//! active, so the log does not repeat it.

use indexmap::{IndexMap, IndexSet};
use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::journal::AuditEvent;
use unstrand_model::message::Fault;
use unstrand_model::reading::Reading;
use unstrand_model::report::MismatchKind;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::ActionKind;
use unstrand_model::status::{Alert, AlertKind};
use unstrand_model::time::Span;

use super::point::Point;
use crate::guard::past_limits;
use crate::plan::{LimitReason, Move, Plan};
use crate::state::{FeedState, Mismatch, State};

/// In kelvin: how far the dew point may rise while the write that follows it is under way.
pub const DEW_SLACK: f64 = 0.5;

/// How long an alert about a passing event stays, so that someone can see it.
pub(super) const EVENT_SHOWN_FOR: Span = Span::minutes(5);
/// A first overload below this share of the limit is part of normal operation in `measured` mode.
const SLIGHT_OVERLOAD: f64 = 0.02;

/// Meters that sample a swinging load at different moments can disagree for minutes. That holds values back, but needs
/// nobody's attention.
const LASTING_MISMATCH: Span = Span::minutes(10);
const POWER_LIMIT: SignalId = SignalId { entity: Entity::Site, signal: Signal::PowerLimit };

pub(super) struct Alerts<'a> {
    state: &'a State,
    /// The entities that share each kind and message.
    entities: IndexMap<(AlertKind, String), IndexSet<Entity>>,
}

impl<'a> Alerts<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, entities: IndexMap::new() }
    }

    pub fn raise(&mut self, kind: AlertKind, entity: impl Into<Entity>, message: impl Into<String>) {
        self.entities.entry((kind, message.into())).or_default().insert(entity.into());
    }

    pub fn check_point(&mut self, point: &Point) {
        let (target, what) = (point.target(), point.signal().signal.name());
        if point.is_implausible {
            let advice = Mismatch::range_advice(self.state, point.signal());
            let message = format!(
                "its {what} reads a value that it cannot hold, so nothing is written to it; {advice}"
            );
            self.raise(AlertKind::Sensor, target, message);
        }
        if point.has_rival {
            let message = "another controller is sending it heartbeats, so this one loosens nothing there and sends none itself; stop one of the two";
            self.raise(AlertKind::OtherController, target, message);
        }
        if point.record.is_yielded {
            let name = self.state.site().name_of(target);
            let message = match point.slot.outranked_at() {
                Some(priority) => format!(
                    "someone else commands its {what} at priority {priority}; once that is released, `unstrand resume {name}` takes it back"
                ),
                None => format!("someone else changed its {what}; `unstrand resume {name}` takes it back"),
            };
            self.raise(AlertKind::Overridden, target, message);
        }
        if point.slot.is_stuck() {
            let message = format!(
                "its {what} keeps our value although that was relinquished; empty our priority at the device"
            );
            self.raise(AlertKind::Ignored, target, message);
        }
        let fall_back = point.slot.shown.and_then(|shown| shown.without_ours).zip(point.range.safe);
        if fall_back.is_some_and(|(own, safe)| point.is_looser(own, safe)) {
            let message = format!(
                "the building system's own {what} leaves less margin than the `safe` one, and is in force after a stop or a crash; correct one of the two"
            );
            self.raise(AlertKind::FallBack, target, message);
        }
        match point.failure.as_ref().map(|failure| (failure.event, &failure.why)) {
            Some((AuditEvent::Refused, why)) => {
                self.raise(AlertKind::Refused, target, format!("a write of its {what} was refused: {why}"))
            }
            Some((AuditEvent::Ignored, why)) => {
                self.raise(AlertKind::Ignored, target, format!("a write of its {what} had no effect: {why}"))
            }
            Some((_, why)) => self.raise(AlertKind::Overridden, target, why),
            None => {}
        }
        if point.is_out_of_writes(self.state.now()) {
            let message =
                format!("its {what} has had its `writes_per_day`, so only protective ones are made");
            self.raise(AlertKind::OutOfWrites, target, message);
        }
    }

    pub fn check_redundancy(&mut self) {
        for &(feed, feed_state) in self.state.abnormal_feeds() {
            let consequence = if feed_state == FeedState::Off && !self.state.site()[feed].backups.is_empty() {
                "redundancy is lost, and one more failure could drop load"
            } else {
                "its supply is not normal"
            };
            let message = format!(
                "it is {}, so {consequence}. Until it is back, no cap in its redundant group rises and no room is offered there",
                feed_state.describe()
            );
            self.raise(AlertKind::Redundancy, feed, message);
        }
    }

    /// Raises alerts for the dangers that our writes cannot remove. A missing `power_limit` counts only after
    /// the sources have had time to connect.
    pub fn check_limits(
        &mut self,
        plan: &Plan,
        overloaded: impl IntoIterator<Item = FeedId>,
        are_sources_due: bool,
    ) {
        let (state, site) = (self.state, self.state.site());
        for shortfall in &plan.shortfalls {
            let message = "even the lowest caps in reach could exceed its limit; shed load, and see `shortfalls` in /api/v1/recommendations";
            self.raise(AlertKind::Limit, shortfall.of.entity(), message);
        }
        for feed in overloaded {
            self.raise(
                AlertKind::Limit,
                feed,
                "it stays over its limit, or would with a partner lost; shed load",
            );
        }
        for (constraint, load) in site.power.constraints.iter().zip(state.loads()) {
            let history = &load.overloads;
            if history.last_over.is_some_and(|last| state.now() - last < EVENT_SHOWN_FOR)
                && (history.has_returned || history.excess_share > SLIGHT_OVERLOAD)
            {
                let message = "it was over its limit in the last 5 minutes, or would have been with a partner lost. Caps were cut, and now leave it more room; look for load that the site file does not list, or for jobs that start in step";
                self.raise(AlertKind::Overload, constraint.of.entity(), message);
            }
        }
        for sensor in past_limits(state).filter(|sensor| state.hold_on(sensor.entity).is_none()) {
            let entity =
                if let Entity::Gpu(gpu) = sensor.entity { site[gpu].node.into() } else { sensor.entity };
            let message = format!(
                "its measured `{}` is past its limit, so what unstrand had loosened there is taken back; check its cooling and its sensor",
                sensor.signal.name()
            );
            self.raise(AlertKind::Temperature, entity, message);
        }
        if are_sources_due && state.is_mapped(POWER_LIMIT) && state.value(POWER_LIMIT).is_none() {
            let message = "its `power_limit` has no fresh value, so a cut would be missed; check its source";
            self.raise(AlertKind::Limit, Entity::Site, message);
        }
    }

    pub fn check_dew_point(&mut self, are_sources_due: bool) {
        let (state, site) = (self.state, self.state.site());
        for id in site.loop_ids().filter(|&id| site[id].can_condense()) {
            let (setpoint, sensor) =
                (state.present(ActionKind::SupplyTemp, id.into()), Signal::SupplyTemp.of(id));
            let measured = state.value(sensor).filter(|_| !state.is_implausible(sensor));
            let coldest = setpoint.into_iter().chain(measured).reduce(f64::min);
            if coldest.zip(state.dew_floor()).is_some_and(|(supply, floor)| supply < floor.0 - DEW_SLACK) {
                let message = "its supply is within `dew_point_margin` of the dew point, or below it; look for condensation, and dry the room";
                self.raise(AlertKind::DewPoint, id, message);
            }
        }
        let dew_point = Signal::DewPoint.of(Entity::Site);
        let trouble = match state.value(dew_point) {
            None if are_sources_due && state.is_mapped(dew_point) => "has no fresh value",
            Some(_) if state.has_dew_point_stalled() => "has stopped changing",
            _ => return,
        };
        if site.cooling_loops.iter().any(|cooling| cooling.can_condense()) {
            let message = format!(
                "its dew point {trouble}, so a rise would be missed. No supply goes below its safe value; check the sensor"
            );
            self.raise(AlertKind::DewPoint, Entity::Site, message);
        }
    }

    /// Raises alerts for the loops whose GPUs need a colder supply than the dew point's sensor lets them have.
    pub fn check_cooling(&mut self, plan: &Plan) {
        for id in self.state.site().loop_ids() {
            let is_refused = |step: &Move| step.limited_by == Some(LimitReason::NoDewPoint);
            let needs_cut = |gpu| {
                plan.get(ActionKind::PowerCap, gpu).is_some_and(|step| {
                    matches!(step.limited_by, Some(LimitReason::Temperature(_))) && step.to < Some(step.asked)
                })
            };
            if plan.get(ActionKind::SupplyTemp, id).is_some_and(is_refused)
                && self.state.site().gpus_cooled_by(id).any(needs_cut)
            {
                let message = "its GPUs need a colder supply, but no dew point has been seen to change, so their caps are kept lower instead; check the dew point's sensor";
                self.raise(AlertKind::DewPoint, id, message);
            }
        }
    }

    /// Raises alerts for the plant's alarms and leaks, and for the remembered values that stand in for silent points.
    pub fn check_alarms(&mut self, are_sources_due: bool) {
        let state = self.state;
        for (point, _) in state.remembered().iter().filter(|(_, remembered)| remembered.value.is_some()) {
            match point.signal {
                Signal::Leak => self.raise(
                    AlertKind::Leak,
                    point.entity,
                    "it reports a leak. unstrand raises neither flow nor pressure on its loop, and loosens nothing there; find the leak",
                ),
                Signal::Alarm => self.raise(
                    AlertKind::Alarm,
                    point.entity,
                    "it reports an alarm, so unstrand loosens nothing there, and returns what it may write to safe values; check the equipment",
                ),
                _ => {}
            }
        }
        for point in state.remembered_in_force().filter(|_| are_sources_due) {
            let (what, name) = (point.signal.name(), state.signal_name(point));
            let message = format!(
                "its `{what}` point has no good reading, so the last value stays in force; check its source, or clear the value with `unstrand resume {name}`"
            );
            self.raise(AlertKind::Sensor, point.entity, message);
        }
    }

    /// Raises alerts for the sensors that keep a controller that acts from loosening.
    pub fn check_sensors(&mut self, are_sources_due: bool) {
        let (state, site) = (self.state, self.state.site());
        for mismatch in state.mismatches().iter().filter(|mismatch| state.hold_on(mismatch.entity).is_none())
        {
            let what = mismatch.signal.name();
            let trouble = match mismatch.kind {
                MismatchKind::Frozen => format!("its {what} does not change although related readings do"),
                MismatchKind::OutOfRange if mismatch.signal.is_settable() => continue,
                MismatchKind::OutOfRange => format!("its {what} is far outside its range"),
                // These have alerts of their own.
                MismatchKind::OverLimit | MismatchKind::OverLimitOnFailover | MismatchKind::TooHot => {
                    continue;
                }
                _ if mismatch.agreed.is_some_and(|agreed| state.now() - agreed < LASTING_MISMATCH) => {
                    continue;
                }
                _ => "its reading contradicts others".into(),
            };
            let message = format!(
                "{trouble}, so nothing that rests on it is loosened; check the sensor, and see `mismatches` in /api/v1/findings"
            );
            self.raise(AlertKind::Sensor, mismatch.entity, message);
        }
        let meters = site.feed_ids().filter(|&feed| !state.is_dead(feed)).map(|feed| Signal::Power.of(feed));
        let loops = site
            .loop_ids()
            .flat_map(|id| [Signal::SupplyTemp, Signal::ReturnTemp, Signal::Flow].map(|each| each.of(id)));
        // A detector whose last value is in force has an alert of its own.
        let detectors = (site.loop_ids().map(Entity::from).chain(site.rack_ids().map(Entity::from)))
            .flat_map(|entity| [Signal::Alarm.of(entity), Signal::Leak.of(entity)])
            .filter(|point| state.remembered().get(point).is_none());
        let is_lost = |&sensor: &SignalId| {
            state.is_silent(sensor)
                && state.hold_on(sensor.entity).is_none()
                && !matches!(state.reading(sensor), Reading::Faulty { fault: Fault::Unsupported, .. })
        };
        let has_tuned_loop = site.loop_ids().any(|id| state.is_tuned(id));
        let meters = meters.chain(state.cooling_model_points().into_iter().filter(|_| has_tuned_loop));
        for sensor in meters.chain(loops).chain(detectors).filter(|_| are_sources_due).filter(is_lost) {
            let message = format!(
                "its `{}` point has no good reading, so nothing that rests on it is loosened; check its source",
                sensor.signal.name()
            );
            self.raise(AlertKind::Sensor, sensor.entity, message);
        }
    }

    pub fn finish(self) -> Vec<Alert> {
        let names = |entities: IndexSet<Entity>| {
            entities.into_iter().map(|each| self.state.name_of(each).into()).collect()
        };
        self.entities
            .into_iter()
            .map(|((kind, message), entities)| Alert { kind, entities: names(entities), message })
            .collect()
    }
}
