//! Keeps findings to figures that can be true: stranded watts within the room that the power model gives, and wasted
//! watts within the meter of what wastes them.

use unstrand_model::entity::{Entity, EntityKind, RackId};
use unstrand_model::report::Finding;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::power::{Claim, Fitted, Room};

/// What a finding is on, and for a job where it runs.
pub(crate) type Location = (Entity, Vec<RackId>);

/// What each finding's `counted_watts` come to in that room.
pub(crate) fn fitted(
    findings: &[Finding],
    locations: &[Location],
    room: &Room,
    places: &[Option<f64>],
) -> Vec<Option<Fitted>> {
    let claimed = || findings.iter().zip(locations).filter(|(finding, _)| finding.stranded_watts.is_some());
    let claims: Vec<_> = claimed()
        .map(|(finding, (entity, racks))| Claim {
            entity: *entity,
            racks,
            watts: finding.counted_watts.unwrap_or(0.0),
        })
        .collect();
    let mut fitted = if claims.is_empty() { Vec::new() } else { room.fit(places, &claims) }.into_iter();
    findings.iter().map(|finding| finding.stranded_watts.and_then(|_| fitted.next())).collect()
}

/// No finding then exceeds the room where it is, and the `counted_watts` of all fit together.
pub(crate) fn limit_stranded(
    findings: &mut [Finding],
    locations: &[Location],
    room: &Room,
    places: &[Option<f64>],
) {
    let fitted = fitted(findings, locations, room, places);
    for (finding, fitted) in findings.iter_mut().zip(fitted) {
        let Some(Fitted { room, watts }) = fitted else { continue };
        finding.stranded_watts = finding.stranded_watts.map(|stranded| stranded.min(room));
        finding.counted_watts = Some(watts);
    }
}

/// Cooling loops together waste no more than all cooling draws, and anything else no more than it draws itself.
pub(crate) fn limit_wasted(
    findings: &mut [Finding],
    locations: &[Location],
    read: impl Fn(SignalId) -> Option<f64>,
) {
    let of_site = |signal: Signal| read(signal.of(Entity::Site));
    let beside_it = || Some((of_site(Signal::Power)? - of_site(Signal::ItPower)?).max(0.0));
    let is_on_loop = |finding: &&Finding| finding.is_on(EntityKind::CoolingLoop);
    let on_loops: f64 = findings.iter().filter(is_on_loop).filter_map(|finding| finding.wasted_watts).sum();
    let cooling = of_site(Signal::CoolingPower).or_else(beside_it).filter(|&cooling| cooling < on_loops);
    for (finding, &(entity, _)) in findings.iter_mut().zip(locations) {
        let Some(watts) = &mut finding.wasted_watts else { continue };
        *watts = match entity {
            Entity::CoolingLoop(_) => *watts * cooling.map_or(1.0, |cooling| cooling / on_loops),
            _ => read(Signal::Power.of(entity)).map_or(*watts, |drawn| watts.min(drawn)),
        };
    }
}
