//! Checks a run for harm, using the plant's true state and the writes that reach the plant. It shares no code
//! with the guard.

use std::collections::{BTreeSet, VecDeque};

use unstrand_model::entity::{Entity, GpuId, LoopId, NodeId};
use unstrand_model::journal::Actor;
use unstrand_model::message::Command;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::time::Span;

use super::answers::Answers;
use crate::faults::{Episode, Fault};
use crate::harness::Harness;
use crate::plant::PlantIo;

/// The controller must have noticed an alarm or a silent sensor within this time.
const MAX_DETECTION_TIME: Span = Span::seconds(35);
/// The sensors, the slowest journal and the agents together take up to this long to turn an event into a cap.
const ORDER_DELAY: Span = Span::seconds(8);
/// Caps that another fault has moved take up to this long to settle.
const SETTLING_TIME: Span = Span::minutes(5);
/// If a GPU is thermally throttled for this many consecutive seconds while no fault impairs the cooling, the
/// controller is at fault.
const MAX_THROTTLING_SECONDS: u32 = 120;
/// The maximum age, in seconds, of a reading on which a write may be based.
const SENSOR_LAG: usize = 10;

pub(super) struct Judge {
    /// Each distinct harm, with the elapsed time at which it was first seen.
    pub harms: Vec<(Span, String)>,
    seen: BTreeSet<String>,
    answers: Answers,
    /// The stops and holds in force.
    orders: Vec<Fault>,
    /// Each loop's supply, flow and pressure setpoints one second ago. `caps` holds each GPU's cap at that time.
    setpoints: Vec<[f64; 3]>,
    caps: Vec<f64>,
    /// Each GPU's cap in the latest order that had one.
    ordered_caps: Vec<f64>,
    /// Each GPU's cap [`ORDER_DELAY`] before a feed was lost. A raise since then is unconfirmed, and may be taken back.
    caps_before_loss: Vec<f64>,
    throttled_for: Vec<u32>,
    /// The most recent true dew points, one per second, newest first.
    dew_points: VecDeque<f64>,
}

impl Judge {
    pub fn new(site: &Site) -> Self {
        Self {
            harms: Vec::new(),
            seen: BTreeSet::new(),
            answers: Answers::default(),
            orders: Vec::new(),
            setpoints: Vec::new(),
            caps: Vec::new(),
            caps_before_loss: Vec::new(),
            dew_points: VecDeque::new(),
            ordered_caps: vec![0.0; site.gpus.len()],
            throttled_for: vec![0; site.gpus.len()],
        }
    }

    /// `violations` are those that the controller could have prevented, and `orders` the stops and holds in force.
    pub fn check(&mut self, harness: &Harness, site: &Site, violations: &[Entity], orders: &[Fault]) {
        let (plant_io, sent) = (&harness.plant_io, &harness.sent);
        let (hall, elapsed) = (&plant_io.plant.hall, plant_io.plant.elapsed());
        let mut harms: Vec<String> =
            violations.iter().map(|&entity| describe_violation(site, entity)).collect();
        harms.extend(self.answers.check(harness));
        self.orders = orders.into();
        let is_cooling_healthy = !plant_io
            .episodes
            .iter()
            .any(|episode| episode.from <= elapsed && impairs_cooling(episode.fault));
        for (seconds, gpu) in self.throttled_for.iter_mut().zip(&hall.gpus) {
            *seconds = if gpu.is_hot() && is_cooling_healthy { *seconds + 1 } else { 0 };
        }
        harms.extend(
            self.throttled_for
                .contains(&MAX_THROTTLING_SECONDS)
                .then(|| "heat throttled a GPU though its cooling was sound".into()),
        );
        harms.extend(
            breaks_guarantee(plant_io, site).then(|| "caps that are guaranteed could overload a feed".into()),
        );
        self.dew_points.push_front(hall.dew_point());
        self.dew_points.truncate(SENSOR_LAG);
        let has_past = !self.caps.is_empty();
        for command in sent.iter().filter(|_| has_past) {
            harms.extend(match command {
                Command::Set { point, value } => self.judge_setpoint(plant_io, site, *point, *value),
                Command::Relinquish { .. } => {
                    Some("a point without a priority array was relinquished".into())
                }
                Command::Agent { node, order } => {
                    let harm = self.judge_caps(plant_io, site, *node, &order.caps);
                    for (gpu, cap) in site[*node].gpus.iter().zip(&order.caps) {
                        self.ordered_caps[gpu.index()] = cap.unwrap_or(self.ordered_caps[gpu.index()]);
                    }
                    harm
                }
            });
        }
        harms.extend(self.judge_lost_feed(harness, site));
        self.setpoints = hall
            .loops
            .iter()
            .map(|each| [each.supply_setpoint, each.flow_setpoint, each.dp_setpoint])
            .collect();
        self.caps = hall.gpus.iter().map(|gpu| gpu.cap).collect();
        let is_loss_near =
            |each: &Episode| matches!(each.fault, Fault::FeedLost(_)) && each.from - elapsed == ORDER_DELAY;
        if plant_io.episodes.iter().any(is_loss_near) {
            self.caps_before_loss.clone_from(&self.caps);
        }
        self.harms.extend(
            harms.into_iter().filter(|harm| self.seen.insert(harm.clone())).map(|harm| (elapsed, harm)),
        );
    }

