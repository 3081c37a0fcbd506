//! Draws a run's faults and the daemon's timing from its seed.

use unstrand_model::entity::{Entity, FeedId, GpuId, LoopId, NodeId, RackId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Span;

use super::{FAULTS_FROM, FAULTS_UNTIL};
use crate::faults::{CrashPoint, Episode, Fault};
use crate::harness::Timing;
use crate::plant::rng::{Rng, Stream};
use crate::scenario::Scenario;

const KINDS: usize = 26;
const MAX_FAULTS: usize = 5;
/// The effects of a fault take about this long to clear after it ends.
const RECOVERY_TIME: Span = Span::seconds(90);

/// Half of the runs have a journal that answers one to four seconds late.
pub(super) fn timing(seed: u64) -> Timing {
    let mut rng = Rng::new(seed, Stream::Timing);
    let delay = if rng.chance(0.5) { 1 + rng.below(4) as i64 } else { 0 };
    Timing { journal_delay: Span::seconds(delay), derives_every_second: rng.chance(0.25) }
}

pub(super) fn episodes(scenario: &Scenario, seed: u64) -> Vec<Episode> {
    let (mut rng, mut episodes) = (Rng::new(seed, Stream::Faults), Vec::<Episode>::new());
    let count = 1 + rng.below(MAX_FAULTS);
    while episodes.len() < count {
        let fault = fault(scenario, &mut rng);
        let (shortest, longest) = match fault {
            Fault::Reboot(_) => (20.0, 90.0),
            Fault::ControllerKilled(_) | Fault::AgentKilled(_) => (6.0, 180.0),
            Fault::DewPointRises(_) | Fault::AbsurdPolicy(_) | Fault::SolversFail => (180.0, 600.0),
            _ => (30.0, 360.0),
        };
        let length = rng.between(shortest, longest);
        // Real faults cluster, so most of these start within a minute of the previous one.
        let near = episodes
            .last()
            .filter(|_| rng.chance(0.7))
            .map(|last| last.from.as_seconds() + rng.between(-20.0, 60.0));
        let (earliest, latest) = (FAULTS_FROM.as_seconds(), FAULTS_UNTIL.as_seconds() - length);
        let from = near.unwrap_or_else(|| rng.between(earliest, latest)).clamp(earliest, latest);
        let episode =
            Episode { from: Span::seconds(from as i64), until: Span::seconds((from + length) as i64), fault };
        let is_ruled_out = |other: &Episode| {
            let overlaps = other.from.0 < episode.until.0 + RECOVERY_TIME.0
                && episode.from.0 < other.until.0 + RECOVERY_TIME.0;
            let cannot_survive = |a, b| is_unsurvivable(scenario, a, b);
            std::mem::discriminant(&other.fault) == std::mem::discriminant(&fault)
                || (overlaps && (cannot_survive(other.fault, fault) || cannot_survive(fault, other.fault)))
        };
        if !episodes.iter().any(is_ruled_out) {
            episodes.push(episode);
        }
    }
    episodes.sort_by_key(|episode| episode.from);
    episodes
}

/// Whether one fault removes the controller's only way to respond to the other. `docs/safety.md` lists these
/// pairs among its assumptions.
fn is_unsurvivable(scenario: &Scenario, one: Fault, other: Fault) -> bool {
    let is_dew_point = |id: SignalId| id.signal == Signal::DewPoint;
    match (one, other) {
        // When a node is stuck at a raised cap, the controller compensates by cutting other nodes. That needs
        // a running controller and orders that arrive on time.
        (
            Fault::AgentKilled(_) | Fault::CapsRefused(_),
            Fault::ControllerKilled(_) | Fault::MessagesLost(_) | Fault::MessagesLate(_),
        ) => true,
        (Fault::DewPointRises(_), Fault::Stuck(id) | Fault::Drifts(id, _)) => is_dew_point(id),
        (Fault::DewPointRises(by), _) if scenario.weather.dew_point.0 + by > safe_supply(scenario) - 1.0 => {
            match other {
                Fault::Silent(id) => is_dew_point(id),
                Fault::ControllerKilled(_) | Fault::SetpointsRefused(..) | Fault::ClockJump(_) => true,
                _ => false,
            }
        }
        _ => false,
    }
}

fn safe_supply(scenario: &Scenario) -> f64 {
    scenario.loops.last().map_or(0.0, |cdu| cdu.supply_temp.0)
}

fn fault(scenario: &Scenario, rng: &mut Rng) -> Fault {
    let site = &scenario.site;
    let (node, rack) = (NodeId::new(rng.below(site.nodes.len())), RackId::new(rng.below(site.racks.len())));
    let (feed, cdu) =
        (FeedId::new(rng.below(site.feeds.len())), LoopId::new(1 + rng.below(site.cooling_loops.len() - 1)));
    let gpu = GpuId::new(rng.below(site.gpus.len()));
    let sensors = [
        Signal::Power.of(feed),
        Signal::Power.of(feed),
        Signal::Power.of(gpu),
        Signal::Temp.of(gpu),
        Signal::SupplyTemp.of(cdu),
        Signal::ReturnTemp.of(cdu),
        Signal::Flow.of(cdu),
        Signal::DewPoint.of(Entity::Site),
    ];
    let sensor = sensors[rng.below(sensors.len())];
    let either = |rng: &mut Rng, a: f64, b: f64| if rng.chance(0.5) { a } else { b };
    match rng.below(KINDS) {
        0 => Fault::Stuck(sensor),
        1 => Fault::Drifts(sensor, rng.between(-0.2, 0.2)),
        2 => Fault::Noisy(sensor, rng.between(0.01, 0.06)),
        3 => Fault::Silent(sensor),
        4 => Fault::MessagesLost(rng.between(0.1, 1.3)),
        5 => Fault::MessagesLate(Span::seconds(2 + rng.below(20) as i64)),
        6 => Fault::MessagesDoubled,
        7 => Fault::CapsRefused(node),
        8 => Fault::SetpointsRefused(cdu, rng.chance(0.5)),
        9 => Fault::FeedLost(feed),
        10 => Fault::PumpLost(cdu, rng.between(0.2, 0.6)),
        11 => Fault::ChillerLost,
        12 => Fault::HeatWave(rng.between(6.0, 12.0)),
        13 => Fault::DewPointRises(
            safe_supply(scenario) + either(rng, -1.5, 2.0) - scenario.weather.dew_point.0,
        ),
        14 => Fault::Alarm(rack),
        15 | 16 => Fault::ControllerKilled(
            [CrashPoint::BeforeJournal, CrashPoint::BeforeWrite, CrashPoint::AfterWrite][rng.below(3)],
        ),
        17 => Fault::AgentKilled(node),
        18 => Fault::Reboot(node),
        19 => Fault::ClockJump(Span::minutes(either(rng, -60.0, 60.0) as i64)),
        20 => Fault::DiskFull,
        21 | 22 => {
            Fault::AbsurdPolicy([either(rng, 1e9, -5.0), either(rng, 500.0, -273.0), either(rng, 0.0, 1e9)])
        }
        23 => Fault::SolversFail,
        _ => Fault::FullPowerStep,
    }
}
