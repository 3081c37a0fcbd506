//! Checks that a fault gets its answer and its alert. Another fault may rightly change the answer, so each is checked only
//! while it stands alone.

use unstrand_model::entity::{Entity, EntityKind, LoopId};
use unstrand_model::signal::Signal;
use unstrand_model::status::AlertKind;
use unstrand_model::time::Span;

use crate::faults::{Episode, Fault, SILENT_AFTER};
use crate::harness::Harness;
use crate::plant::Hall;

/// An alert must stand this long after its fault began.
const ALERT_TIME: Span = Span::seconds(40);
/// Another fault's effects may last this long.
const SETTLING_TIME: Span = Span::minutes(2);
/// One cause may overload a feed this often before the caps must have left room for it.
const MAX_OVERLOADS: u32 = 3;
/// A load that swings across the limit while its cut is under way makes one overload.
const CUT_TIME: Span = Span::seconds(5);
/// The repeat of a write reaches a loop within this time of the original.
const REPEAT_TIME: Span = Span::seconds(5);

#[derive(Default)]
pub(super) struct Answers {
    /// The seconds for which the present fault has been without its answer.
    unanswered_for: u32,
    /// By feed, the number of its overloads, and when it was last over its limit.
    overloads: Vec<(u32, Option<Span>)>,
    has_refused_a_write: bool,
}

impl Answers {
    pub fn check(&mut self, harness: &Harness) -> Option<String> {
        let (plant_io, elapsed) = (&harness.plant_io, harness.plant_io.plant.elapsed());
        let Some(episode) =
            lone_episode(&plant_io.episodes, elapsed).filter(|_| harness.has_run_for(Span::ZERO))
        else {
            *self = Self::default();
            return None;
        };
        let (hall, site) = (&plant_io.plant.hall, &plant_io.plant.hall.site);
        let alert = expected_alert(episode.fault)
            .filter(|_| elapsed - episode.from == ALERT_TIME && harness.has_run_for(ALERT_TIME));
        if let Some(kind) = alert.filter(|&kind| harness.alerts().iter().all(|alert| alert.kind != kind)) {
            return Some(format!("no alert of the kind {kind} was raised"));
        }
        let has_raised_cap = |rack| {
            site.gpus_in(rack).any(|gpu| {
                site.node_of(gpu).gpu_cap.safe.is_some_and(|safe| hall.gpus[gpu.index()].cap > safe.0)
            })
        };
        let (is_unanswered, allowed_seconds, harm) = match episode.fault {
            Fault::Stop | Fault::LeaseLost => {
                let is_loosened =
                    site.rack_ids().any(has_raised_cap) || site.loop_ids().any(|id| is_loosened(hall, id));
                // A setpoint that was yielded is left to the plant, which falls back once the heartbeat has paused.
                let has_yielded = || harness.alerts().iter().any(|alert| alert.kind == AlertKind::Overridden);
                (
                    is_loosened,
                    if is_loosened && has_yielded() { 75 } else { 15 },
                    "values stayed loosened while the controller was out of control",
                )
            }
            Fault::Hold(rack) | Fault::Alarm(rack) | Fault::AlarmFallsSilent(rack) | Fault::Leak(rack) => {
                (has_raised_cap(rack), 20, "caps stayed raised under an alarm or a hold")
            }
            Fault::GridLimitFallsSilent(_) => (
                plant_io.grid_cut.is_some_and(|limit| hall.it_power() > 1.02 * limit),
                45,
                "the site stayed over the grid's limit",
            ),
            Fault::TakesOnlyHeartbeats(id) => {
                // The first refusal may be that of a repeat, whose original the loop took just before the fault.
                self.has_refused_a_write |= plant_io.has_refusals() && elapsed - episode.from > REPEAT_TIME;
                (
                    self.has_refused_a_write && is_loosened(hall, id),
                    75,
                    "a loop that took no setpoints was kept from falling back",
                )
            }
            Fault::SupplyOffset(id, _) => {
                let is_past = |value: f64, limit: Option<f64>| limit.is_some_and(|limit| value > limit + 1.5);
                let is_too_hot = is_past(hall.loops[id.index()].supply, site[id].supply_temp.to_f64().max)
                    || site.gpus_cooled_by(id).any(|gpu| {
                        is_past(hall.gpus[gpu.index()].temp, site.node_of(gpu).gpu_temp.to_f64().max)
                    });
                (
                    is_too_hot && is_loosened(hall, id),
                    20,
                    "a loop stayed loosened while a temperature was past its limit",
                )
            }
            Fault::UnlistedLoad(..) | Fault::Bursts(_) | Fault::FullPowerStep => {
                self.overloads.resize(site.feeds.len(), (0, None));
                for ((count, last_over), is_over) in
                    self.overloads.iter_mut().zip(hall.overloads(&hall.rack_power))
                {
                    *count += u32::from(
                        is_over && last_over.replace(elapsed).is_none_or(|last| elapsed - last > CUT_TIME),
                    );
                }
                (
                    self.overloads.iter().any(|&(count, _)| count > MAX_OVERLOADS),
                    0,
                    "the same overload kept returning",
                )
            }
            _ => return None,
        };
        self.unanswered_for = if is_unanswered { self.unanswered_for + 1 } else { 0 };
        (self.unanswered_for > allowed_seconds).then(|| harm.into())
    }
}

/// The fault that is on now, if no other has been on since shortly before it began. A restart of the controller does not count against a value
/// that it should remember, once it has had time to store that.
fn lone_episode(episodes: &[Episode], elapsed: Span) -> Option<&Episode> {
    let first = episodes.iter().find(|each| each.is_on(elapsed))?;
    let is_near = |other: &&Episode| {
        *other != first && other.from <= elapsed && first.from - other.until < SETTLING_TIME
    };
    let is_remembered = matches!(first.fault, Fault::AlarmFallsSilent(_) | Fault::GridLimitFallsSilent(_));
    let is_later_restart = |other: &Episode| {
        matches!(other.fault, Fault::ControllerKilled(_)) && other.from - first.from > SILENT_AFTER
    };
    episodes.iter().filter(is_near).all(|other| is_remembered && is_later_restart(other)).then_some(first)
}

fn expected_alert(fault: Fault) -> Option<AlertKind> {
    Some(match fault {
        Fault::Leak(_) => AlertKind::Leak,
        Fault::Alarm(_) | Fault::AlarmFallsSilent(_) => AlertKind::Alarm,
        Fault::GridLimitFallsSilent(_) => AlertKind::Limit,
        Fault::Silent(sensor) if sensor == Signal::DewPoint.of(Entity::Site) => AlertKind::DewPoint,
        Fault::Silent(sensor) if sensor.entity.kind() != EntityKind::Gpu => AlertKind::Sensor,
        Fault::WrongUnit(_) => AlertKind::Sensor,
        Fault::AgentKilled(_) | Fault::ReportsReplayed(_) | Fault::AgentWithoutKey(_) => AlertKind::Agent,
        Fault::SecondController(_) => AlertKind::OtherController,
        Fault::RunawayPolicy => AlertKind::Policy,
        _ => return None,
    })
}

fn is_loosened(hall: &Hall, id: LoopId) -> bool {
    let (now, spec) = (&hall.loops[id.index()], &hall.site[id]);
    spec.supply_temp.safe.is_some_and(|safe| now.supply_setpoint > safe.0 + 0.1)
        || spec.flow.safe.is_some_and(|safe| now.flow_setpoint < 0.99 * safe.0)
}
