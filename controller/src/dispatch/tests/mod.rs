//! The dispatcher against devices that hold what they are sent, unless a test says otherwise.

mod caps;
mod cooling;
mod gains;
mod marks;
mod optional;
mod order_checks;
mod orders;
mod overload_trip;
mod overloads;
mod priority_arrays;
mod promises;
mod reload;
mod remembered;
mod steering;
mod takeover;
mod trust;
mod tuning;
mod waiting_cuts;
mod way_to_safety;

use std::borrow::Cow;

use unstrand_model::journal::{AuditEntry, AuditEvent, DispatcherState};
use unstrand_model::ledger::LedgerEntry;
use unstrand_model::message::{Command, Feedback, Inputs, Job, JobState};
use unstrand_model::report::Recommendation;
use unstrand_model::time::Span;
use unstrand_model::wiring::{Route, Wiring};

use self::priority_arrays::PriorityArray;
use super::{Dispatcher, Order, OverloadTrip};
use crate::engine::{Engine, Event};
use crate::policy::{PolicyFile, RunMode};
use crate::state::Ingest;
use crate::testing::{Bench, TICK};

const SECOND: Span = Span::seconds(1);

#[derive(Clone, Copy, PartialEq)]
enum Devices {
    Obey,
    Ignore,
    Refuse,
    /// They take only heartbeats.
    RefuseSetpoints,
}

struct TestRig {
    bench: Bench,
    trip: OverloadTrip,
    policy: String,
    wiring: Wiring,
    devices: Devices,
    /// Whether a loop's supply is at once at its setpoint.
    do_sensors_follow: bool,
    array: Option<PriorityArray>,
    feedback: Feedback,
    /// They arrive with the next readings.
    jobs: Vec<Job>,
    is_disk_full: bool,
    disk: DispatcherState,
    audit: Vec<AuditEntry>,
    ledger: Vec<LedgerEntry>,
    /// Every command, by the name of its point.
    sent: Vec<(String, f64)>,
}

impl TestRig {
    /// The first `writable` of the values can be written.
    fn new(site: &str, policy: &str, values: &[(&str, f64)], writable: usize) -> Self {
        let mut bench = Bench::new(site, policy);
        bench.set(values).observe_after(Span::ZERO);
        let routes =
            values[..writable].iter().map(|(name, _)| (bench.site.point(name).unwrap(), Route::Direct(None)));
        let wiring = Wiring { routes: routes.collect(), ..Wiring::default() };
        let trip = OverloadTrip::new(bench.site.clone());
        bench.engine.start_dispatcher(&wiring, DispatcherState::default(), trip.clone());
        Self {
            trip,
            bench,
            policy: policy.into(),
            wiring,
            devices: Devices::Obey,
            do_sensors_follow: true,
            array: None,
            feedback: Feedback::default(),
            jobs: Vec::new(),
            is_disk_full: false,
            disk: DispatcherState::default(),
            audit: Vec::new(),
            ledger: Vec::new(),
            sent: Vec::new(),
        }
    }

    /// A loop at its safe 20 °C, and a policy that asks for 22 °C.
    fn cooling(consent: &str) -> Self {
        let site = format!(
            "cooling_loops: [{{ id: c, supply_temp: {{ min: 18 C, max: 30 C, safe: 20 C }} }}]
act: {{ supply_temp: {{ step: 1 K, every: 30s, {consent} }} }}"
        );
        let values = [("c.supply_setpoint", 20.0), ("c.heartbeat", 0.0), ("c.supply_temp", 20.0)];
        Self::new(&site, "fn on_cooling_loop(c) { propose_supply_temp(c, 22); }", &values, 2)
    }

    /// Two nodes of one GPU at 400 W, on a feed that leaves them 1,000 W.
    fn caps(consent: &str) -> Self {
        let site = format!(
            "feeds: [{{ id: f, limit: 3 kW }}]\nracks: [{{ id: r, feeds: [f] }}]
nodes: [{{ id: 'n[1-2]', rack: r, gpus: 1, overhead: 1 kW, gpu_cap: {{ min: 200 W, max: 700 W, safe: 300 W }} }}]
act: {{ power_cap: {{ {consent} }} }}"
        );
        let values = [
            ("n1/gpu0.power_cap", 400.0),
            ("n2/gpu0.power_cap", 400.0),
            ("gpus.power", 350.0),
            ("f.power", 2500.0),
        ];
        Self::new(&site, "fn on_node(node) { propose_power_cap(node, 700); }", &values, 2)
    }

