//! Finds the values that a stop or a hold has not made safe.

use unstrand_model::entity::Entity;
use unstrand_model::site::ActionKind;
use unstrand_model::time::Span;

use super::order_book::OrderBook;
use super::point::Point;
use super::points::Points;
use super::protection::is_ordered_to_safe;
use crate::state::State;

/// A device normally confirms a write within this time.
pub const CONFIRMATION_TIME: Span = Span::seconds(3);

/// The points that should hold a safe value and are not known to.
pub(super) fn points<'a>(
    state: &'a State,
    orders: &'a OrderBook,
    points: &'a Points,
) -> impl Iterator<Item = &'a Point> {
    let has_orders = orders.is_stopped() || state.has_holds();
    let is_unsafe = move |point: &&Point| match point.actuator.cooling_loop() {
        _ if !is_ordered_to_safe(state, orders, point.target()) => false,
        _ if point.slot.relinquishing.is_some() => true,
        None => point.is_implausible || point.last_value(state).is_none() || point.is_loosened(state),
        // During a leak, the lower flow is the safer one.
        Some(id) if point.kind() == ActionKind::Flow && state.leak_on(id).is_some() => false,
        Some(_) => (point.record.is_ours || point.has_rival) && point.is_loosened(state),
    };
    has_orders.then(|| points.iter()).into_iter().flatten().filter(is_unsafe)
}

/// A cap goes by its node.
pub(super) fn entity(state: &State, point: &Point) -> Entity {
    point.actuator.capped_gpu().map_or(point.target(), |gpu| state.site()[gpu].node.into())
}

/// Names such as `n01.power_cap` and `cdu-1.supply_setpoint`.
pub(super) fn names<'a>(state: &State, points: impl Iterator<Item = &'a Point>) -> Vec<String> {
    let mut signals = Vec::from_iter(points.map(|point| point.signal().signal.of(entity(state, point))));
    signals.dedup();
    signals.into_iter().map(|signal| state.signal_name(signal)).collect()
}
