//! Keeps the state's remembered values among the stored orders, so that they outlive a restart.

use unstrand_model::journal::Remembered;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;

use super::order_book::OrderBook;
use crate::state::State;

/// A value is stored again once it has moved by this much: in kelvin for a temperature, and else as a share of itself.
const KELVIN_BAND: f64 = 0.2;
const SHARE_BAND: f64 = 0.01;

pub(super) fn stored(site: &Site, orders: &OrderBook) -> Vec<(SignalId, Remembered)> {
    let values = orders.stored().remembered.iter();
    values.filter_map(|(name, &remembered)| Some((site.point(name)?, remembered))).collect()
}

/// Stores the state's values if any of them has changed by more than its band.
pub(super) fn store_changes(state: &State, orders: &mut OrderBook) {
    let (site, stored) = (state.site(), &orders.stored().remembered);
    let is_stored = |(&point, present): (&SignalId, &Remembered)| {
        let Some(stored) = stored.get(&site.signal_name(point)) else { return false };
        let Some((stored, present)) = stored.value.zip(present.value) else {
            return stored.value == present.value;
        };
        let is_temperature = matches!(point.signal, Signal::DewPoint | Signal::AirTemp);
        (stored - present).abs() <= if is_temperature { KELVIN_BAND } else { SHARE_BAND * present.abs() }
    };
    if stored.len() != state.remembered().len() || !state.remembered().iter().all(is_stored) {
        let named =
            state.remembered().iter().map(|(&point, &remembered)| (site.signal_name(point), remembered));
        orders.edit().remembered = named.collect();
    }
}

/// Clears the values that are in force for the silent points that `is_named` picks, and returns the names of those points.
pub(super) fn clear(
    state: &State,
    orders: &mut OrderBook,
    is_named: impl Fn(&SignalId) -> bool,
) -> Vec<String> {
    let points = state.remembered_in_force().filter(is_named);
    let names: Vec<_> = points.map(|point| state.signal_name(point)).collect();
    for name in &names {
        orders.edit().remembered.insert(name.clone(), Remembered { value: None, time: state.now() });
    }
    names
}
