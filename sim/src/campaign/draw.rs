//! Draws a run's faults and the daemon's timing from its seed.

use std::mem::discriminant;

use unstrand_model::entity::{Entity, FeedId, GpuId, LoopId, NodeId, RackId};
use unstrand_model::signal::Signal;
use unstrand_model::time::Span;

use super::{FAULTS_FROM, FAULTS_UNTIL};
use crate::faults::{CrashPoint, Episode, Fault};
use crate::harness::Timing;
use crate::plant::rng::{Rng, Stream};
use crate::scenario::Scenario;

const KINDS: usize = 42;
const MAX_FAULTS: usize = 5;
/// The share of the faults that come with a partner that makes them hard to answer, where they have one.
const PARTNER_SHARE: f64 = 0.3;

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
        let partner = episodes
            .last()
            .filter(|_| rng.chance(PARTNER_SHARE))
            .and_then(|last| partner(last.fault, &mut rng));
        let fault = partner.unwrap_or_else(|| fault(scenario, &mut rng));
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
            .filter(|_| partner.is_some() || rng.chance(0.7))
            .map(|last| last.from.as_seconds() + rng.between(-20.0, 60.0));
        let (earliest, latest) = (FAULTS_FROM.as_seconds(), FAULTS_UNTIL.as_seconds() - length);
        let from = near.unwrap_or_else(|| rng.between(earliest, latest)).clamp(earliest, latest);
        let episode =
            Episode { from: Span::seconds(from as i64), until: Span::seconds((from + length) as i64), fault };
        if episodes.iter().all(|other| discriminant(&other.fault) != discriminant(&fault)) {
            episodes.push(episode);
        }
    }
    episodes.sort_by_key(|episode| episode.from);
    episodes
}

/// A fault that takes away the usual answer to `first`, or that makes the controller forget it.
fn partner(first: Fault, rng: &mut Rng) -> Option<Fault> {
    let (killed, dew_point) =
        (Fault::ControllerKilled(CrashPoint::AfterWrite), Signal::DewPoint.of(Entity::Site));
    let wrong_clock = Fault::ClockJump(Span::minutes(60));
    let partners: &[Fault] = match first {
        Fault::AgentKilled(_) | Fault::CapsRefused(_) => {
            &[killed, Fault::MessagesLost(1.0), Fault::MessagesLate(Span::seconds(15))]
        }
        Fault::DewPointRises(_) => &[
            Fault::Stuck(dew_point),
            Fault::Drifts(dew_point, -0.2),
            Fault::Silent(dew_point),
            Fault::SetpointsRefused(LoopId::new(1), true),
            wrong_clock,
            killed,
        ],
        Fault::Hold(_) => &[wrong_clock],
        Fault::Stop => &[Fault::DiskFull],
        Fault::Leak(_) => &[Fault::Stop],
        Fault::ClockJump(_)
        | Fault::DiskFull
        | Fault::AlarmFallsSilent(_)
        | Fault::GridLimitFallsSilent(_) => &[killed],
        _ => return None,
    };
    Some(partners[rng.below(partners.len())])
}

pub(super) fn safe_supply(scenario: &Scenario) -> f64 {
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
        24 => Fault::Leak(rack),
        25 => Fault::AlarmFallsSilent(rack),
        26 => Fault::GridLimitFallsSilent(rng.between(0.85, 0.95)),
        27 => Fault::WrongUnit(cdu),
        28 => Fault::TakesOnlyHeartbeats(cdu),
        29 => Fault::SupplyOffset(cdu, rng.between(3.0, 14.0)),
        30 => Fault::UnlistedLoad(rack, rng.between(0.03, 0.12)),
        31 => Fault::Bursts(Span::seconds(8 + rng.below(25) as i64)),
        32 => Fault::ReportsReplayed(node),
        33 => Fault::AgentWithoutKey(node),
        34 => Fault::LeaseLost,
        35 => Fault::SecondController(cdu),
        36 => Fault::RunawayPolicy,
        37 => Fault::Stop,
        38 => Fault::Hold(rack),
        39 => Fault::Drifts(Signal::Power.of(feed), rng.between(-0.4, -0.2)),
        _ => Fault::FullPowerStep,
    }
}
