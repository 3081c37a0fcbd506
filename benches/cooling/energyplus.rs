//! The real engine and dispatcher in a loop with EnergyPlus's data centre, of which they see only the meters.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command as Process, Stdio};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use unstrand_controller::dispatch::OverloadTrip;
use unstrand_controller::policy::{PolicyFile, RunMode};
use unstrand_controller::statement::Statement;
use unstrand_controller::{Engine, Event};
use unstrand_model::journal::DispatcherState;
use unstrand_model::ledger::{INTERVAL, LedgerEntry};
use unstrand_model::message::{Command, Inputs, Sample};
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Site, SiteFile};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::JOULES_PER_KWH;
use unstrand_model::wiring::{Route, Wiring};
use unstrand_model::yaml::Document;
use unstrand_sim::trial::START;

pub const PLANT: &str = include_str!("plant.py");
/// The chilled water's and the tower's setpoints at the start.
pub const START_SETPOINTS: Setpoints = [7.25, 18.0];
pub const INLET_LIMIT: f64 = 27.0;
pub const STEPS_PER_DAY: usize = 96;

/// The ranges are those that the curves of the catalogued chillers cover.
const SITE: &str = "
name: energyplus
tick: 5m
cooling_loops:
  - { id: water, supply_temp: { min: 7.25 C, max: 12.75 C, safe: 7.25 C } }
  - { id: tower, condenser: true, supply_temp: { min: 13 C, max: 24 C, safe: 18 C } }
  - { id: east-air, medium: air, parent: water, approach: 2 K }
  - { id: west-air, medium: air, parent: water, approach: 2 K }
racks:
  - { id: east, cooling_loop: east-air, inlet_temp: { max: 27 C } }
  - { id: west, cooling_loop: west-air, inlet_temp: { max: 27 C } }
";
const SETPOINTS: [&str; 2] = ["water.supply_setpoint", "tower.supply_setpoint"];
/// Each point, the plant's name for it, and the most that its sensor errs by: as a share for powers, else in kelvin.
const POINTS: [(&str, &str, f64); 10] = [
    ("site.cooling_power", "cooling_power", 0.015),
    ("site.it_power", "it_power", 0.005),
    ("site.wet_bulb", "wet_bulb", 0.3),
    ("water.chiller_power", "chiller_power", 0.015),
    ("water.supply_temp", "water", 0.1),
    ("tower.supply_temp", "tower", 0.1),
    ("east-air.supply_temp", "east_supply", 0.1),
    ("west-air.supply_temp", "west_supply", 0.1),
    ("east.inlet_temp", "east_inlet", 0.1),
    ("west.inlet_temp", "west_inlet", 0.1),
];

pub type Setpoints = [f64; 2];
type Readings = std::collections::BTreeMap<String, f64>;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub chiller: &'a str,
    pub city: &'a str,
    /// As `plant.py` takes them.
    pub periods: &'a [&'a str],
    /// The folder with the wheels that `plant.py` reads.
    pub wheels: &'a Path,
}

/// The true figures of a quarter of an hour.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Step {
    pub cooling_power: f64,
    pub wet_bulb: f64,
    pub inlet: f64,
    pub above_wet_bulb: f64,
}

pub struct Controlled {
    pub steps: Vec<Step>,
    pub writes: usize,
    site: Arc<Site>,
    ledger: Vec<LedgerEntry>,
}

impl Case<'_> {
    /// `control` gets each step's readings, and returns the setpoints for the next.
    pub fn run(
        self,
        first: Setpoints,
        mut control: impl FnMut(&Readings) -> Setpoints,
    ) -> anyhow::Result<Vec<Step>> {
        let mut plant = Process::new("python3")
            .args(["-c", PLANT])
            .arg(self.wheels)
            .args([self.chiller, self.city])
            .args(self.periods)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start python3")?;
        let (mut input, output) = plant.stdin.take().zip(plant.stdout.take()).context("no pipes")?;
        let mut send = |[water, tower]: Setpoints| input.write_all(format!("{water} {tower}\n").as_bytes());
        send(first)?;
        let mut steps = Vec::new();
        for line in BufReader::new(output).lines() {
            let readings: Readings = serde_json::from_str(&line?)?;
            steps.push(Step {
                cooling_power: readings["cooling_power"],
                wet_bulb: readings["wet_bulb"],
                inlet: readings["east_inlet"].max(readings["west_inlet"]),
                above_wet_bulb: readings["tower"] - readings["wet_bulb"],
            });
            send(control(&readings))?;
        }
        ensure!(plant.wait()?.success(), "EnergyPlus failed; `.ci/run` shows how to install it");
        Ok(steps)
    }

    /// Runs under the controller, which may write to the loops in `levers`.
    pub fn control(self, policies: &[PolicyFile], levers: &[&str]) -> anyhow::Result<Controlled> {
        let act =
            format!("act: {{ supply_temp: {{ mode: auto, only: {levers:?}, step: 1 K, heartbeat: none }} }}");
        let text = format!("{SITE}{}", if levers.is_empty() { "" } else { &act });
        let document = Document::parse(Path::new("energyplus.yaml"), text)?;
        let site = Arc::new(SiteFile::from_document(&document).map_err(|errors| anyhow!("{errors}"))?.site);
        let mut controller = Controller::start(site.clone(), policies)?;
        let steps = self.run(START_SETPOINTS, |readings| controller.run_step(readings))?;
        controller.tick(&Readings::new());
        Ok(Controlled { steps, writes: controller.writes, site, ledger: controller.ledger })
    }
}