    /// As after `kill -9`: only the journal and the devices remain.
    fn restart(&mut self) {
        let points = Vec::from_iter(self.bench.engine.state().readings().iter().map(|(point, _)| point));
        let points = Vec::from_iter(points.into_iter().filter(|point| !point.signal.is_derived()));
        self.bench.engine =
            Engine::new(self.bench.site.clone(), &[PolicyFile::new("test", &self.policy)], &points);
        self.bench.observe_after(SECOND);
        self.bench.engine.restore_state(|state| state.restore_cooling_model(&self.ledger));
        self.trip = OverloadTrip::new(self.bench.site.clone());
        self.bench.engine.start_dispatcher(&self.wiring, self.disk.clone(), self.trip.clone());
    }

    fn run(&mut self, seconds: usize) -> &mut Self {
        for _ in 0..seconds {
            self.poll_array();
            let inputs = Inputs { jobs: std::mem::take(&mut self.jobs), ..self.bench.readings_after(SECOND) };
            let arrived = Some((Cow::Owned(inputs), Ingest::Full));
            let Bench { engine, now, .. } = &mut self.bench;
            let (mut commands, feedback) = (Vec::new(), std::mem::take(&mut self.feedback));
            let (mut send, tick) =
                (|command| commands.push(command), (now.0 % TICK.0 == 0).then_some(RunMode::Bounded));
            let effects = engine.step(Event { arrived, feedback, tick }, *now, &mut send);
            self.ledger.extend(effects.ledger);
            let extra = effects
                .needs_tick
                .then(|| engine.step(Event::tick(RunMode::Bounded), *now, &mut send).journal);
            for batch in effects.journal.into_iter().chain(extra.flatten()) {
                let failure = self.is_disk_full.then(|| "the disk is full".to_owned());
                engine.on_journalled(batch.number, failure, &mut send);
                if !self.is_disk_full {
                    self.audit.extend(batch.entries.clone());
                    self.disk.add(batch);
                }
            }
            commands.into_iter().for_each(|command| self.deliver(command));
        }
        self
    }

    fn deliver(&mut self, command: Command) {
        let (point, value) = match command {
            Command::Set { point, value } => (point, Some(value)),
            Command::Relinquish { point } => (point, None),
            Command::Agent { .. } => panic!("there is no agent"),
        };
        let name = self.bench.site.signal_name(point);
        if let Some(array) =
            self.array.as_mut().filter(|its| its.point == name && self.devices == Devices::Obey)
        {
            array.ours = value;
        }
        let Some(value) = value else { return };
        match self.devices {
            Devices::RefuseSetpoints if !name.ends_with("heartbeat") => {
                self.feedback.refusals.push((point, "exception 4".into()))
            }
            Devices::Obey | Devices::RefuseSetpoints => {
                let sensor = name.replace("supply_setpoint", "supply_temp");
                let sensor =
                    self.bench.value(&sensor).filter(|_| self.do_sensors_follow).map(|_| (&*sensor, value));
                self.bench.set(&Vec::from_iter([(&*name, value)].into_iter().chain(sensor)));
            }
            Devices::Ignore => {}
            Devices::Refuse => self.feedback.refusals.push((point, "exception 4".into())),
        }
        self.sent.push((name, value));
    }

    fn set(&mut self, name: &str, value: f64) -> &mut Self {
        self.bench.set(&[(name, value)]);
        self
    }

    fn job(&mut self, id: &str, state: JobState, priority: i32, nodes: &[&str]) -> &mut Self {
        self.jobs.push(self.bench.job_on(id, state, priority, nodes));
        self
    }

    #[track_caller]
    fn order(&mut self, order: Order) -> &mut Self {
        self.bench.engine.order(&order, "operator", "a test").unwrap();
        self
    }

    fn sent_to(&self, point: &str) -> Vec<f64> {
        self.sent.iter().filter(|(name, _)| name == point).map(|(_, value)| *value).collect()
    }

    fn supplies(&self) -> Vec<f64> {
        self.sent_to("c.supply_setpoint")
    }

    fn events(&self) -> Vec<AuditEvent> {
        self.audit.iter().map(|entry| entry.event).collect()
    }

    fn alerts(&self) -> Vec<String> {
        self.bench.engine.status().alerts.into_iter().map(|alert| alert.kind.to_string()).collect()
    }

    fn has_alert(&self, kind: &str) -> bool {
        self.alerts().iter().any(|alert| alert == kind)
    }

    fn recommendations(&self) -> Vec<Recommendation> {
        self.bench.engine.report().recommendations
    }

    fn dispatcher(&self) -> &Dispatcher {
        self.bench.engine.dispatcher().unwrap()
    }
}