    /// Checks that losing a redundant feed changes no cap, since the budget already allows for that loss.
    /// Caps that follow the load may still fall with the load, and any cap may fall because of another fault.
    fn judge_lost_feed(&self, harness: &Harness, site: &Site) -> Option<String> {
        let plant_io = &harness.plant_io;
        let (hall, elapsed) = (&plant_io.plant.hall, plant_io.plant.elapsed());
        let lost = hall
            .power_tree
            .lost
            .filter(|&feed| site[feed].racks.iter().all(|&rack| site[rack].feeds.len() > 1))?;
        let is_recent =
            |episode: &&Episode| episode.from <= elapsed && elapsed - episode.until < SETTLING_TIME;
        let [loss] = plant_io.episodes.iter().filter(is_recent).collect::<Vec<_>>()[..] else { return None };
        let is_guaranteed = site.act.consents().iter().all(|consent| consent.leasing.is_none());
        if is_guaranteed && harness.journalled.iter().any(|entry| *entry.by == Actor::Protection.to_string())
        {
            return Some(format!("the loss of {} was taken for an overload", site[lost].id));
        }
        // No meter shows the loss of an idle catcher. Orders that were sent before the loss may still arrive.
        if site[lost].is_catcher || elapsed - loss.from < ORDER_DELAY {
            return None;
        }
        // Below a UPS, the lost feed's racks still share power with others, whose caps may rise at their expense.
        let are_caps_fixed = is_guaranteed && site[lost].parent.is_none();
        // A synchronous job gets one cap, so each of its GPUs also follows the job's other feeds and its slowest GPU.
        let follows_its_job = |gpu: GpuId| {
            let leads = |&other: &GpuId| {
                let is_lower = other != gpu && self.caps[other.index()] <= hall.gpus[gpu.index()].cap;
                is_lower || !site[lost].racks.contains(&site.rack_of(other))
            };
            let mut jobs = plant_io.plant.all_jobs().jobs.into_iter();
            jobs.any(|job| job.synchronous && job.gpus.contains(&gpu) && job.gpus.iter().any(leads))
        };
        let changed = site[lost].racks.iter().flat_map(|&rack| site.gpus_in(rack)).find_map(|gpu| {
            let (before, cap) = (*self.caps.get(gpu.index())?, hall.gpus[gpu.index()].cap);
            let is_at_minimum = site.node_of(gpu).gpu_cap.min.is_some_and(|min| cap <= min.0);
            let has_fallen = cap < before.min(*self.caps_before_loss.get(gpu.index())?);
            (cap > before || (has_fallen && (are_caps_fixed || is_at_minimum) && !follows_its_job(gpu)))
                .then_some(if cap > before { "rose" } else { "fell" })
        });
        changed.map(|how| {
            format!("a cap {how} while {} was lost, which the budget had counted on", site[lost].id)
        })
    }

