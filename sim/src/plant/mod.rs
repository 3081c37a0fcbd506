//! The simulated plant, on virtual time: commands in, samples out. `docs/simulator.md` gives its equations.

mod advice;
mod agents;
mod best_fixed;
mod chiller;
mod constants;
mod cooling;
mod cooling_search;
mod electrical;
mod fault_effects;
mod fixed_caps;
mod gain;
mod gpu;
mod grid_event;
mod ground_truth;
mod hall;
mod io;
mod job;
mod losses;
mod margins;
mod oracle;
mod paces;
mod pump;
mod replay;
pub(crate) mod rng;
mod scheduler;
mod sensors;
mod steady;
mod training;
mod yields;

use unstrand_model::entity::{Entity, NodeId};
use unstrand_model::message::{Inputs, JobState};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::{Span, Time};

pub use self::best_fixed::{BestFixed, FixedSettings};
pub use self::grid_event::GridOutcome;
use self::grid_event::GridTruth;
use self::ground_truth::GroundTruth;
pub use self::ground_truth::Totals;
pub(crate) use self::hall::Hall;
pub use self::io::PlantIo;
use self::job::Job;
use self::losses::LossTruth;
pub use self::losses::{Loss, Losses};
pub use self::paces::{Pace, Paces, slowdown};
use self::rng::{Rng, Stream};
use self::scheduler::Scheduler;
use self::sensors::Sensors;
use self::yields::YieldTruth;
pub use self::yields::Yields;
use crate::scenario::Scenario;

pub const STEP: Span = Span::seconds(1);
/// The plant runs this long before the start so that temperatures settle. This time counts in no totals.
const SETTLING: Span = Span::minutes(5);

pub struct Plant {
    start: Time,
    now: Time,
    pub(crate) hall: Hall,
    schedulers: Vec<Scheduler>,
    job_updates: Inputs,
    sensors: Sensors,
    has_sensors: bool,
    pub(crate) ground_truth: GroundTruth,
    grid_event: Option<GridTruth>,
    /// Whether `losses` and `yields` are recorded. Recording them takes as long as the rest of the
    /// simulation.
    is_audited: bool,
    losses: LossTruth,
    yields: YieldTruth,
}

impl Plant {
    /// The same scenario and seed give the same run, whatever the `start`.
    pub fn new(scenario: &Scenario, seed: u64, start: Time) -> Self {
        Self::with_nodes(scenario, seed, start, |_| true)
    }

    /// A plant with only the nodes that `is_present` accepts. If any node is absent, the rest run at their
    /// maximum caps. The same jobs arrive as in the full plant.
    pub fn with_nodes(
        scenario: &Scenario,
        seed: u64,
        start: Time,
        is_present: impl Fn(NodeId) -> bool,
    ) -> Self {
        let mut job_updates = Inputs { has_every_job: true, ..Inputs::default() };
        let mut hall = Hall::new(scenario, seed);
        hall.absent_nodes = scenario.site.node_ids().map(|node| !is_present(node)).collect();
        if hall.absent_nodes.contains(&true) {
            hall.gpus.iter_mut().for_each(|gpu| gpu.cap = gpu.max_cap);
        }
        let schedulers = scenario.workloads.iter().enumerate().map(|(index, (nodes, workload))| {
            let rng = Rng::new(seed, Stream::Workload(index));
            let present: Vec<_> = nodes.iter().copied().filter(|&node| is_present(node)).collect();
            let (mut workload, scale) = (workload.clone(), nodes.len() as f64 / present.len().max(1) as f64);
            (workload.load, workload.swing) = (workload.load * scale, workload.swing * scale);
            Scheduler::new(index, &hall, &present, workload, rng, start - SETTLING, &mut job_updates)
        });
        let schedulers = schedulers.collect();
        let mut plant = Self {
            start,
            now: start - SETTLING,
            schedulers,
            job_updates,
            sensors: Sensors::new(&hall, Rng::new(seed, Stream::Sensors)),
            ground_truth: GroundTruth::default(),
            grid_event: scenario.grid_event.map(GridTruth::new),
            has_sensors: true,
            is_audited: true,
            losses: LossTruth::default(),
            yields: YieldTruth::default(),
            hall,
        };
        while plant.now < start {
            plant.run_until(plant.now + STEP);
            plant.sensors.arrived(plant.now);
        }
        plant.job_updates.progress.clear();
        plant
    }

