//! The simulated plant, on virtual time: commands in, samples out. `docs/simulator.md` gives its equations.

mod books;
mod chiller;
mod cooling;
pub(crate) mod dice;
mod electrical;
mod gpu;
mod hall;
mod job;
mod losses;
mod scheduler;
mod sensors;
mod training;
mod yields;

use unstrand_controller::entity::Entity;
use unstrand_controller::input::{Command, Inputs};
use unstrand_controller::signal::{Signal, SignalId};
use unstrand_controller::time::{Span, Time};

use self::books::Books;
pub use self::books::Totals;
use self::dice::{Dice, Stream};
use self::hall::Hall;
use self::losses::LossBooks;
pub use self::losses::{Loss, Losses};
use self::scheduler::Scheduler;
use self::sensors::Sensors;
use self::yields::YieldBooks;
pub use self::yields::Yields;
use crate::scenario::Scenario;

const STEP: Span = Span::seconds(1);
/// Run before the start and kept off the books, so that temperatures have settled.
const SETTLING: Span = Span::minutes(5);

pub struct Plant {
    start: Time,
    now: Time,
    hall: Hall,
    schedulers: Vec<Scheduler>,
    job_news: Inputs,
    sensors: Sensors,
    books: Books,
    losses: LossBooks,
    yields: YieldBooks,
}

impl Plant {
    /// The same scenario and seed give the same run, whatever the `start`.
    pub fn new(scenario: &Scenario, seed: u64, start: Time) -> Self {
        let mut job_news = Inputs { has_every_job: true, ..Inputs::default() };
        let schedulers = scenario.workloads.iter().enumerate().map(|(index, (nodes, workload))| {
            let dice = Dice::new(seed, Stream::Workload(index));
            Scheduler::new(
                index,
                &scenario.site,
                nodes,
                workload.clone(),
                dice,
                start - SETTLING,
                &mut job_news,
            )
        });
        let hall = Hall::new(scenario, Dice::new(seed, Stream::Hardware));
        let mut plant = Self {
            start,
            now: start - SETTLING,
            schedulers: schedulers.collect(),
            job_news,
            sensors: Sensors::new(&hall, Dice::new(seed, Stream::Sensors)),
            books: Books::default(),
            losses: LossBooks::default(),
            yields: YieldBooks::default(),
            hall,
        };
        plant.run_until(start);
        plant.sensors.arrived(start);
        plant.job_news.progress.clear();
        plant
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn totals(&self) -> Totals {
        self.books.totals
    }

    /// What each pattern truly cost so far.
    pub fn losses(&self) -> Losses {
        self.losses.close(&self.hall)
    }

    /// The true indices so far.
    pub fn yields(&self) -> Yields {
        self.yields.close(&self.hall.site)
    }

    /// Every point that its sensors report, in the order in which they do.
    pub fn points(&self) -> Vec<SignalId> {
        let mut points = Vec::new();
        Sensors::new(&self.hall, Dice::new(0, Stream::Sensors))
            .measure(&self.hall, |point, _| points.push(point));
        points
    }

    /// Runs for one of the site's ticks, and returns what has reached the controller by then.
    pub fn advance(&mut self) -> Inputs {
        self.run_until(self.now + self.hall.site.tick);
        Inputs { samples: self.sensors.arrived(self.now), ..std::mem::take(&mut self.job_news) }
    }

    fn run_until(&mut self, end: Time) {
        while self.now < end {
            self.now = self.now + STEP;
            let (elapsed, seconds) = ((self.now - self.start).as_seconds(), STEP.as_seconds());
            for scheduler in &mut self.schedulers {
                scheduler.step(&self.hall.site, self.now, elapsed, seconds, &mut self.job_news);
            }
            let work = self.hall.step(
                self.schedulers.iter_mut().flat_map(|scheduler| &mut scheduler.running),
                elapsed,
                seconds,
            );
            if self.now > self.start {
                self.books.record(&self.hall, work, seconds);
                self.losses.record(&self.hall, &self.schedulers, seconds);
                self.yields.record(&self.hall, &self.schedulers, seconds);
            }
            self.sensors.step(&self.hall, self.start, self.now);
        }
    }

    /// Like real equipment, it clamps what it cannot do, and ignores a point that cannot be set.
    pub fn apply(&mut self, command: &Command) {
        match *command {
            Command::PreferNodes(ref order) => {
                self.schedulers.iter_mut().for_each(|scheduler| scheduler.prefer(order))
            }
            Command::Set { point, value } => match (point.signal, point.entity) {
                (Signal::PowerCap, Entity::Gpu(id)) => {
                    let gpu = &mut self.hall.gpus[id.index()];
                    gpu.cap = value.clamp(gpu.min_cap, gpu.max_cap);
                }
                (Signal::SupplySetpoint, Entity::CoolingLoop(id)) => {
                    self.hall.loops[id.index()].supply_setpoint = value
                }
                (Signal::FlowSetpoint, Entity::CoolingLoop(id)) => {
                    self.hall.loops[id.index()].flow_setpoint = value
                }
                _ => {}
            },
        }
    }
}