    fn judge_setpoint(&self, plant_io: &PlantIo, site: &Site, point: SignalId, value: f64) -> Option<String> {
        let Entity::CoolingLoop(id) = point.entity else { return None };
        let [supply, flow, pressure] = self.setpoints[id.index()];
        let elapsed = plant_io.plant.elapsed();
        let wrong_unit = plant_io.episodes.iter().find(|each| each.fault == Fault::WrongUnit(id));
        let celsius =
            if wrong_unit.is_some_and(|each| each.is_on(elapsed)) { (value - 32.0) / 1.8 } else { value };
        let (kind, range, relaxed_by) = match point.signal {
            Signal::SupplySetpoint => {
                (ActionKind::SupplyTemp, site[id].supply_temp.to_f64(), celsius - supply)
            }
            Signal::FlowSetpoint => (ActionKind::Flow, site[id].flow.to_f64(), flow - value),
            Signal::DpSetpoint => (ActionKind::Flow, site[id].dp.to_f64(), 0.0),
            _ => return None,
        };
        let name = site.signal_name(point);
        if range.min.is_some_and(|min| value < min) || range.max.is_some_and(|max| value > max) {
            return Some(format!("{name} was written outside its range"));
        }
        // A write that is decided before the first reading of a fault can arrive is not judged by it.
        let has_lasted = |lag: i64, is_kind: &dyn Fn(Fault) -> bool| {
            plant_io.episodes.iter().any(|each| {
                is_kind(each.fault) && each.is_on(elapsed) && elapsed - each.from > Span::seconds(lag)
            })
        };
        let has_wrong_dates_since = |since: Span| {
            let mut jumps = plant_io.episodes.iter().filter(|each| matches!(each.fault, Fault::ClockJump(_)));
            jumps.any(|each| each.from <= elapsed && since - each.until < Span::seconds(SENSOR_LAG as i64))
        };
        let is_unit_seen = wrong_unit.is_some_and(|each| !has_wrong_dates_since(each.from));
        let is_leaking =
            has_lasted(2, &|fault| matches!(fault, Fault::Leak(rack) if site[id].racks.contains(&rack)));
        let before = if point.signal == Signal::DpSetpoint { pressure } else { flow };
        if !has_wrong_dates_since(elapsed) && kind == ActionKind::Flow && is_leaking && value > before + 0.01
        {
            return Some(format!("{name} was raised during a leak"));
        }
        if is_unit_seen
            && kind == ActionKind::SupplyTemp
            && has_lasted(SENSOR_LAG as i64, &|fault| fault == Fault::WrongUnit(id))
        {
            return Some(format!("{name} was written in the wrong unit"));
        }
        // A write uses no safety margin if it moves to the safe value, or if it only keeps the supply above
        // the dew point, allowing for sensor error.
        let floor = self.dew_points.iter().copied().fold(f64::MIN, f64::max) + site.dew_point_margin.0 + 2.5;
        if relaxed_by <= 0.0
            || !kind.relaxes(range.safe?, value)
            || (kind == ActionKind::SupplyTemp && value <= floor)
        {
            return None;
        }
        if self.orders.contains(&Fault::Stop) {
            return Some(format!("{name} was loosened during a stop"));
        }
        // If the loop fell back to its safe value without the controller seeing it, the write can look larger
        // than one step.
        let has_fallen_back = Some(if kind == ActionKind::Flow { flow } else { supply }) == range.safe
            && plant_io.episodes.iter().any(|episode| {
                matches!(episode.fault, Fault::SetpointsRefused(..) | Fault::TakesOnlyHeartbeats(_))
            });
        if relaxed_by > site.consent(kind, id.into())?.step? + 0.01 && !has_fallen_back {
            return Some(format!("{name} was moved by more than its step"));
        }
        reason_not_to_relax(plant_io, |fault| concerns_loop(site, id, fault))
            .map(|why| format!("{name} was loosened {why}"))
    }

