//! Which stored samples count as good readings. The rules are those of the controller's state.

use unstrand_model::message::Fault;

/// The sample's value, unless it is dated in the future or implausible.
#[inline]
pub(crate) fn checked_value(
    value: Result<f64, Fault>,
    is_from_future: bool,
    is_plausible: impl FnOnce(f64) -> bool,
) -> Result<f64, Fault> {
    match value? {
        _ if is_from_future => Err(Fault::FromFuture),
        value if is_plausible(value) => Ok(value),
        _ => Err(Fault::Absurd),
    }
}
