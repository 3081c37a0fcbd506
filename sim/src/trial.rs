//! Runs the controller against the plant twice, once in dry-run and once acting, and runs the baselines to compare it with.

use std::thread::ScopedJoinHandle;

use indexmap::IndexMap;
use serde::Serialize;
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::policy::PolicyFile;
use unstrand_controller::statement::Statement;
use unstrand_model::journal::AuditEvent;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;

use crate::harness::Harness;
use crate::plant::{BestFixed, GridOutcome, Pace, Paces, Plant, Totals, Yields};
use crate::scenario::{Oracle, Scenario};

const PACES_EVERY: Span = Span::seconds(7);

/// 2026-01-01, so that a run's output depends only on its scenario and seed.
pub const START: Time = Time(1_767_225_600_000);

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The assessment of the static run.
    #[serde(flatten)]
    pub assessment: Assessment,
    pub runs: Runs,
    /// The plant's true figures for the static run.
    pub books: Yields,
    pub control: Control,
    pub simulated: bool,
    pub seed: u64,
}

/// The results that exist only for the controlled run.
#[derive(Clone, Debug, Serialize)]
pub struct Control {
    /// Each job's slowdown. If there is a grid event, it is measured only during the event.
    pub jobs: Vec<Pace>,
    pub grid_event: Option<GridOutcome>,
    pub writes: usize,
    /// What the controller itself says that it gained.
    pub statement: Statement,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Runs {
    #[serde(rename = "static")]
    pub unchanged: Totals,
    #[serde(rename = "unstrand")]
    pub controlled: Totals,
    pub best_fixed: BestFixed,
    /// The extra baseline runs that the scenario asks for.
    #[serde(flatten)]
    pub others: IndexMap<&'static str, Totals>,
}

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub scenario: &'a Scenario,
    pub policies: &'a [PolicyFile],
    pub seed: u64,
    pub start: Time,
}

impl Trial<'_> {
    /// All runs, side by side, on the same hardware, jobs and weather.
    pub fn compare(self) -> Comparison {
        let ((assessment, watched), (best_fixed, others), (controlled, control)) =
            std::thread::scope(|scope| {
                let controlled = scope.spawn(|| self.control());
                let baselines = scope.spawn(|| (self.best_fixed(), self.others()));
                (self.watch(), joined(baselines), joined(controlled))
            });
        let runs = Runs { unchanged: watched.totals(), controlled, best_fixed, others };
        Comparison { assessment, runs, books: watched.yields(), control, simulated: true, seed: self.seed }
    }

    /// Runs the plant with the scenario's static settings, and assesses it in dry-run.
    pub fn watch(self) -> (Assessment, Plant) {
        let mut plant = Plant::new(self.scenario, self.seed, self.start);
        let mut assessor = Assessor::new(self.scenario.site.clone(), self.policies, plant.points());
        while plant.now() - self.start < self.scenario.duration {
            assessor.observe(&plant.advance(), plant.now());
        }
        (assessor.finish(), plant)
    }

    /// The plant under control, as far as the scenario's `act` allows.
    pub fn control(self) -> (Totals, Control) {
        let mut harness = Harness::new(self.scenario, self.policies, self.seed, self.start);
        let (mut paces, mut writes) = (Paces::default(), 0);
        while harness.plant_io.plant.elapsed() < self.scenario.duration {
            harness.step();
            let written = harness
                .journalled
                .iter()
                .filter(|entry| matches!(entry.event, AuditEvent::Write | AuditEvent::ProtectiveWrite));
            writes += written.map(|entry| entry.targets.len()).sum::<usize>();
            let elapsed = harness.plant_io.plant.elapsed();
            if elapsed.0 % PACES_EVERY.0 == 0
                && self.scenario.grid_event.is_none_or(|event| event.is_on(elapsed))
            {
                paces.sample(&harness.plant_io.plant);
            }
        }
        let plant = &harness.plant_io.plant;
        let statement = Statement::of(&self.scenario.site, &harness.ledger, (self.start, plant.now()));
        (
            plant.totals(),
            Control {
                jobs: paces.0.into_values().collect(),
                grid_event: plant.grid_outcome(),
                writes,
                statement,
            },
        )
    }

    /// Runs the plant with the scenario's static settings and no controller.
    pub fn unchanged(self) -> Totals {
        self.run(Plant::new(self.scenario, self.seed, self.start))
    }

    /// Searches for the best constant settings that break no limit, and runs the plant with them.
    pub fn best_fixed(self) -> BestFixed {
        BestFixed::find(self.scenario, self.seed, self.start)
    }

    /// Runs the plant under an optimiser that sees its true state.
    pub fn oracle(self, oracle: Oracle) -> Totals {
        let mut plant =
            Plant::new(self.scenario, self.seed, self.start).without_loss_tracking().without_sensors();
        plant.run_under(oracle, self.scenario);
        plant.totals()
    }

    /// Runs the plant uncapped, with only as many nodes as the feeds carry at this power for each.
    pub fn filled(self, per_node: Watts) -> Totals {
        let nodes = self.scenario.site.nodes_that_fit(per_node);
        self.run(Plant::with_nodes(self.scenario, self.seed, self.start, |node| nodes.contains(&node)))
    }

    /// The further runs that the scenario asks for.
    fn others(self) -> IndexMap<&'static str, Totals> {
        let wanted = self.scenario.compare;
        let runs = [
            ("nameplate", wanted.nameplate.map(|per_node| self.filled(per_node))),
            ("measured_peak", wanted.measured_peak.map(|per_node| self.filled(per_node))),
            ("oracle", wanted.oracle.map(|oracle| self.oracle(oracle))),
        ];
        runs.into_iter().filter_map(|(name, totals)| Some((name, totals?))).collect()
    }

    fn run(self, plant: Plant) -> Totals {
        let mut plant = plant.without_loss_tracking().without_sensors();
        while plant.elapsed() < self.scenario.duration {
            plant.advance();
        }
        plant.totals()
    }
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
