//! When a value is implausible, looks for the common mistakes in a register map.

use unstrand_model::site::Site;

use super::RegisterPoint;
use super::encoding::{Encoding, Order};
use super::link::Link;

/// Nearly any bytes decode to a float close to zero, which is in range but proves nothing.
const MIN_HINT_MAGNITUDE: f64 = 1e-3;

/// Other word orders and neighbouring addresses that give a plausible value.
pub(super) async fn for_absurd(
    point: &RegisterPoint,
    words: &[u16],
    site: &Site,
    link: &mut Link<'_>,
) -> String {
    let signal = point.point.signal;
    let plausible = |order, words: &[u16]| {
        let raw = Encoding { order, ..point.encoding.clone() }
            .decode(words)
            .ok()
            .filter(|raw| raw.abs() >= MIN_HINT_MAGNITUDE)?;
        let value = Some(point.point.value(raw)).filter(|value| site.plausible(signal).contains(value))?;
        Some(signal.signal.dimension().show(value))
    };
    let mut hints = Vec::new();
    // A single register has a byte order but no word order.
    for order in
        Order::ALL.into_iter().filter(|order| words.len() > 1 || matches!(order, Order::Abcd | Order::Badc))
    {
        hints.extend(
            plausible(order, words).map(|value| format!("; with order {} it would be {value}", order.name())),
        );
    }
    let count = point.encoding.r#type.registers();
    let next = point.address.checked_add(1).filter(|next| next.checked_add(count - 1).is_some());
    for address in [next, point.address.checked_sub(1)].into_iter().flatten() {
        if let Ok(Ok(words)) = link.read(point.table, address, count).await {
            hints.extend(
                plausible(point.encoding.order, &words)
                    .map(|value| format!("; at address {address} it would be {value}")),
            );
        }
    }
    if hints.is_empty() { "; check the address, type, scale and unit".into() } else { hints.concat() }
}
