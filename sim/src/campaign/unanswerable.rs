//! The combinations of faults that leave no controller a way to prevent harm. `docs/safety.md` says why. A run in which
//! one does harm must end with an alert.

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::signal::Signal;
use unstrand_model::status::AlertKind;
use unstrand_model::time::Span;

use super::draw::safe_supply;
use super::judge::describe_violation;
use crate::faults::{Episode, Fault};
use crate::harness::Harness;
use crate::scenario::Scenario;

/// The effects of a fault take about this long to clear after it ends.
const RECOVERY_TIME: Span = Span::seconds(90);

/// After such harm, a running controller has this many seconds to raise its alert.
const ALERT_DEADLINE: u32 = 60;

#[derive(Default)]
pub(super) struct Unanswerable {
    /// The first such violation, the alerts that would tell of it, and the seconds for which none has.
    awaited: Option<(Entity, &'static [AlertKind], u32)>,
    /// The harm and its alert, with which the run ends.
    pub ending: Option<String>,
}

impl Unanswerable {
    /// The present violations that the controller could have prevented, and any other whose alert is overdue.
    pub fn preventable_violations(&mut self, scenario: &Scenario, harness: &Harness) -> Vec<Entity> {
        let (plant_io, mut preventable) = (&harness.plant_io, Vec::new());
        for &entity in &plant_io.plant.ground_truth.in_violation {
            match required_alerts(scenario, &plant_io.episodes, plant_io.plant.elapsed(), entity) {
                Some(kinds) => _ = self.awaited.get_or_insert((entity, kinds, 0)),
                None if self.awaited.is_some_and(|(first, ..)| first.kind() == entity.kind()) => {}
                None => preventable.push(entity),
            }
        }
        if let Some((entity, kinds, seconds)) = self.awaited.as_mut().filter(|_| harness.is_in_control()) {
            let alert = harness.alerts().into_iter().find(|alert| kinds.contains(&alert.kind));
            let harm = describe_violation(&scenario.site, *entity);
            self.ending = alert.map(|alert| {
                format!("{harm}, and an alert says of {}: {}", alert.entities[0], alert.message)
            });
            *seconds += 1;
            preventable.extend((*seconds > ALERT_DEADLINE).then_some(*entity));
        }
        preventable
    }
}

/// If the faults leave no answer to the violation on `entity`, the alerts of which one must be raised.
fn required_alerts(
    scenario: &Scenario,
    episodes: &[Episode],
    elapsed: Span,
    entity: Entity,
) -> Option<&'static [AlertKind]> {
    let recent = episodes.iter().filter(|each| each.from <= elapsed && elapsed - each.until < RECOVERY_TIME);
    let count = |is_kind: &dyn Fn(Fault) -> bool| recent.clone().filter(|each| is_kind(each.fault)).count();
    let is_absent = count(&|fault| matches!(fault, Fault::ControllerKilled(_) | Fault::LeaseLost)) > 0;
    let has_wrong_dates = count(&|fault| matches!(fault, Fault::ClockJump(_))) > 0;
    let is_misread = |signal: Signal| {
        count(
            &|fault| matches!(fault, Fault::Stuck(id) | Fault::Drifts(id, _) | Fault::Silent(id) if id.signal == signal && id.entity.kind() < EntityKind::Gpu),
        ) > 0
            || has_wrong_dates
    };
    match entity {
        Entity::CoolingLoop(id) => {
            let dry_up_to = safe_supply(scenario) - scenario.weather.dew_point.0;
            let is_safe_supply_wet =
                count(&|fault| matches!(fault, Fault::DewPointRises(by) if by > dry_up_to)) > 0;
            let takes_no_writes = count(
                &|fault| matches!(fault, Fault::SetpointsRefused(its, _) | Fault::TakesOnlyHeartbeats(its) | Fault::WrongUnit(its) if its == id),
            ) > 0;
            // A setpoint that cannot be read may have changed its unit unseen. The register keeps what was written then.
            let begun = || episodes.iter().filter(|each| each.from <= elapsed);
            let is_unit_unseen = begun().filter(|unit| unit.fault == Fault::WrongUnit(id)).any(|unit| {
                begun().any(|clock| {
                    matches!(clock.fault, Fault::ClockJump(_))
                        && clock.from < unit.until
                        && unit.from < clock.until
                })
            });
            (is_unit_unseen
                || (is_safe_supply_wet && (is_misread(Signal::DewPoint) || is_absent || takes_no_writes)))
                .then_some(&[AlertKind::DewPoint, AlertKind::Restart])
        }
        Entity::Feed(_) => {
            let stuck_nodes = count(&|fault| {
                matches!(fault, Fault::AgentKilled(_) | Fault::CapsRefused(_) | Fault::ReportsReplayed(_))
            });
            let cannot_cut = is_absent
                || count(&|fault| matches!(fault, Fault::MessagesLost(_) | Fault::MessagesLate(_))) > 0;
            let has_unlisted_load = count(&|fault| matches!(fault, Fault::UnlistedLoad(..))) > 0;
            let causes = stuck_nodes + usize::from(has_unlisted_load);
            let keeps_default_caps = recent.clone().any(|each| {
                matches!(each.fault, Fault::Reboot(node) if count(&|fault| fault == Fault::CapsRefused(node)) > 0)
            });
            // Leases leave room for one stuck node, and for nothing that the site file does not list.
            (causes > 1
                || keeps_default_caps
                || (has_unlisted_load && (cannot_cut || is_misread(Signal::Power))))
            .then_some(&[
                AlertKind::Limit,
                AlertKind::Overload,
                AlertKind::Sensor,
                AlertKind::Agent,
                AlertKind::Restart,
            ])
        }
        _ => None,
    }
}
