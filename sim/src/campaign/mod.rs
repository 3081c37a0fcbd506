//! The fault campaign: short runs of the real controller, dispatcher and agents, each with a hall and faults
//! drawn from its seed.

mod answers;
mod draw;
mod hall;
mod judge;
mod operator;
mod summary;
mod unanswerable;

use std::ops::Range;

use serde::Serialize;
use unstrand_controller::Rule;
use unstrand_controller::policy::PolicyFile;
use unstrand_model::journal::AuditEntry;
use unstrand_model::problem::FileErrors;
use unstrand_model::site::PowerMode;
use unstrand_model::status::{Alert, AlertKind};
use unstrand_model::time::Span;
use unstrand_model::units::Watts;

use self::judge::Judge;
use self::operator::Operator;
pub use self::summary::Summary;
use self::unanswerable::Unanswerable;
use crate::faults::Episode;
use crate::harness::Harness;
use crate::scenario::Scenario;
use crate::trial::START;

const FAULTS_FROM: Span = Span::minutes(8);
const FAULTS_UNTIL: Span = Span::minutes(20);
/// The gain is measured over the two minutes before the first fault, and the last two of the run.
const BEFORE: Range<Span> = Span::minutes(6)..FAULTS_FROM;
const AFTER: Range<Span> = Span::minutes(28)..Span::minutes(30);
/// A meter's error can make a load that is this close to its limit read as an overload.
const NEAR_OVERLOAD: f64 = 1.015;
const OVERLOAD_ALERT_TIME: Span = Span::seconds(310);
const GAIN_EVERY: Span = Span::seconds(7);
pub const MIN_RETURN: f64 = 0.9;

pub struct Run {
    pub seed: u64,
    pub scenario: Scenario,
    pub episodes: Vec<Episode>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub seed: u64,
    pub gpus: usize,
    pub power_mode: PowerMode,
    pub faults: Vec<String>,
    /// Empty if the run passes.
    pub harms: Vec<String>,
    /// Set if the run ended early, with harm that no controller could have prevented and an alert about it.
    pub unanswerable: Option<String>,
    pub longest_overload_seconds: f64,
    /// Whether an operator had to resume control of a loop.
    pub needed_operator: bool,
    /// The gain over the static settings: extra work in full-speed GPUs, and watts of cooling saved.
    pub gain_before: [f64; 2],
    pub gain_after: [f64; 2],
    /// The gain expected at the end. It equals `gain_before`, unless the same run without faults ends with
    /// less.
    pub gain_due: [f64; 2],
}

impl Outcome {
    /// Whether the final gain is below `share` of the expected gain. An expected gain of less than 1% of the
    /// hall's GPUs, or of less than 1 W per GPU, counts as noise and is ignored.
    fn is_short_of(&self, share: f64) -> bool {
        let least = [0.01, 1.0].map(|per_gpu| per_gpu * self.gpus as f64);
        (0..2).any(|kind| {
            self.gain_due[kind] > least[kind] && self.gain_after[kind] < share * self.gain_due[kind]
        })
    }
}

impl Run {
    pub fn draw(seed: u64) -> Result<Self, FileErrors> {
        let scenario = hall::draw(seed)?;
        Ok(Self { seed, episodes: draw::episodes(&scenario, seed), scenario })
    }

    /// Runs the scenario with its faults. `on_entry` receives each audit entry as it is written.
    pub fn play(
        &self,
        policies: &[PolicyFile],
        without: Option<Rule>,
        on_entry: impl FnMut(&AuditEntry),
    ) -> Outcome {
        let mut outcome = self.play_with(&self.episodes, policies, without, on_entry);
        // The job mix changes during a run, and the achievable gain changes with it.
        if outcome.unanswerable.is_none() && outcome.is_short_of(MIN_RETURN) {
            let fault_free = self.play_with(&[], policies, without, |_| {}).gain_after;
            outcome.gain_due = [0, 1].map(|kind| outcome.gain_due[kind].min(fault_free[kind]));
        }
        outcome
    }

    fn play_with(
        &self,
        episodes: &[Episode],
        policies: &[PolicyFile],
        without: Option<Rule>,
        mut on_entry: impl FnMut(&AuditEntry),
    ) -> Outcome {
        let site = &self.scenario.acting_site;
        let (mut harness, mut judge) =
            (Harness::new(&self.scenario, policies, self.seed, START), Judge::new(site));
        (harness.plant_io.episodes, harness.without) = (episodes.into(), without);
        harness.timing = draw::timing(self.seed);
        let (mut operator, mut unanswerable, mut was_near_overload) =
            (Operator::default(), Unanswerable::default(), false);
        let mut gains = [BEFORE, AFTER].map(|period| (period, Vec::new()));
        while harness.plant_io.plant.elapsed() < self.scenario.duration && unanswerable.ending.is_none() {
            operator.act(&mut harness);
            harness.step();
            harness.journalled.iter().for_each(&mut on_entry);
            let violations = unanswerable.preventable_violations(&self.scenario, &harness);
            judge.check(&harness, site, &violations, &operator.orders_in_force);
            let (plant, elapsed) = (&harness.plant_io.plant, harness.plant_io.plant.elapsed());
            if !was_near_overload && self.scenario.duration - elapsed < OVERLOAD_ALERT_TIME {
                // The controller must count each server at what the site file declares, even if it draws less.
                let declared = site.rack_loads(|gpu| Some(Watts(plant.hall.gpus[gpu.index()].power)));
                let racks = plant.hall.rack_power.iter().zip(declared);
                let loads =
                    Vec::from_iter(racks.map(|(watts, declared)| watts.max(declared.0) * NEAR_OVERLOAD));
                was_near_overload = plant.hall.overloads(&loads).contains(&true);
            }
            for (_, samples) in gains
                .iter_mut()
                .filter(|(period, _)| period.contains(&elapsed) && elapsed.0 % GAIN_EVERY.0 == 0)
            {
                samples.push(plant.gain(&self.scenario));
            }
        }
        let [gain_before, gain_after] = gains.map(|(_, samples)| {
            [0, 1].map(|kind| {
                samples.iter().map(|sample| sample[kind]).sum::<f64>() / samples.len().max(1) as f64
            })
        });
        let harms = judge.harms.iter().map(|(when, harm)| format!("at {} s, {harm}", when.as_seconds()));
        // A controller that stays in its safe state for ever does no harm, but must still fail the run. So
        // alerts that remain at the end count as harms, unless they tell of something that has just happened.
        let is_due = |alert: &Alert| {
            unanswerable.ending.is_some() || (alert.kind == AlertKind::Overload && was_near_overload)
        };
        let alerts = harness.alerts().into_iter().filter(|alert| !is_due(alert));
        let lingering = alerts.map(|alert| format!("at the end, {}: {}", alert.entities[0], alert.message));
        Outcome {
            seed: self.seed,
            gpus: site.gpus.len(),
            power_mode: site.act.consents()[0].power_mode(),
            faults: episodes.iter().map(|episode| episode.describe(site)).collect(),
            harms: harms.chain(lingering).collect(),
            longest_overload_seconds: harness.plant_io.plant.totals().longest_overload_seconds,
            unanswerable: unanswerable.ending,
            needed_operator: operator.has_resumed_a_loop,
            gain_before,
            gain_after,
            gain_due: gain_before,
        }
    }
}
