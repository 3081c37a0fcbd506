//! A controller on invented time, for this crate's tests.

#![allow(clippy::unwrap_used, reason = "only tests use this")]

use std::collections::BTreeMap;
use std::sync::Arc;

use unstrand_model::message::{Inputs, Job, JobState, Sample};
use unstrand_model::report::Report;
use unstrand_model::site::Site;
pub use unstrand_model::testing::{assert_near, parse_site, seeded, site};
use unstrand_model::time::{Span, Time};

use crate::engine::{Engine, Event};
use crate::policy::{PolicyFile, RunMode};

pub const START: Time = Time(1_772_366_400_000);
pub const TICK: Span = Span::seconds(5);

pub fn inputs(site: &Site, now: Time, values: &[(&str, f64)]) -> Inputs {
    let sample = |&(name, value): &(&str, f64)| Sample {
        signal: site.find_point(name).unwrap(),
        time: now,
        value: Ok(value),
        fresh_for: TICK * 3,
    };
    Inputs { samples: values.iter().map(sample).collect(), ..Inputs::default() }
}

/// Repeats the values that it has been set to on every tick, as polled devices do.
pub struct Bench {
    pub site: Arc<Site>,
    pub engine: Engine,
    pub now: Time,
    values: BTreeMap<String, f64>,
}

impl Bench {
    pub fn new(site_yaml: &str, policy: &str) -> Self {
        let policies = if policy.is_empty() { Vec::new() } else { vec![PolicyFile::new("test", policy)] };
        let site = site(site_yaml);
        Self { engine: Engine::new(site.clone(), &policies, &[]), site, now: START, values: BTreeMap::new() }
    }

    /// `gpus.power` sets that signal of every GPU.
    pub fn set(&mut self, values: &[(&str, f64)]) -> &mut Self {
        for &(name, value) in values {
            match name.strip_prefix("gpus.") {
                Some(signal) => self
                    .values
                    .extend(self.site.gpus.iter().map(|gpu| (format!("{}.{signal}", gpu.id), value))),
                None => _ = self.values.insert(name.into(), value),
            }
        }
        self
    }

    /// Stops sending a point, and waits until it is stale.
    pub fn silence(&mut self, name: &str) -> Report {
        self.unset(name);
        self.run(TICK * 4)
    }

    pub fn unset(&mut self, name: &str) {
        self.values.remove(name).unwrap();
    }

    pub fn job(&mut self, id: &str, state: JobState, priority: i32, nodes: &[&str]) -> &mut Self {
        let jobs = vec![self.job_on(id, state, priority, nodes)];
        self.observe(&Inputs { jobs, ..Inputs::default() });
        self
    }

    pub fn job_on(&self, id: &str, state: JobState, priority: i32, nodes: &[&str]) -> Job {
        let gpus: Vec<_> =
            self.site.gpu_ids().filter(|&gpu| nodes.contains(&self.site.node_of(gpu).id.as_str())).collect();
        Job { priority, gpus, ..Job::new(id, state, 8) }
    }

    pub fn observe(&mut self, inputs: &Inputs) {
        self.engine.step(Event::readings(inputs), self.now, &mut drop);
    }

    /// A tick on what has been observed.
    pub fn decide(&mut self) {
        self.engine.step(Event::tick(RunMode::Bounded), self.now, &mut drop);
    }

    pub fn tick(&mut self) -> Report {
        self.run(TICK)
    }

    pub fn run(&mut self, span: Span) -> Report {
        for _ in 0..span.0 / TICK.0 {
            self.observe_after(TICK);
            self.decide();
        }
        self.engine.report()
    }

    pub fn observe_after(&mut self, span: Span) {
        let inputs = self.readings_after(span);
        self.observe(&inputs);
    }

    /// Moves the time on, and returns the values that it has been set to.
    pub fn readings_after(&mut self, span: Span) -> Inputs {
        self.now = self.now + span;
        let values: Vec<_> = self.values.iter().map(|(name, &value)| (name.as_str(), value)).collect();
        inputs(&self.site, self.now, &values)
    }

    pub fn value(&self, name: &str) -> Option<f64> {
        self.engine.state().value(self.site.point(name).unwrap())
    }
}
