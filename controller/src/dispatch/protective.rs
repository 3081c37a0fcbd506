//! Applies a new plan. Moves that restore margin are written at once, and the others are queued for the
//! `relaxing` module.

use unstrand_model::entity::GpuId;
use unstrand_model::journal::Actor;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Span;

use super::actuator::Actuator;
use super::order_book::OrderBook;
use super::point::{PendingWrite, Point, Purpose, Stage};
use super::waiting_cuts::needed_cuts;
use super::writes::Writes;
use crate::plan::{LimitReason, Move, Plan, PlanningInput, reason};
use crate::policy::Origin;
use crate::state::State;

/// The time that the flow needs to settle after a pump's pressure has changed.
const PUMP_SETTLING_TIME: Span = Span::seconds(30);

pub(super) fn apply_plan(input: &PlanningInput, plan: &Plan, orders: &OrderBook, writes: &mut Writes) {
    writes.wanted.clear();
    let needed_cuts = needed_cuts(input, plan, orders, writes);
    writes.waiting_cuts = needed_cuts.keys().copied().collect();
    for index in 0..writes.points.len() {
        let stays =
            |(gpu, _): (GpuId, _)| plan.get(ActionKind::PowerCap, gpu).and_then(Move::change).is_none();
        if writes.points.idle(index).is_some_and(stays) {
            continue;
        }
        let point = &writes.points[index];
        let Some(step) = plan.get(point.kind(), point.target()).filter(|_| point.is_controlled()) else {
            continue;
        };
        let shortened = needed_cuts.get(&index).map(|&to| Move { to: Some(to), ..step.clone() });
        let step = shortened.as_ref().unwrap_or(step);
        let dew_floor = violated_dew_floor(input, point, step);
        if step.needs_consent() && dew_floor.is_none() {
            writes.wanted.insert(index, step.clone());
        }
        let Some(to) = protective_value(point, step, dew_floor) else { continue };
        let side = step.from.map_or(to, |from| 2.0 * to - from);
        let value = point.device_value(input.site(), step.from, to, side);
        let Some(value) = value.filter(|&value| is_worth_writing(input, point, to, value)) else { continue };

        // A protective write that is not yet confirmed may be in force already, and a milder one would then loosen it.
        let is_further =
            |sent: PendingWrite| sent.purpose == Purpose::Protect && point.kind().relaxes(sent.value, value);
        if dew_floor.is_none() && point.pending.is_some_and(is_further) {
            continue;
        }
        // A value that no policy asked to change is put back once the limit that changed it has gone.
        let (target, is_our_setpoint) =
            (point.target(), point.actuator.cooling_loop().is_some() && point.record.is_ours);
        let is_forced = step.proposal.origin == Origin::Guard && step.limited_by.is_some();
        if is_forced && !step.is_ordered_to_safe() && !is_our_setpoint {
            writes.restore_later(input, index);
        }
        let (by, why) = match step.limited_by {
            _ if dew_floor.is_some() => (Actor::Guard, "needed for the dew point".into()),
            Some(LimitReason::Stopped) if let Some(why) = orders.release_reason(target) => {
                (Actor::Unstrand, why.into())
            }
            Some(limit) if step.is_ordered_to_safe() => {
                (Actor::Protection, format!("ordered by {}", limit.describe(input, target)))
            }
            _ => (step.proposal.actor(None), reason(step, to, target, input)),
        };
        writes.begin_protective(input, index, value, by, &why);
    }
}

/// The value that a point must be given at once, if there is one.
fn protective_value(point: &Point, step: &Move, dew_floor: Option<f64>) -> Option<f64> {
    let to = step.to?;
    // A write under way that goes further than the plan now allows is replaced, even if the device has not
    // taken it.
    let overshoots = match point.actuator {
        Actuator::GpuCap(_) | Actuator::SupplyTemp(_) | Actuator::Flow(_) => {
            // An optional move to a colder supply may go further than the write that is under way.
            let allowed = step.from.filter(|_| step.is_optional && !step.relaxes()).unwrap_or(to);
            point.pending.is_some_and(|pending| point.kind().relaxes(allowed, pending.value))
        }
        // The pending value is a pressure, which cannot be compared with the plan's flow.
        Actuator::PumpPressure(_) => false,
    };
    match dew_floor {
        Some(floor) => Some(floor.min(to)),
        None if step.change().is_some() && !step.needs_consent() => Some(to),
        None => overshoots.then(|| step.from.filter(|_| step.needs_consent()).unwrap_or(to)),
    }
}

/// Whether the write is needed and may be made now. `to` is the plan's value, and `value` is what would be
/// written for it.
fn is_worth_writing(state: &State, point: &Point, to: f64, value: f64) -> bool {
    let must_wait = match point.actuator {
        // An unconfirmed lower flow may be in force already, and this write would then raise it during a leak.
        Actuator::Flow(id) | Actuator::PumpPressure(id) if state.leak_on(id).is_some() => {
            point.pending.is_some_and(|sent| matches!(sent.stage, Stage::Sent { .. }) && sent.value < value)
        }
        Actuator::PumpPressure(id) => {
            Some(to) != state.site()[id].flow.to_f64().safe
                && point.record.last_write.is_some_and(|last| state.now() - last < PUMP_SETTLING_TIME)
        }
        Actuator::GpuCap(_) | Actuator::SupplyTemp(_) | Actuator::Flow(_) => false,
    };
    !must_wait && !point.intended().is_some_and(|intended| point.is_same(intended, value))
}

/// The temperature that a supply must reach at once, if it is too cold for the dew point and the plan warms
/// it.
fn violated_dew_floor(state: &State, point: &Point, step: &Move) -> Option<f64> {
    let Actuator::SupplyTemp(id) = point.actuator else { return None };
    let known = state.dew_floor().map(|floor| floor.0);
    let is_measured_too_cold =
        state.value(Signal::SupplyTemp.of(id)).zip(known).is_some_and(|(supply, floor)| supply < floor);
    let needs_safe = point.record.is_ours
        && (!state.has_live_dew_point()
            || (is_measured_too_cold && step.limited_by == Some(LimitReason::DewPoint)));
    let floor = known.into_iter().chain(point.range.safe.filter(|_| needs_safe)).reduce(f64::max)?;
    (state.site()[id].can_condense() && step.relaxes() && step.from? < floor - 0.05).then_some(floor)
}