    /// Stops recording the data behind [`Self::losses`] and [`Self::yields`].
    pub fn without_loss_tracking(self) -> Self {
        Self { is_audited: false, ..self }
    }

    /// Stops reading the sensors, for a run that no controller watches.
    pub fn without_sensors(self) -> Self {
        Self { has_sensors: false, ..self }
    }

    pub fn elapsed(&self) -> Span {
        self.now - self.start
    }

    pub fn grid_outcome(&self) -> Option<GridOutcome> {
        self.grid_event.as_ref()?.outcome()
    }

    fn running(&self) -> impl Iterator<Item = &Job> {
        self.schedulers.iter().flat_map(|scheduler| &scheduler.running)
    }

    /// Every job, for a controller that has just started.
    pub fn all_jobs(&self) -> Inputs {
        let jobs = self.schedulers.iter().flat_map(|scheduler| {
            let running = scheduler.running.iter().map(|job| job.describe(JobState::Running));
            running.chain(scheduler.queue.iter().map(|job| job.describe(JobState::Waiting)))
        });
        Inputs { jobs: jobs.collect(), has_every_job: true, ..Inputs::default() }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn totals(&self) -> Totals {
        Totals { mean_wait: self.mean_wait(), ..self.ground_truth.totals }
    }

    /// What each pattern truly cost so far.
    pub fn losses(&self) -> Losses {
        self.losses.summarise(&self.hall)
    }

    /// The true indices so far.
    pub fn yields(&self) -> Yields {
        self.yields.summarise(&self.hall.site)
    }

    /// Every point that the sensors report, in reporting order.
    pub fn points(&self) -> Vec<SignalId> {
        let mut points = Vec::new();
        Sensors::new(&self.hall, Rng::new(0, Stream::Sensors))
            .measure(&self.hall, |point, _| points.push(point));
        points
    }

    /// Runs for one of the site's ticks, and returns what has reached the controller by then.
    pub fn advance(&mut self) -> Inputs {
        self.advance_by(self.hall.site.tick)
    }

    fn advance_by(&mut self, span: Span) -> Inputs {
        self.run_until(self.now + span);
        Inputs { samples: self.sensors.arrived(self.now), ..std::mem::take(&mut self.job_updates) }
    }

    fn run_until(&mut self, end: Time) {
        while self.now < end {
            self.now = self.now + STEP;
            let (elapsed, seconds) = ((self.now - self.start).as_seconds(), STEP.as_seconds());
            for scheduler in &mut self.schedulers {
                scheduler.step(&self.hall.site, self.now, elapsed, seconds, &mut self.job_updates);
            }
            let work = self.hall.step(
                self.schedulers.iter_mut().flat_map(|scheduler| &mut scheduler.running),
                elapsed,
                seconds,
            );
            if self.now > self.start {
                self.ground_truth.record(&self.hall, work, seconds);
                let elapsed = self.elapsed();
                self.grid_event.iter_mut().for_each(|event| event.record(self.hall.it_power(), elapsed));
            }
            if self.now > self.start && self.is_audited {
                self.losses.record(&self.hall, &self.schedulers, seconds);
                self.yields.record(&self.hall, &self.schedulers, seconds);
            }
            if self.has_sensors {
                self.sensors.step(&self.hall, self.start, self.now);
            }
        }
    }

    /// Writes a setpoint. Like real equipment, the plant clamps a value that is out of range, and ignores a
    /// point that is not writable.
    pub fn set(&mut self, point: SignalId, value: f64) {
        match (point.signal, point.entity) {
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
            (Signal::DpSetpoint, Entity::CoolingLoop(id)) => self.hall.loops[id.index()].set_pressure(value),
            _ => {}
        }
    }
}
