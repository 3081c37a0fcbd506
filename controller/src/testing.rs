//! A controller on invented time, for this crate's tests.

#![allow(clippy::unwrap_used, reason = "only tests use this")]

use std::collections::BTreeMap;
use std::sync::Arc;

use unstrand_model::message::{Inputs, Job, JobState, Sample};
use unstrand_model::report::Report;
use unstrand_model::site::Site;
pub use unstrand_model::testing::{assert_near, parse_site, seeded, site};
use unstrand_model::time::{Span, Time};

use crate::Controller;
use crate::policy::PolicyFile;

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
    pub controller: Controller,
    pub now: Time,
    values: BTreeMap<String, f64>,
}

impl Bench {
    pub fn new(site_yaml: &str, policy: &str) -> Self {
        let policies = if policy.is_empty() { Vec::new() } else { vec![PolicyFile::new("test", policy)] };
        let site = site(site_yaml);
        Self {
            controller: Controller::new(site.clone(), &policies),
            site,
            now: START,
            values: BTreeMap::new(),
        }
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
        let gpus: Vec<_> =
            self.site.gpu_ids().filter(|&gpu| nodes.contains(&self.site.node_of(gpu).id.as_str())).collect();
        let job = Job { priority, gpus, ..Job::new(id, state, 8) };
        self.controller.observe(&Inputs { jobs: vec![job], ..Inputs::default() }, self.now);
        self
    }

    pub fn tick(&mut self) -> Report {
        self.run(TICK)
    }

    pub fn run(&mut self, span: Span) -> Report {
        for _ in 0..span.0 / TICK.0 {
            self.observe_after(TICK);
            self.controller.tick();
        }
        self.controller.report()
    }

    pub fn observe_after(&mut self, span: Span) {
        self.now = self.now + span;
        let values: Vec<_> = self.values.iter().map(|(name, &value)| (name.as_str(), value)).collect();
        self.controller.observe(&inputs(&self.site, self.now, &values), self.now);
    }

    pub fn value(&self, name: &str) -> Option<f64> {
        self.controller.state().value(self.site.point(name).unwrap())
    }
}