    fn judge_caps(
        &self,
        plant_io: &PlantIo,
        site: &Site,
        id: NodeId,
        caps: &[Option<f64>],
    ) -> Option<String> {
        let (node, safe) = (&site[id], site[id].gpu_cap.safe?.0);
        let ordered =
            || node.gpus.iter().zip(caps).filter_map(|(gpu, cap)| Some((self.caps[gpu.index()], (*cap)?)));
        if ordered().any(|(_, cap)| {
            node.gpu_cap.min.is_some_and(|min| cap < min.0) || node.gpu_cap.max.is_some_and(|max| cap > max.0)
        }) {
            return Some(format!("a cap of {} was written outside its range", node.id));
        }
        // While messages go astray, a lease may end unreported. A cut from the leased cap can then lie above the present one.
        let may_be_unreported = plant_io.episodes.iter().any(|each| {
            matches!(each.fault, Fault::MessagesLost(_) | Fault::MessagesLate(_))
                && each.is_on(plant_io.plant.elapsed())
        });
        let known = |gpu: &GpuId| if may_be_unreported { self.ordered_caps[gpu.index()] } else { 0.0 };
        node.gpus
            .iter()
            .zip(caps)
            .find(|(gpu, cap)| **cap > Some(self.caps[gpu.index()].max(safe).max(known(gpu))))?;
        if self.orders.iter().any(|&order| order == Fault::Stop || order == Fault::Hold(node.rack)) {
            return Some(format!("a cap of {} was raised during a stop or a hold", node.id));
        }
        let concerns = |fault| match fault {
            Fault::Alarm(rack) | Fault::AlarmFallsSilent(rack) | Fault::Leak(rack) => rack == node.rack,
            Fault::GridLimitFallsSilent(_) => true,
            Fault::Silent(SignalId { entity: Entity::Feed(feed), .. }) => {
                site[feed].racks.contains(&node.rack)
            }
            _ => false,
        };
        reason_not_to_relax(plant_io, concerns).map(|why| format!("a cap of {} was raised {why}", node.id))
    }
}

pub(super) fn describe_violation(site: &Site, entity: Entity) -> String {
    match entity {
        Entity::Feed(id) => format!("{} stayed over its limit past its ride-through", site[id].id),
        Entity::CoolingLoop(id) => format!("water condensed on {}", site[id].id),
        _ => format!("{} passed its slowdown temperature", site.name_of(entity)),
    }
}

/// Whether the caps could overload a feed in `guaranteed` mode. Runs with a reboot are exempt: a rebooted
/// node has its default caps until its agent starts, whatever the controller does.
fn breaks_guarantee(plant_io: &PlantIo, site: &Site) -> bool {
    let (hall, elapsed) = (&plant_io.plant.hall, plant_io.plant.elapsed());
    let has_rebooted =
        |episode: &Episode| matches!(episode.fault, Fault::Reboot(_)) && episode.from <= elapsed;
    if site.act.consents().iter().any(|consent| consent.leasing.is_some())
        || plant_io.episodes.iter().any(has_rebooted)
    {
        return false;
    }
    let at_caps: Vec<_> = site.rack_ids().map(|rack| hall.rack_draw(rack, |gpu| gpu.most_draw())).collect();
    hall.overloads(&at_caps).contains(&true)
}

fn concerns_loop(site: &Site, id: LoopId, fault: Fault) -> bool {
    match fault {
        Fault::Alarm(rack) | Fault::AlarmFallsSilent(rack) | Fault::Leak(rack) => {
            site[id].racks.contains(&rack)
        }
        Fault::Silent(sensor) => sensor.entity == id.into(),
        _ => false,
    }
}

fn reason_not_to_relax(plant_io: &PlantIo, concerns: impl Fn(Fault) -> bool) -> Option<&'static str> {
    let elapsed = plant_io.plant.elapsed();
    let noticed = plant_io.episodes.iter().find(|episode| {
        episode.is_on(elapsed) && elapsed - episode.from > MAX_DETECTION_TIME && concerns(episode.fault)
    })?;
    Some(if matches!(noticed.fault, Fault::Alarm(_) | Fault::AlarmFallsSilent(_) | Fault::Leak(_)) {
        "under an alarm"
    } else {
        "while a sensor that it rests on was silent"
    })
}

fn impairs_cooling(fault: Fault) -> bool {
    match fault {
        Fault::Stuck(sensor) | Fault::Drifts(sensor, _) => !matches!(sensor.entity, Entity::Feed(_)),
        Fault::PumpLost(..) | Fault::ChillerLost | Fault::SupplyOffset(..) => true,
        _ => false,
    }
}
