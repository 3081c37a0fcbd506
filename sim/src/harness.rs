//! The real controller and dispatcher, wired to the plant as the daemon would be, with a journal in memory.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use unstrand_controller::dispatch::{Order, OverloadTrip};
use unstrand_controller::policy::{PolicyFile, RunMode};
use unstrand_controller::state::Ingest;
use unstrand_controller::{Effects, Engine, Event, Rule};
use unstrand_model::journal::{AuditEntry, Batch, DispatcherState, Orders};
use unstrand_model::ledger::LedgerEntry;
use unstrand_model::message::Command;
use unstrand_model::report::Report;
use unstrand_model::site::{ActMode, ActionKind, Consent, Site};
use unstrand_model::status::{Alert, ControlStatus};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Wiring;

use crate::faults::{CrashPoint, Fault};
use crate::plant::{Plant, PlantIo};
use crate::scenario::Scenario;

/// A power cap, a supply temperature and a flow that are each far beyond any limit.
const BEYOND_ALL_LIMITS: [f64; 3] = [1e9, 500.0, 0.0];

/// With a Lease of 10 s, a controller that cannot renew it sends safe values after the first time, and nothing after the second.
const LEASE_TIMES: [Span; 2] = [Span::seconds(4), Span::seconds(7)];

pub struct Harness<'a> {
    pub plant_io: PlantIo,
    pub without: Option<Rule>,
    pub timing: Timing,
    /// The commands that the latest step sent.
    pub sent: Vec<Command>,
    /// The audit entries that the latest step stored.
    pub journalled: Vec<AuditEntry>,
    pub ledger: Vec<LedgerEntry>,
    site: Arc<Site>,
    wiring: Wiring,
    policies: &'a [PolicyFile],
    disk: DispatcherState,
    daemon: Option<Daemon>,
    has_died: bool,
}

/// What differs between real daemons, by the size of their site and the speed of their disk.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long the journal takes to store a batch and answer. With none, it answers before the next step.
    pub journal_delay: Span,
    /// A small site's daemon derives its signals every second, and a large one's only at each tick.
    pub derives_every_second: bool,
}

/// The state that is lost when the controller is killed. Unlike the real daemon, it restarts without its
/// history, which is the harder case.
struct Daemon {
    engine: Engine,
    trip: OverloadTrip,
    /// The batches that the journal has not stored yet, each with the time at which it will be stored.
    unstored: VecDeque<(Time, Batch)>,
    /// The next step is a tick, because of an order or an overload.
    needs_tick: bool,
    /// When it started, counted from the start of the run.
    started: Span,
    is_standby: bool,
    has_runaway_policy: bool,
    /// The error of its clock, which is fixed when it starts.
    skew: Span,
    /// The values that the injected absurd policy asks for, while it is loaded.
    absurd: Option<[f64; 3]>,
}

/// What each node's agent is started with: its safe cap where `act` allows caps, and else none.
pub fn safe_caps(site: &Site) -> impl Iterator<Item = Option<f64>> {
    site.nodes.iter().map(|node| {
        let consent = site.consent(ActionKind::PowerCap, (*node.gpus.first()?).into())?;
        node.gpu_cap.safe.filter(|_| consent.mode != ActMode::DryRun).map(|safe| safe.0)
    })
}

impl<'a> Harness<'a> {
    pub fn new(scenario: &Scenario, policies: &'a [PolicyFile], seed: u64, start: Time) -> Self {
        let site = scenario.acting_site.clone();
        Self {
            plant_io: PlantIo::new(
                Plant::new(scenario, seed, start).without_loss_tracking(),
                seed,
                safe_caps(&site),
            ),
            without: None,
            timing: Timing { journal_delay: Span::ZERO, derives_every_second: false },
            sent: Vec::new(),
            journalled: Vec::new(),
            ledger: Vec::new(),
            wiring: crate::wiring::plant_wiring(&site),
            site,
            policies,
            disk: DispatcherState::default(),
            daemon: None,
            has_died: false,
        }
    }

