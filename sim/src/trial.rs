//! Runs the controller against the plant: once only watching, and once with its recommendations applied.

use serde::Serialize;
use unstrand_controller::Controller;
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::pacer::Pacer;
use unstrand_controller::policy::PolicyFile;
use unstrand_controller::time::Time;

use crate::plant::{Plant, Totals, Yields};
use crate::scenario::Scenario;

/// 2026-01-01, so that a run's output depends only on its scenario and seed.
pub const START: Time = Time(1_767_225_600_000);

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// Of the static run.
    #[serde(flatten)]
    pub assessment: Assessment,
    pub runs: Runs,
    /// The plant's true figures for the static run.
    pub books: Yields,
    pub simulated: bool,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Runs {
    #[serde(rename = "static")]
    pub unchanged: Totals,
    #[serde(rename = "unstrand")]
    pub controlled: Totals,
}

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub scenario: &'a Scenario,
    pub policies: &'a [PolicyFile],
    pub seed: u64,
    pub start: Time,
}

impl Trial<'_> {
    /// Both runs, side by side, on the same hardware, jobs and weather.
    pub fn compare(self) -> Comparison {
        let ((assessment, watched), controlled) = std::thread::scope(|scope| {
            let controlled = scope.spawn(|| self.control());
            (self.watch(), controlled.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let runs = Runs { unchanged: watched.totals(), controlled };
        Comparison { assessment, runs, books: watched.yields(), simulated: true, seed: self.seed }
    }

    /// The plant as the scenario sets it, watched in dry-run.
    pub fn watch(self) -> (Assessment, Plant) {
        let mut plant = Plant::new(self.scenario, self.seed, self.start);
        let mut assessor = Assessor::new(self.scenario.site.clone(), self.policies, plant.points());
        while plant.now() - self.start < self.scenario.duration {
            assessor.observe(&plant.advance(), plant.now());
        }
        (assessor.finish(), plant)
    }

    /// The plant with every recommendation applied as a command.
    pub fn control(self) -> Totals {
        let mut plant = Plant::new(self.scenario, self.seed, self.start);
        let mut controller = Controller::new(self.scenario.site.clone(), self.policies);
        plant.points().into_iter().for_each(|point| controller.state_mut().expect(point));
        let mut pacer = Pacer::default();
        while plant.now() - self.start < self.scenario.duration {
            controller.observe(&plant.advance(), plant.now());
            controller.tick();
            pacer.commands(&controller).iter().for_each(|command| plant.apply(command));
        }
        plant.totals()
    }
}
