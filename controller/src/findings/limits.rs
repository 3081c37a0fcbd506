//! Limits findings to physically possible figures: stranded watts to the room that the power model gives, and
//! wasted watts to the metered power of the equipment that wastes them.

use unstrand_model::entity::{Entity, EntityKind, RackId};
use unstrand_model::report::Finding;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::power::{Fitted, RaisedFinding, Room};

/// A finding's entity and, for a job, the racks that the job runs in.
pub(crate) type Location = (Entity, Vec<RackId>);

/// Fits each finding's `counted_watts` into `room`. A finding without stranded watts gets `None`.
pub(crate) fn fitted(
    findings: &[Finding],
    locations: &[Location],
    room: &Room,
    places: &[Option<f64>],
) -> Vec<Option<Fitted>> {
    let claimed = || findings.iter().zip(locations).filter(|(finding, _)| finding.stranded_watts.is_some());
    let claims: Vec<_> = claimed()
        .map(|(finding, (entity, racks))| RaisedFinding {
            entity: *entity,
            racks,
            watts: finding.counted_watts.unwrap_or(0.0),
        })
        .collect();
    let mut fitted = if claims.is_empty() { Vec::new() } else { room.fit(places, &claims) }.into_iter();
    findings.iter().map(|finding| finding.stranded_watts.and_then(|_| fitted.next())).collect()
}

/// Limits each finding's stranded watts to the room at its location, and all `counted_watts` to what fits
/// together.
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

/// Limits the total waste of the cooling loops to the site's cooling power, and any other entity's waste to
/// its own draw.
pub(crate) fn limit_wasted(
    findings: &mut [Finding],
    locations: &[Location],
    read: impl Fn(SignalId) -> Option<f64>,
) {
    let of_site = |signal: Signal| read(signal.of(Entity::Site));
    let non_it_power = || Some((of_site(Signal::Power)? - of_site(Signal::ItPower)?).max(0.0));
    let is_on_loop = |finding: &&Finding| finding.is_on(EntityKind::CoolingLoop);
    let on_loops: f64 = findings.iter().filter(is_on_loop).filter_map(|finding| finding.wasted_watts).sum();
    let cooling = of_site(Signal::CoolingPower).or_else(non_it_power).filter(|&cooling| cooling < on_loops);
    for (finding, &(entity, _)) in findings.iter_mut().zip(locations) {
        let Some(watts) = finding.wasted_watts else { continue };
        finding.set_wasted(match entity {
            Entity::CoolingLoop(_) => watts * cooling.map_or(1.0, |cooling| cooling / on_loops),
            _ => read(Signal::Power.of(entity)).map_or(watts, |drawn| watts.min(drawn)),
        });
    }
}