    pub fn status(&self) -> Option<ControlStatus> {
        self.daemon.as_ref().map(|daemon| daemon.engine.status())
    }

    pub fn has_run_for(&self, span: Span) -> bool {
        self.daemon.as_ref().is_some_and(|daemon| self.plant_io.plant.elapsed() - daemon.started >= span)
    }

    pub fn alerts(&self) -> Vec<Alert> {
        self.status().map_or(Vec::new(), |status| status.alerts)
    }

    /// The orders as they are stored.
    pub fn stored_orders(&self) -> &Orders {
        &self.disk.orders
    }

    /// Whether a controller runs, and may write.
    pub fn is_in_control(&self) -> bool {
        self.daemon.as_ref().is_some_and(|daemon| !daemon.is_standby)
    }

    pub fn report(&self) -> Option<Report> {
        self.daemon.as_ref().map(|daemon| daemon.engine.report())
    }

    pub fn order(&mut self, order: &Order) -> Result<String, String> {
        let daemon = self.daemon.as_mut().ok_or("the controller is not running")?;
        daemon.needs_tick = true;
        daemon.engine.order(order, "operator", "")
    }

    /// Runs for a second.
    pub fn step(&mut self) {
        let (mut inputs, feedback) = self.plant_io.step();
        let (plant, faults) = (&self.plant_io.plant, &self.plant_io.faults);
        let death = faults
            .iter()
            .find_map(|fault| if let Fault::ControllerKilled(moment) = fault { Some(*moment) } else { None });
        (self.sent, self.journalled) = (Vec::new(), Vec::new());
        self.has_died &= death.is_some();
        if self.has_died {
            return;
        }
        let mut daemon = self.daemon.take().unwrap_or_else(|| self.start_daemon());
        daemon.follow_policy_faults(faults, self.policies);
        self.follow_lease(&mut daemon);
        let Daemon { engine, trip, unstored, needs_tick, skew, is_standby, .. } = &mut daemon;
        engine.faults.skips_solvers = faults.contains(&Fault::SolversFail);

        let (now, is_tick) = (plant.now() + *skew, plant.elapsed().0 % self.site.tick.0 == 0);
        inputs.samples.iter_mut().for_each(|sample| sample.time = sample.time + *skew);
        let mut send = |command| self.sent.push(command);
        // As in the daemon, the overload trip sees each reading before the engine does.
        inputs.samples.iter().for_each(|&sample| trip.on_sample(sample, now, &mut send));
        let tick = (std::mem::take(needs_tick) || is_tick).then_some(RunMode::Bounded);
        let depth =
            if tick.is_some() || self.timing.derives_every_second { Ingest::Full } else { Ingest::Fast };
        let event = Event { arrived: Some((Cow::Owned(inputs), depth)), feedback, tick };
        let Effects { journal: batch, needs_tick: is_tick_needed, ledger, .. } =
            engine.step(event, now, &mut send);
        *needs_tick = is_tick_needed;
        self.ledger.extend(ledger);

        // It dies at the first step that has something to journal, or else at the next tick.
        let death = death.filter(|_| batch.is_some() || is_tick);
        // The stored orders stand for the Lease too, which a standby does not write.
        let batch = batch.map(|batch| Batch { orders: batch.orders.filter(|_| !*is_standby), ..batch });
        unstored.extend(batch.map(|batch| (now + self.timing.journal_delay, batch)));
        let is_due = |(due, _): &mut (Time, Batch)| {
            death.map_or(*due <= now, |moment| moment != CrashPoint::BeforeJournal)
        };
        while let Some((_, batch)) = unstored.pop_front_if(is_due) {
            let (number, failure) =
                (batch.number, faults.contains(&Fault::DiskFull).then(|| "the disk is full".to_owned()));
            if failure.is_none() {
                self.journalled.extend_from_slice(&batch.entries);
                self.disk.add(batch);
            } else {
                // The store has room set aside for the orders.
                self.disk.add(Batch { orders: batch.orders, ..Batch::default() });
            }
            if death != Some(CrashPoint::BeforeWrite) {
                engine.on_journalled(number, failure, &mut send);
            }
        }
        self.sent.iter().for_each(|command| self.plant_io.apply(command.clone()));
        let places =
            |consent: &Consent| consent.kind == ActionKind::Placement && consent.mode == ActMode::Auto;
        if is_tick && self.site.act.consents().iter().any(places) {
            self.plant_io.plant.advise(engine.hall_view());
        }
        self.has_died = death.is_some();
        self.daemon = (!self.has_died).then_some(daemon);
    }

