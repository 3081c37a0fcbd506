//! Accumulates the indices from the state over time.
//!
//! Between two changes, everything adds up at a constant rate. So time is counted only when something changes, and a job's
//! time only when something about that job does.

use unstrand_model::entity::Entity;
use unstrand_model::message::Inputs;
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::efficiency::Power;
use super::energy::Energy;
use super::gpus::Gpus;
use super::schedule::Schedule;
use super::usage::Usage;
use super::{Ett, Funnel, Gaps, Indices, Mfu, Psci, Waste, charts};
use crate::state::State;

const SITE_POWERS: [Signal; 2] = [Signal::Power, Signal::ItPower];

#[derive(Clone)]
pub(crate) struct Meter {
    energy: Energy,
    gpus: Gpus,
    /// Over every GPU of the site.
    usage: Usage,
    power: Power,
    schedule: Schedule,
    charts: charts::Recorder,
    /// How far time has passed, how far it has been counted for the GPUs and jobs, and how far for the charts' readings.
    now: Time,
    counted_to: Time,
    charted_to: Time,
}

impl Meter {
    pub fn new(site: &Site) -> Self {
        Self {
            energy: Energy::default(),
            gpus: Gpus::new(site),
            usage: Usage::default(),
            power: Power::default(),
            schedule: Schedule::new(site),
            charts: charts::Recorder::default(),
            now: Time::LONG_AGO,
            counted_to: Time::LONG_AGO,
            charted_to: Time::LONG_AGO,
        }
    }

    /// Takes all that the state holds, for a period that begins after its first readings.
    pub fn begin(&mut self, state: &State) {
        let jobs = state.jobs().iter().map(|(_, job)| job.clone()).collect();
        self.schedule.update(state, &Inputs { jobs, ..Inputs::default() });
        state.site().node_ids().for_each(|node| self.gpus.read(state, node, self.schedule.counted()));
        self.charts.read(state);
        self.read_site_meters(state);
    }

    fn read_site_meters(&mut self, state: &State) {
        self.energy.advance(state.now(), SITE_POWERS.map(|signal| state.reading(signal.of(Entity::Site))));
    }

    /// Lets the time from `from` to `to` pass. Any time since the last call that lies before `from` is left out.
    pub fn advance(&mut self, site: &Site, from: Time, to: Time) {
        if from != self.now {
            self.count(site);
            self.chart();
            (self.counted_to, self.charted_to) = (from, from);
        }
        self.now = to.max(from);
    }

    /// Takes the site's meters and the jobs that the state has just recorded.
    pub fn on_inputs(&mut self, state: &State, inputs: &Inputs) {
        if inputs.samples.iter().any(|sample| sample.signal.entity == Entity::Site) {
            self.read_site_meters(state);
        }
        if inputs.has_every_job || !inputs.jobs.is_empty() || !inputs.progress.is_empty() {
            self.count(state.site());
            self.schedule.update(state, inputs);
        }
    }

    /// Takes the readings of the GPUs whose roll-ups the state has just derived.
    pub fn on_gpus_derived(&mut self, state: &State) {
        for node in state.nodes_read() {
            self.count(state.site());
            self.gpus.read(state, node, self.schedule.counted());
            self.schedule.on_node_read(node);
        }
    }

    /// Takes the readings of the building, whose signals the state has just derived.
    pub fn on_building_derived(&mut self, state: &State) {
        self.chart();
        self.charts.read(state);
    }

    fn chart(&mut self) {
        if self.charted_to < self.now {
            self.charts.add_readings(std::mem::replace(&mut self.charted_to, self.now), self.now);
        }
    }

    fn count(&mut self, site: &Site) {
        while self.counted_to < self.now {
            let (from, activity) = (self.counted_to, self.gpus.of_site());
            if activity.until <= from {
                let nodes = self.gpus.expire(site, from, self.schedule.counted());
                nodes.into_iter().for_each(|node| self.schedule.on_node_read(node));
                continue;
            }
            self.counted_to = activity.until.min(self.now);
            let seconds = (self.counted_to - from).as_seconds();
            self.usage += activity.usage * seconds;
            self.power += activity.power.over(seconds);
            self.charts.add_gpus(site, from, self.counted_to, activity);
            self.schedule.advance(site, &self.gpus, from, self.counted_to);
        }
    }

    /// Nothing may be added afterwards.
    pub fn finish(&mut self, state: &State, peak_it_power: Option<f64>) -> Indices {
        let (site, mut gaps) = (state.site(), Gaps::default());
        self.count(site);
        self.chart();
        let clocks = self.gpus.clocks(site, self.schedule.counted());
        let jobs = std::mem::take(&mut self.schedule).finish(site);
        let [first, second] = SITE_POWERS.map(|signal| state.last_interval(signal.of(Entity::Site)));
        let pue = std::mem::take(&mut self.energy).pue(state.now(), first.min(second));
        let pue = gaps.note("PUE", pue.ok_or("site.power and site.it_power"));
        let psci = Psci::of(site, peak_it_power, self.power, self.usage, &mut gaps);
        let mfu = Mfu::of(self.usage, jobs.allocated(), &mut gaps);
        let ett = Ett::of(&jobs, &mut gaps);
        let funnel = Funnel::of(site, self.usage, &jobs, &ett, &mut gaps);
        let charts = self.charts.finish(site, clocks, jobs.featured());
        let waste = Waste::of(&jobs, &site.prices);
        Indices { pue, psci, mfu, funnel, ett, jobs: jobs.totals(), waste, not_measured: gaps.0, charts }
    }
}