impl Controlled {
    /// The statement for these steps of the run.
    pub fn statement(&self, steps: std::ops::Range<usize>) -> Statement {
        let [from, to] = [steps.start, steps.end].map(|step| START + INTERVAL * step as i64);
        Statement::of(&self.site, &self.ledger, (from, to))
    }
}

pub fn kwh(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.cooling_power * INTERVAL.as_seconds() / JOULES_PER_KWH).sum()
}

struct Controller {
    engine: Engine,
    tick: Span,
    now: Time,
    /// Those of `POINTS`, and then those of `SETPOINTS`.
    points: Vec<SignalId>,
    setpoints: Setpoints,
    rng: fastrand::Rng,
    ledger: Vec<LedgerEntry>,
    writes: usize,
}

impl Controller {
    fn start(site: Arc<Site>, policies: &[PolicyFile]) -> anyhow::Result<Self> {
        let names = POINTS.iter().map(|point| point.0).chain(SETPOINTS);
        let points: Vec<_> = names.map(|name| site.point(name).context(name)).collect::<Result<_, _>>()?;
        let routes = points[POINTS.len()..].iter().map(|&point| (point, Route::Direct(None)));
        let wiring = Wiring { routes: routes.collect(), ..Wiring::default() };
        let mut engine = Engine::new(site.clone(), policies, &points);
        engine.step(Event::readings(&Inputs::default()), START, &mut drop);
        engine.start_dispatcher(&wiring, DispatcherState::default(), OverloadTrip::new(site.clone()));
        let (setpoints, rng) = (START_SETPOINTS, fastrand::Rng::with_seed(1));
        Ok(Self {
            engine,
            tick: site.tick,
            now: START,
            points,
            setpoints,
            rng,
            ledger: Vec::new(),
            writes: 0,
        })
    }

    /// Runs the ticks of one step of the plant. What they write takes effect only in the next step.
    fn run_step(&mut self, readings: &Readings) -> Setpoints {
        (0..INTERVAL.0 / self.tick.0).for_each(|_| self.tick(readings));
        self.setpoints
    }

    fn tick(&mut self, readings: &Readings) {
        self.now = self.now + self.tick;
        let measured = POINTS.map(|(point, name, error)| {
            let (truth, error) = (*readings.get(name)?, error * (2.0 * self.rng.f64() - 1.0));
            Some(if point.ends_with("power") { truth * (1.0 + error) } else { truth + error })
        });
        let writes = self.writes;
        self.step(self.now, measured, Some(RunMode::Bounded));
        if self.writes > writes {
            self.step(self.now + Span::seconds(1), [None; POINTS.len()], None);
        }
    }

    fn step(&mut self, time: Time, measured: [Option<f64>; POINTS.len()], tick: Option<RunMode>) {
        let values = self.points.iter().zip(measured.into_iter().chain(self.setpoints.map(Some)));
        let sample = |(&signal, value): (_, Option<f64>)| {
            Some(Sample { signal, time, value: Ok(value?), fresh_for: self.tick * 3 })
        };
        let inputs = Inputs { samples: values.filter_map(sample).collect(), ..Inputs::default() };
        let mut commands = Vec::new();
        let effects = self
            .engine
            .step(Event { tick, ..Event::readings(&inputs) }, time, &mut |each| commands.push(each));
        if let Some(batch) = effects.journal {
            self.engine.on_journalled(batch.number, None, &mut |each| commands.push(each));
        }
        self.ledger.extend(effects.ledger);
        for command in commands {
            let Command::Set { point, value } = command else { continue };
            self.setpoints[usize::from(point != self.points[POINTS.len()])] = value;
            self.writes += 1;
        }
    }
}