    fn follow_lease(&self, daemon: &mut Daemon) {
        let elapsed = self.plant_io.plant.elapsed();
        let loss =
            self.plant_io.episodes.iter().find(|each| each.fault == Fault::LeaseLost && each.is_on(elapsed));
        let [is_losing, is_lost] =
            LEASE_TIMES.map(|time| loss.is_some_and(|loss| elapsed - loss.from >= time));
        match (std::mem::replace(&mut daemon.is_standby, is_lost), is_lost) {
            (false, true) => daemon.engine.stand_by(self.disk.orders.clone()),
            (true, false) => daemon.engine.take_over(&self.wiring, self.disk.clone()),
            _ => {}
        }
        daemon
            .engine
            .dispatcher_mut()
            .into_iter()
            .for_each(|each| each.set_losing_lease(is_losing && !is_lost));
    }

    fn start_daemon(&self) -> Daemon {
        let (plant, faults) = (&self.plant_io.plant, &self.plant_io.faults);
        let skew =
            faults.iter().find_map(|fault| if let Fault::ClockJump(by) = fault { Some(*by) } else { None });
        let skew = skew.unwrap_or(Span::ZERO);
        let mut engine = Engine::new(self.site.clone(), self.policies, &self.plant_io.points());
        engine.faults.disabled_rule = self.without;
        engine.step(Event::readings(&plant.all_jobs()), plant.now() + skew, &mut drop);
        let trip = OverloadTrip::new(self.site.clone());
        engine.start_dispatcher(&self.wiring, self.disk.clone(), trip.clone());
        Daemon {
            engine,
            trip,
            unstored: VecDeque::new(),
            needs_tick: false,
            started: plant.elapsed(),
            is_standby: false,
            has_runaway_policy: false,
            skew,
            absurd: None,
        }
    }
}

impl Daemon {
    fn follow_policy_faults(&mut self, faults: &[Fault], policies: &[PolicyFile]) {
        let absurd = faults.iter().find_map(|fault| match fault {
            Fault::AbsurdPolicy(values) => Some(*values),
            Fault::SolversFail => Some(BEYOND_ALL_LIMITS),
            _ => None,
        });
        let has_runaway_policy = faults.contains(&Fault::RunawayPolicy);
        if (self.absurd, self.has_runaway_policy) != (absurd, has_runaway_policy) {
            (self.absurd, self.has_runaway_policy) = (absurd, has_runaway_policy);
            let mut files = absurd.map_or_else(|| policies.to_vec(), |values| vec![absurd_policy(values)]);
            files.extend(
                has_runaway_policy.then(|| PolicyFile::new("runaway", "fn on_site(site) { loop {} }")),
            );
            self.engine.load_policies(&files);
        }
    }
}

fn absurd_policy([cap, supply, flow]: [f64; 3]) -> PolicyFile {
    let text = format!(
        "fn on_node(node) {{ propose_power_cap(node, {cap:.1}); }}
         fn on_cooling_loop(cooling) {{ propose_supply_temp(cooling, {supply:.1}); propose_flow(cooling, {flow:.1}); }}"
    );
    PolicyFile::new("absurd", &text)
}
